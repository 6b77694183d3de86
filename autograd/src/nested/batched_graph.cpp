#include "nested/batched_graph.h"

#include <reel/detail/thread_state.h>
#include <reel/internal/checks.h>
#include <reel/internal/subtape.h>
#include <reel/ops.h>

#include "rules/batching.h"
#include "tape/rule.h"

namespace reel::detail {
namespace {

Tensors empty_outputs(const Graph& graph, const Graph::Op& op) {
  Tensors outputs;
  for (const size_t output : op.outputs) {
    const Layout& sample = *graph.values[output].layout;
    outputs.push_back(
        zeros(sub_shape({0}, 0, 1, shape_of(sample)), sample.dtype, Device{sample.device}));
    if (modes.taping && is_floating(sample.dtype)) outputs.back() = fresh_root(outputs.back());
  }
  return outputs;
}

}  // namespace

Tensors apply_to_batch(const Graph& graph, const Graph::Op& op, Tensors& operands,
                       const Dependence& mapped, const Chunk& chunk) {
  if (chunk.size == 0 && mapped[op.outputs[0]] && !scan_of(op)) return empty_outputs(graph, op);
  Tensors outputs;
  if (op.callee) {
    Dependence marks;
    for (const Graph::Use& use : op.inputs) marks.push_back(mapped[use.value]);
    outputs = nested_op_of(op).apply_batched(std::move(operands), marks, chunk);
  } else if (!mapped[op.outputs[0]] || chunk.size) {
    Outputs made =
        mapped[op.outputs[0]]
            ? rule_for(op.prim).batch({graph, mapped, op, operands, *chunk.size, chunk.first})
            : apply_op(op, operands);
    std::move(made.begin(), made.begin() + std::ssize(op.outputs), std::back_inserter(outputs));
  }
  outputs.resize(op.outputs.size());
  return outputs;
}

Tensors interpret_batched(const Graph& graph, const Tensors& inputs,
                          std::span<const Graph::Result> results, const Dependence& mapped,
                          const Chunk& chunk) {
  const auto run_callee = [&](const Graph::Op& op, Tensors& operands) {
    return apply_to_batch(graph, op, operands, mapped, chunk);
  };
  const auto run_op = [&](const Graph::Op& op, Tensors& operands) {
    Outputs outputs;
    std::ranges::move(run_callee(op, operands), outputs.begin());
    return outputs;
  };
  return interpret(graph, inputs, results, run_op, run_callee);
}

Tensor repeated(const Tensor& shared, const Chunk& chunk) {
  return chunk.size ? expand(shared, sub_shape({*chunk.size}, 0, 1, shared.shape())) : Tensor();
}

Tensor where_samples(const Tensor& condition, const Tensor& a, const Tensor& b) {
  Shape shape = condition.shape();
  for (int axis = 1; !condition.is_scalar() && axis < a.ndim(); ++axis) shape.push_back(1);
  return where(reshape(condition.to(a.device()), shape), a, b);
}

Tensors with_idle_samples_replaced(Tensors operands, const Dependence& mapped, const Tensor& runs) {
  const Tensor first = reshape(argmax(runs.to(i32)), {1});
  for (size_t k = 0; k < operands.size(); ++k) {
    Tensor& batch = operands[k];
    if (mapped[k])
      batch = where_samples(runs, batch, index_select(batch, 0, first.to(batch.device())));
  }
  return operands;
}

}  // namespace reel::detail
