// Products and factorizations. Axes before the last two are a batch, and broadcast.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <string_view>

REEL_API_BEGIN

namespace reel {

/// The matrix product of two tensors of one dtype; that of u8 is i32. A vector is a row on the left
/// and a column on the right.
[[nodiscard]] Tensor matmul(const Tensor& a, const Tensor& b);
/// The inner product of two vectors, as a rank-0 tensor.
[[nodiscard]] Tensor dot(const Tensor& a, const Tensor& b);
/// The matrix of products a[i] * b[j] of two vectors.
[[nodiscard]] Tensor outer(const Tensor& a, const Tensor& b);
/// The cross product along an axis of size 3. The other axes broadcast.
[[nodiscard]] Tensor cross(const Tensor& a, const Tensor& b, Axis axis = -1);
/// The sum of the diagonal of a matrix.
[[nodiscard]] Tensor trace(const Tensor& a);

/// Einstein summation, as in `einsum("bij,bjk->bik", {a, b})`. `...` stands for batch axes, and a
/// letter repeated in one operand takes its diagonal. Without `->` the result has the batch axes
/// and then the letters that appear once, in ASCII order.
[[nodiscard]] Tensor einsum(std::string_view equation, const Tensors& operands);
/// The same, with the operands as arguments.
template <std::convertible_to<Tensor>... T>
[[nodiscard]] Tensor einsum(std::string_view equation, const T&... operands) {
  return einsum(equation, Tensors{Tensor(operands)...});
}

/// How `solve` and `inv` treat a singular matrix.
struct SolveOptions {
  /// Refuse it. Otherwise that matrix of the batch gives huge numbers, as inverse iteration needs.
  bool check = true;
};

/// x with `matmul(a, x) == b`, for a vector or matrices b. A matrix that is singular to within
/// rounding is a NumericalError: one whose condition number passes 1 / epsilon of its dtype, once
/// its rows and columns are scaled alike.
[[nodiscard]] Tensor solve(const Tensor& a, const Tensor& b, SolveOptions options = {});

/// The factor that `cholesky` returns.
struct CholeskyOptions {
  bool upper = false;  ///< U with a = U'U, in place of L with a = LL'
  bool check = true;   ///< if false nothing is refused, and a matrix with no factor gives NaN
};
/// The Cholesky factor of a symmetric matrix; a NumericalError unless it is positive definite, or
/// if it is singular as for `solve`. It refuses a matrix that is not symmetric, as `eigh` does.
[[nodiscard]] Tensor cholesky(const Tensor& a, CholeskyOptions options = {});

/// Which system `solve_triangular` solves.
struct TriangularOptions {
  bool upper = false;          ///< use the upper triangle of `a`, not the lower
  bool left = true;            ///< solve a x = b; false solves x a = b
  bool unitriangular = false;  ///< take the diagonal to be ones
};
/// Solves a triangular system for a vector or matrices `b`, ignoring the other triangle of `a`.
[[nodiscard]] Tensor solve_triangular(const Tensor& a, const Tensor& b,
                                      TriangularOptions options = {});
/// `solve(a, b)`, from the `factor` that `cholesky(a, options)` gave.
[[nodiscard]] Tensor cholesky_solve(const Tensor& b, const Tensor& factor,
                                    CholeskyOptions options = {});
/// The x of least norm among those that bring `matmul(a, x)` nearest to the vector or matrices b.
/// Columns count as dependent only if they are so to within rounding, whatever their units.
[[nodiscard]] Tensor lstsq(const Tensor& a, const Tensor& b);
/// The inverse, which `solve` would give for the identity.
[[nodiscard]] Tensor inv(const Tensor& a, SolveOptions options = {});

/// The determinant. Its gradient holds at a singular matrix too. So do its higher derivatives for
/// up to 3 rows; for more, they are a NumericalError there.
[[nodiscard]] Tensor det(const Tensor& a);
/// A determinant as `sign * exp(logabsdet)`.
struct Slogdet {
  Tensor sign;       ///< 0 for a singular matrix
  Tensor logabsdet;  ///< and then -inf
};
/// The determinant in a form that cannot overflow.
[[nodiscard]] Slogdet slogdet(const Tensor& a);
/// I + a + a a / 2 + ...
[[nodiscard]] Tensor matrix_exp(const Tensor& a);

/// a = vectors diag(values) vectors'.
struct Eigh {
  Tensor values;   ///< ascending
  Tensor vectors;  ///< as columns, each with its largest element positive
};
/// The eigenvalues and vectors of a symmetric matrix. It is refused if its triangles differ by more
/// than sqrt(epsilon) times its largest element. A derivative that uses the vectors of equal values
/// is NaN; `matrix_function` has one there. A matrix that is not finite gives NaN, as it does in
/// `svd`, `qr`, `lstsq` and `matrix_exp`.
[[nodiscard]] Eigh eigh(const Tensor& a);

/// a = u diag(s) vh, for k = min(rows, columns).
struct Svd {
  Tensor u;   ///< [rows, k]; each column has its largest element positive
  Tensor s;   ///< [k], descending
  Tensor vh;  ///< [k, columns]
};
/// The singular value decomposition. A derivative that uses the vectors of equal values, or of a 0
/// of a matrix that is not square, is NaN; `polar` has one at equal values.
[[nodiscard]] Svd svd(const Tensor& a);

/// a = q r, for k = min(rows, columns).
struct Qr {
  Tensor q;  ///< [rows, k], with orthonormal columns
  Tensor r;  ///< [k, columns], upper triangular
};
/// The QR decomposition. Its derivatives need the first k columns to be independent.
[[nodiscard]] Qr qr(const Tensor& a);

}  // namespace reel

REEL_API_END
