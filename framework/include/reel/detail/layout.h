// Where a tensor's elements lie. A plain struct, since it crosses into the CUDA module.
#pragma once

#include <reel/dtype.h>
#include <reel/shape.h>

#include <cstdint>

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

/// For equal sizes: whether both are dense and hold their elements in the same order.
inline bool same_order(const Layout& a, const Layout& b) {
  if (a.contiguous && b.contiguous) return true;
  if (!a.dense || !b.dense) return false;
  for (int axis = 0; axis < a.rank; ++axis) {
    if (a.sizes[axis] != 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

}  // namespace reel::detail
