#include "core/array.h"

#include <reel/internal/checks.h>

#include "core/gpu.h"
#include "kernels/loops.h"

namespace reel::detail {
namespace {

using AxisOrder = std::array<int, max_rank>;
constexpr AxisOrder row_major_axes{0, 1, 2, 3, 4, 5, 6, 7};
constexpr AxisOrder channels_last_axes{0, 2, 3, 1};

const AxisOrder& axes_for(Order order, int rank, int device) {
  return order == Order::image && rank == 4 && device < 0 ? channels_last_axes : row_major_axes;
}

/// Whether the strides are those of packing the axes in that order, outermost first.
bool is_packed(const Layout& x, const AxisOrder& axes) {
  int64_t stride = 1;
  for (int i = x.rank - 1; i >= 0; --i) {
    if (x.sizes[axes[i]] != 1 && x.strides[axes[i]] != stride) return x.numel == 0;
    stride *= x.sizes[axes[i]];
  }
  return true;
}

void pack(Layout& x, const int64_t* sizes, int rank, const AxisOrder& axes) {
  x.rank = static_cast<uint8_t>(rank);
  int64_t stride = 1;
  for (int i = rank - 1; i >= 0; --i) {
    x.sizes[axes[i]] = sizes[axes[i]];
    x.strides[axes[i]] = stride;
    stride *= sizes[axes[i]];
  }
  x.dense = true;
  x.contiguous = &axes == &row_major_axes || is_packed(x, row_major_axes);
}

}  // namespace

void* allocate_on_gpu(int device, int64_t bytes) {
  const GpuModule& module = gpu_module("allocate", {device});
  if (bytes == 0) return nullptr;
  void* memory = nullptr;
  check_gpu("allocate", module.allocate(device, static_cast<size_t>(bytes), &memory));
  gpu_counts[device].reach(gpu_counts[device].live_bytes += bytes);
  return memory;
}

void destroy(Array* array) noexcept {
  if (array->base) {
    if (array->base->refs.release()) destroy(array->base);
  } else if (array->device < 0) [[likely]] {
    count_cpu_bytes(-array->bytes);
  } else if (array->device == foreign_owner) {
    delete array->as<ForeignOwner>();
  } else if (array->bytes > 0) {
    loaded_gpu_module().deallocate(array->device, array->data, static_cast<size_t>(array->bytes));
    gpu_counts[array->device].live_bytes -= array->bytes;
  }
  return_block(array, array->size_class);
}

Tensor allocate(const char* op, const Shape& shape, DType dtype, int device, Order order) {
  if (device < cpu.index) fail(op, "there is no device ", device, "; use cpu or gpu()");
  Array* array = new_array(count_of(op, shape), dtype, device);
  pack(*array, shape.begin(), rank_of(shape), axes_for(order, rank_of(shape), device));
  return adopt(array);
}

Tensor allocate_like_strided(const Layout& model, DType dtype, int device) {
  bool repeats = false;  // then its strides say nothing of an order
  for (int axis = 0; axis < model.rank; ++axis) repeats |= model.strides[axis] == 0;
  Array* array = new_array(model.numel, dtype, device);
  pack(*array, model.sizes, model.rank, repeats ? row_major_axes : axes_by_stride(model));
  return adopt(array);
}

void classify(Layout& layout) {
  layout.numel = 1;
  for (int axis = 0; axis < layout.rank; ++axis) layout.numel *= layout.sizes[axis];
  layout.contiguous = is_packed(layout, row_major_axes);
  layout.dense =
      layout.contiguous || (layout.rank > 1 && is_packed(layout, axes_by_stride(layout)));
}

bool has_order(const Layout& x, Order order) {
  if (order == Order::image && x.rank == 4 && x.device < 0) return is_packed(x, channels_last_axes);
  return x.contiguous;
}

int64_t view_strides(const Layout& x, const ViewAttrs& map, Layout& view) {
  view.dtype = x.dtype;
  view.device = x.device;
  view.rank = static_cast<uint8_t>(map.to.size());
  std::memcpy(view.sizes, map.to.begin(), sizeof view.sizes);
  std::memset(view.strides, 0, sizeof view.strides);
  int64_t offset = 0;
  for (int axis = 0; axis < x.rank; ++axis) {
    offset += map.start[axis] * x.strides[axis];
    if (map.follows[axis] >= 0) view.strides[map.follows[axis]] += map.step[axis] * x.strides[axis];
  }
  classify(view);
  if (view.numel > 0) return offset * static_cast<int64_t>(size_of(x.dtype));
  // An empty view may have no memory at all, so nothing may step away from its address.
  std::memset(view.strides, 0, sizeof view.strides);
  return 0;
}

Tensor share_elements(const Tensor& x, const Layout& layout) {
  Array* source = Access::array(x);
  Array* view = new_header(layout);
  view->base = source->base ? source->base : source;
  view->base->refs.retain();
  return adopt(view);
}

bool reshaped_layout(const Layout& x, const Shape& shape, Layout& result) {
  result = x;
  pack(result, shape.begin(), rank_of(shape), row_major_axes);
  if (x.contiguous) return true;

  // Each new axis must lie within one run of evenly spaced elements.
  Loops<1> runs;
  for (int axis = 0; axis < x.rank; ++axis) runs.nest(x.sizes[axis], {x.strides[axis]});
  int64_t left = 1, stride = 1;
  for (int axis = result.rank - 1, run = runs.depth; axis >= 0; --axis) {
    const int64_t size = result.sizes[axis];
    if (left == 1 && size != 1) {
      left = runs.sizes[--run];
      stride = runs.strides[0][run];
    }
    if (left % size != 0) return false;
    result.strides[axis] = stride;
    left /= size;
    stride *= size;
  }
  classify(result);
  return true;
}

}  // namespace reel::detail
