// The logarithmic barrier of the bounds, with their multipliers.
#pragma once

#include "constrained/problem.h"

namespace reel::detail {

class LogBarrier {
 public:
  /// One side's bounds. Where there is none, the distance counts as 1 and the multiplier is 0.
  struct Side {
    [[nodiscard]] ArrayXd distances(const VectorXd& w) const {
      return (exists > 0).select(sign * (w.array() - bounds), 1);
    }

    double sign;  // 1 for the lower bounds
    ArrayXd bounds, exists, multipliers;
  };

  /// All multipliers start at 1.
  LogBarrier(const ConstrainedProblem& problem, const VectorXd& start, double first_weight);

  [[nodiscard]] double value(const VectorXd& w) const;
  [[nodiscard]] VectorXd gradient(const VectorXd& w) const;
  /// The primal-dual form of its Hessian, which is diagonal.
  [[nodiscard]] VectorXd curvatures(const VectorXd& w) const;
  /// What the multipliers add to the gradient of the Lagrangian.
  [[nodiscard]] VectorXd forces() const { return sides[1].multipliers - sides[0].multipliers; }
  /// The most that a distance times its multiplier differs from `target`, beyond rounding.
  [[nodiscard]] double gap(const VectorXd& w, double target) const;

  /// The largest share of the step, up to 1, that keeps well inside the bounds.
  [[nodiscard]] double longest_share(const VectorXd& w, const VectorXd& step) const;
  /// w + step, which rounding does not put on a bound.
  [[nodiscard]] VectorXd moved(const VectorXd& w, const VectorXd& step) const;
  /// Moves the multipliers along with Newton's `step` from w, which has led to `next`.
  void follow(const VectorXd& w, const VectorXd& step, const VectorXd& next);
  /// Sets the multipliers to those of the central path, as far as those are moderate.
  void recentre(const VectorXd& w);

  double weight;  // μ
  std::array<Side, 2> sides;

 private:
  [[nodiscard]] double kept_share() const { return std::clamp(weight, 1e-12, 0.01); }

  ArrayXd pull_;  // towards a lone bound, so that the barrier cannot drive an element off for ever
};

}  // namespace reel::detail
