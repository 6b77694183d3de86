#include "core/gpu.h"

#include <reel/internal/system.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "core/counters.h"
#include "core/lifetime.h"

namespace reel {
namespace detail {
namespace {

struct BackEnd {
  const GpuModule* module = nullptr;
  int count = 0;
  std::string why_none = "CUDA reports no device";

  BackEnd() {
    void* const entry = system::symbol_of_gpu_module(gpu_module_entry, why_none);
    if (!entry) return;
    module = reinterpret_cast<const GpuModule* (*)()>(entry)();
    if (module->version != gpu_module_version || module->primitives != primitive_count) {
      why_none = "libreel_cuda.so belongs to another version of reel";
    } else if (const char* message = module->count_devices(&count)) {
      why_none = message;
    }
    count = std::min(count, max_gpus);
  }
};

const BackEnd& back_end() {
  static const NeverDestroyed<BackEnd> loaded;
  return loaded.value;
}

}  // namespace

const GpuModule& gpu_module(const char* op, Device device) {
  const BackEnd& found = back_end();
  if (found.count == 0) fail(op, "no GPU is available: ", found.why_none);
  if (device.index < 0 || device.index >= found.count) {
    fail(op, "there is no GPU ", device.index, "; gpu_count() is ", found.count);
  }
  return *found.module;
}

const GpuModule& loaded_gpu_module() { return *back_end().module; }

}  // namespace detail

int gpu_count() { return detail::back_end().count; }

Device gpu(int index) {
  detail::gpu_module("gpu", {index});
  return {index};
}

void synchronize(Device device) {
  if (!device.is_gpu()) return;
  const detail::GpuModule& module = detail::gpu_module("synchronize", device);
  detail::check_gpu("synchronize", module.download(device.index, nullptr, nullptr, 0));
}

}  // namespace reel
