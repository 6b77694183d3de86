// The elementwise ops, conversions and reductions of a random program.
#include "maker.h"

namespace reel::property {

void Maker::add_unary() {
  struct Unary {
    const char* name;
    Tensor (*f)(const Tensor&);
    // s is smooth, u needs an operand between 0 and 1, k has kinks, and e is exact. ONNX lacks
    // those with a capital.
    char kind;
  };
#define U(kind, ...) {#__VA_ARGS__, [](const Tensor& a) -> Tensor { return __VA_ARGS__; }, kind}
  static constexpr Unary table[] = {U('s', -a),
                                    U('e', abs(a)),
                                    U('e', sign(a)),
                                    U('e', floor(a)),
                                    U('e', ceil(a)),
                                    U('e', round(a)),
                                    U('s', square(a)),
                                    U('u', reciprocal(a)),
                                    U('u', sqrt(a)),
                                    U('u', rsqrt(a)),
                                    U('u', exp(a)),
                                    U('u', expm1(a)),
                                    U('u', log(a)),
                                    U('u', log2(a)),
                                    U('u', log10(a)),
                                    U('u', log1p(a)),
                                    U('s', sin(a)),
                                    U('s', cos(a)),
                                    U('u', tan(a)),
                                    U('u', asin(a)),
                                    U('u', acos(a)),
                                    U('s', atan(a)),
                                    U('u', sinh(a)),
                                    U('u', cosh(a)),
                                    U('s', tanh(a)),
                                    U('s', tanh(a)),
                                    U('s', asinh(a)),
                                    U('u', acosh(a + 1)),
                                    U('u', atanh(a)),
                                    U('s', sigmoid(a)),
                                    U('s', erf(a)),
                                    U('S', erfc(a)),
                                    U('U', erfinv(a)),
                                    U('S', log_ndtr(a)),
                                    U('U', lgamma(a)),
                                    U('U', digamma(a)),
                                    U('e', isnan(a)),
                                    U('e', isinf(a)),
                                    U('e', isfinite(a)),
                                    U('e', logical_not(a)),
                                    U('e', nn::relu(a)),
                                    U('e', nn::relu6(a)),
                                    U('k', nn::leaky_relu(a, 0.2)),
                                    U('k', nn::elu(a)),
                                    U('s', nn::gelu(a)),
                                    U('s', nn::gelu(a, {nn::Approximation::tanh})),
                                    U('s', nn::silu(a)),
                                    U('s', nn::mish(a)),
                                    U('s', nn::softplus(a)),
                                    U('s', nn::log_sigmoid(a)),
                                    U('k', nn::hardsigmoid(a)),
                                    U('k', nn::hardswish(a)),
                                    U('e', clamp(a, -0.5, 1)),
                                    U('e', a.detach()),
                                    U('s', pow(a, 3)),
                                    U('u', pow(a, -0.5)),
                                    U('u', pow(2, a)),
                                    U('s', a * a)};
#undef U
  const Unary& op = table[dice_.below(std::ssize(table))];
  const int kind = std::tolower(op.kind);
  if ((style_.is_portable && kind != op.kind) || (style_.is_smooth && kind != 's' && kind != 'u'))
    return;
  int x = kind == 'e' || dice_.chance(10) ? any() : real();
  if (kind == 'u' && !(style_.specials && dice_.chance(70)))
    x = ROUNDED((x), (), 0.1 + 0.8 * sigmoid(a));
  add(kind == 'e', {x}, op.name,
      [f = op.f](Store&, const Tensor& a, const Tensor&, const Tensor&) { return f(a); });
}

void Maker::add_binary() {
  const int x = any(), y = beside(x);
  const double n = number();
  const auto safe = [&](int k) { return style_.specials ? k : ROUNDED((k), (), square(a) + 0.7); };
  const auto [p, q] = dice_.chance(50) ? std::pair(x, y) : std::pair(y, x);
  switch (dice_.below(style_.is_smooth ? 17 : 29)) {
    case 0:
    case 1:
    case 2:
      ROUNDED((p, q), (), a + b);
      break;
    case 3:
    case 4:
      ROUNDED((p, q), (), a - b);
      break;
    case 5:
    case 6:
    case 7:
      ROUNDED((p, q), (), a * b);
      break;
    case 8:
      ROUNDED((p, safe(q)), (), a / b);
      break;
    case 9:
      ROUNDED((x), (n), a * n);
      break;
    case 10:
      ROUNDED((x), (n), a + n);
      break;
    case 11:
      ROUNDED((x), (n), n - a);
      break;
    case 12:
      ROUNDED((p, q), (), logaddexp(a, b));
      break;
    case 13:
      ROUNDED((p, safe(q)), (), atan2(a, b));
      break;
    case 14:
      ROUNDED((p, safe(q)), (), xlogy(a, b));
      break;
    case 15:
    case 16:
      EXACT((mask_for(x), p, q), (), where(a, b, c));
      break;
    case 17:
      EXACT((p, q), (), maximum(a, b));
      break;
    case 18:
      EXACT((p, q), (), minimum(a, b));
      break;
    case 19:
      ROUNDED((safe(p), style_.specials ? q : ROUNDED((q), (), tanh(a))), (), pow(a, b));
      break;
    case 20:
      ROUNDED((p, safe(q)), (), remainder(a, b));
      break;
    case 21:
      ROUNDED((p, safe(q)), (), floor_divide(a, b));
      break;
    case 22:
      dice_.chance(50) ? EXACT((p, q), (), a == b) : EXACT((p, q), (), a != b);
      break;
    case 23:
      dice_.chance(50) ? EXACT((p, q), (), a < b) : EXACT((p, q), (), a >= b);
      break;
    case 24:
      dice_.chance(50) ? EXACT((p, q), (), logical_and(a, b)) : EXACT((p, q), (), logical_or(a, b));
      break;
    case 25:
      EXACT((x, mask_for(x)), (n), masked_fill(a, b, n));
      break;
    case 26:
      EXACT((x, y, beside(x)), (), clamp(a, b, c));
      break;
    case 27:
      dice_.chance(50) ? ROUNDED((x), (), a * 3 - 2) : EXACT((x), (), remainder(a, 4));
      break;
    default:
      ROUNDED((x, mask_for(x)), (), a * b);
  }
}

void Maker::add_cast() {
  if (style_.is_fit) return;
  const DType to = style_.integers ? DType(dice_.below(6)) : dice_.of({f32, f64});
  const int x = any();
  if (is_floating(dtype(x)) && !style_.is_portable &&
      dice_.chance(40)) {  // of the same width, with some large values
    const int y = ROUNDED((x), (), where(a > 1.2, 3e9, 9 * tanh(a)));
    const int whole = as(dice_.chance(50) ? y : EXACT((at_least(y, 1)), (), cat({a, a})),
                         dtype(x) == f32 ? i32 : i64);
    EXACT((at_least(whole, 1)), (), minimum(flip(a, 0), 9));
    return;
  }
  as(is_floating(to) || style_.specials || !is_floating(dtype(x))
         ? x
         : EXACT((x), (), clamp(a, 0, 100)),
     to);
}

void Maker::add_reduction() {
  const int x = dice_.chance(75) ? real() : any(), axis = dice_.below(rank(x));
  std::vector<int> axes;
  const bool is_whole = dice_.chance(style_.is_fit ? 3 : 30);
  for (int k = 0; k < rank(x); ++k) {
    if (is_whole || k == axis || dice_.chance(25)) axes.push_back(k);
  }
  const bool keep = dice_.chance(50);
  const double order = dice_.of({1.0, 2.0, 2.0, 2.0, 3.0, inf});
  switch (element_count(shape(x)) == 0 ? 0 : dice_.below(style_.is_smooth ? 13 : 20)) {
    case 0:
    case 1:
    case 2:
      ROUNDED((x), (axes, keep), sum(a, axes, {keep}));
      break;
    case 3:
    case 4:
      ROUNDED((x), (axes, keep), mean(a, axes, {keep}));
      break;
    case 5:
      ROUNDED((x), (axes, keep), sum(square(a), axes, {keep}));
      break;
    case 6:
      ROUNDED(
          (style_.specials && element_count(shape(x)) < 3 ? x
                                                          : ROUNDED((x), (), 1 + 0.01 * sin(a))),
          (axes, keep), prod(a, axes, {keep}));
      break;
    case 7:
      ROUNDED((x), (axes, keep), logsumexp(a, axes, {keep}));
      break;
    case 8:
      ROUNDED((x), (axes, keep), var(a, axes, {.correction = 0, .keepdim = keep}));
      break;
    case 9:
      ROUNDED((x), (axis), cumsum(a, axis));
      break;
    case 10:
      ROUNDED((x), (axis), softmax(a, axis));
      break;
    case 11:
      ROUNDED((x), (axis), log_softmax(a, axis));
      break;
    case 12:
      if (!style_.is_portable || element_count(shape(x)) < 1000)
        ROUNDED((style_.specials ? x : ROUNDED((x), (), cos(0.1 * a))), (axis), cumprod(a, axis));
      break;
    case 13:
    case 14:
      ROUNDED((x), (order, axes, keep), vector_norm(a, order, axes, {keep}));
      break;
    case 15:
      EXACT((x), (axes, keep), amax(a, axes, {keep}));
      break;
    case 16:
      EXACT((x), (axes, keep), amin(a, axes, {keep}));
      break;
    case 17:
      keep ? EXACT((x), (axes), reel::any(a, axes)) : EXACT((x), (axes), all(a, axes));
      break;
    case 18:
      keep ? EXACT((x), (axis), argmax(a, axis)) : EXACT((x), (), argmin(a));
      break;
    default:
      EXACT((x), (axis, keep), max(a, axis, {keep}).values);
  }
}

}  // namespace reel::property
