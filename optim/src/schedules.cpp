#include <reel/factories.h>
#include <reel/internal/observer.h>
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

RateRule stairs(const char* op, int64_t step_size, double gamma) {
  as_count(op, "step_size", step_size);
  require_at_least_zero(op, "gamma", gamma);
  const auto closed = [=](int64_t steps, double first) {
    const int64_t drops = steps / step_size;
    return first * std::pow(gamma, drops);
  };
  const auto recursive = [=](const RateStep& at) {
    return at.steps > 0 && at.steps % step_size == 0 ? at.present * gamma : at.present;
  };
  return {closed, recursive};
}

RateRule wave(int64_t t_max, double eta_min) {
  require_at_least_zero("CosineAnnealingLR", "eta_min", eta_min);
  const double length = as_count("CosineAnnealingLR", "t_max", t_max);
  const auto closed = [=](int64_t steps, double first) {
    return annealed(Annealing::cos, first, eta_min, static_cast<double>(steps) / length);
  };
  const auto height = [=](int64_t steps) {
    return annealed(Annealing::cos, 1, 0, static_cast<double>(steps) / length);
  };
  // The rate's distance from eta_min scales with the wave's height. No scaling leaves a trough, so
  // there it rises by as much as it would alone.
  const auto recursive = [=](const RateStep& at) {
    if (at.steps == 0) return at.present;
    const double before = height(at.steps - 1);
    const double next = before == 0 ? at.present + (at.alone - eta_min)
                                    : eta_min + (at.present - eta_min) * height(at.steps) / before;
    return std::max(next, 0.0);  // from below eta_min, a rising wave leads down
  };
  return {closed, recursive};
}

RateRule ramp(const LinearLROptions& options) {
  require_at_least_zero("LinearLR", "start_factor", options.start_factor);
  require_at_least_zero("LinearLR", "end_factor", options.end_factor);
  const double length = as_count("LinearLR", "total_iters", options.total_iters);
  const auto factor = [=](int64_t steps) {
    const double progress = std::min(static_cast<double>(steps) / length, 1.0);
    return annealed(Annealing::linear, options.start_factor, options.end_factor, progress);
  };
  const auto closed = [=](int64_t steps, double first) { return first * factor(steps); };
  const auto recursive = [=](const RateStep& at) {
    const double before = at.steps == 0 ? 1 : factor(at.steps - 1), now = factor(at.steps);
    if (now == before) return at.present;
    return before == 0 ? at.alone : at.present * now / before;
  };
  return {closed, recursive};
}

RateRule cycle(double max_lr, int64_t total_steps, const OneCycleOptions& options) {
  const char* op = "OneCycleLR";
  require_positive(op, "max_lr", max_lr);
  require_positive(op, "div_factor", options.div_factor);
  require_positive(op, "final_div_factor", options.final_div_factor);
  require_fraction(op, "pct_start", options.pct_start);
  const double last = as_count(op, "total_steps", total_steps) - 1;
  const double peak = options.pct_start * (last + 1) - 1, low = max_lr / options.div_factor;
  const auto closed = [=](int64_t steps, double /*first*/) {
    const double at = std::min(static_cast<double>(steps), last);
    if (at < peak) return annealed(options.anneal_strategy, low, max_lr, at / peak);
    return annealed(options.anneal_strategy, max_lr, low / options.final_div_factor,
                    (at - peak) / (last - peak));
  };
  return {.closed = closed, .first_rate = low};
}

/// One of the schedules of a SequentialLR.
struct Phase {
  int64_t start;
  RateRule rule;
};

const Phase& phase_at(const std::vector<Phase>& phases, int64_t steps) {
  return *std::prev(
      std::ranges::upper_bound(phases.begin() + 1, phases.end(), steps, {}, &Phase::start));
}

/// What a metric has to beat to count as a gain. `sign` is 1 where higher is better, and else -1.
double bar_to_beat(double best, double sign, const PlateauOptions& options) {
  if (std::isinf(best)) return best;
  const double gain = sign * options.threshold;
  if (options.threshold_mode == PlateauOptions::ThresholdMode::abs) return best + gain;
  return best * (best < 0 ? 1 - gain : 1 + gain);  // best + gain |best|
}

}  // namespace

Schedule::Schedule(GradientOptimizer& optimizer, Rate rate)
    : Schedule(RateRule{std::move(rate)}, optimizer) {}

Schedule::Schedule(RateRule rule, GradientOptimizer& optimizer)
    : optimizer_(&optimizer), rule_(std::move(rule)) {
  if (!rule_.closed) fail("Schedule", "the rate function is empty");
  // A warm-up has lowered the rate as soon as it is built. That is no later schedule's first rate.
  const auto& start = optimizer.schedule_start_;
  const double present = optimizer.lr();
  own_rate_ = first_rate_ =
      rule_.first_rate.value_or(start && start->rate == present ? start->first_rate : present);
  move_to(0);
  optimizer.schedule_start_ = {first_rate_, optimizer.lr()};
}

bool Schedule::is_alone() const {
  const double present = optimizer_->lr();
  return present == own_rate_ || present == resumed_rate_;
}

