// The elementary functions on packs of floats, right for every input: NaN, infinities, overflow and
// underflow. The SIMD loops and the generator of machine code both include this, so there is no
// include guard. Beside arithmetic, comparisons, `pick` and REEL_FN, each brings
//   Pack<T>, and has_fma: whether `fma` rounds once;
//   lesser(a, b): a if a < b, and else b, which may be NaN;
//   shifted_left<N>, shifted_right<N> and bit_or, on the bits of each lane;
//   mended<Prim>(y, size, limit, x...): y where size <= limit, and else the exact function of x.

/// c[0] + c[1] x + c[2] x^2 + ..., by Estrin's scheme: its steps wait less for each other than
/// Horner's do.
template <class V, class C, size_t N>
REEL_FN V polynomial(V x, const std::array<C, N>& c) {
  if constexpr (N == 1) {
    return V(c[0]);
  } else {
    std::array<V, (N + 1) / 2> pairs;
#pragma GCC unroll 8
    for (size_t k = 0; k < N / 2; ++k) pairs[k] = fma(V(c[2 * k + 1]), x, V(c[2 * k]));
    if constexpr (N % 2 == 1) pairs[N / 2] = V(c[N - 1]);
    return polynomial(x * x, pairs);
  }
}

/// The first N of the coefficients.
template <size_t N, size_t M>
consteval std::array<double, N> leading(const double (&all)[M]) {
  std::array<double, N> first{};
  for (size_t k = 0; k < N; ++k) first[k] = all[k];
  return first;
}

template <class T>
struct FloatFormat {
  static constexpr bool is_single = sizeof(T) == 4;
  static constexpr int fraction_bits = std::numeric_limits<T>::digits - 1;
  static constexpr int bias = std::numeric_limits<T>::max_exponent - 1;
  /// Adding this rounds to an integer, and leaves that in the lowest bits.
  static constexpr double rounder = 1.5 * static_cast<double>(int64_t{1} << fraction_bits);
  /// ln(2), split so that an exponent times its head is exact (Cody and Waite).
  static constexpr double ln2_head = is_single ? 0.693359375 : 0x1.62e42feep-1;
  static constexpr double ln2_tail =
      is_single ? -2.12194440054690583e-4 : 1.90821492927058770002e-10;
  /// Below this size, exp(x) and exp(-x) are both normal numbers.
  static constexpr double exp_limit = is_single ? 87 : 708;
};

/// exp(x) = power * (1 + rest) for |x| <= exp_limit, where the power is of 2.
template <class T>
struct ExpParts {
  using V = Pack<T>;
  using Format = FloatFormat<T>;
  V power, rest;

  REEL_FN explicit ExpParts(V x) {
    static constexpr double taylor[] = {
        1. / 2,     1. / 6,      1. / 24,      1. / 120,      1. / 720,       1. / 5040,
        1. / 40320, 1. / 362880, 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};
    const V rounder(Format::rounder + Format::bias);
    const V shifted = fma(x, V(1.44269504088896340736), rounder), n = shifted - rounder;
    power = shifted_left<Format::fraction_bits>(shifted);
    const V r = fma(n, V(-Format::ln2_tail), fma(n, V(-Format::ln2_head), x));  // within ln(2) / 2
    rest = fma(r * r, polynomial(r, leading<(Format::is_single ? 6 : 12)>(taylor)), r);
  }

  [[nodiscard]] REEL_FN V exp() const { return fma(power, rest, power); }
  [[nodiscard]] REEL_FN V expm1() const { return fma(power, rest, power - V(1)); }
};

// Underflow to 0 is common (a masked softmax) and stays on the fast path.
template <class T>
REEL_FN Pack<T> exp(Pack<T> x) {
  using V = Pack<T>;
  const auto underflows = x < V(sizeof(T) == 4 ? -104 : -746);
  const V kept = pick(underflows, V(0), x), y = pick(underflows, V(0), ExpParts<T>(kept).exp());
  return mended<Prim::exp>(y, fabs(kept), V(FloatFormat<T>::exp_limit), x);
}

