// What a driver does for a built-in direction on a badly scaled problem: it changes the units,
// takes Newton's steps while those are far better, or has the run begun again.
#include <bit>

#include "minimize/convergence.h"
#include "minimize/driver.h"

namespace reel::detail {
namespace {

using optim::Status;

/// The units are checked at the start if the gradient is so uneven. New ones are adopted if they
/// change some ratio by so much.
constexpr double uneven_gradient = 1e5, least_change_of_units = 300;
/// Newton's step is tried after so many of the direction's, and must beat those by such a factor.
constexpr int steps_between_checks = 50;
constexpr double least_lead = 4;
/// A run crawls if the value falls by less than that share from one check to the next, so many
/// times.
constexpr double crawling_share = 2e-3;
constexpr int most_slow_checks = 4;

/// The largest over the least, of those above 0.
double spread_of(const Tensor& sizes) {
  return amax(sizes).item() / amin(where(sizes > 0, sizes, HUGE_VAL)).item();
}

}  // namespace

void Driver::adopt_if_better(Tensor units, bool is_forced) {
  if (!any(units > 0)) return;
  if (!is_forced && spread_of(units_.defined() ? units / units_ : units) < least_change_of_units)
    return;
  // An element with no curvature keeps its place among the others.
  const Tensor before = units_.defined() ? units_ : ones_like(units), ratios = units / before;
  const Tensor usual = exp(sum(log(where(ratios > 0, ratios, 1))) / sum(ratios > 0));
  units = where(units > 0, units, usual * before);
  if (!all(isfinite(units) & (units > 0))) return;
  units_ = std::move(units);
  options_.direction.reset();
}

void Driver::check_first_units(const Problem& problem) {
  const auto& [objective, box, here] = problem;
  if (here.x.empty()) return;
  const Eigen::ArrayXd sizes = on_host(here.gradient).cwiseAbs();
  const bool is_uneven =
      sizes.maxCoeff() >= uneven_gradient * (sizes > 0).select(sizes, HUGE_VAL).minCoeff();
  if (!starts_balanced_.value_or(is_uneven)) return;
  HessianProducts hessian(objective, box, here, step_scale(objective).lengths_at(here.x));
  // Curvature that happens to be small at the start must not send an element far beyond its own
  // size.
  const Eigen::ArrayXd units = balancing_units(hessian), own = on_host(here.x).cwiseAbs();
  const Eigen::ArrayXd limits = own / (units * sizes).maxCoeff();
  const VectorXd limited = (own > 0).select((units > 0).select(units.min(limits), limits), units);
  adopt_if_better(like(here.x, limited), starts_balanced_.has_value());
  starts_balanced_ = units_.defined();
}

bool Driver::may_do_better(Status status) const {
  const bool is_lost =
      status == Status::running ? slow_checks_ >= most_slow_checks : is_on_plateau_;
  return is_lost && may_rescale() && index() > 0 && start_.numel() > 1 &&
         start_.numel() <= most_dense_elements;
}

Driver Driver::in_other_units() const {
  Driver other(op_, options_);
  other.options_.direction.reset();
  other.search_.reset();
  other.start_ = start_;
  other.starts_balanced_ = !starts_balanced_.value_or(false);
  return other;
}

// Among many elements some are always nearly flat, so the middle four fifths must be far apart too.
void Driver::check_many_units(const Problem& problem) {
  const auto& [objective, box, here] = problem;
  if (index() % steps_between_checks != 0 || index() < 4 * steps_between_checks ||
      !std::has_single_bit(static_cast<unsigned>(index() / steps_between_checks)))
    return;
  HessianProducts hessian(objective, box, here, step_scale(objective).lengths_at(here.x));
  const Tensor units = like(here.x, balancing_units(hessian));
  const Tensor ratios = sort((units_.defined() ? units / units_ : units)[units > 0]).values;
  const int64_t tenth = ratios.numel() / 10;
  if (tenth > 0 && ratios[-tenth] > uneven_gradient * ratios[tenth]) adopt_if_better(units);
}

// Once in a while it tries Newton's step, and keeps to that for as long as it far outruns the
// direction.
std::optional<Driver::Move> Driver::outrun_direction(const Problem& problem) {
  const auto& [objective, box, here] = problem;
  if (index() == 0) pace_ = {.value = here.value};
  if (index() - pace_.index >= steps_between_checks && !pace_.is_outrun) {
    pace_.fall = (pace_.value - here.value) / (index() - pace_.index);
    pace_.is_outrun = true;
    slow_checks_ =
        pace_.value - here.value < crawling_share * std::abs(here.value) ? slow_checks_ + 1 : 0;
  }
  if (!pace_.is_outrun) return {};
  HessianProducts hessian(objective, box, here, step_scale(objective).lengths_at(here.x));
  const Curvature curvature(hessian, on_host(here.gradient));
  bool descends = false;
  std::optional<Move> move;
  if (curvature.gain > least_lead * pace_.fall)
    move = search(problem, like(here.x, curvature.newton_step), 1, descends);
  if (!move || here.value - move->to.value < least_lead * pace_.fall)
    pace_ = {.index = index(), .value = here.value};
  return move;
}

}  // namespace reel::detail
