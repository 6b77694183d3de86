// The public drivers: minimize, Descent and SLS.
#include <reel/internal/variable_state.h>
#include <reel/internal/vectors.h>
#include <reel/optim/minimize.h>

#include <cfloat>
#include <ostream>

#include "constrained/interior_point.h"
#include "minimize/driver.h"
#include "minimize/implicit.h"
#include "minimize/trials.h"
#include "settings.h"

namespace reel::optim {
namespace {

using namespace detail;

/// A start on a bound from which the function falls infinitely fast, as x log x does, moves just
/// inside.
Sample first_sample(const Objective& objective, const Box& box, const Tensor& x0) {
  Sample start = objective.complete(box.clamped(x0));
  box.hold_steep_elements(start);
  if (box.is_open() || !any(isinf(start.gradient))) return start;
  const Tensor nudges = std::sqrt(objective.epsilon()) * where(start.x == 0, 1, abs(start.x));
  return objective.complete(
      box.clamped(start.x - where(isinf(start.gradient), sign(start.gradient) * nudges, 0)));
}

/// One way down from the start.
struct Run {
  /// Until it ends, or with `may_pause` until another run may do better.
  void go_on(const Objective& objective, const Box& box, int limit, bool may_pause) {
    while (status == Status::running && !(may_pause && driver.may_do_better(status))) {
      status = driver.iterate(objective, box, here, steps() < limit);
      // A user's search may go uphill. Within rounding, the later point has the better gradient.
      if (here.value <= best.value + 16 * objective.noise(best.value) ||
          status == Status::converged)
        best = here;
    }
  }
  [[nodiscard]] int steps() const { return driver.index() + driver.other_steps; }

