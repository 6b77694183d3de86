// `minimize` under equalities and inequalities.
#pragma once

#include <reel/optim/minimize.h>

#include "minimize/objective.h"

namespace reel::detail {

optim::Result interior_point(const Objective& objective, const Tensor& x0,
                             const optim::MinimizeOptions& options);

}  // namespace reel::detail
