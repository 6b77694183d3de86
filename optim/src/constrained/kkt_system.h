// Newton's equations of a constrained problem: [W + D, J'; J, -r] [step; multipliers] = right.
#pragma once

#include "sparse/factors.h"

namespace reel::detail {

/// It is balanced, made quasi-definite by a small shift, and factored with no pivoting (Vanderbei
/// 1995). That gives its inertia, and refinement takes the shift back. But it squares the condition
/// number of J, so where refinement fails, as on a fine grid, the steps come from an LU
/// factorization.
class KktSystem {
 public:
  /// W may be smaller than the step. An element that is not `free` does not move.
  void assemble(const SparseRows& hessian, const SparseRows& jacobian, const Eigen::ArrayXd& free);
  /// With that D and r. True if W + D is positive definite along the constraints.
  bool factor(const VectorXd& diagonal, double relaxation);
  /// The same, after adding as much to D as that takes. Gives that amount, or nothing.
  std::optional<double> factor_convex(const VectorXd& diagonal, double relaxation);
  /// The same with no r, and with no benefit of the doubt. Tells whether it had to add anything.
  bool may_be_indefinite(const VectorXd& diagonal);
  /// From now on no factorization has that benefit.
  void stay_wary() { is_wary_ = true; }

  struct Solution {
    VectorXd step, multipliers;
    double error;  // the residual, as a share of the right side
  };
  [[nodiscard]] Solution solve(const VectorXd& upper, const VectorXd& lower);
  /// A step along the constraints, whose largest element is 1, of about the least curvature.
  [[nodiscard]] VectorXd flattest_way();
  /// v' W v
  [[nodiscard]] double curvature_along(const VectorXd& v) const;

 private:
  void balance();
  /// Solves the balanced system with the help of a rough inverse, and gives the error.
  double refine(const std::function<VectorXd(const VectorXd&)>& inverse, const VectorXd& right,
                VectorXd& solution) const;

  Eigen::Index n_ = 0;
  Eigen::ArrayXd free_;
  SparseColumns plain_, balanced_;  // lower triangles, whose columns start with the diagonal
  VectorXd units_;
  SymmetricFactor factor_;
  GeneralFactor general_;
  bool is_wary_ = false;
  bool is_pivoted_ = false;    // `general_` is of the present matrix
  bool needs_pivots_ = false;  // as the last solution did
  double curvature_size_ = 0, last_addition_ = 0;
};

}  // namespace reel::detail
