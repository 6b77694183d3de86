// Distributions, as in torch.distributions. Parameters broadcast against each other and against the
// arguments. All of it compiles, sampling too. On the CPU, a parameter outside of its range is a
// NumericalError.
#pragma once

#include <reel/tensor.h>

namespace reel::distributions {

/// The normal distribution.
struct Normal {
  /// `stddev` must be above 0.
  Normal(const Operand& mean, const Operand& stddev);
  /// Draws, off the tape, with the axes of `leading` before those of the parameters.
  [[nodiscard]] Tensor sample(const Shape& leading = {}) const;
  /// The same as mean + stddev * noise, on the tape.
  [[nodiscard]] Tensor rsample(const Shape& leading = {}) const;
  /// The logarithm of the density.
  [[nodiscard]] Tensor log_prob(const Tensor& x) const;
  /// In nats.
  [[nodiscard]] Tensor entropy() const;

  Tensor mean;    ///< of the common shape
  Tensor stddev;  ///< likewise
};

/// One of the classes along the last axis.
struct Categorical {
  /// From logarithms of weights. A class at -inf is never drawn.
  explicit Categorical(const Tensor& logits);
  /// i64 draws, with the axes of `leading` before all but the last one of the logits.
  [[nodiscard]] Tensor sample(const Shape& leading = {}) const;
  /// The logarithm of the probability of each class that `index` names.
  [[nodiscard]] Tensor log_prob(const Tensor& index) const;
  /// In nats.
  [[nodiscard]] Tensor entropy() const;

  Tensor logits;  ///< shifted, so that they are the logarithms of the probabilities
};

/// 1 with probability sigmoid(logits), and else 0.
struct Bernoulli {
  /// From the logarithm of the odds.
  explicit Bernoulli(const Tensor& logits);
  /// Draws in the dtype of the logits, with the axes of `leading` before theirs.
  [[nodiscard]] Tensor sample(const Shape& leading = {}) const;
  /// The logarithm of the probability of each 0 or 1.
  [[nodiscard]] Tensor log_prob(const Tensor& x) const;
  /// In nats.
  [[nodiscard]] Tensor entropy() const;

  Tensor logits;  ///< as given
};

/// The Kullback-Leibler divergence: the mean of log p - log q under p.
[[nodiscard]] Tensor kl_divergence(const Normal& p, const Normal& q);
/// Likewise.
[[nodiscard]] Tensor kl_divergence(const Categorical& p, const Categorical& q);
/// Likewise.
[[nodiscard]] Tensor kl_divergence(const Bernoulli& p, const Bernoulli& q);

}  // namespace reel::distributions
