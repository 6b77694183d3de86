#include "cuda/context.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>
#include <utility>

#include "cuda/kernels.h"

namespace reel::detail::cuda {
namespace {

constexpr size_t staging_bytes = size_t{8} << 20;

/// With REEL_GPU_POOL=0 each block is the driver's own, of its exact size, so that a checker such
/// as compute-sanitizer sees overruns and stale reads.
bool has_pool() {
  static const char* const setting = std::getenv("REEL_GPU_POOL");
  return !setting || std::strcmp(setting, "0") != 0;
}

}  // namespace

void check(cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

int architecture_of(int device) {
  int major = 0, minor = 0;
  check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  check(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device));
  return 10 * major + minor;
}

Context::Context(int index) : device(index) {
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  void* pinned = nullptr;
  check(cudaHostAlloc(&pinned, staging_bytes + sizeof(Mailbox), cudaHostAllocMapped));
  staging_ = static_cast<char*>(pinned);
  faults = {static_cast<int*>(allocate(sizeof(int))), new (staging_ + staging_bytes) Mailbox{}};
  check(cudaMemsetAsync(faults.claimed, 0, sizeof(int), stream));
}

void* Context::allocate(size_t bytes) {
  const int size_class = size_class_of(bytes);
  const size_t rounded = has_pool() ? bytes_of_class(size_class) : bytes;
  void* memory = nullptr;
  if (graph_memory) {
    const auto freed = std::ranges::find_if(*graph_memory, [&](const auto& block) {
      return has_pool() ? size_class_of(block.second) == size_class : block.second == bytes;
    });
    if (freed != graph_memory->end()) {
      memory = freed->first;
      graph_memory->erase(freed);
      return memory;
    }
  }
  if (std::vector<void*>& list = free_blocks_[size_class]; !list.empty()) {
    memory = list.back();
    list.pop_back();
    cached_bytes_ -= rounded;
  } else {
    if (cached_bytes_ > std::max(4 * peak_bytes_, size_t{256} << 20)) release_cache();
    ++counts.allocations;
    cudaError_t status = cudaMalloc(&memory, rounded);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      release_cache();
      status = cudaMalloc(&memory, rounded);
    }
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      throw std::runtime_error("out of memory on gpu:" + std::to_string(device) + ": needs " +
                               std::to_string(bytes) + " bytes, with " +
                               std::to_string(used_bytes_) + " in use");
    }
    check(status);
  }
  peak_bytes_ = std::max(peak_bytes_, used_bytes_ += rounded);
  return memory;
}

void Context::deallocate(void* memory, size_t bytes) {
  if (graph_memory) {
    graph_memory->emplace_back(memory, bytes);
    return;
  }
  if (!has_pool()) {
    used_bytes_ -= bytes;
    cudaFree(memory);  // it waits for the device, and fails only once the driver has gone
    return;
  }
  const int size_class = size_class_of(bytes);
  free_blocks_[size_class].push_back(memory);
  cached_bytes_ += bytes_of_class(size_class);
  used_bytes_ -= bytes_of_class(size_class);
}

void Context::release_cache() {
  if (graph_memory) return;  // a capture allows neither a wait nor cudaFree
  check(cudaStreamSynchronize(stream));
  cached_bytes_ = 0;
  for (std::vector<void*>& list : free_blocks_) {
    for (void* memory : std::exchange(list, {})) check(cudaFree(memory));
  }
}

void Context::upload(void* to, const void* from, size_t bytes) {
  const bool is_staged = bytes <= staging_bytes / 2;
  if (is_staged) {
    if (staged_bytes_ + bytes > staging_bytes) {
      check(cudaStreamSynchronize(stream));
      staged_bytes_ = 0;
    }
    from = std::memcpy(staging_ + staged_bytes_, from, bytes);
    staged_bytes_ += (bytes + 63) / 64 * 64;
  }
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream));
  if (!is_staged) check(cudaStreamSynchronize(stream));  // a pinned source is still being read
}

// Watching the ticket sees the value microseconds before the driver sees the stream end.
void Context::await_mail() const {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(2);
  while (faults.mailbox->ticket != tickets_) {
    if (std::chrono::steady_clock::now() > deadline) return check(cudaStreamSynchronize(stream));
  }
  std::atomic_thread_fence(std::memory_order_acquire);
}

void Context::download(void* to, const void* from, size_t bytes) {
  Mailbox& mailbox = *faults.mailbox;
  if (bytes > 0 && bytes <= sizeof mailbox.words) {
    post(from, bytes, ++tickets_);
    await_mail();
    std::memcpy(to, mailbox.words, bytes);
  } else {
    if (bytes > 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));
  }
  staged_bytes_ = 0;
  if (!mailbox.bad_op) return;
  check(cudaMemsetAsync(faults.claimed, 0, sizeof(int), stream));
  const std::string cause = mailbox.bad_cause ? mailbox.bad_cause
                                              : "index " + std::to_string(mailbox.bad_index) +
                                                    " is out of range for size " +
                                                    std::to_string(mailbox.bad_bound);
  throw std::runtime_error(std::string("an earlier ") + std::exchange(mailbox.bad_op, nullptr) +
                           " on the GPU failed: " + cause);
}

}  // namespace reel::detail::cuda