void Schedule::move_to(int64_t steps) {
  const double own = rule_.closed(steps, first_rate_);
  const bool composes = rule_.recursive && !is_alone();
  optimizer_->set_lr(composes ? rule_.recursive({steps, optimizer_->lr(), own}) : own);
  steps_ = steps;
  own_rate_ = own;
  resumed_rate_.reset();
}

void Schedule::step() {
  note_host_state("Schedule::step");
  move_to(steps_ + 1);
}

StateDict Schedule::state_dict() const {
  return {{"steps", scalar(steps_)},
          {"first_rate", scalar(first_rate_)},
          {"rate", scalar(optimizer_->lr())},
          {"alone", scalar(is_alone())}};
}

void Schedule::load_state_dict(const StateDict& state) {
  const auto steps = number_named<int64_t>(state, "steps");
  const double first_rate = number_named(state, "first_rate"),
               own = rule_.closed(steps, first_rate);
  const bool has_rate = state.contains("rate");  // format version 1 has none
  const double rate = has_rate ? number_named(state, "rate") : own;
  const bool was_alone = !has_rate || number_named<bool>(state, "alone");
  require_at_least_zero("load_state_dict", "the rate", rate);
  optimizer_->set_lr(was_alone ? own : rate);
  steps_ = steps;
  first_rate_ = first_rate;
  own_rate_ = own;
  // The optimizer's state may be loaded after this one, and bring the saved rate back.
  resumed_rate_ = was_alone ? std::optional(rate) : std::nullopt;
}

StepLR::StepLR(GradientOptimizer& optimizer, Count step_size, double gamma)
    : Schedule(stairs("StepLR", step_size.checked("StepLR", "step_size"), gamma), optimizer) {}
ExponentialLR::ExponentialLR(GradientOptimizer& optimizer, double gamma)
    : Schedule(stairs("ExponentialLR", 1, gamma), optimizer) {}
CosineAnnealingLR::CosineAnnealingLR(GradientOptimizer& optimizer, Count t_max, double eta_min)
    : Schedule(wave(t_max.checked("CosineAnnealingLR", "t_max"), eta_min), optimizer) {}
LinearLR::LinearLR(GradientOptimizer& optimizer, LinearLROptions options)
    : Schedule(ramp(options), optimizer) {}
OneCycleLR::OneCycleLR(GradientOptimizer& optimizer, double max_lr, Count total_steps,
                       OneCycleOptions options)
    : Schedule(cycle(max_lr, total_steps.checked("OneCycleLR", "total_steps"), options),
               optimizer) {}

SequentialLR::SequentialLR(GradientOptimizer& optimizer, const std::vector<Schedule>& schedules,
                           const std::vector<int64_t>& milestones)
    : Schedule(in_turn(optimizer, schedules, milestones), optimizer) {}

RateRule SequentialLR::in_turn(const GradientOptimizer& optimizer,
                               const std::vector<Schedule>& schedules,
                               const std::vector<int64_t>& milestones) {
  const char* op = "SequentialLR";
  if (schedules.size() != milestones.size() + 1) {
    fail(op, "needs one schedule more than milestones, got ", schedules.size(), " and ",
         milestones.size());
  }
  const double first_rate = schedules.back().first_rate_;
  std::vector<Phase> phases;
  for (size_t k = 0; k < schedules.size(); ++k) {
    const Schedule& schedule = schedules[k];
    if (schedule.optimizer_ != &optimizer) fail(op, "schedule ", k, " is of another optimizer");
    Phase phase{k == 0 ? 0 : milestones[k - 1], schedule.rule_};
    if (k > 0 && phase.start < phases.back().start)
      fail(op, "the milestones must rise from 0, got ", phase.start, " after ",
           phases.back().start);
    // First rates differ only around a OneCycleLR, which sets its own. As in PyTorch, a warm-up
    // then leads to that one, and the other schedules keep theirs.
    const bool is_warm_up = phase.start == 0 && phase.rule.recursive;
    const bool keeps_its_own = schedule.first_rate_ != first_rate && !is_warm_up;
    phase.rule.first_rate = keeps_its_own ? std::optional(schedule.first_rate_) : std::nullopt;
    phases.push_back(std::move(phase));
  }
  const auto closed = [phases](int64_t steps, double first) {
    const auto& [start, rule] = phase_at(phases, steps);
    return rule.closed(steps - start, rule.first_rate.value_or(first));
  };
  const auto recursive = [phases](const RateStep& at) {
    const auto& [start, rule] = phase_at(phases, at.steps);
    if (at.steps == start || !rule.recursive) return at.alone;
    return rule.recursive({at.steps - start, at.present, at.alone});
  };
  return {closed, recursive, first_rate};
}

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
  if (sign * metric > sign * bar_to_beat(best_, sign, options_)) {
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

void ReduceLROnPlateau::step(const Tensor& metric) {
  if (layout_of("ReduceLROnPlateau::step", metric).numel != 1) {
    fail("ReduceLROnPlateau::step", "the metric needs one element, got shape ", metric.shape());
  }
  step(metric.item());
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
