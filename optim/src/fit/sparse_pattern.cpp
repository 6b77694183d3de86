#include "fit/sparse_pattern.h"

#include <algorithm>
#include <numeric>

namespace reel::detail {
namespace {

/// For fewer elements, or a greater share of entries or of passes, a dense Jacobian is as fast.
constexpr int64_t least_elements = 48;
constexpr int64_t least_saving = 4;

/// The short rows that each column has an entry in.
Sparsity transposed(const SparsePattern& pattern, int column_count) {
  Sparsity rows{std::vector<int>(static_cast<size_t>(column_count) + 2), {}};
  const auto each_entry = [&](const auto& visit) {
    for (int row = 0; row < pattern.row_count(); ++row) {
      if (pattern.is_long(row)) continue;
      for (const int column : pattern.columns_of(row)) visit(row, column);
    }
  };
  each_entry([&](int /*row*/, int column) { ++rows.starts[column + 2]; });
  std::partial_sum(rows.starts.begin(), rows.starts.end(), rows.starts.begin());
  rows.columns.resize(static_cast<size_t>(rows.starts.back()));
  each_entry([&](int row, int column) { rows.columns[rows.starts[column + 1]++] = row; });
  return rows;
}

}  // namespace

// Greedily, column by column. It notes the pattern of S'S on its way.
int SparsePattern::colour(int column_count) {
  const Sparsity rows = transposed(*this, column_count);
  std::vector<int> taken_for, seen_for(static_cast<size_t>(column_count), -1), later;
  std::vector<std::vector<int>> long_rows(static_cast<size_t>(column_count));
  int size = column_count;
  for (int row = 0; row < row_count(); ++row) {
    if (!is_long(row)) continue;
    for (const int column : columns_of(row)) long_rows[column].push_back(size);
    ++size;
  }
  system.resize(size, size);
  for (int column = 0; column < column_count; ++column) {
    later = long_rows[column];
    later.push_back(seen_for[column] = column);
    for (int at = rows.starts[column]; at < rows.starts[column + 1]; ++at) {
      for (const int other : columns_of(rows.columns[at])) {
        if (std::exchange(seen_for[other], column) == column) continue;
        other < column ? void(taken_for[colours[other]] = column) : later.push_back(other);
      }
    }
    const auto free = std::ranges::find_if(taken_for, [&](int taker) { return taker != column; });
    colours.push_back(static_cast<int>(free - taken_for.begin()));
    if (free == taken_for.end()) taken_for.push_back(-1);
    std::ranges::sort(later);
    system.startVec(column);
    for (const int row : later) system.insertBack(row, column) = 0;
  }
  for (int row = column_count; row < size; ++row) {
    system.startVec(row);
    system.insertBack(row, row) = 0;
  }
  system.finalize();
  return static_cast<int>(taken_for.size()) + size - column_count;
}

void SparsePattern::lay_out_system(int column_count) {
  const int* const rows = system.innerIndexPtr();
  const auto place_of = [&](int row, int column) {
    const int* starts = system.outerIndexPtr() + column;
    return static_cast<int>(std::lower_bound(rows + starts[0], rows + starts[1], row) - rows);
  };
  for (int row = 0, extra = column_count; row < row_count(); ++row) {
    const std::span<const int> columns = columns_of(row);
    for (size_t a = 0; a < columns.size(); ++a) {
      if (is_long(row)) places.push_back(place_of(extra, columns[a]));
      for (size_t b = 0; b <= a && !is_long(row); ++b)
        places.push_back(place_of(columns[a], columns[b]));
    }
    extra += is_long(row) ? 1 : 0;
  }
  factor.analyzePattern(system);
}

std::shared_ptr<SparsePattern> SparsePattern::of(const Tensor& residuals, const Tensor& x) {
  const int64_t n = x.numel();
  if (n < least_elements || residuals.empty()) return nullptr;
  std::optional<Sparsity> entries = sparsity_of(residuals, x, n * residuals.numel() / least_saving);
  if (!entries) return nullptr;
  auto pattern = std::make_shared<SparsePattern>();
  pattern->entries = std::move(*entries);
  const double usual = static_cast<double>(pattern->entries.columns.size()) / pattern->row_count();
  pattern->longest_short_row = static_cast<size_t>(std::max(8 * usual, 2 * std::sqrt(n)));
  if (pattern->colour(static_cast<int>(n)) > n / least_saving) return nullptr;
  pattern->lay_out_system(static_cast<int>(n));

  const int64_t count = std::ranges::max(pattern->colours) + 1;
  const Eigen::ArrayXd sizes = on_host(x).cwiseAbs();
  pattern->probe = on_host(like(x, random_signs(n, 0).array() * (sizes > 0).select(sizes, 1)));
  std::vector<double> seeds(static_cast<size_t>(count * n));
  for (int64_t column = 0; column < n; ++column) seeds[pattern->colours[column] * n + column] = 1;
  seeds.insert(seeds.end(), pattern->probe.begin(), pattern->probe.end());
  pattern->seeds = tensor(seeds, {count + 1, n}).to(x.dtype()).to(x.device());
  return pattern;
}

}  // namespace reel::detail
