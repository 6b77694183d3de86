// The ops that are views: each one only builds the map of the `view` primitive.
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/internal/observer.h>
#include <reel/ops.h>

#include <algorithm>

#include "ops/view_maps.h"

namespace reel {
namespace detail {
namespace {

Tensor view(const Tensor& x, const ViewAttrs& map) { return apply(Prim::view, map, x); }

Shape checked_shape(const char* op, const Tensor& x) {
  require_defined(op, x);
  return x.shape();
}

}  // namespace

ViewAttrs whole_view(const Shape& shape) {
  return {shape, shape, {}, {1, 1, 1, 1, 1, 1, 1, 1}, {0, 1, 2, 3, 4, 5, 6, 7}};
}

ViewAttrs range_view(const Shape& shape, int axis, int64_t start, int64_t length) {
  ViewAttrs map = whole_view(shape);
  map.start[axis] = start;
  map.to.set(axis, length);
  return map;
}

ViewAttrs diagonal_view(const Shape& shape, int64_t offset, int a, int b) {
  ViewAttrs map = empty_view(shape);
  for (int axis = 0; axis < rank_of(shape); ++axis) {
    if (axis != a && axis != b) keep_axis(map, axis);
  }
  offset = std::clamp(offset, -shape[a], shape[b]);
  map.start[offset < 0 ? a : b] = std::abs(offset);
  map.follows[a] = map.follows[b] = static_cast<int8_t>(map.to.size());
  map.to.push_back(std::min(shape[a] - map.start[a], shape[b] - map.start[b]));
  return map;
}

Tensor broadcast_to(const char* op, const Tensor& x, const Shape& shape) {
  ViewAttrs map = empty_view(checked_shape(op, x));
  if (map.from == shape) return x;
  count_of(op, map.to = shape);
  const int added = rank_of(shape) - x.ndim();
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (added < 0 || (x.size(axis) != 1 && x.size(axis) != shape[axis + added])) {
      fail(op, "shape ", map.from, " does not broadcast to ", shape);
    }
    if (x.size(axis) == shape[axis + added]) map.follows[axis] = static_cast<int8_t>(axis + added);
  }
  return view(x, map);
}

Tensor unpermute(const Tensor& x, const std::vector<int>& order) {
  std::vector<int> back(order.size());
  for (int axis = 0; axis < x.ndim(); ++axis) back[order[axis]] = axis;
  return permute(x, back);
}

Tensor spread_index(const Tensor& index, int axis, Shape shape) {
  ViewAttrs map = empty_view(index.shape());
  shape.set(axis, index.numel());
  map.to = shape;
  map.follows[0] = static_cast<int8_t>(axis);
  return view(index, map);
}

}  // namespace detail

using namespace detail;

Tensor reshape(const Tensor& x, const Shape& shape) {
  const Shape from = checked_shape("reshape", x);
  const ReshapeAttrs attrs{from, resolve_shape("reshape", from, shape)};
  return attrs.to == from ? x : apply(Prim::reshape, attrs, x);
}

Tensor flatten(const Tensor& x, Axis start, Axis end) {
  const Shape shape = checked_shape("flatten", x);
  const int rank = rank_of(shape);
  start = wrap_axis_or_scalar("flatten", start, rank);
  end = wrap_axis_or_scalar("flatten", end, rank);
  if (start > end) fail("flatten", "the first axis, ", start, ", comes after the last, ", end);
  if (rank == 0) return reshape(x, {1});
  const int64_t merged = count_of("flatten", sub_shape(shape, start, end + 1));
  return reshape(x, sub_shape(sub_shape(shape, 0, start, {merged}), 0, start + 1,
                              sub_shape(shape, end + 1, rank)));
}

Tensor squeeze(const Tensor& x, const Axes& axes) {
  ViewAttrs map = empty_view(checked_shape("squeeze", x));
  const uint32_t mask = axis_mask("squeeze", axes, x.ndim());
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (!(mask >> axis & 1) || x.size(axis) != 1) keep_axis(map, axis);
  }
  return map.to == map.from ? x : view(x, map);
}

Tensor unsqueeze(const Tensor& x, Axis axis) {
  ViewAttrs map = empty_view(checked_shape("unsqueeze", x));
  if (x.ndim() == max_rank) fail_rank("unsqueeze", max_rank + 1);
  axis = wrap_axis("unsqueeze", axis, x.ndim() + 1);
  for (int each = 0; each <= x.ndim(); ++each) {
    if (each == axis) map.to.push_back(1);
    if (each < x.ndim()) keep_axis(map, each);
  }
  return view(x, map);
}

