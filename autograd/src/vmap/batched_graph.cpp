#include "vmap/batched_graph.h"

#include <reel/detail/thread_state.h>
#include <reel/internal/checks.h>
#include <reel/internal/subtape.h>
#include <reel/ops.h>

#include <algorithm>

#include "rules/batching.h"
#include "tape/rule.h"

namespace reel::detail {
namespace {

Outputs empty_outputs(const Batch& batch) {
  Outputs outputs;
  for (size_t k = 0; k < batch.op.outputs.size(); ++k) {
    const Layout& sample = *batch.graph.values[batch.op.outputs[k]].layout;
    outputs[k] = zeros(batch.shape_for(shape_of(sample)), sample.dtype, Device{sample.device});
  }
  if (modes.taping) outputs[0] = fresh_root(outputs[0]);
  return outputs;
}

Tensor repeated(const Tensor& shared, const Chunk& chunk) {
  return chunk.size ? expand(shared, sub_shape({*chunk.size}, 0, 1, shared.shape())) : Tensor();
}

}  // namespace

Tensors interpret_batched(const Graph& graph, const Tensors& inputs,
                          std::span<const Graph::Result> results, const Dependence& mapped,
                          const Chunk& chunk) {
  const auto run_op = [&](const Graph::Op& op, Tensors& operands) {
    if (!mapped[op.outputs[0]]) return apply_op(op, operands);
    if (!chunk.size) return Outputs();
    const Batch batch{graph, mapped, op, operands, *chunk.size, chunk.first};
    return batch.size > 0 ? rule_for(op.prim).batch(batch) : empty_outputs(batch);
  };
  const auto run_scan = [&](const Graph::Op& op, Tensors& operands) {
    Dependence marks;
    for (const Graph::Use& use : op.inputs) marks.push_back(mapped[use.value]);
    return apply_batched(loop_of(op), std::move(operands), marks, chunk);
  };
  return interpret(graph, inputs, results, run_op, run_scan);
}

// The batch goes inside: each iteration takes one row of all samples.
Tensors apply_batched(const Loop& loop, Tensors operands, const Dependence& mapped,
                      const Chunk& chunk) {
  const LoopDependence marks(loop, mapped, chunk.dependence_rule());
  if (std::ranges::count(marks.values, true) == 0) return loop.apply(std::move(operands));
  const size_t carry_count = loop.shape.carry_count;
  if (!chunk.size && std::ranges::count(marks.outputs, false) == 0)
    return Tensors(marks.outputs.size());
  for (size_t k = 0; k < operands.size(); ++k) {
    if (!marks.inputs[k]) continue;
    if (!mapped[k] || !chunk.size) {
      operands[k] = repeated(operands[k], chunk);
    } else if (k >= carry_count && k < loop.first_shared()) {
      operands[k] = with_axis_moved(operands[k], 0, 1);
    }
  }
  Tensors outputs = loop.rerun(operands, [&](const Tensors& inputs) {
    Tensors results = interpret_batched(loop.body, inputs, loop.body.results, marks.values, chunk);
    for (size_t k = 0; k < carry_count; ++k) {
      if (marks.outputs[k] && !marks.values[loop.body.results[k].use->value])
        results[k] = repeated(results[k], chunk);
    }
    return results;
  });
  for (size_t k = carry_count; chunk.size && k < outputs.size(); ++k) {
    if (marks.outputs[k]) outputs[k] = with_axis_moved(outputs[k], 1, 0);
  }
  return outputs;
}

}  // namespace reel::detail
