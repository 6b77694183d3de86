// The operators that work element by element.
#include <cmath>

#include "import/operator.h"

namespace reel::detail::onnx {
namespace {

using Kind = Operator::Kind;

/// An integer stays one, where reel's function gives floats.
Results of_one(const Invocation& node, Tensor (*f)(const Tensor&)) {
  const Tensor x = node[0];
  return f(x).to(x.dtype());
}
template <Tensor (*F)(const Tensor&)>
Results unary_row(const Invocation& node) {
  return of_one(node, F);
}

/// ONNX's arithmetic on bytes wraps, where reel's gives i32.
Tensor narrowed(const Invocation& node, const Tensor& y) {
  return y.dtype() == i32 && node[0].dtype() == u8 ? y.to(u8) : y;
}

Results folded(const Invocation& node, Tensor (*f)(Operand, Operand)) {
  Tensor y = node[0];
  for (size_t k = 1; k < node.size(); ++k) y = f(std::move(y), node[k]);
  return narrowed(node, y);
}
template <Tensor (*F)(Operand, Operand)>
Results folding_row(const Invocation& node) {
  return folded(node, F);
}

/// Integers are truncated.
Results divide(const Invocation& node) {
  const Tensor a = node[0], b = node[1];
  if (is_floating(a.dtype())) return a / b;
  const Tensor quotient = floor_divide(a, b);
  return narrowed(node, quotient + ((quotient < 0) & (quotient * b != a)));
}

Results modulo(const Invocation& node) {
  const Tensor a = node[0], b = node[1];
  if (!node.flag("fmod")) return narrowed(node, remainder(a, b));
  if (!is_floating(a.dtype())) {  // the least integer has no absolute value
    const Tensor rest = remainder(a, b);
    return narrowed(node, where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest));
  }
  const Tensor size = remainder(abs(a), abs(b));
  return where(a < 0, -size, size);
}

/// The result has the dtype of the base.
Results power(const Invocation& node) {
  const Tensor base = node[0], exponent = node[1];
  if (!is_floating(base.dtype())) {
    const DType wide = is_floating(exponent.dtype()) ? f64 : i64;
    return pow(base.to(wide), exponent.to(wide)).to(base.dtype());
  }
  if (node.is_known(1) && exponent.numel() == 1 && exponent.ndim() <= base.ndim() &&
      (base.dtype() == f64 || static_cast<float>(node.number(1)) == node.number(1)))
    return pow(base, node.number(1));
  const DType wide = exponent.dtype() == base.dtype() ? base.dtype() : f64;
  return pow(base.to(wide), exponent.to(wide)).to(base.dtype());
}

/// The nearest float with that many digits and these exponents. Gradients pass as through a cast.
Tensor rounded(const Tensor& x, int digits, int least, int most) {
  const Tensor exact = x.detach().to(f64);
  const Tensor exponent = clamp(floor(log2(abs(exact))), least, most) - (digits - 1);
  const Tensor unit =
      pow(2, exponent).to(f32).to(f64);  // which makes it a power of 2 to the last bit
  const Tensor near = round(exact / unit) * unit;
  const Tensor result = where(abs(near) < std::ldexp(2, most), near, near * HUGE_VAL).to(x.dtype());
  return where(isfinite(result), x + (result - x.detach()), result);
}

/// A type that reel lacks lies in a wider dtype, but takes its own values.
Results cast_to(const Invocation& node) {
  const int64_t code = node.integer("to");
  const DType dtype = node.dtype(code);
  const char kind = stored_type_of(code).kind;
  const size_t bytes = stored_type_of(code).bytes;
  const Tensor x = node[0];
  if (bytes == 2 && is_floating(dtype)) {
    const Tensor real = x.to(promoted(x.dtype(), dtype));
    return (kind == 'h' ? rounded(real, 8, -126, 127) : rounded(real, 11, -14, 15)).to(dtype);
  }
  if (is_floating(dtype) || bytes >= size_of(dtype)) return x.to(dtype);
  const int64_t count = int64_t{1} << 8 * bytes, below = kind == 'i' ? count / 2 : 0;
  return (remainder(x.to(i64) + below, count) - below).to(dtype);
}

Results clip(const Invocation& node) {
  const Tensor x = node[0];
  const auto bound = [&](const char* name, size_t k) -> std::optional<Operand> {
    if (node.attribute(name)) return node.real(name, 0);
    if (!node.has(k)) return {};
    if (node.is_known(k) && is_floating(x.dtype())) return node.number(k);
    return node[k];
  };
  const std::optional<Operand> low = bound("min", 1), high = bound("max", 2);
  return low || high ? clamp(x, low, high) : x;
}

Results is_infinite(const Invocation& node) {
  const Tensor x = node[0];
  return where(x > 0, node.flag("detect_positive", true), node.flag("detect_negative", true)) &
         isinf(x);
}

Results hard_sigmoid(const Invocation& node) {
  const double alpha = node.real("alpha", 0.2), beta = node.real("beta", 0.5);
  if (static_cast<float>(alpha) == 1.0F / 6 && beta == 0.5) return nn::hardsigmoid(node[0]);
  return clamp(alpha * node[0] + beta, 0, 1);
}

Results gelu(const Invocation& node) {
  return nn::gelu(node[0],
                  {static_cast<nn::Approximation>(node.choice("approximate", "none tanh"))});
}

Results dropout(const Invocation& node) {
  const Tensor x = node[0];
  const bool drops = node.run.is_training || node.number(2, 0) != 0;
  const double ratio = drops ? node.real("ratio", node.number(1, 0.5)) : 0;
  if (!node.wants(1)) return nn::dropout(x, ratio);
  const Tensor factors = nn::dropout(ones_like(x), ratio);
  return Tensors{x * factors, factors != 0};
}

Tensor drawn(const Invocation& node, Tensor (*draw)(const Shape&, DType, Device)) {
  const Tensor like = node[0];
  return draw(like.shape(), node.dtype(node.integer("dtype", code_of(like.dtype()))), node.device);
}

/// An unsigned type that lies in a wider dtype has no bits above its own.
Results flipped_bits(const Invocation& node) {
  const Tensor x = node[0];
  const int64_t code = node.operation.element_type;
  if (!dtype_of_code(code) || stored_type_of(code).kind != 'u' || x.dtype() == u8) return ~x;
  if (stored_type_of(code).bytes == 8) refuse("its result does not fit into i64");
  return x ^ ((int64_t{1} << 8 * stored_type_of(code).bytes) - 1);
}

Results continuous_elu(const Invocation& node) {
  const double alpha = node.real("alpha", 1);
  return where(node[0] > 0, node[0], alpha * expm1(minimum(node[0], 0) / alpha));
}

constexpr Operator elementwise_rows[] = {
    {"Add", folding_row<add>},
    {"Sub", folding_row<sub>},
    {"Mul", folding_row<mul>},
    {"Div", divide},
    {"Mod fmod", modulo},
    {"Pow", power},
    {"Sum", folding_row<add>},
    {"Max", folding_row<maximum>},
    {"Min", folding_row<minimum>},
    {"Mean", REEL_OF_NODE(folded(node, add).tensors[0] / node.size())},
    {"Clip min max", clip, after_first},
    {"Where", REEL_OF_NODE(where(node[0].to(node.device), node[1], node[2])), 1},

    {"Equal", folding_row<eq>, all_inputs},
    {"Less", folding_row<lt>, all_inputs},
    {"LessOrEqual", folding_row<le>, all_inputs},
    {"Greater", folding_row<gt>, all_inputs},
    {"GreaterOrEqual", folding_row<ge>, all_inputs},
    {"And", folding_row<logical_and>, all_inputs},
    {"Or", folding_row<logical_or>, all_inputs},
    {"Xor", folding_row<ne>, all_inputs},
    {"Not", unary_row<logical_not>, all_inputs},
    {"BitwiseAnd", folding_row<bitwise_and>, all_inputs},
    {"BitwiseOr", folding_row<bitwise_or>, all_inputs},
    {"BitwiseXor", folding_row<bitwise_xor>, all_inputs},
    {"BitwiseNot", flipped_bits, all_inputs},
    {"IsNaN", REEL_OF_NODE(isnan(node[0])), all_inputs},
    {"IsInf detect_negative detect_positive", is_infinite, all_inputs},

    {"Abs", unary_row<abs>},
    {"Neg", unary_row<neg>},
    {"Sign", unary_row<sign>},
    {"Floor", unary_row<floor>},
    {"Ceil", unary_row<ceil>},
    {"Round", unary_row<round>},
    {"Reciprocal", unary_row<reciprocal>},
    {"Sqrt", unary_row<sqrt>},
    {"Exp", unary_row<exp>},
    {"Expm1", unary_row<expm1>},
    {"Log", unary_row<log>},
    {"Log1p", unary_row<log1p>},
    {"Erf", unary_row<erf>},
    {"Sin", unary_row<sin>},
    {"Cos", unary_row<cos>},
    {"Tan", unary_row<tan>},
    {"Asin", unary_row<asin>},
    {"Acos", unary_row<acos>},
    {"Atan", unary_row<atan>},
    {"Sinh", unary_row<sinh>},
    {"Cosh", unary_row<cosh>},
    {"Tanh", unary_row<tanh>},
    {"Asinh", unary_row<asinh>},
    {"Acosh", unary_row<acosh>},
    {"Atanh", unary_row<atanh>},

    {"Relu", unary_row<nn::relu>},
    {"Sigmoid", unary_row<sigmoid>},
    {"Mish", unary_row<nn::mish>},
    {"HardSwish", unary_row<nn::hardswish>},
    {"HardSigmoid alpha beta", hard_sigmoid},
    {"Gelu approximate", gelu},
    {"Softplus", REEL_OF_NODE(logaddexp(node[0], 0))},
    {"Softsign", REEL_OF_NODE(node[0] / (abs(node[0]) + 1))},
    {"Swish alpha", REEL_OF_NODE(node[0] * sigmoid(node.real("alpha", 1) * node[0]))},
    {"LeakyRelu alpha", REEL_OF_NODE(nn::leaky_relu(node[0], node.real("alpha", 0.01)))},
    {"PRelu", REEL_OF_NODE(where(node[0] > 0, node[0], node[0] * node[1]))},
    {"Elu alpha", REEL_OF_NODE(nn::elu(node[0], node.real("alpha", 1)))},
    {"Celu alpha", continuous_elu},
    {"ThresholdedRelu alpha", REEL_OF_NODE(where(node[0] > node.real("alpha", 1), node[0], 0))},
    {"Selu alpha gamma", REEL_OF_NODE(node.real("gamma", 1.05070102214813232) *
                                      nn::elu(node[0], node.real("alpha", 1.67326319217681885)))},

    {"Cast to saturate round_mode", cast_to},
    {"CastLike saturate round_mode", REEL_OF_NODE(node[0].to(node[1].dtype())), after_first,
     Kind::of_first},

    {"Dropout ratio seed", dropout, after_first, Kind::varying},
    {"RandomNormalLike dtype mean scale seed",
     REEL_OF_NODE(drawn(node, randn) * node.real("scale", 1) + node.real("mean", 0)), all_inputs,
     Kind::varying},
    {"RandomUniformLike dtype low high seed",
     REEL_OF_NODE(drawn(node, rand) * (node.real("high", 1) - node.real("low", 0)) +
                  node.real("low", 0)),
     all_inputs, Kind::varying},
};

}  // namespace

Operators elementwise_operators() { return elementwise_rows; }

}  // namespace reel::detail::onnx
