// The part of the CUDA runtime that the module calls, as one device of 2 GiB in host memory.
#include <cuda_runtime_api.h>

#include <cstdlib>
#include <cstring>
#include <map>

#include "stream.h"

namespace {

constexpr size_t capacity = size_t{2} << 30;
size_t used = 0;
thread_local bool is_bound = false;

int current_context(void** context) {
  *context = is_bound ? &used : nullptr;
  return 0;
}

std::map<void*, size_t>& blocks() {
  static auto* const all = new std::map<void*, size_t>;
  return *all;
}

}  // namespace

cudaError_t cudaGetDeviceCount(int* count) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* /*symbol*/, void** funcPtr,
                                             unsigned /*cudaVersion*/, unsigned long long /*flags*/,
                                             cudaDriverEntryPointQueryResult* /*driverStatus*/) {
  *funcPtr = reinterpret_cast<void*>(current_context);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  if (size > capacity - used || posix_memalign(devPtr, 256, size) != 0)
    return cudaErrorMemoryAllocation;
  if (size < size_t{1} << 26)
    std::memset(*devPtr, 0xFF, size);  // NaN, for a kernel that reads too soon
  used += blocks()[*devPtr] = size;
  return cudaSuccess;
}

cudaError_t cudaFree(void* devPtr) {
  if (!blocks().contains(devPtr)) return cudaErrorInvalidValue;
  used -= blocks().extract(devPtr).mapped();
  std::free(devPtr);
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** pHost, size_t size, unsigned /*flags*/) {
  return cudaMalloc(pHost, size);
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  std::memcpy(dst, src, count);
  return cudaStreamSynchronize(stream);
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  std::memset(devPtr, value, count);
  return cudaStreamSynchronize(stream);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned /*flags*/) {
  *pStream = reinterpret_cast<cudaStream_t>(&used);
  return cudaSuccess;
}

// The default stream does not order with the module's own, so using it is an error.
// So is a wait during a capture, and here any copy.
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (capture) std::abort();
  return stream && is_bound ? cudaSuccess : cudaErrorInvalidValue;
}
cudaError_t cudaDeviceSynchronize() {
  return cudaStreamSynchronize(reinterpret_cast<cudaStream_t>(&used));
}
cudaError_t cudaSetDevice(int device) {
  is_bound = device == 0;
  return is_bound ? cudaSuccess : cudaErrorInvalidDevice;
}
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t /*error*/) { return "a call broke the runtime's rules"; }
