#include "minimize/box.h"

#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/internal/vectors.h>

#include <cfloat>
#include <cmath>

namespace reel::detail {

Box::Box(const char* op, const Tensor& lower, const Tensor& upper, const Tensor& x) {
  if ((!lower.defined() && !upper.defined()) || x.empty()) return;
  const auto fitted = [&](const Tensor& bound, double open) {
    const Tensor given = bound.defined() ? bound.detach() : scalar(open);
    return broadcast_to(op, given.to(x.device()).to(x.dtype()), x.shape());
  };
  lower_ = fitted(lower, -HUGE_VAL);
  upper_ = fitted(upper, HUGE_VAL);
  if (lower.requires_grad()) taped_lower_ = lower;
  if (upper.requires_grad()) taped_upper_ = upper;
  if (!all(lower_ <= upper_))
    fail(op, "each lower bound must be at most its upper bound, and none NaN");
}

Tensor Box::clamped(const Tensor& x) const { return is_open() ? x : clamp(x, lower_, upper_); }

Tensor Box::ahead(const Tensor& direction) const { return where(direction > 0, upper_, lower_); }

Tensor Box::unblocked(const Tensor& v, const Tensor& x, const Tensor& push) const {
  return is_open() ? v : where((x == ahead(push)) & (push != 0), 0, v);
}

void Box::hold_steep_elements(Sample& at) const {
  if (is_open() || at.true_gradient.defined()) return;
  const Tensor& g = at.true_gradient = at.gradient;
  at.gradient = where(isinf(g) & (at.x == ahead(-g)), sign(g) * FLT_MIN, g);
}

Tensor Box::interior(const Tensor& v, const Tensor& x) const {
  return is_open() ? v : where((x - abs(v) < lower_) | (x + abs(v) > upper_), 0, v);
}

Tensor Box::with_taped_bounds(const Tensor& v, const Tensor& x, const Tensor& gradient) const {
  Tensor result = v;
  for (const bool is_lower : {true, false}) {
    const Tensor& bound = is_lower ? taped_lower_ : taped_upper_;
    if (!bound.defined()) continue;
    const Tensor is_held =
        is_lower ? (x == lower_) & (gradient > 0) : (x == upper_) & (gradient < 0);
    result = where(is_held, bound.to(x.device()).to(x.dtype()), result);
  }
  return result;
}

Tensor Box::steps_to_bounds(const Tensor& x, const Tensor& direction) const {
  return where(direction == 0, HUGE_VAL, (ahead(direction) - x) / direction);
}

double Box::max_step(const Tensor& x, const Tensor& direction) const {
  return is_open() ? HUGE_VAL : amin(steps_to_bounds(x, direction)).item();
}

Tensor Box::moved(const Tensor& x, const Tensor& direction, double step) const {
  Tensor y = x;
  add_scaled(y, step, direction);
  if (is_open()) return y;
  const double slack = 1 + 8 * (x.dtype() == f32 ? FLT_EPSILON : DBL_EPSILON);
  return where(steps_to_bounds(x, direction) <= step * slack, ahead(direction), clamped(y));
}

}  // namespace reel::detail
