// Matrix products: a tile of registers that reads A through its strides, under the loops and
// packing of Goto and van de Geijn, "Anatomy of high-performance matrix multiplication".
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/products.cpp"
#include <hwy/foreach_target.h>
#include <reel/internal/builtins.h>
#include <reel/internal/scratch.h>

#include <algorithm>

#include "cpu/simd/products-inl.h"
#include "cpu/simd/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reel::detail::host::HWY_NAMESPACE {
namespace {

constexpr bool has_32_registers = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64;
constexpr int most_vectors = has_32_registers ? 4 : 2;  // across a tile
constexpr bool masks_loads = HWY_TARGET == HWY_AVX3;    // cheaply, so a ragged B needs no copy
constexpr int64_t block_rows = 144;                     // a block of A stays in L2
constexpr int64_t block_columns = 1024;

#if HWY_TARGET == HWY_AVX3 && !HWY_COMPILER_MSVC
void pair_up(float* to, const float* low, const float* high, int64_t n, int64_t high_count) {
  using V = Pack<float>;
  alignas(64) static constexpr int16_t interleaved[] = {0,  16, 1,  17, 2,  18, 3,  19, 4,  20, 5,
                                                        21, 6,  22, 7,  23, 8,  24, 9,  25, 10, 26,
                                                        11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
  const auto paired = [](V a, V b) HWY_ATTR {
    __m512i both;
    asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(a.raw.raw), "v"(b.raw.raw));
    return V({_mm512_castsi512_ps(_mm512_permutexvar_epi16(_mm512_load_si512(interleaved), both))});
  };
  int64_t i = 0;
  for (; i + V::lanes <= high_count; i += V::lanes)
    paired(V::load(low + i), V::load(high + i)).store(to + i);
  for (; i < n; i += V::lanes) {
    const int64_t count = std::min(n - i, V::lanes);
    paired(V::load(low + i, count), i < high_count ? V::load(high + i, high_count - i) : V(0))
        .store(to + i, count);
  }
}
#endif

template <class T>
void pack_panel(T* panel, int64_t full, const T* b, int64_t step, int64_t column, int64_t depth,
                int64_t width) {
  using V = Pack<T>;
  if (column == 1 || width == 1) {
    for (int64_t p = 0; p < depth; ++p, panel += full, b += step) {
      int64_t j = 0;
      for (; j + V::lanes <= width; j += V::lanes) V::load(b + j).store(panel + j);
      if (j < width) V::load(b + j, width - j).store(panel + j);
    }
    return;
  }
  for (int64_t p = 0; width < full && p < depth; ++p) V(0).store(panel + (p + 1) * full - V::lanes);
  if (step == 1) return transpose(panel, full, b, column, width, depth);
  for (int64_t p = 0; p < depth; ++p) {
    for (int64_t j = 0; j < width; ++j) panel[p * full + j] = b[p * step + j * column];
  }
}

/// `Rows` rows of C from `row`, for a product that is one panel wide. The last row may lie past m,
/// and then repeats the one before. If `Ragged`, so is the last vector.
template <class T, int Rows, int Vectors, bool Ragged, bool Paired>
HWY_INLINE void tile(const Product<T>& p, int64_t row) {
  using V = Pack<T>;
  const int64_t last_width = p.n - (Vectors - 1) * V::lanes;
  const bool is_short = row + Rows > p.m;
  const T* a[Rows];
  V sums[Rows][Vectors];
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
    const int64_t i = r == Rows - 1 && is_short ? row + r - 1 : row + r;
    a[r] = p.a + (p.rows ? p.rows[i] : i * p.a_row);
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) sums[r][v] = V(0);
  }
  if (p.k * p.segment_count >= 32) {  // C's lines then arrive while the sums are made
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
      for (size_t at = 0; at < Vectors * sizeof(V); at += 64)
        REEL_PREFETCH(reinterpret_cast<char*>(p.c + std::min(row + r, p.m - 1) * p.c_row) + at, 1);
    }
  }
  const T* b = p.b;
  const int64_t a_step = p.a_step, b_step = p.b_step;
  for (int64_t segment = 0; segment < p.segment_count; ++segment) {
    int64_t at = p.segments ? p.segments[segment] : 0;
    for (int64_t left = p.k; left > 0; --left, at += a_step, b += b_step) {
      V across[Vectors];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        const bool is_masked = masks_loads && Ragged && v == Vectors - 1;
        across[v] = is_masked ? V::load(b + v * V::lanes, last_width) : V::load(b + v * V::lanes);
      }
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
        const V down = hn::Set(typename V::Tag(), a[r][at]);
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v)
          sums[r][v] = add_product<Paired>(down, across[v], sums[r][v]);
      }
    }
  }
  const auto each_row = [&](auto* first, int64_t stride, const auto& visit) HWY_ATTR {
    first += row * stride;
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
      if (r == Rows - 1 && is_short) break;
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) {
        visit(sums[r][v], first + r * stride + v * V::lanes, Ragged && v == Vectors - 1);
      }
    }
  };
  if (p.addend) {
    each_row(p.addend, p.addend_row, [&](V& sum, const T* from, bool is_part) HWY_ATTR {
      sum = sum + (is_part ? V::load(from, last_width) : V::load(from));
    });
  }
  each_row(p.c, p.c_row, [&](V sum, T* to, bool is_part) HWY_ATTR {
    is_part ? sum.store(to, last_width) : sum.store(to);
  });
}

