// The module's one entry, and the boundary that no exception crosses.
#include <atomic>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <utility>

#include "cuda/kernels.h"
#include "cuda/programs.h"
#include "kernels/gpu_module.h"

namespace reel::detail::cuda {
namespace {

constexpr int max_devices = 64;

/// Contexts are never destroyed: at exit the driver may go before static tensors do.
Context& context_of(int device) {
  static std::atomic<Context*> contexts[max_devices];
  static std::mutex creating;
  if (Context* made = contexts[device].load(std::memory_order_acquire)) return *made;
  const std::lock_guard lock(creating);
  if (!contexts[device]) contexts[device] = new Context(device);
  return *contexts[device];
}

const char* guarded(const auto& work) {
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    static thread_local char message[1024];  // no destructor: static tensors call after it
    std::snprintf(message, sizeof message, "%s", error.what());
    return message;
  }
}

/// The device that this thread is bound to, or -1. cudaGetDevice alone would say 0 for both.
int bound_device() {
  static const auto current_context = [] {
    void* function = nullptr;
    check(cudaGetDriverEntryPointByVersion("cuCtxGetCurrent", &function, 12000, cudaEnableDefault));
    return reinterpret_cast<int (*)(void**)>(function);
  }();
  void* context = nullptr;
  int device = -1;
  if (current_context && current_context(&context) == 0 && context) check(cudaGetDevice(&device));
  return device;
}

/// Leaves a bound thread on its device, for a program with CUDA code of its own. An unbound one
/// stays here, since going back would take memory on GPU 0.
const char* on_device(int device, const auto& work) {
  int before = -1;
  const char* message = guarded([&] {
    before = bound_device();
    if (before != device) check(cudaSetDevice(device));
    current = &context_of(device);
    const std::lock_guard lock(current->mutex);
    work(*current);
  });
  if (before >= 0 && before != device) cudaSetDevice(before);
  return message;
}

void count_devices(int& count) {
  constexpr int oldest = 75;
  int present = 0;
  check(cudaGetDeviceCount(&present));
  for (count = 0; count < present; ++count) {
    if (architecture_of(count) >= oldest) continue;
    throw std::runtime_error("GPU " + std::to_string(count) + " is sm_" +
                             std::to_string(architecture_of(count)) +
                             ", and reel needs sm_75; hide it with CUDA_VISIBLE_DEVICES");
  }
}

using Kernel = void (*)(const Launch&);
using SharedLibrary = std::shared_ptr<const Library>;  // what the handle of a library points to

Kernel kernel_of(Prim prim) {
  switch (prim) {
#define REEL_CASE(name, ...) \
  case Prim::name:           \
    return name;
    REEL_KERNEL_PRIMITIVES(REEL_CASE)
#undef REEL_CASE
    default:
      return is_elementwise(prim) ? elementwise : nullptr;
  }
}

constexpr GpuModule table{
    .version = gpu_module_version,
    .primitives = primitive_count,
    .count_devices = [](int* count) { return guarded([&] { count_devices(*count); }); },
    .allocate =
        [](int device, size_t bytes, void** memory) {
          return on_device(device, [&](Context& context) { *memory = context.allocate(bytes); });
        },
    .deallocate =
        [](int device, void* memory, size_t bytes) {
          guarded([&] {  // with no need of the driver, which may be gone
            Context& context = context_of(device);
            const std::lock_guard lock(context.mutex);
            context.deallocate(memory, bytes);
          });
        },
    .release_cache =
        [](int device) {
          return on_device(device, [](Context& context) { context.release_cache(); });
        },
    .counts =
        [](int device) {
          GpuCounts counts;
          on_device(device, [&](const Context& context) { counts = context.counts; });
          return counts;
        },
    .upload =
        [](int device, void* to, const void* from, size_t bytes) {
          return on_device(device, [&](Context& context) { context.upload(to, from, bytes); });
        },
    .download =
        [](int device, void* to, const void* from, size_t bytes) {
          return on_device(device, [&](Context& context) { context.download(to, from, bytes); });
        },
    .drain =
        [](int device) { on_device(device, [](Context&) { check(cudaDeviceSynchronize()); }); },
    .launch =
        [](int device, const Launch* launch) {
          return on_device(device, [&](Context& /*context*/) { kernel_of(launch->prim)(*launch); });
        },
    .copy_all =
        [](int device, const GpuCopy* copies, size_t count) {
          return on_device(device, [&](Context&) { copy_all(copies, count); });
        },
    .has_kernel = [](Prim prim) { return kernel_of(prim) != nullptr; },
    .compile =
        [](int device, const char* source, int kernels, void** library) {
          return on_device(device, [&](Context&) {
            *library = new SharedLibrary(Library::of(source, kernels));
          });
        },
    .launch_compiled =
        [](int device, void* library, int kernel, int64_t threads, void* const* addresses) {
          return on_device(device, [&](Context&) {
            (*static_cast<SharedLibrary*>(library))->launch(kernel, threads, addresses);
          });
        },
    .free_library =
        [](int device, void* library) {
          on_device(device, [&](Context&) { delete static_cast<SharedLibrary*>(library); });
        },
    .capture =
        [](int device, const char* (*work)(void*), void* context, void** graph) {
          return on_device(device, [&](Context&) {
            std::unique_ptr<Graph> held(static_cast<Graph*>(std::exchange(*graph, nullptr)));
            if (!held) held = std::make_unique<Graph>();
            held->capture(work, context);
            *graph = held.release();
          });
        },
    .launch_graph =
        [](int device, void* graph) {
          return on_device(device, [&](Context&) { static_cast<Graph*>(graph)->launch(); });
        },
    .free_graph =
        [](int device, void* graph) {
          on_device(device, [&](Context&) { delete static_cast<Graph*>(graph); });
        },
};

}  // namespace
}  // namespace reel::detail::cuda

extern "C" [[gnu::visibility("default")]] const reel::detail::GpuModule* reel_gpu_module() {
  return &reel::detail::cuda::table;
}
