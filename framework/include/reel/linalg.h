// Products and factorizations. Axes before the last two are a batch, and broadcast.
#pragma once

#include <reel/tensor.h>

#include <string_view>

namespace reel {

/// The matrix product of two tensors of one dtype. A vector is a row on the left and a column on
/// the right.
[[nodiscard]] Tensor matmul(const Tensor& a, const Tensor& b);
/// The inner product of two vectors, as a rank-0 tensor.
[[nodiscard]] Tensor dot(const Tensor& a, const Tensor& b);
/// The matrix of products a[i] * b[j] of two vectors.
[[nodiscard]] Tensor outer(const Tensor& a, const Tensor& b);

/// Einstein summation, as in `einsum("bij,bjk->bik", {a, b})`. `...` stands for batch axes, and a
/// letter repeated in one operand takes its diagonal. Without `->` the result has the batch axes
/// and then the letters that appear once, in ASCII order.
[[nodiscard]] Tensor einsum(std::string_view equation, const Tensors& operands);
/// The same, with the operands as arguments.
template <std::convertible_to<Tensor>... T>
[[nodiscard]] Tensor einsum(std::string_view equation, const T&... operands) {
  return einsum(equation, Tensors{Tensor(operands)...});
}

/// x with `matmul(a, x) == b`, for a vector or matrices b. A pivot of exactly 0 is a
/// NumericalError. A matrix that is singular only to within rounding gives a huge or inaccurate x
/// and no error, as in PyTorch: check the residual where that matters.
[[nodiscard]] Tensor solve(const Tensor& a, const Tensor& b);

/// The factor that `cholesky` returns.
struct CholeskyOptions {
  bool upper = false;  ///< U with a = U'U, in place of L with a = LL'
};
/// The Cholesky factor of a symmetric matrix; a NumericalError unless it is positive definite.
[[nodiscard]] Tensor cholesky(const Tensor& a, CholeskyOptions options = {});

/// Which system `solve_triangular` solves.
struct TriangularOptions {
  bool upper = false;          ///< use the upper triangle of `a`, not the lower
  bool left = true;            ///< solve a x = b; false solves x a = b
  bool unitriangular = false;  ///< take the diagonal to be ones
};
/// Solves a triangular system for the matrices `b`, ignoring the other triangle of `a`.
[[nodiscard]] Tensor solve_triangular(const Tensor& a, const Tensor& b, TriangularOptions options);

}  // namespace reel
