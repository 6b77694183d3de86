// Builds the map of a view, axis by axis.
#pragma once

#include <reel/internal/checks.h>

namespace reel::detail {

/// The view of the first element alone, to be widened.
inline ViewAttrs empty_view(const Shape& from) {
  return {from, {}, {}, {1, 1, 1, 1, 1, 1, 1, 1}, {-1, -1, -1, -1, -1, -1, -1, -1}};
}

/// Makes `length` indices of `axis` the view's next axis.
inline void keep_range(ViewAttrs& map, int axis, int64_t start, int64_t step, int64_t length) {
  map.follows[axis] = static_cast<int8_t>(map.to.size());
  map.start[axis] = start;
  map.step[axis] = step;
  map.to.push_back(length);
}

inline void keep_axis(ViewAttrs& map, int axis) { keep_range(map, axis, 0, 1, map.from[axis]); }

/// Drops `axis` at one index, which may count from the end.
inline void fix_axis(const char* op, ViewAttrs& map, int axis, int64_t index) {
  const int64_t size = map.from[axis];
  if (index < -size || index >= size) {
    fail(op, "index ", index, " is out of range for axis ", axis, " of shape ", map.from);
  }
  map.start[axis] = index < 0 ? index + size : index;
}

ViewAttrs diagonal_view(const Shape& shape, int64_t offset, int a, int b);

}  // namespace reel::detail
