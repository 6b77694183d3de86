// The operators that make, measure, rearrange, join and cut tensors.
#include <algorithm>
#include <numeric>

#include "import/operator.h"

namespace reel::detail::onnx {
namespace {

using Kind = Operator::Kind;

Results sizes(const Invocation& node) {
  const Shape shape = node[0].shape();
  return tensor(Integers(
      shape.begin(), shape.end()))[slice(node.integer("start", 0), node.integer("end", max_rank))];
}

Results constant_of_shape(const Invocation& node) {
  const AttributeProto* given = node.attribute("value");
  Tensor value = given ? reshape(given->tensor, {}) : zeros({});
  value = value.to(node.dtype(code_of(value.dtype()))).to(node.device);
  return expand(value, node.integers(0));
}

Results range(const Invocation& node) {
  const DType dtype = node[0].dtype();
  if (is_floating(dtype))
    return arange(node.number(0), node.number(1), node.number(2), dtype, node.device);
  return arange(node.whole_number(0), node.whole_number(1), node.whole_number(2), dtype,
                node.device);
}

Results reshaped(const Invocation& node) {
  const Tensor x = node[0];
  Shape shape = node.integers(1);
  for (int axis = 0; axis < rank_of(shape) && !node.flag("allowzero"); ++axis) {
    if (shape[axis] == 0) shape.set(axis, x.size(axis));
  }
  return reshape(x, shape);
}

Results flattened(const Invocation& node) {
  const Tensor x = node[0];
  const int axis = node.integer("axis", 1) == x.ndim() ? x.ndim() : node.axis(x.ndim(), 1);
  return reshape(x, {count_of("Flatten", sub_shape(x.shape(), 0, axis)),
                     count_of("Flatten", sub_shape(x.shape(), axis, x.ndim()))});
}

Results squeezed(const Invocation& node) {
  const Tensor x = node[0];
  const std::vector<int> axes = wrapped_axes(node.list("axes", 1), x.ndim());
  for (const int axis : axes) {
    if (x.size(axis) != 1) refuse("axis ", axis, " of shape ", x.shape(), " is not of size 1");
  }
  return squeeze(x, axes.empty() ? all_axes : Axes(axes));
}

Results unsqueezed(const Invocation& node) {
  Tensor y = node[0];
  const Integers given = node.list("axes", 1);
  if (given.size() > max_rank) fail_rank("Unsqueeze", given.size());
  const int rank = y.ndim() + static_cast<int>(given.size());
  if (rank > max_rank) fail_rank("Unsqueeze", static_cast<size_t>(rank));
  const uint32_t added = axis_mask("axes", wrapped_axes(given, rank), rank);
  for (int axis = 0; axis < rank; ++axis) {
    if (added >> axis & 1) y = unsqueeze(y, axis);
  }
  return y;
}

Results transposed(const Invocation& node) {
  const Tensor x = node[0];
  std::vector<int> order = wrapped_axes(node.list("perm"), x.ndim());
  for (int axis = order.empty() ? x.ndim() : 0; axis-- > 0;) order.push_back(axis);
  return permute(x, order);
}

Results expanded(const Invocation& node) {
  const Tensor x = node[0].to(node.device);
  return expand(x, broadcast_shapes("Expand", x.shape(), node.integers(1)));
}

Results pieces(const Invocation& node) {
  const Tensor x = node[0];
  const int axis = node.axis(x.ndim(), 0);
  Integers lengths = node.list("split", 1);
  const int64_t count = lengths.empty() ? std::ssize(node.operation.outputs) : 0;
  for (int64_t k = 0, size = x.size(axis); k < count; ++k) {
    const int64_t each = (size + count - 1) / count;
    lengths.push_back(std::clamp<int64_t>(size - k * each, 0, each));
  }
  return split(x, lengths, axis);
}

/// Those that the node lists, or else the first `count`.
std::vector<int> listed_axes(const Invocation& node, size_t count, int rank) {
  Integers axes = node.list("axes", 3);
  if (axes.empty()) {
    axes.resize(count);
    std::iota(axes.begin(), axes.end(), 0);
  }
  if (axes.size() != count) refuse("has ", axes.size(), " axes for ", count, " ranges");
  return wrapped_axes(axes, rank);
}

Results cut(const Invocation& node) {
  const Tensor x = node[0];
  const Integers starts = node.list("starts", 1), ends = node.list("ends", 2);
  const Integers steps = node.has(4) ? node.integers(4) : Integers(starts.size(), 1);
  if (ends.size() != starts.size() || steps.size() != starts.size())
    refuse("needs as many ends and steps as starts");
  std::vector<Subscript> subscripts(static_cast<size_t>(x.ndim()), slice());
  for (size_t k = 0; const int axis : listed_axes(node, starts.size(), x.ndim())) {
    // Unlike Python, a backward range that starts before the first element takes that one.
    const int64_t size = x.size(axis), reach = size + 1;
    subscripts[axis] =
        slice(std::clamp(starts[k], -size, reach), std::clamp(ends[k], -reach, reach),
              std::clamp(steps[k], -reach, reach));
    ++k;
  }
  return x.index(subscripts);
}

enum class Border : uint8_t { constant, reflect, edge, wrap };

/// Unlike `nn::pad`, it may go around more than once.
Tensor with_border(const Tensor& x, int axis, int64_t before, int64_t after, Border border) {
  const int64_t size = x.size(axis);
  if (size == 0 || std::max(before, after) > INT32_MAX)
    refuse("cannot pad ", size, " elements by ", std::max(before, after));
  Tensor index = arange(-before, size + after, i64, x.device());
  if (border == Border::edge || size == 1) {
    index = clamp(index, 0, size - 1);
  } else if (border == Border::wrap) {
    index = remainder(index, size);
  } else {
    index = size - 1 - abs(remainder(index, 2 * (size - 1)) - (size - 1));
  }
  return index_select(x, axis, index);
}

Results bordered(const Invocation& node) {
  Tensor y = node[0];
  const auto border = static_cast<Border>(node.choice("mode", "constant reflect edge wrap"));
  const Integers widths = node.list("pads", 1);
  const size_t count = widths.size() / 2;
  if (widths.size() % 2 != 0 || (!node.has(3) && std::cmp_not_equal(count, y.ndim())))
    refuse("needs two widths for each axis, got ", widths.size());
  const bool is_whole = node.has(2) && !is_floating(y.dtype());
  const Scalar value =
      is_whole ? Scalar(node.whole_number(2)) : Scalar(node.real("value", node.number(2, 0)));
  for (size_t k = 0; const int axis : listed_axes(node, count, y.ndim())) {
    const int64_t before = widths[k], after = widths[count + k];
    ++k;
    if (border == Border::constant || std::max(before, after) <= 0) {
      y = padded(y, axis, before, after, value);
      continue;
    }
    y = with_border(padded(y, axis, std::min<int64_t>(before, 0), std::min<int64_t>(after, 0)),
                    axis, std::max<int64_t>(before, 0), std::max<int64_t>(after, 0), border);
  }
  return y;
}

Results triangle(const Invocation& node) {
  return (node.flag("upper", true) ? triu : tril)(node[0], node.has(1) ? node.whole_number(1) : 0);
}

/// The images of a node that moves square blocks between channels and pixels.
struct Blocks {
  explicit Blocks(const Invocation& node)
      : x(node[0]),
        side(node.integer("blocksize")),
        is_depth_first(node.choice("mode", "DCR CRD") == 0) {
    require_rank("blocks", "the input", x, 4, 4);
    if (side < 1 || side > 1 << 15) refuse("has a blocksize of ", side);
  }

