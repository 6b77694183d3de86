// Makes arrays: with fresh, uninitialized elements, or as views of others.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/internal/apply.h>
#include <reel/internal/blocks.h>

#include <cstring>
#include <memory>
#include <new>

#include "core/counters.h"

REEL_INTERNAL_BEGIN

namespace reel::detail {

/// The space before the elements in a CPU array's block. Tiny arrays fit into its end.
inline constexpr size_t header_bytes = 192;
inline constexpr int64_t inline_bytes = header_bytes - sizeof(Array);
static_assert(inline_bytes >= 8 && sizeof(Array) % 8 == 0);

/// Keeps another library's memory. It is the `data` of an array whose device is `foreign_owner`,
/// and only views of that array are ever tensors.
struct ForeignOwner {
  std::shared_ptr<void> owner;
  Device device;
  ~ForeignOwner();
};
inline constexpr int8_t foreign_owner = 127;

void* allocate_on_gpu(int device, int64_t bytes);

/// An array with everything set but its rank, sizes, strides and their two flags.
[[gnu::always_inline]] inline Array* new_array(int64_t numel, DType dtype, int device) {
  const int64_t bytes = numel * static_cast<int64_t>(size_of(dtype));
  const bool follows = device < 0 && bytes > inline_bytes;
  const size_t block_bytes = header_bytes + (follows ? addressable(bytes) : 0);
  const int size_class = size_class_of(block_bytes);
  auto* array = new (take_block(size_class, block_bytes)) Array;
  array->size_class = static_cast<int16_t>(size_class);
  array->base = nullptr;
  array->numel = numel;
  array->dtype = dtype;
  array->device = static_cast<int8_t>(device);
  array->bytes = bytes;
  if (device < 0) [[likely]] {
    array->data = reinterpret_cast<char*>(array) + (follows ? header_bytes : sizeof(Array));
    count_cpu_bytes(bytes);
    return array;
  }
  try {
    array->data = allocate_on_gpu(device, bytes);
  } catch (...) {
    return_block(array, size_class);
    throw;
  }
  return array;
}

/// An array that has that layout, and owns no elements.
inline Array* new_header(const Layout& layout) {
  constexpr int size_class = size_class_of(header_bytes);
  auto* array = new (take_block(size_class, header_bytes)) Array;
  static_cast<Layout&>(*array) = layout;
  array->size_class = size_class;
  array->bytes = 0;
  array->base = nullptr;
  return array;
}

inline Tensor adopt(Array* array) {
  Tensor tensor;
  Access::array(tensor) = array;
  return tensor;
}

inline Tensor allocate_scalar(DType dtype, int device = -1) {
  Array* array = new_array(1, dtype, device);
  array->rank = 0;
  array->contiguous = array->dense = true;
  return adopt(array);
}

/// Row-major, or with the order of images on that device.
Tensor allocate(const char* op, const Shape& shape, DType dtype, int device,
                Order order = Order::row_major);

Tensor allocate_like_strided(const Layout& model, DType dtype, int device);

/// Dense, with the sizes of `model` and its axes in the same order in memory.
inline Tensor allocate_like(const Layout& model, DType dtype, int device) {
  if (!model.dense && model.rank > 1) return allocate_like_strided(model, dtype, device);
  Array* array = new_array(model.numel, dtype, device);
  array->rank = model.rank;
  array->dense = true;
  array->contiguous = model.contiguous || model.rank == 1;
  std::memcpy(array->sizes, model.sizes, sizeof model.sizes);
  std::memcpy(array->strides, model.strides, sizeof model.strides);
  if (!model.dense) array->strides[0] = 1;
  return adopt(array);
}

/// Sets `numel`, `contiguous` and `dense` from the sizes and strides.
void classify(Layout& layout);

/// Sets all but the address of the part of `x` that a map names. Returns its offset in bytes.
int64_t view_strides(const Layout& x, const ViewAttrs& map, Layout& view);

/// The part of `x` that a map names.
inline Layout view_layout(const Layout& x, const ViewAttrs& map) {
  Layout view;
  view.data = x.as<char>() + view_strides(x, map, view);
  return view;
}

/// A tensor that shows elements of `x` through `layout`.
Tensor share_elements(const Tensor& x, const Layout& layout);

/// The layout that shows x's elements in `shape` without a copy, if there is one.
bool reshaped_layout(const Layout& x, const Shape& shape, Layout& result);

bool has_order(const Layout& x, Order order);
/// Whether it is images in the order that the CPU's convolutions leave, and not row-major too.
inline bool has_channels_last(const Layout& x) {
  return !x.contiguous && has_order(x, Order::image);
}

/// Whether a call may write over input i.
inline bool may_overwrite(const Call& call, size_t i) {
  const Array& array = layout_of(call.input(i));
  return (call.donated >> i & 1) && !array.base && array.refs.unique();
}

}  // namespace reel::detail

REEL_INTERNAL_END
