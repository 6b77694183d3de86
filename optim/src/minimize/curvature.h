// The Hessian at a point, for the elements that no bound holds, in units that do not depend on
// theirs.
#pragma once

#include "minimize/box.h"
#include "minimize/host_vectors.h"
#include "minimize/objective.h"

namespace reel::detail {

/// For up to so many elements, the whole Hessian is formed.
inline constexpr int64_t most_dense_elements = 64;

/// By exact products, or by differences of gradients where the objective has no second derivative.
class HessianProducts {
 public:
  /// `lengths` are rough sizes of the elements.
  HessianProducts(const Objective& objective, const Box& box, const Sample& here, VectorXd lengths);

  [[nodiscard]] VectorXd times(const VectorXd& v);
  /// For a few elements.
  [[nodiscard]] MatrixXd whole();
  /// From now on it calls the function no more, and throws where exact products fail.
  void outlive_objective();

  const VectorXd lengths;
  const VectorXd free;  // 1 or 0

 private:
  [[nodiscard]] VectorXd by_differences(const VectorXd& v) const;

  Objective objective_;
  Box box_;
  Tensor x_, gradient_;
  Function exact_;  // empty once it has failed
  bool may_evaluate_ = true;
};

/// For an `Iterate`: exact products, or differences where those fail.
Function hvp_of(const Objective& objective, const Box& box, const Sample& here);

/// Factors u for which the rows of diag(u) H diag(u) have a size of about 1, or 0 for a row of
/// zeros. So u is the move that changes the value by about 1.
VectorXd balancing_units(const MatrixXd& hessian, const VectorXd& lengths);
VectorXd balancing_units(HessianProducts& hessian);

/// Of a large Hessian it sees two Krylov spaces: the gradient's, and a random vector's.
struct Curvature {
  Curvature(HessianProducts& hessian, const VectorXd& gradient);

  /// As `balancing_units`. An element with a slope and no curvature has those of a move by its
  /// length.
  VectorXd units;
  /// With each eigenvalue taken by its size, so that it leads down.
  VectorXd newton_step;
  double gain = 0;  // that it promises
  /// The eigenvector of the least eigenvalue, of length 1 in the units.
  VectorXd flattest_way;
  double least_eigenvalue = 1;
};

}  // namespace reel::detail
