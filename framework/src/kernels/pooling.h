// The windows of pooling, on any device.
#pragma once

#include <algorithm>

#include "kernels/launch.h"

namespace reel::detail {

/// Indices begin, begin + step, ... below end.
struct Span {
  int64_t begin, end;
};

/// The inputs that output `o` pools, without padding. They lie `dilation` apart.
REEL_HD inline Span window_of(const Slide& s, bool adaptive, int64_t o) {
  if (adaptive) return {o * s.in / s.out, ceil_div((o + 1) * s.in, s.out)};
  const int64_t first = o * s.stride - s.padding;
  return {first >= 0 ? first : first + ceil_div(-first, s.dilation) * s.dilation,
          std::min(first + (s.kernel - 1) * s.dilation + 1, s.in)};
}

/// The outputs whose windows reach across input `i`.
REEL_HD inline Span windows_over(const Slide& s, bool adaptive, int64_t i) {
  if (adaptive) return {i * s.out / s.in, ceil_div((i + 1) * s.out, s.in)};
  const int64_t past = i + s.padding - (s.kernel - 1) * s.dilation;
  return {past <= 0 ? 0 : ceil_div(past, s.stride),
          std::min((i + s.padding) / s.stride + 1, s.out)};
}

/// One axis's factor in the divisor of the average at output `o`.
REEL_HD inline int64_t window_size(const Slide& s, const PoolAttrs& attrs, int64_t o) {
  if (attrs.counts_padding) return std::min(s.kernel, s.in + 2 * s.padding - o * s.stride);
  const Span window = window_of(s, attrs.adaptive, o);
  return window.end - window.begin;
}

}  // namespace reel::detail
