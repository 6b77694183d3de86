// Stands in for the module's device/grid.h: the same functors run on the host, one index at a time.
#pragma once

#include <algorithm>
#include <utility>

#include "cuda/context.h"
#include "stream.h"

#define REEL_UNROLL(times)

namespace reel::detail::cuda {

inline constexpr int block_size = 256;

template <class Body>
void each_index(int64_t count, const Body& body) {
  enqueue([=] { in_grid_order(count, body); });
}

/// One caller stands for all lanes.
struct Team {
  int size;

  void each_lane(const auto& body) const {
    in_grid_order(size, [&](int64_t lane) { body(static_cast<int>(lane)); });
  }
  [[nodiscard]] bool is_lane(int lane) const { return lane >= 0 && lane < size; }

  auto fold(const auto& body, const auto& combine) const {
    decltype(body(0)) shares[block_size] = {};
    each_lane([&](int lane) { shares[lane] = body(lane); });
    for (int distance = size / 2; distance > 0; distance /= 2) {
      for (int lane = 0; lane < distance; ++lane)
        shares[lane] = combine(shares[lane], shares[lane + distance]);
    }
    return shares[0];
  }
};

inline bool claim(int* word) { return std::exchange(*word, 1) == 0; }
inline void publish() {}

template <class Body>
void each_team(int64_t count, int size, const Body& body) {
  const bool is_valid = size == block_size || (size >= 1 && size <= 32 && (size & (size - 1)) == 0);
  if (!is_valid) check(cudaErrorInvalidConfiguration);
  each_index(count, [=](int64_t i) { body(Team{size}, i); });
}

}  // namespace reel::detail::cuda
