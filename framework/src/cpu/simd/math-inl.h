// Elementary functions on packs, right for every input: NaN, infinities, overflow and underflow.
// Highway's own are wrong outside their range, so those used here are guarded.
#if defined(REEL_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REEL_MATH_INL_H
#undef REEL_MATH_INL_H
#else
#define REEL_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include "cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reel::detail::host::HWY_NAMESPACE {

/// Replaces the lanes of `y` outside `regular` with libm's value for that lane of x.
template <class T>
HWY_NOINLINE Pack<T> mend(Pack<T> y, Choice<T> regular, Pack<T> x, T (*exact)(T)) {
  T in[Pack<T>::lanes], out[Pack<T>::lanes], keep[Pack<T>::lanes];
  x.store(in);
  y.store(out);
  pick(regular, Pack<T>(1), Pack<T>(0)).store(keep);
  for (int64_t i = 0; i < Pack<T>::lanes; ++i) out[i] = keep[i] != 0 ? out[i] : exact(in[i]);
  return Pack<T>::load(out);
}

// The odd ones return a zero as it is, with its sign.
#define REEL_GUARDED(name, Name, is_odd, is_regular)                    \
  template <class T>                                                    \
  HWY_INLINE Pack<T> name(Pack<T> x) {                                  \
    using V = Pack<T>;                                                  \
    using Limits [[maybe_unused]] = std::numeric_limits<T>;             \
    const Choice<T> regular = is_regular;                               \
    V y = hn::Name(typename V::Tag(), pick(regular, x, V(1)).raw);      \
    if (is_odd) y = pick(x == V(0), x, y);                              \
    return everywhere(regular) ? y : mend<T>(y, regular, x, std::name); \
  }
REEL_GUARDED(log, Log, false, V(Limits::min()) <= x && x <= V(Limits::max()))
REEL_GUARDED(log1p, Log1p, true, V(-0.99) <= x && x <= V(Limits::max() / 2))
// Without fused multiply-adds, reducing a larger f32 angle loses digits.
REEL_GUARDED(sin, Sin, true, fabs(x) <= V(sizeof(T) == 4 && !HWY_NATIVE_FMA ? 400 : 39000))
REEL_GUARDED(cos, Cos, false, fabs(x) <= V(sizeof(T) == 4 && !HWY_NATIVE_FMA ? 400 : 39000))
#undef REEL_GUARDED

template <class T>
HWY_INLINE Pack<T> sqrt(Pack<T> x) {
#if HWY_TARGET == HWY_SCALAR
  return Pack<T>(std::sqrt(hn::GetLane(x.raw)));
#else
  return hn::Sqrt(x.raw);
#endif
}

// clang-format off
template <class T> HWY_INLINE Pack<T> floor(Pack<T> x) { return hn::Floor(x.raw); }
template <class T> HWY_INLINE Pack<T> ceil(Pack<T> x) { return hn::Ceil(x.raw); }
template <class T> HWY_INLINE Pack<T> rint(Pack<T> x) { return hn::Round(x.raw); }
// clang-format on

/// c0 + c1 x + c2 x^2 + ...
template <class T, class... Rest>
HWY_INLINE Pack<T> polynomial(Pack<T> x, double c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return Pack<T>(c0);
  } else {
    return fma(polynomial(x, rest...), x, Pack<T>(c0));
  }
}

/// Below this size, exp(x) and exp(-x) are both normal numbers.
template <class T>
inline constexpr double exp_limit = sizeof(T) == 4 ? 87 : 708;

/// exp(x) = power * (1 + rest) for |x| <= exp_limit, where the power is of 2 (Cody and Waite).
template <class T>
struct ExpParts {
  using V = Pack<T>;
  V power, rest;

