#include <reel/detail/thread_state.h>
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/ops.h>

#include <cmath>

namespace reel {
namespace {

using namespace detail;

/// Rounding leaves integers as they are.
Tensor rounded(const char* op, Prim prim, const Tensor& x) {
  return is_floating(layout_of(op, x).dtype) ? unary(op, prim, x) : x;
}

Tensor truth_of(const char* op, const Operand& x) { return as_tensor(op, x, boolean); }

Tensor divided(const char* op, Prim prim, const Operand& a, const Operand& b) {
  const DType dtype = result_type(op, {&a, &b});
  const char* by_zero = "integer division by zero";
  if (!is_floating(dtype) && !Access::is_number(b)) {
    require_all({op, by_zero}, Access::tensor(b) != 0);
  } else if (!is_floating(dtype) && Access::number(b).integer == 0) {
    fail(op, by_zero);
  }
  return binary(op, prim, a, b);
}

Tensor& update(const char* op, Prim prim, Tensor& x, const Operand& y) {
  return x = binary(op, prim, x, y, true);
}

Tensor on_bits(const char* op, Prim for_integers, Prim for_bools, const Operand& a,
               const Operand& b) {
  const DType dtype = result_type(op, {&a, &b});
  if (is_floating(dtype)) fail(op, "needs integers or bools, got ", dtype);
  return binary(op, dtype == boolean ? for_bools : for_integers, a, b);
}

}  // namespace

#define REEL_OP(name, ...) \
  Tensor name(const Tensor& x) { return unary(#name, Prim::name, x); }
REEL_FORMULA_PRIMITIVES(REEL_OP)
#undef REEL_OP

Tensor abs(const Tensor& x) { return unary("abs", Prim::abs, x); }
Tensor sign(const Tensor& x) { return unary("sign", Prim::sign, x); }
Tensor sqrt(const Tensor& x) { return unary("sqrt", Prim::sqrt, x); }
Tensor exp(const Tensor& x) { return unary("exp", Prim::exp, x); }
Tensor expm1(const Tensor& x) { return unary("expm1", Prim::expm1, x); }
Tensor log(const Tensor& x) { return unary("log", Prim::log, x); }
Tensor log1p(const Tensor& x) { return unary("log1p", Prim::log1p, x); }
Tensor sin(const Tensor& x) { return unary("sin", Prim::sin, x); }
Tensor cos(const Tensor& x) { return unary("cos", Prim::cos, x); }
Tensor tanh(const Tensor& x) { return unary("tanh", Prim::tanh, x); }
Tensor sigmoid(const Tensor& x) { return unary("sigmoid", Prim::sigmoid, x); }
Tensor erf(const Tensor& x) { return unary("erf", Prim::erf, x); }
Tensor digamma(const Tensor& x) { return binary("digamma", Prim::polygamma, x, 0); }
Tensor floor(const Tensor& x) { return rounded("floor", Prim::floor, x); }
Tensor ceil(const Tensor& x) { return rounded("ceil", Prim::ceil, x); }
Tensor round(const Tensor& x) { return rounded("round", Prim::round, x); }
Tensor reciprocal(const Tensor& x) { return binary("reciprocal", Prim::div, 1, x); }
Tensor rsqrt(const Tensor& x) { return 1 / unary("rsqrt", Prim::sqrt, x); }

Tensor neg(const Tensor& x) {
  if (layout_of("neg", x).dtype == boolean)
    fail("neg", "is not defined for bools; use ~ or logical_not");
  return x.dtype() == u8 ? neg(x.to(i32)) : unary("neg", Prim::neg, x);
}

Tensor square(const Tensor& x) {
  const DType dtype = layout_of("square", x).dtype;
  if (dtype == boolean) return x.to(i64);
  return dtype == u8 ? square(x.to(i32)) : unary("square", Prim::square, x);
}

Tensor isnan(const Tensor& x) { return binary("isnan", Prim::ne, x, x); }
Tensor isinf(const Tensor& x) { return unary("isinf", Prim::abs, x) == HUGE_VAL; }
Tensor isfinite(const Tensor& x) { return unary("isfinite", Prim::abs, x) < HUGE_VAL; }
Tensor logical_not(const Tensor& x) { return binary("logical_not", Prim::eq, x, false); }

Tensor add(Operand a, Operand b) { return binary("add", Prim::add, a, b); }
Tensor sub(Operand a, Operand b) { return binary("sub", Prim::sub, a, b); }
Tensor mul(Operand a, Operand b) { return binary("mul", Prim::mul, a, b); }
Tensor div(Operand a, Operand b) { return binary("div", Prim::div, a, b); }
Tensor maximum(Operand a, Operand b) { return binary("maximum", Prim::maximum, a, b); }
Tensor minimum(Operand a, Operand b) { return binary("minimum", Prim::minimum, a, b); }
Tensor atan2(Operand a, Operand b) { return binary("atan2", Prim::atan2, a, b); }
Tensor eq(Operand a, Operand b) { return binary("eq", Prim::eq, a, b); }
Tensor ne(Operand a, Operand b) { return binary("ne", Prim::ne, a, b); }
Tensor lt(Operand a, Operand b) { return binary("lt", Prim::lt, a, b); }
Tensor le(Operand a, Operand b) { return binary("le", Prim::le, a, b); }
Tensor gt(Operand a, Operand b) { return binary("gt", Prim::lt, b, a); }
Tensor ge(Operand a, Operand b) { return binary("ge", Prim::le, b, a); }
Tensor remainder(Operand a, Operand b) { return divided("remainder", Prim::remainder, a, b); }
Tensor floor_divide(Operand a, Operand b) {
  return divided("floor_divide", Prim::floor_divide, a, b);
}

Tensor bitwise_and(Operand a, Operand b) {
  return on_bits("bitwise_and", Prim::bitwise_and, Prim::minimum, a, b);
}
Tensor bitwise_or(Operand a, Operand b) {
  return on_bits("bitwise_or", Prim::bitwise_or, Prim::maximum, a, b);
}
Tensor bitwise_xor(Operand a, Operand b) {
  return on_bits("bitwise_xor", Prim::bitwise_xor, Prim::ne, a, b);
}
Tensor bitwise_not(const Tensor& x) {
  const DType dtype = layout_of("bitwise_not", x).dtype;
  if (dtype == boolean) return logical_not(x);
  return on_bits("bitwise_not", Prim::bitwise_xor, Prim::ne, x, dtype == u8 ? 255 : -1);
}
Tensor logical_and(Operand a, Operand b) {
  return binary("logical_and", Prim::minimum, truth_of("logical_and", a),
                truth_of("logical_and", b));
}

Tensor logical_or(Operand a, Operand b) {
  return binary("logical_or", Prim::maximum, truth_of("logical_or", a), truth_of("logical_or", b));
}

Tensor pow(Operand a, Operand b) {
  if (Access::is_number(b) && !Access::is_number(a)) {
    const Tensor& x = Access::tensor(a);
    const auto exponent = Access::number(b).as<double>();
    if (is_floating(layout_of("pow", x).dtype)) {
      if (exponent == 1) return x;
      if (exponent == 2) return square(x);
      if (exponent == 3) return square(x) * x;
      if (exponent == 4) return apply(Prim::square, {}, square(x));
      if (exponent == -1) return reciprocal(x);
      if (exponent == -2) return apply(Prim::square, {}, reciprocal(x));
      if (exponent == 0.5) return sqrt(x);
      if (exponent == -0.5) return rsqrt(x);
    } else if (exponent < 0 && Access::number(b).dtype != f64) {
      fail("pow", "integers have no negative powers; convert with to(f32)");
    }
  }
  return binary("pow", Prim::pow, a, b);
}

Tensor logaddexp(Operand a, Operand b) { return binary("logaddexp", Prim::logaddexp, a, b); }

Tensor xlogy(Operand a, Operand b) {
  const char* op = "xlogy";
  const DType dtype = promoted(result_type(op, {&a, &b}), f32);
  const Tensor x = as_tensor(op, a, dtype), y = as_tensor(op, b, dtype);
  broadcast_shapes(op, x.shape(), y.shape());
  // A strong product is 0 where x is, and its slope in x stays log(y), which is -inf at 0. A y that
  // is NaN must still show.
  const Tensor logarithm = log(y);
  return where((x == 0) & (y == y), strong_mul(x, logarithm), x * logarithm);
}

Tensor clamp(const Tensor& x, std::optional<Operand> min, std::optional<Operand> max) {
  const char* op = "clamp";
  if (!min && !max) fail(op, "needs a lower bound, an upper bound or both");
  const Operand input(x);
  const DType dtype = result_type(op, {&input, min ? &*min : &input, max ? &*max : &input});
  const auto is_fixed = [](const std::optional<Operand>& bound) {
    return bound && Access::is_number(*bound) && !std::isnan(Access::number(*bound).as<double>());
  };
  if (is_floating(dtype) && is_fixed(min) && is_fixed(max))
    return ternary(op, Prim::clamp, x, *min, *max);
  Tensor y = x.to(dtype);
  for (const bool is_lower : {true, false}) {
    const std::optional<Operand>& given = is_lower ? min : max;
    if (!given) continue;
    const Prim prim = is_lower ? Prim::maximum : Prim::minimum;
    if (!is_floating(dtype) && !Access::is_number(*given)) {  // a bound that may not fit the dtype
      y = binary(op, prim, y, *given);
      continue;
    }
    const Tensor bound = as_tensor(op, *given, dtype);
    // Where the bound moves the value, and only there, the gradient goes to the bound.
    if (!modes.taping || !(y.requires_grad() || bound.requires_grad())) {
      y = binary(op, prim, std::move(y), bound);
    } else if (is_fixed(given)) {
      y = where(is_lower ? y < bound : bound < y, bound, y);
    } else {
      const Tensor held = binary(op, prim, y.detach(), bound.detach());
      y = where((held == y) | isnan(y), y, bound);
    }
  }
  return y;
}

Tensor masked_fill(const Tensor& x, const Tensor& mask, const Operand& value) {
  const char* op = "masked_fill";
  require_bool(op, "the mask", mask);
  const Tensor filler = as_tensor(op, value, layout_of(op, x).dtype);
  require_rank(op, "the value", filler, 0, 0);
  broadcast_shapes(op, x.shape(), mask.shape());
  return where(mask, filler, x);
}

bool equal(const Tensor& a, const Tensor& b) {
  return same_sizes(layout_of("equal", a), layout_of("equal", b)) && all(a == b);
}

bool allclose(const Tensor& a, const Tensor& b, double rtol, double atol) {
  broadcast_shapes("allclose", as_floating("allclose", a).shape(),
                   as_floating("allclose", b).shape());
  const Tensor x = a.detach().to(f64), y = b.detach().to(f64);
  const Tensor finite = isfinite(y), target = where(finite, y, 0);
  return static_cast<bool>(
      all((x == y) | (finite & (abs(x - target) <= atol + rtol * abs(target)))));
}

Tensor operator-(const Tensor& x) { return neg(x); }
Tensor operator+(Operand a, Operand b) { return binary("add", Prim::add, a, b); }
Tensor operator-(Operand a, Operand b) { return binary("sub", Prim::sub, a, b); }
Tensor operator*(Operand a, Operand b) { return binary("mul", Prim::mul, a, b); }
Tensor operator/(Operand a, Operand b) { return binary("div", Prim::div, a, b); }
Tensor operator==(Operand a, Operand b) { return binary("eq", Prim::eq, a, b); }
Tensor operator!=(Operand a, Operand b) { return binary("ne", Prim::ne, a, b); }
Tensor operator<(Operand a, Operand b) { return binary("lt", Prim::lt, a, b); }
Tensor operator<=(Operand a, Operand b) { return binary("le", Prim::le, a, b); }
Tensor operator>(Operand a, Operand b) { return binary("gt", Prim::lt, b, a); }
Tensor operator>=(Operand a, Operand b) { return binary("ge", Prim::le, b, a); }
Tensor& operator+=(Tensor& x, Operand y) { return update("add", Prim::add, x, y); }
Tensor& operator-=(Tensor& x, Operand y) { return update("sub", Prim::sub, x, y); }
Tensor& operator*=(Tensor& x, Operand y) { return update("mul", Prim::mul, x, y); }
Tensor& operator/=(Tensor& x, Operand y) { return update("div", Prim::div, x, y); }

Tensor operator&(Operand a, Operand b) { return bitwise_and(std::move(a), std::move(b)); }
Tensor operator|(Operand a, Operand b) { return bitwise_or(std::move(a), std::move(b)); }
Tensor operator^(Operand a, Operand b) { return bitwise_xor(std::move(a), std::move(b)); }
Tensor operator~(const Tensor& x) { return bitwise_not(x); }

}  // namespace reel
