// save_source and realtime, which share their recording. The table of ops and the random programs
// check their kernels.
#include <thread>

#include "support/helpers.h"
#include "support/realtime_call.h"
#ifndef REEL_EMULATED
#include "support/c_function.h"
#endif

namespace reel::test {
namespace {

/// Runs each test through `realtime`, and through a header in C.
class CpuStandalone : public testing::TestWithParam<bool> {
 protected:
  using Call = std::function<std::optional<Tensor>(const Tensor&)>;

  static Call made_of(const Function& f, const Tensor& example, const Shape& result) {
#ifndef REEL_EMULATED
    if (GetParam()) {
      return [c = std::make_shared<CFunction>(f, Tensors{example}, Tensors{zeros(result)})](
                 const Tensor& x) {
        const std::optional<Tensors> ys = (*c)({x});
        return ys ? std::optional(ys->at(0)) : std::nullopt;
      };
    }
#endif
    return [live = std::make_shared<Realtime>(realtime(f, {example})), result](const Tensor& x) {
      return called(*live, x, result);
    };
  }

  /// The recording must leave the Variables alone, since the eager calls then start from them.
  static void expect_follows(const Function& f, const Tensor& inputs, const Shape& result,
                             double tolerance = 1e-5) {
    const Call call = made_of(f, ones_like(inputs[0]), result);
    for (const Tensor& x : inputs) EXPECT_CLOSE(call(x).value_or(full({}, NAN)), f(x), tolerance);
  }
};
#ifdef REEL_EMULATED
INSTANTIATE_TEST_SUITE_P(, CpuStandalone, testing::Values(false));
#else
INSTANTIATE_TEST_SUITE_P(, CpuStandalone, testing::Bool());
#endif

TEST_P(CpuStandalone, TrainsAConvolutionalNetwork) {
  manual_seed(1);
  nn::Sequential net(nn::Conv2d(2, 6, 3, {.padding = 1, .bias = false}), nn::BatchNorm2d(6),
                     nn::Tanh(), nn::MaxPool2d(2), nn::Conv2d(6, 6, 3, {.stride = 2, .groups = 6}),
                     nn::Dropout(0.25), nn::Flatten(), nn::Linear(24, 3));
  optim::SGD sgd(net.parameters(), {.lr = 0.05, .momentum = 0.9});
  const Tensor labels = tensor({0, 2, 1, 1});
  expect_follows(
      [&](const Tensor& x) { return sgd.step([&] { return nn::cross_entropy(net(x), labels); }); },
      randn({5, 4, 2, 11, 12}), {}, 1e-4);
}

TEST_P(CpuStandalone, TrainsRecurrentLayersAndAttention) {
  manual_seed(1);
  const nn::LSTM lstm(3, 19);
  const nn::GRU gru(19, 6);
  std::vector<Variable> parameters = lstm.parameters();
  std::ranges::copy(gru.parameters(), std::back_inserter(parameters));
  optim::Adam adam(parameters, {.lr = 0.01});
  const auto loss = [&](const Tensor& x) {
    const Tensor y = transpose(gru(lstm(x).output).output, 0, 1);
    return mean(square(nn::scaled_dot_product_attention(y, y, y, {.is_causal = true}) - 0.5));
  };
  expect_follows([&](const Tensor& x) { return adam.step([&] { return loss(x); }); },
                 randn({5, 14, 2, 3}), {}, 1e-4);
}

TEST_P(CpuStandalone, AddsUpGradientsOverCalls) {
  const Variable w(tensor({1.0F, -2.0F})), calls(scalar(int64_t{0}), false);
  optim::SGD sgd({w}, {.lr = 0.1});
  const Function learn = [&](const Tensor& x) {
    sum(square(w * x)).backward();
    calls += 1;
    if (remainder(calls, 3) == 0) {
      sgd.step();
      sgd.zero_grad();
    }
    return w.detach();
  };
  expect_follows(learn, randn({8, 2}), {2});
}

TEST_P(CpuStandalone, KeepsADelayLine) {
  const Variable line(zeros({1000}), false), at(scalar(int64_t{0}), false);
  const Function echo = [&](const Tensor& x) {
    const Tensor y = x + 0.5 * line[at.value()];
    line.set({at.value()}, y);
    at.assign(remainder(at + 1, 3));
    return y;
  };
  expect_follows(echo, randn({9}), {});
}

TEST_P(CpuStandalone, RunsLoopsOfAnyLength) {
  const Function root = [](const Tensor& a) {
    // On a forced path this would never end, if it ran.
    if (a <= 0) return zeros_like(a);
    return while_loop([](const Tensor& x) { return x < 1000; },
                      [&](const Tensor& x) { return x + a; }, a);
  };
  expect_follows(root, tensor({0.5F, -1.0F, 2000.0F, 3.0F}), {});
  const Function swing = [](const Tensor& y) {
    return odeint([](const Tensor& /*t*/, const Tensor& at) { return stack({at[1], -sin(at[0])}); },
                  y, tensor({0.0F, 3.0F}))[1];
  };
  expect_follows(swing, randn({3, 2}), {2}, 1e-3);
}

TEST_P(CpuStandalone, AFailedCallChangesNothing) {
  const Variable total(zeros({40}), false);
  const Tensor table = tensor({10.0F, 20.0F, 30.0F});
  const Function f = [&](const Tensor& x) {
    total += 1;
    total.set({0}, x[0] + total[0]);
    if (x[0] > 100) throw std::runtime_error("too large");
    const auto step = [&](const Tensor& carry, const Tensor& index) {
      return std::pair(carry + table[index], carry);
    };
    const Tensor a = stack({stack({x[0], x[1]}), ones({2})});
    return sum(total) + scan(step, zeros({}), x.to(i64)).first + sum(solve(a, ones({2}))) +
           sum(cholesky(diag(x)));
  };
  const Tensor good = tensor({2.0F, 1.0F});
  const Call call = made_of(f, good, {});
  for (const Tensor& bad : tensor({{200.0F, 1.0F}, {1.0F, 3.0F}, {1.0F, 1.0F}, {1.0F, -1.0F}})) {
    EXPECT_FALSE(call(bad)) << bad;
    EXPECT_CLOSE(call(good).value_or(zeros({})), f(good), 1e-6);
  }
}

TEST_P(CpuStandalone, FollowsBranchesUpToTheirLimit) {
  const Call count_down = made_of(
      [](Tensor x) {
        while (x > 0) x = x - 1;
        return x;
      },
      scalar(1000.0F), {});
  EXPECT_CLOSE(count_down(scalar(126.5F)).value_or(zeros({})), scalar(-0.5F));
  EXPECT_FALSE(count_down(scalar(127.5F)));
}

TEST_P(CpuStandalone, RefusesWhatItWouldMiss) {
  const Tensor x = ones({11});
  const auto made = [&](const Function& f) { return made_of(f, x, {11}); };
  EXPECT_ERROR("item reads a value on the host",
               made([](const Tensor& y) { return y * y[0].item(); }));
  Tensor kept;
  EXPECT_ERROR("keeps a tensor that it computes",
               made([&](const Tensor& y) { return kept = 2 * y; }));
  int calls = 0;
  EXPECT_ERROR("computes something else on each call",
               made([&](const Tensor& y) { return y + ++calls; }));
  EXPECT_ERROR("returns other shapes", made([](const Tensor& y) { return y[0] > 0 ? y : y[0]; }));
  EXPECT_ERROR("too many paths", made([](Tensor y) {
                 for (int k = 0; k < 11; ++k) y = y[k] > 0 ? y + 1 : y - 1;
                 return y;
               }));
  nn::Dropout dropout(0.5);
  EXPECT_ERROR("switches a mode", made([&](const Tensor& y) {
                 const Tensor dropped = dropout(y);
                 dropout.eval();
                 return dropped;
               }));
  EXPECT_TRUE(dropout.training());
  EXPECT_ERROR("matmul: inner sizes differ",
               made([](const Tensor& y) { return matmul(y, ones({2})); }));
}

TEST(CpuRealtime, WritesOverItsInput) {
  Realtime live = realtime([](const Tensor& x) { return flip(x, 0) + x[0]; }, {zeros({3})});
  std::vector<float> block{1, 2, 3};
  EXPECT_FALSE(live({block, block}, {block}));
  EXPECT_FALSE(live({block}, {std::span(block).first(2)}));
  EXPECT_TRUE(live({block}, {block}));
  EXPECT_EQ(block, (std::vector<float>{4, 3, 2}));
  const Realtime moved = std::move(live);
  EXPECT_FALSE(live({block}, {block}));  // NOLINT(bugprone-use-after-move)
}

TEST(CpuRealtime, TakesWeightsOnlyAtARefresh) {
  nn::Linear layer(9, 20);
  const Tensor x = randn({9}), before = layer(x);
  Realtime live = realtime(layer, {x});
  for (const Variable& each : layer.parameters()) each *= 2;
  EXPECT_CLOSE(called(live, x, {20}).value_or(x), before, 1e-6);
  live.refresh();
  EXPECT_CLOSE(called(live, x, {20}).value_or(x), 2 * before, 1e-6);
  layer.to(f64);
  EXPECT_ERROR("refresh: a Variable is no longer f32", live.refresh());
  EXPECT_CLOSE(called(live, x, {20}).value_or(x), 2 * before, 1e-6);
  EXPECT_ERROR("realtime: needs arguments of f32", realtime(layer, {x.to(f64)}));
}

TEST(CpuRealtime, ACallSeesOneVersionOfAllWeights) {
  constexpr int versions = 300;
  const Variable a(zeros({64})), b(zeros({64}));
  Realtime live = realtime(
      [&](const Tensor& x) { return softmax(x, 0) * a - softmax(x, 0) * b + a; }, {zeros({64})});
  std::thread editor([&] {
    for (int version = 1; version <= versions; ++version) {
      for (const Variable& each : {a, b}) each.assign(full({64}, version));
      live.refresh();
    }
  });
  const std::vector<float> in(64);
  std::vector<float> out(64);
  for (float last = 0; last < versions; last = out[0]) {
    EXPECT_TRUE(live({in}, {out}) && out[0] >= last && out[0] == std::floor(out[0]) &&
                out[0] == out[63]);
    std::this_thread::yield();
  }
  editor.join();
}

TEST(CpuRealtime, KernelsTakeNoMemoryForAnyValues) {
  const nn::Conv2d conv(32, 32, 3, {.padding = 1});
  const Function f = [&](const Tensor& x) {
    const Tensor y = reshape(conv(x), {32, 256});
    return sort(flatten(nn::scaled_dot_product_attention(y, y, y, {.is_causal = true}))).values;
  };
  Realtime live = realtime(f, {zeros({1, 32, 16, 16})});
  std::vector<float> in = randn({32 * 256}).to_vector<float>(), out(in.size());
  release_cached_memory();
  const int64_t before = stats().allocations;
  EXPECT_TRUE(live({in}, {out}));
  in[100] = NAN;
  EXPECT_TRUE(live({in}, {out}));
  EXPECT_EQ(stats().allocations, before);
}

TEST(CpuSource, RefusesBadNamesAndLeavesNoFile) {
  const Scratch folder;
  const Function twice = [](const Tensor& x) { return 2 * x; };
  for (const char* name : {"", "_a", "9a", "a b", "a*/"})
    EXPECT_ERROR("the name must be a letter",
                 save_source(folder / "a.h", twice, {ones({2})}, {.name = name}));
  EXPECT_ERROR("needs the name model_run itself",
               save_source(folder / "a.h", twice, {ones({2})}, {.labels = {{"run", {}}}}));
  EXPECT_ERROR(
      "at most 256 MiB",
      save_source(folder / "a.h", [big = zeros({1 << 26 | 1})](const Tensor& k) { return big[k]; },
                  {zeros({}, i64)}));
  EXPECT_FALSE(exists(folder / "a.h"));
}

TEST(CpuSource, HoldsOnlyTheElementsThatItReads) {
  const Scratch folder;
  const Tensor column = tensor({{1.5F, 777.25F}, {2.5F, 777.25F}})(slice(), 0);
  save_source(folder / "a.h", [&](const Tensor& k) { return column[k]; }, {zeros({}, i64)});
  EXPECT_TRUE(holds(folder.read("a.h"), "2.5f"));
  EXPECT_FALSE(holds(folder.read("a.h"), "777"));
}

#ifndef REEL_EMULATED
TEST(CpuSource, TheSeriesHoldWithEachWayToBuild) {
  const auto all = [](const Tensor& x) {
    Tensors ys;
    for (const Tensor& at : {x, x.to(f64)})
      ys.insert(ys.end(), {exp(at), expm1(at), log(at), log1p(at), tanh(at), erf(at), sin(at),
                           cos(at), sigmoid(at)});
    return ys;
  };
  const Tensor usual = linspace(0.01, 9, 37),
               odd = cat({linspace(-110, 110, 30),
                          tensor({0.0F, 1e-40F, 1e30F, -1.0F, INFINITY, -INFINITY, NAN})});
  std::vector<std::string> ways(ways_to_build.begin(), ways_to_build.end());
  ways.emplace_back("-O2 -fassociative-math -fno-signed-zeros -fno-trapping-math");
  for (const std::string& flags : ways) {
    CFunction c(all, {usual}, all(usual), flags);
    for (const Tensor& x : {usual, odd}) {
      const Tensors got = c({x}).value_or(Tensors(18, x)), wanted = all(x);
      for (size_t k = 0; k < got.size(); ++k) {
        const auto marked = [](const Tensor& y) { return where(isnan(y), 12345, y); };
        EXPECT_TRUE(
            allclose(marked(got[k]), marked(wanted[k]), k < 9 ? 2e-6 : 1e-14, k < 9 ? 1e-7 : 1e-15))
            << flags << ": " << k;
      }
    }
  }
}
#endif

}  // namespace
}  // namespace reel::test
