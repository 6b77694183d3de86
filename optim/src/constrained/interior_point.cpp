// Wächter and Biegler, "On the implementation of an interior-point filter line-search algorithm for
// large-scale nonlinear programming" (2006). Errors count only beyond rounding, and a point where
// they vanish is inspected before it is called a minimum.
#include "constrained/interior_point.h"

#include <reel/detail/thread_state.h>

#include "constrained/filter.h"
#include "constrained/restoration.h"
#include "constrained/sensitivity.h"
#include "minimize/curvature.h"
#include "settings.h"

namespace reel::detail {
namespace {

using optim::Status;

class InteriorPoint {
 public:
  InteriorPoint(ConstrainedProblem& problem, NlpPoint start, const optim::MinimizeOptions& options)
      : here(std::move(start)),
        barrier(problem, here.w, 0.1),
        problem_(problem),
        options_(options),
        epsilon_(problem.objective.epsilon()),
        tolerance_(std::max(1e-10, 8 * epsilon_)),
        start_(here.w),
        filter_(here.c.lpNorm<1>()) {
    // A barrier that is too weak costs many short steps, and one that is too strong next to
    // nothing. So it starts as it would have for an objective that had not been scaled up.
    strength_ = std::clamp(problem.f_scale, 1.0, 1e4);
    barrier.weight *= strength_;
    for (LogBarrier::Side& side : barrier.sides) side.multipliers *= strength_;
    estimate_multipliers();
  }

  Status iterate() {
    const SparseRows hessian = problem_.curvature(here, 1, y);
    const Errors errors = errors_at(hessian);
    const double error = std::max({errors.dual, errors.primal, gap(0)});
    if (options_.gradient_tolerance && meets_given_tolerance(errors)) return Status::converged;
    if (iterations >= options_.max_iterations) return Status::max_iterations;
    // While bounds cut the steps short, a weaker barrier would make them shorter still.
    const double weight = barrier.weight;
    if (weight > tolerance_ / 10 && last_share_ > 0.5 &&
        std::max({errors.dual, errors.primal, barrier.gap(here.w, weight)}) <= 10 * weight)
      set_weight(weight * std::min(0.2, std::sqrt(weight / strength_)));

    system_.assemble(hessian, here.jacobian, problem_.free);
    if (!system_.factor_convex(barrier.curvatures(here.w), 0)) return recover();
    const KktSystem::Solution newton = newton_step(here.c);
    if (falls_without_end(newton.step)) return Status::unbounded;

    const bool is_near = error <= std::pow(epsilon_, 0.4) && errors.violation <= 1e-7;
    idle_steps_ = is_near && error > least_error_ / 2 ? idle_steps_ + 1 : 0;
    least_error_ = is_near ? std::min(least_error_, error) : HUGE_VAL;
    const bool is_stationary = error <= tolerance_ && errors.violation <= 1e-9;
    // In a flat well the gradient is small long before the point is near.
    const bool has_settled = is_negligible(newton.step, 8 * std::sqrt(epsilon_));
    if (is_stationary && !has_settled) ++polishing_steps_;
    if ((is_stationary && (has_settled || polishing_steps_ > 30)) ||
        (!is_stationary && idle_steps_ >= 10))
      return inspect(newton.step);
    if (const std::optional<Status> status = search(newton)) return *status;
    return is_near ? inspect(newton.step) : recover();
  }

  NlpPoint here;
  VectorXd y;  // the gradient of f + y'c is 0 at a solution, but for the bounds
  LogBarrier barrier;
  int iterations = 0;
  std::string note;

 private:
  struct Errors {
    double dual, primal;
    double violation;  // in the user's units
  };

  /// Large multipliers come with large errors.
  [[nodiscard]] double error_unit() const {
    const double total = y.lpNorm<1>() + barrier.forces().lpNorm<1>();
    return std::max(1.0, total / static_cast<double>(100 * (y.size() + here.w.size())));
  }
  [[nodiscard]] double gap(double target) const {
    return barrier.gap(here.w, target) / error_unit();
  }
  [[nodiscard]] VectorXd excess(const NlpPoint& at) const {
    return (at.c.cwiseAbs() - here.c_noise).cwiseMax(0);
  }

