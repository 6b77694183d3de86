// The one definition of each elementwise primitive. V is a number, or a pack of them on the CPU.
// A back end includes this inside a namespace of its own, after defining REEL_FN and any overloads
// for its packs, and after special.inc, so there is no include guard.

using std::atan2;
using std::ceil;
using std::cos;
using std::erf;
using std::exp;
using std::expm1;
using std::fabs;
using std::floor;
using std::log;
using std::log1p;
using std::rint;
using std::sin;
using std::sqrt;
using std::tanh;

using special::inverse_erf;
using special::log_gamma;
using special::log_normal_cdf;

/// x in a type whose arithmetic wraps. CUDA's compilers have no -fwrapv.
template <class V>
REEL_FN auto wrapping(V x) {
  if constexpr (std::is_same_v<V, int32_t>) {
    return static_cast<unsigned>(x);
  } else if constexpr (std::is_same_v<V, int64_t>) {
    return static_cast<unsigned long long>(x);
  } else {
    return x;
  }
}

// clang-format off
template <class V> REEL_FN V polygamma(V x, V order) { return V(special::polygamma(x, int(order))); }
template <class V> REEL_FN V normal_gap(V x) { return V(special::normal_gap(x)); }
template <class V> REEL_FN V pick(bool condition, V a, V b) { return condition ? a : b; }

#define REEL_FORMULA(name, arity, signature, cost, ...) template <class V> REEL_FN V name(V x) { return V(__VA_ARGS__); }
REEL_FORMULA_PRIMITIVES(REEL_FORMULA)
#undef REEL_FORMULA

template <class V> REEL_FN V neg(V x) { return V(-wrapping(x)); }
template <class V> REEL_FN V square(V x) { return V(wrapping(x) * wrapping(x)); }
template <class V> REEL_FN V round(V x) { return rint(x); }
template <class V> REEL_FN V sign(V x) { return pick(x == V(0), V(0), pick(x <= V(0), V(-1), pick(x == x, V(1), x))); }
template <class V> REEL_FN V relu(V x) { return pick(x <= V(0), V(0), x); }
template <class V> REEL_FN V leaky_relu(V x, V slope) { return pick(V(0) < x, x, x * slope); }
template <class V> REEL_FN V huber(V x, V delta) { return pick(fabs(x) < delta, V(0.5) * x * x, delta * (fabs(x) - V(0.5) * delta)); }
template <class V> REEL_FN V add(V a, V b) { return V(wrapping(a) + wrapping(b)); }
template <class V> REEL_FN V sub(V a, V b) { return V(wrapping(a) - wrapping(b)); }
template <class V> REEL_FN V mul(V a, V b) { return V(wrapping(a) * wrapping(b)); }
template <class V> REEL_FN V bitwise_and(V a, V b) { return V(a & b); }
template <class V> REEL_FN V bitwise_or(V a, V b) { return V(a | b); }
template <class V> REEL_FN V bitwise_xor(V a, V b) { return V(a ^ b); }
template <class V> REEL_FN V multiply_add(V a, V b, V c) { return c + a * b; }
template <class V> REEL_FN V div(V a, V b) { return a / b; }
template <class V> REEL_FN V maximum(V a, V b) { return pick(b < a || a != a, a, b); }
template <class V> REEL_FN V minimum(V a, V b) { return pick(a < b || a != a, a, b); }
template <class V> REEL_FN V clamp(V x, V low, V high) { return minimum(maximum(x, low), high); }
template <class V> REEL_FN V hardsigmoid(V x) { return clamp(x + V(3), V(0), V(6)) * V(1. / 6); }
template <class V> REEL_FN V hardswish(V x) { return x * hardsigmoid(x); }
template <class V> REEL_FN uint8_t eq(V a, V b) { return a == b; }
template <class V> REEL_FN uint8_t ne(V a, V b) { return a != b; }
template <class V> REEL_FN uint8_t lt(V a, V b) { return a < b; }
template <class V> REEL_FN uint8_t le(V a, V b) { return a <= b; }
template <class V> REEL_FN V where(uint8_t condition, V a, V b) { return condition ? a : b; }

// The products of the chain rule, for a gradient g and a derivative d, in which zeros are "strong".
// A g of exactly 0 stays 0 whatever it meets. A derivative of exactly 0 (d, or 1 / d) makes any g 0,
// but for NaN.
template <class V> REEL_FN V strong_mul(V g, V d) { return pick(g == V(0) || (d == V(0) && g == g), V(0), g * d); }
template <class V> REEL_FN V strong_div(V g, V d) { const V q = g / d; return pick(g == V(0) || (q != q && g == g && d == d), V(0), q); }
template <class V> REEL_FN V zero_wins(V a, V b) { return pick(a == V(0) || b == V(0), V(0), a * b); }
/// For an x of at most 0. On packs it has a form that stays fast where the result is subnormal.
template <class V> REEL_FN V exp_of_negative(V x) { return exp(x); }
template <class V> REEL_FN V relu_grad(V g, V y) { return pick(y <= V(0), V(0), g); }
template <class V> REEL_FN V hardswish_grad(V g, V x) { return strong_mul(g, pick(x <= V(-3), V(0), pick(V(3) <= x, V(1), x * V(1. / 3) + V(0.5)))); }
template <class V> REEL_FN V tanh_grad(V g, V y) { return strong_mul(g, V(1) - y * y); }
template <class V> REEL_FN V sigmoid_grad(V g, V y) { return strong_mul(g, y * (V(1) - y)); }
// clang-format on

