// Elements that enter or leave reel as raw memory: what the interop headers rest on.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <memory>

REEL_API_BEGIN

namespace reel::detail {

/// A row-major CPU tensor whose elements the caller is about to write.
Tensor uninitialized(const char* op, const Shape& shape, DType dtype);

/// Where the elements lie, once the device has computed them. They stay as they are for as long as
/// any copy of the tensor lives.
const Layout& exposed_layout(const char* op, const Tensor& tensor);

/// A row-major copy on the same device and off the tape, which shares its elements with nothing.
Tensor packed_copy(const char* op, const Tensor& tensor);

/// Whether a write to one of its elements would be seen nowhere else.
bool owns_alone(const Tensor& tensor);

/// Waits for all work on a GPU, since another library's kernels may still use memory that it has
/// given back. A fault of theirs is left for the next read.
void await_all_streams(Device device);

/// Memory of another library.
struct ForeignMemory {
  const void* first;  // the element at index 0, 0, ...
  DType dtype;
  Device device;
  std::span<const int64_t> sizes;
  const int64_t* strides;  // in elements; null for row-major
};

Tensor copy_foreign(const char* op, const ForeignMemory& memory);
/// Keeps `owner` for as long as the memory is in use, and never writes to the memory.
Tensor share_foreign(const char* op, const ForeignMemory& memory, std::shared_ptr<void> owner);

}  // namespace reel::detail

REEL_API_END