  [[nodiscard]] Errors errors_at(const SparseRows& hessian) const {
    VectorXd terms = here.gradient.cwiseAbs() + here.jacobian.cwiseAbs().transpose() * y.cwiseAbs();
    terms.head(problem_.n) += hessian.cwiseAbs() * here.w.head(problem_.n).cwiseAbs();
    const VectorXd slopes = here.gradient + here.jacobian.transpose() * y + barrier.forces();
    const VectorXd violations = excess(here);
    return {largest_of((slopes.cwiseAbs() - 4 * epsilon_ * terms).cwiseMax(0)) / error_unit(),
            largest_of(violations), largest_of(violations.array() / problem_.c_scales)};
  }

  [[nodiscard]] bool meets_given_tolerance(const Errors& errors) const {
    const double error = std::max(errors.dual, gap(0)) * error_unit() / problem_.f_scale;
    return error <= *options_.gradient_tolerance && errors.violation <= 1e-7;
  }

  void set_weight(double weight) {
    barrier.weight = std::max(weight, tolerance_ / 10);
    filter_.clear();
    stuck_steps_ = 0;
  }

  /// By least squares, unless that gives huge ones.
  void estimate_multipliers() {
    const VectorXd none = VectorXd::Zero(here.c.size());
    KktSystem plain;
    plain.assemble({}, here.jacobian, problem_.free);
    y = plain.factor(VectorXd::Ones(here.w.size()), 0)
            ? plain.solve(-here.gradient - barrier.forces(), none).multipliers
            : none;
    if (!(largest_of(y) <= 1e3)) y = none;
  }

  /// Its multipliers are the change of y.
  [[nodiscard]] KktSystem::Solution newton_step(const VectorXd& c) {
    return system_.solve(-here.gradient - here.jacobian.transpose() * y - barrier.gradient(here.w),
                         -c);
  }

  [[nodiscard]] Filter::Merit merit_of(const NlpPoint& at) const {
    return {excess(at).sum(), at.f + barrier.value(at.w)};
  }
  [[nodiscard]] double noise() const {
    return 10 * epsilon_ *
           (std::abs(here.f) + std::abs(barrier.value(here.w)) +
            here.gradient.cwiseAbs().dot(here.w.cwiseAbs()));
  }

  std::optional<Status> search(const KktSystem::Solution& newton) {
    constexpr int most_corrections = 4;
    if (!newton.step.allFinite() || stuck_steps_ > 15) return {};
    const Filter::Merit from = merit_of(here);
    const double slope = newton.step.dot(here.gradient + barrier.gradient(here.w));
    const double longest = barrier.longest_share(here.w, newton.step),
                 least = filter_.least_share(from, slope);
    const bool is_rounding =
        (newton.step.array().abs() <= 10 * epsilon_ * here.w.array().abs().max(1e-3)).all();
    if (is_rounding && from.violation > tolerance_) return {};
    const auto is_good = [&](NlpPoint& trial, double share) {
      return trial.is_finite() &&
             (is_rounding || filter_.accepts(from, merit_of(trial), share, slope, noise())) &&
             problem_.differentiate(trial);
    };
    for (double share = longest; share == longest || share >= least; share /= 2) {
      NlpPoint trial = problem_.evaluate(barrier.moved(here.w, share * newton.step));
      if (is_good(trial, share)) return accept(std::move(trial), newton, share);
      if (share < longest || !trial.is_finite() || merit_of(trial).violation < from.violation)
        continue;
      // The constraints curve away from the step, which second-order corrections make up for.
      VectorXd c = here.c;
      double own = share, last = HUGE_VAL;
      for (int k = 0;
           k < most_corrections && trial.is_finite() && trial.c.lpNorm<1>() < 0.99 * last; ++k) {
        last = trial.c.lpNorm<1>();
        c = own * c + trial.c;
        const KktSystem::Solution corrected = newton_step(c);
        own = barrier.longest_share(here.w, corrected.step);
        trial = problem_.evaluate(barrier.moved(here.w, own * corrected.step));
        if (is_good(trial, share)) return accept(std::move(trial), corrected, own);
      }
      if (share == 0) break;
    }
    return {};
  }

  Status accept(NlpPoint to, const KktSystem::Solution& newton, double share) {
    const Filter::Merit from = merit_of(here), reached = merit_of(to);
    const bool has_moved = std::abs(reached.violation - from.violation) > 1e-6 * from.violation ||
                           std::abs(reached.value - from.value) > noise();
    last_share_ = share;
    stuck_steps_ = has_moved ? 0 : stuck_steps_ + 1;
    barrier.follow(here.w, newton.step, to.w);
    // Where the linearized constraints contradict each other, their multipliers mean nothing.
    if (newton.error < 1e-4 || largest_of(newton.multipliers) < 1e4 * std::max(1.0, largest_of(y)))
      y += share * newton.multipliers;
    return report(std::exchange(here, std::move(to)), share);
  }

