// cuDNN's convolutions as plain loops. The descriptors are the real library's: it checks them, and
// these loops know only what they read back from them.
#include <cudnn.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "execution.h"
#include "memory.h"
#include "streams.h"

namespace {

using namespace ptx;

cudaStream_t stream = nullptr;

/// The first three algorithms that make x, the filter and y. The best in rank is never the one to
/// take for a dilated convolution.
constexpr struct {
  bool repeats, dilates;
} offers[3][3] = {{{false, true}, {true, false}, {true, true}},
                  {{false, true}, {true, false}, {true, true}},
                  {{true, false}, {true, false}, {true, true}}};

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
  cudnnStatus_t solve(int made, int algorithm, const void* alpha, const void* first,
                      const void* second, void* workspace, size_t bytes, const void* beta,
                      void* out) const {
    if (!is_valid || bytes < workspace_bytes() || !accepts(made, algorithm))
      return CUDNN_STATUS_BAD_PARAM;
    if (!offers[made][algorithm].repeats) fault("a convolution that does not repeat");
    const auto run = [&]<class T>(T) {
      const T scale = *static_cast<const T*>(alpha), kept = *static_cast<const T*>(beta);
      return enqueue(stream, [=, problem = *this] {
        ++counts().library_calls;
        const auto reach = [&](const void* address, int operand, Use use) {
          return reinterpret_cast<T*>(
              memory().reach(address, problem.count_of(operand) * sizeof(T), use));
        };
        const int left = made == 0 ? 1 : 0, right = made == 2 ? 1 : 2;
        const T *a = reach(first, left, Use::read), *b = reach(second, right, Use::read);
        T* result = reach(out, made, kept == 0 ? Use::write : Use::read);
        memory().reach(workspace, bytes, Use::write);
        std::vector<double> sums(problem.count_of(made));
        problem.each_product([&](const std::array<int64_t, 3>& at) {
          sums[at[made]] += a[at[left]] * b[at[right]];
        });
        for (size_t i = 0; i < sums.size(); ++i)
          result[i] = static_cast<T>(scale * sums[i] + (kept == 0 ? 0 : kept * result[i]));
      });
    };
    const cudaError_t status = type == CUDNN_DATA_FLOAT ? run(float{}) : run(double{});
    return status == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
  }

  [[nodiscard]] size_t count_of(int operand) const {
    const auto& sizes = operand == 0 ? x : operand == 1 ? w : y;
    return static_cast<size_t>(sizes[0]) * sizes[1] * sizes[2] * sizes[3];
  }

  /// Like the real one, it grows with the tensors.
  [[nodiscard]] size_t workspace_bytes() const { return 4 * (count_of(0) + count_of(2)); }

  [[nodiscard]] bool accepts(int made, int algorithm) const {
    return algorithm < 3 && (dilation[0] == 1 || offers[made][algorithm].dilates);
  }

  cudnnStatus_t ask_workspace(int made, int algorithm, size_t* bytes) const {
    *bytes = workspace_bytes();
    return accepts(made, algorithm) ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
  }

  template <class Ranked>
  cudnnStatus_t rank(int made, int wanted, int* count, Ranked* ranking) const {
    if (machine().has_broken_cudnn) return CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE;
    *count = std::min(wanted, 3);
    for (int k = 0; k < *count; ++k) {
      ranking[k] = {
          .algo = static_cast<decltype(Ranked::algo)>(k),
          .determinism = offers[made][k].repeats ? CUDNN_DETERMINISTIC : CUDNN_NON_DETERMINISTIC};
      ranking[k].status = ask_workspace(made, k, &ranking[k].memory);
    }
    return CUDNN_STATUS_SUCCESS;
  }
};

using Handle = cudnnHandle_t;
using Tensor = cudnnTensorDescriptor_t;
using Filter = cudnnFilterDescriptor_t;
using Slide = cudnnConvolutionDescriptor_t;

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
cudnnStatus_t cudnnCreate(Handle*) { return CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnSetStream(Handle, cudaStream_t given) {
  stream = given;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(Handle, Tensor x, Filter w, Slide slide,
                                                     Tensor y, int wanted, int* count,
                                                     cudnnConvolutionFwdAlgoPerf_t* ranking) {
  return Problem(x, w, slide, y).rank(2, wanted, count, ranking);
}
cudnnStatus_t cudnnGetConvolutionBackwardDataAlgorithm_v7(
    Handle, Filter w, Tensor y, Slide slide, Tensor x, int wanted, int* count,
    cudnnConvolutionBwdDataAlgoPerf_t* ranking) {
  return Problem(x, w, slide, y).rank(0, wanted, count, ranking);
}
cudnnStatus_t cudnnGetConvolutionBackwardFilterAlgorithm_v7(
    Handle, Tensor x, Tensor y, Slide slide, Filter w, int wanted, int* count,
    cudnnConvolutionBwdFilterAlgoPerf_t* ranking) {
  return Problem(x, w, slide, y).rank(1, wanted, count, ranking);
}

cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(Handle, Tensor x, Filter w, Slide slide,
                                                      Tensor y, cudnnConvolutionFwdAlgo_t algorithm,
                                                      size_t* bytes) {
  return Problem(x, w, slide, y).ask_workspace(2, algorithm, bytes);
}
cudnnStatus_t cudnnGetConvolutionBackwardDataWorkspaceSize(Handle, Filter w, Tensor y, Slide slide,
                                                           Tensor x,
                                                           cudnnConvolutionBwdDataAlgo_t algorithm,
                                                           size_t* bytes) {
  return Problem(x, w, slide, y).ask_workspace(0, algorithm, bytes);
}
cudnnStatus_t cudnnGetConvolutionBackwardFilterWorkspaceSize(
    Handle, Tensor x, Tensor y, Slide slide, Filter w, cudnnConvolutionBwdFilterAlgo_t algorithm,
    size_t* bytes) {
  return Problem(x, w, slide, y).ask_workspace(1, algorithm, bytes);
}

cudnnStatus_t cudnnConvolutionForward(Handle, const void* alpha, Tensor x, const void* xs, Filter w,
                                      const void* ws, Slide slide,
                                      cudnnConvolutionFwdAlgo_t algorithm, void* workspace,
                                      size_t bytes, const void* beta, Tensor y, void* ys) {
  return Problem(x, w, slide, y).solve(2, algorithm, alpha, xs, ws, workspace, bytes, beta, ys);
}
cudnnStatus_t cudnnConvolutionBackwardData(Handle, const void* alpha, Filter w, const void* ws,
                                           Tensor y, const void* ys, Slide slide,
                                           cudnnConvolutionBwdDataAlgo_t algorithm, void* workspace,
                                           size_t bytes, const void* beta, Tensor x, void* xs) {
  return Problem(x, w, slide, y).solve(0, algorithm, alpha, ws, ys, workspace, bytes, beta, xs);
}
cudnnStatus_t cudnnConvolutionBackwardFilter(Handle, const void* alpha, Tensor x, const void* xs,
                                             Tensor y, const void* ys, Slide slide,
                                             cudnnConvolutionBwdFilterAlgo_t algorithm,
                                             void* workspace, size_t bytes, const void* beta,
                                             Filter w, void* ws) {
  return Problem(x, w, slide, y).solve(1, algorithm, alpha, xs, ys, workspace, bytes, beta, ws);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
