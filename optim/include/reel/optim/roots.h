// Solvers that are ops: they nest with `compile`, `vmap`, `scan` and all derivatives.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/functional.h>

REEL_API_BEGIN

namespace reel::optim {

/// When a solver stops.
struct RootOptions {
  /// It stops once each element's step is below atol + rtol * |x|, or within rounding.
  double rtol = 1e-10;
  double atol = 1e-12;       ///< see `rtol`
  int max_iterations = 200;  ///< past them, it has not converged
};

/// Where a solver ended. All of it is tensors, so that each sample of a `vmap` has its own.
struct Solution {
  /// On the tape, as a function of all that the problem captures, by the implicit function theorem:
  /// to any order, in both modes. It is NaN where the solver has not converged.
  Tensor x;
  Tensor converged;   ///< boolean
  Tensor iterations;  ///< i64
};

/// x with f(x) = 0, for an `f` that keeps the shape, by Newton's method with a line search. It
/// factors the Jacobian itself, and finds out whether that is sparse. `f` is recorded as the step
/// of a `scan` is. All its evaluations make the same random draws, and none has a lasting effect.
[[nodiscard]] Solution root(const Function& f, const Tensor& x0, RootOptions options = {});
/// x with f(x) = x, by Anderson's acceleration. Neither it nor its derivatives form a Jacobian:
/// they iterate too, and are NaN if that does not converge. `f` is called as by `root`.
[[nodiscard]] Solution fixed_point(const Function& f, const Tensor& x0, RootOptions options = {});

}  // namespace reel::optim

REEL_API_END
