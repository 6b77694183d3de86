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

// Those below give -inf for a value outside of their support. Plain numbers as parameters are held
// in f64, and by themselves give draws in f32.

/// Each number from `low` to `high` is as likely as any other.
struct Uniform {
  /// `low` must be below `high`.
  Uniform(const Operand& low, const Operand& high);
  /// Draws, off the tape, with the axes of `leading` before those of the parameters.
  [[nodiscard]] Tensor sample(const Shape& leading = {}) const;
  /// The logarithm of the density.
  [[nodiscard]] Tensor log_prob(const Tensor& x) const;

  Tensor low;   ///< of the common shape
  Tensor high;  ///< likewise

 private:
  DType dtype_;  // of draws
};

/// Positive numbers, with the mean concentration / rate.
struct Gamma {
  /// Both must be above 0.
  Gamma(const Operand& concentration, const Operand& rate);
  /// Draws, off the tape, with the axes of `leading` before those of the parameters. None is 0.
  [[nodiscard]] Tensor sample(const Shape& leading = {}) const;
  /// The logarithm of the density.
  [[nodiscard]] Tensor log_prob(const Tensor& x) const;

  Tensor concentration;  ///< of the common shape
  Tensor rate;           ///< likewise

 private:
  DType dtype_;  // of draws
};

/// Numbers from 0 to 1, with the mean concentration1 / (concentration1 + concentration0).
struct Beta {
  /// Both must be above 0.
  Beta(const Operand& concentration1, const Operand& concentration0);
  /// Draws, off the tape, with the axes of `leading` before those of the parameters. None is 0
  /// or 1.
  [[nodiscard]] Tensor sample(const Shape& leading = {}) const;
  /// The logarithm of the density.
  [[nodiscard]] Tensor log_prob(const Tensor& x) const;

  Tensor concentration1;  ///< of the common shape
  Tensor concentration0;  ///< likewise

 private:
  DType dtype_;  // of draws
};

/// Student's t distribution, whose tails are the heavier the fewer degrees of freedom it has.
struct StudentT {
  /// `df` and `scale` must be above 0.
  StudentT(const Operand& df, const Operand& loc = 0, const Operand& scale = 1);
  /// Draws, off the tape, with the axes of `leading` before those of the parameters.
  [[nodiscard]] Tensor sample(const Shape& leading = {}) const;
  /// The logarithm of the density.
  [[nodiscard]] Tensor log_prob(const Tensor& x) const;

  Tensor df;     ///< the degrees of freedom, of the common shape
  Tensor loc;    ///< the centre
  Tensor scale;  ///< the width

 private:
  DType dtype_;  // of draws
};

/// Counts of events, as floats.
struct Poisson {
  /// From their mean, which must be at least 0.
  explicit Poisson(const Operand& rate);
  /// Draws, off the tape, with the axes of `leading` before those of the parameters.
  [[nodiscard]] Tensor sample(const Shape& leading = {}) const;
  /// The logarithm of the probability of each count, which takes no gradient.
  [[nodiscard]] Tensor log_prob(const Tensor& x) const;

  Tensor rate;  ///< as given

 private:
  DType dtype_;  // of draws
};

/// Shares along the last axis, which sum to 1.
struct Dirichlet {
  /// Each element must be above 0.
  explicit Dirichlet(const Tensor& concentration);
  /// Draws, off the tape, with the axes of `leading` before those of the parameters. No share is 0.
  [[nodiscard]] Tensor sample(const Shape& leading = {}) const;
  /// The logarithm of the density of each vector of shares.
  [[nodiscard]] Tensor log_prob(const Tensor& x) const;

  Tensor concentration;  ///< as given
};

/// Normal vectors along the last axis, whose elements depend on each other.
struct MultivariateNormal {
  /// From the mean [..., n] and `cholesky(covariance)` [..., n, n], which must be 0 above its
  /// diagonal, and positive on it.
  MultivariateNormal(const Tensor& loc, const Tensor& scale_tril);
  /// Draws, off the tape, with the axes of `leading` before those of the parameters.
  [[nodiscard]] Tensor sample(const Shape& leading = {}) const;
  /// The logarithm of the density of each vector.
  [[nodiscard]] Tensor log_prob(const Tensor& x) const;

  Tensor loc;         ///< the mean, with the batch axes of both parameters
  Tensor scale_tril;  ///< the Cholesky factor
};

}  // namespace reel::distributions

REEL_API_END
