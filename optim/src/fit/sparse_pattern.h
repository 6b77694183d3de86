// All about the sparse Jacobian of a fit that does not depend on its values.
#pragma once

#include <Eigen/SparseCholesky>

#include "fit/jacobian.h"
#include "sparse/colouring.h"

namespace reel::detail {

/// A long row would fill J'J. So with those rows as D and the others as S, the system is
/// [S'S + damping, D'; D, -1].
class SparsePattern : public Colouring {
 public:
  /// Null unless it pays.
  static std::shared_ptr<SparsePattern> of(const Tensor& residuals, const Tensor& x);
  explicit SparsePattern(Colouring colouring);

  /// The lower triangle. Each column starts with its element of the diagonal.
  SparseColumns system;
  /// Among its values, row by row: that of each pair of a short row's entries, or each entry of a
  /// long one.
  std::vector<int> places;
  Eigen::SimplicialLDLT<SparseColumns> factor;

 private:
  void lay_out_system();
  void find_places();
};

/// With `checks`, null if the pattern does not hold here.
std::unique_ptr<Jacobian> sparse_jacobian(const std::shared_ptr<SparsePattern>& pattern,
                                          const Tensor& residuals, const Tensor& x,
                                          const VectorXd& values, const VectorXd& weights,
                                          bool checks);

}  // namespace reel::detail
