// The table of primitives: the only computations that a device or the tape has to know. A row holds
// all that the tensor core and the compiler know of one; autograd/src/rules has its rules.
// No column has a default, and the order of the rows means nothing.
#pragma once

#include <reel/detail/visibility.h>

#include <cstddef>
#include <cstdint>

// clang-format off

// X(name, 1, real, Cost, formula): functions of one float. A row is all that the kernels, the fuser
// and the public function of that name need; a `series` also has its SIMD form in kernels/series.inc.
#define REEL_FORMULA_PRIMITIVES(X)                                                            \
  X(tan, 1, real, series, std::tan(x))    X(asin, 1, real, series, std::asin(x))              \
  X(acos, 1, real, series, std::acos(x))  X(atan, 1, real, series, std::atan(x))              \
  X(sinh, 1, real, series, std::sinh(x))  X(cosh, 1, real, series, std::cosh(x))              \
  X(asinh, 1, real, series, std::asinh(x))   X(acosh, 1, real, series, std::acosh(x))         \
  X(atanh, 1, real, series, std::atanh(x))   X(erfc, 1, real, series, std::erfc(x))           \
  X(log2, 1, real, series, std::log2(x))     X(log10, 1, real, series, std::log10(x))         \
  X(erfinv, 1, real, series, inverse_erf(x)) X(lgamma, 1, real, series, log_gamma(x))         \
  X(log_ndtr, 1, real, libm, log_normal_cdf(x))

// X(name, arity, Signature, Cost). The inputs have one dtype, and one shape or rank 0.
// kernels/functions.inc defines what each one computes, for numbers and for SIMD packs.
#define REEL_ELEMENTWISE_PRIMITIVES(X)                                                        \
  X(neg, 1, any, simple) X(abs, 1, any, simple) X(sign, 1, any, simple)                       \
  X(square, 1, any, simple) X(relu, 1, any, simple) X(sqrt, 1, real, simple)                  \
  X(floor, 1, real, simple) X(ceil, 1, real, simple) X(round, 1, real, simple)                \
  X(exp, 1, real, series) X(expm1, 1, real, series) X(log, 1, real, series)                   \
  X(log1p, 1, real, series) X(sin, 1, real, series) X(cos, 1, real, series)                   \
  X(tanh, 1, real, series) X(sigmoid, 1, real, series) X(erf, 1, real, series)                \
  X(gelu, 1, real, series) REEL_FORMULA_PRIMITIVES(X)                                         \
  X(add, 2, any, simple) X(sub, 2, any, simple) X(mul, 2, any, simple)                        \
  X(div, 2, real, simple) X(maximum, 2, any, simple) X(minimum, 2, any, simple)               \
  X(pow, 2, any, series) X(floor_divide, 2, any, series) X(remainder, 2, any, series)         \
  X(logaddexp, 2, real, series) X(polygamma, 2, real, libm) X(normal_gap, 1, real, libm)      \
  X(clamp, 3, real, simple) X(multiply_add, 3, real, simple) X(hardsigmoid, 1, real, simple)  \
  X(atan2, 2, real, series) X(leaky_relu, 2, real, simple) X(huber, 2, real, simple)          \
  X(strong_mul, 2, real, simple) X(strong_div, 2, real, simple) X(zero_wins, 2, real, simple) \
  X(relu_grad, 2, real, simple) X(tanh_grad, 2, real, simple)                                 \
  X(sigmoid_grad, 2, real, simple) X(gelu_grad, 2, real, series)                              \
  X(hardswish, 1, real, simple) X(hardswish_grad, 2, real, simple)                            \
  X(bitwise_and, 2, integer, simple) X(bitwise_or, 2, integer, simple)                        \
  X(bitwise_xor, 2, integer, simple)                                                          \
  X(eq, 2, comparison, simple) X(ne, 2, comparison, simple)                                   \
  X(lt, 2, comparison, simple) X(le, 2, comparison, simple) X(where, 3, selection, simple)

// The structured primitives. Only the first output takes a gradient. The columns:
//   attributes  its struct in attributes.h, which also lists its inputs and outputs
//   outputs     how many it has at most
//   order, from the Order in memory that its kernel needs, of the inputs from that position on
//   fails       why it may throw once its op has checked the arguments
//   output      the function in core/outputs.cpp that makes each output
//   reuse       the function there that names the input which an output may be written over