  Driver driver;
  Sample here, best = here;
  Status status = Status::running;
};

Run better_of_two_runs(const Objective& objective, const Box& box, Driver driver,
                       const Sample& start, int limit) {
  Run first{std::move(driver), start};
  first.go_on(objective, box, limit, true);
  if (!first.driver.may_do_better(first.status)) return first;
  Run second{first.driver.in_other_units(), start};
  second.driver.other_steps = first.driver.index();
  second.go_on(objective, box, limit, true);
  first.driver.other_steps = second.driver.index();
  if (second.status == Status::stopped || second.status == Status::max_iterations)
    first.status = second.status;
  Run& better = second.best.value < first.best.value ? second : first;
  better.go_on(objective, box, limit, false);
  return std::move(better);
}

Result run(const Objective& objective, const Tensor& x0, MinimizeOptions options) {
  require_floating(objective.op(), x0);
  if (options.equalities || options.inequalities) return interior_point(objective, x0, options);
  const int limit = options.max_iterations;
  const bool is_differentiable = options.differentiable;
  Driver first(objective.op(), std::move(options));
  const Box box = first.box_for(x0);
  const Sample start = first_sample(objective, box, x0.detach());
  first.start_from(start.x);
  const auto [driver, last, best, status] =
      better_of_two_runs(objective, box, std::move(first), start, limit);
  const bool is_taped = is_differentiable && status != Status::not_finite;
  const Tensor x = is_taped
                       ? differentiable_solution(objective, box, best, driver.step_scale(objective))
                       : best.x;
  if (!objective.variables().empty()) unpack(best.x, objective.variables());
  commit(best.effects);
  return {x,
          best.true_gradient.defined() ? best.true_gradient : best.gradient,
          best.value,
          status,
          driver.index() + driver.other_steps,
          objective.evaluations(),
          objective.gradient_evaluations(),
          driver.note()};
}

Tensor sizes_of(const std::vector<Variable>& variables) {
  return tensor(variables | std::views::transform(&Variable::numel));
}

}  // namespace

std::ostream& operator<<(std::ostream& out, Status status) {
  constexpr const char* names[] = {"running",     "converged",   "max_iterations",
                                   "no_progress", "not_descent", "not_finite",
                                   "unbounded",   "stopped",     "infeasible"};
  return out << names[static_cast<size_t>(status)];
}

std::ostream& operator<<(std::ostream& out, const Result& result) {
  out << result.status << ": value " << result.value << " after " << result.iterations
      << " iterations, " << result.evaluations << " evaluations and " << result.gradient_evaluations
      << " gradients";
  if (result.violation != 0) out << "; violation " << result.violation;
  return result.note.empty() ? out : out << "; " << result.note;
}

Result minimize(const Function& objective, const Tensor& x0, MinimizeOptions options) {
  return run(Objective("minimize", objective), x0, std::move(options));
}

Result minimize(const Closure& loss, const std::vector<Variable>& variables,
                MinimizeOptions options) {
  const Objective objective("minimize", loss, variables);
  objective.check_next_loss(false);
  return run(objective, pack(objective.variables()), std::move(options));
}

Descent::Descent(std::vector<Variable> parameters, MinimizeOptions options)
    : Optimizer(std::move(parameters)), driver_(std::make_shared<Driver>("Descent", options)) {
  if (options.equalities || options.inequalities)
    fail("Descent", "takes no equalities or inequalities; use minimize");
}

Tensor Descent::step(const Closure& loss) {
  const Objective objective("Descent", loss, parameters());
  if (begin_step("Descent")) objective.check_next_loss(true);
  auto driver = std::make_shared<Driver>(*driver_);
  const Tensor x = pack(objective.variables());
  const Box box = driver->box_for(x);
  const Sample origin = objective.complete(box.clamped(x));
  if (!has_checked_loss_) note_checked_loss();
  Sample here = origin;
  const Status status = driver->iterate(objective, box, here);
  if (status != Status::not_finite) unpack(here.x, objective.variables());
  commit(origin.effects);
  driver_ = std::move(driver);
  status_ = status;
  return origin.output;
}

StateDict Descent::state_dict() const {
  StateDict state = driver_->state_dict();
  state.emplace("sizes", sizes_of(parameters()));
  return state;
}

void Descent::load_state_dict(const StateDict& state) {
  if (!equal(entry_named(state, "sizes").to(cpu), sizes_of(parameters()))) {
    fail("load_state_dict", "the state is for variables of other sizes");
  }
  StateDict rest = state;
  rest.erase("sizes");
  auto driver = std::make_shared<Driver>(*driver_);
  driver->load_state_dict(rest, sum(sizes_of(trainable(parameters()))).item<int64_t>());
  driver_ = std::move(driver);
  status_ = Status::running;
}

SLS::SLS(std::vector<Variable> parameters, SLSOptions options)
    : Optimizer(std::move(parameters)),
      options_(options),
      step_size_(add_state("step_size", scalar(options.first_step))) {
  require_positive("SLS", "batches_per_epoch", options.batches_per_epoch);
  require_positive("SLS", "first_step", options.first_step);
  require_fraction("SLS", "c1", options.c1);
  require_fraction("SLS", "shrink", options.shrink);
}

// Where the authors' search gives up after 100 trials and takes a step of 1e-6 unchecked, this one
// stays put. The next batch goes on from the size that it reached, unless values had stopped
// changing: rounding says nothing about the right size.
Tensor SLS::step(const Closure& loss) {
  const Objective objective("SLS", loss, parameters());
  if (begin_step("SLS")) objective.check_next_loss(true);
  Sample origin = objective.evaluate(pack(objective.variables()));
  if (!has_checked_loss_) note_checked_loss();
  objective.differentiate(origin);
  const auto [value, squares] =
      read_together(origin.output, inner(origin.gradient, origin.gradient));
  origin.value = value;
  const double grown =
      std::min(step_size() * std::exp2(1.0 / options_.batches_per_epoch), double{FLT_MAX});
  double step = std::isfinite(value + squares) && squares > 0 ? grown : 0;
  Trials trials(objective, origin, -squares, -origin.gradient, HUGE_VAL);
  bool was_unchanged = false;
  Tensor accepted;
  for (int tries = 0; step > 0 && tries < 100; ++tries, step *= options_.shrink) {
    const double fall = value - trials.point(step, false).value;
    const bool is_unchanged = std::abs(fall) <= trials.noise;
    if (std::exchange(was_unchanged, is_unchanged) && is_unchanged) {
      step = tries == 1 ? grown : 0;  // too small to show from the start: then it must grow
      break;
    }
    if (fall < options_.c1 * step * squares) continue;
    accepted = trials.sample(step).x;
    break;
  }
  Tensor next_size = step > 0 ? scalar(step) : step_size_.value();
  if (accepted.defined()) unpack(accepted, objective.variables());
  VariableState::of(step_size_).value.write(std::move(next_size));  // which cannot fail
  commit(origin.effects);
  return origin.output;
}

}  // namespace reel::optim
