// Each parameter that a loss uses is trained, and gets its own state back.
#include "support/helpers.h"

namespace reel::test {
namespace {

using namespace optim;

struct TwoLayers : nn::Module {
  Tensor operator()(const Tensor& x) const { return out(tanh(hidden(x))); }

  nn::Linear hidden = add("hidden", nn::Linear(2, 2)), out = add("out", nn::Linear(2, 2));
};

struct Forgetful : nn::Module {
  Tensor operator()(const Tensor& x) const { return out(tanh(hidden(x))); }

  nn::Linear hidden{2, 3};
  nn::Linear out = add("out", nn::Linear(3, 1));
};

Closure loss_through(const auto& net) {
  return [&net] { return mean(square(net(ones({4, 2})) - 1)); };
}

bool is_moved_by(const std::function<void()>& step, const Variable& watched) {
  const Tensor before = watched.detach();
  step();
  return !equal(before, watched);
}

template <class T>
class FirstStep : public testing::Test {};
using CheckingOptimizers = testing::Types<Adam, SLS, AdamSLS, Descent>;
TYPED_TEST_SUITE(FirstStep, CheckingOptimizers);

TYPED_TEST(FirstStep, RefusesALayerThatHasSkippedAddUntilItIsFrozen) {
  Forgetful net;
  TypeParam optimizer(net.parameters());
  const Tensor before = net.out.weight.detach();
  for (int attempt = 0; attempt < 2; ++attempt)
    EXPECT_ERROR("that nothing trains or saves", optimizer.step(loss_through(net)));
  EXPECT_SAME(net.out.weight.detach(), before);
  net.hidden.set_requires_grad(false);
  EXPECT_TRUE(is_moved_by([&] { optimizer.step(loss_through(net)); }, net.out.weight));
}

TYPED_TEST(FirstStep, RefusesTheLossOfAnotherModel) {
  const TwoLayers old, net;
  EXPECT_ERROR("none of the parameters", TypeParam(old.parameters()).step(loss_through(net)));
}

TYPED_TEST(FirstStep, RefusesAParameterThatWasReplaced) {
  TwoLayers net;
  TypeParam optimizer(net.parameters());
  nn::replace(net.out, nn::Linear(2, 2));
  EXPECT_ERROR("build the optimizer afterwards", optimizer.step(loss_through(net)));
  EXPECT_TRUE(
      is_moved_by([&] { TypeParam(net.parameters()).step(loss_through(net)); }, net.out.weight));
}

TEST(Orphans, AreFoundAfterBackwardUnderCompileAndBehindALambda) {
  const Forgetful net;
  Adam adam(net.parameters());
  EXPECT_ERROR("call backward() first", adam.step());
  loss_through(net)().backward();
  EXPECT_ERROR("that nothing trains or saves", adam.step());
  EXPECT_ERROR("that nothing trains or saves",
               compile([&] { return adam.step(loss_through(net)); })());
  const nn::Linear block(2, 2);
  const nn::Sequential skipping(Function([&](const Tensor& x) { return x + block(x); }),
                                nn::Linear(2, 1));
  EXPECT_ERROR("that nothing trains or saves",
               Adam(skipping.parameters()).step(loss_through(skipping)));
}

TEST(Orphans, AreNotAHeadsBodyARivalATeacherOrAnInput) {
  const auto trains = [](const nn::Linear& layer, const Function& f) {
    return is_moved_by([&] { Adam(layer.parameters()).step(loss_through(f)); }, layer.weight);
  };
  TwoLayers net, critic, teacher;
  EXPECT_TRUE(trains(net.out, [&](const Tensor& x) { return net(x); }));
  const Adam of_critic(critic.parameters());
  EXPECT_TRUE(trains(net.out, [&](const Tensor& x) { return critic(net(x)); }));
  teacher.load_state_dict(critic.state_dict());
  EXPECT_TRUE(trains(net.out, [&](const Tensor& x) { return net(x) - teacher(x); }));
  const Variable points(ones({4, 2}));
  EXPECT_TRUE(trains(net.out, [&](const Tensor& /*x*/) {
    return grad(sum(net(points)), points, {.create_graph = true});
  }));
}

class SavedOrder : public testing::Test {
 protected:
  SavedOrder() {
    SGD first({a, b}, options);
    first.step(loss);
    state = first.state_dict();
  }
  void expect_second_step(SGD& sgd) {
    sgd.step(loss);
    EXPECT_NEAR(a.item(), 0.46, 1e-12);
    EXPECT_NEAR(b.item(), 1.62, 1e-12);
  }

  Variable a{here(scalar(1.0))}, b{here(scalar(1.0))};
  Closure loss = [this] { return square(a) - square(b); };
  SGDOptions options{.lr = 0.1, .momentum = 0.9};
  StateDict state;
};

TEST_F(SavedOrder, StateFollowsItsParameters) {
  SGD reordered({b, a}, options);
  reordered.load_state_dict(state);
  expect_second_step(reordered);
}

TEST_F(SavedOrder, TheModelMayBeLoadedAfterTheOptimizer) {
  const Tensor values = pack({a, b});
  unpack(zeros_like(values), {a, b});
  SGD reordered({b, a}, options);
  reordered.load_state_dict(state);
  unpack(values, {a, b});
  expect_second_step(reordered);
}

TEST_F(SavedOrder, AStateWithNoFingerprintsGoesByPosition) {
  ASSERT_EQ(state.erase("fingerprints"), 1);
  SGD same({a, b}, options);
  same.load_state_dict(state);
  expect_second_step(same);
}

TEST(TiedWeights, TwoValuesForOneAreRefused) {
  struct Tied : nn::Module {
    nn::Embedding words = add("words", nn::Embedding(2, 1));
    nn::Linear head = add("head", nn::Linear(words.weight));
  } net;
  EXPECT_ERROR("one tied Variable", net.load_state_dict({{"words.weight", zeros({2, 1})},
                                                         {"head.weight", ones({2, 1})}}));
  net.load_state_dict({{"words.weight", ones({2, 1})}, {"head.weight", ones({2, 1})}});
  EXPECT_SAME(net.head.weight.detach(), ones({2, 1}));
}

}  // namespace
}  // namespace reel::test
