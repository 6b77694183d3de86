// The table of primitives: the only computations that a device or the tape has to know.
#pragma once

#include <cstddef>
#include <cstdint>

// clang-format off
// X(name, 1, real, formula): functions of one float that run element by element on every device.
// A row is all that the kernels, the fuser and the public function of that name need.
#define REEL_FORMULA_PRIMITIVES(X)                                                            \
  X(tan, 1, real, std::tan(x)) X(asin, 1, real, std::asin(x)) X(acos, 1, real, std::acos(x))  \
  X(atan, 1, real, std::atan(x)) X(sinh, 1, real, std::sinh(x)) X(cosh, 1, real, std::cosh(x)) \
  X(asinh, 1, real, std::asinh(x))

// X(name, arity, signature). The inputs have one dtype, and one shape or rank 0.
// kernels/functions.inc defines what each one computes, for numbers and for SIMD packs.
#define REEL_ELEMENTWISE_PRIMITIVES(X)                                                        \
  X(neg, 1, any) X(abs, 1, any) X(sign, 1, any) X(square, 1, any) X(relu, 1, any)             \
  X(floor, 1, real) X(ceil, 1, real) X(round, 1, real) X(sqrt, 1, real)                       \
  X(exp, 1, real) X(expm1, 1, real) X(log, 1, real) X(log1p, 1, real)                         \
  X(sin, 1, real) X(cos, 1, real) X(tanh, 1, real)                                            \
  X(sigmoid, 1, real) X(erf, 1, real) X(gelu, 1, real) REEL_FORMULA_PRIMITIVES(X)             \
  X(add, 2, any) X(sub, 2, any) X(mul, 2, any) X(div, 2, real) X(pow, 2, any)                 \
  X(floor_divide, 2, any) X(remainder, 2, any) X(maximum, 2, any) X(minimum, 2, any)          \
  X(atan2, 2, real)                                                                           \
  X(chain, 2, real) X(chain_div, 2, real) X(zero_wins, 2, real)                               \
  X(relu_grad, 2, real) X(tanh_grad, 2, real) X(sigmoid_grad, 2, real) X(gelu_grad, 2, real)  \
  X(eq, 2, comparison) X(ne, 2, comparison) X(lt, 2, comparison) X(le, 2, comparison)         \
  X(where, 3, selection)

// X(name, outputs, order of the inputs, first input that must have that order).
// Each device has a kernel for each. Only the first output takes a gradient.
// attributes.h gives the inputs and outputs of each.
#define REEL_KERNEL_PRIMITIVES(X)                                                             \
  X(convert, 1, any, 0) X(iota, 1, any, 0) X(random, 2, any, 0)                               \
  X(reduce, 1, row_major, 1) X(cumsum, 1, row_major, 0)                                       \
  X(argsort, 1, row_major, 0) X(searchsorted, 1, row_major, 0)                                \
  X(gather, 1, any, 0) X(scatter_add, 1, any, 0) X(matmul, 1, row_major, 2)                   \
  X(conv, 1, image, 0) X(conv_input_grad, 1, image, 0) X(conv_weight_grad, 1, image, 0)       \
  X(max_pool, 2, image, 0) X(max_pool_grad, 1, image, 0)                                      \
  X(avg_pool, 1, image, 0) X(avg_pool_grad, 1, image, 0)                                      \
  X(softmax, 1, row_major, 0) X(softmax_grad, 1, row_major, 0)                                \
  X(layer_norm, 2, row_major, 0) X(layer_norm_grad, 2, row_major, 0)                          \
  X(cross_entropy, 3, row_major, 0) X(cross_entropy_grad, 1, row_major, 1)                    \
  X(update, 4, like_first, 0)

// Factorizations, which have a CPU kernel alone: their ops copy a GPU's matrices over and back.
#define REEL_HOST_PRIMITIVES(X)                                                               \
  X(solve, 1, row_major, 0) X(cholesky, 1, row_major, 0) X(solve_triangular, 1, row_major, 0)

// Primitives that share elements, or move them with the kernel of `convert`.
#define REEL_MOVING_PRIMITIVES(X)                                                             \
  X(view, 1, any, 0) X(reshape, 1, any, 0) X(overwrite, 1, any, 0) X(cat, 1, any, 0)          \
  X(fill, 1, any, 0) X(transfer, 1, any, 0)
// clang-format on

#define REEL_STRUCTURED_PRIMITIVES(X) \
  REEL_KERNEL_PRIMITIVES(X) REEL_HOST_PRIMITIVES(X) REEL_MOVING_PRIMITIVES(X)

namespace reel::detail {

enum class Prim : uint8_t {
#define REEL_ENUMERATOR(name, ...) name,
  REEL_ELEMENTWISE_PRIMITIVES(REEL_ENUMERATOR) REEL_STRUCTURED_PRIMITIVES(REEL_ENUMERATOR)
#undef REEL_ENUMERATOR
};

/// The dtypes of an elementwise primitive.
enum class Signature : uint8_t {
  none,        // not elementwise
  any,         // every dtype, to the same
  real,        // f32 and f64, to the same
  comparison,  // every dtype, to bool
  selection,   // a bool and two of any dtype, to the latter
};

/// The order in memory that a kernel needs. `apply` copies an input that has another.
enum class Order : uint8_t {
  any,
  row_major,
  image,       // for rank 4: channels last on the CPU, row-major on a GPU
  like_first,  // dense, and the same for all inputs of the first one's rank
};

struct Primitive {
  const char* name;
  Signature signature;
  uint8_t arity;  // of an elementwise one
  uint8_t outputs;
  Order order;
  uint8_t first_ordered;
};

inline constexpr Primitive primitives[] = {
#define REEL_ELEMENTWISE(name, arity, signature, ...) \
  {#name, Signature::signature, arity, 1, Order::any, 0},
#define REEL_STRUCTURED(name, outputs, order, first) \
  {#name, Signature::none, 0, outputs, Order::order, first},
    REEL_ELEMENTWISE_PRIMITIVES(REEL_ELEMENTWISE) REEL_STRUCTURED_PRIMITIVES(REEL_STRUCTURED)
#undef REEL_ELEMENTWISE
#undef REEL_STRUCTURED
};

inline constexpr size_t primitive_count = sizeof primitives / sizeof primitives[0];
inline constexpr size_t elementwise_count = static_cast<size_t>(Prim::convert);
inline constexpr int max_outputs = 4;

constexpr const Primitive& about(Prim prim) { return primitives[static_cast<size_t>(prim)]; }
constexpr bool is_elementwise(Prim prim) { return prim < Prim::convert; }

}  // namespace reel::detail