// These have a kernel of their name on each device.
#define REEL_KERNEL_PRIMITIVES(X)                                                                    \
  X(convert,            ConvertAttrs,      1, any,        0, memory,  converted,       no_input)     \
  X(iota,               IotaAttrs,         1, any,        0, memory,  counted,         no_input)     \
  X(random,             RandomAttrs,       1, any,        0, memory,  drawn,           no_input)     \
  X(reduce,             ReduceAttrs,       1, row_major,  1, memory,  reduced,         sum_addend)   \
  X(cumsum,             NoAttrs,           1, row_major,  0, memory,  like_first,      no_input)     \
  X(fourier,            FourierAttrs,      1, any,        0, library, spectrum,        no_input)     \
  X(argsort,            SortAttrs,         1, row_major,  0, memory,  ranked,          no_input)     \
  X(searchsorted,       SearchAttrs,       1, row_major,  0, memory,  indices,         no_input)     \
  X(gather,             IndexAttrs,        1, any,        0, values,  like_second,     no_input)     \
  X(scatter_add,        IndexAttrs,        1, any,        0, values,  copy_of_first,   first_input)  \
  X(matmul,             MatmulAttrs,       1, row_major,  2, memory,  matrix_product,  full_addend)  \
  X(conv,               ConvAttrs,         1, image,      0, library, convolved,       no_input)     \
  X(conv_input_grad,    ConvAttrs,         1, image,      0, library, deconvolved,     no_input)     \
  X(conv_weight_grad,   ConvAttrs,         1, image,      0, library, filters,         no_input)     \
  X(max_pool,           PoolAttrs,         2, image,      0, memory,  pooled,          no_input)     \
  X(max_pool_grad,      PoolAttrs,         1, image,      0, memory,  unpooled,        no_input)     \
  X(avg_pool,           PoolAttrs,         1, image,      0, memory,  pooled,          no_input)     \
  X(avg_pool_grad,      PoolAttrs,         1, image,      0, memory,  unpooled,        no_input)     \
  X(softmax,            SoftmaxAttrs,      1, row_major,  0, memory,  like_first,      no_input)     \
  X(softmax_grad,       SoftmaxAttrs,      1, row_major,  0, memory,  like_first,      first_input)  \
  X(layer_norm,         LayerNormAttrs,    2, row_major,  0, memory,  normalized,      no_input)     \
  X(layer_norm_grad,    LayerNormAttrs,    2, row_major,  0, memory,  like_first,      no_input)     \
  X(channel_norm,       ChannelNormAttrs,  2, row_major,  0, memory,  by_channels,     no_input)     \
  X(channel_norm_grad,  ChannelNormAttrs,  2, row_major,  0, memory,  by_channels,     no_input)     \
  X(cross_entropy,      CrossEntropyAttrs, 3, row_major,  0, values,  class_losses,    no_input)     \
  X(cross_entropy_grad, CrossEntropyAttrs, 1, row_major,  1, memory,  like_second,     no_input)     \
  X(attention,          AttentionAttrs,    1, any,        0, memory,  attended,        no_input)     \
  X(attention_grad,     AttentionAttrs,    3, any,        0, memory,  unattended,      no_input)     \
  X(recurrent,          RecurrentAttrs,    2, row_major,  0, library, unrolled,        no_input)     \
  X(recurrent_grad,     RecurrentAttrs,    3, row_major,  0, library, rolled_back,     no_input)     \
  X(check,              CheckAttrs,        1, row_major,  0, values,  like_first,      no_input)     \
  X(update,             UpdateAttrs,       4, like_first, 0, never,   updated,         old_state)

// These have a CPU kernel alone. On a GPU, their ops are compositions, or copy their tensors over.
#define REEL_HOST_PRIMITIVES(X)                                                                      \
  X(lu,                 NoAttrs,           1, row_major,  0, memory,  lu_factors,      no_input)     \
  X(solve,              SolveAttrs,        1, row_major,  1, values,  like_second,     no_input)     \
  X(determinant,        DeterminantAttrs,  2, row_major,  1, never,   one_a_matrix,    no_input)     \
  X(cholesky,           CholeskyAttrs,     1, row_major,  0, values,  like_first,      no_input)     \
  X(solve_triangular,   TriangularAttrs,   1, row_major,  0, memory,  like_second,     no_input)     \
  X(eigh,               NoAttrs,           1, row_major,  0, values,  stacked_factors, no_input)     \
  X(svd,                NoAttrs,           1, row_major,  0, memory,  stacked_factors, no_input)     \
  X(qr,                 NoAttrs,           1, row_major,  0, memory,  stacked_factors, no_input)     \
  X(pinv,               PinvAttrs,         1, row_major,  0, memory,  transposed,      no_input)     \
  X(matrix_exp,         NoAttrs,           1, row_major,  0, memory,  like_first,      no_input)     \
  X(put,                NoAttrs,           1, row_major,  0, never,   copy_of_first,   first_input)  \
  X(recurrence,         NoAttrs,           1, row_major,  0, never,   like_first,      no_input)     \
  X(sample_image,       SampleAttrs,       1, row_major,  0, never,   sampled,         no_input)     \
  X(sample_image_grad,  SampleAttrs,       3, row_major,  0, never,   unsampled,       no_input)

