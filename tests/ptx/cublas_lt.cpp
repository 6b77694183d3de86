// cuBLASLt's product with a bias, over the stand-in for cuBLAS. It has descriptors of its own.
#include <cublasLt.h>
#include <cublas_v2.h>

#include <cstring>

#include "gemm.h"

namespace {

struct Matrix {
  cudaDataType type;
  int64_t rows, columns, leading;
};

struct Product {
  cublasComputeType_t compute;
  cublasOperation_t operations[2] = {CUBLAS_OP_N, CUBLAS_OP_N};
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

const Matrix& matrix_of(cublasLtMatrixLayout_t layout) {
  return *reinterpret_cast<Matrix*>(layout);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  *layout = reinterpret_cast<cublasLtMatrixLayout_t>(
      new Matrix{type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  delete reinterpret_cast<Matrix*>(layout);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* product, cublasComputeType_t compute,
                                        cudaDataType_t) {
  *product = reinterpret_cast<cublasLtMatmulDesc_t>(new Product{compute});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t product) {
  delete reinterpret_cast<Product*>(product);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t described,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t bytes) {
  Product& product = *reinterpret_cast<Product*>(described);
  const auto set = [&]<class T>(T& member) {
    if (bytes != sizeof(T)) return CUBLAS_STATUS_INVALID_VALUE;
    member = *static_cast<const T*>(value);
    return CUBLAS_STATUS_SUCCESS;
  };
  if (name == CUBLASLT_MATMUL_DESC_TRANSA) return set(product.operations[0]);
  if (name == CUBLASLT_MATMUL_DESC_TRANSB) return set(product.operations[1]);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE) return set(product.epilogue);
  return name == CUBLASLT_MATMUL_DESC_BIAS_POINTER ? set(product.bias)
                                                   : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t described, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t*, void* workspace, size_t,
                              cudaStream_t stream) {
  const Product& product = *reinterpret_cast<Product*>(described);
  const Matrix &left = matrix_of(a_layout), &right = matrix_of(b_layout),
               &out = matrix_of(d_layout);
  const bool plain_a = product.operations[0] == CUBLAS_OP_N,
             plain_b = product.operations[1] == CUBLAS_OP_N;
  const int64_t k = plain_a ? left.columns : left.rows;
  if ((plain_a ? left.rows : left.columns) != out.rows ||
      (plain_b ? right.rows : right.columns) != k ||
      (plain_b ? right.columns : right.rows) != out.columns || c != d ||
      (out.type == CUDA_R_64F) != (product.compute == CUBLAS_COMPUTE_64F) ||
      (product.epilogue == CUBLASLT_EPILOGUE_BIAS) != (product.bias != nullptr))
    return CUBLAS_STATUS_INVALID_VALUE;
  // With no algorithm given, the library chooses one for well aligned operands.
  for (const void* each : {a, b, c, product.bias, static_cast<const void*>(workspace)}) {
    if (reinterpret_cast<uintptr_t>(each) % 256 != 0)
      ptx::fault("cuBLASLt on a misaligned operand");
  }
  const auto run = [&]<class T>(T) {
    const std::array operands{static_cast<const T*>(a), static_cast<const T*>(b),
                              static_cast<const T*>(c)};
    return ptx::gemm<T>(
        stream, product.operations[0], product.operations[1], out.rows, out.columns, k,
        static_cast<const T*>(alpha), left.leading, right.leading, static_cast<const T*>(beta),
        out.leading, 1, [=](int64_t) { return operands; }, static_cast<const T*>(product.bias),
        product.compute == CUBLAS_COMPUTE_32F_FAST_16BF);
  };
  return out.type == CUDA_R_64F ? run(double{}) : run(float{});
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name, readability-named-parameter)
