// To and from DLPack 1.x, on the CPU and on CUDA devices. Opt-in: the program finds DLPack's header
// itself. Gradients do not cross.
#pragma once

#include <dlpack/dlpack.h>
#include <reel/detail/fail.h>
#include <reel/detail/foreign.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#if !defined(DLPACK_MAJOR_VERSION) || DLPACK_MAJOR_VERSION != 1
#error "<reel/dlpack.h> needs DLPack 1.x, which has bool and the read-only flag"
#endif

namespace reel {
namespace detail {

inline DLDataType dlpack_type(DType dtype) {
  const DLDataTypeCode code = is_floating(dtype) ? kDLFloat
                              : dtype == boolean ? kDLBool
                              : dtype == u8      ? kDLUInt
                                                 : kDLInt;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

inline ForeignMemory memory_of(const DLTensor& x) {
  const char* op = "from_dlpack";
  const DLDeviceType place = x.device.device_type;
  if (place != kDLCPU && place != kDLCUDAHost && place != kDLCUDA)
    fail(op, "needs memory of the CPU or of CUDA, got device type ", static_cast<int>(place));
  if (x.ndim < 0 || (x.ndim > 0 && !x.shape)) fail(op, "the tensor has no valid shape");
  for (const DType dtype : {boolean, u8, i32, i64, f32, f64}) {
    const DLDataType type = dlpack_type(dtype);
    if (x.dtype.code != type.code || x.dtype.bits != type.bits || x.dtype.lanes != 1) continue;
    return {x.data ? static_cast<const char*>(x.data) + x.byte_offset : nullptr,
            dtype,
            place == kDLCUDA ? gpu(x.device.device_id) : cpu,
            {x.shape, static_cast<size_t>(x.ndim)},
            x.strides};
  }
  fail(op, "needs bool, u8, i32, i64, f32 or f64, got type code ", x.dtype.code, " with ",
       x.dtype.bits, " bits and ", x.dtype.lanes, " lanes; convert it first");
}

inline bool steps_backwards(const Layout& x) {
  for (int axis = 0; axis < x.rank; ++axis) {
    if (x.numel > 0 && x.sizes[axis] > 1 && x.strides[axis] < 0) return true;
  }
  return false;
}

}  // namespace detail

/// How `to_dlpack` treats the elements.
struct ToDLPackOptions {
  /// The receiver gets a row-major copy of its own, even where it could have the elements.
  bool copy = false;
  /// The receiver will not write, so it may see elements that other tensors share. They are marked
  /// read-only, but PyTorch ignores that mark.
  bool lend = false;
};

/// Hands the elements over, until the receiver calls the deleter, once, on any thread. It copies
/// them unless nothing else shares them, as after `to_dlpack(std::move(x))`. A view with a negative
/// stride, such as `flip(x)`, is always copied, as it would abort PyTorch. On a GPU it first waits
/// for the elements, so any stream may read them, and the deleter waits for all streams.
[[nodiscard]] inline DLManagedTensorVersioned* to_dlpack(Tensor tensor,
                                                         ToDLPackOptions options = {}) {
  const char* op = "to_dlpack";
  struct Export {
    DLManagedTensorVersioned managed;
    Tensor owner;
    detail::Layout layout;
  };
  detail::Layout layout = detail::exposed_layout(op, tensor);
  tensor = tensor.detach();
  const bool copies = options.copy || detail::steps_backwards(layout) ||
                      !(options.lend || detail::owns_alone(tensor));
  if (copies) tensor = detail::packed_copy(op, tensor);
  layout = detail::exposed_layout(op, tensor);
  // An axis that is never stepped along may still have a negative stride.
  for (int axis = 0; axis < layout.rank; ++axis)
    layout.strides[axis] = std::abs(layout.strides[axis]);
  auto* made = new Export{{}, std::move(tensor), layout};
  detail::Layout& x = made->layout;
  made->managed = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = made,
      .deleter =
          [](DLManagedTensorVersioned* self) {
            const std::unique_ptr<Export> lent(static_cast<Export*>(self->manager_ctx));
            detail::await_all_streams(lent->owner.device());
          },
      .flags = copies                            ? DLPACK_FLAG_BITMASK_IS_COPIED
               : detail::owns_alone(made->owner) ? 0
                                                 : DLPACK_FLAG_BITMASK_READ_ONLY,
      .dl_tensor = {x.numel > 0 ? x.data : nullptr,
                    {x.device < 0 ? kDLCPU : kDLCUDA, std::max<int32_t>(x.device, 0)},
                    x.rank,
                    detail::dlpack_type(x.dtype),
                    x.sizes,
                    x.strides,
                    0}};
  return &made->managed;
}

/// A copy on the same device. On a GPU, the work that writes the elements must have ended.
[[nodiscard]] inline Tensor from_dlpack(const DLTensor& source) {
  return detail::copy_foreign("from_dlpack", detail::memory_of(source));
}

/// How `from_dlpack` treats the memory.
struct DLPackOptions {
  /// The caller gives the memory up: nobody will write to it again, so no copy is needed.
  bool give_up = false;
};

/// Takes over `source` and calls its deleter once, even if it throws. The result is a copy, unless
/// the memory is given up or is marked as a copy already. reel never writes to it.
[[nodiscard]] inline Tensor from_dlpack(DLManagedTensorVersioned* source,
                                        DLPackOptions options = {}) {
  const char* op = "from_dlpack";
  if (!source) detail::fail(op, "the pointer is null");
  std::shared_ptr<void> owner(source, [](DLManagedTensorVersioned* self) {
    if (self->deleter) self->deleter(self);
  });
  if (source->version.major != DLPACK_MAJOR_VERSION)
    detail::fail(op, "needs major version 1, got ", source->version.major);
  if (!options.give_up && !(source->flags & DLPACK_FLAG_BITMASK_IS_COPIED))
    return from_dlpack(source->dl_tensor);
  return detail::share_foreign(op, detail::memory_of(source->dl_tensor), std::move(owner));
}

}  // namespace reel
