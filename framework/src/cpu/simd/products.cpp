// Matrix products: a tile of 6 rows by 2 vectors that reads A through its strides, under the loops
// and packing of Goto and van de Geijn, "Anatomy of high-performance matrix multiplication".
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/products.cpp"
#include <hwy/foreach_target.h>
#include <reel/detail/blocks.h>

#include <algorithm>

#include "cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reel::detail::host::HWY_NAMESPACE {
namespace {

constexpr int64_t tile_rows = 6;
constexpr int64_t block_depth = 256;            // a panel of B stays in L1
constexpr int64_t block_rows = 24 * tile_rows;  // a block of A stays in L2
constexpr int64_t block_columns = 1024;

/// Transposes a square of one 128-bit vector a side.
template <class T>
HWY_INLINE void transpose_square(T* to, int64_t to_stride, const T* from, int64_t from_stride) {
#if HWY_TARGET == HWY_SCALAR
  for (size_t i = 0; i < 16 / sizeof(T); ++i) {
    for (size_t j = 0; j < 16 / sizeof(T); ++j) to[j * to_stride + i] = from[i * from_stride + j];
  }
#else
  const hn::Full128<T> d;
  const auto r0 = hn::LoadU(d, from), r1 = hn::LoadU(d, from + from_stride);
  if constexpr (sizeof(T) == 8) {
    hn::StoreU(hn::InterleaveLower(d, r0, r1), d, to);
    hn::StoreU(hn::InterleaveUpper(d, r0, r1), d, to + to_stride);
  } else {
    const auto r2 = hn::LoadU(d, from + 2 * from_stride), r3 = hn::LoadU(d, from + 3 * from_stride);
    const auto low02 = hn::InterleaveLower(d, r0, r2), low13 = hn::InterleaveLower(d, r1, r3);
    const auto high02 = hn::InterleaveUpper(d, r0, r2), high13 = hn::InterleaveUpper(d, r1, r3);
    hn::StoreU(hn::InterleaveLower(d, low02, low13), d, to);
    hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, to + to_stride);
    hn::StoreU(hn::InterleaveLower(d, high02, high13), d, to + 2 * to_stride);
    hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, to + 3 * to_stride);
  }
#endif
}

template <class T>
void transpose(T* to, int64_t to_stride, const T* from, int64_t from_stride, int64_t rows,
               int64_t columns) {
  constexpr int64_t side = 16 / sizeof(T);
  const int64_t square_rows = rows / side * side, square_columns = columns / side * side;
  for (int64_t i = 0; i < square_rows; i += side) {
    for (int64_t j = 0; j < square_columns; j += side) {
      transpose_square(to + j * to_stride + i, to_stride, from + i * from_stride + j, from_stride);
    }
  }
  for (int64_t i = square_columns == columns ? square_rows : 0; i < rows; ++i) {
    for (int64_t j = i < square_rows ? square_columns : 0; j < columns; ++j) {
      to[j * to_stride + i] = from[i * from_stride + j];
    }
  }
}

/// Copies `depth` rows of up to two vectors from B, and pads them with zeros.
template <class T>
void pack_panel(T* panel, const T* b, int64_t step, int64_t column, int64_t depth, int64_t width) {
  using V = Pack<T>;
  constexpr int64_t full = 2 * V::lanes;
  if (column == 1 || width == 1) {
    for (int64_t p = 0; p < depth; ++p, panel += full, b += step) {
      (width >= V::lanes ? V::load(b) : V::load(b, width)).store(panel);
      if (width > V::lanes) V::load(b + V::lanes, width - V::lanes).store(panel + V::lanes);
    }
    return;
  }
  if (width < full) std::memset(panel, 0, sizeof(T) * depth * full);
  if (step == 1) return transpose(panel, full, b, column, width, depth);
  for (int64_t p = 0; p < depth; ++p) {
    for (int64_t j = 0; j < width; ++j) panel[p * full + j] = b[p * step + j * column];
  }
}

