#include "fit/sparse_pattern.h"

#include <algorithm>

namespace reel::detail {

void SparsePattern::lay_out_system() {
  const Sparsity rows = transposed();
  std::vector<int> seen_for(colours.size(), -1), later;
  std::vector<std::vector<int>> long_rows(colours.size());
  int size = column_count();
  for (int row = 0; row < row_count(); ++row) {
    if (!is_long(row)) continue;
    for (const int column : columns_of(row)) long_rows[column].push_back(size);
    ++size;
  }
  system.resize(size, size);
  for (int column = 0; column < column_count(); ++column) {
    later = long_rows[column];
    later.push_back(column);
    for (int at = rows.starts[column]; at < rows.starts[column + 1]; ++at) {
      for (const int other : columns_of(rows.columns[at])) {
        if (other > column && std::exchange(seen_for[other], column) != column)
          later.push_back(other);
      }
    }
    std::ranges::sort(later);
    system.startVec(column);
    for (const int row : later) system.insertBack(row, column) = 0;
  }
  for (int row = column_count(); row < size; ++row) {
    system.startVec(row);
    system.insertBack(row, row) = 0;
  }
  system.finalize();
}

void SparsePattern::find_places() {
  const int* const rows = system.innerIndexPtr();
  const auto place_of = [&](int row, int column) {
    const int* starts = system.outerIndexPtr() + column;
    return static_cast<int>(std::lower_bound(rows + starts[0], rows + starts[1], row) - rows);
  };
  for (int row = 0, extra = column_count(); row < row_count(); ++row) {
    const std::span<const int> columns = columns_of(row);
    for (size_t a = 0; a < columns.size(); ++a) {
      if (is_long(row)) places.push_back(place_of(extra, columns[a]));
      for (size_t b = 0; b <= a && !is_long(row); ++b)
        places.push_back(place_of(columns[a], columns[b]));
    }
    extra += is_long(row) ? 1 : 0;
  }
}

SparsePattern::SparsePattern(Colouring colouring) : Colouring(std::move(colouring)) {
  lay_out_system();
  find_places();
  factor.analyzePattern(system);
}

std::shared_ptr<SparsePattern> SparsePattern::of(const Tensor& residuals, const Tensor& x) {
  std::optional<Colouring> colouring = Colouring::of(residuals, x);
  return colouring ? std::make_shared<SparsePattern>(std::move(*colouring)) : nullptr;
}

}  // namespace reel::detail
