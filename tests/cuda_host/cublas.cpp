// cuBLAS's matrix products as column-major loops that refuse what cuBLAS refuses.
#include <cublas_v2.h>

#include <algorithm>

#include "stream.h"

namespace {

bool has_stream = false;

template <class T>
cublasStatus_t gemm(cublasOperation_t transa, cublasOperation_t transb, int64_t m, int64_t n,
                    int64_t k, const T* alpha, const T* a, int64_t lda, int64_t stride_a,
                    const T* b, int64_t ldb, int64_t stride_b, const T* beta, T* c, int64_t ldc,
                    int64_t stride_c, int64_t count) {
  const bool plain_a = transa == CUBLAS_OP_N, plain_b = transb == CUBLAS_OP_N;
  const auto spans = [](int64_t leading, int64_t rows) {
    return leading >= std::max<int64_t>(rows, 1);
  };
  if (!has_stream || std::min({m, n, k, count}) < 0 || !spans(lda, plain_a ? m : k) ||
      !spans(ldb, plain_b ? k : n) || !spans(ldc, m) ||
      (count > 1 && (stride_a <= 0 || stride_b <= 0 || stride_c < ldc * n))) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  enqueue([=, scale = *alpha, kept = *beta] {
    for (int64_t at = 0; at < count * m * n; ++at) {
      const int64_t i = at % m, j = at / m % n, matrix = at / m / n;
      const T *left = a + matrix * stride_a, *right = b + matrix * stride_b;
      T total = 0;
      for (int64_t p = 0; p < k; ++p)
        total +=
            left[plain_a ? i + p * lda : p + i * lda] * right[plain_b ? p + j * ldb : j + p * ldb];
      T& result = c[matrix * stride_c + i + j * ldc];
      result = scale * total + (kept == 0 ? 0 : kept * result);
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* /*handle*/) { return CUBLAS_STATUS_SUCCESS; }
const char* cublasGetStatusString(cublasStatus_t /*status*/) {
  return "a call broke cuBLAS's rules";
}

cublasStatus_t cublasSetStream(cublasHandle_t /*handle*/, cudaStream_t streamId) {
  has_stream = streamId != nullptr;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t /*handle*/, void* workspace, size_t /*bytes*/) {
  const bool is_valid = has_stream && reinterpret_cast<uintptr_t>(workspace) % 256 == 0;
  return is_valid ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type
#define REEL_GEMM(T, single, batched)                                                              \
  cublasStatus_t single(cublasHandle_t, cublasOperation_t transa, cublasOperation_t transb,        \
                        int64_t m, int64_t n, int64_t k, const T* alpha, const T* A, int64_t lda,  \
                        const T* B, int64_t ldb, const T* beta, T* C, int64_t ldc) {               \
    return gemm(transa, transb, m, n, k, alpha, A, lda, 0, B, ldb, 0, beta, C, ldc, 0, 1);         \
  }                                                                                                \
  cublasStatus_t batched(cublasHandle_t, cublasOperation_t transa, cublasOperation_t transb,       \
                         int64_t m, int64_t n, int64_t k, const T* alpha, const T* A, int64_t lda, \
                         long long strideA, const T* B, int64_t ldb, long long strideB,            \
                         const T* beta, T* C, int64_t ldc, long long strideC,                      \
                         int64_t batchCount) {                                                     \
    return gemm(transa, transb, m, n, k, alpha, A, lda, strideA, B, ldb, strideB, beta, C, ldc,    \
                strideC, batchCount);                                                              \
  }
REEL_GEMM(float, cublasSgemm_64, cublasSgemmStridedBatched_64)
REEL_GEMM(double, cublasDgemm_64, cublasDgemmStridedBatched_64)
// NOLINTEND(bugprone-macro-parentheses)
