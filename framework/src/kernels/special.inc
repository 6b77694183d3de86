// The special functions that the C library lacks, on plain numbers and in f64. Each device includes
// this once, inside a namespace `special`, after defining REEL_FN. All but the first are
// also C once `std::` is taken away, and `save_source` copies them from here.

template <class T>
REEL_FN T log_gamma(T x) {
#if defined(__CUDA_ARCH__) || defined(_WIN32)
  return std::lgamma(x);
#else
  int sign = 0;  // which std::lgamma would write to a global
  return sizeof(T) == 4 ? T(lgammaf_r(float(x), &sign)) : T(lgamma_r(x, &sign));
#endif
}

/// The gamma function's logarithmic derivative: Abramowitz and Stegun, 6.3.5, 6.3.7 and 6.3.18.
REEL_FN double digamma(double x) {
  const double pi = 3.14159265358979323846;
  if (x == 0) return -1 / x;
  double total = 0;
  if (x < 0) {
    const double rest = x - std::rint(x);
    total = rest == 0 ? rest / rest : -pi / std::tan(pi * rest);
    x = 1 - x;
  }
  for (; x < 10; x += 2) total -= (2 * x + 1) / (x * (x + 1));
  const double z = 1 / (x * x);
  const double late = 1. / 240 - z * (1. / 132 - z * (691. / 32760 - z / 12));
  return total + std::log(x) - 0.5 / x - z * (1. / 12 - z * (1. / 120 - z * (1. / 252 - z * late)));
}

REEL_FN double inverse_power(double base, int s) {
  double power = 1 / base;
  for (int k = 1; k < s; ++k) power *= 1 / base;
  return power;
}

/// The sum of (a + k)^-s over k = 0, 1, ... for a >= 0 and s >= 2, by Euler and Maclaurin.
REEL_FN double hurwitz_zeta(int s, double a) {
  double total = 0;
  for (; a < 10 + s; a += 1) total += inverse_power(a, s);
  // Each is a Bernoulli number B(2k) over (2k)!.
  const double weights[] = {1. / 12,         -1. / 720,     1. / 30240,
                            -1. / 1209600,   1. / 47900160, -691. / 1307674368000,
                            1. / 74724249600};
  double tail = 1. / (s - 1) + 0.5 / a, factor = s / (a * a);
  for (int k = 0; k < 7; ++k) {
    tail += weights[k] * factor;
    factor *= (s + 2 * k + 1) * (s + 2 * k + 2) / (a * a);
  }
  for (int k = 1; k < s; ++k) tail /= a;
  return total + tail;
}

/// A derivative of `digamma`: Abramowitz and Stegun, 6.4.10.
REEL_FN double polygamma(double x, int order) {
  if (order <= 0) return digamma(x);
  order = order < 171 ? order : 171;  // whose factorial has overflowed
  const int s = order + 1;
  double factor = -1;
  for (int k = 1; k <= order; ++k) factor *= -k;
  if (!(x < 0)) return factor * hurwitz_zeta(s, x);
  // The negative terms, as the difference of two sums over positive ones.
  const double negative = hurwitz_zeta(s, std::ceil(x) - x) - hurwitz_zeta(s, 1 - x);
  return factor * (hurwitz_zeta(s, x - std::floor(x)) + (s % 2 == 0 ? negative : -negative));
}

/// x + density / distribution of the standard normal: how far a draw below x falls short of x, on
/// average. The two cancel on the far left, where Laplace's continued fraction takes over.
REEL_FN double normal_gap(double x) {
  if (!(x < -7))
    return x +
           0.79788456080286535588 * std::exp(-x * x / 2) / std::erfc(x * -0.70710678118654752440);
  double rest = 0;
  for (int k = 24; k > 0; --k) rest = k / (rest - x);
  return rest;
}

REEL_FN double log_normal_cdf(double x) {
  if (x < -20) return -0.5 * x * x - std::log(normal_gap(x) - x) - 0.91893853320467274178;
  const double tail = std::erfc(std::fabs(x) * 0.70710678118654752440) / 2;
  return x < 0 ? std::log(tail) : std::log1p(-tail);
}

/// Halley's steps from Winitzki's estimate, "A handy approximation for the error function and its
/// inverse" (2008).
REEL_FN double inverse_erf(double given) {
  const double x = std::fabs(given);
  if (!(x < 1)) return x == 1 ? given / (0 * x) : (given - given) / (0 * x);
  const double w = -std::log1p(-x) - std::log1p(x), middle = 4.3307467507998 - w / 2;
  double y = x < 0.1 ? 0.88622692545275801365 * x
                     : std::sqrt(std::sqrt(middle * middle + w / 0.147) - middle);
  for (int step = 0; step < 3; ++step) {
    const double excess = x < 0.5 ? std::erf(y) - x : (1 - x) - std::erfc(y);
    y -= excess / (1.12837916709551257390 * std::exp(-y * y) + y * excess);
  }
  return std::copysign(y, given);
}
