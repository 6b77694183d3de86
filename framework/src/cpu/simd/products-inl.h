// What the products of matrices and those of vectors have in common.
#if defined(REEL_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REEL_PRODUCTS_INL_H
#undef REEL_PRODUCTS_INL_H
#else
#define REEL_PRODUCTS_INL_H
#endif

#include "cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reel::detail::host::HWY_NAMESPACE {

/// A sum takes so many terms one after the other. A tile's panel of B then stays in L1.
inline constexpr int64_t block_depth = HWY_TARGET == HWY_AVX3 ? 144 : 256;

template <class T>
constexpr bool may_be_paired = HWY_TARGET == HWY_AVX3 && sizeof(T) == 4;

// The instructions for bf16 are in assembly, since Highway 1.0 has no target with them.
template <bool Paired, class T>
HWY_INLINE Pack<T> add_product(Pack<T> a, Pack<T> b, Pack<T> sum) {
#if HWY_TARGET == HWY_AVX3 && !HWY_COMPILER_MSVC
  if constexpr (Paired) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw.raw) : "v"(a.raw.raw), "v"(b.raw.raw));
    return sum;
  }
#endif
  return fma(a, b, sum);
}

}  // namespace reel::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
