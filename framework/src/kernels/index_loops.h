// The loops of `gather` and `scatter_add`, on any device.
#pragma once

#include "kernels/loops.h"

namespace reel::detail {

/// Runs over the index in row-major order. The table is the tensor that it points into, and the
/// other tensor has its shape.
struct IndexLoops {
  Loops<3> loops;  // the table with its indexed axis at 0, the index, the other tensor
  IndexAttrs attrs;
  const int64_t* index;
  int64_t table_stride;

  IndexLoops(const IndexAttrs& given, const Layout& table, const Layout& indices,
             const Layout& other)
      : attrs(given), index(indices.as<int64_t>()), table_stride(table.strides[given.axis]) {
    for (int axis = 0; axis < indices.rank; ++axis) {
      loops.nest(indices.sizes[axis], {axis == attrs.axis ? 0 : table.strides[axis],
                                       indices.strides[axis], other.strides[axis]});
    }
    loops.close();
  }

  /// An index counted from the front, or -1 if it is out of range.
  [[nodiscard]] REEL_HD int64_t resolve(int64_t given) const {
    if (given < 0 && attrs.wraps) given += attrs.bound;
    return given >= 0 && given < attrs.bound ? given : -1;
  }
};

}  // namespace reel::detail
