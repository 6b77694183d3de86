// What reel's kernels cost, as the interpreter counts it, and what only its streams can show.
#include <cuda_runtime_api.h>

#include <iostream>

#include "execution.h"
#include "support/helpers.h"

#ifdef REEL_HAS_DLPACK
#include <reel/dlpack.h>
#endif

namespace reel::test {
namespace {

ptx::Counts counted(const std::function<Tensor()>& work) {
  synchronize(gpu());
  ptx::counts() = {};
  const Tensor result = work();
  synchronize(gpu());
  return ptx::counts();
}

Tensor drawn(const Shape& shape) { return randn(shape).to(gpu()); }

/// Memory leaves room for about 80 instructions for each 8 bytes moved.
void expect_lean(const char* name, const Tensor& per, const std::function<Tensor()>& work,
                 double most = 40) {
  const double each =
      static_cast<double>(counted(work).instructions) / static_cast<double>(per.numel());
  std::cout << name << ": " << each << " instructions an element\n";
  EXPECT_LT(each, most) << name;
}

TEST(PtxCounts, AnEagerScanIsCompiledOnce) {
  const Tensor rows = drawn({40, 3});
  const auto step = [](const Tensor& h, const Tensor& x) {
    return std::pair(tanh(0.375 * h + x), Tensor());
  };
  const auto run = [&] { return scan(step, rows[0], rows).first; };
  EXPECT_GT(counted(run).loaded_programs, 0);
  EXPECT_EQ(counted(run).loaded_programs, 0);
}

TEST(PtxCounts, BroadcastsAndCastsAreLean) {
  for (const auto& [shape, along] : {std::pair<Shape, Shape>{{64, 256}, {256}},
                                     {{1000, 10}, {10}},
                                     {{4, 16, 16, 16}, {16, 1, 1}},
                                     {{8, 32, 7, 7}, {32, 1, 1}}}) {
    const Tensor x = drawn(shape), bias = drawn(along);
    expect_lean("bias add", x, [&] { return x + bias; });
    const auto add = compile([](const Tensor& a, const Tensor& b) { return nn::relu(a + b); });
    add(x, bias);
    expect_lean("compiled bias add and relu", x, [&] { return add(x, bias); });
  }
  const Tensor x = drawn({128, 128});
  expect_lean("flat add", x, [&] { return x + x; });
  expect_lean("transposed add", x, [&] { return x + transpose(x); });
  for (const DType dtype : {f64, i32, boolean}) expect_lean("cast", x, [&] { return x.to(dtype); });
}

TEST(PtxCounts, RowsMoveAsVectors) {
  const Tensor x = drawn({64, 256}), bias = drawn({256});
  for (const ptx::Counts& each :
       {counted([&] { return x + bias; }), counted([&] { return x.to(f64); })}) {
    EXPECT_EQ(each.loaded_bytes, 16 * each.loads);
    EXPECT_EQ(each.stored_bytes, 16 * each.stores);
  }
}

TEST(PtxCounts, PoolingGradientsAreLean) {
  const Variable x(drawn({2, 16, 32, 32}));
  const auto expect_lean_gradient = [&](const char* name, const Tensor& y) {
    const Tensor loss = sum(y * drawn(y.shape()));  // whose own gradient counts too
    expect_lean(name, x, [&] { return grad(loss, x); });
  };
  expect_lean_gradient("gradient of a 2x2 max pool", nn::max_pool2d(x, 2));
  expect_lean_gradient("gradient of a 2x2 average", nn::avg_pool2d(x, 2));
  expect_lean_gradient("gradient of a 3x3 max pool by 2",
                       nn::max_pool2d(x, 3, {.stride = 2, .padding = 1}));
  expect_lean_gradient("gradient of a 3x3 average by 2",
                       nn::avg_pool2d(x, 3, {.stride = 2, .padding = 1}));
}

TEST(PtxCounts, EqualIndicesDoNotFallToOneThread) {
  const Tensor table = zeros({3}, f32, gpu()), index = ones({20'000}, i64, gpu()),
               terms = ones({20'000}, f32, gpu());
  Tensor total;
  EXPECT_LT(counted([&] { return total = scatter_add(table, 0, index, terms); }).longest_warp,
            20'000);
  EXPECT_SAME(total, tensor({0.F, 20'000.F, 0.F}));
}

TEST(PtxCounts, ATallProductFillsTheCard) {
  const Tensor x = drawn({1 << 18, 2});
  const ptx::Counts product = counted([&] { return matmul(transpose(x), x); });
  EXPECT_GE(product.blocks, 256);
  EXPECT_LT(product.longest_warp, 1000);
}

TEST(PtxCounts, ABroadcastBatchIsNotCopied) {
  const Tensor a = drawn({2, 1, 120, 130}), b = drawn({3, 130, 110});
  const ptx::Counts product = counted([&] { return matmul(a, b); });
  EXPECT_EQ(product.library_calls, 1);
  EXPECT_EQ(product.stored_bytes, 3 * 6 * sizeof(void*));
}

TEST(PtxCounts, ADilatedConvolutionStaysWithCudnn) {
  const Variable x(drawn({2, 4, 9, 9})), weight(drawn({6, 4, 3, 3}));
  const auto both_ways = [&] {
    sum(nn::conv2d(x, weight, {}, {.dilation = 2})).backward();
    return x.grad();
  };
  EXPECT_EQ(counted(both_ways).library_calls, 3);
}

TEST(PtxCounts, FewLaunches) {
  const Tensor x = drawn({8, 16, 20, 20}), weight = drawn({16}), bias = drawn({16});
  EXPECT_EQ(counted([&] { return argmax(x, -1); }).launches, 1);
  EXPECT_EQ(counted([&] { return argmax(x); }).launches, 2);
  EXPECT_EQ(
      counted([&] { return nn::batch_norm(x, {}, {}, weight, bias, {.training = true}); }).launches,
      3);
  nn::BatchNorm2d norm(16);
  norm.to(gpu());
  EXPECT_EQ(counted([&] { return norm(x); }).launches, 9);  // with its running statistics
}

#ifdef REEL_HAS_DLPACK
TEST(PtxStreams, LentMemoryIsNotReusedWhileItsConsumerReads) {
  DLManagedTensorVersioned* lent = to_dlpack(full({100}, 7.F, f32, gpu()));
  cudaStream_t consumer = nullptr;
  void* copy = nullptr;
  cudaStreamCreateWithFlags(&consumer, cudaStreamNonBlocking);
  cudaHostAlloc(&copy, 400, cudaHostAllocMapped);
  cudaMemcpyAsync(copy, lent->dl_tensor.data, 400, cudaMemcpyDeviceToHost, consumer);
  lent->deleter(lent);
  EXPECT_EQ(sum(ones({100}, f32, gpu())).item(), 100);
  cudaStreamSynchronize(consumer);
  EXPECT_EQ(*static_cast<float*>(copy), 7);
}
#endif

}  // namespace
}  // namespace reel::test
