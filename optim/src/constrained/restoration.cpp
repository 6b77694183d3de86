#include "constrained/restoration.h"

namespace reel::detail {
namespace {

using optim::Status;

class Restoration {
 public:
  Restoration(ConstrainedProblem& problem, NlpPoint& here)
      : problem_(problem),
        here_(here),
        unit_(largest_of(here.c)),
        barrier_(problem, here.w, 1e-3 * unit_) {
    barrier_.recentre(here.w);
  }

  /// Gives the next point, or sets `verdict`.
  std::optional<NlpPoint> step() {
    const double epsilon = problem_.objective.epsilon(), least = 1e3 * epsilon * squares(here_);
    const VectorXd y = here_.c / unit_;
    system_.assemble(problem_.curvature(here_, 0, y), here_.jacobian, problem_.free);
    for (;; barrier_.weight /= 10) {
      // Of the many steps that meet the constraints, the damping picks a short one.
      const ArrayXd damping =
          1e-2 * std::sqrt(barrier_.weight * unit_) / here_.w.array().square().max(1);
      if (!system_.factor_convex(barrier_.curvatures(here_.w).array() + damping, unit_)) return {};
      const VectorXd pull = barrier_.gradient(here_.w), way = system_.solve(-pull, -here_.c).step;
      const double slope = way.dot(here_.jacobian.transpose() * y + pull);
      if (-slope > std::max(barrier_.weight, least)) {
        if (std::optional<NlpPoint> next = search(way, slope)) return next;
      }
      if (barrier_.weight > least) continue;
      if (std::optional<NlpPoint> next = way_off_a_saddle()) return next;
      if (-slope < std::sqrt(epsilon) * squares(here_)) verdict = Status::infeasible;
      return {};
    }
  }

  Status verdict = Status::no_progress;

 private:
  [[nodiscard]] double squares(const NlpPoint& at) const {
    return at.c.squaredNorm() / (2 * unit_);
  }

  std::optional<NlpPoint> search(const VectorXd& way, double slope) {
    const double value = squares(here_) + barrier_.value(here_.w);
    double share = barrier_.longest_share(here_.w, way);
    for (int tries = 0; tries < 40; ++tries, share /= 2) {
      NlpPoint trial = problem_.evaluate(barrier_.moved(here_.w, share * way));
      const double reached = squares(trial) + barrier_.value(trial.w);
      if (!(reached < value + 1e-4 * share * slope) || !trial.is_finite() ||
          !problem_.differentiate(trial))
        continue;
      barrier_.follow(here_.w, way, trial.w);
      return trial;
    }
    return {};
  }

  /// Along the least curvature, and along a few other ways, since the first two derivatives of a
  /// product are 0 at the origin.
  std::optional<NlpPoint> way_off_a_saddle() {
    const ArrayXd sizes = here_.w.array().abs().max(1) * problem_.free;
    for (uint64_t seed = 0; seed < 8; ++seed) {
      const VectorXd way = seed == 0 ? system_.flattest_way()
                                     : (sizes * random_signs(sizes.size(), seed).array()).matrix();
      for (const double length : {0.1, -0.1, 1e-3, -1e-3}) {
        const double share = barrier_.longest_share(here_.w, length * way);
        NlpPoint trial = problem_.evaluate(barrier_.moved(here_.w, share * length * way));
        const double enough =
            (1 - 1e4 * problem_.objective.epsilon()) * squares(here_) - 100 * barrier_.weight;
        if (trial.is_finite() && squares(trial) < enough && problem_.differentiate(trial)) {
          barrier_.weight = 1e-6 * squares(trial);
          barrier_.recentre(trial.w);
          return trial;
        }
      }
    }
    return {};
  }

  ConstrainedProblem& problem_;
  const NlpPoint& here_;
  double unit_;  // the violation at the start
  LogBarrier barrier_;
  KktSystem system_;
};

}  // namespace

Status restore(ConstrainedProblem& problem, NlpPoint& here,
               const std::function<std::optional<Status>(const NlpPoint& before)>& on_step) {
  Restoration restoration(problem, here);
  while (std::optional<NlpPoint> next = restoration.step()) {
    if (const std::optional<Status> status = on_step(std::exchange(here, std::move(*next))))
      return *status;
  }
  return restoration.verdict;
}

}  // namespace reel::detail
