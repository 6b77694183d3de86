// The objective along a direction, and the searches that choose a step on it.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/functional.h>

#include <limits>
#include <memory>

REEL_API_BEGIN

namespace reel::detail {
class Driver;
class Trials;
}  // namespace reel::detail

namespace reel::optim {

/// The objective at one step along a line.
struct Point {
  double step = 0;   ///< times the direction
  double value = 0;  ///< +infinity where the step is too far
  double slope = 0;  ///< the derivative of the value in the step; NaN where it is too far
};

/// What a line search sees: host numbers only. Asking twice for one step evaluates once, and each
/// question costs at most one host read. All trials make the same random draws and change no
/// variable. A NaN, an infinity or a NumericalError means "too far".
class Line {
 public:
  /// `f(x + step * direction)`. Evaluates the value and the slope at step 0.
  Line(const Function& f, const Tensor& x, const Tensor& direction,
       double max_step = std::numeric_limits<double>::infinity());
  /// The same, for a caller that knows the value and the slope at step 0. It evaluates nothing yet.
  Line(const Function& f, const Tensor& x, const Tensor& direction, Point origin);

  /// The point at step 0.
  [[nodiscard]] Point origin() const;
  /// Where a bound is reached; else infinity.
  [[nodiscard]] double max_step() const;
  /// The least difference of values near the origin that is not just rounding.
  [[nodiscard]] double noise() const;
  /// The value, with no backward pass.
  double value(double step);
  /// The value and the slope. After a recent `value(step)` it reuses that trial's tape.
  Point point(double step);
  /// The number of trial steps so far.
  [[nodiscard]] int evaluations() const;

 private:
  friend class detail::Driver;
  explicit Line(std::shared_ptr<detail::Trials> trials) : trials_(std::move(trials)) {}

  std::shared_ptr<detail::Trials> trials_;
};

/// A search returns the step it accepts, or 0 when it found none. It is given a first step to try.
template <class S>
concept SearchRule = std::is_invocable_r_v<double, S&, Line&, double /*first_step*/>;

/// Backtracks until value <= origin.value + c1 * step * origin.slope. Trials are value-only, unless
/// the values are too close to tell apart.
struct Armijo {
  double c1 = 1e-4;          ///< the share of the predicted decrease that is required
  double shrink = 0.5;       ///< the factor from one trial to the next
  bool interpolate = false;  ///< go to a parabola's minimum, with a factor from 0.1 to `shrink`

  /// Searches.
  double operator()(Line& line, double first_step) const;
};

/// Finds a step with Armijo's decrease and |slope| <= c2 |origin.slope|: Moré and Thuente (1994).
/// Failing that, it returns its best step that has the decrease.
struct StrongWolfe {
  double c1 = 1e-4;  ///< as for Armijo
  double c2 = 0.9;   ///< from c1 up to 1; smaller is more exact

  /// Searches.
  double operator()(Line& line, double first_step) const;
};

/// Finds a step that meets the Wolfe conditions, or their approximation by slopes alone: Hager and
/// Zhang (2006). Failing that, it returns its best step that lowers the value.
struct HagerZhang {
  double delta = 0.1;  ///< as Armijo's c1; below 0.5
  double sigma = 0.9;  ///< slope >= sigma * origin.slope; from `delta` up to 1

  /// Searches.
  double operator()(Line& line, double first_step) const;
};

}  // namespace reel::optim

REEL_API_END