  Status report(const NlpPoint& before, double share) {
    ++iterations;
    if (!options_.callback) return Status::running;
    const Sample &at = here.sample, &from = before.sample;
    const optim::Iterate iterate{iterations,
                                 problem_.objective.evaluations(),
                                 at.x,
                                 at.gradient,
                                 at.x - from.x,
                                 at.gradient - from.gradient,
                                 at.value,
                                 share,
                                 hvp_of(problem_.objective, problem_.box, at)};
    return options_.callback(iterate) ? Status::running : Status::stopped;
  }

  /// Where no step is accepted.
  Status recover() {
    const Filter::Merit from = merit_of(here);
    const auto is_feasible = [&] { return largest_of(excess(here)) <= 100 * tolerance_; };
    Status status = Status::no_progress;
    if (!is_feasible()) {
      filter_.add(from);
      status = restore(problem_, here, [&](const NlpPoint& before) -> std::optional<Status> {
        if (report(before, 1) == Status::stopped) return Status::stopped;
        if (iterations >= options_.max_iterations) return Status::max_iterations;
        const Filter::Merit now = merit_of(here);
        if (now.violation <= 0.5 * from.violation && filter_.allows(now)) return Status::running;
        return is_feasible() ? std::optional(Status::no_progress) : std::nullopt;
      });
    }
    if (status == Status::infeasible && problem_.violation(here) <= 1e-7)
      status = Status::no_progress;
    if (status == Status::no_progress && ++fresh_starts_ <= 3) {
      set_weight(barrier.weight);
      status = Status::running;
    }
    if (status == Status::no_progress)
      note = "no step is accepted, as at a kink or with a wrong gradient";
    if (status == Status::infeasible)
      note = "the constraints cannot be met near this point; another start may do better";
    if (status != Status::running) return status;
    stuck_steps_ = 0;
    barrier.recentre(here.w);
    estimate_multipliers();
    return status;
  }

  [[nodiscard]] bool falls_without_end(const VectorXd& step) const {
    const double size = std::max(1.0, largest_of(start_)), slope = here.gradient.dot(step);
    if (largest_of(here.w) + largest_of(step) < 1e6 * size || !(slope < 0)) return false;
    const auto is_feasible = [](const NlpPoint& at) {
      return largest_of(at.c) <= 1e-6 * largest_of(at.w);
    };
    if (largest_of(here.w) > 1e20 * size) return is_feasible(here);
    return std::ranges::all_of(std::array{1e3, 1e6, 1e12, 1e18}, [&](double factor) {
      const NlpPoint far = problem_.evaluate(barrier.moved(here.w, factor * step));
      return is_feasible(far) && far.f <= here.f + factor * slope / 2;
    });
  }

  /// Whether it moves no element by more than that share, or promises only rounding.
  [[nodiscard]] bool is_negligible(const VectorXd& step, double share) const {
    const ArrayXd measures = here.w.array().abs() + (here.w - start_).array().abs().min(1) + 1e-6;
    return (step.array().abs() <= share * measures).head(problem_.n).all() ||
           std::abs(step.dot(here.gradient + here.jacobian.transpose() * y)) <=
               4 * epsilon_ * std::abs(here.f);
  }

  [[nodiscard]] NlpPoint point_along(const VectorXd& step) const {
    return problem_.evaluate(barrier.moved(here.w, barrier.longest_share(here.w, step) * step));
  }
  [[nodiscard]] double lagrangian(const NlpPoint& at) const {
    return merit_of(at).value + y.dot(at.c);
  }

  /// A well that is only flat at its bottom rises within the size of x.
  [[nodiscard]] bool still_falls_far_off(const VectorXd& step) const {
    const double size = largest_of(step.array() / here.w.array().abs().max(1));
    if (!(size > 0) || barrier.longest_share(here.w, step / size) < 1) return false;
    return lagrangian(point_along(step / size)) < lagrangian(here) - noise() / 1e3;
  }

  /// Goes on from w + step, with the bounds at a distance again.
  std::optional<Status> jump_by(const VectorXd& step, bool must_fall) {
    NlpPoint to = point_along(step);
    const double least_fall =
        16 * (noise() + y.cwiseAbs().dot(here.c_noise)) + epsilon_ * tolerance_;
    if (!to.is_finite() || (must_fall && !(lagrangian(to) < lagrangian(here) - least_fall)) ||
        !problem_.differentiate(to))
      return {};
    left_value_ = here.sample.value - least_fall / problem_.f_scale;
    polishing_steps_ = idle_steps_ = 0;
    jumps_ += must_fall ? 1 : 0;
    set_weight(must_fall ? barrier.weight : 1e-6);
    return report(std::exchange(here, std::move(to)), 1);
  }

