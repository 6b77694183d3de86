#include <cmath>

#include "support/helpers.h"

namespace reel::test {
namespace {

using namespace optim;

/// Runs an optimizer beside its formula, which turns (p, g, step number) into the next p.
template <class O, class Options>
void expect_formula(const Options& options,
                    const std::function<Tensor(const Tensor&, const Tensor&, int)>& formula) {
  Tensor expected = randn({37}, f64);
  const Variable p(expected.to(device()));
  O optimizer({p}, options);
  for (int n = 1; n <= 4; ++n) {
    const Tensor g = randn({37}, f64) / n;
    p.set_grad(g);
    optimizer.step();
    expected = formula(expected, g, n);
    EXPECT_CLOSE(p, expected);
  }
}

TEST(GradientOptimizers, FollowTheirFormulas) {
  using X = const Tensor&;
  Tensor m = scalar(0.0), v = m, top = m;
  expect_formula<SGD>(SGDOptions{.lr = 0.1, .momentum = 0.8, .weight_decay = 0.2, .nesterov = true},
                      [&](X p, X g, int) {
                        m = 0.8 * m + g + 0.2 * p;
                        return p - 0.1 * (g + 0.2 * p + 0.8 * m);
                      });
  m = v;
  expect_formula<AdamW>(
      AdamWOptions{.lr = 0.1, .beta2 = 0.5, .eps = 0.01, .amsgrad = true}, [&](X p, X g, int n) {
        m = 0.9 * m + 0.1 * g;
        v = (v + g * g) / 2;
        top = maximum(top, v);
        return p * 0.999 -
               0.1 * m / (1 - std::pow(0.9, n)) / (sqrt(top / (1 - std::pow(0.5, n))) + 0.01);
      });
  m = v = top = scalar(0.0);
  expect_formula<RMSprop>(RMSpropOptions{.alpha = 0.5, .momentum = 0.7, .centered = true},
                          [&](X p, X g, int) {
                            m = (m + g) / 2;
                            v = (v + g * g) / 2;
                            top = 0.7 * top + g / (sqrt(v - m * m) + 1e-8);
                            return p - 0.01 * top;
                          });
  v = scalar(0.5);
  expect_formula<Adagrad>(AdagradOptions{.lr_decay = 1, .initial_accumulator_value = 0.5},
                          [&](X p, X g, int n) {
                            v = v + g * g;
                            return p - 0.01 / n * g / (sqrt(v) + 1e-10);
                          });
}

TEST(GradientOptimizers, UpdateEachUsedVariableOnceByItsGroup) {
  const Variable a(scalar(1.0)), b(scalar(1.0)), unused(scalar(1.0)), frozen(scalar(1.0), false);
  SGD sgd({a, b, a, unused, frozen}, {.lr = 0.25, .weight_decay = 1});
  sgd.set_group({b}, {.lr_scale = 2, .weight_decay = 0});
  const Tensor loss = sgd.step([&] { return a + b / 2 + frozen; });
  EXPECT_TRUE(loss.item() == 2.5 && !loss.requires_grad() && !a.grad().defined());
  EXPECT_SAME(stack({a, b, unused, frozen}), tensor({0.5, 0.75, 1.0, 1.0}));
  EXPECT_ERROR("not among the optimizer's parameters", sgd.set_group({Variable(scalar(1.0))}, {}));
  EXPECT_ERROR("Adam: lr must be finite and at least 0", Adam({a}, {.lr = -1}));
}

struct SignMomentum : GradientOptimizer {
  explicit SignMomentum(std::vector<Variable> parameters)
      : GradientOptimizer(std::move(parameters), 0.01) {
    add_slot("mean");
  }
  void update(const Update& u) override {
    u.slots[0] += 0.1 * (u.gradient - u.slots[0]);
    u.parameter -= u.lr * sign(u.slots[0]);
  }
};

template <class O>
class EachOptimizer : public testing::Test {};
using Optimizers = testing::Types<Adam, RMSprop, Adagrad, SignMomentum, Descent, SLS>;
TYPED_TEST_SUITE(EachOptimizer, Optimizers, );

TYPED_TEST(EachOptimizer, LearnsAndResumesFromAFileToTheBit) {
  const Scratch folder;
  manual_seed(0);
  const Tensor x = randn({20, 3}, f32, device()), y = sin(sum(x, 1, {.keepdim = true}));
  const auto model = [] {
    nn::Sequential net(nn::Linear(3, 5), nn::Tanh(), nn::Linear(5, 1));
    net.to(device());
    return net;
  };
  const auto train = [&](const nn::Sequential& net, Optimizer& optimizer) {
    Tensors losses(8);
    for (Tensor& loss : losses) loss = optimizer.step([&] { return nn::mse_loss(net(x), y); });
    EXPECT_TRUE(losses.back() < losses[0]);
  };
  nn::Sequential net = model(), resumed = model();
  TypeParam optimizer(net.parameters()), again(resumed.parameters());
  train(net, optimizer);
  save(folder / "state.safetensors", optimizer.state_dict());
  resumed.load_state_dict(net.state_dict());
  again.load_state_dict(load(folder / "state.safetensors"));
  train(net, optimizer);
  train(resumed, again);
  EXPECT_SAME(resumed.state_dict(), net.state_dict());

  const StateDict before = again.state_dict();
  EXPECT_ERROR("load_state_dict", again.load_state_dict(SGD({Variable(ones({2}))}).state_dict()));
  EXPECT_SAME(again.state_dict(), before);
  resumed.to(f64);
  again.step([&] { return nn::mse_loss(resumed(x.to(f64)), y); });
}

TEST(GradientOptimizers, ClipTheJointNorm) {
  const Variable a(zeros({1}, f64, device())), b(zeros({1}, f64, device())), none(zeros({1}));
  a.set_grad(tensor({3.0}));
  b.set_grad(tensor({-4.0}));
  EXPECT_SAME(clip_grad_norm({a, b, a, none}, 10), scalar(5.0));
  EXPECT_SAME(clip_grad_norm({a, b}, 1, HUGE_VAL), scalar(4.0));
  EXPECT_CLOSE(cat({a.grad(), b.grad()}), tensor({0.75, -1.0}), 1e-6);
}

TEST(Muon, MovesAlongTheGradientWithItsSingularValuesBroughtToOne) {
  manual_seed(0);
  const Tensor slope = randn({8, 2}, f64, device());
  const Variable w(zeros_like(slope));
  // The classical cubic, which converges.
  optim::Muon({w}, {.lr = 1, .ns_coefficients = {1.5, -0.5, 0}, .ns_steps = 20}).step([&] {
    return sum(w * slope);
  });
  const auto [u, s, vh] = svd(slope);
  EXPECT_CLOSE(w, -2 * matmul(u, vh));
  EXPECT_ERROR("needs matrices", optim::Muon({Variable(ones({3}))}));
}

struct RowSums : optim::GradientOptimizer {
  explicit RowSums(const Variable& w) : GradientOptimizer({w}, 1) {
    add_slot("rows", [](const Tensor& p) { return zeros({p.size(0)}, p.dtype()); });
    add_slot("count", [](const Tensor& /*p*/) { return scalar(0); });
  }
  void update(const Update& u) override {
    u.slots[0] += sum(u.gradient, 1);
    u.slots[1] += 1;
  }
};

TEST(Slots, OfAnyShapeFollowTheirParameterAndAreSaved) {
  nn::Linear layer(3, 2);
  RowSums optimizer(layer.weight);
  layer.to(f64);
  layer.to(device());
  optimizer.step([&] { return sum(layer.weight); });
  RowSums resumed(layer.weight);
  resumed.load_state_dict(optimizer.state_dict());
  resumed.step([&] { return sum(layer.weight); });
  EXPECT_SAME(resumed.state_dict().at("0.rows"), tensor({6.0, 6.0}));
  EXPECT_SAME(resumed.state_dict().at("0.count"), scalar(2));
}

}  // namespace
}  // namespace reel::test
