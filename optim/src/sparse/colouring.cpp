#include "sparse/colouring.h"

#include <algorithm>
#include <cfloat>
#include <numeric>

namespace reel::detail {

Sparsity Colouring::transposed() const {
  Sparsity rows{std::vector<int>(colours.size() + 2), {}};
  const auto each_entry = [&](const auto& visit) {
    for (int row = 0; row < row_count(); ++row) {
      if (is_long(row)) continue;
      for (const int column : columns_of(row)) visit(row, column);
    }
  };
  each_entry([&](int /*row*/, int column) { ++rows.starts[column + 2]; });
  std::partial_sum(rows.starts.begin(), rows.starts.end(), rows.starts.begin());
  rows.columns.resize(static_cast<size_t>(rows.starts.back()));
  each_entry([&](int row, int column) { rows.columns[rows.starts[column + 1]++] = row; });
  return rows;
}

// Greedily, column by column.
int Colouring::colour() {
  const Sparsity rows = transposed();
  std::vector<int> taken_for;
  for (int column = 0; column < column_count(); ++column) {
    for (int at = rows.starts[column]; at < rows.starts[column + 1]; ++at) {
      for (const int other : columns_of(rows.columns[at])) {
        if (other >= column) break;
        taken_for[colours[other]] = column;
      }
    }
    const auto free = std::ranges::find_if(taken_for, [&](int taker) { return taker != column; });
    colours[column] = static_cast<int>(free - taken_for.begin());
    if (free == taken_for.end()) taken_for.push_back(-1);
  }
  int passes = static_cast<int>(taken_for.size());
  for (int row = 0; row < row_count(); ++row) passes += is_long(row) ? 1 : 0;
  return passes;
}

std::optional<Colouring> Colouring::of(const Tensor& y, const Tensor& x) {
  constexpr int64_t least_saving = 4;  // of entries, and of passes
  const int64_t n = x.numel();
  if (n < least_sparse_elements || y.empty()) return {};
  std::optional<Sparsity> entries = sparsity_of(y, x, n * y.numel() / least_saving);
  if (!entries) return {};
  Colouring pattern;
  pattern.entries = std::move(*entries);
  pattern.colours.resize(static_cast<size_t>(n));
  const double usual = static_cast<double>(pattern.entries.columns.size()) / pattern.row_count();
  pattern.longest_short_row_ = static_cast<size_t>(std::max(8 * usual, 2 * std::sqrt(n)));
  if (pattern.colour() > n / least_saving) return {};

  const int64_t count = std::ranges::max(pattern.colours) + 1;
  const Eigen::ArrayXd sizes = on_host(x).cwiseAbs();
  pattern.probe_ = on_host(like(x, random_signs(n, 0).array() * (sizes > 0).select(sizes, 1)));
  std::vector<double> seeds(static_cast<size_t>(count * n));
  for (int64_t column = 0; column < n; ++column) seeds[pattern.colours[column] * n + column] = 1;
  seeds.insert(seeds.end(), pattern.probe_.begin(), pattern.probe_.end());
  pattern.seeds = tensor(seeds, {count + 1, n}).to(x.dtype()).to(x.device());
  return pattern;
}

std::optional<VectorXd> Colouring::values_from(const Tensor& products,
                                               const std::function<Tensor(int)>& long_row,
                                               bool checks) const {
  const Tensor held = contiguous(products.to(cpu).to(f64));
  const Eigen::Map<const MatrixXd> columns(held.data<double>().data(), held.size(1), held.size(0));
  VectorXd values(std::ssize(entries.columns));
  for (int row = 0, at = 0; row < row_count(); ++row) {
    const VectorXd whole = is_long(row) ? on_host(long_row(row)) : VectorXd();
    for (const int column : columns_of(row))
      values[at++] = whole.size() > 0 ? whole[column] : columns(row, colours[column]);
  }
  if (!checks) return values;
  const double epsilon =
      products.dtype() == f32 || seeds.dtype() == f32 ? FLT_EPSILON : DBL_EPSILON;
  const VectorXd sizes = values.cwiseAbs();
  const Eigen::ArrayXd terms = matrix_of(sizes) * probe_.cwiseAbs();
  const Eigen::ArrayXd errors =
      (matrix_of(values) * probe_ - columns.col(columns.cols() - 1)).cwiseAbs();
  if ((errors > std::sqrt(epsilon) * terms + epsilon * terms.mean()).any()) return {};
  return values;
}

std::optional<VectorXd> Colouring::values_at(const Tensor& y, const Tensor& x, bool checks) const {
  if (y.numel() != row_count()) return {};
  return values_from(
      jacobian_products(y, x, seeds), [&](int row) { return jacobian_row(y, x, row); }, checks);
}

}  // namespace reel::detail
