#include "minimize/driver.h"

#include <cfloat>

#include "minimize/inspection.h"
#include "minimize/trials.h"
#include "settings.h"
#include "vectors.h"

namespace reel::detail {
namespace {

using optim::Status;

constexpr double most_idle_steps = 5, most_blind_steps = 3, most_tiny_steps = 16;
constexpr double runaway = 1e20;  // times the size of the start

/// A move of x that is negligible, relative to its scales.
double tolerance_of(const Objective& objective) { return std::sqrt(objective.epsilon()) / 16; }

Tensor relative_size(const Tensor& move, const Tensor& x, double start_size) {
  return largest(move / scales_of(x, start_size, 1e-3));
}

}  // namespace

Driver::Driver(const char* op, optim::MinimizeOptions options)
    : op_(op),
      options_(std::move(options)),
      search_(options_.line_search.value_or(options_.direction.default_search())) {
  require_at_least_zero(op, "max_iterations", options_.max_iterations);
  require_at_least_zero(op, "gradient_tolerance", options_.gradient_tolerance.value_or(0));
}

optim::Iterate Driver::iterate_at(const Problem& problem) const {
  const auto& [objective, box, here] = problem;
  const auto free_part = [box, x = here.x,
                          push = box.is_open() ? Tensor() : -here.gradient](const Tensor& v) {
    return v.defined() ? box.unblocked(v, x, push) : v;
  };
  const auto hvp = [=, whole = objective.hvp_at(here.x)](const Tensor& v) {
    return free_part(whole(free_part(v)));
  };
  return {index(),
          objective.evaluations(),
          here.x,
          free_part(here.gradient),
          displacement_,
          free_part(gradient_change_),
          here.value,
          numbers_.last_step,
          hvp};
}

std::optional<Driver::Move> Driver::search(const Problem& problem, Tensor way, double first_step,
                                           bool& descends) {
  const auto& [objective, box, here] = problem;
  if (!box.is_open()) way = box.unblocked(box.unblocked(way, here.x, -here.gradient), here.x, way);
  auto [slope, length, x_size] =
      read_together(inner(here.gradient, way), vector_norm(way), largest(here.x));
  descends = slope < 0 && std::isfinite(slope + length);
  if (!descends) return {};
  if (!(first_step > 0) || std::isinf(first_step)) {
    const double unit = std::max(1.0, std::sqrt(objective.epsilon()) * x_size) / length;
    first_step = std::min(displacement_.defined() ? 2 * numbers_.last_step : unit, DBL_MAX);
  }
  if (box.max_step(here.x, way) < first_step) {
    // Aimed at the projection of the first trial, one step can reach many bounds.
    const Tensor bent = (box.moved(here.x, way, first_step) - here.x) / first_step;
    if (const double bent_slope = inner(here.gradient, bent).item(); bent_slope < 0) {
      way = bent;
      slope = bent_slope;
    }
  }
  const auto trials =
      std::make_shared<Trials>(objective, here, slope, way, box.max_step(here.x, way), box);
  optim::Line line(trials);
  double step = std::min(search_(line, std::min(first_step, line.max_step())), line.max_step());
  // A search that reads values alone cannot see a gradient that is not finite.
  for (int tries = 0; step > 0 && tries < 20; ++tries, step /= 2) {
    if (std::isinf(line.point(step).value)) continue;
    Sample& to = trials->sample(step);
    objective.differentiate(to);
    to.value = line.value(step);
    const auto [gradient_size, size, moved] = read_together(
        largest(box.is_open() ? to.gradient : box.unblocked(to.gradient, to.x, -to.gradient)),
        largest(to.x), relative_size(to.x - here.x, to.x, numbers_.start_size));
    if (!std::isfinite(gradient_size + size) || (tries > 0 && to.value > here.value)) continue;
    if (moved == 0) break;
    return Move{std::move(to),       step, gradient_size, size, moved, step == line.max_step(),
                trials->went_too_far};
  }
  return {};
}

std::optional<Driver::Move> Driver::follow_direction(const Problem& problem, bool& descends) {
  const Tensor way = options_.direction(iterate_at(problem));
  require_shape(op_, "the direction", way, problem.here.x.shape());
  return search(problem,
                join_device(way.detach(), problem.here.x.device()).to(problem.here.x.dtype()),
                options_.direction.first_step(), descends);
}

Status Driver::accept(const Problem& problem, Move move) {
  Sample& here = problem.here;
  const bool falls = std::abs(here.value - move.to.value) > problem.objective.noise(here.value);
  if (falls) numbers_.blind_steps = 0;
  if (falls || move.gradient_size < 0.9 * numbers_.least_gradient) {
    numbers_.least_gradient = move.gradient_size;
    numbers_.idle_steps = 0;
  } else {
    ++numbers_.idle_steps;
  }
  const bool is_negligible =
      move.relative_size <= tolerance_of(problem.objective) && !move.reaches_bound;
  if (is_negligible) numbers_.idle_steps = most_idle_steps;
  numbers_.tiny_steps =
      is_negligible ? numbers_.tiny_steps + (move.went_too_far ? most_tiny_steps / 2 : 1) : 0;
  displacement_ = move.to.x - here.x;
  gradient_change_ = move.to.gradient - here.gradient;
  numbers_.last_step = move.step;
  ++numbers_.index;
  here = std::move(move.to);
  const double lowest = -std::pow(here.output.dtype() == f32 ? FLT_MAX : DBL_MAX, 0.8);
  if (move.x_size > runaway * (1 + numbers_.start_size) ||
      (here.value < lowest && numbers_.start_value > lowest)) {
    return Status::unbounded;
  }
  return options_.callback && !options_.callback(iterate_at(problem)) ? Status::stopped
                                                                      : Status::running;
}

// Small steps do not show a minimum: a badly scaled problem makes them too. So Newton's step
// decides, and where it promises more, it is taken.
Status Driver::inspect(const Problem& problem, bool may_move) {
  const auto& [objective, box, here] = problem;
  Inspection inspection(objective, box, here, numbers_.start_size);
  const Flaw flaw = inspection.flaw();
  note_ = note_on(flaw);
  if (flaw == Flaw::wrong_gradient) return Status::no_progress;
  const bool is_smooth = flaw == Flaw::none;
  const auto [step, gain] = inspection.newton_step();
  const double negligible = 16 * tolerance_of(objective);
  const double span = std::abs(here.value) + std::abs(numbers_.start_value - here.value);
  const bool is_close = relative_size(step, here.x, numbers_.start_size).item() <= negligible &&
                        gain <= objective.epsilon() * span;
  if (is_close && is_smooth && !options_.gradient_tolerance) return Status::converged;
  if (numbers_.tiny_steps >= most_tiny_steps) {
    numbers_.tiny_steps = 0;
    if (is_smooth) note_ = "only negligible steps succeed, as at the edge of the function's domain";
    if (!is_smooth || !inspection.is_at_precision(gain)) return Status::no_progress;
    note_.clear();
    return Status::converged;
  }
  bool descends = false;
  if (auto move = may_move ? search(problem, step, 1, descends) : std::nullopt) {
    const bool falls = here.value - move->to.value > objective.noise(here.value);
    const bool is_large = move->relative_size > negligible;
    // Slopes alone may vouch for a few steps; more would only wander on a flat floor.
    const bool is_useful =
        falls ? is_smooth || is_large
              : is_smooth && (move->gradient_size < numbers_.least_gradient / 2 ||
                              (is_large && numbers_.blind_steps++ < most_blind_steps));
    if (is_useful || move->reaches_bound) {
      note_.clear();
      return accept(problem, std::move(*move));
    }
  }
  return is_smooth && (is_close || inspection.is_at_precision(gain)) ? Status::converged
                                                                     : Status::no_progress;
}

Status Driver::iterate(const Objective& objective, const Box& box, Sample& here, bool may_move) {
  const Problem problem{objective, box, here};
  note_.clear();
  const Tensor gradient =
      box.is_open() ? here.gradient : box.unblocked(here.gradient, here.x, -here.gradient);
  const auto [gradient_size, x_size] = read_together(largest(gradient), largest(here.x));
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
    // A wrong gradient has zeros too. A start that is one already is taken on trust.
    const bool is_trusted = here.is_taped && (index() == 0 || options_.gradient_tolerance);
    if (is_trusted ||
        Inspection(objective, box, here, numbers_.start_size).flaw() != Flaw::wrong_gradient) {
      return Status::converged;
    }
    note_ = note_on(Flaw::wrong_gradient);
    return Status::no_progress;
  }
  if (!may_move) return Status::max_iterations;

  if (numbers_.idle_steps >= most_idle_steps) {
    // The direction still sees this point, and the inspection's verdict is for this step alone.
    static_cast<void>(options_.direction(iterate_at(problem)));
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
