#include <reel/internal/checks.h>
#include <reel/internal/vectors.h>

#include <algorithm>

#include "minimize/trials.h"

namespace reel {
namespace detail {
namespace {

optim::Point checked(double step, double value, double slope) {
  if (std::isfinite(value) && std::isfinite(slope)) return {step, value, slope};
  return {step, HUGE_VAL, NAN};
}

std::shared_ptr<Trials> trials_of(const Function& f, const Tensor& x, const Tensor& direction,
                                  double max_step, const optim::Point* known = nullptr) {
  require_floating("Line", x);
  require_shape("Line", "the direction", direction, x.shape());
  if (!(max_step >= 0)) fail("Line", "max_step must be at least 0, got ", max_step);
  const Objective objective("Line", f);
  const Tensor way = join_device(direction.detach(), x.device()).to(x.dtype());
  if (known) {
    objective.note_precision(x.dtype());
    return std::make_shared<Trials>(objective, Sample{.x = x.detach(), .value = known->value},
                                    known->slope, way, max_step);
  }
  Sample origin = objective.evaluate(x);
  objective.differentiate(origin);
  const auto [value, slope] = read_together(origin.output, inner(origin.gradient, way));
  origin.value = value;
  return std::make_shared<Trials>(objective, origin, slope, way, max_step);
}

}  // namespace

Trials::Trials(Objective objective, const Sample& origin, double slope, Tensor direction,
               double max_step, Box box)
    : origin(checked(0, origin.value, slope)),
      max_step(max_step),
      noise(objective.noise(origin.value)),
      objective_(std::move(objective)),
      x_(origin.x),
      direction_(std::move(direction)),
      box_(std::move(box)),
      known_{{this->origin, true}} {}

Sample& Trials::sample(double step) {
  const auto found = std::ranges::find(kept_, step, [](const auto& each) { return each.first; });
  if (found != kept_.end()) return found->second;
  kept_.reserve(3);
  if (kept_.size() == 3)
    kept_.erase(kept_.begin() + (kept_[0].second.value < kept_[1].second.value ? 1 : 0));
  return kept_.emplace_back(step, objective_.evaluate(box_.moved(x_, direction_, step))).second;
}

optim::Point Trials::point(double step, bool with_slope) {
  if (std::isnan(step)) fail("Line", "the step is NaN");
  const auto found =
      std::ranges::find(known_, step, [](const Known& each) { return each.point.step; });
  if (found != known_.end() && (found->has_slope || !with_slope)) return found->point;
  evaluations += found == known_.end() ? 1 : 0;
  Sample& trial = sample(step);
  optim::Point result;
  if (with_slope) {
    objective_.differentiate(trial);
    box_.hold_steep_elements(trial);
    const auto [value, slope] = read_together(trial.output, inner(trial.gradient, direction_));
    result = checked(step, value, slope);
  } else {
    result = checked(step, trial.output.item(), 0);
  }
  trial.value = result.value;
  went_too_far = went_too_far || std::isinf(result.value);
  (found == known_.end() ? known_.emplace_back() : *found) = {
      result, with_slope || std::isinf(result.value)};
  return result;
}

}  // namespace detail

namespace optim {

Line::Line(const Function& f, const Tensor& x, const Tensor& direction, double max_step)
    : trials_(detail::trials_of(f, x, direction, max_step)) {}

Line::Line(const Function& f, const Tensor& x, const Tensor& direction, Point origin)
    : trials_(detail::trials_of(f, x, direction, HUGE_VAL, &origin)) {}

Point Line::origin() const { return trials_->origin; }
double Line::max_step() const { return trials_->max_step; }
double Line::noise() const { return trials_->noise; }
double Line::value(double step) { return trials_->point(step, false).value; }
Point Line::point(double step) { return trials_->point(step, true); }
int Line::evaluations() const { return trials_->evaluations; }

}  // namespace optim
}  // namespace reel
