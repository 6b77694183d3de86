#include <cfloat>

#include "searches/common.h"

namespace reel::optim {

using namespace detail;

double Armijo::operator()(Line& line, double first_step) const {
  require_fraction("Armijo", "c1", c1);
  require_fraction("Armijo", "shrink", shrink);
  const Point origin = line.origin();
  double step = opening_step("Armijo", line, first_step);
  for (double least = step * DBL_EPSILON; step > least;) {
    const double rise = line.value(step) - origin.value, promised = step * origin.slope;
    if (-promised <= line.noise() && std::abs(rise) <= line.noise()) {
      // Slopes may stand in for values, unless they do not change: that is a wrong gradient.
      const Point point = relative_point(line, step);
      if (point.value <= c1 * promised)
        return step == first_step || point.slope > 0.9 * origin.slope || rise < 0 ? step : 0;
    } else if (rise <= c1 * promised) {
      return step;
    }
    const double parabola = promised / (2 * (promised - rise));
    step *= interpolate ? std::clamp(parabola, std::min(0.1, shrink), shrink) : shrink;
  }
  return 0;
}

}  // namespace reel::optim
