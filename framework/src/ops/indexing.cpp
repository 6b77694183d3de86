#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/internal/pending.h>
#include <reel/ops.h>

#include <algorithm>

#include "core/array.h"

namespace reel {
namespace detail {
namespace {

/// The map of the corner of `x` that is as large as `index`, but whole along `axis`.
ViewAttrs corner(const char* op, const char* what, const Tensor& x, const Tensor& index, int axis) {
  require_same_device(op, x, index);
  ViewAttrs map = whole_view(x.shape());
  bool fits = x.ndim() == index.ndim();
  for (int each = 0; fits && each < x.ndim(); ++each) {
    if (each == axis) continue;
    fits = index.size(each) <= x.size(each);
    map.to.set(each, index.size(each));
  }
  if (!fits)
    fail(op, "an index of shape ", index.shape(), " does not fit into ", what, " of shape ",
         x.shape());
  return map;
}

Tensor viewed(const Tensor& x, const ViewAttrs& map) {
  return map.to == map.from ? x : apply(Prim::view, map, x);
}

Tensor scattered(const char* op, const Tensor& x, int axis, const Tensor& index,
                 const Tensor& source, bool replaces) {
  axis = wrap_axis_or_scalar(op, axis, layout_of(op, x).rank);
  require_same_dtype(op, x, source);
  const Tensor wide = as_indices(op, index);
  if (x.dtype() == boolean && !replaces)
    return scattered(op, x.to(i64), axis, wide, source.to(i64), false).to(boolean);
  if (x.is_scalar() && index.is_scalar() && source.is_scalar()) {
    const auto lifted = [&](const Tensor& t) { return flatten(join_device(t, x.device())); };
    return reshape(scattered(op, flatten(x), 0, lifted(wide), lifted(source), replaces), {});
  }
  const ViewAttrs place = corner(op, "the input", x, wide, axis);
  const Tensor terms = viewed(source, corner(op, "the source", source, wide, -1));
  const IndexAttrs attrs{op, axis, x.size(axis), false, replaces};
  Tensor result = apply(Prim::scatter_add, attrs, viewed(x, place), wide, terms);
  return place.to == place.from ? result : apply(Prim::overwrite, place, x, result);
}

/// It needs no primitive: what reads the count on the host depends on the mask's values already.
Tensor true_positions_on_cpu(const char* op, const Tensor& mask) {
  const int64_t total = read_item(op, sum(mask)).integer;
  Tensor positions = allocate(op, {total}, i64, cpu.index);
  const auto* is_true = force(mask).as<uint8_t>();
  auto* const out = layout_of(positions).as<int64_t>();
  for (int64_t i = 0, found = 0; found < total; found += is_true[i++]) out[found] = i;
  return positions;
}

}  // namespace

Tensor pick(const char* op, const Tensor& x, int axis, const Tensor& index, bool wraps) {
  return apply(Prim::gather, IndexAttrs{op, axis, x.size(axis), wraps, false}, x, index);
}

Tensor pick_slices(const char* op, const Tensor& x, int axis, const Tensor& index, bool wraps) {
  const Tensor local = join_device(index, x.device());
  require_same_device(op, x, local);
  const Shape shape = x.shape();
  if (x.ndim() - 1 + index.ndim() > max_rank)
    fail_rank(op, shape.size() - 1 + index.shape().size());
  const Shape head = sub_shape(shape, 0, axis, index.shape());
  return reshape(pick(op, x, axis, spread_index(flatten(local), axis, shape), wraps),
                 sub_shape(head, 0, rank_of(head), sub_shape(shape, axis + 1, x.ndim())));
}

Tensor true_positions(const char* op, const Tensor& mask) {
  if (mask.empty()) return zeros({0}, i64, mask.device());
  if (!mask.device().is_gpu()) return true_positions_on_cpu(op, contiguous(mask));
  // The k-th true element is the first whose running count passes k.
  const Tensor counts = cumsum(flatten(mask), 0);
  const int64_t total = read_item(op, counts[-1]).integer;
  return apply(Prim::searchsorted, SearchAttrs{true}, counts, arange(total, i64, mask.device()));
}

}  // namespace detail

using namespace detail;

Tensor gather(const Tensor& x, Axis axis, const Tensor& index) {
  const char* op = "gather";
  axis = wrap_axis_or_scalar(op, axis, layout_of(op, x).rank);
  const Tensor wide = join_device(as_indices(op, index), x.device());
  if (x.is_scalar() && index.is_scalar()) return pick_slices(op, flatten(x), 0, wide);
  return pick(op, viewed(x, corner(op, "the input", x, wide, axis)), axis, wide);
}

Tensor scatter_add(const Tensor& x, Axis axis, const Tensor& index, const Tensor& source) {
  return scattered("scatter_add", x, axis, index, source, false);
}

Tensor scatter(const Tensor& x, Axis axis, const Tensor& index, const Operand& source) {
  const char* op = "scatter";
  require_defined(op, index);
  const Tensor values =
      Access::is_number(source)
          ? expand(as_tensor(op, source, layout_of(op, x).dtype).to(x.device()), index.shape())
          : Access::tensor(source);
  return scattered(op, x, axis, index, values, true);
}

Tensor index_add(const Tensor& x, Axis axis, const Tensor& index, const Tensor& source) {
  const char* op = "index_add";
  axis = wrap_axis_or_scalar(op, axis, layout_of(op, x).rank);
  require_rank(op, "the index", index, 0, 1);
  if (x.is_scalar()) return reshape(index_add(flatten(x), 0, index, flatten(source)), {});
  Shape shape = x.shape();
  shape.set(axis, index.numel());
  require_shape(op, "the source", source, shape);
  const Tensor wide = flatten(join_device(as_indices(op, index), x.device()));
  return scattered(op, x, axis, spread_index(wide, axis, shape), source, false);
}

Tensor index_select(const Tensor& x, Axis axis, const Tensor& index) {
  const char* op = "index_select";
  axis = wrap_axis_or_scalar(op, axis, layout_of(op, x).rank);
  require_rank(op, "the index", index, 0, 1);
  const Tensor wide = join_device(as_indices(op, index), x.device());
  if (!x.is_scalar()) return pick_slices(op, x, axis, flatten(wide));
  if (index.numel() != 1) fail(op, "a rank-0 tensor takes one index, got shape ", index.shape());
  return pick_slices(op, flatten(x), 0, reshape(wide, {}));
}

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  const char* op = "masked_select";
  require_bool(op, "the mask", mask);
  require_defined(op, x);
  const Shape shape = broadcast_shapes(op, x.shape(), mask.shape());
  const Tensor chosen = true_positions(op, broadcast_to(op, join_device(mask, x.device()), shape));
  return pick_slices(op, flatten(broadcast_to(op, join_device(x, mask.device()), shape)), 0,
                     chosen);
}

