// What the built-in searches share. They use nothing of a Line but its public members.
#pragma once

#include <reel/optim/line.h>

#include <algorithm>

#include "settings.h"

namespace reel::detail {

inline constexpr int most_trials = 40;

/// The first trial step, or 0 if the line does not lead down from a finite origin.
inline double opening_step(const char* op, const optim::Line& line, double first_step) {
  require_positive(op, "the first step", first_step);
  const optim::Point origin = line.origin();
  return std::isfinite(origin.value) && origin.slope < 0 ? std::min(first_step, line.max_step())
                                                         : 0;
}

/// A point whose value counts from the origin's. Where rounding hides that difference, the slopes
/// give it (by the trapezoid rule), so a search goes on where values alone could not.
inline optim::Point relative_point(optim::Line& line, double step) {
  const optim::Point origin = line.origin();
  optim::Point point = line.point(step);
  point.value -= origin.value;
  const double by_slopes = step * (origin.slope + point.slope) / 2;
  if (std::max(std::abs(point.value), std::abs(by_slopes)) <= line.noise()) point.value = by_slopes;
  return point;
}

/// The factor after so many trials in a row were too far: it squares, to cross any scale quickly.
inline double retreat(int failures) { return std::ldexp(1.0, -(1 << std::min(failures, 6))); }

}  // namespace reel::detail
