#include "core/gpu.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "core/counters.h"
#include "core/lifetime.h"

namespace reel {
namespace detail {
namespace {

/// The module's full path: AddressSanitizer's dlopen would not search the program's RUNPATH.
std::string module_path() {
  if (const char* chosen = std::getenv("REEL_CUDA_MODULE")) return chosen;
  const char* name = "libreel_cuda.so";
  void* program = dlopen(nullptr, RTLD_LAZY);
  Dl_serinfo sizes{};
  if (dlinfo(program, RTLD_DI_SERINFOSIZE, &sizes) != 0) return name;
  std::vector<Dl_serinfo> memory(sizes.dls_size / sizeof sizes + 1, sizes);
  if (dlinfo(program, RTLD_DI_SERINFO, memory.data()) != 0) return name;
  const Dl_serpath* folders = memory[0].dls_serpath;
  for (unsigned i = 0; i < sizes.dls_cnt; ++i) {
    std::string path = std::string(folders[i].dls_name) + "/" + name;
    if (access(path.c_str(), R_OK) == 0) return path;
  }
  return name;
}

struct BackEnd {
  const GpuModule* module = nullptr;
  int count = 0;
  std::string why_none = "CUDA reports no device";

  BackEnd() {
    void* library = dlopen(module_path().c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    void* entry = library ? dlsym(library, gpu_module_entry) : nullptr;
    if (!entry) {
      why_none = join("the CUDA back end did not load (", dlerror(),
                      "); build reel with a CUDA toolkit, or set REEL_CUDA_MODULE to its path");
      return;
    }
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
