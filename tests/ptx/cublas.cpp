// cuBLAS's matrix products as column-major loops that refuse what cuBLAS refuses.
#include <cublas_v2.h>

#include <array>

#include "gemm.h"

namespace {

using namespace ptx;

cudaStream_t stream = nullptr;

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
    return gemm(stream, transa, transb, m, n, k, alpha, lda, ldb, beta, ldc, 1,                    \
                [=](int64_t) { return std::array<const T*, 3>{A, B, C}; });                        \
  }                                                                                                \
  cublasStatus_t spaced(cublasHandle_t, cublasOperation_t transa, cublasOperation_t transb,        \
                        int64_t m, int64_t n, int64_t k, const T* alpha, const T* A, int64_t lda,  \
                        long long strideA, const T* B, int64_t ldb, long long strideB,             \
                        const T* beta, T* C, int64_t ldc, long long strideC, int64_t batchCount) { \
    if (strideA <= 0 || strideB <= 0 || strideC < ldc * n) return CUBLAS_STATUS_INVALID_VALUE;     \
    return gemm(                                                                                   \
        stream, transa, transb, m, n, k, alpha, lda, ldb, beta, ldc, batchCount, [=](int64_t i) {  \
          return std::array<const T*, 3>{A + i * strideA, B + i * strideB, C + i * strideC};       \
        });                                                                                        \
  }                                                                                                \
  cublasStatus_t listed(cublasHandle_t, cublasOperation_t transa, cublasOperation_t transb,        \
                        int64_t m, int64_t n, int64_t k, const T* alpha, const T* const Aarray[],  \
                        int64_t lda, const T* const Barray[], int64_t ldb, const T* beta,          \
                        T* const Carray[], int64_t ldc, int64_t batchCount) {                      \
    return gemm(                                                                                   \
        stream, transa, transb, m, n, k, alpha, lda, ldb, beta, ldc, batchCount, [=](int64_t i) {  \
          return std::array{fetched(Aarray + i), fetched(Barray + i), fetched(Carray + i)};        \
        });                                                                                        \
  }
REEL_GEMM(float, cublasSgemm_64, cublasSgemmStridedBatched_64, cublasSgemmBatched_64)
REEL_GEMM(double, cublasDgemm_64, cublasDgemmStridedBatched_64, cublasDgemmBatched_64)
