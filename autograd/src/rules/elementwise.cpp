// Each rule ends in `chain` or its like, so that a gradient of exactly 0 stays 0.
#include <numbers>

#include "rules/rules.h"

namespace reel::detail {
namespace {

Tensor fused(Prim prim, const Operand& g, const Operand& value) {
  return binary("backward", prim, g, value);
}

/// The derivative of a step of the chain rule, g * d, in d: 0 where either gradient is 0.
Tensor both(Step& s) { return fused(Prim::zero_wins, s.spend(), s.in(0)); }

Tensor flat(Step& s) { return zeros_like(s.g); }

Tensor power(Step& s) {
  const Tensor &base = s.in(0), &exponent = s.in(1);
  if (s.input == 0) return chain(s.spend(), chain(exponent, pow(base, exponent - 1)));
  return chain(s.spend(), chain(s.out(), log(where((base == 0) & (exponent >= 0), 1, base))));
}

/// `loser < winner` is where input `loser` gets nothing. A tie splits the gradient.
Tensor extreme(const Step& s, int loser) {
  return where(s.in(loser) < s.in(1 - loser), 0, where(s.in(0) == s.in(1), s.g / 2, s.g));
}

Tensor angle(Step& s) {
  const Tensor size = maximum(abs(s.in(0).detach()), abs(s.in(1).detach()));  // against overflow
  const Tensor y = chain_div(s.in(0), size), x = chain_div(s.in(1), size);
  return chain_div(chain(s.spend(), s.input == 0 ? x : -y), (square(x) + square(y)) * size);
}

/// The second derivative of gelu is the normal density times 2 - x^2.
Tensor gelu_curvature(const Tensor& x) {
  return chain(exp(-0.5 * square(x)), 2 - square(x)) *
         (std::numbers::inv_sqrtpi / std::numbers::sqrt2);
}

// clang-format off
constexpr Rule rules[] = {
  {Prim::neg, {}, [](Step& s) { return apply(Prim::neg, {}, s.spend()); }},
  {Prim::abs, {in0}, [](Step& s) { return chain(s.spend(), sign(s.in(0))); }},
  {Prim::sign, {}, flat},
  {Prim::floor, {}, flat},
  {Prim::ceil, {}, flat},
  {Prim::round, {}, flat},
  {Prim::square, {in0}, [](Step& s) { return chain(s.spend(), s.in(0) + s.in(0)); }},
  {Prim::relu, {out0}, [](Step& s) { return fused(Prim::relu_grad, s.spend(), s.out().detach()); }},
  {Prim::sqrt, {out0}, [](Step& s) { return chain_div(s.spend(), 2 * s.out()); }},
  {Prim::exp, {out0}, [](Step& s) { return chain(s.spend(), s.out()); }},
  {Prim::expm1, {in0}, [](Step& s) { return chain(s.spend(), exp(s.in(0))); }},
  {Prim::log, {in0}, [](Step& s) { return chain_div(s.spend(), s.in(0)); }},
  {Prim::log1p, {in0}, [](Step& s) { return chain_div(s.spend(), s.in(0) + 1); }},
  {Prim::sin, {in0}, [](Step& s) { return chain(s.spend(), cos(s.in(0))); }},
  {Prim::cos, {in0}, [](Step& s) { return chain(s.spend(), -sin(s.in(0))); }},
  {Prim::tan, {out0}, [](Step& s) { return chain(s.spend(), 1 + square(s.out())); }},
  {Prim::asin, {in0}, [](Step& s) { return chain_div(s.spend(), sqrt((1 - s.in(0)) * (1 + s.in(0)))); }},
  {Prim::acos, {in0}, [](Step& s) { return chain_div(s.spend(), -sqrt((1 - s.in(0)) * (1 + s.in(0)))); }},
  {Prim::atan, {in0}, [](Step& s) { return chain_div(s.spend(), 1 + square(s.in(0))); }},
  {Prim::sinh, {in0}, [](Step& s) { return chain(s.spend(), cosh(s.in(0))); }},
  {Prim::cosh, {in0}, [](Step& s) { return chain(s.spend(), sinh(s.in(0))); }},
  {Prim::asinh, {out0}, [](Step& s) { return chain_div(s.spend(), cosh(s.out())); }},
  {Prim::tanh, {out0}, [](Step& s) { return fused(Prim::tanh_grad, s.spend(), s.out()); }},
  {Prim::sigmoid, {out0}, [](Step& s) { return fused(Prim::sigmoid_grad, s.spend(), s.out()); }},
  {Prim::erf, {in0}, [](Step& s) { return chain(s.spend(), 2 * std::numbers::inv_sqrtpi * exp(-square(s.in(0)))); }},
  {Prim::gelu, {in0}, [](Step& s) { return fused(Prim::gelu_grad, s.spend(), s.in(0)); }},

  {Prim::add, {}, [](Step& s) { return s.spend(); }},
  {Prim::sub, {}, [](Step& s) { return s.input == 0 ? s.spend() : apply(Prim::neg, {}, s.spend()); }},
  {Prim::mul, {in1, in0}, [](Step& s) { return chain(s.spend(), s.in(1 - s.input)); }},
  {Prim::div, {in1, in1 | out0}, [](Step& s) {
     return chain_div(s.input == 0 ? s.spend() : -chain(s.spend(), s.out()), s.in(1)); }},
  {Prim::pow, {in0 | in1, in0 | in1 | out0}, power},
  {Prim::floor_divide, {}, flat},
  {Prim::remainder, {none, in0 | in1}, [](Step& s) {
     return s.input == 0 ? s.spend() : chain(s.spend(), -floor_divide(s.in(0).detach(), s.in(1).detach())); }},
  {Prim::maximum, {in0 | in1, in0 | in1}, [](Step& s) { return extreme(s, s.input); }},
  {Prim::minimum, {in0 | in1, in0 | in1}, [](Step& s) { return extreme(s, 1 - s.input); }},
  {Prim::atan2, {in0 | in1, in0 | in1}, angle},
  {Prim::where, {none, in0, in0}, [](Step& s) {
     return s.input == 1 ? where(s.in(0), s.spend(), 0) : where(s.in(0), 0, s.spend()); }},

  // The steps of the chain rule, which higher derivatives pass through.
  {Prim::chain, {in1, in0}, [](Step& s) { return s.input == 0 ? chain(s.spend(), s.in(1)) : both(s); }},
  {Prim::chain_div, {in1, in1 | out0}, [](Step& s) {
     return chain_div(s.input == 0 ? s.spend() : -fused(Prim::zero_wins, s.spend(), s.out()), s.in(1)); }},
  {Prim::zero_wins, {in1, in0}, [](Step& s) { return fused(Prim::zero_wins, s.spend(), s.in(1 - s.input)); }},
  {Prim::relu_grad, {in1}, [](Step& s) {
     return s.input == 0 ? fused(Prim::relu_grad, s.spend(), s.in(1)) : Tensor(); }},
  {Prim::tanh_grad, {in1, in0 | in1}, [](Step& s) {
     return s.input == 0 ? fused(Prim::tanh_grad, s.spend(), s.in(1)) : chain(both(s), -2 * s.in(1)); }},
  {Prim::sigmoid_grad, {in1, in0 | in1}, [](Step& s) {
     return s.input == 0 ? fused(Prim::sigmoid_grad, s.spend(), s.in(1)) : chain(both(s), 1 - 2 * s.in(1)); }},
  {Prim::gelu_grad, {in1, in0 | in1}, [](Step& s) {
     return s.input == 0 ? fused(Prim::gelu_grad, s.spend(), s.in(1)) : chain(both(s), gelu_curvature(s.in(1))); }},
};
// clang-format on

}  // namespace

std::span<const Rule> elementwise_rules() { return rules; }

}  // namespace reel::detail