template <class T, int Vectors, bool Ragged, bool Paired = false>
HWY_FLATTEN HWY_NOINLINE void multiply_panel(const Product<T>& p) {
  // A tile needs eight sums to keep two multipliers busy.
  constexpr int rows = Vectors == 1 ? 8 : 6;
  int64_t row = 0;
  // Packed weights come from memory. So each tile asks for its share of the next panel.
  uintptr_t next = reinterpret_cast<uintptr_t>(p.b) + p.n * p.b_column * sizeof(T);
  const int64_t lines =
      p.is_packed ? std::min<int64_t>(
                        p.k * p.segment_count * Vectors * sizeof(Pack<T>) / 64 * rows / p.m + 1, 32)
                  : 0;
  // Seven or eight rows at the end go as four and the rest: a tile of two wastes the multipliers.
  for (int64_t left = p.m; left > 8 || left == rows - 1 || left == rows;
       left -= rows, row += rows) {
    for (int64_t line = 0; line < lines; ++line, next += 64) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      REEL_PREFETCH(reinterpret_cast<const char*>(next), 0, 2);
    }
    tile<T, rows, Vectors, Ragged, Paired>(p, row);
  }
  for (; p.m - row > 2; row += 4) tile<T, 4, Vectors, Ragged, Paired>(p, row);
  if (row < p.m) tile<T, 2, Vectors, Ragged, Paired>(p, row);
}

template <class T, int Vectors = most_vectors>
HWY_INLINE void multiply_any_panel(const Product<T>& p) {
  constexpr int64_t lanes = Pack<T>::lanes;
  if constexpr (Vectors > 1) {
    if (p.n <= (Vectors - 1) * lanes) return multiply_any_panel<T, Vectors - 1>(p);
  }
  if constexpr (may_be_paired<T>) {
    if (p.is_paired) return multiply_panel<T, Vectors, true, true>(p);
  }
  p.n == Vectors* lanes ? multiply_panel<T, Vectors, false>(p)
                        : multiply_panel<T, Vectors, true>(p);
}

/// A product of at most `block_columns` columns and about `block_depth` steps.
template <class T>
void multiply_block(const Product<T>& p) {
  constexpr int64_t lanes = Pack<T>::lanes;
  const int64_t depth = p.k * p.segment_count, vectors = ceil_div(p.n, lanes);
  // Five vectors go as three and two, not as four and one.
  const int64_t widest = lanes * (p.is_packed                         ? most_vectors
                                  : vectors <= most_vectors           ? vectors
                                  : vectors == 5 && most_vectors == 4 ? 3
                                                                      : most_vectors);
  // Strides of many cache lines crowd a few sets of the cache; a copy pays if it is read often.
  const auto crowds = [&](int64_t step) {
    return step * sizeof(T) % 256 == 0 && depth * step > 8192;
  };
  const bool is_unaligned =
      p.b_step % lanes != 0 || reinterpret_cast<uintptr_t>(p.b) % sizeof(Pack<T>) != 0;
  const bool packs_b = (p.b_column != 1 && p.n > 1 && !p.is_packed) ||
                       (p.m > 24 && p.b_step != widest && (crowds(p.b_step) || is_unaligned));
  const bool packs_end = !masks_loads && !p.is_packed && p.n % lanes != 0;
  const bool packs_a = p.a_row == 1 && !p.rows && p.n > 4 * widest && crowds(p.a_step);
  // A shallow product is bound by its stores, which are fastest along the rows.
  const int64_t height =
      depth <= 16 && p.n > 4 * widest && !packs_a && !packs_end ? 12 : block_rows;
  const bool keeps_panels = packs_b && p.m > height;
  const Scratch<T> panels(depth * (keeps_panels           ? vectors * lanes
                                   : packs_b || packs_end ? widest
                                                          : 0));
  const Scratch<T> block(packs_a ? depth * block_rows : 0);

  for (int64_t row = 0; row < p.m; row += height) {
    Product<T> part = p;
    part.m = std::min(height, p.m - row);
    if (p.rows) part.rows += row;
    if (!p.rows) part.a += row * p.a_row;
    if (packs_a) {
      for (int64_t step = 0; step < depth; ++step) {
        std::memcpy(&block[step * block_rows], part.a + step * p.a_step, sizeof(T) * part.m);
      }
      part.a = block.data();
      part.a_step = block_rows;
    }
    for (int64_t column = 0; column < p.n; column += widest) {
      part.n = std::min(widest, p.n - column);
      part.b = p.b + column * p.b_column;
      part.b_step = p.b_step;
      if (packs_b || (packs_end && part.n % lanes != 0)) {
        T* panel = panels.data() + (keeps_panels ? column * depth : 0);
        part.b_step = ceil_div(part.n, lanes) * lanes;
        if (row == 0) pack_panel(panel, part.b_step, part.b, p.b_step, p.b_column, depth, part.n);
        part.b = panel;
      }
      part.c = p.c + row * p.c_row + column;
      if (p.addend) part.addend = p.addend + row * p.addend_row + column;
      multiply_any_panel(part);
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
  // Where all of B stays in the cache, each band of C is finished while it is there too.
  if (p.is_packed && p.m > 2 * block_rows && p.k * p.segment_count * p.n * sizeof(T) <= 640 << 10) {
    for (int64_t row = 0; row < p.m; row += block_rows)
      multiply(p.rows_from(row, row + block_rows));
    return;
  }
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
void add_loops(RealLoops<T>& loops) {
  loops.multiply = multiply<T>;
  loops.pack_panel = pack_panel<T>;
  loops.transpose = transpose<T>;
}

}  // namespace

void add_products(SimdTable& table) {
  table.panel_vectors = most_vectors;
  add_loops(table.floats);
  add_loops(table.doubles);
#if HWY_TARGET == HWY_AVX3 && !HWY_COMPILER_MSVC
  if (has_bf16_products()) table.pair_up = pair_up;
#endif
}

}  // namespace reel::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
