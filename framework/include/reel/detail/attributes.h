// The constant arguments of each primitive, as plain structs, with its inputs and outputs.
// "Rows" are the runs along the last axis. Inputs in brackets may be left out.
// Equal attributes let a program compute equal calls once.
#pragma once

#include <reel/detail/primitives.h>
#include <reel/detail/scalar.h>
#include <reel/detail/update_attrs.h>
#include <reel/device.h>
#include <reel/shape.h>

namespace reel::detail {

struct NoAttrs {};

/// view: x -> the elements that the map names. overwrite: x, values -> x with those replaced.
/// Index `a` of x is start[a] + step[a] * (index follows[a] of the view), or start[a] where
/// follows[a] is -1. An axis of the view that nothing follows repeats its elements.
struct ViewAttrs {
  Shape from, to;
  int64_t start[max_rank], step[max_rank];
  int8_t follows[max_rank];
  bool operator==(const ViewAttrs&) const = default;
};

/// reshape: x -> x, whose strides must allow it.
struct ReshapeAttrs {
  Shape from, to;
  bool operator==(const ReshapeAttrs&) const = default;
};

/// cat: pieces... -> joined. The axis is followed by more int64s: where along it each piece starts,
/// and where the last one ends.
struct CatAttrs {
  int64_t axis;
};

/// convert: x -> a copy. `Order::any` keeps the order of x's axes in memory.
struct ConvertAttrs {
  DType from, to;
  Order order;
  bool operator==(const ConvertAttrs&) const = default;
};

/// transfer: x -> x on another device.
struct TransferAttrs {
  Device from, to;
  bool operator==(const TransferAttrs&) const = default;
};

/// What a primitive with no tensor to take after makes.
struct Blank {
  Shape shape;
  DType dtype;
  Device device;
  bool operator==(const Blank&) const = default;
};

/// fill: -> `value` everywhere.
struct FillAttrs {
  Blank blank;
  Scalar value;
};

/// iota: -> 0, 1, 2, ... as i64.
struct IotaAttrs {
  Blank blank;
  bool operator==(const IotaAttrs&) const = default;
};

/// random: state -> draws. The state is i64 [2], on the CPU but for a GPU's graph.
struct RandomAttrs {
  enum class Kind : uint8_t { uniform, normal, integer };
  Blank blank;
  Kind kind;
  int64_t low;    // integers are low + [0, span)
  uint64_t span;  // 0 stands for 2^64
  bool operator==(const RandomAttrs&) const = default;
};

enum class Reducer : uint8_t { sum, prod, max, min, norm };

/// reduce: x, [addend] -> reduction * scale + addend. Scale and addend are for float sums.
/// Sums and products take i64 or floats. `norm` is sqrt(scale * sum of squares), for floats.
struct ReduceAttrs {
  Shape from;
  Reducer reducer;
  bool keepdim;
  uint32_t axes;  // a bit for each
  double scale;
  bool operator==(const ReduceAttrs&) const = default;
};

// cumsum: x -> running sums of each row; i64 or floats.
// recurrence: a, [b] -> y with y[i] = a[i] y[i - 1] + b[i] along each row, where y[-1] is 0. With
// no b, the running products of a; i64 or floats.

/// searchsorted: ascending rows, values -> for each value, how many of its row are less, as i64.
struct SearchAttrs {
  bool counts_equal;
  bool operator==(const SearchAttrs&) const = default;
};

/// argsort: x -> the i64 indices that sort each row, stably, with NaN as the greatest.
struct SortAttrs {
  bool descending;
  // A GPU's kernel takes these only for a count of 1.
  bool nan_leads = false;     // in either direction
  int64_t count = INT64_MAX;  // the most indices that a row gives
  bool operator==(const SortAttrs&) const = default;
};

/// gather: x, index -> picked. scatter_add: x, index, source -> x with source added.
/// The index is i64, and has the shape of `picked` or `source` and, but for `axis`, that of x.
struct IndexAttrs {
  const char* op;  // for the message about a bad index
  int axis;
  int64_t bound;  // x's size along the axis
  bool wraps;     // negative indices count from the end
  bool replaces;  // scatter_add writes in place of adding; the last write counts
  bool operator==(const IndexAttrs&) const = default;
};

// put: x, row-major i64 positions that are in range, values of their shape -> x with those written.

/// matmul: a, b, [addend] -> a b + addend, for floats. The batch axes of a and b are equal.
/// The addend is one row or has the shape of the result.
struct MatmulAttrs {
  bool transpose_a, transpose_b;
  bool row_addend;
  bool operator==(const MatmulAttrs&) const = default;
};

/// How a window slides along one axis of an image.
struct Slide {
  int64_t in, out;  // sizes of the images
  int64_t kernel, stride, padding, dilation;
  bool operator==(const Slide&) const = default;
};

/// Images are [N, C, H, W], and weights [out, in / groups, kH, kW].
/// conv: x, weight, [bias] -> y. conv_input_grad: dy, weight -> dx. conv_weight_grad: x, dy -> dw.
struct ConvAttrs {
  Slide rows, columns;
  int64_t groups;
  bool operator==(const ConvAttrs&) const = default;
};

/// max_pool: x -> y, the i32 position of each maximum in its plane. max_pool_grad: dy, those -> dx.
/// avg_pool: x -> y. avg_pool_grad: dy -> dx.
struct PoolAttrs {
  Slide rows, columns;
  bool adaptive;        // windows divide the input evenly, whatever the rest of a Slide says
  bool counts_padding;  // in the divisor of an average
  bool operator==(const PoolAttrs&) const = default;
};

/// softmax: x -> y, over rows. softmax_grad: dy, y -> dx.
struct SoftmaxAttrs {
  bool log;
  bool masked;          // a row of nothing but -inf gives zeros
  bool causal = false;  // row i of each matrix ends at column i; the rest gives zeros, unread
  bool operator==(const SoftmaxAttrs&) const = default;
};

/// layer_norm: x, weight, bias -> y, the three statistics of each row (kernels/rows.inc).
/// layer_norm_grad: dy, x, weight, those statistics -> dx, dy * normalized x.
struct LayerNormAttrs {
  double eps;
  bool operator==(const LayerNormAttrs&) const = default;
};

/// Normalizes f32 [slabs, outer, channels, inner] over all of a slab but its groups of channels.
/// channel_norm: x, weight and bias [slabs, channels] -> y, the statistics [slabs, channels, 4]:
/// the mean, the rest of it that f32 could not hold, 1 / sqrt(variance + eps), and the deviation.
/// channel_norm_grad: dy, x, weight, those -> dx, dweight and dbias as [slabs, channels, 2].
struct ChannelNormAttrs {
  int64_t group;  // how many neighbouring channels share their statistics
  double eps;
  bool operator==(const ChannelNormAttrs&) const = default;
};

/// cross_entropy: logits [N, C], i64 targets [N] -> losses, probabilities, 1 or 0 for a row that
/// counts or is ignored. cross_entropy_grad: dlosses, probabilities, targets -> dlogits.
struct CrossEntropyAttrs {
  int64_t ignore_index;
  bool operator==(const CrossEntropyAttrs&) const = default;
};

/// attention: mask [..., L, S], queries [..., L, E], pairs [..., S, E + V] -> y [..., L, V], which
/// is softmax(queries keys' + mask) values. A pair is a key and then its value. A mask of -inf
/// hides a score, and the mask takes no gradient. attention_grad: those three, dy -> dqueries,
/// dpairs.
struct AttentionAttrs {
  bool has_mask;  // or else it gives only its shape
  bool causal;
  bool operator==(const AttentionAttrs&) const = default;
};

/// lu: a [..., n, n] -> f64 factors with rows of this length. A row holds its part of L and U, the
/// row that it was exchanged with, and 1 if its pivot was 0. A tiny pivot then stands in, so the
/// factors are those of a regular matrix next to a. Long rows are padded to suit the cache.
constexpr int64_t lu_row_length(int64_t n) { return n <= 16 ? n + 2 : (n + 9) / 16 * 16 + 8; }

/// solve: a [..., n, n], b [..., n, k], lu(a) -> x with a x = b. Only the gradient needs a itself.
struct SolveAttrs {
  const char* op;  // that refuses a singular matrix; null takes its regular neighbour
  bool transposes_a;
  bool operator==(const SolveAttrs&) const = default;
};

/// determinant: a, lu(a) -> its determinant or the logarithm of its size, and its sign.
struct DeterminantAttrs {
  bool log;
  bool of_neighbour;  // of a singular matrix
  bool operator==(const DeterminantAttrs&) const = default;
};

// cholesky: a -> its lower factor. matrix_exp: a -> its exponential.
// These give their factors one below the other, for a [..., m, n] and k = min(m, n) columns:
//   eigh: a -> the vectors, and a row of values. It reads the lower triangle.
//   svd: a -> U, V, and a row of singular values.
//   qr: a -> Q, and the transpose of R.

/// pinv: a [..., m, n] with m >= n -> its pseudo-inverse.
struct PinvAttrs {
  double cutoff;  // singular values below this share of the largest count as 0
  bool operator==(const PinvAttrs&) const = default;
};

/// solve_triangular: a [..., n, n], b [..., n, k] -> x with a x = b.
struct TriangularAttrs {
  bool upper, unit_diagonal;
  bool operator==(const TriangularAttrs&) const = default;
};

/// check: bools -> nothing of use. It throws unless all are true. The texts outlive any program.
struct CheckAttrs {
  const char* op;
  const char* cause;
  bool is_numerical;  // it throws a NumericalError
  bool operator==(const CheckAttrs&) const = default;
};

}  // namespace reel::detail
