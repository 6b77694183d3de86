// Tensors of any shape as vectors.
#pragma once

#include <reel/ops.h>

#include <array>

namespace reel::detail {

/// In f64, where the products of f32 gradients neither overflow nor vanish.
inline Tensor inner(const Tensor& a, const Tensor& b) { return sum(a.to(f64) * b); }

/// The largest size of an element.
inline Tensor largest(const Tensor& x) {
  return x.empty() ? zeros({}, x.dtype(), x.device()) : amax(abs(x));
}

/// The values of one-element tensors, for one host read.
template <class... T>
std::array<double, sizeof...(T)> read_together(const T&... scalars) {
  std::array<double, sizeof...(T)> values{};
  stack({reshape(scalars, {}).to(f64)...}).copy_to(values);
  return values;
}

}  // namespace reel::detail
