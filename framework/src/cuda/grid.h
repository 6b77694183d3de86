// Runs functors on the GPU.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>

#include "cuda/context.h"
#include "kernels/gpu_teams.h"

namespace reel::detail::cuda {

/// Threads that share one piece of work: a power of 2 up to a warp, or a whole block.
struct Team {
  int lane, size;

  /// The team's lanes in the caller's warp.
  [[nodiscard]] __device__ unsigned mask() const {
    return size >= 32 ? ~0U : ((1U << size) - 1) << (threadIdx.x % 32 - lane);
  }

  /// Gives every lane the combination of all lanes' values, in an order that never varies.
  template <class T, class Combine>
  __device__ T fold(T total, const Combine& combine) const {
    const int width = size < 32 ? size : 32;
    const unsigned lanes = mask();
    for (int distance = width / 2; distance > 0; distance /= 2) {
      total = combine(total, static_cast<T>(__shfl_xor_sync(lanes, total, distance)));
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

template <class... Arguments>
void start_kernel(void (*kernel)(Arguments...), int64_t threads, Arguments... arguments) {
  const auto blocks =
      static_cast<unsigned>(std::min<int64_t>(ceil_div(threads, block_size), 1 << 22));
  void* addresses[] = {&arguments...};
  check(cudaLaunchKernel(kernel, blocks, block_size, addresses, 0, current->stream));
}

/// Calls `body(i)` for each i below `count`, in any order.
template <class Body>
void each_index(int64_t count, const Body& body) {
  if (count == 0) return;
  start_kernel(index_kernel<Body>, count, count, body);
}

/// Calls `body(team, i)` for each i below `count`, in any order, with teams of that size.
template <class Body>
void each_team(int64_t count, int size, const Body& body) {
  if (count == 0) return;
  start_kernel(team_kernel<Body>, count * size, count, __builtin_ctz(size), body);
}

}  // namespace reel::detail::cuda
