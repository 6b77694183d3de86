// Where the lines of a Fourier transform lie, for each device and for generated C.
#pragma once

#include <algorithm>

#include "kernels/loops.h"

namespace reel::detail {

/// The operands are the two parts of the input, and the first part of the output.
struct FourierLines {
  FourierLines(const FourierAttrs& attrs, const Layout& real, const Layout& imag, const Layout& out)
      : part_stride(attrs.kind == FourierAttrs::Kind::to_real ? 0 : out.strides[0]) {
    const int axis = real.rank + attrs.axis;
    const int64_t* out_strides = out.strides + (out.rank - real.rank);
    strides = {real.strides[axis], imag.strides[axis], out_strides[axis]};
    for (int each = 0; each < real.rank; ++each) {
      if (each != axis)
        loops.nest(real.sizes[each], {real.strides[each], imag.strides[each], out_strides[each]});
    }
    loops.close();
    // The CPU fills its lanes from the innermost loop, which should not be a short one.
    const int inner = loops.depth - 1;
    const auto longest = std::max_element(loops.sizes, loops.sizes + loops.depth) - loops.sizes;
    if (loops.sizes[inner] >= 8) return;
    std::swap(loops.sizes[inner], loops.sizes[longest]);
    for (auto& operand : loops.strides) std::swap(operand[inner], operand[longest]);
  }

  Loops<3> loops;                  // from line to line
  std::array<int64_t, 3> strides;  // along a line
  int64_t part_stride;             // from the output's real part to its imaginary one
};

/// Of an odd number above 1.
constexpr int64_t smallest_factor(int64_t odd) {
  for (int64_t factor = 3; factor * factor <= odd; factor += 2) {
    if (odd % factor == 0) return factor;
  }
  return odd;
}

/// The largest odd prime factor of n, or 1.
constexpr int64_t largest_factor(int64_t n) {
  while (n % 2 == 0) n /= 2;
  int64_t factor = 1;
  for (; n > 1; n /= factor) factor = smallest_factor(n);
  return factor;
}

}  // namespace reel::detail
