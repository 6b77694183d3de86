// The part of series.inc that has the circular functions and their inverses.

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

// clang-format off
template <class T> REEL_FN Pack<T> tan(Pack<T> x) { return sin(x) / cos(x); }
template <class T> REEL_FN Pack<T> atan(Pack<T> x) { return atan2(x, Pack<T>(1)); }
// clang-format on

/// asin(|x|) up to 1 / 2, and beyond that acos(|x|) / 2, which is asin(sqrt((1 - |x|) / 2)).
/// Chebyshev fits give (asin(t) - t) / t^3.
template <class T>
REEL_FN Pack<T> small_arc(Pack<T> x) {
  using V = Pack<T>;
  static constexpr double coarse[] = {0.16666672414795305, 0.07498855072600821, 0.04500138006991017,
                                      0.026554542206161328, 0.038085023561092654};
  static constexpr double fine[] = {
      0.16666666666666669, 0.07499999999998433,  0.04464285714635543,  0.030381944138531247,
      0.02237217294214989, 0.017352392720869973, 0.013971212973552933, 0.011479177415184906,
      0.01032281435018578, 0.005457506718640358, 0.01740087944269402,  -0.014851887071247204,
      0.028757851367421566};
  const auto is_small = fabs(x) <= V(0.5);
  const V s = pick(is_small, x * x, fma(V(-0.5), fabs(x), V(0.5))),
          t = pick(is_small, fabs(x), sqrt(s));
  return fma(t * s,
             sizeof(T) == 4 ? polynomial(s, leading<5>(coarse)) : polynomial(s, leading<13>(fine)),
             t);
}

template <class T>
REEL_FN Pack<T> asin(Pack<T> x) {
  using V = Pack<T>;
  const V arc = small_arc(x);
  return copysign(pick(fabs(x) <= V(0.5), arc, fma(V(-2), arc, V(std::numbers::pi / 2))), x);
}

template <class T>
REEL_FN Pack<T> acos(Pack<T> x) {
  using V = Pack<T>;
  const V arc = copysign(small_arc(x), x), start = pick(x < V(0), V(std::numbers::pi), V(0));
  return pick(fabs(x) <= V(0.5), V(std::numbers::pi / 2) - arc, fma(V(2), arc, start));
}
