// The distributions that have an entropy and a divergence too, as a policy needs.
#include <reel/distributions.h>
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/nn/functional.h>
#include <reel/ops.h>

#include <cmath>

namespace reel::distributions {
namespace {

using namespace detail;

constexpr double log_root_two_pi = 0.91893853320467274178;

Shape joined(const Shape& leading, const Shape& rest) {
  return sub_shape(leading, 0, rank_of(leading), rest);
}

/// The shape of `leading` draws.
Shape sample_shape(const char* op, const Shape& leading, const Shape& each) {
  static_cast<void>(count_of(op, leading));
  return joined(leading, each);
}

/// p * term for p = exp(log_p), in which an outcome that cannot happen does not count.
Tensor weighed(const Tensor& log_p, const Tensor& term) {
  return exp(log_p) * where(log_p == -HUGE_VAL, 0, term);
}

/// p (log p - log q), which is infinite where q rules out what p allows, however unlikely.
Tensor divergence_term(const Tensor& log_p, const Tensor& log_q) {
  const Tensor is_ruled_out = (log_q == -HUGE_VAL) & (log_p > -HUGE_VAL);
  return where(is_ruled_out, HUGE_VAL, weighed(log_p, log_p - log_q));
}

}  // namespace

Normal::Normal(const Operand& mean, const Operand& stddev)
    : are_numbers_(Access::is_number(mean) && Access::is_number(stddev)) {
  const char* op = "Normal";
  const DType dtype = are_numbers_ ? f64 : promoted(result_type(op, {&mean, &stddev}), f32);
  const Tensor centre = as_tensor(op, mean, dtype), spread = as_tensor(op, stddev, dtype);
  require_all_later({op, "the standard deviation must be above 0", true}, spread > 0);
  const Shape shape = broadcast_shapes(op, centre.shape(), spread.shape());
  this->mean = broadcast_to(op, join_device(centre, spread.device()), shape);
  this->stddev = broadcast_to(op, join_device(spread, centre.device()), shape);
  require_same_device(op, this->mean, this->stddev);
}

Normal Normal::beside(DType dtype) const {
  Normal settled = *this;
  if (!std::exchange(settled.are_numbers_, false)) return settled;
  settled.mean = mean.to(promoted(dtype, f32));
  settled.stddev = stddev.to(promoted(dtype, f32));
  return settled;
}

Tensor Normal::sample(const Shape& leading) const { return rsample(leading).detach(); }

Tensor Normal::rsample(const Shape& leading) const {
  if (are_numbers_) return beside(f32).rsample(leading);
  return mean +
         stddev * randn(sample_shape("Normal", leading, mean.shape()), mean.dtype(), mean.device());
}

Tensor Normal::log_prob(const Tensor& x) const {
  if (are_numbers_) return beside(layout_of("Normal", x).dtype).log_prob(x);
  return -0.5 * square(binary("Normal", Prim::sub, x, mean) / stddev) -
         (log(stddev) + log_root_two_pi);
}

Tensor Normal::entropy() const { return log(beside(f32).stddev) + (0.5 + log_root_two_pi); }

Categorical::Categorical(const Tensor& logits) {
  const char* op = "Categorical";
  require_rank(op, "the logits", logits, 1, max_rank);
  if (logits.size(-1) == 0) fail(op, "needs at least one class, got shape ", logits.shape());
  this->logits = log_softmax(logits, -1);
  require_all_later({op, "each row needs a finite logit, and none that is NaN or +inf", true},
                    this->logits <= 0);
}

// The first class whose running total passes a uniform draw.
Tensor Categorical::sample(const Shape& leading) const {
  const Shape batch = sub_shape(logits.shape(), 0, logits.ndim() - 1);
  const Tensor totals = cumsum(exp(logits.detach().to(f64)), -1);
  const int64_t count = count_of("Categorical", leading), rows = count_of("Categorical", batch);
  const Tensor shares = reshape(totals / narrow(totals, -1, -1, 1), {rows, logits.size(-1)});
  const Tensor draws =
      searchsorted(shares, rand({rows, count}, f64, logits.device()), {.right = true});
  return contiguous(reshape(transpose(draws), joined(leading, batch)));
}

Tensor Categorical::log_prob(const Tensor& index) const {
  const char* op = "Categorical";
  const Tensor wide = join_device(as_indices(op, index), logits.device());
  const Shape batch =
      broadcast_shapes(op, wide.shape(), sub_shape(logits.shape(), 0, logits.ndim() - 1));
  return squeeze(pick(op, broadcast_to(op, logits, joined(batch, {logits.size(-1)})),
                      rank_of(batch), unsqueeze(broadcast_to(op, wide, batch), -1)),
                 -1);
}

Tensor Categorical::entropy() const { return -sum(weighed(logits, logits), -1); }

Bernoulli::Bernoulli(const Tensor& logits) : logits(as_floating("Bernoulli", logits)) {
  require_all_later({"Bernoulli", "a logit is NaN", true}, this->logits <= HUGE_VAL);
}

Tensor Bernoulli::sample(const Shape& leading) const {
  return (rand(sample_shape("Bernoulli", leading, logits.shape()), logits.dtype(),
               logits.device()) < sigmoid(logits.detach()))
      .to(logits.dtype());
}

Tensor Bernoulli::log_prob(const Tensor& x) const {
  require_defined("Bernoulli", x);
  static_cast<void>(broadcast_shapes("Bernoulli", x.shape(), logits.shape()));
  const Tensor outcome = x.to(logits.dtype());
  return strong_mul(outcome, nn::log_sigmoid(logits)) +
         strong_mul(1 - outcome, nn::log_sigmoid(-logits));
}

Tensor Bernoulli::entropy() const {
  const Tensor one = nn::log_sigmoid(logits), zero = nn::log_sigmoid(-logits);
  return -(weighed(one, one) + weighed(zero, zero));
}

Tensor kl_divergence(const Normal& p, const Normal& q) {
  if (p.are_numbers_ || q.are_numbers_) {
    const DType dtype = !p.are_numbers_ ? p.mean.dtype() : !q.are_numbers_ ? q.mean.dtype() : f32;
    return kl_divergence(p.beside(dtype), q.beside(dtype));
  }
  const Tensor ratio = binary("kl_divergence", Prim::div, p.stddev, q.stddev);
  return 0.5 * (square(ratio) + square((p.mean - q.mean) / q.stddev) - 1) - log(ratio);
}

Tensor kl_divergence(const Categorical& p, const Categorical& q) {
  if (p.logits.size(-1) != q.logits.size(-1))
    fail("kl_divergence", "the classes differ: ", p.logits.shape(), " and ", q.logits.shape());
  static_cast<void>(broadcast_shapes("kl_divergence", p.logits.shape(), q.logits.shape()));
  return sum(divergence_term(p.logits, q.logits), -1);
}

Tensor kl_divergence(const Bernoulli& p, const Bernoulli& q) {
  static_cast<void>(broadcast_shapes("kl_divergence", p.logits.shape(), q.logits.shape()));
  return divergence_term(nn::log_sigmoid(p.logits), nn::log_sigmoid(q.logits)) +
         divergence_term(nn::log_sigmoid(-p.logits), nn::log_sigmoid(-q.logits));
}

}  // namespace reel::distributions
