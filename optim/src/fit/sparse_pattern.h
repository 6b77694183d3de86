// All about a sparse Jacobian that does not depend on its values.
#pragma once

#include <reel/internal/jacobians.h>

#include <Eigen/SparseCholesky>

#include "fit/jacobian.h"

namespace reel::detail {

/// Columns that share no row have one colour, and one forward pass gives them all (Curtis, Powell
/// and Reid 1974). A long row would spoil that, and fill J'J. So it gets a backward pass of its
/// own, and with those rows as D and the others as S, the system is [S'S + damping, D'; D, -1].
class SparsePattern {
 public:
  /// Null unless it pays.
  static std::shared_ptr<SparsePattern> of(const Tensor& residuals, const Tensor& x);

  [[nodiscard]] int row_count() const { return static_cast<int>(entries.starts.size()) - 1; }
  [[nodiscard]] std::span<const int> columns_of(int row) const {
    return {entries.columns.data() + entries.starts[row],
            entries.columns.data() + entries.starts[row + 1]};
  }
  [[nodiscard]] bool is_long(int row) const { return columns_of(row).size() > longest_short_row; }

  Sparsity entries;
  size_t longest_short_row = 0;
  std::vector<int> colours;  // by column
  VectorXd probe;            // a random vector, whose product shows an entry that is missing
  Tensor seeds;              // a row for each colour, and then the probe

  /// The lower triangle. Each column starts with its element of the diagonal.
  Eigen::SparseMatrix<double> system;
  /// Among its values, row by row: that of each pair of a short row's entries, or each entry of a
  /// long one.
  std::vector<int> places;
  Eigen::SimplicialLDLT<Eigen::SparseMatrix<double>> factor;

 private:
  /// Gives the number of passes that the Jacobian takes.
  int colour(int column_count);
  void lay_out_system(int column_count);
};

/// With `checks`, null if the pattern does not hold here.
std::unique_ptr<Jacobian> sparse_jacobian(const std::shared_ptr<SparsePattern>& pattern,
                                          const Tensor& residuals, const Tensor& x,
                                          const VectorXd& values, const VectorXd& weights,
                                          bool checks);

}  // namespace reel::detail
