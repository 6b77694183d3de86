// cuBLAS's matrix products as column-major loops that refuse what cuBLAS refuses.
#include <cublas_v2.h>

#include <algorithm>
#include <array>

#include "execution.h"
#include "memory.h"
#include "streams.h"

namespace {

using namespace ptx;

cudaStream_t stream = nullptr;

/// Where each column of a matrix in device memory can be reached.
template <class T>
std::vector<T*> columns_of(const T* matrix, int64_t rows, int64_t columns, int64_t leading,
                           Use use) {
  std::vector<T*> all;
  all.reserve(static_cast<size_t>(columns));
  for (int64_t j = 0; j < columns; ++j)
    all.push_back(
        reinterpret_cast<T*>(memory().reach(matrix + j * leading, rows * sizeof(T), use)));
  return all;
}

/// `matrices(i)` gives A, B and C of product i, once the stream has come that far.
template <class T>
cublasStatus_t gemm(cublasOperation_t transa, cublasOperation_t transb, int64_t m, int64_t n,
                    int64_t k, const T* alpha, int64_t lda, int64_t ldb, const T* beta, int64_t ldc,
                    int64_t count, const auto& matrices) {
  const bool plain_a = transa == CUBLAS_OP_N, plain_b = transb == CUBLAS_OP_N;
  const auto spans = [](int64_t leading, int64_t rows) {
    return leading >= std::max<int64_t>(rows, 1);
  };
  if (std::min({m, n, k, count}) < 0 || !spans(lda, plain_a ? m : k) ||
      !spans(ldb, plain_b ? k : n) || !spans(ldc, m))
    return CUBLAS_STATUS_INVALID_VALUE;
  const cudaError_t status = enqueue(stream, [=, scale = *alpha, kept = *beta] {
    ++counts().library_calls;
    for (int64_t product = 0; product < count; ++product) {
      const std::array<const T*, 3> at = matrices(product);
      const auto a = columns_of(at[0], plain_a ? m : k, plain_a ? k : m, lda, Use::read);
      const auto b = columns_of(at[1], plain_b ? k : n, plain_b ? n : k, ldb, Use::read);
      const auto c = columns_of(at[2], m, n, ldc, kept == 0 ? Use::write : Use::read);
      for (int64_t element = 0; element < m * n; ++element) {
        const int64_t i = element % m, j = element / m;
        T total = 0;
        for (int64_t p = 0; p < k; ++p)
          total += (plain_a ? a[p][i] : a[i][p]) * (plain_b ? b[j][p] : b[p][j]);
        c[j][i] = scale * total + (kept == 0 ? 0 : kept * c[j][i]);
      }
    }
  });
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

template <class T>
const T* fetched(const T* const* address) {
  return *reinterpret_cast<const T* const*>(memory().reach(address, sizeof *address, Use::read));
}

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* /*handle*/) { return CUBLAS_STATUS_SUCCESS; }
const char* cublasGetStatusString(cublasStatus_t /*status*/) {
  return "a call broke cuBLAS's rules";
}

cublasStatus_t cublasSetStream(cublasHandle_t /*handle*/, cudaStream_t streamId) {
  stream = streamId;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t /*handle*/, void* workspace, size_t /*bytes*/) {
  const bool is_valid = stream && reinterpret_cast<uintptr_t>(workspace) % 256 == 0;
  return is_valid ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

#define REEL_GEMM(T, single, spaced, listed)                                                       \
  cublasStatus_t single(cublasHandle_t, cublasOperation_t transa, cublasOperation_t transb,        \
                        int64_t m, int64_t n, int64_t k, const T* alpha, const T* A, int64_t lda,  \
                        const T* B, int64_t ldb, const T* beta, T* C, int64_t ldc) {               \
    return gemm(transa, transb, m, n, k, alpha, lda, ldb, beta, ldc, 1,                            \
                [=](int64_t) { return std::array<const T*, 3>{A, B, C}; });                        \
  }                                                                                                \
  cublasStatus_t spaced(cublasHandle_t, cublasOperation_t transa, cublasOperation_t transb,        \
                        int64_t m, int64_t n, int64_t k, const T* alpha, const T* A, int64_t lda,  \
                        long long strideA, const T* B, int64_t ldb, long long strideB,             \
                        const T* beta, T* C, int64_t ldc, long long strideC, int64_t batchCount) { \
    if (strideA <= 0 || strideB <= 0 || strideC < ldc * n) return CUBLAS_STATUS_INVALID_VALUE;     \
    return gemm(transa, transb, m, n, k, alpha, lda, ldb, beta, ldc, batchCount, [=](int64_t i) {  \
      return std::array<const T*, 3>{A + i * strideA, B + i * strideB, C + i * strideC};           \
    });                                                                                            \
  }                                                                                                \
  cublasStatus_t listed(cublasHandle_t, cublasOperation_t transa, cublasOperation_t transb,        \
                        int64_t m, int64_t n, int64_t k, const T* alpha, const T* const Aarray[],  \
                        int64_t lda, const T* const Barray[], int64_t ldb, const T* beta,          \
                        T* const Carray[], int64_t ldc, int64_t batchCount) {                      \
    return gemm(transa, transb, m, n, k, alpha, lda, ldb, beta, ldc, batchCount, [=](int64_t i) {  \
      return std::array{fetched(Aarray + i), fetched(Barray + i), fetched(Carray + i)};            \
    });                                                                                            \
  }
REEL_GEMM(float, cublasSgemm_64, cublasSgemmStridedBatched_64, cublasSgemmBatched_64)
REEL_GEMM(double, cublasDgemm_64, cublasDgemmStridedBatched_64, cublasDgemmBatched_64)
