// A close look at a point where progress has stopped. It tells a minimum from a bad scaling, a
// saddle, a plateau, a kink and a wrong gradient, whatever the units and the origins of the
// elements.
#pragma once

#include <reel/optim/minimize.h>

#include <string>

#include "minimize/curvature.h"

namespace reel::detail {

/// Measures a move against how far each element has come, or against its size if that is less.
class StepScale {
 public:
  /// Where the start is not known, the size of its largest element stands in for it.
  StepScale(Tensor start, double start_size, double epsilon)
      : start_(std::move(start)), start_size_(start_size), epsilon_(epsilon) {}

  [[nodiscard]] Tensor measures_at(const Tensor& x) const;
  /// The largest share of its measure that an element moves by, on the way to x.
  [[nodiscard]] double size_of(const Tensor& move, const Tensor& x) const;
  /// A rough size of each element, above 0.
  [[nodiscard]] VectorXd lengths_at(const Tensor& x) const;
  /// The elements that have grown to thousands of times their start, the largest first.
  [[nodiscard]] std::vector<int> runaways_at(const Tensor& x) const;

 private:
  [[nodiscard]] Tensor distances_to(const Tensor& x) const;

  Tensor start_;
  double start_size_, epsilon_;
};

/// 0 for each element of x that the objective does not use at all, and else 1.
VectorXd used_elements(const Objective& objective, const Tensor& x);

struct Verdict {
  optim::Status status;  // `running` if there is a lower point
  std::string note = {};
  Sample lower = {};  // with its value and its gradient
  bool is_on_plateau = false;
};

class ConvergenceCheck {
 public:
  ConvergenceCheck(const Objective& objective, const Box& box, const Sample& here,
                   const StepScale& step_scale);

  [[nodiscard]] const Curvature& curvature() const { return curvature_; }
  [[nodiscard]] Tensor newton_step() const { return like(here_.x, curvature_.newton_step); }
  /// Whether that moves no element by more than a share of its measure.
  [[nodiscard]] bool is_step_negligible(double share) const;
  /// The least change of the value that means something.
  double noise();
  /// Whether what Newton's step promises is lost in rounding.
  [[nodiscard]] bool is_at_precision() { return curvature_.gain <= 16 * noise(); }

  /// On a point where Newton's step has nothing to give.
  [[nodiscard]] Verdict of_stationary_point();
  /// On one where it promises what no search finds.
  [[nodiscard]] Verdict of_dead_end();
  /// Along the way of the least curvature, unless that is clearly positive.
  [[nodiscard]] std::optional<Sample> way_off_a_saddle();

 private:
  /// What the value and the slope do from x - way to x + way.
  struct Span {
    double rise, simpson;  // of the value; the same by the slopes
    double before, after;  // the slopes along the way
    double least;          // of the values at the two ends
    [[nodiscard]] double bend() const { return std::abs(after - before); }
  };

  [[nodiscard]] double value_at(const VectorXd& move) const;
  [[nodiscard]] Tensor wobble(const VectorXd& sizes, uint64_t seed) const;
  [[nodiscard]] Span across(const Tensor& way) const;
  [[nodiscard]] bool is_lower(double value) { return value < here_.value - 4 * noise(); }
  [[nodiscard]] bool has_wrong_gradient();
  [[nodiscard]] bool is_at_an_edge() const;
  [[nodiscard]] std::optional<Sample> lowest_along(VectorXd move, double value);
  [[nodiscard]] Verdict on_each_element();
  [[nodiscard]] Verdict on_runaways();
  [[nodiscard]] bool are_silenced_by_bounds(const std::vector<int>& elements) const;
  [[nodiscard]] Verdict on_plateau(const std::vector<int>& all) const;

  const Objective& objective_;
  const Box& box_;
  const Sample& here_;
  StepScale step_scale_;
  HessianProducts hessian_;
  Curvature curvature_;
  VectorXd least_moves_;  // a few units in the last place
  std::optional<double> noise_;
  std::optional<VectorXd> way_down_;  // that the check of the gradient has come across
};

}  // namespace reel::detail
