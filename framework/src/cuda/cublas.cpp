// Matrix products on cuBLAS, whose default math has TF32 off.
#include <cublasLt.h>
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

constexpr size_t workspace_bytes = size_t{32} << 20;

struct Blas {
  Blas() {
    check(cublasCreate(&handle));
    check(cublasSetStream(handle, current->stream));  // first, as it resets the workspace
    check(cublasSetWorkspace(handle, workspace = current->allocate(workspace_bytes),
                             workspace_bytes));
  }

  cublasHandle_t handle = nullptr;
  void* workspace = nullptr;
};

const Blas& blas() {
  if (!current->cublas) current->cublas = std::make_shared<Blas>();
  return *static_cast<Blas*>(current->cublas.get());
}

cublasHandle_t handle() { return blas().handle; }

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

/// One product through cuBLASLt, which can add a bias in it and round its factors to bf16. Returns
/// false if that has no way to do it.
template <class T>
bool multiply_fused(const Launch& launch, const Matrices& s, const Factor& a, const Factor& b,
                    const void* bias, T beta) {
  // With no algorithm given, it chooses one that may need this alignment.
  for (const void* each :
       {a.layout.data, b.layout.data, launch.out().data, const_cast<void*>(bias)}) {
    if (reinterpret_cast<uintptr_t>(each) % 256 != 0) return false;
  }
  constexpr cudaDataType type = sizeof(T) == 4 ? CUDA_R_32F : CUDA_R_64F;
  const auto layout = [](cublasOperation_t operation, int64_t rows, int64_t columns,
                         int64_t leading) {
    if (operation != CUBLAS_OP_N) std::swap(rows, columns);
    cublasLtMatrixLayout_t made = nullptr;
    check(cublasLtMatrixLayoutCreate(&made, type, rows, columns, leading));
    return std::shared_ptr<cublasLtMatrixLayoutOpaque_t>(made, cublasLtMatrixLayoutDestroy);
  };
  cublasLtMatmulDesc_t product = nullptr;
  check(cublasLtMatmulDescCreate(&product,
                                 sizeof(T) == 8          ? CUBLAS_COMPUTE_64F
                                 : launch.rounds_to_bf16 ? CUBLAS_COMPUTE_32F_FAST_16BF
                                                         : CUBLAS_COMPUTE_32F,
                                 type));
  const std::shared_ptr<cublasLtMatmulDescOpaque_t> owner(product, cublasLtMatmulDescDestroy);
  const auto set = [&]<class Value>(cublasLtMatmulDescAttributes_t name, const Value& value) {
    check(cublasLtMatmulDescSetAttribute(product, name, static_cast<const void*>(&value),
                                         sizeof(Value)));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, b.operation);
  set(CUBLASLT_MATMUL_DESC_TRANSB, a.operation);
  if (bias) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }
  const auto left = layout(b.operation, s.n, s.k, b.leading),
             right = layout(a.operation, s.k, s.m, a.leading),
             out = layout(CUBLAS_OP_N, s.n, s.m, s.n);
  const T alpha = 1;
  // A handle of cuBLAS holds one of cuBLASLt, and may be used as that.
  const cublasStatus_t status = cublasLtMatmul(
      reinterpret_cast<cublasLtHandle_t>(handle()), product, &alpha, b.layout.data, left.get(),
      a.layout.data, right.get(), &beta, launch.out().data, out.get(), launch.out().data, out.get(),
      nullptr, blas().workspace, workspace_bytes, current->stream);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status);
  return status == CUBLAS_STATUS_SUCCESS;
}

template <class T>
void multiply(const Launch& launch, const auto& single, const auto& spaced, const auto& listed) {
  const auto& attrs = launch.attrs<MatmulAttrs>();
  const Matrices s(launch);
  const Layout& out = launch.out();
  const Factor a(launch.in(0), attrs.transpose_a), b(launch.in(1), attrs.transpose_b);
  const bool adds = launch.input_count > 2;
  const bool is_one = s.batch.count() == 1;
  if (is_one && adds && attrs.row_addend &&
      multiply_fused<T>(launch, s, a, b, launch.in(2).data, 0))
    return;
  if (adds && attrs.row_addend) {
    copy_along(out, launch.in(2), out.rank - 1);
  } else if (adds && launch.in(2).data != out.data) {
    copy(out, launch.in(2));
  }
  const T alpha = 1, beta = adds ? 1 : 0;
  if (is_one && launch.rounds_to_bf16 && multiply_fused(launch, s, a, b, nullptr, beta)) return;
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
