// What compiled programs need of a GPU: kernels from source, and graphs. All of it runs under the
// lock of the current context.
#pragma once

#include <memory>
#include <vector>

#include "cuda/context.h"

namespace reel::detail::cuda {

/// Kernels k0, k1 and so on, compiled by NVRTC for this device. Each takes an array of addresses
/// and the number of threads.
class Library {
 public:
  /// The library of that source, which is compiled only if the device has not kept it. An eager
  /// scan asks for the same one on each call, and NVRTC takes tens of milliseconds.
  static std::shared_ptr<const Library> of(const char* source, int kernel_count);

  Library(const char* source, int kernel_count);
  void launch(int kernel, int64_t threads, void* const* addresses) const;

 private:
  std::vector<char> code_;
  std::shared_ptr<CUlib_st> library_;
  std::vector<cudaKernel_t> kernels_;
};

class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  /// Takes the launches of `work` in place of those that it had. It throws if `work` gives a
  /// message, or does something that cannot be captured.
  void capture(const char* (*work)(void*), void* context);
  void launch() const;

 private:
  void free_memory();

  cudaGraphExec_t executable_ = nullptr;
  std::vector<std::pair<void*, size_t>> memory_;  // its kernels' temporaries
};

}  // namespace reel::detail::cuda
