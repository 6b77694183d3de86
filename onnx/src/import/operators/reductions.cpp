// The operators that combine or order elements along axes.
#include <cmath>

#include "import/operator.h"

namespace reel::detail::onnx {
namespace {

using Reduction = Tensor (*)(const Tensor&, const Axes&, ReduceOptions);

/// The result has the input's dtype.
Results reduced(const Invocation& node, Reduction reduction) {
  const Tensor x = node[0];
  const std::vector<int> axes = wrapped_axes(node.list("axes", 1), x.ndim());
  const bool takes_all = axes.empty() && !node.flag("noop_with_empty_axes");
  return reduction(x, takes_all ? all_axes : Axes(axes), {node.flag("keepdims", true)})
      .to(x.dtype());
}
template <Reduction F>
Results reducing_row(const Invocation& node) {
  return reduced(node, F);
}

Tensor as_real(const Tensor& x) { return is_floating(x.dtype()) ? x : x.to(f64); }

/// Over no elements, that is the other end of the dtype's range.
template <bool Largest>
Tensor extreme(const Tensor& x, const Axes& axes, ReduceOptions options) {
  if (!x.empty()) return (Largest ? amax : amin)(x, axes, options);
  const Tensor like = sum(x, axes, options).to(x.dtype());
  if (is_floating(x.dtype())) return full_like(like, Largest ? -HUGE_VAL : HUGE_VAL);
  constexpr int64_t tops[] = {1, UINT8_MAX, INT32_MAX, INT64_MAX};
  const int64_t top = tops[static_cast<size_t>(x.dtype())];
  return full_like(like, !Largest ? top : x.dtype() <= u8 ? 0 : -top - 1);
}

Tensor average(const Tensor& x, const Axes& axes, ReduceOptions options) {
  return mean(as_real(x), axes, options);
}
Tensor sum_of_squares(const Tensor& x, const Axes& axes, ReduceOptions options) {
  return sum(square(x), axes, options);
}
Tensor log_of_sum(const Tensor& x, const Axes& axes, ReduceOptions options) {
  return log(sum(x, axes, options));
}
template <int Order>
Tensor norm(const Tensor& x, const Axes& axes, ReduceOptions options) {
  return vector_norm(as_real(x), Order, axes, options);
}

Results position(const Invocation& node) {
  const auto find = [&](const Tensor& x, int axis) {
    const ReduceOptions options{node.flag("keepdims", true)};
    return node.operation.is("ArgMax") ? argmax(x, axis, options) : argmin(x, axis, options);
  };
  const Tensor x = node[0];
  const int axis = node.axis(x.ndim(), 0);
  if (!node.flag("select_last_index")) return find(x, axis);
  return x.size(axis) - 1 - find(flip(x, axis), axis);
}

Results running_sum(const Invocation& node) {
  const Tensor x = node[0];
  const int axis = wrap_axis("axis", node.whole_number(1), x.ndim());
  const auto oriented = [&](const Tensor& y) { return node.flag("reverse") ? flip(y, axis) : y; };
  Tensor sums = cumsum(oriented(x), axis);
  if (node.flag("exclusive") && !x.empty()) sums = padded(sums, axis, 1, -1);
  return oriented(sums).to(x.dtype());
}

Results top(const Invocation& node) {
  const Tensor x = node[0];
  auto [values, indices] = topk(x, node.attribute("k") ? node.integer("k") : node.whole_number(1),
                                node.axis(x.ndim(), -1), {node.flag("largest", true)});
  return Tensors{std::move(values), std::move(indices)};
}

/// Before opset 13, all axes from the given one on count as one.
Results normalized_exponential(const Invocation& node) {
  const Tensor x = node[0];
  const bool is_old = node.operation.opset < 13;
  const int axis = node.axis(x.ndim(), is_old ? 1 : -1);
  const Tensor rows = is_old ? flatten(x, axis) : x;
  return reshape(node.operation.is("Softmax") ? softmax(rows, axis) : log_softmax(rows, axis),
                 x.shape());
}

Results unit_vectors(const Invocation& node) {
  const Tensor x = node[0];
  const Tensor size = vector_norm(x, static_cast<double>(node.integer("p", 2)),
                                  node.axis(x.ndim(), -1), {.keepdim = true});
  return x / where(size == 0, 1, size);
}

#define REEL_REDUCTION(name, function) \
  {name " axes keepdims noop_with_empty_axes", reducing_row<function>, after_first}

constexpr Operator reduction_rows[] = {
    REEL_REDUCTION("ReduceSum", sum),
    REEL_REDUCTION("ReduceMean", average),
    REEL_REDUCTION("ReduceProd", prod),
    REEL_REDUCTION("ReduceMax", extreme<true>),
    REEL_REDUCTION("ReduceMin", extreme<false>),
    REEL_REDUCTION("ReduceL1", norm<1>),
    REEL_REDUCTION("ReduceL2", norm<2>),
    REEL_REDUCTION("ReduceSumSquare", sum_of_squares),
    REEL_REDUCTION("ReduceLogSum", log_of_sum),
    REEL_REDUCTION("ReduceLogSumExp", logsumexp),
    {"GlobalAveragePool", REEL_OF_NODE(mean(node[0], except({0, 1}), {.keepdim = true}))},
    {"GlobalMaxPool", REEL_OF_NODE(amax(node[0], except({0, 1}), {.keepdim = true}))},
    {"ArgMax axis keepdims select_last_index", position, all_inputs},
    {"ArgMin axis keepdims select_last_index", position, all_inputs},
    {"CumSum exclusive reverse", running_sum, after_first},
    {"TopK axis k largest sorted", top, after_first},
    {"Softmax axis", normalized_exponential},
    {"LogSoftmax axis", normalized_exponential},
    {"LpNormalization axis p", unit_vectors},
};

}  // namespace

Operators reduction_operators() { return reduction_rows; }

}  // namespace reel::detail::onnx