/// `Rows` rows of C from `row`, for a product that is one panel wide. Rows past m repeat the last.
template <class T, int Rows, int Vectors>
HWY_INLINE void tile(const Product<T>& p, int64_t row) {
  using V = Pack<T>;
  const T* a[Rows];
  V sums[Rows][Vectors];
#pragma GCC unroll 6
  for (int r = 0; r < Rows; ++r) {
    const int64_t i = r == Rows - 1 ? std::min(row + r, p.m - 1) : row + r;
    a[r] = p.a + (p.rows ? p.rows[i] : i * p.a_row);
    for (int v = 0; v < Vectors; ++v) sums[r][v] = V(0);
  }
  const T* b = p.b;
  const int64_t a_step = p.a_step, b_step = p.b_step;
  for (int64_t segment = 0; segment < p.segment_count; ++segment) {
    int64_t at = p.segments ? p.segments[segment] : 0;
#pragma GCC unroll 2
    for (int64_t left = p.k; left > 0; --left, at += a_step, b += b_step) {
      V across[Vectors];
      for (int v = 0; v < Vectors; ++v) across[v] = V::load(b + v * V::lanes);
#pragma GCC unroll 6
      for (int r = 0; r < Rows; ++r) {
        const V down = hn::Set(typename V::Tag(), a[r][at]);
        for (int v = 0; v < Vectors; ++v) sums[r][v] = fma(down, across[v], sums[r][v]);
      }
    }
  }
  const int64_t last_width = p.n - (Vectors - 1) * V::lanes, c_row = p.c_row, rows = p.m - row;
  const T* addend = p.addend ? p.addend + row * p.addend_row : nullptr;
  const int64_t addend_row = p.addend_row;
  T* c = p.c + row * c_row;
#pragma GCC unroll 6
  for (int r = 0; r < Rows; ++r) {
    if (r == Rows - 1 && r >= rows) break;
#pragma GCC unroll 2
    for (int v = 0; v < Vectors; ++v) {
      const int64_t from = r * addend_row + v * V::lanes, to = r * c_row + v * V::lanes;
      if (v < Vectors - 1 || last_width == V::lanes) {
        (addend ? sums[r][v] + V::load(addend + from) : sums[r][v]).store(c + to);
      } else {
        (addend ? sums[r][v] + V::load(addend + from, last_width) : sums[r][v])
            .store(c + to, last_width);
      }
    }
  }
}

template <class T, int Vectors>
HWY_NOINLINE void multiply_panel(const Product<T>& p) {
  int64_t row = 0;
  // Seven or eight rows at the end go as four and the rest: a tile of two wastes the multipliers.
  for (int64_t left = p.m; left > 8 || left == 5 || left == 6; left -= 6, row += 6) {
    tile<T, 6, Vectors>(p, row);
  }
  for (; p.m - row > 2; row += 4) tile<T, 4, Vectors>(p, row);
  if (row < p.m) tile<T, 2, Vectors>(p, row);
}

/// A product of at most `block_columns` columns and about `block_depth` steps.
template <class T>
void multiply_block(const Product<T>& p) {
  constexpr int64_t lanes = Pack<T>::lanes, full = 2 * lanes;
  const int64_t depth = p.k * p.segment_count;
  // Strides of many cache lines crowd a few sets of the cache; a copy pays if it is read often.
  const auto crowds = [&](int64_t step) {
    return step * sizeof(T) % 256 == 0 && depth * step > 8192;
  };
  const bool packs_b = (p.b_column != 1 && p.n > 1) || (p.m > 4 * tile_rows && crowds(p.b_step));
  const bool packs_a = p.a_row == 1 && !p.rows && p.n > 4 * full && crowds(p.a_step);
  const bool keeps_panels = packs_b && p.m > block_rows;
  const Scratch<T> panels(depth * (keeps_panels ? p.n + full : packs_b || p.n % lanes ? full : 0));
  const Scratch<T> block(packs_a ? depth * block_rows : 0);

  for (int64_t row = 0; row < p.m; row += block_rows) {
    Product<T> part = p;
    part.m = std::min(block_rows, p.m - row);
    if (p.rows) part.rows += row;
    if (!p.rows) part.a += row * p.a_row;
    if (packs_a) {
      for (int64_t step = 0; step < depth; ++step) {
        std::memcpy(&block[step * block_rows], part.a + step * p.a_step, sizeof(T) * part.m);
      }
      part.a = block.data();
      part.a_step = block_rows;
    }
    for (int64_t column = 0; column < p.n; column += full) {
      part.n = std::min(full, p.n - column);
      part.b = p.b + column * p.b_column;
      part.b_step = p.b_step;
      if (packs_b || part.n % lanes != 0) {
        T* panel = panels.data() + (keeps_panels ? column * depth : 0);
        if (row == 0) pack_panel(panel, part.b, p.b_step, p.b_column, depth, part.n);
        part.b = panel;
        part.b_step = full;
      }
      part.c = p.c + row * p.c_row + column;
      if (p.addend) part.addend = p.addend + row * p.addend_row + column;
      part.n > lanes ? multiply_panel<T, 2>(part) : multiply_panel<T, 1>(part);
    }
    const int64_t together = p.n == p.c_row ? part.m : 1;
    for (int64_t i = row; p.epilogue && i < row + part.m; i += together) {
      (*p.epilogue)(p.c + i * p.c_row, together * p.n);
    }
  }
}

