// The axes before the last two, which broadcast.
#pragma once

#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>

namespace reel::detail {

inline Shape common_batch(const char* op, const Tensor& a, const Tensor& b) {
  return broadcast_shapes(op, sub_shape(a.shape(), 0, a.ndim() - 2),
                          sub_shape(b.shape(), 0, b.ndim() - 2));
}

inline Tensor in_batch(const char* op, const Tensor& x, const Shape& batch) {
  return broadcast_to(op, x, sub_shape(batch, 0, rank_of(batch), {x.size(-2), x.size(-1)}));
}

}  // namespace reel::detail