template <class V>
REEL_FN V abs(V x) {
  if constexpr (std::is_integral_v<V>) {
    return x > V(0) ? x : neg(x);
  } else {
    return fabs(x);
  }
}

template <class V>
REEL_FN V sigmoid(V x) {
  const V small = exp(-fabs(x));
  return pick(x < V(0), small, V(1)) / (V(1) + small);
}

template <class V>
REEL_FN V logaddexp(V a, V b) {
  return maximum(a, b) + log1p(exp(pick(a == b, V(0), -fabs(a - b))));  // infinities have no gap
}

/// The standard normal distribution function.
template <class V>
REEL_FN V normal_cdf(V x) {
  return V(0.5) + V(0.5) * erf(x * V(0.70710678118654752440));
}

template <class V>
REEL_FN V gelu(V x) {
  return x * normal_cdf(x);
}

template <class V>
REEL_FN V gelu_grad(V g, V x) {
  const V density = V(0.39894228040143267794) * exp(V(-0.5) * x * x);
  return strong_mul(g, normal_cdf(x) + pick(density == V(0), V(0), x * density));
}

template <class V>
REEL_FN V pow(V base, V exponent) {
  if constexpr (std::is_integral_v<V>) {
    if constexpr (std::is_signed_v<V>) {
      // A negative power truncates to 0, unless the base is 1 or -1.
      if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : V(1)) : V(0);
    }
    V result = 1;
    for (; exponent != 0; exponent = V(exponent >> 1), base = square(base)) {
      if (exponent & 1) result = mul(result, base);
    }
    return result;
  } else {
    return std::pow(base, exponent);
  }
}

/// Whether the remainder of a truncating division lies on the other side of 0 than the divisor.
template <class V>
REEL_FN bool overshoots(V rest, V divisor) {
  return rest != V(0) && (rest > V(0)) != (divisor > V(0));
}

/// Integer divisors that the processor traps on: 0, which the op refuses, and -1 (of the minimum).
template <class V>
REEL_FN bool traps(V divisor) {
  return divisor == V(0) || (std::is_signed_v<V> && divisor == V(-1));
}

/// Whether both are i64s that a division of 32 bits can take, which is several times as fast.
template <class V>
REEL_FN bool are_narrow(V a, V b) {
  return sizeof(V) == 8 && b != 0 && static_cast<unsigned long long>(a | b) >> 32 == 0;
}

template <class V>
REEL_FN V remainder(V a, V b) {
  V rest;
  if constexpr (std::is_integral_v<V>) {
    if (are_narrow(a, b)) return V(unsigned(a) % unsigned(b));
    rest = traps(b) ? V(0) : V(a % b);
  } else {
    rest = std::fmod(a, b);
  }
  return overshoots(rest, b) ? V(rest + b) : rest;
}

template <class V>
REEL_FN V floor_divide(V a, V b) {
  if constexpr (std::is_integral_v<V>) {
    if (are_narrow(a, b)) return V(unsigned(a) / unsigned(b));
    return traps(b) ? mul(a, b) : V(a / b - overshoots(V(a % b), b));
  } else {
    if (b == V(0)) return a / b;
    // a - rest is a multiple of b, so rounding cannot carry the quotient across an integer.
    const V rest = std::fmod(a, b);
    const V quotient = rint((a - rest) / b) - (overshoots(rest, b) ? V(1) : V(0));
    return quotient == V(0) ? std::copysign(V(0), a / b) : quotient;
  }
}

/// Conversion between element types. Floats reach integers through i64: What i64 cannot hold gives
/// the nearest end of the integer type, and NaN gives its least value, which is no valid index.
template <class To, class From>
REEL_FN To convert(From x) {
  if constexpr (std::is_same_v<To, bool>) {
    return x != From(0);
  } else if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
    if (fabs(x) < From(0x1p63)) return static_cast<To>(static_cast<int64_t>(x));
    constexpr int64_t most = sizeof(To) == 8 ? INT64_MAX : sizeof(To) == 4 ? 0x7FFFFFFF : 0xFF;
    return static_cast<To>(x > 0 ? most : -most - 1);
  } else {
    return static_cast<To>(x);
  }
}

/// The function of an elementwise primitive, as `Function<Prim::exp>::of(x)`.
template <Prim>
struct Function;

#define REEL_FUNCTION(name, ...)          \
  template <>                             \
  struct Function<Prim::name> {           \
    template <class... V>                 \
    static REEL_FN auto of(V... values) { \
      return name(values...);             \
    }                                     \
  };
REEL_ELEMENTWISE_PRIMITIVES(REEL_FUNCTION)
#undef REEL_FUNCTION