template <class T>
REEL_FN Pack<T> expm1(Pack<T> x) {
  using V = Pack<T>;
  const V y = copysign(ExpParts<T>(pick(x < V(-50), V(-50), x)).expm1(), x);
  return mended<Prim::expm1>(y, x, V(FloatFormat<T>::exp_limit), x);
}

template <class T>
REEL_FN Pack<T> tanh(Pack<T> x) {
  using V = Pack<T>;
  const V size = lesser(V(20), fabs(x));
  const V e = ExpParts<T>(size + size).expm1();
  return copysign(e / (e + V(2)), x);
}

/// x = 2^exponent (1 + f) with 1 + f within a factor of sqrt(2) of 1, and log(1 + f) = 2 atanh(s)
/// for s = f / (2 + f). The exponent is past `limit` unless x is a positive, normal number.
template <class T>
struct LogParts {
  using V = Pack<T>;
  using Format = FloatFormat<T>;
  static constexpr double limit = Format::bias - 2;
  V exponent, value;

  REEL_FN explicit LogParts(V x) {
    static constexpr double taylor[] = {2. / 3,  2. / 5,  2. / 7,  2. / 9,  2. / 11,
                                        2. / 13, 2. / 15, 2. / 17, 2. / 19, 2. / 21};
    const V biased = shifted_right<Format::fraction_bits>(x * V(1.41421356237309504880));
    const V rounder(Format::rounder + Format::bias);
    exponent = bit_or(biased, V(Format::rounder)) - rounder;
    const V f = x * shifted_left<Format::fraction_bits>(rounder - exponent) - V(1);
    const V s = f / (V(2) + f), z = s * s;
    const V rest = fma(z, polynomial(z, leading<(Format::is_single ? 4 : 10)>(taylor)), -f);
    value = fma(exponent, V(Format::ln2_head), fma(exponent, V(Format::ln2_tail), fma(s, rest, f)));
  }
};

template <class T>
REEL_FN Pack<T> log(Pack<T> x) {
  const LogParts<T> parts(x);
  return mended<Prim::log>(parts.value, fabs(parts.exponent), Pack<T>(parts.limit), x);
}

/// The logarithm of 1 + x as it was rounded, and a first-order term for what the rounding lost.
template <class T>
REEL_FN Pack<T> log1p(Pack<T> x) {
  using V = Pack<T>;
  const V u = V(1) + x;
  const LogParts<T> parts(u);
  const V y = copysign(parts.value + (x - (u - V(1))) / u, x);
  return mended<Prim::log1p>(y, fabs(parts.exponent), V(parts.limit), x);
}

/// sin(x), or cos(x) as the sine a quarter turn further on, from x = n pi / 2 + r. Both take the
/// same two series in r, so code that needs both computes those once.
template <Prim P, class T>
REEL_FN Pack<T> sinusoid(Pack<T> x) {
  using V = Pack<T>;
  constexpr bool is_single = sizeof(T) == 4;
  static constexpr double odd[] = {-1. / 6,        1. / 120,        -1. / 5040,         1. / 362880,
                                   -1. / 39916800, 1. / 6227020800, -1. / 1307674368000};
  static constexpr double even[] = {
      -1. / 2,       1. / 24,        -1. / 720,         1. / 40320,
      -1. / 3628800, 1. / 479001600, -1. / 87178291200, 1. / 20922789888000};
  // pi / 2 in three parts, of which n times the first two is exact up to the limit.
  constexpr double head = is_single ? 1.5703125 : 0x1.921fb544p0,
                   middle = is_single ? 4.837512969970703125e-4 : 0x1.0b4611a6p-34,
                   tail = is_single ? 7.54978995489188216e-8 : 0x1.3198a2e037073p-69;
  constexpr double limit = is_single && !has_fma ? 8192 : 1e5;
  const V rounder(FloatFormat<T>::rounder);
  const V shifted = fma(x, V(0.63661977236758134308), rounder), n = shifted - rounder;
  const V r = fma(n, V(-tail), fma(n, V(-middle), fma(n, V(-head), x))), s = r * r;
  const V sine = r * fma(s, polynomial(s, leading<(is_single ? 4 : 7)>(odd)), V(1));
  const V cosine = fma(s, polynomial(s, leading<(is_single ? 5 : 8)>(even)), V(1));
  // The lowest bit of the quarter picks the series, and the next one the sign.
  const V quarter = P == Prim::sin ? shifted : shifted + V(1);
  const auto is_odd = copysign(V(1), shifted_left<8 * sizeof(T) - 1>(quarter)) < V(0);
  const V sign = copysign(V(1), shifted_left<8 * sizeof(T) - 2>(quarter));
  return mended<P>(pick(is_odd, cosine, sine) * sign, fabs(x), V(limit), x);
}

