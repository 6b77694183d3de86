// Nonlinear least squares.
#pragma once

#include <reel/optim/minimize.h>

namespace reel::optim {

/// How to fit.
struct LeastSquaresOptions {
  int max_iterations = 10000;                         ///< steps to take at most
  std::function<bool(const Iterate&)> callback = {};  ///< after each step; false stops
};

/// Minimizes the sum of the squared residuals, which is the result's value, by Levenberg-Marquardt
/// with column scaling. It runs to the limit of precision. The Jacobian is dense, and is factored
/// on the CPU. Side effects and errors are as for `minimize`.
Result least_squares(const Function& residuals, const Tensor& x0, LeastSquaresOptions options = {});

}  // namespace reel::optim
