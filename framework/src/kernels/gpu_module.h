// The boundary to the CUDA module: a versioned table of functions over plain data.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/launch.h"

namespace reel::detail {

/// Changes with this table, Launch, Layout, the primitives or their attributes.
inline constexpr uint32_t gpu_module_version = 9;

struct GpuCopy {
  void* to;
  const void* from;
  int64_t bytes;
};

/// The members of `Stats` that only the module knows.
struct GpuCounts {
  int64_t allocations = 0, graph_launches = 0, plain_convolutions = 0;
};

/// Functions that return `const char*` give null on success, else a message that lasts until the
/// thread's next call. Work on one device runs in the order of the calls.
struct GpuModule {
  uint32_t version;
  uint32_t primitives;
  /// Those up to the first that is too old for the module, which the message then names.
  const char* (*count_devices)(int* count);
  const char* (*allocate)(int device, size_t bytes, void** memory);
  void (*deallocate)(int device, void* memory, size_t bytes);
  const char* (*release_cache)(int device);
  GpuCounts (*counts)(int device);
  const char* (*upload)(int device, void* to, const void* from, size_t bytes);
  /// Waits for the device, and reports a bad index that any kernel has met since the last wait.
  const char* (*download)(int device, void* to, const void* from, size_t bytes);
  /// Waits for all streams, those of other libraries too, and leaves any fault for the next
  /// download.
  void (*drain)(int device);
  const char* (*launch)(int device, const Launch* launch);
  const char* (*copy_all)(int device, const GpuCopy* copies, size_t count);
  bool (*has_kernel)(Prim prim);

  /// Compiles source that defines the kernels k0, k1 and so on, each over an array of addresses
  /// and the number of threads.
  const char* (*compile)(int device, const char* source, int kernels, void** library);
  const char* (*launch_compiled)(int device, void* library, int kernel, int64_t threads,
                                 void* const* addresses);
  void (*free_library)(int device, void* library);
  /// Makes a graph of the launches of `work(context)`, or updates the one in `*graph`. Nothing runs
  /// yet. After a failure `*graph` is null.
  const char* (*capture)(int device, const char* (*work)(void* context), void* context,
                         void** graph);
  const char* (*launch_graph)(int device, void* graph);
  void (*free_graph)(int device, void* graph);
};

/// The module's one exported function, which returns its table.
inline constexpr const char* gpu_module_entry = "reel_gpu_module";

}  // namespace reel::detail
