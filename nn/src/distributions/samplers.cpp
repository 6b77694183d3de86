#include "samplers.h"

#include <reel/detail/thread_state.h>
#include <reel/ops.h>
#include <reel/scan.h>

#include <numbers>

namespace reel::detail {
namespace {

struct Proposal {
  Tensor values, is_rejected;
};

/// Rejection sampling: each element keeps the first of its proposals that is accepted. The tests
/// ask for rejection, so that a NaN, which a GPU reports only later, ends the loop.
Tensor first_accepted(const std::function<Proposal()>& propose) {
  const Proposal first = propose();
  const auto again = [&](const Tensors& last) {
    const Proposal next = propose();
    return Tensors{where(last[1], next.values, last[0]), last[1] & next.is_rejected};
  };
  return while_loop([](const Tensors& last) { return any(last[1]); }, again,
                    Tensors{first.values, first.is_rejected})[0];
}

/// By inversion: takes the probabilities of 0, 1, 2... off a uniform draw while they fit.
Tensor small_poisson_draws(const Tensor& rate) {
  const auto goes_on = [](const Tensors& at) { return (at[2] >= at[1]) & (at[1] > 0); };
  const auto next = [&](const Tensors& at) {
    const Tensor more = goes_on(at), count = at[0] + more;
    return Tensors{count, where(more, at[1] * rate / count, 0), at[2] - at[1]};
  };
  return while_loop([&](const Tensors& at) { return any(goes_on(at)); }, next,
                    Tensors{zeros_like(rate), exp(-rate), rand_like(rate)})[0];
}

/// For rates from 10. Hörmann, "The transformed rejection method for generating Poisson random
/// variables" (1993), without the shortcuts, which save nothing in a tensor.
Tensor large_poisson_draws(const Tensor& rate) {
  const Tensor b = 0.931 + 2.53 * sqrt(rate), a = 0.02483 * b - 0.059;
  const Tensor hat = 1.1239 + 1.1328 / (b - 3.4);
  return first_accepted([&] {
    const Tensor u = rand_like(rate) - 0.5, v = 1 - rand_like(rate), margin = 0.5 - abs(u);
    const Tensor count = floor((2 * a / margin + b) * u + rate + 0.43);
    const Tensor height = log(v * hat / (a / square(margin) + b));
    return Proposal{count, (count < 0) | (height > poisson_log_mass(count, rate))};
  });
}

}  // namespace

// Marsaglia and Tsang, "A simple method for generating gamma variables" (2000). Below 1 they draw
// for the concentration plus 1, and scale that by a power of a uniform draw.
Tensor log_gamma_draws(const Tensor& concentration) {
  const Tensor is_small = concentration < 1;
  const Tensor d = concentration + is_small - 1.0 / 3, c = rsqrt(9 * d);
  const Tensor logs = first_accepted([&] {
    const Tensor x = randn_like(d), log_v = 3 * log1p(c * x);
    const Tensor bound = square(x) / 2 + d * (log_v - expm1(log_v));
    return Proposal{log_v, (c * x <= -1) | (log1p(-rand_like(d)) > bound)};
  });
  return log(d) + logs + where(is_small, log1p(-rand_like(d)) / concentration, 0);
}

Tensor poisson_draws(const Tensor& rate) {
  const Tensor is_small = rate < 10;
  const Tensor small = small_poisson_draws(where(is_small, rate, 0));
  return where(is_small, small, large_poisson_draws(where(is_small, 10, rate)));
}

Tensor poisson_log_mass(const Tensor& count, const Tensor& rate) {
  Tensor plain = xlogy(count, rate) - rate - lgamma(count + 1);
  const Tensor is_large = count > 1e5;
  if (!is_observed() && !count.device().is_gpu() && !any(is_large)) return plain;
  // Near a large rate the plain terms cancel, so Stirling's formula takes them off each other.
  const Tensor gap = rate - count, is_near = is_large & (abs(gap) < count / 2);
  const Tensor n = where(is_near, count, 1), small_gap = where(is_near, gap, 0);
  const Tensor stirling =
      n * log1p(small_gap / n) - small_gap - (log(2 * std::numbers::pi * n) / 2 + 1 / (12 * n));
  return where(is_near, stirling, plain);
}

}  // namespace reel::detail
