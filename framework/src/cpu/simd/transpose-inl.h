// Transposes a matrix through registers.
#if defined(REEL_TRANSPOSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REEL_TRANSPOSE_INL_H
#undef REEL_TRANSPOSE_INL_H
#else
#define REEL_TRANSPOSE_INL_H
#endif

#include "cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reel::detail::host::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
/// A vector of 128-bit pieces that lie `stride` apart.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_pieces(D d, const T* from, int64_t stride) {
  constexpr auto pieces = static_cast<int64_t>(sizeof(hn::Vec<D>) / 16);
  if constexpr (pieces == 1) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_pieces(half, from + pieces / 2 * stride, stride),
                       load_pieces(half, from, stride));
  }
}

/// Transposes as many rows as a vector has lanes, and 128 bits of each. The loads move the squares
/// to their places, so that no shuffle has to cross them.
template <class D, class T>
HWY_INLINE void transpose_strip(D d, T* to, int64_t to_stride, const T* from, int64_t from_stride) {
  constexpr int64_t side = 16 / sizeof(T);
  const auto row = [&](int k) HWY_ATTR {
    return load_pieces(d, from + k * from_stride, side * from_stride);
  };
  const auto r0 = row(0), r1 = row(1);
  if constexpr (side == 2) {
    hn::StoreU(hn::InterleaveLower(d, r0, r1), d, to);
    hn::StoreU(hn::InterleaveUpper(d, r0, r1), d, to + to_stride);
  } else {
    const auto r2 = row(2), r3 = row(3);
    const auto low02 = hn::InterleaveLower(d, r0, r2), low13 = hn::InterleaveLower(d, r1, r3);
    const auto high02 = hn::InterleaveUpper(d, r0, r2), high13 = hn::InterleaveUpper(d, r1, r3);
    hn::StoreU(hn::InterleaveLower(d, low02, low13), d, to);
    hn::StoreU(hn::InterleaveUpper(d, low02, low13), d, to + to_stride);
    hn::StoreU(hn::InterleaveLower(d, high02, high13), d, to + 2 * to_stride);
    hn::StoreU(hn::InterleaveUpper(d, high02, high13), d, to + 3 * to_stride);
  }
}
#endif

/// to[j * to_stride + i] = from[i * from_stride + j]
template <class T>
HWY_NOINLINE void transpose(T* to, int64_t to_stride, const T* from, int64_t from_stride,
                            int64_t rows, int64_t columns) {
  int64_t done = 0;  // rows
#if HWY_TARGET != HWY_SCALAR
  // A last strip overlaps the one before it.
  const auto take = [&]<class D>(D d) HWY_ATTR {
    constexpr auto height = static_cast<int64_t>(hn::MaxLanes(D()));
    constexpr int64_t side = 16 / sizeof(T);
    for (; done < rows && rows >= height && columns >= side; done += height) {
      const int64_t i = std::min(done, rows - height);
      for (int64_t next = 0; next < columns; next += side) {
        const int64_t j = std::min(next, columns - side);
        transpose_strip(d, to + j * to_stride + i, to_stride, from + i * from_stride + j,
                        from_stride);
      }
    }
  };
  take(typename Pack<T>::Tag());
  take(hn::Full128<T>());
#endif
  if (done >= rows) return;
  for (int64_t j = 0; j < columns && columns < rows; ++j) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < rows; ++i) to[j * to_stride + i] = from[i * from_stride + j];
  }
  for (int64_t i = 0; i < rows && columns >= rows; ++i) {
#pragma GCC unroll 4
    for (int64_t j = 0; j < columns; ++j) to[j * to_stride + i] = from[i * from_stride + j];
  }
}

}  // namespace reel::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
