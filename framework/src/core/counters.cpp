#include "core/counters.h"

#include <reel/device.h>

#include <list>
#include <utility>

#include "core/gpu.h"
#include "core/lifetime.h"
#include "core/process_lock.h"

namespace reel {
namespace detail {
namespace {

std::list<ThreadCounts*>& enrolled() {
  static NeverDestroyed<std::list<ThreadCounts*>> threads;
  return threads.value;
}

void withdraw_counts() {
  const std::lock_guard lock(process_mutex<ThreadCounts>());
  enrolled().remove(&thread_counts);
  cpu_counts.live_bytes += thread_counts.live_bytes.get();
  cpu_counts.kernel_launches += thread_counts.kernel_launches.get();
  cpu_counts.host_reads += thread_counts.host_reads.get();
  thread_counts.live_bytes.set(0);
  thread_counts.slack = 0;
}

Stats read(const DeviceCounts& counts) {
  return {counts.live_bytes, counts.peak_bytes, counts.allocations, counts.kernel_launches,
          counts.host_reads};
}

}  // namespace

void enrol_counts() {
  static constinit thread_local bool done = false;
  if (std::exchange(done, true) || !at_thread_end(withdraw_counts)) return;
  const std::lock_guard lock(process_mutex<ThreadCounts>());
  enrolled().push_back(&thread_counts);
  thread_counts.slack = int64_t{64} << 10;
}

}  // namespace detail

Stats stats(Device device) {
  using namespace detail;
  if (device.is_gpu()) {
    const GpuModule& module = gpu_module("stats", device);
    Stats result = read(gpu_counts[device.index]);
    const GpuCounts own = module.counts(device.index);
    result.allocations = own.allocations;
    result.graph_launches = own.graph_launches;
    result.plain_convolutions = own.plain_convolutions;
    return result;
  }
  const std::lock_guard lock(process_mutex<ThreadCounts>());
  Stats result = read(cpu_counts);
  for (const ThreadCounts* counts : enrolled()) {
    result.live_bytes += counts->live_bytes.get();
    result.kernel_launches += counts->kernel_launches.get();
    result.host_reads += counts->host_reads.get();
  }
  return result;
}

}  // namespace reel
