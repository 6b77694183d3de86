// The shaping ops that copy.
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/internal/observer.h>
#include <reel/ops.h>

#include <algorithm>

#include "core/array.h"
#include "kernels/loops.h"
#include "ops/view_maps.h"

namespace reel {
namespace detail {
namespace {

Tensor joined(const char* op, Tensors pieces, int axis) {
  const Shape first = pieces[0].shape();
  DType dtype = boolean;
  for (const Tensor& piece : pieces) {
    require_same_device(op, pieces[0], piece);
    Shape shape = piece.shape();
    if (shape.size() == first.size()) shape.set(axis, first[axis]);
    if (shape != first)
      fail(op, "shapes ", first, " and ", piece.shape(), " differ beside axis ", axis);
    dtype = promoted(dtype, piece.dtype());
  }
  std::vector<const Tensor*> inputs;
  inputs.reserve(pieces.size());
  std::vector<int64_t> words{axis, 0};
  for (Tensor& piece : pieces) {
    inputs.push_back(&(piece = piece.to(dtype)));
    words.push_back(count_of(op, {words.back() + piece.size(axis)}));
  }
  Tensor result;
  apply({Prim::cat, {words.data(), words.size() * sizeof(int64_t)}, inputs}, &result);
  return result;
}

Tensor triangle(const char* op, const Tensor& x, int64_t offset, bool upper) {
  require_rank(op, "the input", x, 2, max_rank);
  offset = std::clamp(offset, -x.size(-2), x.size(-1));
  const Tensor edge = unsqueeze(arange(offset, offset + x.size(-2), i64, x.device()), 1);
  const Tensor column = arange(x.size(-1), i64, x.device());
  return where(upper ? column >= edge : column <= edge, x, false);
}

}  // namespace

Tensor ordered_like(const Tensor& x, const Tensor& model) {
  if (same_order(layout_of(x), layout_of(model))) return x;
  if (model.is_contiguous()) return contiguous(x);
  const auto axes = axes_by_stride(layout_of(model));
  const std::vector<int> order(axes.begin(), axes.begin() + x.ndim());
  // The last copy owns its memory, so that a later update can reuse it.
  return apply(Prim::convert, ConvertAttrs{x.dtype(), x.dtype(), Order::any},
               unpermute(contiguous(permute(x, order)), order));
}

}  // namespace detail

using namespace detail;

Tensor contiguous(const Tensor& x) {
  if (layout_of("contiguous", x).contiguous) return x;
  return apply(Prim::convert, ConvertAttrs{x.dtype(), x.dtype(), Order::row_major}, x);
}

Tensor cat(const Tensors& tensors, Axis axis) {
  if (tensors.empty()) fail("cat", "needs at least one tensor");
  if (tensors[0].is_scalar()) fail("cat", "rank-0 tensors have no axis to join along; use stack()");
  return joined("cat", tensors, wrap_axis("cat", axis, layout_of("cat", tensors[0]).rank));
}

Tensor stack(const Tensors& tensors, Axis axis) {
  if (tensors.empty()) fail("stack", "needs at least one tensor");
  axis = wrap_axis("stack", axis, layout_of("stack", tensors[0]).rank + 1);
  Device device = cpu;
  for (const Tensor& each : tensors) {
    require_shape("stack", "each tensor", each, tensors[0].shape());
    if (each.device().is_gpu()) device = each.device();
  }
  Tensors pieces;
  pieces.reserve(tensors.size());
  for (const Tensor& each : tensors) pieces.push_back(unsqueeze(join_device(each, device), axis));
  return joined("stack", std::move(pieces), axis);
}

Tensor stack(std::initializer_list<Operand> elements, Axis axis) {
  const Operand* model = nullptr;  // a tensor of the widest dtype
  for (const Operand& each : elements) {
    if (Access::is_number(each)) continue;
    const DType dtype = layout_of("stack", Access::tensor(each)).dtype;
    if (!model || dtype > Access::tensor(*model).dtype()) model = &each;
  }
  Tensors tensors;
  tensors.reserve(elements.size());
  for (const Operand& each : elements) {
    if (!Access::is_number(each)) {
      tensors.push_back(Access::tensor(each));
    } else if (!model) {
      tensors.push_back(as_tensor("stack", each, Access::number(each).dtype));
    } else {
      const Tensor& like = Access::tensor(*model);
      tensors.push_back(
          expand(as_tensor("stack", each, result_type("stack", {model, &each})).to(like.device()),
                 like.shape()));
    }
  }
  return stack(tensors, axis);
}

Tensors chunk(const Tensor& x, int64_t count, Axis axis) {
  require_rank("chunk", "the input", x, 1, max_rank);
  if (count < 1) fail("chunk", "needs at least one chunk, got ", count);
  const int64_t size = x.size(wrap_axis("chunk", axis, x.ndim()));
  if (size > 0) return split(x, (size - 1) / count + 1, axis);
  if (count > 1 << 20) fail("chunk", "an empty axis would give ", count, " empty chunks");
  Tensors empties(static_cast<size_t>(count), x);
  return empties;
}

Tensor roll(const Tensor& x, int64_t shift, std::optional<Axis> axis) {
  require_defined("roll", x);
  if (!axis) return reshape(roll(flatten(x), shift, 0), x.shape());
  const int64_t size = x.size(wrap_axis("roll", *axis, x.ndim()));
  const int64_t moved = size == 0 ? 0 : (shift % size + size) % size;
  if (moved == 0) return x;
  return cat({narrow(x, *axis, size - moved, moved), narrow(x, *axis, 0, size - moved)}, *axis);
}

Tensor roll(const Tensor& x, const std::vector<int64_t>& shifts, const std::vector<int>& axes) {
  if (axes.empty() && shifts.size() == 1) return roll(x, shifts[0]);
  if (shifts.size() != axes.size() || axes.empty())
    fail("roll", "needs a shift for each axis, or one for no axis, got ", shifts.size(), " for ",
         axes.size());
  Tensor y = x;
  for (size_t k = 0; k < axes.size(); ++k) y = roll(y, shifts[k], axes[k]);
  return y;
}

Tensor repeat(const Tensor& x, const Shape& repeats) {
  const char* op = "repeat";
  const int rank = rank_of(repeats);
  if (rank < layout_of(op, x).rank)
    fail(op, "shape ", x.shape(), " needs a count for each axis, got ", repeats);
  count_of(op, repeats);
  Tensor y = x;
  while (y.ndim() < rank) y = unsqueeze(y, 0);
  for (int axis = rank - 1; axis >= 0; --axis) {
    if (repeats[axis] == 1) continue;
    Shape shape = y.shape();
    const int64_t outer = count_of(op, sub_shape(shape, 0, axis)),
                  inner = count_of(op, sub_shape(shape, axis, rank));
    shape.set(axis, count_of(op, {shape[axis], repeats[axis]}));
    y = reshape(broadcast_to(op, reshape(y, {outer, 1, inner}), {outer, repeats[axis], inner}),
                shape);
  }
  return y;
}

Tensor pad(const Tensor& x, const std::vector<int64_t>& widths, double value) {
  const int rank = layout_of("pad", x).rank, pairs = static_cast<int>(widths.size() / 2);
  if (widths.size() % 2 != 0 || pairs > rank) {
    fail("pad", "needs two widths for each of up to ", rank, " axes, got ", widths.size());
  }
  ViewAttrs kept = whole_view(x.shape()), place = kept;
  for (int i = 0; i < pairs; ++i) {
    const int axis = rank - 1 - i;
    constexpr int64_t limit = int64_t{1} << 60;  // past any valid size, and safe to add
    const int64_t before = std::clamp(widths[2 * i], -limit, limit),
                  after = std::clamp(widths[2 * i + 1], -limit, limit);
    const int64_t length =
        x.size(axis) + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0);
    if (length < 0)
      fail("pad", "widths ", before, " and ", after, " crop more than axis ", axis, " of shape ",
           x.shape(), " has");
    kept.start[axis] = std::max<int64_t>(-before, 0);
    kept.to.set(axis, length);
    place.start[axis] = std::max<int64_t>(before, 0);
    place.from.set(axis, x.size(axis) + before + after);
  }
  place.to = kept.to;
  const Shape& size = place.from;
  Tensor frame = has_channels_last(layout_of(x)) && !is_exporting()
                     ? permute(filled("pad", {size[0], size[2], size[3], size[1]}, value, x.dtype(),
                                      x.device()),
                               {0, 3, 1, 2})
                     : filled("pad", size, value, x.dtype(), x.device());
  return apply(Prim::overwrite, place, std::move(frame), apply(Prim::view, kept, x));
}

Tensor tril(const Tensor& x, int64_t offset) { return triangle("tril", x, offset, false); }
Tensor triu(const Tensor& x, int64_t offset) { return triangle("triu", x, offset, true); }

Tensor diag(const Tensor& x, int64_t offset) {
  require_rank("diag", "the input", x, 1, 2);
  if (x.ndim() == 2) return diagonal(x, offset);
  const int64_t n = x.size(0) + std::abs(std::clamp(offset, INT64_MIN / 2, INT64_MAX / 2));
  Tensor matrix = filled("diag", {n, n}, 0, x.dtype(), x.device());
  return apply(Prim::overwrite, diagonal_view({n, n}, offset, 0, 1), std::move(matrix), x);
}

}  // namespace reel
