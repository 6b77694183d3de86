// cuDNN's convolutions as plain loops. The descriptors are the real library's: it checks them, and
// these loops know only what they read back from them.
#include <cudnn.h>

#include <array>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "stream.h"

namespace {

struct Problem {
  std::array<int, 4> x{}, x_strides{}, w{}, y{}, y_strides{};
  int pad[2] = {}, stride[2] = {}, dilation[2] = {}, groups = 0;
  cudnnDataType_t type{};
  bool is_valid;

  Problem(cudnnTensorDescriptor_t input, cudnnFilterDescriptor_t filter,
          cudnnConvolutionDescriptor_t slide, cudnnTensorDescriptor_t output) {
    cudnnDataType_t types[3] = {};
    cudnnTensorFormat_t format{};
    cudnnConvolutionMode_t mode{};
    cudnnMathType_t math{};
    std::array<int, 4> expected{};
    int rank = 0;
    cudnnGetTensorNdDescriptor(input, 4, &type, &rank, x.data(), x_strides.data());
    cudnnGetTensorNdDescriptor(output, 4, types, &rank, y.data(), y_strides.data());
    cudnnGetFilterNdDescriptor(filter, 4, types + 1, &format, &rank, w.data());
    cudnnGetConvolutionNdDescriptor(slide, 2, &rank, pad, stride, dilation, &mode, types + 2);
    cudnnGetConvolutionGroupCount(slide, &groups);
    cudnnGetConvolutionMathType(slide, &math);
    is_valid = cudnnGetConvolutionNdForwardOutputDim(slide, input, filter, 4, expected.data()) ==
                   CUDNN_STATUS_SUCCESS &&
               expected == y && types[0] == type && types[1] == type && types[2] == type &&
               format == CUDNN_TENSOR_NCHW && mode == CUDNN_CROSS_CORRELATION &&
               (type == CUDNN_DATA_DOUBLE || math == CUDNN_FMA_MATH);
  }

  /// Calls `visit` with the offsets in x, the filter and y of each product.
  void each_product(const auto& visit) const {
    for (int64_t at = 0; at < int64_t{y[0]} * y_strides[0]; ++at) {
      const int64_t n = at / y_strides[0], k = at / y_strides[1] % y[1],
                    p = at / y_strides[2] % y[2], q = at % y[3];
      const int64_t taps = int64_t{w[1]} * w[2] * w[3];
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t c = k / (w[0] / groups) * w[1] + tap / w[3] / w[2];
        const int64_t row = p * stride[0] - pad[0] + tap / w[3] % w[2] * dilation[0];
        const int64_t column = q * stride[1] - pad[1] + tap % w[3] * dilation[1];
        if (row < 0 || row >= x[2] || column < 0 || column >= x[3]) continue;
        visit(std::array{n * x_strides[0] + c * x_strides[1] + row * x_strides[2] + column,
                         k * taps + tap, at});
      }
    }
  }

  /// Computes operand `made` (0 for x, 1 for the filter, 2 for y) from the other two, in order.
  cudnnStatus_t solve(int made, const void* alpha, const void* first, const void* second,
                      const void* beta, void* out) const {
    if (!is_valid) return CUDNN_STATUS_BAD_PARAM;
    const auto run = [&]<class T>(T* result) {
      const T scale = *static_cast<const T*>(alpha), kept = *static_cast<const T*>(beta);
      enqueue([=, problem = *this] {
        const auto& sizes = made == 0 ? problem.x : made == 1 ? problem.w : problem.y;
        std::vector<double> sums(static_cast<size_t>(sizes[0]) * sizes[1] * sizes[2] * sizes[3]);
        problem.each_product([&](const std::array<int64_t, 3>& at) {
          sums[at[made]] += static_cast<const T*>(first)[at[made == 0 ? 1 : 0]] *
                            static_cast<const T*>(second)[at[made == 2 ? 1 : 2]];
        });
        for (size_t i = 0; i < sums.size(); ++i)
          result[i] = static_cast<T>(scale * sums[i] + (kept == 0 ? 0 : kept * result[i]));
      });
    };
    type == CUDNN_DATA_FLOAT ? run(static_cast<float*>(out)) : run(static_cast<double*>(out));
    return CUDNN_STATUS_SUCCESS;
  }
};

/// Dilation is refused, as some algorithms refuse it, so that the module's own kernel runs too.
cudnnStatus_t workspace_of(const Problem& problem, bool repeats, size_t* bytes) {
  *bytes = 64;
  if (!repeats) std::abort();
  return problem.dilation[0] > 1 ? CUDNN_STATUS_NOT_SUPPORTED : CUDNN_STATUS_SUCCESS;
}

using Handle = cudnnHandle_t;
using Tensor = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Slide = cudnnConvolutionDescriptor_t;

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
cudnnStatus_t cudnnCreate(Handle*) { return CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnSetStream(Handle, cudaStream_t stream) {
  return stream ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(Handle, Tensor x, Filter w, Slide slide,
                                                      Tensor y, cudnnConvolutionFwdAlgo_t algorithm,
                                                      size_t* bytes) {
  return workspace_of({x, w, slide, y}, algorithm <= CUDNN_CONVOLUTION_FWD_ALGO_GEMM, bytes);
}
cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(Handle, Filter w, Tensor y, Slide slide,
                                                           Tensor x,
                                                           cudnnConvolutionBwdDataAlgo_t algorithm,
                                                           size_t* bytes) {
  return workspace_of({x, w, slide, y}, algorithm == CUDNN_CONVOLUTION_BWD_DATA_ALGO_1, bytes);
}
cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    Handle, Tensor x, Tensor y, Slide slide, Filter w, cudnnConvolutionBwdFilterAlgo_t algorithm,
    size_t* bytes) {
  return workspace_of({x, w, slide, y}, algorithm == CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1, bytes);
}

cudnnStatus_t cudnnConvolutionForward(Handle, const void* alpha, Tensor x, const void* xs, Filter w,
                                      const void* ws, Slide slide, cudnnConvolutionFwdAlgo_t, void*,
                                      size_t, const void* beta, Tensor y, void* ys) {
  return Problem(x, w, slide, y).solve(2, alpha, xs, ws, beta, ys);
}
cudnnStatus_t cudnnConvolutionBackwardData(Handle, const void* alpha, Filter w, const void* ws,
                                           Tensor y, const void* ys, Slide slide,
                                           cudnnConvolutionBwdDataAlgo_t, void*, size_t,
                                           const void* beta, Tensor x, void* xs) {
  return Problem(x, w, slide, y).solve(0, alpha, ws, ys, beta, xs);
}
cudnnStatus_t cudnnConvolutionBackwardFilter(Handle, const void* alpha, Tensor x, const void* xs,
                                             Tensor y, const void* ys, Slide slide,
                                             cudnnConvolutionBwdFilterAlgo_t, void*, size_t,
                                             const void* beta, Filter w, void* ws) {
  return Problem(x, w, slide, y).solve(1, alpha, xs, ys, beta, ws);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
