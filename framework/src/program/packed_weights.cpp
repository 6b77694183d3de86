#include "program/packed_weights.h"

#include <set>

#include "core/array.h"
#include "program/plan.h"

namespace reel::detail {

struct PackedWeights::Packed : host::Panels {
  Tensor source, room;
};

std::shared_ptr<const host::Panels> PackedWeights::panels_for(const Launch& launch,
                                                              const Tensor& source) {
  const Array& array = layout_of(source);
  const int64_t width = host::panel_width(array.dtype);
  const std::lock_guard lock(mutex_);
  if (latest_ && &layout_of(latest_->source) == &array && latest_->width == width) return latest_;
  latest_.reset();
  // Another library may write to its memory at any time. A convolution still needs the order.
  const bool is_foreign = array.base && array.base->device == foreign_owner;
  const std::optional<Layout> weights = host::packable_weights(launch);
  if (!weights || (is_foreign && launch.prim == Prim::matmul)) return nullptr;
  const int64_t columns = weights->sizes[0];
  const Tensor room =
      allocate("compile", {ceil_div(columns, width) * width, weights->numel / columns}, array.dtype,
               cpu.index);
  host::pack_panels(*weights, layout_of(room).data);
  auto packed =
      std::make_shared<const Packed>(Packed{{layout_of(room).data, width}, source.detach(), room});
  if (!is_foreign) latest_ = packed;
  return packed;
}

void choose_packed_weights(Plan& plan) {
  if (plan.first_lasting_input == SIZE_MAX) return;
  std::set<int> replaced;
  for (const Plan::Result& result : plan.results) replaced.insert(result.replaces.value_or(-1));
  std::vector<const Place*> originals(plan.buffers.size());  // of copies in another order
  for (PlanStep& step : plan.steps) {
    if (step.device() >= 0) continue;
    if (step.prim == Prim::convert && step.inputs[0].dtype == step.outputs[0].dtype &&
        same_place(step.outputs[0], plan.whole(step.outputs[0].buffer)) &&
        same_sizes(step.inputs[0], step.outputs[0]))
      originals[step.outputs[0].buffer] = step.inputs.data();
    if (step.prim != Prim::matmul && step.prim != Prim::conv) continue;
    Place weights = step.inputs[1];
    if (originals[weights.buffer] && same_place(weights, plan.whole(weights.buffer)))
      weights = *originals[weights.buffer];
    const Buffer& buffer = plan.buffers[weights.buffer];
    if (buffer.kind != Buffer::Kind::input ||
        static_cast<size_t>(buffer.input) < plan.first_lasting_input ||
        replaced.contains(buffer.input) || !host::packable_weights(launch_of(step)))
      continue;
    step.inputs[1] = weights;
    step.packs_weights = true;
  }
  drop_dead_steps(plan);
}

}  // namespace reel::detail
