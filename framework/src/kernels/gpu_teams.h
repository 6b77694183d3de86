// How a GPU's kernels share out their work. The module's kernels and generated ones agree on this.
#pragma once

#include <algorithm>
#include <bit>

#include "kernels/matrices.h"

namespace reel::detail {

inline constexpr int block_size = 256;
/// Threads that keep a large card busy. A constant, so that results depend on shapes alone.
inline constexpr int64_t busy_threads = 1 << 18;

/// The largest size of a team that is at most `wanted`: a power of 2 up to a warp, or a block.
inline int team_size(int64_t wanted) {
  if (wanted >= block_size) return block_size;
  return static_cast<int>(
      std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(wanted, 1, 32))));
}

/// For such a tensor, one launch counts for more than the order of its reads.
inline bool is_small_reduction(int64_t outputs, int64_t terms) {
  return outputs * terms <= busy_threads && terms <= 32 * block_size;
}

/// A team for each piece of each element of a product that is too small to repay a call of cuBLAS.
struct ProductTeams {
  ProductTeams(const Matrices& s, int64_t outputs)
      : is_small(static_cast<double>(outputs) * static_cast<double>(s.k) <= 1 << 23) {
    // Neighbouring threads should read neighbours in B: along k, or else along its columns.
    const int64_t wanted = s.b_step == 1 ? std::max<int64_t>(32, 32768 / outputs) : 32768 / outputs;
    size = team_size(std::min(wanted, s.k / 4));
    // A second launch pays only where a thread would have many terms.
    if (s.k > 128 * size)
      pieces = std::min(s.k / (16 * size), ceil_div(busy_threads, outputs * size));
  }

  bool is_small;
  int size;
  int64_t pieces = 1;
};

}  // namespace reel::detail