// These have no kernel: `output` shares the elements, or moves them with the kernel of `convert`.
#define REEL_MOVING_PRIMITIVES(X)                                                                    \
  X(view,               ViewAttrs,         1, any,        0, memory,  viewed,          no_input)     \
  X(reshape,            ReshapeAttrs,      1, any,        0, memory,  reshaped,        no_input)     \
  X(overwrite,          ViewAttrs,         1, any,        0, memory,  overwritten,     first_input)  \
  X(cat,                CatAttrs,          1, any,        0, memory,  joined,          no_input)     \
  X(fill,               FillAttrs,         1, any,        0, memory,  filled_in,       no_input)     \
  X(transfer,           TransferAttrs,     1, any,        0, library, transferred,     no_input)

// clang-format on

#define REEL_STRUCTURED_PRIMITIVES(X) \
  REEL_KERNEL_PRIMITIVES(X) REEL_HOST_PRIMITIVES(X) REEL_MOVING_PRIMITIVES(X)
#define REEL_PRIMITIVES(X) REEL_ELEMENTWISE_PRIMITIVES(X) REEL_STRUCTURED_PRIMITIVES(X)

REEL_INTERNAL_BEGIN

namespace reel::detail {

enum class Prim : uint8_t {
#define REEL_ENUMERATOR(name, ...) name,
  REEL_PRIMITIVES(REEL_ENUMERATOR)
#undef REEL_ENUMERATOR
      nested,  // no primitive, but an op of a graph that has a `Callee`; only `about` knows it
};

/// The list that a primitive stands in.
enum class Family : uint8_t { elementwise, kernel, host, moving, control };

/// The dtypes of an elementwise primitive.
enum class Signature : uint8_t {
  none,        // not elementwise
  any,         // every dtype, to the same
  real,        // f32 and f64, to the same
  integer,     // u8, i32 and i64, to the same
  comparison,  // every dtype, to bool
  selection,   // a bool and two of any dtype, to the latter
};

/// How the CPU computes an element, which sets how much of it is worth a thread.
enum class Cost : uint8_t {
  simple,  // a few SIMD instructions
  series,  // a polynomial on SIMD packs
  libm,    // scalar code for each element
};

/// The order in memory that a kernel needs. `apply` copies an input that has another.
enum class Order : uint8_t {
  any,
  row_major,
  image,       // for rank 4: channels last on the CPU, row-major on a GPU
  like_first,  // dense, and the same for all inputs of the first one's rank
};

/// Why a kernel may throw.
enum class Fails : uint8_t {
  never,
  memory,   // on the CPU, it may find no scratch space
  library,  // that, and on a GPU a library or the driver may refuse it
  values,   // that, and it checks its inputs; a GPU reports those at the next host read
};

struct Primitive {
  const char* name;
  Family family;
  Signature signature;
  Cost cost;      // of an elementwise one
  uint8_t arity;  // likewise
  uint8_t outputs;
  Order order;
  uint8_t first_ordered;
  Fails fails;
};

inline constexpr Primitive primitives[] = {
#define REEL_ELEMENTWISE(name, arity, signature, ...) \
  {#name,                                             \
   Family::elementwise,                               \
   Signature::signature,                              \
   REEL_COST(__VA_ARGS__, 0),                         \
   arity,                                             \
   1,                                                 \
   Order::any,                                        \
   0,                                                 \
   Fails::never},
#define REEL_COST(cost, ...) Cost::cost
#define REEL_STRUCTURED(family, name, Attrs, outputs, order, from, fails, output, reuse) \
  {#name,        Family::family, Signature::none, Cost::simple, 0, outputs,              \
   Order::order, from,           Fails::fails},
#define REEL_KERNEL_ROW(...) REEL_STRUCTURED(kernel, __VA_ARGS__)
#define REEL_HOST_ROW(...) REEL_STRUCTURED(host, __VA_ARGS__)
#define REEL_MOVING_ROW(...) REEL_STRUCTURED(moving, __VA_ARGS__)
    REEL_ELEMENTWISE_PRIMITIVES(REEL_ELEMENTWISE) REEL_KERNEL_PRIMITIVES(REEL_KERNEL_ROW)
        REEL_HOST_PRIMITIVES(REEL_HOST_ROW) REEL_MOVING_PRIMITIVES(REEL_MOVING_ROW)
            REEL_STRUCTURED(control, nested, NoAttrs, 0, any, 0, values, , )
#undef REEL_ELEMENTWISE
#undef REEL_COST
#undef REEL_STRUCTURED
#undef REEL_KERNEL_ROW
#undef REEL_HOST_ROW
#undef REEL_MOVING_ROW
};

inline constexpr size_t primitive_count = static_cast<size_t>(Prim::nested);
inline constexpr int max_outputs = 4;

/// The place of a primitive in any table of them.
constexpr size_t index_of(Prim prim) { return static_cast<size_t>(prim); }
constexpr const Primitive& about(Prim prim) { return primitives[index_of(prim)]; }
constexpr bool is_elementwise(Prim prim) { return about(prim).family == Family::elementwise; }

}  // namespace reel::detail

REEL_INTERNAL_END
