// Finite differences along one line, with an estimate of their own error.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

namespace reel::detail {

/// How one derivative compares.
struct Finding {
  enum class Kind {
    agrees,
    unresolved,  // agrees, but is too near 0 for its digits to show above the rounding error
    differs,
    rough,    // the slopes on the two sides differ, or the function jumps
    erratic,  // the function varies faster than the finest step can follow
    not_finite,
  };
  Kind kind;
  double analytic, numeric, error;
  /// The incoming gradient at which the derivative is wrong, if it depends on that.
  std::optional<double> cotangent = {};
};

/// The outputs of a function along a line through the point.
struct Section {
  /// f(x + t v) - f(x) for each output; NaN where f has no value.
  std::function<std::vector<double>(double t)> change;
  std::span<const double> analytic;  // the slopes to check
  std::span<const double> values;    // of the outputs at the point
  std::span<const double> noise;     // bounds on the rounding error of each output
  double scale;                      // the t that changes x by its own size
  double reach;                      // the t that is a large change in absolute terms
};

/// Whether a derivative is as near to the finite difference of a finding as its error allows.
bool is_within_error(const Finding& finding, double derivative, double rtol);

/// Tries steps of many sizes, as long as another could tell more.
std::vector<Finding> compare(const Section& section, double rtol);

}  // namespace reel::detail
