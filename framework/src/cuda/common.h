// Small parts that several kernels use.
#pragma once

#include <bit>

#include "cuda/grid.h"
#include "cuda/kernels.h"
#include "cuda/offsets.h"
#include "kernels/scalar_functions.h"

namespace reel::detail::cuda {

/// `each_index` as an argument, for the kernels that all devices share.
struct EachIndex {
  template <class Body>
  void operator()(int64_t count, const Body& body) const {
    each_index(count, body);
  }
};

/// Threads that keep a large card busy. A constant, so that results depend on shapes alone.
inline constexpr int64_t busy_threads = 1 << 18;

/// The largest size of a team that is at most `wanted`.
inline int team_size(int64_t wanted) {
  if (wanted >= block_size) return block_size;
  return static_cast<int>(
      std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(wanted, 1, 32))));
}

/// Neighbouring elements that move in instructions of up to 16 bytes.
template <class T, int N>
struct alignas(std::min<size_t>(sizeof(T) * N, 16)) Bundle {
  T items[N];
};

template <int N, class T>
bool is_aligned(const T* address) {
  return reinterpret_cast<uintptr_t>(address) % alignof(Bundle<T, N>) == 0;
}

__device__ inline void report(const Faults& faults, const char* op, int64_t index, int64_t bound,
                              const char* cause = nullptr) {
  if (atomicCAS(faults.claimed, 0, 1) != 0) return;
  faults.mailbox->bad_index = index;
  faults.mailbox->bad_bound = bound;
  faults.mailbox->bad_cause = cause;
  faults.mailbox->bad_op = op;
  __threadfence_system();
}

}  // namespace reel::detail::cuda
