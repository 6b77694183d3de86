// Matrix products on cuBLAS, whose default math has TF32 off.
#include <cublas_v2.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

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
  Factor(const Layout& x, bool transposed) : layout(x) {
    if (describe(transposed)) return;
    Layout distinct = x;  // each matrix once, however often the batch repeats it
    for (int axis = 0; axis + 2 < x.rank; ++axis) {
      if (x.strides[axis] == 0) distinct.numel /= std::exchange(distinct.sizes[axis], 1);
    }
    packed_.emplace(distinct.numel * static_cast<int64_t>(size_of(x.dtype)));
    layout = packed_like(distinct, packed_->data());
    copy(layout, distinct);
    for (int axis = 0; axis + 2 < x.rank; ++axis) {
      if (x.strides[axis] == 0) layout.strides[axis] = 0;
    }
    describe(transposed);
  }

  Layout layout;
  cublasOperation_t operation = CUBLAS_OP_N;
  int64_t leading = 0;

 private:
  /// False unless one stride of a matrix is 1 and the other spans it.
  bool describe(bool transposed) {
    const Layout& x = layout;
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
void multiply(const Launch& launch, const auto& single, const auto& spaced, const auto& listed) {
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
  Loops<3> batch;  // C' = B' A'
  for (int axis = 0; axis + 2 < out.rank; ++axis)
    batch.nest(out.sizes[axis],
               {b.layout.strides[axis], a.layout.strides[axis], out.strides[axis]});
  const int64_t count = batch.count();
  const T *left = b.layout.as<T>(), *right = a.layout.as<T>();
  if (count == 1) {
    return check(single(handle(), b.operation, a.operation, s.n, s.m, s.k, &alpha, left, b.leading,
                        right, a.leading, &beta, out.as<T>(), s.n));
  }
  if (batch.depth == 1 && batch.inner_stride(0) > 0 && batch.inner_stride(1) > 0) {
    return check(spaced(handle(), b.operation, a.operation, s.n, s.m, s.k, &alpha, left, b.leading,
                        batch.inner_stride(0), right, a.leading, batch.inner_stride(1), &beta,
                        out.as<T>(), s.n, s.m * s.n, count));
  }
  const Temporary<void*> addresses(3 * count);
  list_matrices(batch, {&b.layout, &a.layout, &out}, addresses.data());
  T* const* matrices = reinterpret_cast<T* const*>(addresses.data());
  check(listed(handle(), b.operation, a.operation, s.n, s.m, s.k, &alpha, matrices, b.leading,
               matrices + count, a.leading, &beta, matrices + 2 * count, s.n, count));
}

}  // namespace

void multiply_by_cublas(const Launch& launch) {
  if (launch.out().dtype == f32)
    return multiply<float>(launch, cublasSgemm_64, cublasSgemmStridedBatched_64,
                           cublasSgemmBatched_64);
  multiply<double>(launch, cublasDgemm_64, cublasDgemmStridedBatched_64, cublasDgemmBatched_64);
}

}  // namespace reel::detail::cuda
