// The CUDA runtime's device, memory and kernels, as far as the module calls them.
#include <cuda_runtime_api.h>

#include <cstring>
#include <map>
#include <optional>

#include "execution.h"
#include "memory.h"
#include "streams.h"

struct CUlib_st {
  std::string text;
  std::vector<const void*> kernels = {};
};

namespace {

using namespace ptx;

/// A kernel, which is decoded at its first launch.
struct Entry {
  std::string_view module;
  std::string name;
  std::optional<Kernel> kernel = {};
};

/// By the address of the host's stub, or else by its own.
std::map<const void*, std::shared_ptr<Entry>>& entries() {
  static auto* const all = new std::map<const void*, std::shared_ptr<Entry>>;
  return *all;
}

thread_local bool is_bound = false;

int current_context(void** context) {
  *context = is_bound ? &memory() : nullptr;
  return 0;
}

/// nvcc's wrapper of a fat binary, from fatbinary_section.h. Its data start with 8 bytes and a
/// size.
struct FatBinary {
  int magic, version;
  const uint64_t* data;
};

}  // namespace

Machine& ptx::machine() {
  static Machine settings;
  return settings;
}

// What the code that nvcc writes for the host calls.
// NOLINTBEGIN(readability-named-parameter)
extern "C" {
void** __cudaRegisterFatBinary(void* wrapper) {
  const uint64_t* data = static_cast<const FatBinary*>(wrapper)->data;
  const std::string_view bytes(reinterpret_cast<const char*>(data + 2), data[1]);
  const size_t start = bytes.find(".version ");
  if (start == std::string_view::npos) fault("a fat binary with no plain PTX");
  static auto* const modules = new std::map<void*, std::string_view>;
  return reinterpret_cast<void**>(&((*modules)[wrapper] = bytes.data() + start));
}

void __cudaRegisterFunction(void** module, const char* stub, char*, const char* name, int, uint3*,
                            uint3*, dim3*, dim3*, int*) {
  entries()[stub] =
      std::make_shared<Entry>(Entry{*reinterpret_cast<std::string_view*>(module), name});
}

void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int) {}
char __cudaInitModule(void**) { return 1; }

// Only <<< >>> would reach these, and the module launches through cudaLaunchKernel.
cudaError_t __cudaPopCallConfiguration(dim3*, dim3*, size_t*, void*) {
  fault("a launch by <<< >>>");
}
cudaError_t __cudaGetKernel(cudaKernel_t*, const void*) { fault("a launch by <<< >>>"); }
cudaError_t __cudaLaunchKernel(cudaKernel_t, dim3, dim3, void**, size_t, cudaStream_t) {
  fault("a launch by <<< >>>");
}
}
// NOLINTEND(readability-named-parameter)

cudaError_t cudaLaunchKernel(const void* func, dim3 gridDim, dim3 blockDim, void** args,
                             size_t sharedMem, cudaStream_t stream) {
  const auto found = entries().find(func);
  if (found == entries().end() || !is_bound) return cudaErrorInvalidDeviceFunction;
  const std::shared_ptr<Entry> entry = found->second;
  if (!entry->kernel) entry->kernel = parse_kernel(entry->module, entry->name);
  const Kernel& kernel = *entry->kernel;
  if (gridDim.x == 0 || blockDim.x == 0 || blockDim.x > 1024 || kernel.parameter_bytes > 4096 ||
      sharedMem > 0 || gridDim.y * gridDim.z * blockDim.y * blockDim.z != 1)
    return cudaErrorInvalidConfiguration;
  std::vector<char> parameters(kernel.parameter_bytes);
  for (const auto& [offset, bytes] : kernel.parameters)
    std::memcpy(&parameters[offset], *args++, bytes);
  return enqueue(
      stream,
      [=, weak = std::weak_ptr(entry), parameters = std::move(parameters)] {
        if (weak.expired()) fault("a kernel whose library was unloaded");
        run_kernel(*weak.lock()->kernel, gridDim.x, blockDim.x, parameters);
      },
      kernel.has_volatile_store);
}

cudaError_t cudaLibraryLoadData(cudaLibrary_t* library, const void* code,
                                cudaJitOption* /*jitOptions*/, void** /*jitOptionsValues*/,
                                unsigned /*numJitOptions*/, cudaLibraryOption* /*libraryOptions*/,
                                void** /*libraryOptionValues*/, unsigned /*numLibraryOptions*/) {
  ++counts().loaded_programs;
  *library = new CUlib_st{static_cast<const char*>(code)};
  return cudaSuccess;
}

cudaError_t cudaLibraryGetKernel(cudaKernel_t* pKernel, cudaLibrary_t library, const char* name) {
  const auto entry = std::make_shared<Entry>(Entry{library->text, name});
  entries()[entry.get()] = entry;
  library->kernels.push_back(entry.get());
  *pKernel = reinterpret_cast<cudaKernel_t>(entry.get());
  return cudaSuccess;
}

cudaError_t cudaLibraryUnload(cudaLibrary_t library) {
  for (const void* kernel : library->kernels) entries().erase(kernel);
  delete library;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  counts().allocated_bytes += static_cast<int64_t>(size);
  *devPtr = memory().allocate(size);
  return *devPtr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void* devPtr) {
  cudaDeviceSynchronize();
  if (devPtr && !memory().free(devPtr)) fault("cudaFree of what is no allocation");
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** pHost, size_t size, unsigned /*flags*/) {
  *pHost = memory().pin(size);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  is_bound = device == 0;
  return is_bound ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attr, int /*device*/) {
  *value = attr == cudaDevAttrComputeCapabilityMajor ? machine().architecture / 10
                                                     : machine().architecture % 10;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* /*symbol*/, void** funcPtr,
                                             unsigned /*cudaVersion*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*driverStatus*/) {
  *funcPtr = reinterpret_cast<void*>(current_context);
  return cudaSuccess;
}

cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorStreamCaptureInvalidated ? "the capture was invalidated"
                                                    : "a call broke the runtime's rules";
}