  HWY_INLINE explicit ExpParts(V x) {
    constexpr int fraction_bits = std::numeric_limits<T>::digits - 1;
    constexpr int bias = std::numeric_limits<T>::max_exponent - 1;
    // Adding this rounds to an integer, and leaves its biased value in the lowest bits.
    const V rounder(1.5 * static_cast<double>(int64_t{1} << fraction_bits) + bias);
    const V shifted = fma(x, V(1.44269504088896340736), rounder);
    const V n = shifted - rounder;
    const hn::RebindToUnsigned<typename V::Tag> bits;
    power = hn::BitCast(typename V::Tag(),
                        hn::ShiftLeft<fraction_bits>(hn::BitCast(bits, shifted.raw)));
    // Taylor's series on |r| <= ln(2) / 2. ln(2) is split so that n times its head is exact.
    if constexpr (sizeof(T) == 4) {
      const V r = fma(n, V(2.12194440054690583e-4), fma(n, V(-0.693359375), x));
      rest = fma(r * r, polynomial(r, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040), r);
    } else {
      const V r = fma(n, V(-1.90821492927058770002e-10), fma(n, V(-0x1.62e42feep-1), x));
      const V s = r * r;
      const V even =
          polynomial(s, 1. / 2, 1. / 24, 1. / 720, 1. / 40320, 1. / 3628800, 1. / 479001600);
      const V odd =
          polynomial(s, 1. / 6, 1. / 120, 1. / 5040, 1. / 362880, 1. / 39916800, 1. / 6227020800);
      rest = fma(s, fma(r, odd, even), r);
    }
  }

  [[nodiscard]] HWY_INLINE V exp() const { return fma(power, rest, power); }
  [[nodiscard]] HWY_INLINE V expm1() const { return fma(power, rest, power - V(1)); }
};

template <class T>
HWY_INLINE Pack<T> exp(Pack<T> x) {
  using V = Pack<T>;
  const Choice<T> inside = fabs(x) <= V(exp_limit<T>);
  const V y = pick(inside, ExpParts<T>(pick(inside, x, V(0))).exp(), V(0));
  // Underflow to 0 is common (a masked softmax) and stays on the fast path.
  const Choice<T> regular = inside || x < V(sizeof(T) == 4 ? -104 : -746);
  return everywhere(regular) ? y : mend<T>(y, regular, x, std::exp);
}

template <class T>
HWY_INLINE Pack<T> expm1(Pack<T> x) {
  using V = Pack<T>;
  const Choice<T> regular = x <= V(exp_limit<T>);
  const V y = copysign(ExpParts<T>(pick(x < V(-50), V(-50), x)).expm1(), x);
  return everywhere(regular) ? y : mend<T>(y, regular, x, std::expm1);
}

template <class T>
HWY_INLINE Pack<T> tanh(Pack<T> x) {
  using V = Pack<T>;
  const V size = pick(V(20) < fabs(x), V(20), fabs(x));  // NaN passes through
  const V e = ExpParts<T>(size + size).expm1();
  return copysign(e / (e + V(2)), x);
}

/// In f32, a rational minimax fit on [0, 3.92], past which erf rounds to 1; within 5e-7 relative.
template <class T>
HWY_INLINE Pack<T> erf(Pack<T> x) {
  using V = Pack<T>;
  if constexpr (sizeof(T) == 8) {
    return mend<T>(x, V(0) < V(0), x, std::erf);
  } else {
    const V size = fabs(x), s = x * x;
    const V above = polynomial(s, 1.12837911, 0.190406963, 0.0527487919, 0.00376563938,
                               0.000284883427, 2.05008632e-06);
    const V below =
        polynomial(s, 1, 0.502076507, 0.114109322, 0.0149692614, 0.00116254133, 3.80917409e-05);
    const V y = size * above / below;
    return copysign(pick(V(3.92) < size || V(1) < y, V(1), y), x);
  }
}

#define REEL_FN HWY_INLINE
#include "kernels/functions.inc"
#undef REEL_FN

}  // namespace reel::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
