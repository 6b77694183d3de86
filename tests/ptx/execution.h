// Runs kernels, and counts what they do.
#pragma once

#include "code.h"

namespace ptx {

/// Instructions and accesses are those of single threads, and accesses those of device memory.
struct Counts {
  int64_t launches = 0, blocks = 0, library_calls = 0;
  int64_t loaded_programs = 0;  ///< those that NVRTC has compiled
  /// Of the host: its launches, library calls, copies and graphs; and the nodes that its graphs
  /// ran.
  int64_t submissions = 0, graph_nodes = 0;
  int64_t captures = 0, instantiations = 0, allocated_bytes = 0;
  int64_t instructions = 0;
  int64_t longest_warp = 0;  ///< the most instructions that one warp has issued
  int64_t loads = 0, loaded_bytes = 0, stores = 0, stored_bytes = 0;

  void add(const Counts& more);
};

/// Since the start, or since a test cleared them. With REEL_PTX_PROFILE set, those of each kernel
/// are printed at exit.
Counts& counts();

/// What a test may change about the machine.
struct Machine {
  int architecture = 90;
  int failing_captures = 0;  ///< the next ones, as after another thread's wait for the device
  bool has_broken_cudnn = false;
};
Machine& machine();

void run_kernel(const Kernel& kernel, unsigned blocks, unsigned threads,
                const std::vector<char>& parameters);

}  // namespace ptx
