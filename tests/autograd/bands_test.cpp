// Large batches under compile, which go through a program a few samples at a time.
#include <random>

#include "support/targets.h"

namespace reel::test {
namespace {

/// A network of random layers on [samples, 16, width]. Some of those mix the samples.
class RandomNetwork {
 public:
  static constexpr int64_t samples = 96, length = 16, width = 32;

  explicit RandomNetwork(uint32_t seed) {
    std::mt19937 dice(seed);
    for (int k = 0; k < 7; ++k) {
      kinds_.push_back(dice() % (seed % 3 == 0 ? 14 : 10));
      parameters.emplace_back(randn({width, width}, f64) / 6);
      parameters.emplace_back(randn({width}, f64));
    }
  }

  Tensor operator()(Tensor x) const {
    for (size_t k = 0; k < kinds_.size(); ++k) {
      const Tensor w = parameters[2 * k], b = parameters[2 * k + 1];
      x = layer(kinds_[k], nn::linear(x, w, b), x, w, b);
    }
    return x;
  }

  std::vector<Variable> parameters;

 private:
  static Tensor layer(uint32_t kind, const Tensor& y, const Tensor& x, const Tensor& w,
                      const Tensor& b) {
    switch (kind) {
      case 0:
        return tanh(y);
      case 1:
        return x + nn::gelu(matmul(y, w));
      case 2:
        return nn::layer_norm(y, width, b, b);
      case 3:
        return softmax(y, -1) * x + log_softmax(y, 1) / 4;
      case 4: {
        const Tensor heads = permute(reshape(y, {samples, length, 2, 2, 8}), {2, 0, 3, 1, 4});
        const Tensor mixed =
            nn::scaled_dot_product_attention(heads[0], heads[1], heads[1], {.is_causal = true});
        return cat({flatten(transpose(mixed, 1, 2), 2), narrow(x, 2, 3, 16)}, 2);
      }
      case 5:
        return y - mean(y, -1, {.keepdim = true}) + amax(x, 1, {.keepdim = true}) / 4;
      case 6:
        return matmul(matmul(x, transpose(y)), x) / 200;
      case 7:
        return nn::dropout(y, 0.25);
      case 8:
        return transpose(contiguous(transpose(sin(y), 0, 1)) * b, 0, 1);
      case 9:
        return y + roll(y, 1, 1) / 2;
      case 10:
        return y - mean(y, 0);
      case 11:
        return y + flip(y, 0) / 2;
      case 12:
        return y * tanh(y[5]);
      default:
        return reshape(transpose(reshape(y, {2, samples / 2, -1}), 0, 1), y.shape());
    }
  }

  std::vector<uint32_t> kinds_;
};

TEST(CpuBands, OfRandomNetworksAgreeWithEagerSteps) {
  constexpr uint32_t count = 18;
  uint32_t banded = 0;
  for (uint32_t seed = 0; seed < count && !HasFailure(); ++seed) {
    manual_seed(seed);
    const RandomNetwork net(seed);
    const Variable x(
        randn({RandomNetwork::samples, RandomNetwork::length, RandomNetwork::width}, f64));
    const Tensor targets = randint(0, RandomNetwork::width, {x.size(0) * x.size(1)});
    const auto step = [&] {
      const Tensor y = net(x);
      const Tensor loss = seed % 2 == 0
                              ? nn::cross_entropy(flatten(y, 0, 1), targets, {.ignore_index = 3})
                              : mean(square(y));
      Tensors results = grad(loss, net.parameters);
      results.push_back(loss.detach());
      if (seed % 4 == 1) results.push_back(y.detach());
      return results;
    };
    const auto compiled = compile(step, {.strict = true, .fixed = seed % 4 < 2});
    const auto seeded = [&](const auto& f) {
      manual_seed(seed);
      return f();
    };
    const Tensors got = seeded(compiled), wanted = seeded(step);
    SCOPED_TRACE(compiled.explain());
    // A bias before a mean is taken away has a gradient of mere rounding.
    for (size_t k = 0; k < got.size(); ++k)
      EXPECT_TRUE(allclose(got[k], wanted[k], 1e-9, 1e-11)) << k;
    EXPECT_TRUE(is_alike_on_threads([&] { return seeded(compiled); }));
    banded += holds(compiled.explain(), "bands") ? 1 : 0;
  }
  EXPECT_GE(banded, count / 2);
}

nn::Sequential small_cnn() {
  return nn::Sequential(nn::Conv2d(2, 16, 3, {.padding = 1}), nn::Tanh(), nn::MaxPool2d(2),
                        nn::Conv2d(16, 16, 3), nn::Tanh(), nn::AvgPool2d(2), nn::Flatten(),
                        nn::Linear(16 * 7 * 7, 12));
}

TEST(CpuBands, TrainAConvolutionalNetworkAndLeaveItWholeAfterABadLabel) {
  manual_seed(0);
  const Tensor x = randn({48, 2, 32, 32}), labels = randint(0, 12, {48});
  StateDict ends[2];
  for (const bool compiles : {false, true}) {
    manual_seed(1);
    const nn::Sequential net = small_cnn();
    optim::SGD sgd(net.parameters(), {.lr = 0.1, .momentum = 0.5});
    const auto step = [&](const Tensor& y) {
      return sgd.step([&] { return nn::cross_entropy(net(x), y); });
    };
    const auto compiled = compile(step, {.strict = true, .fixed = true});
    const Function chosen = compiles ? Function(compiled) : Function(step);
    for (int k = 0; k < 2; ++k) chosen(labels);
    EXPECT_ERROR("out of range", chosen(where(arange(48) == 40, 12, labels)));
    ends[compiles ? 1 : 0] = net.state_dict();
    EXPECT_EQ(bool(holds(compiled.explain(), "bands")), compiles);
  }
  for (const auto& [name, value] : ends[0]) EXPECT_CLOSE(ends[1].at(name), value, 1e-5);
}

TEST(CpuBands, ShareWeightsThatHaveBeenPackedOnce) {
  const NoGrad no_grad;
  const nn::Sequential net = small_cnn();
  const auto compiled = compile([&](const Tensor& x) { return net(x); }, {.strict = true});
  const Tensor x = randn({96, 2, 32, 32});
  for (int round = 0; round < 2; ++round) {
    EXPECT_CLOSE(compiled(x), net(x), 1e-5);
    for (const Variable& each : net.parameters()) each *= -1;
  }
  EXPECT_TRUE(holds(compiled.explain(), "bands"));
  EXPECT_TRUE(holds(compiled.explain(), "with packed weights"));
}

}  // namespace
}  // namespace reel::test
