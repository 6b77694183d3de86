// Which values of a loop depend on some of its operands, in any iteration.
#include <ranges>

#include "scan/loop.h"

namespace reel::detail {

bool Loop::takes_mark(const Dependence& operands, DependenceRule rule) const {
  return has_any(LoopDependence(*this, operands, rule).values);
}

Dependence Loop::marked_outputs(const Dependence& operands, DependenceRule rule,
                                size_t /*count*/) const {
  return LoopDependence(*this, operands, rule).outputs;
}

Dependence Loop::operands_behind(Dependence outputs, size_t count) const {
  Dependence values(body.values.size()), inputs(count);
  const auto reach = [&](const Graph::Use& use, bool is_reached) {
    if (is_reached && use.is_taped) values[use.value] = true;
  };
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    for (size_t k = 0; k < outputs.size(); ++k) reach(*body.results[k].use, outputs[k]);
    for (const Graph::Op& op : body.ops | std::views::reverse) {
      Dependence reached;
      for (const size_t output : op.outputs) reached.push_back(values[output]);
      reached = op.callee ? nested_op_of(op).operands_behind(reached, op.inputs.size())
                          : Dependence(op.inputs.size(), reached[0]);
      for (size_t k = 0; k < reached.size(); ++k) reach(op.inputs[k], reached[k]);
    }
    for (size_t k = 0; k < inputs.size(); ++k) {
      inputs[k] = values[*body.inputs[k]] || (k < shape.carry_count && outputs[k]);
      if (k < shape.carry_count && inputs[k] && !outputs[k]) outputs[k] = has_grown = true;
    }
  }
  return inputs;
}

LoopDependence::LoopDependence(const Loop& loop, Dependence operands, DependenceRule rule)
    : inputs(std::move(operands)) {
  const std::vector<Graph::Result>& results = loop.body.results;
  for (bool has_grown = true; std::exchange(has_grown, false);) {
    values = dependence_in(loop.body, inputs, rule, loop.epoch);
    const bool marks_end = loop.is_while() && !rule.follows_tape && inputs[goes_on_carry];
    for (size_t k = 0; k < loop.shape.carry_count; ++k) {
      if (inputs[k]) continue;
      if (has_mark(values, *results[k].use, rule) || (marks_end && !loop.generators[k]))
        inputs[k] = has_grown = true;
    }
  }
  for (size_t k = 0; k < results.size(); ++k)
    outputs.push_back(k < loop.shape.carry_count ? inputs[k]
                                                 : has_mark(values, *results[k].use, rule));
}

}  // namespace reel::detail
