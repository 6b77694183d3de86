// Gradients through a minimizer's solution.
#pragma once

#include "minimize/inspection.h"

namespace reel::detail {

/// The x of a minimum, on the tape of all else that the objective depends on, by the implicit
/// function theorem. An element that a bound holds does not move.
Tensor differentiable_solution(const Objective& objective, const Box& box, const Sample& solution,
                               const Yardstick& yardstick);

}  // namespace reel::detail
