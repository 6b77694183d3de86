// Convolution on cuDNN's legacy API, whose descriptors can be checked with no GPU. It uses only
// algorithms that repeat to the bit, with TF32 off.
#include <cudnn.h>

#include <algorithm>
#include <climits>
#include <map>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "cuda/kernels.h"

namespace reel::detail::cuda {
namespace {

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  char details[512] = "";
  cudnnGetLastErrorString(details, sizeof details);
  throw std::runtime_error(std::string("cuDNN: ") + cudnnGetErrorString(status) + " " + details);
}

/// Whether cuDNN lacks a way for this one problem. Some statuses of the same family say that its
/// installation is broken, which the plain kernel must not hide.
bool is_unsupported(cudnnStatus_t status) {
  constexpr cudnnStatus_t broken[] = {CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER,
                                      CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART,
                                      CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE};
  return status / 1000 == CUDNN_STATUS_NOT_SUPPORTED / 1000 &&
         std::ranges::count(broken, status) == 0;
}

template <class T>
auto descriptor(cudnnStatus_t (*create)(T**), cudnnStatus_t (*destroy)(T*)) {
  T* made = nullptr;
  check(create(&made));
  return std::shared_ptr<T>(made, destroy);
}

constexpr size_t modest_workspace = size_t{256} << 20;

int narrow(int64_t value) { return static_cast<int>(value); }

class Plan {
 public:
  Plan(cudnnHandle_t handle, const Launch& launch) : handle_(handle) {
    const auto [x, weight, y] = conv_operands(launch);
    const auto& [rows, columns, groups] = launch.attrs<ConvAttrs>();
    const cudnnDataType_t type = x.dtype == f32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_DOUBLE;
    const auto set = [&](const auto& described, const Layout& t) {
      check(cudnnSetTensor4dDescriptor(described.get(), CUDNN_TENSOR_NCHW, type, narrow(t.sizes[0]),
                                       narrow(t.sizes[1]), narrow(t.sizes[2]), narrow(t.sizes[3])));
    };
    set(x_, x);
    set(y_, y);
    check(cudnnSetFilter4dDescriptor(weight_.get(), type, CUDNN_TENSOR_NCHW,
                                     narrow(weight.sizes[0]), narrow(weight.sizes[1]),
                                     narrow(rows.kernel), narrow(columns.kernel)));
    check(cudnnSetConvolution2dDescriptor(slide_.get(), narrow(rows.padding),
                                          narrow(columns.padding), narrow(rows.stride),
                                          narrow(columns.stride), narrow(rows.dilation),
                                          narrow(columns.dilation), CUDNN_CROSS_CORRELATION, type));
    check(cudnnSetConvolutionGroupCount(slide_.get(), narrow(groups)));
    check(cudnnSetConvolutionMathType(slide_.get(),
                                      x.dtype == f32 ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH));
    // A transposed convolution with much output padding is not the gradient of any that cuDNN
    // knows.
    int n = 0, c = 0, h = 0, w = 0;
    if (cudnnGetConvolution2dForwardOutputDim(slide_.get(), x_.get(), weight_.get(), &n, &c, &h,
                                              &w) != CUDNN_STATUS_SUCCESS ||
        h != rows.out || w != columns.out)
      return;
    if (launch.prim == Prim::conv) {
      list<cudnnConvolutionFwdAlgoPerf_t>(cudnnGetConvolutionForwardAlgorithm_v7,
                                          cudnnGetConvolutionForwardWorkspaceSize, x_.get(),
                                          weight_.get(), y_.get(), CUDNN_CONVOLUTION_FWD_ALGO_GEMM);
    } else if (launch.prim == Prim::conv_input_grad) {
      list<cudnnConvolutionBwdDataAlgoPerf_t>(
          cudnnGetConvolutionBackwardDataAlgorithm_v7, cudnnGetConvolutionBackwardDataWorkspaceSize,
          weight_.get(), y_.get(), x_.get(), CUDNN_CONVOLUTION_BWD_DATA_ALGO_1);
    } else {
      list<cudnnConvolutionBwdFilterAlgoPerf_t>(cudnnGetConvolutionBackwardFilterAlgorithm_v7,
                                                cudnnGetConvolutionBackwardFilterWorkspaceSize,
                                                x_.get(), y_.get(), weight_.get(),
                                                CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1);
    }
  }

  [[nodiscard]] bool run(const Launch& launch) const {
    return std::ranges::any_of(algorithms_,
                               [&](const Algorithm& each) { return run(launch, each); });
  }

 private:
  struct Algorithm {
    int number;
    size_t workspace_bytes;
  };

