// The elementwise functions on SIMD packs. Highway's own are wrong outside their range.
#if defined(REEL_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REEL_MATH_INL_H
#undef REEL_MATH_INL_H
#else
#define REEL_MATH_INL_H
#endif

#include <array>
#include <numbers>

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

template <Prim P, class T>
HWY_INLINE Pack<T> mended(Pack<T> y, Pack<T> size, Pack<T> limit, Pack<T> x) {
  const Choice<T> regular = size <= limit;
  const auto exact = [](T number) -> T { return scalar_math::Function<P>::of(number); };
  return everywhere(regular) ? y : mend<T>(y, regular, x, exact);
}

template <Prim P, class T>
HWY_NOINLINE Pack<T> exactly(Pack<T> a, Pack<T> b) {
  T first[Pack<T>::lanes], second[Pack<T>::lanes];
  a.store(first);
  b.store(second);
  for (int64_t i = 0; i < Pack<T>::lanes; ++i)
    first[i] = scalar_math::Function<P>::of(first[i], second[i]);
  return Pack<T>::load(first);
}

template <Prim P, class T>
HWY_INLINE Pack<T> mended(Pack<T> y, Pack<T> size, Pack<T> limit, Pack<T> a, Pack<T> b) {
  const Choice<T> regular = size <= limit;
  return everywhere(regular) ? y : pick(regular, y, exactly<P>(a, b));
}

template <int N, class T>
HWY_INLINE Pack<T> shifted_left(Pack<T> x) {
  const hn::RebindToUnsigned<typename Pack<T>::Tag> bits;
  return hn::BitCast(typename Pack<T>::Tag(), hn::ShiftLeft<N>(hn::BitCast(bits, x.raw)));
}

template <int N, class T>
HWY_INLINE Pack<T> shifted_right(Pack<T> x) {
  const hn::RebindToUnsigned<typename Pack<T>::Tag> bits;
  return hn::BitCast(typename Pack<T>::Tag(), hn::ShiftRight<N>(hn::BitCast(bits, x.raw)));
}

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
template <class T> HWY_INLINE Pack<T> bit_or(Pack<T> a, Pack<T> b) { return hn::Or(a.raw, b.raw); }
template <class T> HWY_INLINE Pack<T> lesser(Pack<T> a, Pack<T> b) { return pick(a < b, a, b); }
// clang-format on

inline constexpr bool has_fma = HWY_NATIVE_FMA;

#define REEL_FN HWY_INLINE
#include "kernels/series.inc"
// Apart, since the functions of this file build on the series.
#include "kernels/functions.inc"
#undef REEL_FN

}  // namespace reel::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
