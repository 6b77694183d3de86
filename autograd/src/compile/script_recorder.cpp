#include "compile/script_recorder.h"

#include <reel/internal/subtape.h>

#include <algorithm>

namespace reel::detail::replay {
namespace {

/// A larger constant is an input, since comparing it on each call would cost more than it gains.
constexpr int64_t most_literal_elements = 64;

/// Whether the function has made that constant for this call alone, as it does for each number.
bool may_be_literal(const Array& x) {
  return x.refs.unique() && !x.base && x.device < 0 && x.numel <= most_literal_elements;
}

}  // namespace

void ScriptRecorder::take_over(Follower& follower) {
  if (!follower.member()) return;
  const Script& script = *follower.member()->script;
  const Position at = follower.position();
  const auto prefix = [](const auto& list, size_t count) {
    return std::vector(list.begin(), list.begin() + static_cast<ptrdiff_t>(count));
  };
  graph.values = prefix(script.graph.values, follower.value_count());
  graph.ops = prefix(script.graph.ops, at.op);
  graph.guards = prefix(script.graph.guards, at.segment);
  was_input_ = prefix(script.is_input, follower.value_count());
  segment_ = at.segment;
  for (size_t value = 0; value < graph.values.size(); ++value) {
    const Tensor x = std::move(follower.values[value]);
    if (was_input_[value]) graph.values[value].constant = x;
    if (x.defined() && !is_pending(layout_of(x))) identify(x, value);
  }
  for (const Script::Pass& pass : script.passes) {
    if (pass.end_op <= at.op) passes_.emplace_back(pass.value_count, pass);
  }
}

void ScriptRecorder::begin_pass(const BackwardPass& pass) {
  open_passes_.push_back({&pass.tape,
                          segment_,
                          graph.values.size(),
                          {graph.ops.size(), 0, 0, signature_of(pass, routes_)},
                          {pass.seeds.begin(), pass.seeds.end()}});
}

void ScriptRecorder::end_pass(const BackwardPass& pass) {
  // A pass that has thrown stays open, and one that began before the recording is not there.
  const auto found =
      std::ranges::find(open_passes_ | std::views::reverse, &pass.tape, &OpenPass::tape);
  if (found == open_passes_.rend()) return;
  OpenPass open = std::move(*found);
  open_passes_.erase(std::prev(found.base()), open_passes_.end());
  Script::Pass& ended = open.pass;
  ended.end_op = graph.ops.size();
  ended.value_count = graph.values.size();
  if (ended.signature.empty() || open.segment != segment_ || ended.end_op == ended.first_op) return;
  for (const Tensor& seed : open.seeds) {
    if (!ended.seeds.emplace_back(value_of(seed)) && seed.defined()) return;
  }
  for (size_t slot = 0; slot < pass.gradients.size(); ++slot) {
    const Subtape::Slot& each = pass.tape.slots()[slot];
    if (each.runs && each.entry->released) ended.released.push_back(slot);
    if (!pass.gradients[slot].defined()) continue;
    const std::optional<size_t> value = value_of(pass.gradients[slot]);
    if (!value) return;
    ended.gradients.emplace_back(slot, *value);
  }
  passes_.emplace_back(open.first_value, std::move(ended));
}

void ScriptRecorder::add_outputs(std::span<const Tensor> results, bool are_results_taped) {
  const auto add = [&](const Tensor& x, bool is_taped) {
    graph.results.push_back(
        {x.defined() ? std::optional(use_of(x, is_taped)) : std::nullopt, segment_});
  };
  for (const Tensor& result : results) add(result, are_results_taped);
  for (const Transaction::Write& write : *trace_.writes) add(write.value, false);
  // For now this is the number of the value, since the inputs have yet to be chosen.
  for (size_t k = results.size(); const Transaction::Write& write : *trace_.writes) {
    Graph::Result& result = graph.results[k++];
    const Tensor before = write.cell.mutex() || !result.use ? Tensor() : write.cell.get();
    if (before.defined() && !has_computed(before)) result.replaces = value_of(before);
  }
}

void ScriptRecorder::add_escapes() {
  const bool has_written_in_place = !transaction_->undo_log.is_empty();
  transaction_->drop_deferred_kernels();
  let_go();
  for (const Tensor& escaped : take_held()) {
    graph.results.push_back({Graph::Use{*value_of(escaped), false}, segment_});
    // It may show the memory of a Variable, whose writes are about to be taken back.
    if (has_written_in_place && layout_of(escaped).base)
      fill(escaped, apply(Prim::convert, ConvertAttrs{escaped.dtype(), escaped.dtype(), Order::any},
                          escaped));
  }
  transaction_->undo_log.undo();
}

std::vector<bool> ScriptRecorder::choose_inputs(const FlatCall& call, const Changes& changes) {
  std::vector<bool> is_input = was_input_;
  for (size_t value = is_input.size(); value < graph.values.size(); ++value) {
    const Tensor& constant = graph.values[value].constant;
    is_input.push_back(constant.defined() && !may_be_literal(layout_of(constant)));
  }
  for (const size_t value : changes.values) is_input[value] = true;
  std::vector<bool> is_argument(is_input.size());
  for (const Tensor* argument : call.tensors) {
    if (const std::optional<size_t> value = value_of(*argument)) is_argument[*value] = true;
  }
  std::vector<std::optional<size_t>> positions(is_input.size());
  for (const bool are_arguments : {true, false}) {
    for (size_t value = 0; value < is_input.size(); ++value) {
      if (!is_input[value] || is_argument[value] != are_arguments) continue;
      positions[value] = graph.inputs.size();
      graph.inputs.emplace_back(value);
    }
    if (are_arguments) argument_count_ = graph.inputs.size();
  }
  for (Graph::Result& result : graph.results) {
    if (result.replaces) result.replaces = positions[*result.replaces];
  }
  return is_input;
}

ScriptRecorder::Recorded ScriptRecorder::finish(const FlatCall& call, size_t result_count,
                                                const Script* old) {
  const size_t write_count = graph.results.size() - result_count;
  open_passes_.clear();
  add_escapes();
  const Changes changes = old ? changes_between(*old, graph) : Changes();
  std::vector<bool> is_input = choose_inputs(call, changes);
  forget_values();
  Values values(graph.values.size());
  for (const std::optional<size_t>& value : graph.inputs)
    values[*value] = std::move(graph.values[*value].constant);

  // The call's own entries stay with the tracer. The script only counts them.
  Tensors entries = std::exchange(graph.entries, Tensors(graph.entries.size()));
  const auto script = std::make_shared<Script>(std::move(graph));
  graph.entries = std::move(entries);
  script->is_input = std::move(is_input);
  script->argument_count = argument_count_;
  script->result_count = result_count;
  script->write_count = write_count;
  script->signature = signature_of(call);

  // A call that skips a pass cannot bind an input inside it, other than a seed.
  for (auto& [first_value, pass] : passes_) {
    const auto is_unbound = [&, &seeds = pass.seeds](size_t value) {
      return script->is_input[value] && std::ranges::count(seeds, value) == 0;
    };
    if (std::ranges::none_of(std::views::iota(first_value, pass.value_count), is_unbound))
      script->passes.push_back(std::move(pass));
  }
  std::ranges::sort(script->passes, {}, &Script::Pass::first_op);

  std::vector<size_t> taped_results;
  for (size_t k = 0; k < result_count; ++k) {
    const std::optional<Graph::Use>& use = script->graph.results[k].use;
    if (use && use->is_taped) taped_results.push_back(k);
  }
  if (!taped_results.empty()) {
    std::vector<Source> sources(graph.entries.size());
    for (size_t k = 0; k < sources.size(); ++k) sources[k] = {false, k};
    script->taped = taped_path(script->shared_graph, std::move(sources), std::move(taped_results));
  }
  return {script, std::move(values), changes.covers_old};
}

}  // namespace reel::detail::replay
