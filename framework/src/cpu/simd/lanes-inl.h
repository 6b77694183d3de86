// Runs a body along a row, pack by pack: the CPU's "team" of kernels/rows.inc.
#if defined(REEL_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef REEL_LANES_INL_H
#undef REEL_LANES_INL_H
#else
#define REEL_LANES_INL_H
#endif

#include <algorithm>

#include "cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reel::detail::host::HWY_NAMESPACE {

struct WholePack {
  int64_t i;
  template <class T>
  HWY_INLINE Pack<T> load(const T* row) const {
    return Pack<T>::load(row + i);
  }
  template <class T>
  HWY_INLINE void store(T* row, Pack<T> value) const {
    value.store(row + i);
  }
  /// `value` in the lanes before position `end`, and `rest` in the others.
  template <class T>
  HWY_INLINE Pack<T> if_before(int64_t end, Pack<T> value, Pack<T> rest) const {
    return value.first(std::clamp<int64_t>(end - i, 0, Pack<T>::lanes), rest);
  }
};

struct LastPack {
  int64_t i, count;
  template <class T>
  HWY_INLINE Pack<T> load(const T* row) const {
    return Pack<T>::load(row + i, count);
  }
  template <class T>
  HWY_INLINE void store(T* row, Pack<T> value) const {
    value.store(row + i, count);
  }
  template <class T>
  HWY_INLINE Pack<T> if_before(int64_t end, Pack<T> value, Pack<T> rest) const {
    return WholePack{i}.if_before(end, value, rest);
  }
};

template <class T>
struct Lanes {
  using Value = Pack<T>;
  static constexpr int64_t lanes = Value::lanes;

  static bool leads() { return true; }
  static bool owns(int64_t /*position*/) { return true; }

  static HWY_INLINE void each(int64_t n, const auto& body, int64_t i = 0) {
    for (; i + lanes <= n; i += lanes) body(WholePack{i});
    if (i < n) body(LastPack{i, n - i});
  }

  static HWY_INLINE T sum(int64_t n, const auto& body) {
    double total = 0;
    for (int64_t i = 0; i < n;) {
      const int64_t end = std::min(n, i + 16 * lanes);  // of what an f32 lane may take
      Value part(0);
      for (; i + lanes <= end; i += lanes) part = part + body(WholePack{i});
      if (i < end) part = part + body(LastPack{i, end - i}).first(end - i, Value(0));
      total += part.sum();
      i = end;
    }
    return static_cast<T>(total);
  }

  /// May overlook a NaN, which the sum that follows does not.
  static HWY_INLINE T max(int64_t n, const auto& body) {
    Value peak(-infinity<T>);
    int64_t i = 0;
    for (; i + lanes <= n; i += lanes) peak = hn::Max(body(WholePack{i}).raw, peak.raw);
    if (i < n) peak = hn::Max(body(LastPack{i, n - i}).first(n - i, peak).raw, peak.raw);
    return peak.max();
  }
};

}  // namespace reel::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
