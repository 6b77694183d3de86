// Runs a case on both sides, and judges it.
#pragma once

#include "program.h"

namespace reel::property {

/// The verdict on a case that reel refuses as the manual says, or that fails with no transform too.
inline constexpr const char* skipped = "skipped";

/// Holds the results, the gradients, the Variables and the generator against plain eager loops.
/// The verdict is empty if all agree. Else it is `skipped`, or it says what differs.
std::string verdict_of(const Case& c);

/// Holds a fit with the sparsity that reel finds against one in which each residual depends on all.
std::string verdict_of_fit(const Case& c);

}  // namespace reel::property
