#include "constrained/barrier.h"

#include <cfloat>

namespace reel::detail {
namespace {

/// The largest share of a change, up to 1, that leaves each positive value `kept` of itself.
double share_to_keep(const ArrayXd& values, const ArrayXd& changes, double kept) {
  return std::min(1.0, (changes < 0).select((kept - 1) * values / changes, 1).minCoeff());
}

}  // namespace

LogBarrier::LogBarrier(const ConstrainedProblem& problem, const VectorXd& start,
                       double first_weight)
    : weight(first_weight) {
  const ArrayXd has_lower = problem.lower.isFinite().cast<double>(),
                has_upper = problem.upper.isFinite().cast<double>();
  sides = {Side{1, problem.lower, has_lower, has_lower},
           Side{-1, problem.upper, has_upper, has_upper}};
  pull_ = 1e-2 * (has_lower - has_upper) /
          sides[0].distances(start).max(sides[1].distances(start)).max(1);
}

double LogBarrier::value(const VectorXd& w) const {
  double total = (pull_ * w.array()).sum();
  for (const Side& side : sides) {
    for (Eigen::Index k = 0; k < w.size(); ++k) {
      if (side.exists[k] > 0) total -= std::log(side.sign * (w[k] - side.bounds[k]));
    }
  }
  return weight * total;
}

VectorXd LogBarrier::gradient(const VectorXd& w) const {
  return weight * (pull_ - sides[0].exists / sides[0].distances(w) +
                   sides[1].exists / sides[1].distances(w));
}

VectorXd LogBarrier::curvatures(const VectorXd& w) const {
  return sides[0].multipliers / sides[0].distances(w) +
         sides[1].multipliers / sides[1].distances(w);
}

double LogBarrier::gap(const VectorXd& w, double target) const {
  double most = 0;
  for (const Side& side : sides) {
    const ArrayXd errors = (side.distances(w) * side.multipliers - target * side.exists).abs();
    most =
        std::max(most, (errors - 4 * DBL_EPSILON * w.array().abs() * side.multipliers).maxCoeff());
  }
  return most;
}

double LogBarrier::longest_share(const VectorXd& w, const VectorXd& step) const {
  double share = 1;
  for (const Side& side : sides)
    share = std::min(share, share_to_keep(side.distances(w), side.sign * side.exists * step.array(),
                                          kept_share()));
  return share;
}

VectorXd LogBarrier::moved(const VectorXd& w, const VectorXd& step) const {
  const auto inside = [](const Side& side) -> ArrayXd {
    return (side.exists > 0)
        .select(side.bounds + side.sign * (DBL_EPSILON * side.bounds.abs() + 1e-100), side.bounds);
  };
  return (w + step).array().max(inside(sides[0])).min(inside(sides[1]));
}

void LogBarrier::follow(const VectorXd& w, const VectorXd& step, const VectorXd& next) {
  constexpr double most_deviation = 1e10;  // from the central path
  std::array<ArrayXd, 2> changes;
  double share = 1;
  for (size_t k = 0; k < 2; ++k) {
    const Side& side = sides[k];
    changes[k] =
        (weight * side.exists - side.sign * side.multipliers * step.array()) / side.distances(w) -
        side.multipliers;
    share = std::min(share, share_to_keep(side.multipliers, changes[k], kept_share()));
  }
  for (size_t k = 0; k < 2; ++k) {
    const ArrayXd central = weight * sides[k].exists / sides[k].distances(next);
    sides[k].multipliers = (sides[k].multipliers + share * changes[k])
                               .max(central / most_deviation)
                               .min(central * most_deviation);
  }
}

void LogBarrier::recentre(const VectorXd& w) {
  for (Side& side : sides) side.multipliers = (weight * side.exists / side.distances(w)).min(1e3);
}

}  // namespace reel::detail
