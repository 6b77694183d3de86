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

  /// With `doublings`, the power is so many times doubled, and x may be that much lower.
  REEL_FN explicit ExpParts(V x, int doublings = 0) {
    const V n = take_power(x, doublings);
    const V r = fma(n, V(-Format::ln2_tail), fma(n, V(-Format::ln2_head), x));  // within ln(2) / 2
    rest = fma(r * r, curve(r), r);
  }

  /// exp(head + tail), with little more than its last rounding for an error.
  static REEL_FN V of_sum(V head, V tail) {
    ExpParts parts;
    const V n = parts.take_power(head);
    const V exact = fma(n, V(-Format::ln2_head), head), small = fma(n, V(-Format::ln2_tail), tail);
    const V r = exact + small, lost = (exact - r) + small, first = V(1) + r;
    return parts.power * (first + (((V(1) - first) + r) + fma(r * r, curve(r), lost)));
  }

  [[nodiscard]] REEL_FN V exp() const { return fma(power, rest, power); }
  [[nodiscard]] REEL_FN V expm1() const { return fma(power, rest, power - V(1)); }

 private:
  ExpParts() = default;

  /// Sets the power that is nearest to exp(x), and gives its exponent.
  REEL_FN V take_power(V x, int doublings = 0) {
    const V rounder(Format::rounder + Format::bias + doublings);
    const V shifted = fma(x, V(1.44269504088896340736), rounder);
    power = shifted_left<Format::fraction_bits>(shifted);
    return shifted - rounder;
  }

  /// (exp(r) - 1 - r) / r^2.
  static REEL_FN V curve(V r) {
    static constexpr double taylor[] = {
        1. / 2,     1. / 6,      1. / 24,      1. / 120,      1. / 720,       1. / 5040,
        1. / 40320, 1. / 362880, 1. / 3628800, 1. / 39916800, 1. / 479001600, 1. / 6227020800};
    return polynomial(r, leading<(Format::is_single ? 6 : 12)>(taylor));
  }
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
REEL_FN Pack<T> exp_of_negative(Pack<T> x) {
  using V = Pack<T>;
  const auto underflows = x < V(sizeof(T) == 4 ? -104 : -746);
  return pick(underflows, V(0), ExpParts<T>(pick(underflows, V(0), x), 64).exp() * V(0x1p-64));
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
  static constexpr double taylor[] = {2. / 3,  2. / 5,  2. / 7,  2. / 9,  2. / 11,
                                      2. / 13, 2. / 15, 2. / 17, 2. / 19, 2. / 21};
  V exponent, f;

  REEL_FN explicit LogParts(V x) {
    const V biased = shifted_right<Format::fraction_bits>(x * V(1.41421356237309504880));
    const V rounder(Format::rounder + Format::bias);
    exponent = bit_or(biased, V(Format::rounder)) - rounder;
    f = fma(x, shifted_left<Format::fraction_bits>(rounder - exponent), V(-1));
  }

  /// log(x) * factor, where head + tail is ln(2) * factor, and the head is short.
  [[nodiscard]] REEL_FN V log(double head = Format::ln2_head, double tail = Format::ln2_tail,
                              double factor = 1) const {
    const V s = f / (V(2) + f), z = s * s;
    const V rest = fma(z, polynomial(z, leading<(Format::is_single ? 4 : 10)>(taylor)), -f),
            small = fma(s, rest, f);
    return fma(exponent, V(head), fma(exponent, V(tail), factor == 1 ? small : small * V(factor)));
  }

  /// The logarithm as a head and a tail, with some six more bits than one number holds, if `fma`
  /// rounds once.
  [[nodiscard]] REEL_FN std::array<V, 2> long_log() const {
    const V divisor = V(2) + f, inverse = V(2) / divisor, twice = fma(f, inverse, V(0));
    const V s = V(0.5) * twice, z = s * s;
    const V lost = fma(-s, f - (divisor - V(2)), fma(-s, divisor, f)) * inverse;
    const V rest = fma(s * z, polynomial(z, leading<(Format::is_single ? 5 : 10)>(taylor)),
                       fma(lost, z, lost));
    const V first = fma(exponent, V(Format::ln2_head), twice);
    const V second = (fma(exponent, V(Format::ln2_head), -first) + twice) +
                     fma(exponent, V(Format::ln2_tail), rest);
    const V head = first + second;
    return {head, second - (head - first)};
  }
};

template <class T>
REEL_FN Pack<T> log(Pack<T> x) {
  const LogParts<T> parts(x);
  return mended<Prim::log>(parts.log(), fabs(parts.exponent), Pack<T>(parts.limit), x);
}

