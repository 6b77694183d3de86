// The operators that pick and place elements. Their indices may count from the end.
#include <cmath>

#include "import/operator.h"

namespace reel::detail::onnx {
namespace {

using Subscripts = std::vector<Subscript>;

Tensor picked_along(const Tensor& x, int axis, const Subscript& index) {
  Subscripts subscripts(static_cast<size_t>(axis), slice());
  subscripts.push_back(index);
  return x.index(subscripts);
}

Tensor indices_of(const Invocation& node) { return as_indices("the indices", node[1]); }

Results gathered(const Invocation& node) {
  const Tensor x = node[0], index = indices_of(node);
  const int axis = node.axis(x.ndim(), 0);
  if (node.is_known(1) && index.is_scalar()) return select(x, axis, node.whole_number(1));
  return picked_along(x, axis, index);
}

Tensor from_front(const Tensor& index, int64_t size) {
  return where((index < 0) & (index >= -size), index + size, index);
}

Results gathered_elements(const Invocation& node) {
  const Tensor x = node[0];
  const int axis = node.axis(x.ndim(), 0);
  return gather(x, axis, from_front(indices_of(node), x.size(axis)));
}

/// One subscript for each place along the last axis of `index`, after those of the batch axes.
Subscripts tuples_of(const Tensor& index, int64_t batch_axes) {
  if (batch_axes < 0 || batch_axes >= index.ndim() || index.size(-1) > max_rank)
    refuse("indices of shape ", index.shape(), " do not fit, with ", batch_axes, " batch axes");
  Subscripts subscripts;
  for (int axis = 0; axis < batch_axes; ++axis)
    subscripts.emplace_back(
        along(arange(index.size(axis), i64, index.device()), axis, index.ndim() - 1));
  for (int64_t k = 0; k < index.size(-1); ++k) subscripts.emplace_back(select(index, -1, k));
  return subscripts;
}

Tensor scattered(const Invocation& node, const Tensor& x, int axis, const Tensor& index,
                 const Tensor& updates) {
  enum Reduction : uint8_t { none, sum, product, largest, smallest, average };
  const size_t reduction = node.choice("reduction", "none add mul max min mean");
  if (reduction == none) return scatter(x, axis, index, updates);
  if (reduction == sum) return scatter_add(x, axis, index, updates);
  if (reduction == average) {
    const DType wide = is_floating(x.dtype()) ? f64 : i64;
    const Tensor sums = scatter_add(x.to(wide), axis, index, updates.to(wide));
    const Tensor counts = scatter_add(ones_like(sums), axis, index, ones_like(updates).to(wide));
    return (wide == f64 ? sums / counts : floor_divide(sums, counts)).to(x.dtype());
  }
  if (reduction == product) {
    Tensor y = x;
    for (int64_t k = 0; k < index.size(axis); ++k) {
      const Tensor at = narrow(index, axis, k, 1);
      y = scatter(y, axis, at, gather(y, axis, at) * narrow(updates, axis, k, 1));
    }
    return y;
  }
  // The last write counts, so the extreme goes last.
  const auto [sorted, order] = sort(updates, axis, {.descending = reduction == smallest});
  return (reduction == largest ? maximum : minimum)(
      x, scatter(x, axis, gather(index, axis, order), sorted));
}

Results scattered_elements(const Invocation& node) {
  const Tensor x = node[0];
  const int axis = node.axis(x.ndim(), 0);
  return scattered(node, x, axis, from_front(indices_of(node), x.size(axis)), node[2]);
}

Results scattered_tuples(const Invocation& node) {
  const Tensor x = node[0], updates = node[2];
  const Tensor positions =
      reshape(arange(x.numel(), i64, x.device()), x.shape()).index(tuples_of(indices_of(node), 0));
  require_shape("ScatterND", "the updates", updates, positions.shape());
  return reshape(
      scattered(node, flatten(x), 0, flatten(positions), flatten(updates).to(x.device())),
      x.shape());
}

Results features(const Invocation& node) {
  const Tensor x = node[0].ndim() < 2 ? reshape(node[0], {1, -1}) : node[0];
  return picked_along(x, x.ndim() - 1, flatten(indices_of(node).to(x.device())));
}

/// An index that is out of range marks no place.
Results marked(const Invocation& node) {
  const Tensor index = node[0].to(i64), values = node[2];
  require_shape("OneHot", "the values", values, {2});
  const int64_t depth = count_of(
      "the depth", {static_cast<int64_t>(std::fmin(std::fmax(node.number(1), -1), 0x1p62))});
  const int axis = node.axis(index.ndim() + 1, -1);
  const Tensor places = along(arange(depth, i64, node.device), axis, index.ndim() + 1);
  return where(unsqueeze(from_front(index, depth), axis) == places, values[1], values[0]);
}

Results sampled(const Invocation& node) {
  const size_t mode = node.choice("mode", "linear bilinear nearest");
  constexpr nn::GridPadding paddings[] = {nn::GridPadding::zeros, nn::GridPadding::border,
                                          nn::GridPadding::reflection};
  return nn::grid_sample(node[0], node[1],
                         {mode == 2 ? nn::Interpolation::nearest : nn::Interpolation::bilinear,
                          paddings[node.choice("padding_mode", "zeros border reflection")],
                          node.flag("align_corners")});
}

constexpr Operator indexing_rows[] = {
    {"OneHot axis", marked, all_inputs},
    {"GridSample align_corners mode padding_mode", sampled},
    {"Gather axis", gathered, after_first},
    {"GatherElements axis", gathered_elements, after_first},
    {"GatherND batch_dims",
     REEL_OF_NODE(node[0].index(tuples_of(indices_of(node), node.integer("batch_dims", 0)))),
     after_first},
    {"ScatterElements axis reduction", scattered_elements, 0b10},
    {"ScatterND reduction", scattered_tuples, 0b10},
    {"NonZero", REEL_OF_NODE(transpose(nonzero(node[0]))), all_inputs},
    {"ai.onnx.ml.ArrayFeatureExtractor", features, after_first},
};

}  // namespace

Operators indexing_operators() { return indexing_rows; }

}  // namespace reel::detail::onnx
