// Each rule ends in `strong_mul` or its like, so that a gradient of exactly 0 stays 0.
#include <numbers>

#include "rules/batching.h"
#include "tape/rule.h"

namespace reel::detail {
namespace {

Tensor fused(Prim prim, const Operand& g, const Operand& value) {
  return binary("backward", prim, g, value);
}

/// The derivative of a step of the chain rule, g * d, in d: 0 where either gradient is 0.
Tensor both(Pull& s) { return fused(Prim::zero_wins, s.take(), s.in(0)); }

Tensor flat(Pull& s) { return zeros_like(s.g); }

Tensor power(Pull& s) {
  const Tensor &base = s.in(0), &exponent = s.in(1);
  if (s.input == 0) return strong_mul(s.take(), strong_mul(exponent, pow(base, exponent - 1)));
  return strong_mul(s.take(),
                    strong_mul(s.out(), log(where((base == 0) & (exponent >= 0), 1, base))));
}

/// `loser < winner` is where input `loser` gets nothing. A tie splits the gradient.
Tensor extreme(const Pull& s, int loser) {
  return where(s.in(loser) < s.in(1 - loser), 0, where(s.in(0) == s.in(1), s.g / 2, s.g));
}

Tensor angle(Pull& s) {
  const Tensor size = maximum(abs(s.in(0).detach()), abs(s.in(1).detach()));  // against overflow
  const Tensor y = strong_div(s.in(0), size), x = strong_div(s.in(1), size);
  return strong_div(strong_mul(s.take(), s.input == 0 ? x : -y), (square(x) + square(y)) * size);
}

/// The second derivative of gelu is the normal density times 2 - x^2.
Tensor gelu_curvature(const Tensor& x) {
  return strong_mul(exp(-0.5 * square(x)), 2 - square(x)) *
         (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
}

/// On the tape it takes `where`, which has no curvature at the bounds.
Tensor huber_slope(const Tensor& x, const Tensor& delta) {
  Tensor clamped = minimum(maximum(x.detach(), -delta), delta);
  return modes.taping ? where(abs(x) < delta, x, clamped) : std::move(clamped);
}

/// Of equal infinities, as in logsumexp, two of +inf share the gradient, and two of -inf get none.
Tensor pull_logaddexp(Pull& s) {
  const Tensor &own = s.in(s.input), &other = s.in(1 - s.input);
  const Tensor gap = own - other, sum = own.detach() + other.detach();
  return strong_mul(s.take(), sigmoid(where(isnan(gap), minimum(sum, 0), gap)));
}

/// The normal density over its distribution function, which gave `log_cdf`.
Tensor normal_ratio(const Tensor& x, const Tensor& log_cdf) {
  const Tensor direct =
      exp(-0.5 * square(x) - log_cdf) * (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
  return where(x < -1, apply(Prim::normal_gap, {}, minimum(x, 0)) - x, direct);
}

constexpr Rule elementwise(Rule::Saves saves, Rule::Pullback pull) {
  return {saves, pull, push_by_pulling, batching::elementwise};
}

}  // namespace

Tensor push_by_pulling(Push& s) {
  Tensor total;
  for (size_t i = 0; i < s.t.size(); ++i) {
    if (!s.has(i)) continue;
    Pull step(s.entry, std::move(s.t[i]));
    step.input = static_cast<int>(i);
    step.is_last = true;
    total = plus(std::move(total), rule_for(s.entry.prim).pull(step));
  }
  return total;
}

// clang-format off
constexpr Rule neg_rule = elementwise({}, [](Pull& s) { return apply(Prim::neg, {}, s.take()); });
constexpr Rule abs_rule = elementwise({in0}, [](Pull& s) { return strong_mul(s.take(), sign(s.in(0))); });
constexpr Rule sign_rule = elementwise({}, flat);
constexpr Rule floor_rule = elementwise({}, flat);
constexpr Rule ceil_rule = elementwise({}, flat);
constexpr Rule round_rule = elementwise({}, flat);
constexpr Rule square_rule = elementwise({in0}, [](Pull& s) { return strong_mul(s.take(), s.in(0) + s.in(0)); });
constexpr Rule relu_rule = elementwise({out0}, [](Pull& s) { return fused(Prim::relu_grad, s.take(), s.out().detach()); });
constexpr Rule sqrt_rule = elementwise({out0}, [](Pull& s) { return strong_div(s.take(), 2 * s.out()); });
constexpr Rule exp_rule = elementwise({out0}, [](Pull& s) { return strong_mul(s.take(), s.out()); });
constexpr Rule expm1_rule = elementwise({in0}, [](Pull& s) { return strong_mul(s.take(), exp(s.in(0))); });
constexpr Rule log_rule = elementwise({in0}, [](Pull& s) { return strong_div(s.take(), s.in(0)); });
constexpr Rule log1p_rule = elementwise({in0}, [](Pull& s) { return strong_div(s.take(), s.in(0) + 1); });
constexpr Rule sin_rule = elementwise({in0}, [](Pull& s) { return strong_mul(s.take(), cos(s.in(0))); });
constexpr Rule cos_rule = elementwise({in0}, [](Pull& s) { return strong_mul(s.take(), -sin(s.in(0))); });
constexpr Rule tan_rule = elementwise({out0}, [](Pull& s) { return strong_mul(s.take(), 1 + square(s.out())); });
constexpr Rule asin_rule = elementwise({in0}, [](Pull& s) { return strong_div(s.take(), sqrt((1 - s.in(0)) * (1 + s.in(0)))); });
constexpr Rule acos_rule = elementwise({in0}, [](Pull& s) { return strong_div(s.take(), -sqrt((1 - s.in(0)) * (1 + s.in(0)))); });
constexpr Rule atan_rule = elementwise({in0}, [](Pull& s) { return strong_div(s.take(), 1 + square(s.in(0))); });
constexpr Rule sinh_rule = elementwise({in0}, [](Pull& s) { return strong_mul(s.take(), cosh(s.in(0))); });
constexpr Rule cosh_rule = elementwise({in0}, [](Pull& s) { return strong_mul(s.take(), sinh(s.in(0))); });
constexpr Rule asinh_rule = elementwise({out0}, [](Pull& s) { return strong_div(s.take(), cosh(s.out())); });
constexpr Rule acosh_rule = elementwise({in0}, [](Pull& s) { return strong_div(s.take(), sqrt(s.in(0) - 1) * sqrt(s.in(0) + 1)); });
constexpr Rule atanh_rule = elementwise({in0}, [](Pull& s) { return strong_div(s.take(), (1 - s.in(0)) * (1 + s.in(0))); });
constexpr Rule log2_rule = elementwise({in0}, [](Pull& s) { return strong_div(s.take(), s.in(0) * std::numbers::ln2); });
constexpr Rule log10_rule = elementwise({in0}, [](Pull& s) { return strong_div(s.take(), s.in(0)) * std::numbers::log10e; });
constexpr Rule erfc_rule = elementwise({in0}, [](Pull& s) { return strong_mul(s.take(), -2 * std::numbers::inv_sqrtpi * exp(-square(s.in(0)))); });
constexpr Rule erfinv_rule = elementwise({out0}, [](Pull& s) { return strong_mul(s.take(), 0.5 / std::numbers::inv_sqrtpi * exp(square(s.out()))); });
constexpr Rule lgamma_rule = elementwise({in0}, [](Pull& s) { return strong_mul(s.take(), digamma(s.in(0))); });
constexpr Rule log_ndtr_rule = elementwise({in0 | out0}, [](Pull& s) { return strong_mul(s.take(), normal_ratio(s.in(0), s.out())); });
constexpr Rule normal_gap_rule = elementwise({in0 | out0}, [](Pull& s) { return strong_mul(s.take(), 1 - (s.out() - s.in(0)) * s.out()); });
constexpr Rule tanh_rule = elementwise({out0}, [](Pull& s) { return fused(Prim::tanh_grad, s.take(), s.out()); });
// It keeps its input for `logits_behind`.
constexpr Rule sigmoid_rule = elementwise({in0 | out0}, [](Pull& s) { return fused(Prim::sigmoid_grad, s.take(), s.out()); });
constexpr Rule erf_rule = elementwise({in0}, [](Pull& s) { return strong_mul(s.take(), 2 * std::numbers::inv_sqrtpi * exp(-square(s.in(0)))); });
constexpr Rule gelu_rule = elementwise({in0}, [](Pull& s) { return fused(Prim::gelu_grad, s.take(), s.in(0)); });

constexpr Rule add_rule = elementwise({}, [](Pull& s) { return s.take(); });
constexpr Rule sub_rule = elementwise({}, [](Pull& s) { return s.input == 0 ? s.take() : apply(Prim::neg, {}, s.take()); });
constexpr Rule mul_rule = elementwise({in1, in0}, [](Pull& s) { return strong_mul(s.take(), s.in(1 - s.input)); });
constexpr Rule div_rule = elementwise({in1, in1 | out0}, [](Pull& s) {
  return strong_div(s.input == 0 ? s.take() : -strong_mul(s.take(), s.out()), s.in(1)); });
constexpr Rule pow_rule = elementwise({in0 | in1, in0 | in1 | out0}, power);
constexpr Rule floor_divide_rule = elementwise({}, flat);
constexpr Rule bitwise_and_rule = elementwise({}, flat);
constexpr Rule bitwise_or_rule = elementwise({}, flat);
constexpr Rule bitwise_xor_rule = elementwise({}, flat);
constexpr Rule remainder_rule = elementwise({none, in0 | in1}, [](Pull& s) {
  return s.input == 0 ? s.take() : strong_mul(s.take(), -floor_divide(s.in(0).detach(), s.in(1).detach())); });
constexpr Rule maximum_rule = elementwise({in0 | in1, in0 | in1}, [](Pull& s) { return extreme(s, s.input); });
constexpr Rule minimum_rule = elementwise({in0 | in1, in0 | in1}, [](Pull& s) { return extreme(s, 1 - s.input); });
constexpr Rule atan2_rule = elementwise({in0 | in1, in0 | in1}, angle);
constexpr Rule logaddexp_rule = elementwise({in0 | in1, in0 | in1}, pull_logaddexp);
constexpr Rule multiply_add_rule = elementwise({in1, in0}, [](Pull& s) { return s.input == 2 ? s.take() : strong_mul(s.take(), s.in(1 - s.input)); });
constexpr Rule hardsigmoid_rule = elementwise({in0}, [](Pull& s) { return where(abs(s.in(0).detach()) < 3, s.take() * (1. / 6), 0); });
constexpr Rule hardswish_rule = elementwise({in0}, [](Pull& s) { return fused(Prim::hardswish_grad, s.take(), s.in(0)); });
constexpr Rule leaky_relu_rule = elementwise({in0 | in1, in0}, [](Pull& s) {
  return strong_mul(s.take(), s.input == 0 ? where(s.in(0) > 0, 1, s.in(1)) : where(s.in(0) > 0, 0, s.in(0))); });
// The later inputs of these three are numbers.
constexpr Rule clamp_rule = elementwise({in0 | in1 | in2}, [](Pull& s) { return where((s.in(0) < s.in(1)) | (s.in(2) < s.in(0)), 0, s.take()); });
constexpr Rule polygamma_rule = elementwise({in0 | in1}, [](Pull& s) { return strong_mul(s.take(), fused(Prim::polygamma, s.in(0), s.in(1) + 1)); });
constexpr Rule huber_rule = elementwise({in0 | in1}, [](Pull& s) { return strong_mul(s.take(), huber_slope(s.in(0), s.in(1))); });
constexpr Rule where_rule = elementwise({none, in0, in0}, [](Pull& s) {
  return s.input == 1 ? where(s.in(0), s.take(), 0) : where(s.in(0), 0, s.take()); });

// The steps of the chain rule, which higher derivatives pass through.
constexpr Rule strong_mul_rule = elementwise({in1, in0}, [](Pull& s) { return s.input == 0 ? strong_mul(s.take(), s.in(1)) : both(s); });
constexpr Rule strong_div_rule = elementwise({in1, in1 | out0}, [](Pull& s) {
  return strong_div(s.input == 0 ? s.take() : -fused(Prim::zero_wins, s.take(), s.out()), s.in(1)); });
constexpr Rule zero_wins_rule = elementwise({in1, in0}, [](Pull& s) { return fused(Prim::zero_wins, s.take(), s.in(1 - s.input)); });
constexpr Rule relu_grad_rule = elementwise({in1}, [](Pull& s) {
  return s.input == 0 ? fused(Prim::relu_grad, s.take(), s.in(1)) : Tensor(); });
constexpr Rule tanh_grad_rule = elementwise({in1, in0 | in1}, [](Pull& s) {
  return s.input == 0 ? fused(Prim::tanh_grad, s.take(), s.in(1)) : strong_mul(both(s), -2 * s.in(1)); });
constexpr Rule sigmoid_grad_rule = elementwise({in1, in0 | in1}, [](Pull& s) {
  return s.input == 0 ? fused(Prim::sigmoid_grad, s.take(), s.in(1)) : strong_mul(both(s), 1 - 2 * s.in(1)); });
constexpr Rule hardswish_grad_rule = elementwise({in1, in0 | in1}, [](Pull& s) {
  return s.input == 0 ? fused(Prim::hardswish_grad, s.take(), s.in(1)) : where(abs(s.in(1).detach()) < 3, both(s) * (1. / 3), 0); });
constexpr Rule gelu_grad_rule = elementwise({in1, in0 | in1}, [](Pull& s) {
  return s.input == 0 ? fused(Prim::gelu_grad, s.take(), s.in(1)) : strong_mul(both(s), gelu_curvature(s.in(1))); });
// clang-format on

constexpr Rule eq_rule = without_derivative(batching::elementwise);
constexpr Rule ne_rule = without_derivative(batching::elementwise);
constexpr Rule lt_rule = without_derivative(batching::elementwise);
constexpr Rule le_rule = without_derivative(batching::elementwise);

}  // namespace reel::detail