template <class T>
REEL_FN Pack<T> log2(Pack<T> x) {
  const LogParts<T> parts(x);
  return mended<Prim::log2>(parts.log(1, 0, std::numbers::log2e), fabs(parts.exponent),
                            Pack<T>(parts.limit), x);
}

template <class T>
REEL_FN Pack<T> log10(Pack<T> x) {
  const LogParts<T> parts(x);
  const Pack<T> y = parts.log(1233. / 4096, 4.6050389811952137e-6, std::numbers::log10e);
  return mended<Prim::log10>(y, fabs(parts.exponent), Pack<T>(parts.limit), x);
}

/// exp(y log |x|), precise enough that a power which a float holds comes out exact.
template <class T>
REEL_FN Pack<T> pow(Pack<T> x, Pack<T> y) {
  using V = Pack<T>;
  if constexpr (!has_fma) return mended<Prim::pow>(x, V(1), V(0), x, y);
  const LogParts<T> parts(fabs(x));
  const auto [head, tail] = parts.long_log();
  const V product = fma(y, head, V(0)), half = V(0.5) * y;
  const V size = ExpParts<T>::of_sum(product, fma(y, tail, fma(y, head, -product)));
  const auto is_regular = fabs(parts.exponent) <= V(parts.limit) && (V(0) < x || floor(y) == y);
  return mended<Prim::pow>(pick(floor(half) == half, size, copysign(size, x)),
                           pick(is_regular, fabs(product), V(HUGE_VAL)), V(87), x, y);
}

/// The logarithm of 1 + x as it was rounded, and a first-order term for what the rounding lost.
template <class T>
REEL_FN Pack<T> log1p(Pack<T> x) {
  using V = Pack<T>;
  const V u = V(1) + x;
  const LogParts<T> parts(u);
  const V y = copysign(parts.log() + (x - (u - V(1))) / u, x);
  return mended<Prim::log1p>(y, fabs(parts.exponent), V(parts.limit), x);
}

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

template <class T>
REEL_FN Pack<T> acosh(Pack<T> x) {
  using V = Pack<T>;
  const V t = x - V(1);
  return mended<Prim::acosh>(log1p(t + sqrt(t * (x + V(1)))), pick(t < V(0), V(HUGE_VAL), x),
                             V(1e18), x);
}