Tensor nonzero(const Tensor& x) {
  require_defined("nonzero", x);
  Tensor rest = true_positions("nonzero", x.to(boolean));
  Tensor result = zeros({rest.numel(), x.ndim()}, i64, x.device());
  for (int axis = x.ndim() - 1; axis >= 0 && !rest.empty(); --axis) {
    Tensor outer = axis == 0 ? Tensor() : floor_divide(rest, x.size(axis));
    result.set({slice(), axis}, axis == 0 ? rest : std::move(rest) - outer * x.size(axis));
    rest = std::move(outer);
  }
  return result;
}

Tensor one_hot(const Tensor& index, int64_t classes) {
  const char* op = "one_hot";
  const Tensor wide = as_indices(op, index);
  if (classes == -1) {
    if (index.empty()) fail(op, "cannot tell the number of classes from no indices");
    classes = std::clamp<int64_t>(read_item(op, amax(wide)).integer, 0, INT64_MAX - 1) + 1;
  }
  if (index.ndim() == max_rank) fail_rank(op, max_rank + 1);
  const Shape shape = sub_shape(index.shape(), 0, index.ndim(), {classes});
  if (classes == 0 && !index.empty()) fail(op, "needs at least one class");
  const Tensor column = unsqueeze(wide, -1);
  return apply(Prim::scatter_add, IndexAttrs{op, index.ndim(), classes, false, true},
               filled(op, shape, 0, i64, index.device()), column, ones_like(column));
}

ValuesAndIndices sort(const Tensor& x, Axis axis, SortOptions options) {
  require_defined("sort", x);
  const Tensor order =
      along_axis("sort", Prim::argsort, SortAttrs{options.descending}, x.detach(), axis);
  return {gather(x, axis, order), order};
}

Tensor searchsorted(const Tensor& sorted, const Tensor& values, SearchSortedOptions options) {
  const char* op = "searchsorted";
  require_rank(op, "the sorted tensor", sorted, 1, max_rank);
  require_defined(op, values);
  const Tensor local = join_device(values.detach(), sorted.device());
  require_same_device(op, sorted, local);
  const int outer = sorted.ndim() - 1;
  if (outer > 0 && (values.ndim() != sorted.ndim() ||
                    sub_shape(values.shape(), 0, outer) != sub_shape(sorted.shape(), 0, outer)))
    fail(op, "shapes ", sorted.shape(), " and ", values.shape(), " differ before their last axes");
  const DType dtype = promoted(sorted.dtype(), values.dtype());
  return reshape(apply(Prim::searchsorted, SearchAttrs{options.right}, sorted.detach().to(dtype),
                       (outer > 0 ? local : flatten(local)).to(dtype)),
                 values.shape());
}

ValuesAndIndices topk(const Tensor& x, int64_t k, Axis axis, TopkOptions options) {
  axis = wrap_axis_or_scalar("topk", axis, layout_of("topk", x).rank);
  const int64_t size = x.is_scalar() ? 1 : x.size(axis);
  if (k < 0 || k > size) fail("topk", "needs k from 0 to ", size, ", got ", k);
  const SortAttrs attrs{.descending = options.largest,
                        .count = x.is_scalar() || (x.device().is_gpu() && k != 1) ? size : k};
  Tensor order = along_axis("topk", Prim::argsort, attrs, x.detach(), axis);
  if (!x.is_scalar()) order = contiguous(narrow(order, axis, 0, k));
  return {gather(x, axis, order), order};
}

}  // namespace reel
