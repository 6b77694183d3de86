// The inner loops that are compiled once for each instruction set.
#pragma once

#include <algorithm>
#include <atomic>

#include "cpu/kernels.h"

namespace reel::detail {
struct Philox;
}

namespace reel::detail::host {

/// Computes n neighbouring results. Input k holds n elements too, or one if bit k of `repeated`.
using Loop = void (*)(void* out, const void* const* in, unsigned repeated, int64_t n);
/// A bit of `repeated`: the loop may write on to the end of the output's last 64 bytes. A whole
/// store reaches the next loop's load at once, and a masked one only through the cache.
inline constexpr unsigned has_room = 8;

/// Ways to join a product a * b to a third input c in one loop. Both are rounded.
enum class MultiplyAnd : uint8_t { add, subtract, subtract_from };

/// C = A B + addend. The k index runs over `segment_count` segments of `k` steps each, so that a
/// convolution can read its patches in place: A(i, s, p) = a[row(i) + segments[s] + p * a_step].
template <class T>
struct Product {
  int64_t m, n, k;
  const T* a;
  int64_t a_row, a_step;
  const T* b;
  int64_t b_step, b_column;
  T* c;
  int64_t c_row;
  const T* addend = nullptr;  // may be c
  int64_t addend_row = 0;
  const int64_t* rows = nullptr;  // if set, row(i) is rows[i] and not i * a_row
  const int64_t* segments = nullptr;
  int64_t segment_count = 1;
  const Epilogue* epilogue = nullptr;
  /// B lies in panels that are as wide as a tile and `b_step`, and padded with zeros. `b_column`
  /// leads only to the first column of a panel.
  bool is_packed = false;

  [[nodiscard]] Product rows_from(int64_t begin, int64_t end) const {
    Product part = *this;
    part.m = std::min(end, m) - begin;
    if (rows) part.rows += begin;
    if (!rows) part.a += begin * a_row;
    part.c += begin * c_row;
    if (addend) part.addend += begin * addend_row;
    return part;
  }

  void use(const Panels& panels) {
    b = static_cast<const T*>(panels.first);
    b_step = panels.width;
    b_column = k * segment_count;
    is_packed = true;
  }
};

/// Some rows of f32 [rows, channels, inner], and for each channel a number to count from.
struct Channels {
  int64_t rows, count, inner;
  const float* x;
  const float* dy;  // may be null
  const float* origins;
};

template <class T>
struct RealLoops {
  void (*multiply)(const Product<T>& product);
  /// The same for n == 1 and unit steps, by inner products.
  void (*multiply_by_vector)(const Product<T>& product);
  /// The same for m == 1 and unit columns, reading B row by row.
  void (*multiply_by_row)(const Product<T>& product);
  /// The same for each column on its own: C(i, j) = addend(i, j) + the sum over s of
  /// a[rows[i] + segments[s] + j] B(s, j). It takes no epilogue.
  void (*multiply_channels)(const Product<T>& product);
  /// By Reducer. Combines `rows` rows, `stride` apart, into the `width` totals.
  void (*fold_columns[5])(void* totals, const T* x, int64_t rows, int64_t stride, int64_t width);
  /// By Reducer, the total of one row.
  double (*fold_row[5])(const T* x, int64_t n);
  /// Both are gathered in f64. The largest size of an element is NaN if one is.
  double (*inner_product)(const T* a, const T* b, int64_t n);
  double (*largest_size)(const T* x, int64_t n);
  /// to = y + factor * x, where `to` may be y.
  void (*add_scaled)(T* to, const T* y, T factor, const T* x, int64_t n);
  Loop multiply_and[3];
  Loop every_second;  // element of its input, into an output that has room
  /// to[j * to_stride + i] = from[i * from_stride + j]
  void (*transpose)(T* to, int64_t to_stride, const T* from, int64_t from_stride, int64_t rows,
                    int64_t columns);
};

struct SimdTable {
  int vector_bytes, panel_bytes;
  Loop elementwise[primitive_count][dtype_count];
  Loop convert[dtype_count][dtype_count];  // from, to
  RealLoops<float> floats;
  RealLoops<double> doubles;
  Kernel rows, update, max_pool_f32, max_pool_grad_f32, avg_pool, avg_pool_grad;
  /// The bits of `count` blocks of a draw, from the `first` on.
  void (*philox)(Philox* bits, uint64_t seed, int64_t first, int64_t count, uint64_t draw);
  /// Adds u to `sums` and u (x - origin) to `products`, where u is dy, or else x - origin.
  void (*sum_channels)(const Channels& channels, double* sums, double* products);
  /// out = (x - origin) * a + b, or with dy, (x - origin) * a * c + b + dy * d. Each factor has an
  /// element for each channel, and they follow each other.
  void (*map_channels)(const Channels& channels, const float* factors, float* out);
};

inline constinit std::atomic<const SimdTable*> active_table = nullptr;
const SimdTable& choose_table();
const SimdTable& baseline_table();

/// The loops of the best instruction set that the CPU has.
inline const SimdTable& simd() {
  const SimdTable* table = active_table.load(std::memory_order_acquire);
  return table ? *table : choose_table();
}

template <class T>
auto& real_loops(auto& table) {
  if constexpr (sizeof(T) == 4) {
    return table.floats;
  } else {
    return table.doubles;
  }
}

}  // namespace reel::detail::host