Tensor transpose(const Tensor& x, Axis a, Axis b) {
  ViewAttrs map = whole_view(checked_shape("transpose", x));
  a = wrap_axis_or_scalar("transpose", a, x.ndim());
  b = wrap_axis_or_scalar("transpose", b, x.ndim());
  if (a == b) return x;
  std::swap(map.follows[a], map.follows[b]);
  map.to.set(a, map.from[b]);
  map.to.set(b, map.from[a]);
  return view(x, map);
}

Tensor permute(const Tensor& x, const std::vector<int>& order) {
  ViewAttrs map = empty_view(checked_shape("permute", x));
  if (order.size() != map.from.size()) {
    fail("permute", "needs one axis for each of shape ", map.from, ", got ", order.size());
  }
  axis_mask("permute", order, x.ndim());
  for (const int axis : order) keep_axis(map, wrap_axis("permute", axis, x.ndim()));
  return view(x, map);
}

Tensor flip(const Tensor& x, const Axes& axes) {
  ViewAttrs map = whole_view(checked_shape("flip", x));
  const uint32_t mask = axis_mask("flip", axes, x.ndim());
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (!(mask >> axis & 1)) continue;
    map.start[axis] = x.size(axis) - 1;
    map.step[axis] = -1;
  }
  return view(x, map);
}

Tensor expand(const Tensor& x, const Shape& shape) {
  Shape target = shape;
  for (int axis = -1; axis >= -std::min<int>(layout_of("expand", x).rank, rank_of(shape)); --axis) {
    if (shape[axis] == -1) target.set(axis, x.size(axis));
  }
  return broadcast_to("expand", x, target);
}

Tensor narrow(const Tensor& x, Axis axis, int64_t start, int64_t length) {
  axis = wrap_axis("narrow", axis, layout_of("narrow", x).rank);
  const int64_t size = x.size(axis), first = start < 0 ? start + size : start;
  if (first < 0 || length < 0 || length > size - first) {
    fail("narrow", length, " indices from ", start, " do not lie within axis ", axis, " of shape ",
         x.shape());
  }
  return view(x, range_view(x.shape(), axis, first, length));
}

Tensor select(const Tensor& x, Axis axis, int64_t index) {
  ViewAttrs map = empty_view(checked_shape("select", x));
  axis = wrap_axis("select", axis, x.ndim());
  for (int each = 0; each < x.ndim(); ++each) {
    each == axis ? fix_axis("select", map, axis, index) : keep_axis(map, each);
  }
  return view(x, map);
}

Tensor diagonal(const Tensor& x, int64_t offset, Axis a, Axis b) {
  a = wrap_axis("diagonal", a, layout_of("diagonal", x).rank);
  b = wrap_axis("diagonal", b, x.ndim());
  if (a == b) fail("diagonal", "needs two different axes, got ", a, " twice");
  return view(x, diagonal_view(x.shape(), offset, a, b));
}

Tensors split(const Tensor& x, int64_t size, Axis axis) {
  const int64_t total = x.size(wrap_axis("split", axis, layout_of("split", x).rank));
  if (size < 0 || (size == 0 && total != 0)) fail("split", "needs a positive size, got ", size);
  // An empty or broadcast tensor may have a long axis at no cost, but each view takes memory.
  constexpr int64_t most_pieces = 1 << 24;
  if (total > 0 && (total - 1) / size >= most_pieces)
    fail("split", "would give ", (total - 1) / size + 1, " pieces, and the limit is ", most_pieces);
  std::vector<int64_t> sizes;
  for (int64_t left = total; left > 0 || sizes.empty(); left -= size)
    sizes.push_back(std::min(left, size));
  return split(x, sizes, axis);
}

Tensors split(const Tensor& x, const std::vector<int64_t>& sizes, Axis axis) {
  const int64_t total = x.size(wrap_axis("split", axis, layout_of("split", x).rank));
  Tensors pieces;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > total - start) break;
    pieces.push_back(narrow(x, axis, start, size));
    start += size;
  }
  if (pieces.size() != sizes.size() || start != total) {
    fail("split", "the sizes must be at least 0 and add up to ", total, ", the size of axis ",
         axis);
  }
  Observer::notify(&Observer::on_pieces, pieces.size());
  return pieces;
}

Tensors split(const Tensor& x, std::initializer_list<int64_t> sizes, Axis axis) {
  return split(x, std::vector(sizes), axis);
}

}  // namespace reel
