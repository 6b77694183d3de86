// Ordinary differential equations.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <functional>

REEL_API_BEGIN

namespace reel {

/// The rule for one step.
enum class OdeMethod {
  dormand_prince,  ///< explicit, of order 5
  rosenbrock,      ///< of order 4, for stiff systems; its dense Jacobians come from autodiff
};

/// How `odeint` steps.
struct OdeOptions {
  OdeMethod method = OdeMethod::dormand_prince;  ///< the rule
  double rtol = 1e-6;  ///< a step's error is held to about atol + rtol * |y|
  double atol = 1e-9;  ///< see `rtol`
  /// In all, beside those that end at one of the times. Past them, or at a step that underflows,
  /// the later rows are NaN.
  int64_t max_steps = 100000;
};

/// y at each of the ascending `times`, stacked, where y' = f(t, y) and y is `y0` at the first. `t`
/// has rank 0, and the dtype of `y0`. Steps adapt, for each sample of a `vmap` apart. Gradients
/// reach `y0`, `times` and all that `f` captures: they are those of the steps that were taken. `f`
/// is recorded as the step of a `while_loop` is.
[[nodiscard]] Tensor odeint(const std::function<Tensor(const Tensor& t, const Tensor& y)>& f,
                            const Tensor& y0, const Tensor& times, OdeOptions options = {});

}  // namespace reel

REEL_API_END