  /// Tells a minimum from a bad scale, a saddle, an inflection and a plateau.
  Status inspect(const VectorXd& step) {
    if (const double factor = problem_.rescale_objective(here); factor > 1) {
      y *= factor;
      for (LogBarrier::Side& side : barrier.sides) side.multipliers *= factor;
      set_weight(std::min(barrier.weight * factor, 0.1));
      polishing_steps_ = idle_steps_ = 0;
      return Status::running;
    }
    constexpr int most_jumps = 3;
    const bool may_leave = here.sample.value < left_value_;  // it has not come back from a jump
    if (system_.may_be_indefinite(barrier.curvatures(here.w))) {
      VectorXd way = system_.flattest_way();
      way *= 0.1 * std::max(1.0, largest_of(way.cwiseProduct(here.w)));
      const double bend =
          system_.curvature_along(way) + barrier.curvatures(here.w).dot(way.cwiseAbs2());
      const bool keeps_constraints = largest_of(here.jacobian * way) <= 1e-4 * largest_of(way);
      if (keeps_constraints && bend < -200 * tolerance_ * error_unit()) {
        system_.stay_wary();
        if (!(lagrangian(point_along(way)) <= lagrangian(point_along(-way)))) way = -way;
        if (const auto status = may_leave ? jump_by(way, false) : std::nullopt) return *status;
        note = "the point is a saddle, which it cannot leave";
        return Status::no_progress;
      }
    }
    if ((jumps_ >= most_jumps || polishing_steps_ > 30) && still_falls_far_off(step)) {
      note = "the value keeps falling by ever less, as on a plateau";
      return Status::no_progress;
    }
    // Newton's steps never cross an inflection.
    return (may_leave && jumps_ < most_jumps ? jump_by(64 * step, true) : std::nullopt)
        .value_or(Status::converged);
  }

  ConstrainedProblem& problem_;
  const optim::MinimizeOptions& options_;
  double epsilon_, tolerance_;
  VectorXd start_;
  Filter filter_;
  KktSystem system_;
  double strength_ = 1, last_share_ = 1;
  double least_error_ = HUGE_VAL;  // since it came near a solution
  double left_value_ = HUGE_VAL;   // just below that of the last point that it has jumped from
  int idle_steps_ = 0, stuck_steps_ = 0, jumps_ = 0, polishing_steps_ = 0, fresh_starts_ = 0;
};

}  // namespace

optim::Result interior_point(const Objective& objective, const Tensor& x0,
                             const optim::MinimizeOptions& options) {
  require_at_least_zero(objective.op(), "max_iterations", options.max_iterations);
  require_at_least_zero(objective.op(), "gradient_tolerance",
                        options.gradient_tolerance.value_or(0));
  ConstrainedProblem problem(objective, x0, options);
  bool is_usable = false;
  NlpPoint start = problem.start(is_usable);
  if (!is_usable) {
    return {.x = start.sample.x,
            .gradient = full_like(start.sample.x, NAN),
            .value = start.sample.value,
            .status = Status::not_finite,
            .evaluations = objective.evaluations(),
            .violation = problem.violation(start)};
  }
  InteriorPoint solver(problem, std::move(start), options);
  Status status = Status::running;
  while (status == Status::running) status = solver.iterate();

  const NlpPoint& end = solver.here;
  const Tensor x = options.differentiable && modes.taping
                       ? differentiable_kkt_point(problem, end, solver.y, solver.barrier,
                                                  status == Status::converged)
                       : end.sample.x;
  optim::Result result{x,
                       end.sample.gradient,
                       end.sample.value,
                       status,
                       solver.iterations,
                       objective.evaluations(),
                       problem.jacobian_count,
                       solver.note,
                       problem.violation(end)};
  const VectorXd multipliers = -solver.y.array() * problem.c_scales / problem.f_scale;
  if (options.equalities)
    result.equality_multipliers =
        like(end.constraints.front(), multipliers.head(problem.equality_count));
  if (options.inequalities)
    result.inequality_multipliers =
        like(end.constraints.back(), multipliers.tail(problem.slack_count).cwiseMax(0));
  if (!objective.variables().empty()) unpack(end.sample.x, objective.variables());
  commit(end.sample.effects);
  return result;
}

}  // namespace reel::detail
