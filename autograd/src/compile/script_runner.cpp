#include "compile/script_runner.h"

namespace reel::detail::replay {

void ScriptRunner::prepare(const Member& member, const Values& values, size_t segment) {
  if (member.family != family_) {
    frame_.reset();
    family_ = member.family;
    next_segment_ = 0;
  }
  if (!frame_) frame_ = borrow_frame(*family_->program);
  inputs_.resize(family_->input_count);
  const Graph& graph = member.script->graph;
  for (size_t k = 0; k < graph.inputs.size(); ++k)
    inputs_[member.positions[k]] = &values[*graph.inputs[k]];
  // The function has taken this path, even where the program's rounding would turn a comparison.
  for (; next_segment_ < segment; ++next_segment_)
    run_to_guard(*frame_, member.segments[next_segment_], inputs_.data());
}

bool ScriptRunner::outcome_at(const Member& member, const Values& values, size_t segment) {
  prepare(member, values, segment);
  const bool outcome = run_to_guard(*frame_, member.segments[segment], inputs_.data());
  next_segment_ = segment + 1;
  return outcome;
}

bool ScriptRunner::lend_cells(const Member& member, Values& values,
                              const Transaction::WriteList& writes, const CellSection& section) {
  const Script& script = *member.script;
  bool are_all_lent = true;
  for (size_t k = script.result_count; const Transaction::Write& write : writes) {
    const std::optional<size_t> input = script.graph.results[k++].replaces;
    if (!input) continue;
    Tensor& value = values[*script.graph.inputs[*input]];
    if (write.cell.mutex() || !section.owns(write.cell) ||
        Access::array(write.cell.committed()) != Access::array(value)) {
      are_all_lent = false;
      continue;
    }
    inputs_[member.positions[*input]] = &write.cell.committed();
    value = {};
  }
  return are_all_lent;
}

PooledList<Tensor> ScriptRunner::finish(const Member& member, Values& values,
                                        const Tensors& entries,
                                        const Transaction::WriteList& writes) {
  const Script& script = *member.script;
  prepare(member, values, script.graph.guards.size());
  PooledList<Tensor> results(script.graph.results.size());
  if (script.taped) {
    Inputs inputs, links;
    inputs.reserve(script.graph.inputs.size());
    links.reserve(script.taped->sources.size());
    for (const std::optional<size_t>& value : script.graph.inputs)
      inputs.push_back(&values[*value]);
    for (const Source& source : script.taped->sources) links.push_back(&entries[source.position]);
    run_taped(script.taped, {*frame_, member.segments.back(), inputs_}, inputs, links,
              results.data());
  } else if (writes.empty() || modes.transaction) {
    run_segment(*frame_, member.segments.back(), inputs_.data(), results.data(), false);
  } else {
    const CellSection section;
    const bool in_place = lend_cells(member, values, writes, section);
    run_segment(*frame_, member.segments.back(), inputs_.data(), results.data(), in_place);
  }
  return results;
}

}  // namespace reel::detail::replay
