// Random tensors. Each thread has its own counter-based generator (Philox 4x32-10), so a draw is
// the same for any thread count and on any device. Unseeded threads get distinct streams.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <cstdint>

REEL_API_BEGIN

namespace reel {

/// Restarts this thread's generator from `seed`.
void manual_seed(uint64_t seed);
/// This thread's generator as an i64 tensor of shape [2]: the seed and the draws made so far.
[[nodiscard]] Tensor rng_state();
/// Restores a state that `rng_state` returned.
void set_rng_state(const Tensor& state);

/// Uniform on [0, 1).
[[nodiscard]] Tensor rand(const Shape& shape, DType dtype = f32, Device device = cpu);
/// Normal, with mean 0 and variance 1.
[[nodiscard]] Tensor randn(const Shape& shape, DType dtype = f32, Device device = cpu);
/// `rand` with the shape, dtype and device of `like`.
[[nodiscard]] Tensor rand_like(const Tensor& like);
/// `randn` with the shape, dtype and device of `like`.
[[nodiscard]] Tensor randn_like(const Tensor& like);
/// Uniform integers from `low` up to but not including `high`, which `dtype` must hold exactly.
[[nodiscard]] Tensor randint(int64_t low, int64_t high, const Shape& shape, DType dtype = i64,
                             Device device = cpu);
/// 0, 1, ..., `n` - 1 in random order, as i64.
[[nodiscard]] Tensor randperm(int64_t n, Device device = cpu);
/// `samples` i64 indices for a vector of weights, or for each row of a matrix of them, drawn in
/// proportion to the weights.
[[nodiscard]] Tensor multinomial(const Tensor& weights, int64_t samples, bool replacement = false);

}  // namespace reel

REEL_API_END
