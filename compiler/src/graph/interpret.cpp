#include <reel/detail/pooled_list.h>
#include <reel/detail/thread_state.h>
#include <reel/internal/graph.h>
#include <reel/internal/observer.h>
#include <reel/internal/pending.h>

#include <algorithm>
#include <cassert>
#include <ranges>

namespace reel::detail {
namespace {

/// What the results ask of a value.
struct Demand {
  size_t uses = 0;
  bool is_taped = false;
};

bool must_run(const Graph::Op& op, const std::vector<Demand>& demands) {
  return checks_values(op) ||
         std::ranges::any_of(op.outputs, [&](size_t output) { return demands[output].uses > 0; });
}

bool is_taped(const Graph::Op& op, const std::vector<Demand>& demands) {
  return std::ranges::any_of(op.outputs, [&](size_t output) { return demands[output].is_taped; });
}

std::vector<Demand> demands_of(const Graph& graph, std::span<const Graph::Result> results) {
  std::vector<Demand> demands(graph.values.size());
  const auto add = [&](const Graph::Use& use, bool is_taped) {
    ++demands[use.value].uses;
    demands[use.value].is_taped |= is_taped && use.is_taped && !use.entry;
  };
  for (const Graph::Result& result : results) {
    if (result.use) add(*result.use, true);
  }
  for (const Graph::Op& op : graph.ops | std::views::reverse) {
    if (!must_run(op, demands)) continue;
    for (const Graph::Use& input : op.inputs) add(input, is_taped(op, demands));
  }
  return demands;
}

}  // namespace

Outputs apply_op(const Graph::Op& op, Tensors& operands) {
  PooledList<const Tensor*> inputs(operands.size());
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = &operands[i];
  Outputs outputs;
  apply({op.prim, op.attributes, inputs, all_donated}, outputs.data());
  return outputs;
}

Tensors apply_callee(const Graph::Op& op, Tensors& operands) {
  return op.callee->apply(std::move(operands));
}

Tensors evaluate_unobserved(const Callee& callee, Tensors operands) {
  const Unobserved unobserved;
  const Scoped untaped(modes.taping, false);
  for (Tensor& operand : operands) {
    if (operand.defined()) force(operand);
    operand = Access::share(Access::array(operand), nullptr);
  }
  return callee.evaluate(operands);
}

Tensors interpret(const Graph& graph, Arguments arguments, std::span<const Graph::Result> results,
                  const OpRule& rule, const CalleeRule& callee_rule) {
  const std::span<const Tensor> inputs = arguments.inputs;
  const Tensors& entries = arguments.entries ? *arguments.entries : graph.entries;
  assert(!flaw_of(graph) && inputs.size() == graph.inputs.size());
  std::vector<Demand> demands = demands_of(graph, results);
  Tensors values(graph.values.size());
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (graph.inputs[k]) values[*graph.inputs[k]] = inputs[k];
  }
  // The last use takes the value away, so that its op can reuse the memory.
  const auto take = [&](const Graph::Use& use) {
    Tensor value = graph.values[use.value].constant;
    if (!value.defined()) {
      value =
          --demands[use.value].uses == 0 ? std::move(values[use.value]) : Tensor(values[use.value]);
    }
    if (use.entry) return Access::share(Access::array(value), Access::node(entries[*use.entry]));
    if (use.is_taped || !value.requires_grad()) return value;
    return value.detach();
  };
  Tensors operands;
  for (const Graph::Op& op : graph.ops) {
    if (!must_run(op, demands)) continue;
    std::ranges::transform(op.inputs, std::back_inserter(operands), take);
    const Scoped taping(modes.taping, is_taped(op, demands));
    const auto keep = [&](auto outputs) {
      operands.clear();
      for (size_t k = 0; k < op.outputs.size(); ++k) {
        if (demands[op.outputs[k]].uses > 0) values[op.outputs[k]] = std::move(outputs[k]);
      }
    };
    op.callee ? keep(callee_rule(op, operands)) : keep(rule(op, operands));
  }
  Tensors tensors;
  for (const Graph::Result& result : results)
    tensors.push_back(result.use ? take(*result.use) : Tensor());
  return tensors;
}

}  // namespace reel::detail
