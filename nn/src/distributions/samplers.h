// Draws that take more than a formula. Each takes f64 parameters, one for each draw, and compiles.
#pragma once

#include <reel/tensor.h>

namespace reel::detail {

/// Logarithms of draws from Gamma(concentration, 1). The draws themselves underflow where the
/// concentration is small.
Tensor log_gamma_draws(const Tensor& concentration);

/// Draws from Poisson(rate).
Tensor poisson_draws(const Tensor& rate);

/// The logarithm of the probability of `count` under Poisson(rate).
Tensor poisson_log_mass(const Tensor& count, const Tensor& rate);

}  // namespace reel::detail
