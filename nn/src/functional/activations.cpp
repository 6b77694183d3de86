#include <reel/detail/thread_state.h>
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/nn/functional.h>
#include <reel/ops.h>

#include <numbers>

#include "probability.h"

namespace reel {

using namespace detail;

namespace nn {
namespace {

/// Elements that differ only in the last `shared` axes are dropped together.
Tensor dropped(const char* op, const Tensor& x, int shared, double p, bool training) {
  require_floating(op, x);
  require_probability(op, p);
  if (!training || p == 0) return x;
  Shape shape = x.shape();
  for (int axis = -shared; axis < 0; ++axis) shape.set(axis, 1);
  // f32 draws for any dtype, so that a model converted to f64 drops the same elements.
  const Tensor kept = rand(shape, f32, x.device()) >= p;
  return strong_mul(where(kept, scalar(p < 1 ? 1 / (1 - p) : 0.0, x.dtype()), 0), x);
}

}  // namespace

Tensor relu(const Tensor& x) { return unary("relu", Prim::relu, x); }
Tensor silu(const Tensor& x) { return x * unary("silu", Prim::sigmoid, x); }

Tensor leaky_relu(const Tensor& x, double negative_slope) {
  require_defined("leaky_relu", x);
  return binary("leaky_relu", Prim::leaky_relu, x, negative_slope);
}

Tensor elu(const Tensor& x, double alpha) {
  const Tensor negative = alpha * unary("elu", Prim::expm1, x);
  return where(x > 0, x, negative);
}

Tensor relu6(const Tensor& x) {
  if (!is_floating(layout_of("relu6", x).dtype) || !modes.taping || !x.requires_grad())
    return clamp(x, 0, 6);
  const Tensor held = clamp(x.detach(), 0, 6);
  return where((held == 0) | (held == 6), held, x);
}

Tensor hardsigmoid(const Tensor& x) { return unary("hardsigmoid", Prim::hardsigmoid, x); }
Tensor hardswish(const Tensor& x) { return unary("hardswish", Prim::hardswish, x); }
Tensor mish(const Tensor& x) {
  return x * apply(Prim::tanh, {}, binary("mish", Prim::logaddexp, x, 0));
}

Tensor log_sigmoid(const Tensor& x) {
  return apply(Prim::neg, {}, logaddexp(-as_floating("log_sigmoid", x), 0));
}

Tensor glu(const Tensor& x, Axis axis) {
  const int64_t size = x.size(wrap_axis("glu", axis, layout_of("glu", x).rank));
  if (size % 2 != 0) fail("glu", "needs an even size along axis ", axis, ", got shape ", x.shape());
  return narrow(x, axis, 0, size / 2) * sigmoid(narrow(x, axis, size / 2, size / 2));
}

Tensor prelu(const Tensor& x, const Tensor& weight) {
  const char* op = "prelu";
  require_floating(op, x);
  require_rank(op, "the weight", weight, 0, 1);
  require_same_dtype(op, x, weight);
  if (weight.numel() == 1) return binary(op, Prim::leaky_relu, x, reshape(weight, {}));
  require_shape(op, "the weight", weight, {x.ndim() < 2 ? 1 : x.size(1)});
  return binary(op, Prim::leaky_relu, x, spread_index(weight, 1, x.shape()));
}

Tensor dropout(const Tensor& x, double p, bool training) {
  return dropped("dropout", x, 0, p, training);
}

Tensor dropout2d(const Tensor& x, double p, bool training) {
  require_rank("dropout2d", "the input", x, 3, 4);
  return dropped("dropout2d", x, 2, p, training);
}

}  // namespace nn

Tensor detail::Gelu::operator()(const Tensor& x, nn::GeluOptions options) const {
  if (options.approximate == nn::Approximation::none) return unary("gelu", Prim::gelu, x);
  const Tensor real = as_floating("gelu", x);
  constexpr double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  // (1 + tanh(u)) / 2 is sigmoid(2 u), which keeps its precision in the negative tail.
  return real * sigmoid(2 * slope * real * (1 + 0.044715 * square(real)));
}

Tensor detail::Softplus::operator()(const Tensor& x, nn::SoftplusOptions options) const {
  const Tensor scaled = as_floating("softplus", x) * options.beta;
  return where(scaled > options.threshold, x, log1p(exp(scaled)) / options.beta);
}

}  // namespace reel