// clang-format off
template <class T> REEL_FN Pack<T> sin(Pack<T> x) { return sinusoid<Prim::sin>(x); }
template <class T> REEL_FN Pack<T> cos(Pack<T> x) { return sinusoid<Prim::cos>(x); }
// clang-format on

/// The angle is brought within pi / 8 of 0, where Chebyshev fits give (atan(t) - t) / t^3.
template <class T>
REEL_FN Pack<T> atan2(Pack<T> y, Pack<T> x) {
  using V = Pack<T>;
  using std::numbers::pi;
  static constexpr double coarse[] = {-0.33333331760863766, 0.1999954041360354, -0.1426395317115633,
                                      0.10743705260895021, -0.06451841276882797};
  static constexpr double fine[] = {
      -0.3333333333333333,   0.19999999999995519, -0.14285714284666184, 0.11111111015227572,
      -0.09090904576954117,  0.07692183163650894, -0.06664511064599371, 0.05858145587628202,
      -0.050854323376990765, 0.0392311556198723,  -0.01917627151752634};
  const V a = fabs(y), b = fabs(x), quotient = pick(b < a, b, a) / pick(b < a, a, b);
  const V slope = pick(a == b, pick(a == V(0), V(0), V(1)), quotient);  // two zeros or infinities
  const auto is_steep = V(0.41421356237309504880) < slope;
  const V t = pick(is_steep, (slope - V(1)) / (slope + V(1)), slope), s = t * t;
  const V rest =
      sizeof(T) == 4 ? polynomial(s, leading<5>(coarse)) : polynomial(s, leading<11>(fine));
  const V octant = fma(t * s, rest, t) + pick(is_steep, V(pi / 4), V(0));
  const V quadrant = pick(b < a, V(pi / 2) - octant, octant);
  return copysign(pick(copysign(V(1), x) < V(0), V(pi) - quadrant, quadrant), y);
}

/// sqrt(1 - x^2), which stays exact near 1.
template <class V>
REEL_FN V other_leg(V x) {
  return sqrt((V(1) - x) * (V(1) + x));
}

// clang-format off
template <class T> REEL_FN Pack<T> tan(Pack<T> x) { return sin(x) / cos(x); }
template <class T> REEL_FN Pack<T> atan(Pack<T> x) { return atan2(x, Pack<T>(1)); }
template <class T> REEL_FN Pack<T> asin(Pack<T> x) { return atan2(x, other_leg(x)); }
template <class T> REEL_FN Pack<T> acos(Pack<T> x) { return atan2(other_leg(x), x); }
// clang-format on

template <class T>
REEL_FN Pack<T> sinh(Pack<T> x) {
  using V = Pack<T>;
  const V e = ExpParts<T>(fabs(x)).expm1(), y = copysign(V(0.5) * (e + e / (e + V(1))), x);
  return mended<Prim::sinh>(y, fabs(x), V(FloatFormat<T>::exp_limit), x);
}

template <class T>
REEL_FN Pack<T> cosh(Pack<T> x) {
  using V = Pack<T>;
  const V e = ExpParts<T>(fabs(x)).exp();
  return mended<Prim::cosh>(fma(V(0.5), e, V(0.5) / e), fabs(x), V(FloatFormat<T>::exp_limit), x);
}

