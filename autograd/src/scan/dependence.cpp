// Which values of a graph depend on some of its inputs.
#include <algorithm>
#include <ranges>

#include "scan/loop.h"

namespace reel::detail {
namespace {

bool has_mark(const Dependence& values, const Graph::Use& use, DependenceRule rule) {
  return values[use.value] && (use.is_taped || !rule.follows_tape);
}

}  // namespace

Dependence dependence_in(const Graph& graph, const Dependence& inputs, DependenceRule rule,
                         uint64_t epoch) {
  Dependence values(graph.values.size());
  for (size_t k = 0; k < inputs.size(); ++k) {
    if (graph.inputs[k]) values[*graph.inputs[k]] = inputs[k];
  }
  const bool marks_draws = rule.draws_from && epoch >= *rule.draws_from;
  for (const Graph::Op& op : graph.ops) {
    Dependence operands;
    for (const Graph::Use& use : op.inputs) operands.push_back(has_mark(values, use, rule));
    const bool is_marked =
        std::ranges::count(operands, true) > 0 || (marks_draws && op.prim == Prim::random);
    const Dependence outputs = op.scan
                                   ? LoopDependence(loop_of(op), std::move(operands), rule).outputs
                                   : Dependence(op.outputs.size(), is_marked);
    for (size_t k = 0; k < outputs.size(); ++k) values[op.outputs[k]] = outputs[k];
  }
  return values;
}

Dependence inputs_behind(const Loop& loop, Dependence outputs) {
  const Graph& body = loop.body;
  Dependence values(body.values.size()), inputs(body.inputs.size());
  const auto reach = [&](const Graph::Use& use, bool is_reached) {
    if (is_reached && use.is_taped) values[use.value] = true;
  };
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    for (size_t k = 0; k < outputs.size(); ++k) reach(*body.results[k].use, outputs[k]);
    for (const Graph::Op& op : body.ops | std::views::reverse) {
      Dependence reached;
      for (const size_t output : op.outputs) reached.push_back(values[output]);
      reached =
          op.scan ? inputs_behind(loop_of(op), reached) : Dependence(op.inputs.size(), reached[0]);
      for (size_t k = 0; k < reached.size(); ++k) reach(op.inputs[k], reached[k]);
    }
    for (size_t k = 0; k < inputs.size(); ++k) {
      inputs[k] = values[*body.inputs[k]] || (k < loop.shape.carry_count && outputs[k]);
      if (k < loop.shape.carry_count && inputs[k] && !outputs[k]) outputs[k] = has_grown = true;
    }
  }
  return inputs;
}

LoopDependence::LoopDependence(const Loop& loop, Dependence operands, DependenceRule rule)
    : inputs(std::move(operands)) {
  const std::vector<Graph::Result>& results = loop.body.results;
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    values = dependence_in(loop.body, inputs, rule, loop.epoch);
    for (size_t k = 0; k < loop.shape.carry_count; ++k) {
      if (!inputs[k] && has_mark(values, *results[k].use, rule)) inputs[k] = has_grown = true;
    }
  }
  for (size_t k = 0; k < results.size(); ++k)
    outputs.push_back(k < loop.shape.carry_count ? inputs[k]
                                                 : has_mark(values, *results[k].use, rule));
}

}  // namespace reel::detail
