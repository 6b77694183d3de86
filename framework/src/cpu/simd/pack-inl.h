// A SIMD vector that is spelled like a number, so that one definition serves both.
// Compiled once for each instruction set, under Highway's kind of include guard.
#if defined(REEL_PACK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REEL_PACK_INL_H
#undef REEL_PACK_INL_H
#else
#define REEL_PACK_INL_H
#endif

#include <hwy/highway.h>

#include <cstring>

#include "cpu/simd/table.h"
#include "kernels/scalar_functions.h"

HWY_BEFORE_NAMESPACE();
namespace reel::detail::host::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

#if HWY_TARGET == HWY_AVX2
/// Stores the first `count` lanes, half by half.
template <class D>
HWY_INLINE void store_in_pieces(D d, hn::Vec<D> x, hn::TFromD<D>* to, int64_t count) {
  constexpr auto lanes = static_cast<int64_t>(hn::MaxLanes(D()));
  if (count >= lanes) return hn::StoreU(x, d, to);
  if constexpr (lanes > 1) {
    const hn::Half<D> half;
    if (count < lanes / 2) return store_in_pieces(half, hn::LowerHalf(half, x), to, count);
    hn::StoreU(hn::LowerHalf(half, x), half, to);
    if (count > lanes / 2)
      store_in_pieces(half, hn::UpperHalf(half, x), to + lanes / 2, count - lanes / 2);
  }
}
#endif

template <class T>
struct Pack {
  using Tag = hn::ScalableTag<T>;
  static constexpr int64_t lanes = hn::MaxLanes(Tag());

  Pack() = default;
  HWY_INLINE Pack(hn::Vec<Tag> vector) : raw(vector) {}
  HWY_INLINE explicit Pack(double value) : raw(hn::Set(Tag(), static_cast<T>(value))) {}

  static HWY_INLINE Pack load(const T* from) { return hn::LoadU(Tag(), from); }
  HWY_INLINE void store(T* to) const { hn::StoreU(raw, Tag(), to); }

  /// The first `count` lanes; the others are 0, and their memory is not touched.
  static HWY_INLINE Pack load(const T* from, int64_t count) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    return hn::MaskedLoad(hn::FirstN(Tag(), count), Tag(), from);
#else
    T buffer[lanes] = {};
    for (int64_t i = 0; i < lanes && i < count; ++i) buffer[i] = from[i];
    return load(buffer);
#endif
  }
  HWY_INLINE void store(T* to, int64_t count) const {
#if HWY_TARGET == HWY_AVX2  // where AMD's masked store takes 18 cycles
    store_in_pieces(Tag(), raw, to, count);
#elif HWY_ARCH_X86 && HWY_TARGET < HWY_AVX2
    hn::BlendedStore(raw, hn::FirstN(Tag(), count), Tag(), to);
#else
    T buffer[lanes];
    store(buffer);
    for (int64_t i = 0; i < lanes && i < count; ++i) to[i] = buffer[i];
#endif
  }

  /// The first `count` lanes, and `rest` in the others.
  [[nodiscard]] HWY_INLINE Pack first(int64_t count, Pack rest) const {
    return hn::IfThenElse(hn::FirstN(Tag(), count), raw, rest.raw);
  }
  [[nodiscard]] HWY_INLINE T sum() const { return hn::GetLane(hn::SumOfLanes(Tag(), raw)); }
  [[nodiscard]] HWY_INLINE T max() const {
#if HWY_TARGET == HWY_EMU128  // whose MaxOfLanes starts from the lowest finite number
    if (hn::AllTrue(Tag(), hn::Eq(raw, hn::Set(Tag(), -infinity<T>)))) return -infinity<T>;
#endif
    return hn::GetLane(hn::MaxOfLanes(Tag(), raw));
  }

  hn::Vec<Tag> raw;
};

/// x itself, but the compiler cannot fuse the product that it is into a sum that follows.
template <class T>
HWY_INLINE Pack<T> rounded(Pack<T> x) {
#if HWY_COMPILER_MSVC  // which fuses nothing
#elif HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  asm("" : "+v"(x.raw.raw));
#elif HWY_ARCH_ARM_A64
  asm("" : "+w"(x.raw.raw));
#endif
  return x;
}

template <class T>
struct Choice {
  hn::Mask<hn::ScalableTag<T>> raw;
};

// clang-format off
template <class T> HWY_INLINE Pack<T> operator-(Pack<T> a) { return hn::Neg(a.raw); }
template <class T> HWY_INLINE Pack<T> operator+(Pack<T> a, Pack<T> b) { return hn::Add(a.raw, b.raw); }
template <class T> HWY_INLINE Pack<T> operator-(Pack<T> a, Pack<T> b) { return hn::Sub(a.raw, b.raw); }
template <class T> HWY_INLINE Pack<T> operator*(Pack<T> a, Pack<T> b) { return hn::Mul(a.raw, b.raw); }
template <class T> HWY_INLINE Pack<T> operator/(Pack<T> a, Pack<T> b) { return hn::Div(a.raw, b.raw); }
template <class T> HWY_INLINE Choice<T> operator<(Pack<T> a, Pack<T> b) { return {hn::Lt(a.raw, b.raw)}; }
template <class T> HWY_INLINE Choice<T> operator<=(Pack<T> a, Pack<T> b) { return {hn::Le(a.raw, b.raw)}; }
template <class T> HWY_INLINE Choice<T> operator==(Pack<T> a, Pack<T> b) { return {hn::Eq(a.raw, b.raw)}; }
// Highway's own != is false for NaN.
template <class T> HWY_INLINE Choice<T> operator!=(Pack<T> a, Pack<T> b) { return {hn::Not(hn::Eq(a.raw, b.raw))}; }
template <class T> HWY_INLINE Choice<T> operator||(Choice<T> a, Choice<T> b) { return {hn::Or(a.raw, b.raw)}; }
template <class T> HWY_INLINE Choice<T> operator&&(Choice<T> a, Choice<T> b) { return {hn::And(a.raw, b.raw)}; }
template <class T> HWY_INLINE Pack<T> pick(Choice<T> c, Pack<T> a, Pack<T> b) { return hn::IfThenElse(c.raw, a.raw, b.raw); }
template <class T> HWY_INLINE bool everywhere(Choice<T> c) { return hn::AllTrue(hn::ScalableTag<T>(), c.raw); }
template <class T> HWY_INLINE Pack<T> fma(Pack<T> a, Pack<T> b, Pack<T> c) { return hn::MulAdd(a.raw, b.raw, c.raw); }
template <class T> HWY_INLINE Pack<T> fabs(Pack<T> x) { return hn::Abs(x.raw); }
template <class T> HWY_INLINE Pack<T> copysign(Pack<T> x, Pack<T> sign) { return hn::CopySign(x.raw, sign.raw); }
// clang-format on

}  // namespace reel::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
