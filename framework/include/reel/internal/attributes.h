// The constant arguments of each primitive, as plain structs, with its inputs and outputs.
// "Rows" are the runs along the last axis. Inputs in brackets may be left out.
// Equal attributes let a program compute equal calls once.
#pragma once

#include <reel/detail/scalar.h>
#include <reel/detail/update_attrs.h>
#include <reel/detail/visibility.h>
#include <reel/device.h>
#include <reel/internal/primitives.h>
#include <reel/shape.h>

#include <bit>

REEL_INTERNAL_BEGIN

namespace reel::detail {

struct NoAttrs {};

/// view: x -> the elements that the map names. overwrite: x, values -> x with those replaced.
/// Index `a` of x is start[a] + step[a] * (index follows[a] of the view), or start[a] where
/// follows[a] is -1. An axis of the view that nothing follows repeats its elements.
struct ViewAttrs {
  Shape from, to;
  int64_t start[max_rank] = {}, step[max_rank] = {};
  int8_t follows[max_rank] = {};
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
  /// By the bits of the value, since -0 is not 0 and a NaN is the same as itself.
  bool operator==(const FillAttrs& other) const {
    const auto bits = [](Scalar x) {
      return x.dtype == f64 ? std::bit_cast<int64_t>(x.real) : x.integer;
    };
    return blank == other.blank && value.dtype == other.value.dtype &&
           bits(value) == bits(other.value);
  }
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

/// fourier: real, [imag], [roots] -> the transform along one axis, with its two parts stacked on a
/// new first axis unless it is real. The CPU takes exp(-2 pi i k / size) as roots [2, size].
struct FourierAttrs {
  /// Of a real line's spectrum there is only the first half. `to_real` gives the real part of the
  /// inverse of that half alone, and so is the transpose of `from_real`.
  enum class Kind : uint8_t { forward, inverse, from_real, to_real };
  Kind kind;
  int axis;      // counted from the end
  int64_t size;  // of a whole line
  /// The factor of a spectrum's elements 0 and size / 2, and that of the others. They differ only
  /// for a half spectrum.
  double edge_scale, middle_scale;

  [[nodiscard]] constexpr bool is_real() const { return kind >= Kind::from_real; }
  [[nodiscard]] constexpr int input_parts() const { return kind == Kind::from_real ? 1 : 2; }
  [[nodiscard]] constexpr int64_t output_size() const {
    return kind == Kind::from_real ? size / 2 + 1 : size;
  }
  bool operator==(const FourierAttrs&) const = default;
};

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

/// sample_image: images [N, C, H, W], and the places across and down [N, P], in pixels -> the
/// values there [N, C, P]. Pixels outside of an image are 0, and the dtype holds H W exactly.
/// sample_image_grad: those, dy -> dacross, ddown, dimages.
struct SampleAttrs {
  bool is_nearest;           // or else bilinear
  bool wants_images = true;  // or else their gradient has no elements
  bool operator==(const SampleAttrs&) const = default;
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

/// attention: queries [..., L, E], keys [..., S, E], values [..., S, V], [mask [..., L, S]] ->
/// y [..., L, V], which is softmax(scale queries keys' + mask) values. A mask of -inf hides a
/// score, and the mask takes no gradient. Where some are hidden, a key or a value that is not
/// finite spoils only the queries that give it a weight. attention_grad: those, dy -> the three
/// gradients.
struct AttentionAttrs {
  double scale;
  bool has_mask, causal;
  bool operator==(const AttentionAttrs&) const = default;
};

/// An LSTM or a GRU over a whole sequence, with G gates of H units.
/// recurrent: the gates' sums from the inputs [L, N, G H], the hidden weights [G H, H], the start
/// [2, N, H] -> the states after each step [parts, L, N, H], and what the gradient needs of each
/// step [L, N, kept H]. That begins with the h that the step has started from.
/// An LSTM starts from h and c. A GRU starts from h and the hidden bias of its new gate.
/// recurrent_grad: dstates, what was kept, the weights -> the gradients of the gates' sums, of the
/// start, and for a GRU of the products with the weights.
struct RecurrentAttrs {
  bool is_lstm;
  bool keeps;  // or else the second output has no elements

  [[nodiscard]] constexpr int64_t gates() const { return is_lstm ? 4 : 3; }
  [[nodiscard]] constexpr int64_t parts() const { return is_lstm ? 2 : 1; }
  [[nodiscard]] constexpr int64_t kept() const { return is_lstm ? 7 : 5; }
  bool operator==(const RecurrentAttrs&) const = default;
};

/// lu: a [..., n, n] -> f64 factors with rows of this length. A row holds its part of L and U, the
/// row that it was exchanged with, and 1 if its pivot was 0. A tiny pivot then stands in, so the
/// factors are those of a regular matrix next to a. Long rows are padded to suit the cache.
constexpr int64_t lu_row_length(int64_t n) { return n <= 16 ? n + 2 : (n + 9) / 16 * 16 + 8; }

/// solve: a [..., n, n], b [..., n, k], lu(a) -> x with a x = b.
struct SolveAttrs {
  const char* op;
  bool transposes_a;
  /// A matrix whose condition number passes this is refused. At 0 none is, and a singular one gives
  /// way to its regular neighbour.
  double limit = 0;
  double limit_of_derivative = 0;  // the same, for the systems that its derivatives solve
  const char* flaw = "singular, or nearly so";  // what the refusal calls such a matrix
  bool operator==(const SolveAttrs&) const = default;
};

/// determinant: a, lu(a) -> its determinant or the logarithm of its size, and its sign.
struct DeterminantAttrs {
  bool log;
  bool of_neighbour;  // of a singular matrix
  bool operator==(const DeterminantAttrs&) const = default;
};

/// cholesky: a -> its lower factor.
struct CholeskyAttrs {
  bool checks;  // that a is symmetric, and not nearly singular
  bool operator==(const CholeskyAttrs&) const = default;
};

// matrix_exp: a -> its exponential.
// These give their factors one below the other, for a [..., m, n] and k = min(m, n) columns:
//   eigh: a -> the vectors, and a row of values.
//   svd: a -> U, V, and a row of singular values.
//   qr: a -> Q, and the transpose of R.

/// pinv: a [..., m, n] with m >= n -> its pseudo-inverse.
struct PinvAttrs {
  // With columns of length 1, singular values below this share of the largest count as 0.
  double cutoff;
  bool is_transposed;  // so it is the rows that are brought to that length
  bool operator==(const PinvAttrs&) const = default;
};

/// solve_triangular: a [..., n, n], b [..., n, k] -> x with a x = b.
struct TriangularAttrs {
  bool upper, unit_diagonal;
  bool operator==(const TriangularAttrs&) const = default;
};

/// check: one bool -> nothing of use. It throws unless that is true. The texts outlive any program.
struct CheckAttrs {
  const char* op;
  const char* cause;
  bool is_numerical;  // it throws a NumericalError
  bool operator==(const CheckAttrs&) const = default;
};

}  // namespace reel::detail

REEL_INTERNAL_END
