// Nonlinear least squares.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/optim/minimize.h>

REEL_API_BEGIN

namespace reel::optim {

/// From squared residuals to their costs, element by element. It rises, and is 0 at 0.
using RobustLoss = std::function<Tensor(const Tensor& squares)>;
// With z = r² / scale², each cost is scale² ρ(z), for SciPy's ρ of the same name.
/// ρ(z) = z up to 1, and 2 sqrt(z) - 1 beyond.
[[nodiscard]] RobustLoss huber(double scale = 1);
/// ρ(z) = 2 (sqrt(1 + z) - 1).
[[nodiscard]] RobustLoss soft_l1(double scale = 1);
/// ρ(z) = log(1 + z).
[[nodiscard]] RobustLoss cauchy(double scale = 1);

/// How to fit.
struct LeastSquaresOptions {
  int max_iterations = 10000;                         ///< steps to take at most
  std::function<bool(const Iterate&)> callback = {};  ///< after each step; false stops
  Tensor lower = {};            ///< bounds, broadcast to x; the start is clamped
  Tensor upper = {};            ///< likewise
  RobustLoss loss = {};         ///< in place of the plain squares
  bool differentiable = false;  ///< as for `minimize`
  /// Stop once a step lowers the value by less than this share of it: for residuals that are only
  /// so accurate. The status is then `converged`, with no inspection of the point.
  std::optional<double> tolerance = {};
};

/// Minimizes the sum of the squared residuals, or of their costs, which is the result's value, by
/// Levenberg-Marquardt with column scaling. It runs to the limit of precision. It finds out by
/// itself whether the Jacobian is sparse, and factors it on the CPU. Side effects and errors are as
/// for `minimize`.
Result least_squares(const Function& residuals, const Tensor& x0, LeastSquaresOptions options = {});
/// Fits those of a model's variables that take gradients, as one vector laid out as by `pack`, and
/// leaves them at the result.
Result least_squares(const Closure& residuals, const std::vector<Variable>& variables,
                     LeastSquaresOptions options = {});

/// s² (JᵀJ)⁻¹ at x, with s² the sum of squares over the degrees of freedom, as NIST and SciPy's
/// `curve_fit` give it. It has a row and a column for each element of x, and is off the tape.
/// Throws a NumericalError if the residuals do not determine x.
///
/// With the options of the fit, it knows the loss and the bounds. The costs then take the place of
/// the squares, and the rows of J are weighted as SciPy's are. An element on its bound, or with no
/// effect for that reason, counts as fixed: its row and column are 0.
[[nodiscard]] Tensor covariance(const Function& residuals, const Tensor& x,
                                const LeastSquaresOptions& options = {});

}  // namespace reel::optim

REEL_API_END
