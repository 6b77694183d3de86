// Gradients through a minimizer's solution.
#pragma once

#include "minimize/convergence.h"

namespace reel::detail {

/// The x of a minimum, on the tape of all else that the objective depends on, by the implicit
/// function theorem. An element that a bound holds moves with that bound. Where the theorem does
/// not hold, the backward pass throws.
Tensor differentiable_solution(const Objective& objective, const Box& box, const Sample& solution,
                               const StepScale& step_scale);

}  // namespace reel::detail
