// The innermost step of every reduction on the CPU.
#pragma once

#include <algorithm>

#include "cpu/simd/table.h"
#include "kernels/reducers.h"

namespace reel::detail::host {

/// A float total of so few neighbouring terms is better made beside others than alone.
inline constexpr int64_t most_short_terms = 48;

/// Combines `rows` rows, `stride` apart, of `width` elements, `across` apart, into the totals.
template <class R, class T = typename R::Element, class Total = typename R::Total>
void fold_rows(Total* totals, const T* x, int64_t rows, int64_t stride, int64_t width,
               int64_t across) {
  constexpr int64_t fold_width = 64;  // that short rows are gathered into, to fill the vectors
  if constexpr (std::is_floating_point_v<T>) {
    const RealLoops<T>& simd_loops = real_loops<T>(simd());
    const auto fold_columns = simd_loops.fold_columns[static_cast<size_t>(R::reducer)];
    if (width == 1 && stride == 1) {
      const double total = simd_loops.fold_row[static_cast<size_t>(R::reducer)](x, rows);
      *totals = R::combine(*totals, static_cast<Total>(total));
      return;
    }
    if (across == 1 && stride == width && width < 8 && rows * width >= 4 * fold_width) {
      const int64_t group = fold_width / width, wide = group * width, whole = rows / group;
      Total gathered[fold_width];
      std::fill_n(gathered, wide, R::identity());
      fold_columns(gathered, x, whole, wide, wide);
      for (int64_t j = 0; j < wide; j += width) {
        for (int64_t k = 0; k < width; ++k) totals[k] = R::combine(totals[k], gathered[j + k]);
      }
      x += whole * wide;
      rows -= whole * group;
    }
    if (across == 1) return fold_columns(totals, x, rows, stride, width);
    if (stride == 1 && rows >= 4 && rows <= most_short_terms) {  // are turned to lie side by side
      T turned[most_short_terms * fold_width];
      for (int64_t j = 0; j < width; j += fold_width) {
        const int64_t count = std::min(fold_width, width - j);
        simd_loops.transpose(turned, fold_width, x + j * across, across, count, rows);
        fold_columns(totals + j, turned, rows, fold_width, count);
      }
      return;
    }
  }
  if (width == 1) {
    Total total = *totals;
    for (int64_t i = 0; i < rows; ++i) total = R::combine(total, R::term(x[i * stride]));
    *totals = total;
    return;
  }
  for (int64_t i = 0; i < rows; ++i, x += stride) {
    for (int64_t j = 0; j < width; ++j) totals[j] = R::combine(totals[j], R::term(x[j * across]));
  }
}

}  // namespace reel::detail::host
