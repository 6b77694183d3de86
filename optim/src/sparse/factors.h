// Eigen's sparse factorizations, which keep their ordering for as long as the pattern stays.
#pragma once

#include <Eigen/SparseCholesky>
#include <memory>

#include "sparse/colouring.h"

namespace reel::detail {

/// L D L' with no pivoting, which suits a matrix that is definite or quasi-definite.
class SymmetricFactor {
 public:
  /// From the lower triangle. Gives the number of negative eigenvalues, or nothing if it fails. The
  /// last `late_count` rows may have no diagonal of their own, and so each of them is eliminated
  /// after its neighbours (Bridson 2007).
  std::optional<Eigen::Index> compute(const SparseColumns& lower, Eigen::Index late_count = 0);
  [[nodiscard]] VectorXd solve(const VectorXd& b) const {
    return order_.transpose() * factor_.solve(order_ * b).eval();
  }

 private:
  void choose_order(const SparseColumns& lower, Eigen::Index late_count);

  SparseColumns ordered_;  // a matrix with the pattern that it has analyzed
  Eigen::PermutationMatrix<Eigen::Dynamic> order_;
  Eigen::SimplicialLDLT<SparseColumns, Eigen::Upper, Eigen::NaturalOrdering<int>> factor_;
};

/// L U with partial pivoting.
class GeneralFactor {
 public:
  GeneralFactor();
  ~GeneralFactor();
  void compute(const SparseColumns& a);
  /// NaN if the matrix is singular.
  [[nodiscard]] VectorXd solve(const VectorXd& b, bool is_transposed) const;

 private:
  struct Parts;  // which take long to compile
  std::unique_ptr<Parts> parts_;
  bool is_regular_ = false;
};

/// Of any square matrix. One that is symmetric and definite takes the faster way.
class SquareFactor {
 public:
  /// NaN if the matrix is singular. It factors `a` unless that is the matrix of the last call.
  [[nodiscard]] VectorXd solve(SparseColumns a, const VectorXd& b, bool is_transposed);

 private:
  SparseColumns matrix_;
  bool is_definite_ = false;
  SymmetricFactor symmetric_;
  GeneralFactor general_;
};

}  // namespace reel::detail
