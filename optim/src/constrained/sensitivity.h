// Gradients through the solution of a constrained problem.
#pragma once

#include "constrained/barrier.h"

namespace reel::detail {

/// x on the tape, as for `differentiable_solution`. The active bounds and inequalities count as
/// equalities, and the others as absent. `y` has the multipliers of c.
Tensor differentiable_kkt_point(ConstrainedProblem& problem, const NlpPoint& at, const VectorXd& y,
                                const LogBarrier& barrier, bool has_converged);

}  // namespace reel::detail
