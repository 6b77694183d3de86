// A close look at a point where progress has stopped, with values and gradients alone. It tells a
// minimum from a bad scaling, a kink and a wrong gradient.
#pragma once

#include <string>

#include "minimize/box.h"
#include "minimize/objective.h"

namespace reel::detail {

/// The scale of each element of x: its own size, or for one near 0, a share of the largest. A point
/// that is all near 0 is measured against the size of the start, up to 1.
Tensor scales_of(const Tensor& x, double start_size, double share);

/// Why values and gradients near a point cannot be trusted.
enum class Flaw { none, wrong_gradient, kink };
/// The words for a Result; none for no flaw.
std::string note_on(Flaw flaw);

class Inspection {
 public:
  Inspection(const Objective& objective, const Box& box, const Sample& here, double start_size);

  struct Newton {
    Tensor step;
    double gain;  // the decrease that it promises
  };
  /// By conjugate gradients on differences of gradients.
  [[nodiscard]] Newton newton_step() const;
  [[nodiscard]] Flaw flaw();
  /// Whether the gradient, or a gain of that size, is lost in rounding.
  [[nodiscard]] bool is_at_precision(double gain);

 private:
  [[nodiscard]] Tensor free_part(const Tensor& v) const;
  [[nodiscard]] Tensor wobble(const Tensor& sizes, uint64_t seed) const;
  void measure_noise();

  const Objective& objective_;
  const Box& box_;
  const Sample& here_;
  double start_size_;
  double value_noise_ = -1, gradient_noise_ = 0;
};

}  // namespace reel::detail
