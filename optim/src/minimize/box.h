// Bounds on each element of a point. With none, every member does nothing and costs nothing.
#pragma once

#include <reel/ops.h>

#include "minimize/objective.h"

namespace reel::detail {

class Box {
 public:
  Box() = default;
  /// Either side may be undefined. Both take the shape, dtype and device of `x`.
  Box(const char* op, const Tensor& lower, const Tensor& upper, const Tensor& x);

  [[nodiscard]] bool is_open() const { return !lower_.defined(); }
  [[nodiscard]] bool is_closed() const {
    return !is_open() && all(isfinite(lower_) & isfinite(upper_));
  }
  /// The bounds, unless it is open.
  [[nodiscard]] const Tensor& lower() const { return lower_; }
  [[nodiscard]] const Tensor& upper() const { return upper_; }
  [[nodiscard]] Tensor clamped(const Tensor& x) const;
  /// `v`, with zeros where x is at a bound that `push` presses it against.
  [[nodiscard]] Tensor unblocked(const Tensor& v, const Tensor& x, const Tensor& push) const;
  /// The same, where the gradient presses.
  [[nodiscard]] Tensor free_part(const Tensor& v, const Tensor& x, const Tensor& gradient) const {
    return is_open() || !v.defined() ? v : unblocked(v, x, -gradient);
  }
  [[nodiscard]] bool holds(const Tensor& x) const {
    return is_open() || all((x >= lower_) & (x <= upper_));
  }
  /// Where an infinite gradient presses an element against its bound, the least number takes its
  /// place, so that the slopes of the other elements can be seen.
  void hold_steep_elements(Sample& at) const;
  /// `v`, with zeros where a move by it, either way, would leave the box.
  [[nodiscard]] Tensor interior(const Tensor& v, const Tensor& x) const;
  /// `v`, with the bounds as they were given, and so on the tape, where one holds an element of x.
  [[nodiscard]] Tensor with_taped_bounds(const Tensor& v, const Tensor& x,
                                         const Tensor& gradient) const;

  /// The step along `direction` at which a bound is first reached.
  [[nodiscard]] double max_step(const Tensor& x, const Tensor& direction) const;
  /// x + step * direction, exactly at each bound that this reaches.
  [[nodiscard]] Tensor moved(const Tensor& x, const Tensor& direction, double step) const;

 private:
  [[nodiscard]] Tensor ahead(const Tensor& direction) const;
  [[nodiscard]] Tensor steps_to_bounds(const Tensor& x, const Tensor& direction) const;

  Tensor lower_, upper_;
  Tensor taped_lower_, taped_upper_;  // undefined unless they take a gradient
};

}  // namespace reel::detail
