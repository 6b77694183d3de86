// One GPU's stream, memory and library handles. Everything in the module runs under its lock.
#pragma once

#include <cuda_runtime_api.h>
#include <reel/internal/blocks.h>

#include <memory>
#include <mutex>
#include <vector>

#include "kernels/gpu_module.h"

namespace reel::detail::cuda {

/// Throws a std::runtime_error with CUDA's words.
void check(cudaError_t status);

/// As in sm_90.
int architecture_of(int device);

/// Pinned memory that kernels write and the host reads, with no copy in between.
struct Mailbox {
  uint64_t words[32];        // of a small host read
  volatile uint64_t ticket;  // changes once those are written
  const char* bad_op;        // null, or the first op that met a bad value
  const char* bad_cause;     // null if that was an index out of range
  int64_t bad_index, bad_bound;
};

/// How a kernel reports a bad value. A trap would ruin the device for the process.
struct Faults {
  int* claimed;  // in device memory
  Mailbox* mailbox;
};

class Context {
 public:
  explicit Context(int index);

  /// Freed memory is reused at once, which one stream makes safe.
  void* allocate(size_t bytes);
  void deallocate(void* memory, size_t bytes);
  void release_cache();
  void upload(void* to, const void* from, size_t bytes);
  void download(void* to, const void* from, size_t bytes);

  const int device;
  std::recursive_mutex mutex;  // a capture holds it across its launches
  cudaStream_t stream = nullptr;
  Faults faults{};
  GpuCounts counts;
  /// Set while a graph is captured: memory freed meanwhile goes here, as the graph will use it.
  /// Its later nodes may use it again, since they run in order.
  std::vector<std::pair<void*, size_t>>* graph_memory = nullptr;
  std::shared_ptr<void> cublas, cudnn, cufft, libraries;  // made on first use, by their own files

 private:
  void await_mail() const;

  std::vector<void*> free_blocks_[size_class_count];
  size_t cached_bytes_ = 0, used_bytes_ = 0, peak_bytes_ = 0;
  char* staging_ = nullptr;  // pinned, so that an upload does not wait
  size_t staged_bytes_ = 0;
  uint64_t tickets_ = 0;
};

/// That of the call which this thread is in.
inline constinit thread_local Context* current = nullptr;

/// Device memory for the length of a scope.
template <class T>
class Temporary {
 public:
  explicit Temporary(int64_t count)
      : bytes_(static_cast<size_t>(count) * sizeof(T)),
        data_(count == 0 ? nullptr : static_cast<T*>(current->allocate(bytes_))) {}
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;
  ~Temporary() {
    if (data_) current->deallocate(data_, bytes_);
  }

  [[nodiscard]] T* data() const { return data_; }

 private:
  size_t bytes_;
  T* data_;
};

}  // namespace reel::detail::cuda
