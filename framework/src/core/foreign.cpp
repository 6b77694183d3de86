#include <reel/detail/foreign.h>
#include <reel/internal/checks.h>
#include <reel/internal/observer.h>
#include <reel/internal/pending.h>

#include "core/evaluate.h"
#include "core/gpu.h"

namespace reel::detail {
namespace {

Shape shape_of(const ForeignMemory& memory) {
  return std::vector(memory.sizes.begin(), memory.sizes.end());
}

/// Bools are read as bytes, since other libraries let any byte but 0 stand for true.
Layout checked_layout(const char* op, const ForeignMemory& memory) {
  const size_t rank = memory.sizes.size();
  if (rank > max_rank) fail(op, "a tensor has at most ", max_rank, " axes, got ", rank);
  const int64_t count = count_of(op, shape_of(memory));
  if (count > 0 && !memory.first) fail(op, "the address of the elements is null");
  if (count > 0 && reinterpret_cast<uintptr_t>(memory.first) % size_of(memory.dtype) != 0)
    fail(op, "the address of the elements is not aligned for ", memory.dtype);
  if (memory.device.is_gpu()) gpu_module(op, memory.device);

  Layout layout{const_cast<void*>(memory.first), count, memory.dtype == boolean ? u8 : memory.dtype,
                static_cast<int8_t>(memory.device.index), static_cast<uint8_t>(rank)};
  int64_t packed = 1;
  for (int axis = layout.rank - 1; axis >= 0; --axis) {
    layout.sizes[axis] = memory.sizes[axis];
    const bool is_stepped = count > 0 && layout.sizes[axis] > 1;
    layout.strides[axis] = is_stepped && memory.strides ? memory.strides[axis] : packed;
    packed *= layout.sizes[axis];
  }
  classify(layout);
  return layout;
}

}  // namespace

Tensor uninitialized(const char* op, const Shape& shape, DType dtype) {
  return allocate(op, shape, dtype, cpu.index);
}

const Layout& exposed_layout(const char* op, const Tensor& tensor) {
  const Layout& layout = layout_of(op, tensor);
  Observer::notify(&Observer::on_host_read, op, tensor);
  force(tensor);
  synchronize(tensor.device());
  return layout;
}

Tensor packed_copy(const char* op, const Tensor& tensor) {
  const Layout& source = exposed_layout(op, tensor);
  Tensor copy = allocate(op, tensor.shape(), source.dtype, source.device);
  if (source.numel > 0) copy_elements(layout_of(copy), source);
  return copy;
}

bool owns_alone(const Tensor& tensor) {
  const Array& array = force(tensor);
  const Array* base = array.base;
  return array.refs.unique() && array.dense &&
         (!base || (base->refs.unique() && base->device != foreign_owner));
}

Tensor copy_foreign(const char* op, const ForeignMemory& memory) {
  const Layout source = checked_layout(op, memory);
  const Tensor copy = allocate(op, shape_of(memory), source.dtype, source.device);
  if (source.numel > 0) copy_elements(layout_of(copy), source);
  synchronize(memory.device);  // the caller may free its memory next
  return copy.to(memory.dtype);
}

Tensor share_foreign(const char* op, const ForeignMemory& memory, std::shared_ptr<void> owner) {
  const Layout layout = checked_layout(op, memory);
  if (memory.dtype == boolean || layout.numel == 0) return copy_foreign(op, memory);
  const Tensor holder = adopt(new_array(0, u8, cpu.index));
  Access::array(holder)->data = new ForeignOwner{std::move(owner), memory.device};
  Access::array(holder)->device = foreign_owner;
  return share_elements(holder, layout);  // a view is never written over
}

void await_all_streams(Device device) {
  if (device.is_gpu()) loaded_gpu_module().drain(device.index);
}

ForeignOwner::~ForeignOwner() { await_all_streams(device); }  // reel's kernels may still read it

}  // namespace reel::detail
