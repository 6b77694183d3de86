// Finds the products whose weights stay the same from call to call, and those that gain from bf16.
//
// In `matmul(x, w)` under NoGrad, w is such an input. The program then keeps a copy of w in the
// order that the kernel reads, and makes that again only when w has changed.
#include <set>

#include "cpu/kernels.h"
#include "kernels/gpu_teams.h"
#include "plan/plan.h"

namespace reel::detail::compiler {

namespace {

/// cuBLASLt rounds the factors of a single large product.
bool gains_on_gpu(const PlanStep& step) {
  if (step.prim != Prim::matmul || step.outputs[0].dtype != f32) return false;
  const Matrices s(launch_of(step));
  return s.batch.count() == 1 && !ProductTeams(s, step.outputs[0].numel).is_small;
}

}  // namespace

void choose_packed_weights(Plan& plan) {
  if (plan.first_lasting_input == SIZE_MAX) return;
  std::set<int> replaced;
  for (const Plan::Result& result : plan.results) replaced.insert(result.replaces.value_or(-1));
  std::vector<const BufferView*> originals(plan.buffers.size());  // of copies in another order
  for (PlanStep& step : plan.steps) {
    if (step.device() >= 0) continue;
    if (step.kind == PlanStep::Kind::copy && step.inputs[0].dtype == step.outputs[0].dtype &&
        same_view(step.outputs[0], plan.whole(step.outputs[0].buffer)) &&
        same_sizes(step.inputs[0], step.outputs[0]))
      originals[step.outputs[0].buffer] = step.inputs.data();
    if (step.prim != Prim::matmul && step.prim != Prim::conv) continue;
    BufferView weights = step.inputs[1];
    if (originals[weights.buffer] && same_view(weights, plan.whole(weights.buffer)))
      weights = *originals[weights.buffer];
    const Buffer& buffer = plan.buffers[weights.buffer];
    if (buffer.kind != Buffer::Kind::input ||
        static_cast<size_t>(*buffer.input) < plan.first_lasting_input ||
        replaced.contains(*buffer.input) || !host::is_worth_packing(launch_of(step)))
      continue;
    step.inputs[1] = weights;
    step.packs_weights = true;
  }
  drop_dead_steps(plan);
}

void choose_rounded_products(Plan& plan) {
  for (PlanStep& step : plan.steps) {
    step.rounds_to_bf16 =
        plan.rounds_to_bf16 && step.kind == PlanStep::Kind::kernel && step.prim != Prim::cat &&
        (step.device() < 0 ? host::gains_from_bf16(launch_of(step), step.packs_weights)
                           : gains_on_gpu(step));
  }
}

}  // namespace reel::detail::compiler
