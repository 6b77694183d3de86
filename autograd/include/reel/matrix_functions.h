// Functions of matrices whose first derivatives hold at equal eigenvalues and singular values,
// where those of `eigh` and `svd` do not. Axes before the last two are a batch.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/functional.h>

REEL_API_BEGIN

namespace reel {

/// vectors diag(f(values)) vectors' of a symmetric matrix, for an elementwise `f` such as `log` or
/// `sqrt`, which is given f64. Higher derivatives in the matrix are finite only where its
/// eigenvalues are apart by 1e-5 of the largest.
[[nodiscard]] Tensor matrix_function(const Tensor& a, const Function& f);

/// The matrix with orthonormal columns or rows that is nearest to `a`: u vh of its `svd`. Higher
/// derivatives are finite only where the singular values are apart by 1e-5 of the largest.
[[nodiscard]] Tensor polar(const Tensor& a);

}  // namespace reel

REEL_API_END
