// Which values of a graph depend on some of its inputs.
#include <ranges>

#include "nested/nested_op.h"

namespace reel::detail {

Dependence dependence_in(const Graph& graph, const Dependence& inputs, DependenceRule rule,
                         uint64_t epoch) {
  Dependence values(graph.values.size());
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (graph.inputs[k]) values[*graph.inputs[k]] = inputs[k];
  }
  for (const Graph::Op& op : graph.ops) {
    Dependence operands;
    for (const Graph::Use& use : op.inputs) operands.push_back(has_mark(values, use, rule));
    const bool is_marked =
        has_any(operands) || (op.prim == Prim::random && rule.marks_draws_of(epoch));
    const Dependence outputs =
        op.callee ? nested_op_of(op).marked_outputs(operands, rule, op.outputs.size())
                  : Dependence(op.outputs.size(), is_marked);
    for (size_t k = 0; k < outputs.size(); ++k) values[op.outputs[k]] = outputs[k];
  }
  return values;
}

Dependence generators_of(const Graph& graph) {
  Dependence values(graph.values.size()), inputs;
  for (const Graph::Op& op : graph.ops | std::views::reverse) {
    const Dependence states =
        op.callee ? nested_op_of(op).generators
                  : Dependence(op.inputs.size(), op.prim == Prim::random || values[op.outputs[0]]);
    for (size_t k = 0; k < states.size(); ++k) {
      if (states[k]) values[op.inputs[k].value] = true;
    }
  }
  for (const std::optional<size_t>& input : graph.inputs) inputs.push_back(input && values[*input]);
  return inputs;
}

}  // namespace reel::detail