/// Each element's terms are grouped by the depth alone, so any split of C gives the same bits.
template <class T>
void multiply(const Product<T>& p) {
  const int64_t blocks = ceil_div(p.k * p.segment_count, block_depth);
  if (blocks <= 1 && p.n <= block_columns) return multiply_block(p);
  const int64_t extent = p.segments ? p.segment_count : p.k;
  const int64_t share = std::max<int64_t>(ceil_div(extent, std::max<int64_t>(blocks, 1)), 1);
  for (int64_t column = 0; column < p.n; column += block_columns) {
    for (int64_t start = 0; start == 0 || start < extent; start += share) {
      Product<T> part = p;
      part.n = std::min(block_columns, p.n - column);
      part.b += column * p.b_column + start * (p.segments ? p.k : 1) * p.b_step;
      part.c += column;
      if (p.segments) {
        part.segments += start;
        part.segment_count = std::min(share, extent - start);
      } else {
        part.a += start * p.a_step;
        part.k = std::min(share, extent - start);
      }
      if (p.addend) part.addend += column;
      if (start > 0) {
        part.addend = part.c;
        part.addend_row = p.c_row;
      }
      if (start + share < extent) part.epilogue = nullptr;
      multiply_block(part);
    }
  }
}

template <class T>
void multiply_by_vector(const Product<T>& p) {
  using V = Pack<T>;
  constexpr int together = 4;
  for (int64_t row = 0; row < p.m; row += together) {
    const T* a[together];
    double totals[together] = {};
    for (int r = 0; r < together; ++r) a[r] = p.a + std::min(row + r, p.m - 1) * p.a_row;
    for (int64_t start = 0; start < p.k; start += block_depth * V::lanes) {
      const int64_t end = std::min(p.k, start + block_depth * V::lanes);
      V sums[together] = {V(0), V(0), V(0), V(0)};
      int64_t i = start;
      for (; i + V::lanes <= end; i += V::lanes) {
        for (int r = 0; r < together; ++r)
          sums[r] = fma(V::load(a[r] + i), V::load(p.b + i), sums[r]);
      }
      for (int r = 0; r < together; ++r) {
        if (i < end) sums[r] = fma(V::load(a[r] + i, end - i), V::load(p.b + i, end - i), sums[r]);
        totals[r] += sums[r].sum();
      }
    }
    for (int64_t i = row; i < std::min(row + together, p.m); ++i) {
      p.c[i * p.c_row] = T(totals[i - row] + (p.addend ? p.addend[i * p.addend_row] : T(0)));
    }
  }
}

template <class T>
void add_loops(RealLoops<T>& loops) {
  loops.multiply = multiply<T>;
  loops.multiply_by_vector = multiply_by_vector<T>;
  loops.transpose = transpose<T>;
}

}  // namespace

void add_products(SimdTable& table) {
  add_loops(table.floats);
  add_loops(table.doubles);
}

}  // namespace reel::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