/// log(x + sqrt(1 + x^2)), with the 1 taken out so that a small x keeps its digits.
template <class T>
REEL_FN Pack<T> asinh(Pack<T> x) {
  using V = Pack<T>;
  const V y = log1p(fabs(x) + x * x / (V(1) + sqrt(fma(x, x, V(1)))));
  return mended<Prim::asinh>(copysign(y, x), fabs(x), V(1e18), x);
}

/// floor(a / b), and a less b times that. Both are exact while `size` is within the limit: rounding
/// can only lift the quotient to the next integer, and then the rest has the wrong sign.
template <class T>
struct Division {
  using V = Pack<T>;
  static constexpr double limit = has_fma ? FloatFormat<T>::rounder / 3 : -1;
  V quotient, rest, size;

  REEL_FN Division(V a, V b) {
    const V guess = floor(a / b);
    quotient = pick(fma(-guess, b, a) * copysign(V(1), b) < V(0), guess - V(1), guess);
    rest = fma(-quotient, b, a);
    size = fabs(guess) + (b - b);  // NaN for an infinite b
  }
};

template <class T>
REEL_FN Pack<T> floor_divide(Pack<T> a, Pack<T> b) {
  const Division<T> d(a, b);
  return mended<Prim::floor_divide>(d.quotient, d.size, Pack<T>(d.limit), a, b);
}

template <class T>
REEL_FN Pack<T> remainder(Pack<T> a, Pack<T> b) {
  const Division<T> d(a, b);
  const Pack<T> zero(0), y = pick(d.rest == zero, copysign(zero, a), d.rest);
  return mended<Prim::remainder>(y, d.size, Pack<T>(d.limit), a, b);
}

/// In f32, a rational minimax fit on [0, 3.92], past which erf rounds to 1; within 5e-7 relative.
/// In f64, Chebyshev fits of erf(x) / x below 1, and of exp(x^2) erfc(x) from there to 6.
template <class T>
REEL_FN Pack<T> erf(Pack<T> x) {
  using V = Pack<T>;
  if constexpr (sizeof(T) == 8) {
    static constexpr double near[] = {
        1.1283791670955126,      -0.37612638903183543,   0.11283791670945006,
        -0.02686617064323777,    0.0052239776071164225,  -0.0008548325975389692,
        0.00012055294904839707,  -1.492473690741966e-05, 1.6447424703317362e-06,
        -1.6208483801871705e-07, 1.3720064546777686e-08, -7.795898827002142e-10};
    static constexpr double far[] = {
        0.17900115118138996,   -0.3262335600430372,    0.24560380171233487,
        -0.15011593650077898,  0.07166583719747308,    -0.024392499318915004,
        0.004269136356961225,  0.0007077464666941425,  -0.0005970624964924544,
        4.525434558991009e-05, 6.406279226046039e-05,  -1.2845780030775907e-05,
        -8.00978093907608e-06, 2.0135111426447427e-06, 1.2755818949624478e-06,
        3.381355142042904e-09};
    const V size = lesser(V(6), fabs(x)), s = size * size, t = (size - V(3)) / (size + V(3));
    const V rest = ExpParts<T>(-s).exp() * polynomial(t, leading<16>(far));
    return copysign(pick(size < V(1), size * polynomial(s, leading<12>(near)), V(1) - rest), x);
  } else {
    const V size = fabs(x), s = x * x;
    const V above = polynomial(s, std::array{1.12837911, 0.190406963, 0.0527487919, 0.00376563938,
                                             0.000284883427, 2.05008632e-06});
    const V below = polynomial(
        s, std::array{1.0, 0.502076507, 0.114109322, 0.0149692614, 0.00116254133, 3.80917409e-05});
    const V y = size * above / below;
    return copysign(pick(V(3.92) < size || V(1) < y, V(1), y), x);
  }
}
