// LSTM and GRU over whole sequences, beside the same layers called one step at a time.
#include "support/targets.h"

namespace reel::test {
namespace {

/// A layer as a function from the inputs and the start to its outputs and its last state.
struct SequenceLayer {
  SequenceLayer(bool is_lstm, int64_t units, const nn::RecurrentOptions& options = {}) {
    if (is_lstm) {
      const auto lstm = std::make_shared<nn::LSTM>(3, units, options);
      module = lstm;
      call = [=](const Tensor& x, const Tensor& start, const Tensor& lengths) {
        const auto [y, last] = (*lstm)(x, {start[0], start[1]}, lengths);
        return std::pair(y, stack({last.h, last.c}));
      };
    } else {
      const auto gru = std::make_shared<nn::GRU>(3, units, options);
      module = gru;
      call = [=](const Tensor& x, const Tensor& start, const Tensor& lengths) {
        const auto [y, last] = (*gru)(x, start[0], lengths);
        return std::pair(y, stack({last, last}));
      };
    }
    module->to(f64);
  }

  [[nodiscard]] Tensor whole(const Tensor& x, const Tensor& start) const {
    const auto [y, last] = call(x, start, {});
    return cat({flatten(y), flatten(last)});
  }
  [[nodiscard]] Tensor stepwise(const Tensor& x, Tensor state) const {
    Tensors parts;
    for (const Tensor& step : x) {
      const auto [y, next] = call(unsqueeze(step, 0), state, {});
      parts.push_back(flatten(y));
      state = next;
    }
    parts.push_back(flatten(state));
    return cat(parts);
  }

  std::shared_ptr<nn::Module> module;
  std::function<std::pair<Tensor, Tensor>(const Tensor&, const Tensor&, const Tensor&)> call;
};

using CpuRecurrent = OnEachTarget;
REEL_ON_EACH_TARGET(CpuRecurrent);

TEST_P(CpuRecurrent, AgreesWithSingleStepsToSecondOrder) {
  for (const bool is_lstm : {false, true}) {
    for (const auto& [samples, units] : {std::pair(1, 37), std::pair(9, 5)}) {
      const SequenceLayer layer(is_lstm, units, {.bias = samples == 1});
      const Variable x(randn({9, samples, 3}, f64)), start(randn({2, 1, samples, units}, f64));
      std::vector<Variable> all = layer.module->parameters();
      all.insert(all.end(), {x, start});
      const auto derivatives = [&](const Tensor& y) {
        Tensors results = grad(sum(sin(y)), all, {.retain_graph = true});
        Tensor total = scalar(0.0);
        for (const Tensor& each : grad(sum(sin(y)), all, {.create_graph = true}))
          total += sum(square(each));
        for (const Tensor& each : grad(total, all)) results.push_back(each);
        results.push_back(y);
        return results;
      };
      const Tensors got = derivatives(layer.whole(x, start)),
                    wanted = derivatives(layer.stepwise(x, start));
      for (size_t k = 0; k < got.size(); ++k) EXPECT_CLOSE(got[k], wanted[k], 1e-11);
    }
  }
}

TEST(CpuRecurrentLayers, ComposeWithTheTransforms) {
  for (const bool is_lstm : {false, true}) {
    const SequenceLayer layer(is_lstm, 4);
    const Tensor xs = randn({3, 5, 2, 3}, f64), start = randn({2, 1, 2, 4}, f64);
    const Function fused = [&](const Tensor& x) { return layer.whole(x, start); },
                   plain = [&](const Tensor& x) { return layer.stepwise(x, start); };
    const auto slope_of = [](const Function& f) {
      return [&f](const Tensor& x) {
        return gradient_at([&](const Tensor& at) { return square(f(at)); }, x);
      };
    };
    EXPECT_CLOSE(jvp(fused, xs[0], xs[1]).derivative, jvp(plain, xs[0], xs[1]).derivative);
    EXPECT_CLOSE(jacobian(fused, xs[0]), jacobian(plain, xs[0]));
    EXPECT_CLOSE(vmap(slope_of(fused))(xs)[2], slope_of(plain)(xs[2]));
    EXPECT_CLOSE(gradient_at(vmap(fused), xs)[1], gradient_at(plain, xs[1]));
    EXPECT_CLOSE(gradient_at(checkpoint(fused), xs[1]), gradient_at(plain, xs[1]));
    const auto curvature_of = [&](const Function& f) {
      return [&](const Tensor& x) { return jvp(slope_of(f), x, xs[0]).derivative; };
    };
    const auto compiled = compile(curvature_of(fused), {.strict = true});
    for (const Tensor& x : xs) EXPECT_CLOSE(compiled(x), curvature_of(plain)(x));
  }
}

TEST(CpuRecurrentLayers, RunEachSequenceToItsOwnLengthInBothDirections) {
  for (const bool is_lstm : {false, true}) {
    const SequenceLayer layer(is_lstm, 4, {.num_layers = 2, .bidirectional = true});
    const Tensor x = randn({6, 3, 3}, f64), start = randn({2, 4, 3, 4}, f64);
    const std::vector<int64_t> lengths{2, 6, 1};
    const auto [y, last] = layer.call(x, start, tensor(lengths));
    for (int64_t k = 0; const int64_t length : lengths) {
      const auto [own, own_last] = layer.call(x(slice(0, length), k), select(start, 2, k), {});
      EXPECT_CLOSE(select(y, 1, k), pad(own, {0, 0, 0, 6 - length}));
      EXPECT_CLOSE(select(last, 2, k++), own_last);
    }
  }
}

TEST(CpuRecurrentLayers, RecordAsManyStepsAtAnyLengthAndShareSamplesAmongThreads) {
  const nn::LSTM lstm(8, 32);
  const auto gradients = [&](const Tensor& x) {
    return grad(sum(square(lstm(x).output)), lstm.parameters());
  };
  const auto compiled = compile(gradients, {.strict = true});
  const Tensor x = randn({300, 19, 8});
  EXPECT_CLOSE(compiled(x)[1], gradients(x)[1], 1e-5);
  EXPECT_LT(std::ranges::count(compiled.explain(), '\n'), 30);
  EXPECT_TRUE(is_alike_on_threads([&] { return gradients(x); }));
}

}  // namespace
}  // namespace reel::test
