#include <reel/detail/building_blocks.h>
#include <reel/detail/checks.h>
#include <reel/nn/functional.h>
#include <reel/ops.h>

#include <numbers>

#include "probability.h"

namespace reel {

using namespace detail;

namespace nn {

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

Tensor dropout(const Tensor& x, double p, bool training) {
  require_floating("dropout", x);
  require_probability("dropout", p);
  if (!training || p == 0) return x;
  // f32 draws for any dtype, so that a model converted to f64 drops the same elements.
  const Tensor kept = rand(x.shape(), f32, x.device()) >= p;
  return strong_mul(where(kept, scalar(p < 1 ? 1 / (1 - p) : 0.0, x.dtype()), 0), x);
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
