// Where tensors live, and what each place has done so far.
#pragma once

#include <reel/detail/visibility.h>

#include <cstdint>
#include <iosfwd>

REEL_API_BEGIN

namespace reel {

/// The CPU or one GPU. Get one from `cpu` or `gpu()`.
struct Device {
  int index = -1;  ///< the GPU's number, or -1 for the CPU

  /// Whether this is a GPU.
  [[nodiscard]] constexpr bool is_gpu() const { return index >= 0; }
  /// Whether both name the same device.
  bool operator==(const Device&) const = default;
};

/// The host, where tensors live by default.
inline constexpr Device cpu{};

/// A CUDA device. Loads the CUDA back end on first use; throws with the reason if there is none.
[[nodiscard]] Device gpu(int index = 0);

/// The number of usable GPUs: 0 without a GPU, a driver or the CUDA back end. Never throws.
[[nodiscard]] int gpu_count();

/// Prints "cpu" or "gpu:0".
std::ostream& operator<<(std::ostream& out, Device device);

/// Waits until `device` has done all the work given to it. Host reads do this by themselves.
void synchronize(Device device);

/// Counters of one device since the process started, over all threads.
struct Stats {
  int64_t live_bytes = 0;       ///< elements of the tensors that exist now
  int64_t peak_bytes = 0;       ///< the most that `live_bytes` has been (to 64 KiB a thread)
  int64_t allocations = 0;      ///< requests that reached the system, past reel's cache
  int64_t kernel_launches = 0;  ///< kernels run; a view runs none
  int64_t host_reads = 0;       ///< values read: `item`, `if (t)`, `to_vector`, a GPU's `to(cpu)`
  int64_t graph_launches = 0;   ///< on a GPU, the launches that were a whole CUDA graph
  int64_t plain_convolutions = 0;  ///< on a GPU, those that cuDNN had no way for, and were slow
};

/// The counters of `device`.
[[nodiscard]] Stats stats(Device device = cpu);

/// Hands the memory that reel has cached for `device` back to the system.
void release_cached_memory(Device device = cpu);

/// Sets how many threads CPU kernels may use, for the whole process. No result depends on it.
/// Workers beyond that count have ended when it returns, so after `set_num_threads(1)` reel has no
/// thread of its own.
void set_num_threads(int count);

/// The number of threads that CPU kernels may use. At first it is the number of CPUs open to the
/// process, or its container's CPU quota if that is less.
[[nodiscard]] int num_threads();

}  // namespace reel

REEL_API_END
