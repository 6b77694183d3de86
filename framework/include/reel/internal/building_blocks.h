// Typed ways into the primitives that have no public op of their own. Ops and derivative rules
// are built from these; arguments are taken to be checked.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/internal/apply.h>

REEL_INTERNAL_BEGIN

namespace reel::detail {

/// An elementwise primitive with one input. Integers become f32 where the primitive needs floats.
Tensor unary(const char* op, Prim prim, const Tensor& x);
/// An elementwise primitive with two inputs, after broadcasting and promotion.
Tensor binary(const char* op, Prim prim, const Operand& a, const Operand& b, bool donate_a = false);
/// PyTorch's promotion: a rank-0 tensor, and below that a number, widens the result only if it is
/// of a higher kind (bool, integer, float).
DType result_type(const char* op, std::initializer_list<const Operand*> operands);
/// A tensor or number as a tensor of `dtype`. A number stays on the CPU.
Tensor as_tensor(const char* op, const Operand& operand, DType dtype);

/// An elementwise primitive of floats with three inputs, after broadcasting and promotion.
Tensor ternary(const char* op, Prim prim, const Operand& a, const Operand& b, const Operand& c);

/// g * d, the step of the chain rule. It is 0 where g is 0, even if d is not finite, and where an
/// infinite g meets a d of 0. It also weighs a term d by g, so that a weight of 0 leaves it out.
inline Tensor strong_mul(const Operand& g, const Operand& d) {
  return binary("backward", Prim::strong_mul, g, d);
}
/// g / d, with the zeros of `strong_mul(g, 1 / d)`.
inline Tensor strong_div(const Operand& g, const Operand& d) {
  return binary("backward", Prim::strong_div, g, d);
}

/// The map of a view that shows all of `shape` as it is.
ViewAttrs whole_view(const Shape& shape);
/// The map of `length` indices along `axis` from `start`.
ViewAttrs range_view(const Shape& shape, int axis, int64_t start, int64_t length);
/// `expand` without -1, and with `op` in its message.
Tensor broadcast_to(const char* op, const Tensor& x, const Shape& shape);
/// Undoes `permute(x, order)`.
Tensor unpermute(const Tensor& x, const std::vector<int>& order);
/// Applies a primitive that works on rows along `axis`. Rank 0 counts as one row of one.
Tensor along_axis(const char* op, Prim prim, Attributes attributes, const Tensor& x, int axis);
/// x with the order in memory of `model`, which is dense and has the same shape.
Tensor ordered_like(const Tensor& x, const Tensor& model);

/// The reduction engine. Adds into `addend` if that is defined, in place if nobody shares it.
Tensor reduce(const Tensor& x, Reducer reducer, uint32_t axes, bool keepdim, double scale = 1,
              Tensor addend = {});
/// A reduction's result (or its gradient) with the reduced axes back, at their full sizes.
Tensor unreduce(const Tensor& reduced, const ReduceAttrs& attrs);

/// x less its mean over `axes`, and that mean with its axes kept. A large mean costs no precision.
struct Centred {
  Tensor deviations, mean;
};
Centred centred(const Tensor& x, uint32_t axes);
/// sqrt(scale * sum(square(x))) over `axes`, with no overflow or underflow on the way.
Tensor euclidean_norm(const Tensor& x, uint32_t axes, bool keepdim, double scale = 1);
/// 1 / sqrt(square(x) + eps) for an x that is at least 0, likewise.
Tensor inverse_hypotenuse(const Tensor& x, double eps);

/// The `matmul` primitive. `addend` may be undefined.
Tensor product(const Tensor& a, bool transpose_a, const Tensor& b, bool transpose_b,
               Tensor addend = {});

/// The `fourier` primitive. `imag` is undefined for a transform from reals.
Tensor fourier(const FourierAttrs& attrs, const Tensor& real, const Tensor& imag);

/// The `gather` primitive.
Tensor pick(const char* op, const Tensor& x, int axis, const Tensor& index, bool wraps = false);
/// The i64 vector `index` laid along `axis`, and repeated to fit the other sizes of `shape`.
Tensor spread_index(const Tensor& index, int axis, Shape shape);
/// Slices of x along `axis`, which gives way to the axes of the i64 `index`.
Tensor pick_slices(const char* op, const Tensor& x, int axis, const Tensor& index,
                   bool wraps = false);
/// The operands that make a `put` do what `x.set(subscripts, value)` does.
struct Placement {
  Tensor positions, values;
};
/// Nothing where `set` itself serves as well: a `put` pays when it writes a small part of x.
std::optional<Placement> placement_of(const Tensor& x, std::span<const Subscript> subscripts,
                                      const Operand& value);
/// Row-major positions of the true elements, as an i64 vector.
Tensor true_positions(const char* op, const Tensor& mask);

}  // namespace reel::detail

REEL_INTERNAL_END
