// Runs functors on the GPU. This is all the device code that tests on the host cannot reach.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>

#include "cuda/context.h"

#define REEL_UNROLL(times) _Pragma(REEL_TEXT(unroll times))
#define REEL_TEXT(words) #words

namespace reel::detail::cuda {

inline constexpr int block_size = 256;

/// Threads that share one piece of work: a power of 2 up to a warp, or a whole block.
struct Team {
  int lane, size;

  /// Calls `body(lane)` for each lane.
  template <class Body>
  __device__ void each_lane(const Body& body) const {
    body(lane);
  }
  /// Whether the caller stands for that lane.
  __device__ bool is_lane(int other) const { return lane == other; }

  /// Gives every lane the combination of all lanes' `body(lane)`, in an order that never varies.
  template <class Body, class Combine>
  __device__ auto fold(const Body& body, const Combine& combine) const {
    auto total = body(lane);
    using T = decltype(total);
    const int width = size < 32 ? size : 32;
    const unsigned mask = width == 32 ? ~0U : ((1U << width) - 1) << (threadIdx.x % 32 - lane);
    for (int distance = width / 2; distance > 0; distance /= 2) {
      total = combine(total, static_cast<T>(__shfl_xor_sync(mask, total, distance)));
    }
    if (size <= 32) return total;
    __shared__ T of_warps[block_size / 32];
    __syncthreads();  // the last fold's readers are done
    if (lane % 32 == 0) of_warps[lane / 32] = total;
    __syncthreads();
    total = of_warps[0];
    for (int warp = 1; warp < block_size / 32; ++warp) total = combine(total, of_warps[warp]);
    return total;
  }
};

/// Whether the caller is the first to claim the word.
__device__ inline bool claim(int* word) { return atomicCAS(word, 0, 1) == 0; }
/// Makes the caller's writes so far visible to the host before its later ones.
__device__ inline void publish() { __threadfence_system(); }

template <class Body>
__global__ void __launch_bounds__(block_size)
    index_kernel(int64_t count, const __grid_constant__ Body body) {
  const int64_t stride = int64_t{gridDim.x} * block_size;
  for (int64_t i = int64_t{blockIdx.x} * block_size + threadIdx.x; i < count; i += stride) body(i);
}

template <class Body>
__global__ void __launch_bounds__(block_size)
    team_kernel(int64_t count, int shift, const __grid_constant__ Body body) {
  const Team team{static_cast<int>(threadIdx.x) & ((1 << shift) - 1), 1 << shift};
  const int64_t stride = int64_t{gridDim.x} * block_size >> shift;
  for (int64_t i = (int64_t{blockIdx.x} * block_size + threadIdx.x) >> shift; i < count;
       i += stride)
    body(team, i);
}

inline unsigned blocks_for(int64_t threads) {
  return static_cast<unsigned>(std::min<int64_t>(ceil_div(threads, block_size), 1 << 22));
}

/// Calls `body(i)` for each i below `count`, in any order.
template <class Body>
void each_index(int64_t count, const Body& body) {
  if (count == 0) return;
  index_kernel<<<blocks_for(count), block_size, 0, current->stream>>>(count, body);
  check(cudaGetLastError());
}

/// Calls `body(team, i)` for each i below `count`, in any order, with teams of that size.
template <class Body>
void each_team(int64_t count, int size, const Body& body) {
  if (count == 0) return;
  team_kernel<<<blocks_for(count * size), block_size, 0, current->stream>>>(
      count, __builtin_ctz(size), body);
  check(cudaGetLastError());
}

}  // namespace reel::detail::cuda
