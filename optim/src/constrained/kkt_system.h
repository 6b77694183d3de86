// Newton's equations of a constrained problem: [W + D, J'; J, -r] [step; multipliers] = right.
#pragma once

#include "sparse/factors.h"

namespace reel::detail {

/// It is factored with no pivoting. So it is balanced, and made quasi-definite by a small shift,
/// which iterative refinement then takes back (Vanderbei 1995).
class KktSystem {
 public:
  /// W may be smaller than the step. An element that is not `free` does not move.
  void assemble(const SparseRows& hessian, const SparseRows& jacobian, const Eigen::ArrayXd& free);
  /// With that D and r. True if W + D is positive definite along the constraints.
  bool factor(const VectorXd& diagonal, double relaxation);
  /// The same, after adding as much to D as that takes. Gives that amount, or nothing.
  std::optional<double> factor_convex(const VectorXd& diagonal, double relaxation);

  struct Solution {
    VectorXd step, multipliers;
    double error;  // the residual, as a share of the right side
  };
  [[nodiscard]] Solution solve(const VectorXd& upper, const VectorXd& lower) const;
  /// A step along the constraints, whose largest element is 1, of about the least curvature.
  [[nodiscard]] VectorXd flattest_way() const;
  /// v' W v
  [[nodiscard]] double curvature_along(const VectorXd& v) const;

 private:
  void balance();

  Eigen::Index n_ = 0;
  Eigen::ArrayXd free_;
  SparseColumns plain_, balanced_;  // lower triangles, whose columns start with the diagonal
  VectorXd units_;
  SymmetricFactor factor_;
  double curvature_size_ = 0, last_addition_ = 0;
};

}  // namespace reel::detail