template <class T>
REEL_FN Pack<T> atanh(Pack<T> x) {
  using V = Pack<T>;
  const V size = fabs(x);
  return copysign(V(0.5) * log1p((size + size) / (V(1) - size)), x);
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

/// Chebyshev fits of (x + 1) exp(x^2) erfc(x), in t = (x - 3) / (x + 3), for x from 0 until
/// exp(-x^2) leaves the normal numbers.
template <class T>
REEL_FN Pack<T> erfc(Pack<T> x) {
  using V = Pack<T>;
  static constexpr double coarse[] = {
      0.7160046182203513,    -0.23092735861005573,   0.0990194422935861,    -0.010234964438213586,
      -0.02378329596703881,  0.021965244353902867,   -0.009858724381036457, 0.001523908829713886,
      0.0008245196461121614, -0.00012028546440549688};
  static constexpr double fine[] = {
      0.7160046047255598,      -0.23092733308380903,   0.09902075367944131,
      -0.01023538889902937,    -0.02380391310872329,   0.021957764013365112,
      -0.009750689291832313,   0.0016185691164007498,  0.0006458141947493643,
      -0.00036728839061240045, -2.055155619167979e-05, 5.61189170641573e-05,
      -1.5146088042382742e-06, -8.988537906731218e-06, 2.613773133514953e-07,
      1.5853523040135253e-06,  5.914758587918531e-08,  -2.884526053962231e-07,
      -4.4426151390719645e-08, 4.6374543268608554e-08, 1.3629529755845724e-08,
      -4.63629369634151e-09,   -1.989055865174112e-09};
  const V size = fabs(x), t = (size - V(3)) / (size + V(3)), s = fma(size, size, V(0));
  const V fit =
      sizeof(T) == 4 ? polynomial(t, leading<10>(coarse)) : polynomial(t, leading<23>(fine));
  const V rounded = ExpParts<T>(-s).exp(),
          tail = fma(rounded, fma(-size, size, s), rounded) * fit / (size + V(1));
  const V y = pick(x <= V(0), pick(x < V(0), V(2) - tail, V(1)), tail);
  return mended<Prim::erfc>(y, s, V(has_fma ? FloatFormat<T>::exp_limit : 1), x);
}

/// Chebyshev fits of erfinv(x) / x, in w = -log(1 - x^2) up to 6.25, where |x| is 0.999. The
/// variable is that of Giles, "Approximating the erfinv function" (2011).
template <class T>
REEL_FN Pack<T> erfinv(Pack<T> x) {
  using V = Pack<T>;
  static constexpr double coarse[] = {1.6536546892219326,      0.24015818157546034,
                                      -0.006034321004949178,   -0.0007406978868776458,
                                      0.00018727650058439143,  -1.3887603892152655e-05,
                                      -1.5271311865336488e-06, 4.2576940583914076e-07,
                                      -8.52794706136894e-09,   -4.613402191017829e-09};
  static constexpr double fine[] = {
      1.6536545626831027,      0.2401581824255883,     -0.00603367087142785,
      -0.000740702534154477,   0.00018673420802464837, -1.3882523394405316e-05,
      -1.3654691850603575e-06, 4.234788173782339e-07,  -2.9070382262927266e-08,
      -4.11266082002324e-09,   1.0512181539804126e-09, -5.414287198084716e-11,
      -1.2976885526532075e-11, 2.6304834740560442e-12, -8.118399443074353e-14,
      -4.001237735091896e-14,  6.596407712420834e-15,  -4.0282154327661744e-17,
      -1.3016928016796445e-16, 1.557432024623325e-17,  1.150022252066253e-18,
      -3.4996044354754177e-19, -1.113483769832702e-21, 3.240704459379902e-21};
  const V t = V(-3.125) - LogParts<T>((V(1) - x) * (V(1) + x)).log();
  const V fit =
      sizeof(T) == 4 ? polynomial(t, leading<10>(coarse)) : polynomial(t, leading<24>(fine));
  return mended<Prim::erfinv>(x * fit, fabs(x), V(0.999), x);
}

/// From 0.5 to 8, Chebyshev fits of lgamma(x) / ((x - 1) (x - 2)) in log(x / 2), so that it keeps
/// its digits at the two zeros. Below that it takes one step up, and above it Stirling's series.
template <class T>
REEL_FN Pack<T> lgamma(Pack<T> x) {
  using V = Pack<T>;
  static constexpr double coarse[] = {
      0.42278433509846713,     -0.20063459712675116,   0.031542698741145306,
      -0.0006527005104478811,  -7.346629858860263e-05, -5.2355656301169494e-05,
      -9.382607816566842e-06,  6.743263307848213e-06,  -8.623317286290982e-10,
      -3.8956522398992666e-07, 4.264423281029278e-08};
  static constexpr double fine[] = {
      0.42278433509846713,     -0.20063460334870784,    0.03154270081026951,
      -0.0006526356204648538,  -7.348804213435864e-05,  -5.2545756735128023e-05,
      -9.317655911288964e-06,  6.971615998173433e-06,   -8.20375608520397e-08,
      -5.105228148034246e-07,  8.955545665615586e-08,   2.3623619328948022e-08,
      -1.1892097489278086e-08, 1.8959321586361444e-10,  1.072194757193417e-09,
      -2.120393625844051e-10,  -7.044456718795514e-11,  3.2530022200257275e-11,
      2.5530280561372704e-12,  -3.4928294735555854e-12, 7.432981833793972e-14,
      2.7466415609206953e-13,  -1.2080240703407297e-14, -1.2148060468149761e-14};
  static constexpr double stirling[] = {1. / 12,   -1. / 360,      1. / 1260, -1. / 1680,
                                        1. / 1188, -691. / 360360, 1. / 156,  -3617. / 122400};
  const LogParts<T> parts(x);
  const auto is_small = x < V(0.5);
  const V logarithm = parts.log(), inverse = V(1) / x;
  const V t = LogParts<T>(V(0.5) * lesser(pick(is_small, x + V(1), x), V(8))).log();
  const V fit =
      sizeof(T) == 4 ? polynomial(t, leading<11>(coarse)) : polynomial(t, leading<24>(fine));
  const V near =
      fma((x - V(1)) * pick(is_small, x, x - V(2)), fit, pick(is_small, -logarithm, V(0)));
  const V tail =
      inverse * polynomial(inverse * inverse, leading < sizeof(T) == 4 ? 3 : 8 > (stirling));
  const V far = fma(x - V(0.5), logarithm - V(1), V(0.41893853320467274178) + tail);
  return mended<Prim::lgamma>(pick(x < V(8), near, far), fabs(parts.exponent), V(parts.limit), x);
}

#include "kernels/circular_series.inc"
