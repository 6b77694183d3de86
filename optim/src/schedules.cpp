#include <reel/detail/observer.h>
#include <reel/factories.h>
#include <reel/optim/schedules.h>

#include <algorithm>
#include <numbers>

#include "settings.h"

namespace reel::optim {
namespace {

using namespace detail;

double as_count(const char* op, const char* name, int64_t steps) {
  require_positive(op, name, static_cast<double>(steps));
  return static_cast<double>(steps);
}

double annealed(Annealing curve, double from, double to, double progress) {
  if (curve == Annealing::linear) return from + (to - from) * progress;
  return to + (from - to) * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

Schedule::Rate stairs(const char* op, int64_t step_size, double gamma) {
  as_count(op, "step_size", step_size);
  require_at_least_zero(op, "gamma", gamma);
  return [=](int64_t steps, double first) {
    const int64_t drops = steps / step_size;
    return first * std::pow(gamma, drops);
  };
}

Schedule::Rate wave(int64_t t_max, double eta_min) {
  require_at_least_zero("CosineAnnealingLR", "eta_min", eta_min);
  return [=, length = as_count("CosineAnnealingLR", "t_max", t_max)](int64_t steps, double first) {
    return annealed(Annealing::cos, first, eta_min, static_cast<double>(steps) / length);
  };
}

Schedule::Rate ramp(const LinearLROptions& options) {
  require_at_least_zero("LinearLR", "start_factor", options.start_factor);
  require_at_least_zero("LinearLR", "end_factor", options.end_factor);
  return [=, length = as_count("LinearLR", "total_iters", options.total_iters)](int64_t steps,
                                                                                double first) {
    const double progress = std::min(static_cast<double>(steps) / length, 1.0);
    return first * annealed(Annealing::linear, options.start_factor, options.end_factor, progress);
  };
}

Schedule::Rate cycle(double max_lr, int64_t total_steps, const OneCycleOptions& options) {
  const char* op = "OneCycleLR";
  require_positive(op, "max_lr", max_lr);
  require_positive(op, "div_factor", options.div_factor);
  require_positive(op, "final_div_factor", options.final_div_factor);
  require_fraction(op, "pct_start", options.pct_start);
  const double last = as_count(op, "total_steps", total_steps) - 1;
  const double peak = options.pct_start * (last + 1) - 1, low = max_lr / options.div_factor;
  return [=](int64_t steps, double /*first*/) {
    const double at = std::min(static_cast<double>(steps), last);
    if (at < peak) return annealed(options.anneal_strategy, low, max_lr, at / peak);
    return annealed(options.anneal_strategy, max_lr, low / options.final_div_factor,
                    (at - peak) / (last - peak));
  };
}

}  // namespace

Schedule::Schedule(GradientOptimizer& optimizer, Rate rate)
    : optimizer_(&optimizer), rate_(std::move(rate)) {
  if (!rate_) fail("Schedule", "the rate function is empty");
  move_to(0, optimizer.lr());
}

void Schedule::move_to(int64_t steps, double first_rate) {
  optimizer_->set_lr(rate_(steps, first_rate));
  steps_ = steps;
  first_rate_ = first_rate;
}

void Schedule::step() {
  note_host_state("Schedule::step");
  move_to(steps_ + 1, first_rate_);
}

StateDict Schedule::state_dict() const {
  return {{"steps", scalar(steps_)}, {"first_rate", scalar(first_rate_)}};
}

void Schedule::load_state_dict(const StateDict& state) {
  move_to(number_named<int64_t>(state, "steps"), number_named(state, "first_rate"));
}

StepLR::StepLR(GradientOptimizer& optimizer, int64_t step_size, double gamma)
    : Schedule(optimizer, stairs("StepLR", step_size, gamma)) {}
ExponentialLR::ExponentialLR(GradientOptimizer& optimizer, double gamma)
    : Schedule(optimizer, stairs("ExponentialLR", 1, gamma)) {}
CosineAnnealingLR::CosineAnnealingLR(GradientOptimizer& optimizer, int64_t t_max, double eta_min)
    : Schedule(optimizer, wave(t_max, eta_min)) {}
LinearLR::LinearLR(GradientOptimizer& optimizer, LinearLROptions options)
    : Schedule(optimizer, ramp(options)) {}
OneCycleLR::OneCycleLR(GradientOptimizer& optimizer, double max_lr, int64_t total_steps,
                       OneCycleOptions options)
    : Schedule(optimizer, cycle(max_lr, total_steps, options)) {}

ReduceLROnPlateau::ReduceLROnPlateau(GradientOptimizer& optimizer, PlateauOptions options)
    : optimizer_(&optimizer),
      options_(options),
      best_(options.mode == PlateauOptions::Mode::min ? HUGE_VAL : -HUGE_VAL) {
  require_fraction("ReduceLROnPlateau", "factor", options.factor);
  require_at_least_zero("ReduceLROnPlateau", "min_lr", options.min_lr);
  require_at_least_zero("ReduceLROnPlateau", "threshold", options.threshold);
}

void ReduceLROnPlateau::step(double metric) {
  note_host_state("ReduceLROnPlateau::step");
  const double sign = options_.mode == PlateauOptions::Mode::min ? -1 : 1;
  const double gain = sign * options_.threshold;
  const bool is_relative = options_.threshold_mode == PlateauOptions::ThresholdMode::rel;
  if (sign * metric > sign * (is_relative ? best_ * (1 + gain) : best_ + gain)) {
    best_ = metric;
    bad_steps_ = 0;
  } else {
    ++bad_steps_;
  }
  if (cooling_ > 0) {
    --cooling_;
    bad_steps_ = 0;
  }
  if (bad_steps_ <= options_.patience) return;
  const double lower = std::max(optimizer_->lr() * options_.factor, options_.min_lr);
  if (optimizer_->lr() - lower > options_.eps) optimizer_->set_lr(lower);
  cooling_ = options_.cooldown;
  bad_steps_ = 0;
}

StateDict ReduceLROnPlateau::state_dict() const {
  return {
      {"best", scalar(best_)}, {"bad_steps", scalar(bad_steps_)}, {"cooling", scalar(cooling_)}};
}

void ReduceLROnPlateau::load_state_dict(const StateDict& state) {
  std::tie(best_, bad_steps_, cooling_) =
      std::tuple(number_named(state, "best"), number_named<int64_t>(state, "bad_steps"),
                 number_named<int64_t>(state, "cooling"));
}

}  // namespace reel::optim
