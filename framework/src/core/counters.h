// The numbers behind stats(). Each thread counts for itself, so that threads share no cache line.
#pragma once

#include <reel/detail/visibility.h>

#include <atomic>
#include <cstdint>

REEL_INTERNAL_BEGIN

namespace reel::detail {

/// Written by its own thread alone, and read by any.
class LocalCount {
 public:
  [[nodiscard]] int64_t get() const { return value_.load(std::memory_order_relaxed); }
  void set(int64_t value) { value_.store(value, std::memory_order_relaxed); }
  void bump() { set(get() + 1); }

 private:
  std::atomic<int64_t> value_ = 0;
};

struct ThreadCounts {
  LocalCount live_bytes;  // not yet passed on to `cpu_counts`
  LocalCount kernel_launches;
  LocalCount host_reads;
  int64_t slack = 0;  // how far `live_bytes` may grow; 0 unless the thread is enrolled
};

struct DeviceCounts {
  std::atomic<int64_t> live_bytes = 0, peak_bytes = 0;
  std::atomic<int64_t> allocations = 0, kernel_launches = 0, host_reads = 0;

  void reach(int64_t bytes) {
    int64_t peak = peak_bytes.load(std::memory_order_relaxed);
    while (bytes > peak && !peak_bytes.compare_exchange_weak(peak, bytes)) {
    }
  }
};

inline constexpr int max_gpus = 64;

inline constinit thread_local ThreadCounts thread_counts;
inline constinit DeviceCounts cpu_counts;
inline constinit DeviceCounts gpu_counts[max_gpus];

/// Makes this thread's counts part of stats(), until it ends.
void enrol_counts();

inline void count_cpu_bytes(int64_t change) {
  int64_t held = thread_counts.live_bytes.get() + change;
  if (held > thread_counts.slack || held < -thread_counts.slack) [[unlikely]] {
    enrol_counts();
    cpu_counts.live_bytes += held;
    held = 0;
  }
  thread_counts.live_bytes.set(held);
  if (change > 0) cpu_counts.reach(cpu_counts.live_bytes.load(std::memory_order_relaxed) + held);
}

}  // namespace reel::detail

REEL_INTERNAL_END
