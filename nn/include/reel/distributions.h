// Distributions, as in torch.distributions. Parameters broadcast against each other and against the
// arguments. All of it compiles, sampling too. A parameter outside of its range is a
// NumericalError, which a GPU reports as an Error at the next host read.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

REEL_API_BEGIN

namespace reel::distributions {

/// The normal distribution.
struct Normal {
  /// `stddev` must be above 0. Two plain numbers are held in f64, and take the dtype of the tensor
  /// or the distribution that they meet; by themselves they give f32.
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

 private:
  friend Tensor kl_divergence(const Normal& p, const Normal& q);
  /// The same distribution, with plain numbers in the float dtype that suits `dtype`.
  [[nodiscard]] Normal beside(DType dtype) const;

  bool are_numbers_;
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

REEL_API_END
