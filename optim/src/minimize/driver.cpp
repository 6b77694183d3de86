#include "minimize/driver.h"

#include <reel/internal/vectors.h>

#include <cfloat>

#include "minimize/convergence.h"
#include "minimize/trials.h"
#include "settings.h"

namespace reel::detail {
namespace {

using optim::Status;

constexpr double most_idle_steps = 5, most_blind_steps = 3, most_tiny_steps = 16;
constexpr double edge_allowance =
    1e4;  // a step beside values that are not finite is negligible so much sooner
constexpr double runaway = 1e20;  // times the size of the start
/// A Newton step is negligible up to so many times the tolerance for a move.
constexpr double newton_allowance = 16;
/// The step is halved so often while the gradient at the point that a search has found is not
/// finite.
constexpr int most_retreats = 20;
/// A step that does not lower the value still counts if it shrinks the gradient to this share.
constexpr double gradient_progress = 0.9;
/// A move below this share of the tolerance, beside the largest element, is tiny.
constexpr double tiny_share = 1e-3;
/// A Newton step is worth taking if it gains this share of what it has promised.
constexpr double useful_gain = 0.1;
/// A scaled Hessian with an eigenvalue below this shows a saddle, and no mere rounding.
constexpr double saddle_curvature = -0.01;
/// Beyond these sizes, squares and sums would soon overflow.
constexpr double huge_f32 = 1e30, huge_f64 = 1e240;

/// A move of x that is negligible, relative to its scales.
double tolerance_of(const Objective& objective) { return std::sqrt(objective.epsilon()) / 16; }

/// The same point, for x = units * z.
optim::Iterate in_units(optim::Iterate at, const Tensor& units) {
  at.x /= units;
  at.gradient *= units;
  if (at.displacement.defined()) {
    at.displacement /= units;
    at.gradient_change *= units;
  }
  at.hvp = [units, hvp = std::move(at.hvp)](const Tensor& v) { return units * hvp(units * v); };
  return at;
}

}  // namespace

Driver::Driver(const char* op, optim::MinimizeOptions options)
    : op_(op),
      options_(std::move(options)),
      search_(options_.line_search.value_or(options_.direction.default_search())) {
  require_at_least_zero(op, "max_iterations", options_.max_iterations);
  require_at_least_zero(op, "gradient_tolerance", options_.gradient_tolerance.value_or(0));
}

StepScale Driver::step_scale(const Objective& objective) const {
  return {start_, numbers_.start_size, objective.epsilon()};
}

optim::Iterate Driver::iterate_at(const Problem& problem) const {
  const auto& [objective, box, here] = problem;
  optim::Iterate at{index() + other_steps,
                    objective.evaluations(),
                    here.x,
                    box.free_part(here.gradient, here.x, here.gradient),
                    displacement_,
                    box.free_part(gradient_change_, here.x, here.gradient),
                    here.value,
                    numbers_.last_step,
                    hvp_of(objective, box, here)};
  if (box.is_open()) return at;
  at.hvp = [box, x = here.x, g = here.gradient, whole = std::move(at.hvp)](const Tensor& v) {
    return box.free_part(whole(box.free_part(v, x, g)), x, g);
  };
  return at;
}

std::optional<Driver::Move> Driver::move_to(const Problem& problem, Sample& to, double step,
                                            bool went_too_far) const {
  const auto& [objective, box, here] = problem;
  Tensor displacement = to.x;
  add_scaled(displacement, -1, here.x);
  const auto [gradient_size, size, distance] = read_together(
      largest(box.free_part(to.gradient, to.x, to.gradient)), largest(to.x), largest(displacement));
  if (!std::isfinite(gradient_size + size)) return {};
  double relative_size = distance / (size + numbers_.start_size + 1);  // no measure is longer
  if (relative_size <= (went_too_far ? edge_allowance : newton_allowance) * tolerance_of(objective))
    relative_size = step_scale(objective).size_of(displacement, to.x);
  if (distance == 0) displacement = {};
  return Move{to,   std::move(displacement), step,  distance,    gradient_size,
              size, relative_size,           false, went_too_far};
}

std::optional<Driver::Move> Driver::search(const Problem& problem, Tensor way, double first_step,
                                           bool& descends) {
  const auto& [objective, box, here] = problem;
  if (!box.is_open()) way = box.unblocked(box.unblocked(way, here.x, -here.gradient), here.x, way);
  auto [slope, length, x_size] =
      read_together(inner(here.gradient, way), length_of(way), largest(here.x));
  descends = slope < 0 && std::isfinite(slope + length);
  if (!descends) return {};
  if (!(first_step > 0) || std::isinf(first_step)) {
    const double unit = std::max(1.0, std::sqrt(objective.epsilon()) * x_size) / length;
    first_step = std::min(displacement_.defined() ? 2 * numbers_.last_step : unit, DBL_MAX);
    if (units_.defined()) first_step = 1;  // Newton's, by the diagonal
  }
  if (box.max_step(here.x, way) < first_step) {
    // Aimed at the projection of the first trial, one step can reach many bounds.
    const Tensor bent = (box.moved(here.x, way, first_step) - here.x) / first_step;
    if (const double bent_slope = inner(here.gradient, bent).item(); bent_slope < 0) {
      way = bent;
      slope = bent_slope;
    }
  }
  const auto trials = std::allocate_shared<Trials>(PooledAllocator<Trials>(), objective, here,
                                                   slope, way, box.max_step(here.x, way), box);
  optim::Line line(trials);
  double step = std::min(search_(line, std::min(first_step, line.max_step())), line.max_step());
  // A search that reads values alone cannot see a gradient that is not finite.
  for (int tries = 0; step > 0 && tries < most_retreats; ++tries, step /= 2) {
    if (std::isinf(line.point(step).value)) continue;
    Sample& to = trials->sample(step);
    objective.differentiate(to);
    box.hold_steep_elements(to);
    to.value = line.value(step);
    std::optional<Move> move = move_to(problem, to, step, trials->went_too_far);
    if (!move || (tries > 0 && to.value > here.value)) continue;
    if (!move->displacement.defined()) break;
    move->reaches_bound = step == line.max_step();
    return move;
  }
  return {};
}

Tensor Driver::direction_at(const Problem& problem) {
  const Tensor& x = problem.here.x;
  Tensor way = options_.direction(units_.defined() ? in_units(iterate_at(problem), units_)
                                                   : iterate_at(problem));
  if (!is_plain_array(way) || !same_layout(layout_of(way), layout_of(x))) {
    require_shape(op_, "the direction", way, x.shape());
    way = join_device(way.detach(), x.device()).to(x.dtype());
  }
  return units_.defined() ? way * units_ : way;
}

std::optional<Driver::Move> Driver::follow_direction(const Problem& problem, bool& descends) {
  Tensor way = direction_at(problem);
  return search(problem, std::move(way), options_.direction.first_step(), descends);
}

Status Driver::accept(const Problem& problem, Move move) {
  Sample& here = problem.here;
  const bool falls = std::abs(here.value - move.to.value) > problem.objective.noise(here.value);
  if (falls) numbers_.blind_steps = 0;
  if (falls || move.gradient_size < gradient_progress * numbers_.least_gradient) {
    numbers_.least_gradient = move.gradient_size;
    numbers_.idle_steps = 0;
  } else {
    ++numbers_.idle_steps;
  }
  const bool is_negligible = move.relative_size <= tolerance_of(problem.objective) *
                                                       (move.went_too_far ? edge_allowance : 1) &&
                             !move.reaches_bound;
  // Beside the largest element alone, which says little unless the value hardly falls either.
  const double epsilon = problem.objective.epsilon();
  const bool is_tiny =
      move.distance <= tiny_share * tolerance_of(problem.objective) * move.x_size &&
      here.value - move.to.value <=
          epsilon * std::sqrt(epsilon) * (numbers_.start_value - here.value);
  if (is_negligible || (is_tiny && !move.reaches_bound)) numbers_.idle_steps = most_idle_steps;
  numbers_.tiny_steps =
      is_negligible ? numbers_.tiny_steps + (move.went_too_far ? most_tiny_steps / 2 : 1) : 0;
  displacement_ = std::move(move.displacement);
  gradient_change_ = move.to.gradient;
  add_scaled(gradient_change_, -1, here.gradient);
  numbers_.last_step = move.step;
  ++numbers_.index;
  here = std::move(move.to);
  // A far minimum is no runaway: there, the value has not fallen by more than it was.
  const double huge = here.x.dtype() == f32 || here.output.dtype() == f32 ? huge_f32 : huge_f64;
  const bool has_sunk = numbers_.start_value - here.value > std::abs(numbers_.start_value);
  const bool is_far = move.x_size > runaway * (1 + numbers_.start_size) && !problem.box.is_closed();
  if ((is_far && (has_sunk || move.x_size > huge)) ||
      (here.value < -huge && numbers_.start_value > -huge))
    return Status::unbounded;
  return options_.callback && !options_.callback(iterate_at(problem)) ? Status::stopped
                                                                      : Status::running;
}

Status Driver::follow(const Problem& problem, Verdict verdict, bool may_move) {
  note_ = std::move(verdict.note);
  is_on_plateau_ = verdict.is_on_plateau;
  if (verdict.status != Status::running) return verdict.status;
  if (!may_move) return Status::max_iterations;
  std::optional<Move> move = move_to(problem, verdict.lower, 1, false);
  if (!move || !move->displacement.defined()) return Status::no_progress;
  options_.direction.reset();
  return accept(problem, std::move(*move));
}

// Small steps do not show a minimum: a badly scaled problem makes them too. So Newton's step
// decides, and where it promises more, it is taken.
Status Driver::inspect(const Problem& problem, bool may_move) {
  const auto& [objective, box, here] = problem;
  ConvergenceCheck check(objective, box, here, step_scale(objective));
  const Tensor step = check.newton_step();
  const double gain = check.curvature().gain,
               negligible = newton_allowance * tolerance_of(objective);
  const double span = std::abs(here.value) + std::abs(numbers_.start_value - here.value);
  const bool is_close = check.is_step_negligible(negligible) && gain <= objective.epsilon() * span;
  const bool has_crawled = numbers_.tiny_steps >= most_tiny_steps;
  if (has_crawled) numbers_.tiny_steps = 0;
  bool descends = false;
  const bool searches = may_move && !has_crawled && (!is_close || options_.gradient_tolerance);
  if (auto move = searches ? search(problem, step, 1, descends) : std::nullopt) {
    const double fall = here.value - move->to.value;
    const bool is_large = move->relative_size > negligible;
    // If the decrease is within rounding noise, accept at most three such steps.
    const bool is_useful = fall > objective.noise(here.value)
                               ? is_large || fall > useful_gain * gain
                               : move->gradient_size < numbers_.least_gradient / 2 ||
                                     (is_large && numbers_.blind_steps++ < most_blind_steps);
    if (is_useful || move->reaches_bound) {
      if (may_rescale()) adopt_if_better(like(here.x, check.curvature().units));
      return accept(problem, std::move(*move));
    }
  }
  const bool is_stationary = is_close || check.is_at_precision();
  return follow(problem, is_stationary ? check.of_stationary_point() : check.of_dead_end(), true);
}

Status Driver::iterate(const Objective& objective, const Box& box, Sample& here, bool may_move) {
  const Problem problem{objective, box, here};
  note_.clear();
  box.hold_steep_elements(here);
  const auto [gradient_size, x_size] =
      read_together(largest(box.free_part(here.gradient, here.x, here.gradient)), largest(here.x));
  if (!std::isfinite(here.value) || !std::isfinite(gradient_size + x_size))
    return Status::not_finite;
  if (displacement_.defined() && displacement_.shape() != here.x.shape()) {  // some were frozen
    displacement_ = gradient_change_ = Tensor();
    options_.direction.reset();
  }
  for (Tensor* kept : {&displacement_, &gradient_change_}) {
    if (kept->defined()) *kept = kept->to(here.x.device()).to(here.x.dtype());
  }
  if (index() == 0)
    numbers_ = {.start_value = here.value, .start_size = x_size, .least_gradient = gradient_size};
  if (gradient_size <= options_.gradient_tolerance.value_or(0)) {
    // Among many elements, some curvature is negative nearly anywhere, and the tolerance must do.
    const bool is_exact = gradient_size == 0 && !options_.gradient_tolerance;
    if (!is_exact && here.x.numel() > most_dense_elements) return Status::converged;
    ConvergenceCheck check(objective, box, here, step_scale(objective));
    if (gradient_size == 0) return follow(problem, check.of_stationary_point(), may_move);
    std::optional<Sample> lower;
    if (check.curvature().least_eigenvalue < saddle_curvature) lower = check.way_off_a_saddle();
    return lower ? follow(problem, {Status::running, {}, std::move(*lower)}, may_move)
                 : Status::converged;
  }
  if (!may_move) return Status::max_iterations;
  if (may_rescale() && here.x.numel() > most_dense_elements) check_many_units(problem);
  if (may_rescale() && here.x.numel() <= most_dense_elements) {
    if (index() == 0) check_first_units(problem);
    if (std::optional<Move> move = outrun_direction(problem))
      return accept(problem, std::move(*move));
  }

  if (numbers_.idle_steps >= most_idle_steps) {
    // The direction still sees this point, and the convergence check's verdict is for this step
    // alone.
    static_cast<void>(direction_at(problem));
    numbers_.idle_steps = 0;
    displacement_ = gradient_change_ = Tensor();
    return inspect(problem, true);
  }
  bool descends = false;
  std::optional<Move> move = follow_direction(problem, descends);
  const bool had_memory = displacement_.defined();
  if (!move) displacement_ = gradient_change_ = Tensor();
  if (!move && had_memory && options_.direction.reset()) {
    search_.reset();
    move = follow_direction(problem, descends);
  }
  if (move) return accept(problem, std::move(*move));
  const Status status = inspect(problem, descends);
  return status == Status::no_progress && !descends ? Status::not_descent : status;
}

const std::pair<const char*, double Driver::Numbers::*> Driver::saved_numbers[] = {
    {"index", &Numbers::index},
    {"last_step", &Numbers::last_step},
    {"start_value", &Numbers::start_value},
    {"start_size", &Numbers::start_size},
    {"least_gradient", &Numbers::least_gradient},
    {"idle_steps", &Numbers::idle_steps},
    {"blind_steps", &Numbers::blind_steps},
    {"creep", &Numbers::tiny_steps}};

StateDict Driver::state_dict() const {
  StateDict state = with_prefix("direction.", options_.direction.state_dict());
  state.merge(with_prefix("search.", search_.state_dict()));
  for (const auto& [name, member] : saved_numbers) state.emplace(name, scalar(numbers_.*member));
  if (displacement_.defined())
    state.insert({{"displacement", displacement_}, {"gradient_change", gradient_change_}});
  return state;
}

void Driver::load_state_dict(const StateDict& state, int64_t variables) {
  for (const auto& [name, member] : saved_numbers) numbers_.*member = number_named(state, name);
  if (number_named<int>(state, "index") < 0) fail("load_state_dict", "\"index\" is negative");
  displacement_ = gradient_change_ = Tensor();
  if (state.contains("displacement")) {
    displacement_ = entry_named(state, "displacement");
    gradient_change_ = entry_named(state, "gradient_change");
    require_shape("load_state_dict", "\"displacement\"", displacement_, {variables});
    require_shape("load_state_dict", "\"gradient_change\"", gradient_change_, {variables});
  }
  options_.direction.load_state_dict(without_prefix("direction.", state));
  search_.load_state_dict(without_prefix("search.", state));
  const StateDict loaded = state_dict();
  for (const auto& [name, value] : state) {
    if (!loaded.contains(name))
      fail("load_state_dict", "the optimizer has no \"", name, "\"; the state is of another kind");
  }
}

}  // namespace reel::detail
