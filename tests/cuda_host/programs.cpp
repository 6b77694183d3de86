// Libraries and graphs of the stand-in device. The real NVRTC compiles each source for sm_90, and
// the host's compiler then builds the same source, which is what runs.
#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nvrtc.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <list>
#include <string>
#include <utility>

#include "stream.h"

namespace {

std::string last_source;

struct Kernel {
  void (*run)(void* const* addresses, bool backwards);
  int address_count;
};

}  // namespace

struct CUlib_st {
  void* handle;
  std::list<Kernel> kernels;
};

extern "C" {
decltype(nvrtcCreateProgram) __real_nvrtcCreateProgram;

nvrtcResult __wrap_nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name,
                                      int count, const char* const* headers,
                                      const char* const* names) {
  last_source = source;
  return __real_nvrtcCreateProgram(program, source, name, count, headers, names);
}
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attr, int /*device*/) {
  *value = attr == cudaDevAttrComputeCapabilityMajor ? 9 : 0;
  return cudaSuccess;
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code, cudaJitOption*, void**,
                                unsigned, cudaLibraryOption*, void**, unsigned) {
  if (std::memcmp(code, "\177ELF", 4) != 0) return cudaErrorInvalidKernelImage;
  static int count = 0;
  const std::string stem =
      std::filesystem::temp_directory_path() /
      ("reel-kernels-" + std::to_string(getpid()) + "-" + std::to_string(++count));
  std::ofstream(stem + ".cpp") << last_source;
  const std::string command =
      REEL_COMPILER " -std=c++20 -shared -nostdlib -pipe -fPIC -fwrapv -include '" REEL_PRELUDE
                    "' '" +
      stem + ".cpp' -o '" + stem + ".so'";
  void* handle =
      std::system(command.c_str()) == 0 ? dlopen((stem + ".so").c_str(), RTLD_NOW) : nullptr;
  for (const char* suffix : {".cpp", ".so"}) std::filesystem::remove(stem + suffix);
  if (!handle) return cudaErrorInvalidSource;
  *library = new CUlib_st{handle, {}};
  return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* pKernel, cudaLibrary_t library, const char* name) {
  void* run = dlsym(library->handle, name);
  if (!run) return cudaErrorSymbolNotFound;
  const auto* count =
      static_cast<int*>(dlsym(library->handle, (name + std::string("_address_count")).c_str()));
  library->kernels.push_back({reinterpret_cast<decltype(Kernel::run)>(run), *count});
  *pKernel = reinterpret_cast<cudaKernel_t>(&library->kernels.back());
  return cudaSuccess;
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  dlclose(library->handle);
  delete library;
  return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void* func, dim3 gridDim, dim3 blockDim, void** args,
                             size_t /*sharedMem*/, cudaStream_t stream) {
  const Kernel kernel = *static_cast<const Kernel*>(func);
  const bool is_valid =
      stream && gridDim.x > 0 && blockDim.x <= 1024 && kernel.address_count <= 512;
  if (!is_valid) return cudaErrorInvalidConfiguration;
  void* const* first = static_cast<void* const*>(args[0]);
  enqueue([kernel, addresses = std::vector(first, first + kernel.address_count)] {
    kernel.run(addresses.data(), runs_backwards());
  });
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (capture || !stream) return cudaErrorStreamCaptureUnsupported;
  capture = new Work;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t /*stream*/, cudaGraph_t* pGraph) {
  *pGraph = reinterpret_cast<cudaGraph_t>(std::exchange(capture, nullptr));
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  *pGraphExec = reinterpret_cast<cudaGraphExec_t>(new Work(*reinterpret_cast<Work*>(graph)));
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  for (const auto& node : *reinterpret_cast<Work*>(graphExec)) node();
  return cudaStreamSynchronize(stream);
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete reinterpret_cast<Work*>(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  return cudaGraphDestroy(reinterpret_cast<cudaGraph_t>(graphExec));
}