  /// Keeps the repeatable algorithms of cuDNN's own list, in its order. Those up to `last_product`
  /// round like a matrix product, and go before the transforms of Fourier and Winograd. Those that
  /// want much memory go last.
  template <class Ranked>
  void list(const auto& rank, const auto& ask_workspace, auto* first, auto* second, auto* made,
            int last_product) {
    Ranked ranking[16];
    int count = 0;
    const cudnnStatus_t status = rank(handle_, first, second, slide_.get(), made,
                                      static_cast<int>(std::size(ranking)), &count, ranking);
    if (is_unsupported(status) && status != CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH) return;
    check(status);
    std::vector<Algorithm> greedy;
    for (const bool takes_products : {true, false}) {
      for (const Ranked& each : std::span(ranking, static_cast<size_t>(count))) {
        size_t bytes = 0;
        if ((each.algo <= last_product) == takes_products && each.status == CUDNN_STATUS_SUCCESS &&
            each.determinism == CUDNN_DETERMINISTIC &&
            ask_workspace(handle_, first, second, slide_.get(), made, each.algo, &bytes) ==
                CUDNN_STATUS_SUCCESS)
          (bytes <= modest_workspace ? algorithms_ : greedy).push_back({each.algo, bytes});
      }
    }
    algorithms_.insert(algorithms_.end(), greedy.begin(), greedy.end());
    for (const Ranked& each : std::span(ranking, static_cast<size_t>(count))) {
      if (algorithms_.empty() && each.status / 1000 == CUDNN_STATUS_NOT_SUPPORTED / 1000 &&
          !is_unsupported(each.status))
        check(each.status);
    }
  }

  [[nodiscard]] bool run(const Launch& launch, const Algorithm& algorithm) const {
    const size_t bytes = algorithm.workspace_bytes;
    std::optional<Temporary<char>> workspace;
    try {
      workspace.emplace(static_cast<int64_t>(bytes));
    } catch (const std::runtime_error&) {
      return false;  // the next one may need less
    }
    const Layout& out = launch.out();
    const bool has_bias = launch.input_count > 2;
    if (has_bias) copy_along(out, launch.in(2), 1);
    // The factors must have the tensors' own type.
    const cudnnStatus_t status = with_real(out.dtype, [&]<class T>(T) {
      const T alpha = 1, beta = has_bias ? 1 : 0;
      const void *first = launch.in(0).data, *second = launch.in(1).data;
      if (launch.prim == Prim::conv) {
        return cudnnConvolutionForward(handle_, &alpha, x_.get(), first, weight_.get(), second,
                                       slide_.get(), cudnnConvolutionFwdAlgo_t(algorithm.number),
                                       workspace->data(), bytes, &beta, y_.get(), out.data);
      }
      if (launch.prim == Prim::conv_input_grad) {
        return cudnnConvolutionBackwardData(handle_, &alpha, weight_.get(), second, y_.get(), first,
                                            slide_.get(),
                                            cudnnConvolutionBwdDataAlgo_t(algorithm.number),
                                            workspace->data(), bytes, &beta, x_.get(), out.data);
      }
      return cudnnConvolutionBackwardFilter(
          handle_, &alpha, x_.get(), first, y_.get(), second, slide_.get(),
          cudnnConvolutionBwdFilterAlgo_t(algorithm.number), workspace->data(), bytes, &beta,
          weight_.get(), out.data);
    });
    if (is_unsupported(status)) return false;
    check(status);
    return true;
  }

  cudnnHandle_t handle_;
  std::shared_ptr<cudnnTensorStruct> x_ =
      descriptor(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  std::shared_ptr<cudnnTensorStruct> y_ =
      descriptor(cudnnCreateTensorDescriptor, cudnnDestroyTensorDescriptor);
  std::shared_ptr<cudnnFilterStruct> weight_ =
      descriptor(cudnnCreateFilterDescriptor, cudnnDestroyFilterDescriptor);
  std::shared_ptr<cudnnConvolutionStruct> slide_ =
      descriptor(cudnnCreateConvolutionDescriptor, cudnnDestroyConvolutionDescriptor);
  std::vector<Algorithm> algorithms_;
};

struct Library {
  cudnnHandle_t handle = nullptr;
  std::map<std::array<int64_t, 18>, Plan> plans;

  Library() {
    check(cudnnCreate(&handle));
    check(cudnnSetStream(handle, current->stream));
  }
};

}  // namespace

bool convolve_by_cudnn(const Launch& launch) {
  const auto [x, weight, y] = conv_operands(launch);
  for (const Layout* each : {&x, &weight, &y}) {
    if (each->numel == 0 || each->numel > INT_MAX) return false;
  }
  if (!current->cudnn) current->cudnn = std::make_shared<Library>();
  Library& library = *static_cast<Library*>(current->cudnn.get());
  if (library.plans.size() > 4096) library.plans.clear();
  const auto& [r, c, groups] = launch.attrs<ConvAttrs>();
  const std::array<int64_t, 18> key{static_cast<int64_t>(launch.prim),
                                    static_cast<int64_t>(x.dtype),
                                    x.sizes[0],
                                    x.sizes[1],
                                    y.sizes[1],
                                    groups,
                                    r.in,
                                    r.out,
                                    r.kernel,
                                    r.stride,
                                    r.padding,
                                    r.dilation,
                                    c.in,
                                    c.out,
                                    c.kernel,
                                    c.stride,
                                    c.padding,
                                    c.dilation};
  return library.plans.try_emplace(key, library.handle, launch).first->second.run(launch);
}

}  // namespace reel::detail::cuda
