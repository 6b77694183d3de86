// Argument checks and the rules of broadcasting and promotion, shared by all ops.
#pragma once

#include <reel/detail/fail.h>
#include <reel/detail/visibility.h>
#include <reel/internal/apply.h>

REEL_INTERNAL_BEGIN

namespace reel::detail {

inline int rank_of(const Shape& shape) { return static_cast<int>(shape.size()); }

/// The number of elements. Throws for a negative size, or a count that no memory could hold.
int64_t count_of(const char* op, const Shape& shape);

/// `wanted` with its -1, if any, worked out, once it is known to hold the elements of `from`.
Shape resolve_shape(const char* op, const Shape& from, Shape wanted);

/// The sizes of axes `first` up to but not including `last`, and then `tail`.
Shape sub_shape(const Shape& shape, int first, int last, const Shape& tail = {});

/// `axis` counted from the front.
inline int wrap_axis(const char* op, int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail_axis(op, axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

/// The same for ops that, as in PyTorch, let 0 and -1 name the missing axis of rank 0.
inline int wrap_axis_or_scalar(const char* op, int64_t axis, int rank) {
  return rank == 0 && (axis == 0 || axis == -1) ? 0 : wrap_axis(op, axis, rank);
}

Shape broadcast_shapes(const char* op, const Shape& a, const Shape& b);

REEL_API void require_floating(const char* op, const Tensor& x);
void require_bool(const char* op, const char* what, const Tensor& x);
void require_same_dtype(const char* op, const Tensor& a, const Tensor& b);
/// Allows a rank-0 CPU tensor nowhere: for ops that are not elementwise.
void require_same_device(const char* op, const Tensor& a, const Tensor& b);
REEL_API void require_rank(const char* op, const char* what, const Tensor& x, int least, int most);
void require_shape(const char* op, const char* what, const Tensor& x, const Shape& shape);
/// Throws unless all of the bools hold. It is a primitive and no host read, so it compiles and
/// maps.
void require_all(const CheckAttrs& error, const Tensor& conditions);
/// The same, but a GPU reports a failure at the next host read, as it does a bad index, and does
/// not make the host wait.
void require_all_later(const CheckAttrs& error, const Tensor& conditions);

/// The dtype of a result that mixes two others.
DType promoted(DType a, DType b);
/// Whether two floats of different dtypes may meet where an op needs one dtype, as in gradcheck.
/// The narrower is then promoted.
bool widens(DType a, DType b);

/// A rank-0 CPU tensor moved to `device`, whose ops it may join; any other tensor as it is.
inline Tensor join_device(const Tensor& x, Device device) {
  return x.is_scalar() && !x.device().is_gpu() ? x.to(device) : x;
}
/// An i32 or i64 argument as i64.
Tensor as_indices(const char* op, const Tensor& index);
/// Integers and bools as f32; floats as they are.
Tensor as_floating(const char* op, const Tensor& x);

}  // namespace reel::detail

REEL_INTERNAL_END
