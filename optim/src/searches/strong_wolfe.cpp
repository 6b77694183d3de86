// Moré and Thuente, "Line search algorithms with guaranteed sufficient decrease" (1994).
#include "searches/common.h"

namespace reel::optim {
namespace {

using namespace detail;

/// The minimizer of the cubic with the values and slopes of both points; NaN if it has none.
double cubic_minimum(const Point& a, const Point& b) {
  const double bend = a.slope + b.slope - 3 * (a.value - b.value) / (a.step - b.step);
  const double size = std::max({std::abs(bend), std::abs(a.slope), std::abs(b.slope)});
  const double root =
      std::copysign(size * std::sqrt(std::pow(bend / size, 2) - a.slope / size * (b.slope / size)),
                    b.step - a.step);
  return a.step + (b.step - a.step) * ((root - a.slope + bend) / (b.slope - a.slope + 2 * root));
}

/// The minimizer of the parabola with the value and slope of `a` and the value of `b`.
double parabola_minimum(const Point& a, const Point& b) {
  const double width = b.step - a.step;
  return a.step + width / 2 * a.slope / (a.slope - (b.value - a.value) / width);
}

double secant_root(const Point& a, const Point& b) {
  return b.step + (a.step - b.step) * (b.slope / (b.slope - a.slope));
}

/// Where a step is sought: from the best point towards the other end, if there is one yet.
struct Interval {
  Point best, other;
  bool is_closed = false;

  /// The four cases of the paper's section 4. All values and slopes are taken less `tilt` times the
  /// step. While the interval is open, the next step lies from `near` to `far`.
  double next_step(const Point& latest, double tilt, double near, double far) {
    const auto tilted = [=](const Point& p) {
      return Point{p.step, p.value - tilt * p.step, p.slope - tilt};
    };
    const Point low = tilted(best), trial = tilted(latest), high = tilted(other);
    const auto distance = [&](double step) { return std::abs(step - trial.step); };
    double cubic = cubic_minimum(low, trial);
    if (trial.value > low.value) {
      other = latest;
      is_closed = true;
      const double parabola = parabola_minimum(low, trial);
      return std::abs(cubic - low.step) <= std::abs(parabola - low.step) ? cubic
                                                                         : (cubic + parabola) / 2;
    }
    const double secant = secant_root(low, trial);
    if ((trial.slope < 0) != (low.slope < 0)) {
      other = std::exchange(best, latest);
      is_closed = true;
      return distance(cubic) > distance(secant) ? cubic : secant;
    }
    best = latest;
    if (std::abs(trial.slope) >= std::abs(low.slope))
      return is_closed ? cubic_minimum(trial, high) : far;
    if (!((cubic - trial.step) / (trial.step - low.step) > 0)) cubic = is_closed ? high.step : far;
    if (!is_closed)
      return std::clamp(distance(cubic) > distance(secant) ? cubic : secant, near, far);
    const double closer = distance(cubic) < distance(secant) ? cubic : secant;
    const double limit = trial.step + 0.66 * (high.step - trial.step);
    return distance(closer) < distance(limit) ? closer : limit;
  }

  [[nodiscard]] double width() const { return std::abs(other.step - best.step); }
  [[nodiscard]] bool holds(double step) const {
    return (step - best.step) / (other.step - step) > 0;
  }
};

}  // namespace

double StrongWolfe::operator()(Line& line, double first_step) const {
  require_fraction("StrongWolfe", "c1", c1);
  require_fraction("StrongWolfe", "c2", c2);
  if (c2 < c1) fail("StrongWolfe", "needs c1 <= c2, got ", c1, " and ", c2);
  const Point origin = line.origin();
  const double required = c1 * origin.slope;
  Interval interval{{0, 0, origin.slope}, {0, 0, origin.slope}};
  Point fallback = origin;
  double widths[2] = {HUGE_VAL, HUGE_VAL}, too_far = HUGE_VAL;
  bool seeks_decrease = true;  // the paper's first stage
  double step = opening_step("StrongWolfe", line, first_step);
  for (int trial = 0, failures = 0; step > 0 && trial < most_trials; ++trial) {
    const Point point = relative_point(line, step);
    const double from = interval.best.step;
    if (std::isinf(point.value)) {
      if (step > from) too_far = step;
      step = from + (step - from) * retreat(failures++);
      continue;
    }
    failures = 0;
    const bool decreases = point.value <= required * step;
    if (decreases && std::abs(point.slope) <= -c2 * origin.slope) return step;
    if (decreases && step == line.max_step() && point.slope < 0) return step;
    if (decreases && line.value(step) < fallback.value) fallback = line.point(step);
    seeks_decrease = seeks_decrease && !(decreases && point.slope >= 0);

    const bool tilts = seeks_decrease && !decreases && point.value <= interval.best.value;
    const double stride = step - from;
    step = interval.next_step(point, tilts ? required : 0, trial == 0 ? 0 : step + 1.1 * stride,
                              step + 4 * stride);
    if (interval.is_closed) {
      const double width = interval.width();
      if (width >= 0.66 * widths[1] || !interval.holds(step))
        step = (interval.best.step + interval.other.step) / 2;
      widths[1] = std::exchange(widths[0], width);
      const bool is_too_narrow =
          width <= 1e-10 * step || -width * origin.slope <= line.noise() / 64;
      if (is_too_narrow && (trial >= 4 || !interval.holds(step))) break;
    }
    step = std::min(step < too_far ? step : (interval.best.step + too_far) / 2, line.max_step());
  }
  return fallback.step;
}

}  // namespace reel::optim
