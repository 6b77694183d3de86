// The elementwise primitives, whose definitions are in framework/src/kernels/functions.inc.
#include <cctype>
#include <cmath>
#include <numbers>

#include "export/exporter.h"

namespace reel::detail::onnx {
namespace {

using namespace std::numbers;

Symbol of(const char* op, Symbol x) { return call(op, {x}); }

/// The second form takes back the rounding of 1 + x.
Symbol log_one_plus(Symbol x) {
  const Symbol sum = x + 1, plain = of("Log", sum);
  return choose(is_less(of("Abs", x), 0.5), plain - (sum - 1 - x) / sum, plain);
}

Symbol exp_minus_one(Symbol x) {
  const Symbol power = of("Exp", x);
  return choose(is_less(of("Abs", x), 0.5), of("Tanh", x * 0.5) * (power + 1), power - 1);
}

Symbol zero_if_either_is(Symbol a, Symbol b, Symbol otherwise) {
  return choose(combine("Or", is_equal(a, 0), is_equal(b, 0)), 0, otherwise);
}

/// ONNX's Mod truncates floats, and reel's rounds down.
Symbol divided_down(Symbol a, Symbol b, bool gives_rest) {
  if (!is_floating(a.dtype)) {
    const Symbol rest = combine("Mod", a, b);
    return gives_rest ? rest : (a - rest) / b;
  }
  const Symbol rest = call("Mod", {a, b}, {{"fmod", 1}});
  const Symbol overshoots = is_less(of("Sign", rest) * b, 0);
  if (gives_rest) return choose(overshoots, rest + b, rest);
  return choose(is_equal(b, 0), a / b, of("Round", (a - rest) / b) - cast(overshoots, a.dtype));
}

/// The reciprocal shows the sign of a zero.
Symbol has_sign_bit(Symbol x) {
  return combine("Or", is_less(x, 0), is_less(of("Reciprocal", x), 0));
}

Symbol angle(Symbol y, Symbol x) {
  // Two zeros and two infinities have no quotient.
  const Symbol on_diagonal = choose(is_equal(y, 0), y, of("Sign", y) * of("Sign", x));
  const Symbol folded =
      of("Atan", choose(is_equal(of("Abs", y), of("Abs", x)), on_diagonal, y / x));
  return choose(has_sign_bit(x), choose(has_sign_bit(y), folded - pi, folded + pi), folded);
}

/// Beyond 2, where 1 - erf loses its digits, this is Laplace's continued fraction.
Symbol complementary_error(Symbol x) {
  const Symbol t = combine("Min", combine("Max", x, 2), 30), square = t * t;
  const int depth = x.dtype == f32 ? 8 : 30;
  Symbol fraction = square + (2 * depth + 0.5);
  for (int k = depth; k > 0; --k) fraction = square + (2 * k - 1.5) - k * (k - 0.5) / fraction;
  return choose(is_less(2, x), t * inv_sqrtpi / fraction * of("Exp", of("Neg", square)),
                1 - of("Erf", x));
}

Symbol twice_normal_cdf(Symbol x) { return of("Erf", x / sqrt2) + 1; }

Symbol composed(Exporter& e, Symbol a, Symbol b, Symbol c) {
  switch (e.step().prim) {
    case Prim::square:
      return a * a;
    case Prim::relu:
      return is_floating(a.dtype) ? of("Relu", a) : combine("Max", a, 0);
    case Prim::expm1:
      return exp_minus_one(a);
    case Prim::log1p:
      return log_one_plus(a);
    case Prim::log2:
      return of("Log", a) * log2e;
    case Prim::log10:
      return of("Log", a) * log10e;
    case Prim::erfc:
      return complementary_error(a);
    case Prim::gelu:
      return a * twice_normal_cdf(a) * 0.5;
    case Prim::hardsigmoid:
      if (a.dtype == f32) return call("HardSigmoid", {a}, {{"alpha", 1.0 / 6}, {"beta", 0.5}});
      return combine("Min", of("Relu", a + 3), 6) / 6;
    case Prim::hardswish:
      if (a.dtype == f32) return a * call("HardSigmoid", {a}, {{"alpha", 1.0 / 6}, {"beta", 0.5}});
      return a * combine("Min", of("Relu", a + 3), 6) / 6;
    case Prim::maximum:
      return combine("Max", a, b);
    case Prim::minimum:
      return combine("Min", a, b);
    case Prim::bitwise_and:
      return combine("BitwiseAnd", a, b);
    case Prim::bitwise_or:
      return combine("BitwiseOr", a, b);
    case Prim::bitwise_xor:
      return combine("BitwiseXor", a, b);
    case Prim::floor_divide:
    case Prim::remainder:
      return divided_down(a, b, e.step().prim == Prim::remainder);
    case Prim::logaddexp:
      return combine("Max", a, b) +
             log_one_plus(of("Exp", choose(is_equal(a, b), 0, of("Neg", of("Abs", a - b)))));
    case Prim::atan2:
      return angle(a, b);
    case Prim::leaky_relu:
      if (a.dtype == f32 && e.number(1)) return call("LeakyRelu", {a}, {{"alpha", *e.number(1)}});
      return choose(is_less(0, a), a, a * b);
    case Prim::huber:
      return choose(is_less(of("Abs", a), b), a * a * 0.5, b * (of("Abs", a) - b * 0.5));
    case Prim::clamp:
      if (e.number(1) && e.number(2)) return call("Clip", {a, b, c});
      return combine("Min", combine("Max", a, b), c);
    case Prim::multiply_add:
      return a * b + c;
    case Prim::strong_mul:
    case Prim::zero_wins:
      return zero_if_either_is(a, b, a * b);
    case Prim::strong_div:
      return zero_if_either_is(a, of("Reciprocal", b), a / b);
    case Prim::relu_grad:
      return choose(is_less(0, b), a, 0);
    case Prim::tanh_grad:
      return a * (1 - b * b);
    case Prim::sigmoid_grad:
      return a * b * (1 - b);
    case Prim::gelu_grad:
      return a * (twice_normal_cdf(b) * 0.5 + b * of("Exp", b * b * -0.5) * (inv_sqrtpi / sqrt2));
    case Prim::hardswish_grad:
      return choose(is_less(b, 3), choose(is_less(-3, b), a * (b / 3 + 0.5), 0), a);
    case Prim::eq:
      return is_equal(a, b);
    case Prim::ne:
      return of("Not", is_equal(a, b));
    case Prim::lt:
      return is_less(a, b);
    case Prim::le:
      return with_dtype(combine("LessOrEqual", a, b), boolean);
    case Prim::where:
      return choose(a, b, c);
    default:
      return {};
  }
}

/// Those that ONNX has under the same name, with a capital.
constexpr std::string_view namesakes =
    " neg abs sign sqrt floor ceil round exp log sin cos tan asin acos atan sinh cosh tanh asinh "
    "acosh atanh sigmoid erf add sub mul div pow ";

}  // namespace

bool write_elementwise(Exporter& e) {
  const Prim prim = e.step().prim;
  if (!is_elementwise(prim)) return false;
  const bool is_logic =
      (prim == Prim::minimum || prim == Prim::maximum) && e.output_dtype() == boolean;
  Symbol inputs[3];
  uint32_t repeated = (1U << e.output_shape().size()) - 1;
  for (size_t k = 0; k < about(prim).arity; ++k) {
    const Written input = e.compact(k);
    inputs[k] = is_logic || (prim == Prim::where && k == 0) ? input.symbol : widened(input.symbol);
    if (e.input_rank(k) > 0) repeated &= input.repeated;
  }
  const auto [a, b, c] = inputs;
  Symbol y;
  if (std::string name = about(prim).name;
      namesakes.find(join(" ", name, " ")) != std::string::npos) {
    name[0] = static_cast<char>(std::toupper(name[0]));
    y = b ? combine(name.c_str(), a, b) : of(name.c_str(), a);
  } else {
    y = is_logic ? combine(prim == Prim::minimum ? "And" : "Or", a, b) : composed(e, a, b, c);
  }
  if (y) e.give(y, 0, repeated);
  return static_cast<bool>(y);
}

}  // namespace reel::detail::onnx
