#include <reel/detail/thread_state.h>
#include <reel/internal/checks.h>
#include <reel/reductions.h>

#include <reel/internal/observer.h>
#include <algorithm>

namespace reel::detail {

int64_t count_of(const char* op, const Shape& shape) {
  // Sizes beside a 0 count too, so that no stride can overflow.
  constexpr int64_t limit = int64_t{1} << 56;
  int64_t count = 1, extent = 1;
  for (const int64_t size : shape) {
    if (size < 0) fail(op, "needs sizes of at least 0, got shape ", shape);
    const bool may_be_large = (extent | size) >> 28 != 0;  // which spares most calls a division
    if (may_be_large && size > limit / extent)
      fail(op, "shape ", shape, " has too many elements; the limit is 2^56");
    extent *= std::max<int64_t>(size, 1);
    count *= size;
  }
  return count;
}

Shape resolve_shape(const char* op, const Shape& from, Shape wanted) {
  const int64_t count = count_of(op, from);
  const Shape given = wanted;
  const auto open = static_cast<int>(std::ranges::find(given, -1) - given.begin());
  if (open < rank_of(given)) {
    if (std::ranges::count(given, -1) > 1) fail(op, "only one size may be -1, got ", given);
    wanted.set(open, 1);
    const int64_t rest = count_of(op, wanted);
    if (rest == 0) fail(op, "the -1 in ", given, " could be any size, beside a 0");
    wanted.set(open, count / rest);
  }
  if (count_of(op, wanted) != count) {
    fail(op, "the ", count, " elements of shape ", from, " do not fill shape ", given);
  }
  return wanted;
}

Shape sub_shape(const Shape& shape, int first, int last, const Shape& tail) {
  Shape part;
  for (int axis = first; axis < last; ++axis) part.push_back(shape[axis]);
  for (const int64_t size : tail) part.push_back(size);
  return part;
}

uint32_t axis_mask(const char* op, const Axes& axes, int rank) {
  uint32_t mask = 0;
  for (int i = 0; i < axes.count_; ++i) {
    const int axis = wrap_axis_or_scalar(op, axes.axes_[i], rank);
    if (mask >> axis & 1) fail(op, "axis ", axis, " is named twice");
    mask |= 1U << axis;
  }
  return (axes.complement_ ? ~mask : mask) & ((1U << rank) - 1);
}

Shape broadcast_shapes(const char* op, const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape result = a.size() < b.size() ? b : a;
  for (int axis = -1; axis >= -rank_of(shorter); --axis) {
    if (result[axis] == 1) result.set(axis, shorter[axis]);
    if (shorter[axis] != 1 && shorter[axis] != result[axis]) {
      fail(op, "shapes ", a, " and ", b, " do not broadcast");
    }
  }
  return result;
}

void require_floating(const char* op, const Tensor& x) {
  const DType dtype = layout_of(op, x).dtype;
  if (!is_floating(dtype)) fail(op, "needs f32 or f64, got ", dtype, "; convert with to(f32)");
}

void require_bool(const char* op, const char* what, const Tensor& x) {
  if (layout_of(op, x).dtype != boolean) fail(op, what, " must be bool, got ", x.dtype());
}

void require_same_dtype(const char* op, const Tensor& a, const Tensor& b) {
  if (layout_of(op, a).dtype != layout_of(op, b).dtype) {
    if (widens(a.dtype(), b.dtype())) return;
    fail(op, "dtypes differ: ", a.dtype(), " and ", b.dtype(), "; convert one with to()");
  }
}

void require_same_device(const char* op, const Tensor& a, const Tensor& b) {
  if (layout_of(op, a).device != layout_of(op, b).device) {
    fail(op, "devices differ: ", a.device(), " and ", b.device(), "; move one with to()");
  }
}

void require_rank(const char* op, const char* what, const Tensor& x, int least, int most) {
  const int rank = layout_of(op, x).rank;
  if (rank >= least && rank <= most) return;
  const std::string range = most == least      ? join(least)
                            : most == max_rank ? join(least, " or more")
                                               : join(least, " to ", most);
  fail(op, what, " must have rank ", range, ", got shape ", x.shape());
}

void require_shape(const char* op, const char* what, const Tensor& x, const Shape& shape) {
  const Layout& layout = layout_of(op, x);
  if (!std::equal(shape.begin(), shape.end(), layout.sizes, layout.sizes + layout.rank)) {
    fail(op, what, " must have shape ", shape, ", got ", x.shape());
  }
}

void require_all(const CheckAttrs& error, const Tensor& conditions) {
  const Tensor holds = all(conditions);
  // A GPU's kernel cannot throw at once, so the host looks, and a program makes a guard of that.
  if (holds.device().is_gpu() && read_condition(holds, true)) return;
  apply(Prim::check, error, holds.to(cpu));
}

void require_all_later(const CheckAttrs& error, const Tensor& conditions) {
  apply(Prim::check, error, all(conditions));
}

Tensor as_indices(const char* op, const Tensor& index) {
  const DType dtype = layout_of(op, index).dtype;
  if (dtype != i32 && dtype != i64) {
    fail(op, "indices must be i32 or i64, got ", dtype, "; convert with to(i64)");
  }
  return index.to(i64);
}

Tensor as_floating(const char* op, const Tensor& x) {
  return is_floating(layout_of(op, x).dtype) ? x : x.to(f32);
}

}  // namespace reel::detail
