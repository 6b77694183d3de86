// Lowers the violation of the constraints alone, where the line search finds no step.
#pragma once

#include "constrained/barrier.h"
#include "constrained/kkt_system.h"

namespace reel::detail {

/// Newton's method on |c|² within the bounds. After each step it calls `on_step`, and ends with any
/// status that this gives. Otherwise it ends as `infeasible` at a local minimum, or with
/// `no_progress`.
optim::Status restore(
    ConstrainedProblem& problem, NlpPoint& here,
    const std::function<std::optional<optim::Status>(const NlpPoint& before)>& on_step);

}  // namespace reel::detail
