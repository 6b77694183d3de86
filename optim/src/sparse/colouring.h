// The pattern of a sparse Jacobian, and the few passes that give all of its entries.
#pragma once

#include <reel/internal/jacobians.h>

#include <Eigen/SparseCore>

#include "minimize/host_vectors.h"

namespace reel::detail {

using SparseRows = Eigen::SparseMatrix<double, Eigen::RowMajor>;
using SparseColumns = Eigen::SparseMatrix<double>;

/// For fewer elements, a dense Jacobian is as fast.
inline constexpr int64_t least_sparse_elements = 48;

/// Columns that share no row have one colour, and one forward pass gives them all (Curtis, Powell
/// and Reid 1974). A long row would spoil that, and so it gets a pass of its own.
class Colouring {
 public:
  /// Nothing unless it pays.
  static std::optional<Colouring> of(const Tensor& y, const Tensor& x);

  [[nodiscard]] int row_count() const { return static_cast<int>(entries.starts.size()) - 1; }
  [[nodiscard]] int column_count() const { return static_cast<int>(colours.size()); }
  [[nodiscard]] std::span<const int> columns_of(int row) const {
    return {entries.columns.data() + entries.starts[row],
            entries.columns.data() + entries.starts[row + 1]};
  }
  [[nodiscard]] bool is_long(int row) const { return columns_of(row).size() > longest_short_row_; }
  /// The short rows that each column has an entry in.
  [[nodiscard]] Sparsity transposed() const;
  [[nodiscard]] Eigen::Map<const SparseRows> matrix_of(const VectorXd& values) const {
    return {row_count(),           column_count(),         values.size(),
            entries.starts.data(), entries.columns.data(), values.data()};
  }

  /// The entries, from a row of `products` for each of the seeds, and from the long rows. With
  /// `checks`, nothing if the pattern does not hold here.
  [[nodiscard]] std::optional<VectorXd> values_from(const Tensor& products,
                                                    const std::function<Tensor(int)>& long_row,
                                                    bool checks) const;
  /// The same from the tape between y and its root x.
  [[nodiscard]] std::optional<VectorXd> values_at(const Tensor& y, const Tensor& x,
                                                  bool checks) const;

  Sparsity entries;
  std::vector<int> colours;  // by column
  Tensor seeds;              // a row for each colour, and then the probe

 private:
  /// Gives the number of passes that the Jacobian takes.
  int colour();

  size_t longest_short_row_ = 0;
  VectorXd probe_;  // a random vector, whose product shows an entry that is missing
};

}  // namespace reel::detail
