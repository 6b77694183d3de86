// The CUDA back end against the CPU. These run on a GPU, or on tests/ptx in its place.
#include <reel/internal/apply.h>

#include <cmath>

#include "core/gpu.h"
#include "cuda/offsets.h"
#include "support/helpers.h"

namespace reel::test {
namespace {

class OnGpu : public testing::Test {
  void SetUp() override {
    if (device() == cpu) GTEST_SKIP() << "needs REEL_TEST_DEVICE=gpu";
    manual_seed(0);
  }
};
using GpuKernels = OnGpu;
using GpuDevice = OnGpu;

/// The result and the gradients on the GPU are close to the CPU's in f64, and the same twice.
void expect_as_on_cpu(const std::function<Tensor(const Tensors&)>& op, const Tensors& inputs,
                      double tolerance = 2e-6) {
  const auto run = [&](Device where, bool widens) {
    std::vector<Variable> variables;
    for (const Tensor& x : inputs)
      variables.emplace_back((widens && is_floating(x.dtype()) ? x.to(f64) : x).to(where));
    Tensors results{op({variables.begin(), variables.end()})};
    if (results[0].requires_grad()) {
      sum(results[0] * cos(reshape(arange(results[0].numel(), f64), results[0].shape())).to(where))
          .backward();
    }
    for (const Variable& variable : variables) {
      if (variable.grad().defined()) results.push_back(variable.grad());
    }
    return results;
  };
  const Tensors wanted = run(cpu, true), got = run(gpu(), false), again = run(gpu(), false);
  ASSERT_EQ(got.size(), wanted.size());
  for (size_t k = 0; k < got.size(); ++k) {
    EXPECT_CLOSE(got[k], wanted[k], tolerance) << "result " << k;
    EXPECT_SAME(again[k], got[k]);
  }
}

#define EXPECT_AS_ON_CPU(op, ...) \
  expect_as_on_cpu([&](const Tensors& x) { return op; }, __VA_ARGS__)

TEST_F(GpuKernels, ElementwiseOnEveryPath) {
  for (const DType dtype : {f32, f64}) {
    EXPECT_AS_ON_CPU(tanh(x[0]) * x[1] + 2, {randn({1027}, dtype), randn({1027}, dtype)});
    EXPECT_AS_ON_CPU(x[0][slice(1)] / (3 + x[1]), {randn({1027}, dtype), rand({}, dtype)});
    EXPECT_AS_ON_CPU(where(x[0] > 0, transpose(x[1]), x[0][3]),
                     {randn({9, 70}, dtype), randn({70, 9}, dtype)});
  }
}

TEST_F(GpuKernels, BroadcastsOverRowsOfAnyLength) {
  for (const int64_t n : {1, 3, 4, 12, 13}) {
    EXPECT_AS_ON_CPU(x[0] * x[1] * x[2], {randn({3, 5, n}), randn({n}), randn({5, 1})});
    EXPECT_AS_ON_CPU(cat({flip(x[0], 1), x[0](slice(), slice(1)).to(f64).to(f32)}, 1),
                     {randn({5, n + 4})});
  }
}

TEST_F(GpuKernels, IntegersWrapEagerAndCompiled) {
  const auto overflows = [](const Tensor& x) {
    return stack(
        {x * 31 < 0, x + x < x, -x - x > 0, square(x) < 0, abs(x * 32) < 0, pow(x, 3) < 0});
  };
  for (const Tensor& x :
       {tensor({100'000'000, 1 << 26, 2'000'000'000, 50'000}).to(i32),
        tensor({int64_t{4} << 56, int64_t{7} << 56, int64_t{3} << 61, int64_t{3'100'000'000}})}) {
    const auto compiled = compile(overflows, {.strict = true});
    compiled(x.to(gpu()));
    EXPECT_SAME(compiled(x.to(gpu())), overflows(x));
    EXPECT_SAME(overflows(x.to(gpu())), overflows(x));
  }
}

TEST_F(GpuKernels, CompiledGradientsRoundAsEagerOnes) {
  const auto slope = [](const Tensor& given) {
    const Variable x(given);
    return grad(sum(tanh(sigmoid(x)) * nn::gelu(x)), x);
  };
  const Tensor x = randn({500}).to(gpu());
  const auto compiled = compile(slope, {.strict = true});
  compiled(x);
  EXPECT_SAME(compiled(x), slope(x));
}

TEST_F(GpuKernels, FindsTheFirstExtreme) {
  for (const int64_t n : {1, 7, 300, 40'000}) {
    Tensor ties = randint(0, 50, {3, n}).to(f32);
    ties.set({1, slice(n / 2, {}, 5)}, NAN);
    EXPECT_AS_ON_CPU(stack({argmax(x[0], 1), argmin(x[0], 1)}), {ties}, 0);
    EXPECT_AS_ON_CPU(argmax(x[0], 0) + argmin(x[0].to(u8)), {ties}, 0);
    EXPECT_AS_ON_CPU(topk(x[0], 1, 1, {.largest = false}).indices, {ties}, 0);
  }
}

TEST_F(GpuKernels, NormsOfChannels) {
  for (const Shape& shape : {Shape{300, 6}, Shape{3, 6, 5, 7}, Shape{5, 6, 40, 44}}) {
    const Tensors inputs{randn(shape) + 100, randn({6}), randn({6})};
    EXPECT_AS_ON_CPU(nn::batch_norm(x[0], {}, {}, x[1], x[2], {.training = true}), inputs, 1e-5);
    EXPECT_AS_ON_CPU(nn::group_norm(x[0], 2, x[1], x[2]), inputs, 1e-4);
  }
}

TEST_F(GpuKernels, ReductionsOnEveryPath) {
  for (const Shape& shape :
       {Shape{3, 5, 7}, Shape{2, 3, 1001}, Shape{40, 12, 600}, Shape{90'001, 1, 3}}) {
    for (const Axes& axes : {all_axes, Axes(0), Axes(2), except(1), except(2)}) {
      EXPECT_AS_ON_CPU(sum(x[0], axes), {rand(shape)});
    }
    EXPECT_AS_ON_CPU(amax(x[0], {0, 2}) + vector_norm(x[0]), {randn(shape, f64)}, 1e-12);
    EXPECT_AS_ON_CPU(sum(x[0], 0) + any(x[0] > 8), {randint(-9, 10, shape)});
  }
}

TEST_F(GpuKernels, SortsAndScans) {
  for (const int64_t n : {31, 33, 700, 5000}) {
    EXPECT_AS_ON_CPU(sort(x[0], 1, {.descending = n > 100}).indices, {randint(0, 50, {3, n})});
    EXPECT_AS_ON_CPU(cumsum(x[0], 1), {rand({3, n})});
    EXPECT_AS_ON_CPU(nonzero(x[0]), {randint(0, 2, {3, n})});
  }
}

TEST_F(GpuKernels, ScattersInOrder) {
  for (const int64_t n : {20, 1000}) {
    EXPECT_AS_ON_CPU(nn::embedding(x[1], x[0]), {randn({7, 5}), randint(0, 7, {n})});
    EXPECT_AS_ON_CPU(scatter_add(x[0], 1, x[1], x[2]),
                     {randn({3, 9, 2}), randint(0, 9, {3, n, 2}), randn({3, n, 2})});
    const auto replaced = [](const Tensors& x) {
      Tensor y = x[0];
      y.set({x[1]}, x[2]);
      return y;
    };
    expect_as_on_cpu(replaced, {randn({9}), randint(-9, 9, {n}), randn({n})});
  }
}

TEST_F(GpuKernels, FusedRows) {
  for (const int64_t n : {3, 50, 1500}) {
    EXPECT_AS_ON_CPU(softmax(x[0], 1) + log_softmax(x[0], 1), {randn({11, n})}, 1e-5);
    EXPECT_AS_ON_CPU(nn::layer_norm(x[0], n, x[1], x[2]), {randn({11, n}), randn({n}), randn({n})},
                     1e-5);
    EXPECT_AS_ON_CPU(nn::cross_entropy(x[0], x[1]), {randn({11, n}), randint(0, n, {11})}, 1e-5);
  }
}

TEST_F(GpuKernels, SmallProducts) {
  EXPECT_AS_ON_CPU(nn::linear(x[0], x[1], x[2]), {randn({33, 70}), randn({9, 70}), randn({9})});
  EXPECT_AS_ON_CPU(matmul(x[0], x[1]), {randn({2, 1, 3, 2000}), randn({3, 2000, 2})});
  EXPECT_AS_ON_CPU(nn::linear(x[0], x[1], x[2]), {rand({3, 20'001}), rand({2, 20'001}), randn({2})},
                   1e-5);
}

// An error near 1e-3 would mean TF32.
TEST_F(GpuKernels, AttentionAndRecurrentCells) {
  const Tensor mask = where(rand({13, 19}) < 0.3, -HUGE_VAL, randn({13, 19}));
  for (const bool is_causal : {false, true}) {
    const auto attend = [&](const Tensors& x) {
      return nn::scaled_dot_product_attention(
          x[0], x[1], x[2],
          {is_causal ? Tensor() : mask.to(x[0].dtype()).to(x[0].device()), 0, is_causal});
    };
    expect_as_on_cpu(
        attend, {transpose(randn({2, 13, 3, 5}), 1, 2), randn({2, 1, 19, 5}), randn({3, 19, 7})},
        1e-5);
  }
  for (const bool is_lstm : {false, true}) {
    const int64_t rows = is_lstm ? 20 : 15;
    const auto unroll = [&](const Tensors& x) {
      return detail::apply_all(detail::Prim::recurrent, detail::RecurrentAttrs{is_lstm, true}, x[0],
                               x[1], x[2])[0];
    };
    expect_as_on_cpu(unroll, {randn({6, 3, rows}), randn({rows, 5}) / 2, randn({2, 3, 5})}, 1e-5);
  }
}

TEST_F(GpuKernels, LongChainsMoveBundles) {
  const auto f = [](const Tensors& x) {
    const Tensor y = tanh(x[0] * x[1] + x[2]);
    return y * sum(square(y), -1, {.keepdim = true}) + amax(y - 2) + (x[0] > 0);
  };
  for (const Shape& shape : {Shape{9, 512}, Shape{3, 1367}, Shape{1030, 4}})
    expect_as_on_cpu(compile(f), {randn(shape), randn({shape[1]}), randn({shape[0], 1})}, 2e-5);
}

TEST_F(GpuDevice, ACompiledStepIsOneGraphOnTheLibraries) {
  nn::Sequential net(nn::Conv2d(2, 4, 3), nn::ReLU(), nn::Flatten(), nn::Linear(256, 260));
  net.to(device());
  const Tensor x = randn({128, 2, 10, 10}).to(device());
  const auto slope = compile([&] { return grad(mean(square(net(x))), net.parameters()[0]); });
  const Tensor first = slope() + 0;
  for (int call = 0; call < 2; ++call) slope();
  const Stats before = stats(device());
  const Tensor last = slope();
  EXPECT_EQ(stats(device()).graph_launches, before.graph_launches + 1) << slope.explain();
  EXPECT_EQ(stats(device()).kernel_launches, before.kernel_launches + 1);
  EXPECT_SAME(last, first);
  EXPECT_CLOSE(1 + grad(mean(square(net(x))), net.parameters()[0]), 1 + last, 1e-5);
  EXPECT_EQ(stats(device()).plain_convolutions, before.plain_convolutions);
}

TEST_F(GpuDevice, LargeProductsReachCublasInEveryLayout) {
  EXPECT_AS_ON_CPU(nn::linear(x[0], x[1], x[2]) + nn::linear(x[0], x[1]),
                   {randn({190, 220}), randn({210, 220}), randn({210})});
  EXPECT_AS_ON_CPU(matmul(transpose(x[0]), x[1][slice({}, {}, 2)]),
                   {randn({220, 190}, f64), randn({440, 210}, f64)}, 1e-13);
  EXPECT_AS_ON_CPU(matmul(x[0], transpose(x[1])), {randn({5, 120, 130}), randn({5, 110, 130})});
  EXPECT_AS_ON_CPU(matmul(x[0], flip(x[1], -1)), {randn({2, 1, 120, 130}), randn({3, 130, 110})});
  const Tensor wide = rand({2900, 2900}), vector = rand({2900});
  EXPECT_CLOSE(matmul(wide.to(gpu()), vector.to(gpu())), matmul(wide, vector), 1e-5);
  EXPECT_CLOSE(matmul(vector.to(gpu()), wide.to(gpu())), matmul(vector, wide), 1e-5);
}

TEST_F(GpuDevice, ConvolutionsAreExactAndRepeat) {
  for (const DType dtype : {f32, f64}) {
    const double tolerance = dtype == f32 ? 5e-6 : 1e-13;
    EXPECT_AS_ON_CPU(
        nn::conv2d(x[0], x[1], x[2], {.padding = 1}),
        {randn({2, 16, 8, 8}, dtype), randn({16, 16, 3, 3}, dtype), randn({16}, dtype)}, tolerance);
    EXPECT_AS_ON_CPU(nn::conv2d(x[0], x[1], {}, {.stride = 2, .dilation = 2, .groups = 2}),
                     {randn({2, 4, 9, 9}, dtype), randn({6, 2, 3, 2}, dtype)}, tolerance);
    EXPECT_AS_ON_CPU(nn::conv_transpose2d(x[0], x[1], {}, {.output_padding = 1, .dilation = 2}),
                     {randn({2, 4, 3, 3}, dtype), randn({4, 2, 2, 2}, dtype)}, tolerance);
  }
}

TEST_F(GpuKernels, PoolsAndDrawsAsTheCpuDoes) {
  EXPECT_AS_ON_CPU(nn::max_pool2d(x[0], 3, {.stride = 2}) + nn::avg_pool2d(x[0], 2),
                   {randn({2, 5, 9, 9})});
  EXPECT_AS_ON_CPU(nn::adaptive_avg_pool2d(x[0], {4, 3}), {randn({1, 2, 9, 7})});
  const auto draws = [](Device where) {
    manual_seed(3);
    return Tensors{rand({1001}, f32, where), randperm(300, where), randn({1001}, f64, where)};
  };
  EXPECT_SAME(draws(gpu())[0], draws(cpu)[0]);
  EXPECT_SAME(draws(gpu())[1], draws(cpu)[1]);
  EXPECT_CLOSE(draws(gpu())[2], draws(cpu)[2]);
}

TEST_F(GpuDevice, HasAKernelForEachPrimitiveThatComputes) {
  using detail::Prim;
  for (size_t k = 0; k < detail::primitive_count; ++k) {
    const auto prim = static_cast<Prim>(k);
    EXPECT_EQ(detail::gpu_module("test", gpu()).has_kernel(prim),
              is_elementwise(prim) || about(prim).family == detail::Family::kernel)
        << about(prim).name;
  }
}

TEST_F(GpuDevice, RefusesMixedDevicesButNotARankZeroTensor) {
  const Tensor x = ones({3}, f32, gpu());
  EXPECT_ERROR("devices differ: gpu:0 and cpu", x + ones({3}));
  EXPECT_ERROR("devices differ", matmul(ones({3, 3}), x));
  EXPECT_ERROR("there is no GPU 63", gpu(63));
  const Variable scale(scalar(2.0F));
  EXPECT_SAME(grad(sum(x * scale), scale), scalar(3.0F));
  EXPECT_EQ(grad(sum(x * scale), scale).device(), cpu);
}

TEST_F(GpuKernels, ReportABadIndexAtTheNextHostReadAndGoOn) {
  const Tensor x = arange(5, f32, gpu());
  const Tensor bad = index_select(x, 0, tensor({1, 7}).to(gpu()));
  EXPECT_ERROR("an earlier index_select on the GPU failed: index 7 is out of range for size 5",
               sum(x).item());
  EXPECT_EQ(sum(x).item(), 10);
}

TEST_F(GpuKernels, ReportABadConstantInEachCompiledCall) {
  const auto picked = compile(
      [](const Tensor& x) {
        return x + index_select(ones_like(x), 0, arange(4, 6, 1, i64, gpu()));
      },
      {.fixed = true});
  const Tensor x = ones({2}, f32, gpu());
  for (int call = 0; call < 3; ++call) EXPECT_ERROR("out of range", sum(picked(x)).item());
}

TEST_F(GpuKernels, ReportBadLengthsAndParametersAtTheNextHostRead) {
  const Tensor x = ones({3}, f32, gpu());
  const auto density = [&](const Tensor& spread) {
    return sum(distributions::Normal(x, spread).log_prob(x));
  };
  const auto compiled = compile(density, {.strict = true});
  EXPECT_CLOSE(compiled(x), density(x), 1e-6);
  const int64_t reads = stats().host_reads;
  const Tensor bad = density(-x);
  EXPECT_EQ(stats().host_reads, reads);
  EXPECT_ERROR("an earlier Normal on the GPU failed: the standard deviation", bad.item());
  EXPECT_ERROR("the standard deviation", compiled(-x).item());
  nn::GRU gru(1, 2);
  gru.to(gpu());
  const Tensor steps = ones({3, 2, 1}, f32, gpu()), lengths = tensor({3, 4}).to(gpu());
  EXPECT_ERROR("each length must be", sum(gru(steps, {}, lengths).output).item());
  EXPECT_EQ(sum(x).item(), 3);
}

TEST_F(GpuDevice, FreesItsCacheBeforeItRunsOutOfMemory) {
  (void)zeros({1000}, f32, gpu());
  EXPECT_ERROR("out of memory on gpu:0", zeros({int64_t{1} << 42}, u8, gpu()));
  const int64_t before = stats(gpu()).allocations;
  EXPECT_EQ(sum(ones({1000}, f32, gpu())).item(), 1000);
  EXPECT_GT(stats(gpu()).allocations, before);
}

TEST_F(GpuDevice, TrainsWithNoHostReadAndNoNewMemory) {
  nn::Sequential net(nn::Conv2d(1, 2, 3), nn::BatchNorm2d(2), nn::ReLU(), nn::MaxPool2d(2),
                     nn::Flatten(), nn::Dropout(0.1), nn::Linear(8, 3));
  optim::AdamW optimizer(net.parameters());
  net.to(gpu());
  const Tensor x = randn({4, 1, 6, 6}, f32, gpu()), y = randint(0, 3, {4}, i64, gpu());
  const auto step = [&] { optimizer.step([&] { return nn::cross_entropy(net(x), y); }); };
  for (int k = 0; k < 3; ++k) step();
  const Stats before = stats(gpu());
  step();
  EXPECT_EQ(stats(gpu()).host_reads, before.host_reads);
  EXPECT_EQ(stats(gpu()).allocations, before.allocations);
}

TEST(GpuOffsets, DivideExactly) {
  for (const uint32_t size : {1U, 2U, 3U, 7U, 641U, 65'537U, (1U << 30) + 1, 0x7FFFFFFFU}) {
    const uint32_t top = INT32_MAX / size * size;
    for (const uint32_t n : {0U, size - 1, size, top - 1, top, 0x7FFFFFFFU})
      EXPECT_EQ(detail::cuda::Divisor(size).quotient_of(n), n / size) << n << " / " << size;
  }
}

TEST(GpuOffsets, PartsCoverATensorOnceAndStayWithinReach) {
  const Tensor to = zeros({5, 7, 3}, i32),
               from = flip(permute(reshape(arange(105, i32), {3, 7, 5}), {2, 1, 0}), 1);
  int parts = 0;
  detail::cuda::in_parts(
      std::array<detail::Layout, 2>{detail::layout_of(to), detail::layout_of(from)}, 20,
      [&](const auto& part) {
        const detail::Loops<2> loops = detail::loops_over<2>({&part[0], &part[1]});
        for (int64_t i = 0, at[2]; i < part[0].numel; ++i) {
          loops.locate(i, loops.depth, at);
          EXPECT_LT(std::max(std::abs(at[0]), std::abs(at[1])), 20);
          part[0].template as<int32_t>()[at[0]] += part[1].template as<int32_t>()[at[1]];
        }
        ++parts;
      });
  EXPECT_GT(parts, 5);
  EXPECT_SAME(to, from);
}

TEST(CpuOnly, AskingForAMissingGpuSaysWhy) {
  EXPECT_ERROR("no device -2", zeros({2}, f32, Device{-2}));
  EXPECT_ERROR("to: ", ones({2}).to(Device{-2}));
  EXPECT_ERROR(gpu_count() == 0 ? "gpu: no GPU is available: " : "there is no GPU",
               gpu(gpu_count()));
}

}  // namespace
}  // namespace reel::test
