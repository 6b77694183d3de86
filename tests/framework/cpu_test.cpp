// The CPU's kernels on each instruction set, and its allocator and threads.
#include <Eigen/Core>
#include <cfloat>
#include <cmath>
#include <thread>

#include "support/targets.h"

namespace reel::test {
namespace {

using CpuTarget = OnEachTarget;

template <class T>
void expect_libm(std::string_view name, Tensor (*op)(const Tensor&), double (*exact)(double)) {
  using Limits = std::numeric_limits<T>;
  std::vector<T> xs{0,
                    Limits::infinity(),
                    Limits::quiet_NaN(),
                    Limits::max(),
                    Limits::min(),
                    Limits::denorm_min(),
                    88.5,
                    103,
                    709.5,
                    744};
  for (int k = -400; k <= 400; ++k) xs.push_back(static_cast<T>(std::pow(1.07, k)));
  for (const T sign : {T(1), T(-1)}) {
    const std::vector<T> ys = op(tensor(xs) * sign).template to_vector<T>();
    for (size_t k = 0; k < xs.size(); ++k) {
      const auto want = static_cast<T>(exact(sign * xs[k]));
      // A sine near one of its zeros is exact only next to 1.
      const bool is_wave = name == "cos" || (name == "sin" && std::abs(xs[k]) > 1);
      const T size = is_wave ? 1 : std::abs(want);
      const bool agrees = std::isnan(want) ? std::isnan(ys[k])
                                           : ys[k] == want || std::abs(ys[k] - want) <=
                                                                  5 * Limits::epsilon() * size +
                                                                      Limits::denorm_min();
      EXPECT_TRUE(agrees) << name << "(" << sign * xs[k] << ") is " << ys[k] << ", not " << want;
    }
  }
}

TEST_P(CpuTarget, VectorMathIsRightOverTheWholeRange) {
  const std::tuple<const char*, Tensor (*)(const Tensor&), double (*)(double)> functions[] = {
      {"exp", exp, std::exp},       {"expm1", expm1, std::expm1}, {"log", log, std::log},
      {"log1p", log1p, std::log1p}, {"sin", sin, std::sin},       {"cos", cos, std::cos},
      {"tanh", tanh, std::tanh},    {"erf", erf, std::erf},       {"sqrt", sqrt, std::sqrt},
      {"floor", floor, std::floor}, {"round", round, std::rint},  {"tan", tan, std::tan},
      {"asin", asin, std::asin},    {"acos", acos, std::acos},    {"atan", atan, std::atan},
      {"sinh", sinh, std::sinh},    {"cosh", cosh, std::cosh},    {"asinh", asinh, std::asinh}};
  for (const auto& [name, op, exact] : functions) {
    expect_libm<float>(name, op, exact);
    expect_libm<double>(name, op, exact);
  }
}

template <class T>
void expect_libm_on_pairs() {
  using Limits = std::numeric_limits<T>;
  std::vector<T> xs{0,
                    1,
                    3,
                    6,
                    T(0.1),
                    Limits::infinity(),
                    Limits::quiet_NaN(),
                    Limits::max(),
                    Limits::min(),
                    Limits::denorm_min()};
  for (int k = -30; k <= 30; ++k) xs.push_back(static_cast<T>(std::pow(2.3, k)));
  xs = cat({tensor(xs), -tensor(xs)}).template to_vector<T>();
  const Tensor row = tensor(xs), column = unsqueeze(row, 1);
  const auto angles = atan2(column, row).template to_vector<T>();
  const auto rests = remainder(column, row).template to_vector<T>();
  const auto quotients = floor_divide(column, row).template to_vector<T>();
  const auto agrees = [](T got, T want, T ulps) {
    if (std::isnan(want) || got == want) return std::isnan(got) == std::isnan(want);
    return std::abs(got - want) <=
           ulps * (Limits::epsilon() * std::abs(want) + Limits::denorm_min());
  };
  for (size_t k = 0; k < angles.size(); ++k) {
    const T a = xs[k / xs.size()], b = xs[k % xs.size()], truncated = std::fmod(a, b);
    const bool wraps = truncated != 0 && (truncated < 0) != (b < 0);
    EXPECT_TRUE(agrees(angles[k], std::atan2(a, b), 5)) << "atan2 of " << a << ", " << b;
    EXPECT_TRUE(agrees(rests[k], wraps ? truncated + b : truncated, 0)) << a << " mod " << b;
    if (!(std::abs(a / b) < 1e6) || !std::isfinite(b)) continue;
    EXPECT_EQ(quotients[k], std::round((a - truncated) / b) - wraps) << a << " over " << b;
  }
}

TEST_P(CpuTarget, VectorMathOfTwoInputsIsRightOverTheWholeRange) {
  expect_libm_on_pairs<float>();
  expect_libm_on_pairs<double>();
}

TEST_P(CpuTarget, ProductsMatchEigenInEverySizeAndLayout) {
  using Matrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const std::array<int64_t, 3> sizes[] = {{1, 1, 1},     {1, 40, 300},  {37, 1, 70},   {7, 17, 3},
                                          {6, 16, 0},    {50, 35, 530}, {130, 70, 33}, {3, 200, 9},
                                          {1, 1100, 70}, {2, 3, 2},     {40, 50, 1}};
  for (const auto [m, n, k] : sizes) {
    const Tensor a = randn({m, k}).to(f64), b = randn({k, n}).to(f64);
    const Matrix c = Eigen::Map<const Matrix>(a.data<double>().data(), m, k)
                         .lazyProduct(Eigen::Map<const Matrix>(b.data<double>().data(), k, n));
    const Function layouts[] = {std::identity(), strided, [](const Tensor& x) {
                                  return transpose(contiguous(transpose(x)));
                                }};
    for (int pair = 0; pair < 18; ++pair) {
      const DType dtype = pair < 9 ? f32 : f64;
      EXPECT_CLOSE(matmul(layouts[pair % 3](a.to(dtype)), layouts[pair / 3 % 3](b.to(dtype))),
                   tensor(std::span(c.data(), static_cast<size_t>(c.size())), {m, n}),
                   dtype == f32 ? 3e-6 : 1e-14);
    }
  }
}

TEST_P(CpuTarget, ConvolutionMatchesASumOfShiftedProducts) {
  for (const auto [in, out, stride] : {std::array<int64_t, 3>{1, 16, 1}, {16, 33, 1}, {5, 7, 2}}) {
    const Variable x(randn({3, in, 9, 11})), w(randn({out, in, 3, 3}));
    const Tensor y = nn::conv2d(x, w, {}, {.stride = stride, .padding = 1}),
                 padded = pad(x, {1, 1, 1, 1});
    Tensor shifted = zeros_like(y);
    for (int k = 0; k < 9; ++k) {
      shifted += einsum(
          "nchw,oc->nohw",
          padded(ellipsis, slice(k / 3, k / 3 + 9, stride), slice(k % 3, k % 3 + 11, stride)),
          w(ellipsis, k / 3, k % 3));
    }
    EXPECT_CLOSE(y, shifted, 1e-5);
    const Tensor weights = randn_like(y);
    const Tensors got = grad(sum(y * weights), {x, w}),
                  wanted = grad(sum(shifted * weights), {x, w});
    for (int k = 0; k < 2; ++k) EXPECT_CLOSE(got[k], wanted[k], 1e-5);
  }
}

/// The same results, and the same gradients under random weights.
void expect_same_function(const Tensor& got, const Tensor& want, const Tensors& inputs,
                          double tolerance) {
  EXPECT_CLOSE(got, want, tolerance);
  const Tensor weights = randn_like(want);
  const Tensors slopes = grad(sum(got * weights), inputs),
                wanted = grad(sum(want * weights), inputs);
  for (size_t k = 0; k < inputs.size(); ++k) EXPECT_CLOSE(slopes[k], wanted[k], tolerance);
}

/// The 3 by 3 windows of padded images, along a new first axis.
Tensor windows_of(const Tensor& x, int64_t stride, double padding) {
  const Tensor padded = pad(x - padding, {1, 1, 1, 1}) + padding;
  Tensors taps;
  for (int k = 0; k < 9; ++k) {
    taps.push_back(padded(ellipsis, slice(k / 3, k / 3 + x.size(2), stride),
                          slice(k % 3, k % 3 + x.size(3), stride)));
  }
  return stack(taps);
}

TEST_P(CpuTarget, PoolsAndDepthwiseFiltersMatchTheirWindows) {
  for (const auto [channels, stride] : {std::array<int64_t, 2>{3, 1}, {16, 2}, {37, 1}}) {
    const Variable x(randn({2, channels, 9, 11}, f64)), w(randn({channels, 1, 3, 3}, f64));
    expect_same_function(nn::avg_pool2d(x, 3, {stride, 1}), mean(windows_of(x, stride, 0), 0), {x},
                         1e-13);
    expect_same_function(nn::max_pool2d(x, 3, {stride, 1}), amax(windows_of(x, stride, -50), 0),
                         {x}, 1e-13);
    expect_same_function(nn::conv2d(x, w, {}, {stride, 1, 1, static_cast<int>(channels)}),
                         einsum("knchw,ck->nchw", windows_of(x, stride, 0), flatten(w, 1)), {x, w},
                         1e-13);
  }
}

TEST_P(CpuTarget, DeepConvolutionsOfSmallImagesMatchTheirWindows) {
  for (const auto [batch, side, stride] :
       {std::array<int64_t, 3>{1, 7, 1}, {11, 4, 1}, {5, 7, 2}, {2, 30, 2}}) {
    const Variable x(randn({batch, 130, side, side}, f64)), w(randn({70, 130, 3, 3}, f64));
    expect_same_function(nn::conv2d(x, w, {}, {.stride = stride, .padding = 1}),
                         einsum("knchw,ock->nohw", windows_of(x, stride, 0), flatten(w, 2)), {x, w},
                         1e-13);
  }
}

TEST_P(CpuTarget, FactorizationsSolveTheirSystemsAtEverySize) {
  for (const int64_t n : {1, 5, 16, 17, 70, 150}) {
    const Tensor a = randn({2, n, n}, f64), spd = matmul(a, transpose(a)) / n + eye(n, f64);
    const Tensor lower = cholesky(spd), rotated = flip(spd, -2);  // which needs pivoting
    EXPECT_SAME(lower, tril(lower));
    EXPECT_CLOSE(matmul(lower, transpose(lower)), spd, 1e-13);
    for (const int64_t columns : {1, 3, 40}) {
      const Tensor b = randn({2, n, columns}, f64);
      EXPECT_CLOSE(matmul(rotated, solve(rotated, b)), b, 1e-12);
      EXPECT_CLOSE(matmul(lower, solve_triangular(lower, b, {.upper = false})), b, 1e-12);
      EXPECT_CLOSE(matmul(transpose(lower), solve_triangular(transpose(lower), b, {.upper = true})),
                   b, 1e-12);
    }
    EXPECT_ERROR("positive definite", cholesky(spd - diag(9.0 * (arange(n) == n - 1).to(f64))));
  }
}

TEST_P(CpuTarget, OrderingsAreStableAndPutNaNLast) {
  for (const int64_t n : {1, 9, 70, 3000}) {
    for (const DType dtype : {f32, f64, i32, i64}) {
      Tensor x = randint(-n / 3 - 1, n / 3 + 1, {n}).to(dtype);
      if (is_floating(dtype))
        x = where(rand({n}) < 0.01, NAN, x * sign(randn({n})) / 3);  // with -0
      const std::vector<double> values = x.to_vector<double>();
      const auto is_less = [&](int64_t i, int64_t j) {
        return std::isnan(values[j]) ? !std::isnan(values[i]) : values[i] < values[j];
      };
      std::vector<int64_t> rising = arange(n).to_vector<int64_t>(), falling = rising;
      std::ranges::sort(
          rising, [&](int64_t i, int64_t j) { return i < j ? !is_less(j, i) : is_less(i, j); });
      std::ranges::sort(
          falling, [&](int64_t i, int64_t j) { return i < j ? !is_less(i, j) : is_less(j, i); });
      EXPECT_SAME(sort(x, 0).indices, tensor(rising));
      for (const int64_t k : {int64_t{1}, (n + 9) / 10, n})
        EXPECT_SAME(topk(x, k, 0).indices, narrow(tensor(falling), 0, 0, k));
      EXPECT_EQ(argmax(x).item(), falling[0]);
      EXPECT_EQ(argmin(-x).item(), falling[0]);
    }
  }
}

TEST_P(CpuTarget, BroadcastsMatchTheirCopies) {
  for (const int64_t width : {1, 2, 3, 7, 64, 481, 1500}) {
    const Tensor x = randn({5, 67, width});
    for (const Shape& shape : {Shape{width}, Shape{67, 1}, Shape{5, 1, width}, Shape{5, 1, 1}}) {
      const Tensor y = randn(shape);
      EXPECT_SAME(x - y, x - contiguous(expand(y, x.shape())));
    }
  }
}

TEST_P(CpuTarget, FusedRowsMatchTheirCompositions) {
  for (const int64_t n : {1, 7, 16, 45, 300}) {
    const Variable x(3 * randn({5, n}));
    const Tensor labels = randint(0, n, {5}), logs = x - logsumexp(x, 1, {.keepdim = true});
    const Tensor centred = x - mean(x, 1, {.keepdim = true});
    const std::pair<Tensor, Tensor> pairs[] = {
        {softmax(x, 1), exp(logs)},
        {log_softmax(x, 1), logs},
        {nn::cross_entropy(x, labels), nn::nll_loss(logs, labels)},
        {nn::layer_norm(x, n),
         centred * rsqrt(mean(square(centred), 1, {.keepdim = true}) + 1e-5)}};
    for (const auto& [fused, composed] : pairs) {
      const Tensor weights = randn_like(fused);
      EXPECT_CLOSE(fused, composed, 1e-5);
      EXPECT_CLOSE(1 + grad(sum(fused * weights), x),
                   1 + grad(sum(composed * weights), x, {.retain_graph = true}), 1e-5);
    }
  }
}

TEST_P(CpuTarget, ReductionsMatchRunningSums) {
  for (const int64_t width : {1, 3, 8, 70, 1100}) {
    const Tensor x = randn({301, width});
    for (const int axis : {0, 1}) {
      EXPECT_CLOSE(sum(x, axis), select(cumsum(x, axis), axis, -1), 1e-6);
      EXPECT_SAME(amax(x, axis), select(sort(x, axis).values, axis, -1));
      EXPECT_SAME(amin(x, axis), select(sort(x, axis).values, axis, 0));
      EXPECT_CLOSE(prod(exp(x / 50), axis), exp(sum(x / 50, axis)), 1e-4);
      const Tensor is_flawed = rand_like(x) < 0.002;
      EXPECT_SAME(isnan(amax(where(is_flawed, NAN, x), axis)), any(is_flawed, axis));
    }
  }
}

TEST_P(CpuTarget, ManyShortRowsGiveWhatEachGivesAlone) {
  for (const int64_t width : {2, 5, 21, 40}) {
    Tensor x = randn({75, width});
    x.set({7, 1}, -HUGE_VAL);
    Tensor labels = randint(0, width, {75});
    labels.set({7}, 0);
    labels.set({70}, -100);
    const Tensor factors = 1 + where(isinf(x), -1, x / 9);
    for (const auto& [f, input] :
         std::vector<std::pair<std::function<Tensor(Tensor, Tensor)>, Tensor>>{
             {[](const Tensor& a, const Tensor& y) {
                return nn::cross_entropy(a, y, {.reduction = nn::Reduction::none});
              },
              x},
             {[](const Tensor& a, const Tensor& /*y*/) { return prod(a, 1); }, factors},
             {[](const Tensor& a, const Tensor& /*y*/) { return amax(a, 1); }, x}}) {
      const Variable all(input);
      Tensors alone;
      for (int64_t k = 0; k < 75; ++k)
        alone.push_back(f(all[slice(k, k + 1)], labels[slice(k, k + 1)]));
      EXPECT_CLOSE(f(all, labels), cat(alone), 1e-6);
      EXPECT_CLOSE(grad(sum(f(all, labels)), all), grad(sum(cat(alone)), all), 1e-6);
    }
  }
}

TEST_P(CpuTarget, SoftmaxIsRightDownToSubnormalWeights) {
  const Tensor logits = -arange(1100, f32) / 10, wanted = softmax(logits.to(f64), 0);
  EXPECT_TRUE(allclose(softmax(logits, 0).to(f64), wanted, 1e-6, 0x1p-148));
}

TEST(CpuImages, KeepTheirChannelsLastThroughPadAndCat) {
  const Tensor x = permute(randn({2, 5, 6, 3}), {0, 3, 1, 2}), plain = contiguous(x);
  for (const Function& f : {Function([](const Tensor& a) { return pad(a, {1, -2, 0, 3}, 7); }),
                            Function([](const Tensor& a) { return cat({a, sin(a)}, 1); })}) {
    EXPECT_SAME(f(x), f(plain));
    EXPECT_CLOSE(compile(f)(x), f(plain), 1e-6);
    EXPECT_TRUE(permute(f(x), {0, 2, 3, 1}).is_contiguous());
  }
}

REEL_ON_EACH_TARGET(CpuTarget);

TEST(CpuMemory, ATrainingStepAsksTheSystemForNothing) {
  set_num_threads(1);
  const nn::Sequential net(nn::Linear(300, 200), nn::ReLU(), nn::Linear(200, 10));
  optim::Adam adam(net.parameters());
  const Tensor x = randn({64, 300}), y = randint(0, 10, {64});
  const auto step = [&] { adam.step([&] { return nn::cross_entropy(net(x), y); }); };
  for (int k = 0; k < 3; ++k) step();
  const Stats before = stats();
  for (int k = 0; k < 10; ++k) step();
  EXPECT_EQ(stats().allocations, before.allocations);
  EXPECT_EQ(stats().live_bytes, before.live_bytes);
}

TEST(CpuMemory, TheCacheIsBoundedAndCanBeReleased) {
  release_cached_memory();
  const int64_t bound = std::max<int64_t>(2 * stats().peak_bytes, 32 << 20);
  // Sizes an eighth apart never share a block, and together they pass the bound.
  const auto sweep = [&] {
    const int64_t before = stats().allocations;
    for (int64_t bytes = bound / 16; bytes < bound / 2; bytes += bytes / 7)
      (void)zeros({bytes}, u8);
    return stats().allocations - before;
  };
  const int64_t first = sweep();
  EXPECT_GT(sweep(), 0);
  release_cached_memory();
  EXPECT_GE(sweep(), first - 2);
}

TEST(CpuThreads, ProductsAndConvolutionsGiveTheSameBitsForAnyCount) {
  const Variable a(randn({200, 300})), images(randn({8, 8, 20, 20})), kernels(randn({16, 8, 3, 3}));
  const auto results = [&](int threads) {
    set_num_threads(threads);
    return grad(sum(tanh(matmul(a, transpose(a)) / 20)) + sum(sin(nn::conv2d(images, kernels))),
                {a, images, kernels});
  };
  const Tensors alone = results(1), shared = results(3);
  for (size_t k = 0; k < alone.size(); ++k) EXPECT_SAME(shared[k], alone[k]);
}

TEST(CpuThreads, AnErrorInAWorkerReachesTheCaller) {
  set_num_threads(3);
  Tensor index = zeros({2'000'000}, i64);
  index.set({-1}, 9);
  EXPECT_ERROR("index 9 is out of range", gather(ones({4}), 0, index));
  EXPECT_EQ(sum(ones({2'000'000})).item(), 2'000'000);
}

TEST(CpuThreads, AddTheirGradientsToOneVariable) {
  const Variable x(ones({50}, f64));
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int k = 0; k < 4; ++k) {
    threads.emplace_back([&] {
      for (int step = 0; step < 500; ++step) sum(square(x)).backward();
    });
  }
  threads.clear();
  EXPECT_SAME(x.grad(), full({50}, 4000, f64));
}

}  // namespace
}  // namespace reel::test
