// Where a tensor's elements lie. A plain struct, since it crosses into the CUDA module.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/dtype.h>
#include <reel/shape.h>

#include <cstdint>

REEL_API_BEGIN

namespace reel::detail {

struct Layout {
  void* data;  // the element at index 0, 0, ...
  int64_t numel;
  DType dtype;
  int8_t device;  // as Device::index
  uint8_t rank;
  bool contiguous;            // row-major with no gaps
  bool dense;                 // contiguous under some order of the axes
  int64_t sizes[max_rank];    // only the first `rank` entries are set
  int64_t strides[max_rank];  // in elements; may be 0 or negative

  template <class T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(data);
  }
};

inline bool same_sizes(const Layout& a, const Layout& b) {
  if (a.rank != b.rank) return false;
  for (int axis = 0; axis < a.rank; ++axis) {
    if (a.sizes[axis] != b.sizes[axis]) return false;
  }
  return true;
}

/// For equal sizes: whether both have the same strides, on all axes where that matters.
inline bool has_same_strides(const Layout& a, const Layout& b) {
  if (a.contiguous && b.contiguous) return true;
  for (int axis = 0; axis < a.rank; ++axis) {
    if (a.sizes[axis] != 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

/// Whether a program that was planned for one of them can take the other.
inline bool same_layout(const Layout& a, const Layout& b) {
  return a.dtype == b.dtype && a.device == b.device && same_sizes(a, b) && has_same_strides(a, b);
}

/// For equal sizes: whether both are dense and hold their elements in the same order.
inline bool same_order(const Layout& a, const Layout& b) {
  return a.dense && b.dense && has_same_strides(a, b);
}

}  // namespace reel::detail

REEL_API_END
