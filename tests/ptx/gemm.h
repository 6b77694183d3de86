// The column-major product behind the stand-ins for cuBLAS and cuBLASLt.
#pragma once

#include <cublas_v2.h>

#include <algorithm>
#include <array>
#include <bit>

#include "execution.h"
#include "memory.h"
#include "streams.h"

namespace ptx {

template <class T>
T rounded_to_bf16(T x) {
  const auto bits = std::bit_cast<uint32_t>(static_cast<float>(x));
  return std::bit_cast<float>((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000);
}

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
cublasStatus_t gemm(cudaStream_t stream, cublasOperation_t transa, cublasOperation_t transb,
                    int64_t m, int64_t n, int64_t k, const T* alpha, int64_t lda, int64_t ldb,
                    const T* beta, int64_t ldc, int64_t count, const auto& matrices,
                    const T* bias = nullptr, bool rounds_to_bf16 = false) {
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
      const T* const added = bias ? columns_of(bias, m, 1, m, Use::read)[0] : nullptr;
      const auto factor = [&](T x) { return rounds_to_bf16 ? rounded_to_bf16(x) : x; };
      for (int64_t element = 0; element < m * n; ++element) {
        const int64_t i = element % m, j = element / m;
        T total = 0;
        for (int64_t p = 0; p < k; ++p)
          total += factor(plain_a ? a[p][i] : a[i][p]) * factor(plain_b ? b[j][p] : b[p][j]);
        c[j][i] = scale * total + (kept == 0 ? 0 : kept * c[j][i]) + (added ? added[i] : 0);
      }
    }
  });
  return status == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

}  // namespace ptx
