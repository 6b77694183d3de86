// The inner loops that are compiled once for each instruction set.
#pragma once

#include <reel/detail/visibility.h>

#include <algorithm>
#include <atomic>

#include "cpu/kernels.h"
#include "kernels/cells.h"

REEL_INTERNAL_BEGIN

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
  /// Each f32 of A and B holds the bf16 of two steps: see `PairedSteps`.
  bool is_paired = false;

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
    b_step = panels.packing.width;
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

/// A square of packs of channels, such as the pixels of a tile. Places outside of its bounds read
/// as 0, and are not written.
struct Grid {
  float* first;  // within its bounds
  int64_t row_stride, column_stride;
  int64_t row_begin = 0, row_end = 6, column_begin = 0, column_end = 6;
};

/// The transforms of Winograd's F(m, 3), between pixels or taps and (m + 2)^2 points. The last
/// two add `bias` to their results if that is set, and tell whether all are finite.
struct WinogradLoops {
  using Transform = bool (*)(const Grid& to, const Grid& from, int64_t channels, const float* bias);
  Transform from_inputs, from_taps, from_outputs, to_outputs, to_taps;
};

/// The scores of attention with a row for each key, and whole packs of queries along it.
template <class T>
struct ScoreColumns {
  int64_t keys, width;
  T scale;
  const T* mask;        // in the same form, or null
  int64_t first_query;  // no query sees a later key, unless this is past the keys
};

template <class T>
struct RealLoops {
  void (*multiply)(const Product<T>& product);
  /// The same for n == 1 and unit steps, by inner products.
  void (*multiply_by_vector)(const Product<T>& product);
  /// The same for m == 1 and unit columns, reading B row by row.
  void (*multiply_by_row)(const Product<T>& product);
  /// The same for m == 1 and B in panels that are `row_panel_vectors` wide.
  void (*multiply_by_packed_row)(const Product<T>& product);
  /// Copies `depth` rows of B into rows of `full` elements. It pads the last pack with zeros.
  void (*pack_panel)(T* panel, int64_t full, const T* b, int64_t step, int64_t column,
                     int64_t depth, int64_t width);
  /// A product for each column on its own: C(i, j) = addend(i, j) + the sum over s of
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
  /// Both work in place. The second gives the gradient of the scores before their scale.
  void (*softmax_columns)(const ScoreColumns<T>& columns, T* scores);
  void (*softmax_columns_grad)(const ScoreColumns<T>& columns, T* dweights, const T* weights);
  /// For a GRU and for an LSTM.
  void (*recurrent_step[2])(const RecurrentStep<T>& step);
  void (*recurrent_step_back[2])(const RecurrentStepBack<T>& step);
  Kernel fourier, sample_image;
};

inline constexpr int row_panel_vectors = 8;

struct SimdTable {
  int vector_bytes, panel_vectors;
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
  WinogradLoops winograd[2];  // F(2, 3) and F(4, 3)
  /// Joins the bf16 of low[i] and high[i] in to[i], for i below n. `high` has `high_count` elements
  /// and counts as 0 past them. It is null on a CPU with no products of bf16.
  void (*pair_up)(float* to, const float* low, const float* high, int64_t n, int64_t high_count);
};

inline constinit std::atomic<const SimdTable*> active_table = nullptr;
const SimdTable& choose_table();
const SimdTable& baseline_table();
bool has_bf16_products();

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

REEL_INTERNAL_END