  Tensor x;
  int64_t side;
  bool is_depth_first;
};

Results depth_to_space(const Invocation& node) {
  const auto [x, side, is_depth_first] = Blocks(node);
  const int64_t n = x.size(0), c = x.size(1) / side / side, h = x.size(2), w = x.size(3);
  const Tensor y = is_depth_first
                       ? permute(reshape(x, {n, side, side, c, h, w}), {0, 3, 4, 1, 5, 2})
                       : permute(reshape(x, {n, c, side, side, h, w}), {0, 1, 4, 2, 5, 3});
  return reshape(y, {n, c, h * side, w * side});
}

Results space_to_depth(const Invocation& node) {
  const auto [x, side, is_depth_first] = Blocks(node);
  const int64_t n = x.size(0), c = x.size(1), h = x.size(2) / side, w = x.size(3) / side;
  const Tensor y =
      permute(reshape(x, {n, c, h, side, w, side}),
              is_depth_first ? std::vector{0, 3, 5, 1, 2, 4} : std::vector{0, 1, 3, 5, 2, 4});
  return reshape(y, {n, c * side * side, h, w});
}

Results diagonal_ones(const Invocation& node) {
  const Tensor like = node[0];
  require_rank("EyeLike", "the input", like, 2, 2);
  const Tensor offsets =
      arange(like.size(1), i64, node.device) - unsqueeze(arange(like.size(0), i64, node.device), 1);
  return (offsets == node.integer("k", 0))
      .to(node.dtype(node.integer("dtype", code_of(like.dtype()))));
}

constexpr Operator shape_rows[] = {
    {"Identity", REEL_OF_NODE(node.value(0).sequence ? Results::of_sequence(node.sequence(0))
                                                     : Results(node[0]))},
    {"EyeLike dtype k", diagonal_ones, all_inputs},
    {"Shape start end", sizes, all_inputs, Kind::of_shape},
    {"Size", REEL_OF_NODE(scalar(node[0].numel())), all_inputs, Kind::of_shape},
    {"ConstantOfShape value", constant_of_shape, all_inputs},
    {"Range stash_type", range, all_inputs},
    {"Reshape allowzero", reshaped, after_first},
    {"Flatten axis", flattened},
    {"Squeeze axes", squeezed, after_first},
    {"Unsqueeze axes", unsqueezed, after_first},
    {"Transpose perm", transposed},
    {"Expand", expanded, after_first},
    {"Tile", REEL_OF_NODE(repeat(node[0], node.integers(1))), after_first},
    {"Concat axis", REEL_OF_NODE(cat(node.all(), node.axis(node[0].ndim(), 0)))},
    {"Split axis split num_outputs", pieces, after_first},
    {"Slice starts ends axes", cut, after_first},
    {"Pad mode pads value", bordered, after_first},
    {"Trilu upper", triangle, after_first},
    {"DepthToSpace blocksize mode", depth_to_space},
    {"SpaceToDepth blocksize mode", space_to_depth},
};

}  // namespace

Operators shape_operators() { return shape_rows; }

}  // namespace reel::detail::onnx
