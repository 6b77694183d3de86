#include "run/packed_weights.h"

#include "core/array.h"
#include "kernels/loops.h"

namespace reel::detail::compiler {

struct PackedWeights::Packed : host::Panels {
  Tensor source, room;
};

std::shared_ptr<const host::Panels> PackedWeights::panels_for(const Launch& launch,
                                                              const Tensor& source) {
  const Array& array = layout_of(source);
  const host::Packing packing = host::packing_for(launch);
  const std::lock_guard lock(mutex_);
  if (latest_ && &layout_of(latest_->source) == &array && latest_->packing == packing)
    return latest_;
  latest_.reset();
  // Another library may write to its memory at any time. A convolution still needs the order.
  const bool is_foreign = array.base && array.base->device == foreign_owner;
  if (is_foreign && launch.prim == Prim::matmul) return nullptr;
  const Tensor room =
      allocate("compile", {host::packed_elements(launch, packing)}, array.dtype, cpu.index);
  host::pack_weights(launch, packing, layout_of(room).data);
  auto packed = std::make_shared<const Packed>(
      Packed{{layout_of(room).data, packing}, source.detach(), room});
  if (!is_foreign) latest_ = packed;
  return packed;
}

}  // namespace reel::detail::compiler
