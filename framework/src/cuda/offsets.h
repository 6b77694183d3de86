// Where a kernel finds its elements, in 32 bits and with no division.
#pragma once

#include <algorithm>
#include <bit>

#include "kernels/loops.h"

#ifdef __CUDA_ARCH__
#define REEL_UNROLL(times) _Pragma(REEL_TEXT(unroll times))
#define REEL_TEXT(words) #words
#else
#define REEL_UNROLL(times)
#endif

namespace reel::detail::cuda {

/// Division of numbers below 2^31 as a product and a shift: theorem 4.2 of Granlund and Montgomery,
/// "Division by invariant integers using multiplication" (1994).
struct Divisor {
  uint32_t size, multiplier, shift;

  Divisor() = default;
  explicit Divisor(int64_t given)
      : size(static_cast<uint32_t>(given)), shift(31 + std::bit_width(size - 1)) {
    multiplier = static_cast<uint32_t>(((uint64_t{1} << shift) + size - 1) / size);
  }

  [[nodiscard]] REEL_HD uint32_t quotient_of(uint32_t n) const {
    return static_cast<uint32_t>(uint64_t{n} * multiplier >> shift);
  }
};

/// The offsets in one operand of the elements of another, counted in that one's memory order. Each
/// time a loop has run through, the offset jumps by the stride around it, less what the loop added.
struct Offsets {
  struct alignas(16) Level {
    Divisor size;
    uint32_t jump;  // these wrap around, but their sum does not
  };

  Level levels[max_rank - 1] = {};  // innermost first, and without the outermost
  int level_count;
  uint32_t stride;

  explicit Offsets(const Loops<1>& loops)
      : level_count(loops.depth - 1), stride(static_cast<uint32_t>(loops.inner_stride(0))) {
    const int64_t* strides = loops.strides[0];
    for (int k = 0, at = level_count; at > 0; ++k, --at)
      levels[k] = {Divisor(loops.sizes[at]),
                   static_cast<uint32_t>(strides[at - 1] - loops.sizes[at] * strides[at])};
  }

  /// Turns N such counts into offsets.
  template <int N>
  REEL_HD void locate(uint32_t (&counts)[N], int32_t (&offsets)[N]) const {
    for (int j = 0; j < N; ++j) offsets[j] = static_cast<int32_t>(counts[j] * stride);
    REEL_UNROLL(1)
    for (int k = 0; k < level_count; ++k) {
      const Level level = levels[k];
      for (int j = 0; j < N; ++j) {
        counts[j] = level.size.quotient_of(counts[j]);
        offsets[j] = static_cast<int32_t>(offsets[j] + counts[j] * level.jump);
      }
    }
  }
};

/// Calls `visit` with slices of the operands that together make up the whole, and in which no count
/// or offset exceeds `most`. The others have the shape of the first, or rank 0.
template <size_t N>
void in_parts(std::array<Layout, N> operands, int64_t most, const auto& visit) {
  const Layout& lead = operands[0];
  int64_t reach = 0, longest_reach = 0;  // bounds, since each axis counts with its largest stride
  int longest = 0;
  for (int axis = 0; axis < lead.rank; ++axis) {
    int64_t stride = 0;
    for (const Layout& x : operands)
      stride = std::max(stride, x.rank ? std::abs(x.strides[axis]) : 0);
    const int64_t along = (lead.sizes[axis] - 1) * stride;
    reach += along;
    if (along > longest_reach) longest_reach = along, longest = axis;
  }
  if (reach < most) return visit(operands);
  const auto keep = [&](std::array<Layout, N> parts, int64_t first, int64_t size) {
    for (Layout& x : parts) {
      if (x.rank == 0) continue;
      x.data = x.as<char>() + first * x.strides[longest] * static_cast<int64_t>(size_of(x.dtype));
      x.numel = x.numel / x.sizes[longest] * size;
      x.sizes[longest] = size;
      x.contiguous = x.dense = false;
    }
    in_parts(parts, most, visit);
  };
  const int64_t half = lead.sizes[longest] / 2;
  keep(operands, 0, half);
  keep(operands, half, lead.sizes[longest] - half);
}

}  // namespace reel::detail::cuda
