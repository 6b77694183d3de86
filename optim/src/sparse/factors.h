// Eigen's sparse factorizations, which keep their ordering for as long as the pattern stays.
#pragma once

#include <Eigen/SparseCholesky>
#include <memory>

#include "sparse/colouring.h"

namespace reel::detail {

/// L D L' with no pivoting, which suits a matrix that is definite or quasi-definite.
class SymmetricFactor {
 public:
  /// From the lower triangle. Gives the number of negative eigenvalues, or nothing if it fails.
  std::optional<Eigen::Index> compute(const SparseColumns& lower);
  [[nodiscard]] VectorXd solve(const VectorXd& b) const { return factor_.solve(b); }

 private:
  SparseColumns ordered_;  // a matrix with the pattern that it has analyzed
  Eigen::SimplicialLDLT<SparseColumns> factor_;
};

/// Of any square matrix. One that is symmetric and definite takes the faster way.
class SquareFactor {
 public:
  SquareFactor();
  ~SquareFactor();
  /// NaN if the matrix is singular. It factors `a` unless that is the matrix of the last call.
  [[nodiscard]] VectorXd solve(SparseColumns a, const VectorXd& b, bool is_transposed);

 private:
  struct General;
  enum class Kind : uint8_t { singular, definite, general };
  Kind factor(const SparseColumns& a);

  SparseColumns matrix_;
  Kind kind_ = Kind::singular;
  SymmetricFactor symmetric_;
  std::unique_ptr<General> general_;
};

}  // namespace reel::detail
