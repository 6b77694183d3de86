// Matrix products on cuBLAS, whose default math has TF32 off.
#include <cublas_v2.h>

#include <optional>
#include <stdexcept>
#include <string>

#include "cuda/kernels.h"

namespace reel::detail::cuda {
namespace {

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error(std::string("cuBLAS: ") + cublasGetStatusString(status));
}

cublasHandle_t handle() {
  if (!current->cublas) {
    constexpr size_t workspace_bytes = size_t{32} << 20;
    cublasHandle_t made = nullptr;
    check(cublasCreate(&made));
    check(cublasSetStream(made, current->stream));  // first, as it resets the workspace
    check(cublasSetWorkspace(made, current->allocate(workspace_bytes), workspace_bytes));
    current->cublas = std::make_shared<cublasHandle_t>(made);
  }
  return *static_cast<cublasHandle_t*>(current->cublas.get());
}

/// A stack of matrices as cuBLAS takes it: a row-major matrix is its column-major transpose.
class Factor {
 public:
  Factor(const Layout& x, bool transposed) {
    if (describe(x, transposed)) return;
    packed_.emplace(x.numel * static_cast<int64_t>(size_of(x.dtype)));
    const Layout packed = packed_like(x, packed_->data());
    copy(packed, x);
    describe(packed, transposed);
  }

  const void* data = nullptr;
  cublasOperation_t operation = CUBLAS_OP_N;
  int64_t leading = 0, batch_stride = 0;

 private:
  /// False unless one stride is 1, the other spans it, and the batch is evenly spaced.
  bool describe(const Layout& x, bool transposed) {
    Loops<1> batch;
    for (int axis = 0; axis + 2 < x.rank; ++axis) batch.nest(x.sizes[axis], {x.strides[axis]});
    if (batch.depth > 1 || (batch.depth == 1 && batch.inner_stride(0) <= 0)) return false;
    data = x.data;
    batch_stride = batch.depth == 1 ? batch.inner_stride(0) : 0;
    for (const int inner : {x.rank - 1, x.rank - 2}) {
      const int outer = 2 * x.rank - 3 - inner;
      leading = x.sizes[outer] == 1 ? x.sizes[inner] : x.strides[outer];
      operation = transposed == (inner == x.rank - 1) ? CUBLAS_OP_T : CUBLAS_OP_N;
      if ((x.strides[inner] == 1 || x.sizes[inner] == 1) && leading >= x.sizes[inner]) return true;
    }
    return false;
  }

  std::optional<Temporary<char>> packed_;
};

template <class T>
void multiply(const Launch& launch, const auto& single, const auto& batched) {
  const auto& attrs = launch.attrs<MatmulAttrs>();
  const Matrices s(launch);
  const Layout& out = launch.out();
  const Factor a(launch.in(0), attrs.transpose_a), b(launch.in(1), attrs.transpose_b);
  const bool adds = launch.input_count > 2;
  if (adds && attrs.row_addend) {
    copy_along(out, launch.in(2), out.rank - 1);
  } else if (adds && launch.in(2).data != out.data) {
    copy(out, launch.in(2));
  }
  const T alpha = 1, beta = adds ? 1 : 0;
  const T *left = static_cast<const T*>(b.data),
          *right = static_cast<const T*>(a.data);  // C' = B' A'
  const int64_t count = s.batch.count();
  check(count == 1 ? single(handle(), b.operation, a.operation, s.n, s.m, s.k, &alpha, left,
                            b.leading, right, a.leading, &beta, out.as<T>(), s.n)
                   : batched(handle(), b.operation, a.operation, s.n, s.m, s.k, &alpha, left,
                             b.leading, b.batch_stride, right, a.leading, a.batch_stride, &beta,
                             out.as<T>(), s.n, s.m * s.n, count));
}

}  // namespace

void multiply_by_cublas(const Launch& launch) {
  if (launch.out().dtype == f32)
    return multiply<float>(launch, cublasSgemm_64, cublasSgemmStridedBatched_64);
  multiply<double>(launch, cublasDgemm_64, cublasDgemmStridedBatched_64);
}

}  // namespace reel::detail::cuda
