// Fills in a `Recording` from one run of a fixed function.
//
// For `[&](const Tensor& x) { total += sum(x); }`, the graph takes x and the value of `total`, and
// gives the next value. The key then names that cell as an input, and the effects name it as
// written.
#include <algorithm>
#include <set>

#include "compile/recording.h"
#include "trace/function_tracer.h"

namespace reel::detail::replay {
namespace {

class Recorder final : public FunctionTracer {
 public:
  Recorder(Attempt& attempt, Recording& recording, Path& path, bool branches)
      : attempt_(attempt), recording_(recording), path_(path), branches_(branches) {}

  /// Leaves the writes to cells provisional, unless the function throws.
  void record(const FlatCall& call, const FlatBody& body, FlatResults& results) {
    for (const Tensor* argument : call.tensors) arguments_.push_back(add_input(*argument));
    transaction_.emplace().defer_kernels_for(*this);
    run([&] {
      if (!body({arguments_.data(), call.variables.data()}, results))
        note(unsupported("changes an argument"));
    });
    if (!trace_.error) return;
    // As in eager mode, a function that throws has done what came before.
    results.has_returned ? undo_effects() : keep_effects();
    std::rethrow_exception(trace_.error);
  }

  /// Completes the graph and the key. Returns whether a program can take the place of this run.
  bool conclude(const FlatResults& results) {
    if (!has_stopped_) add_cells_and_results(results);
    if (!has_stopped_) add_sources();
    if (const auto obstacle = obstacle_in(graph)) note(*obstacle);
    std::erase_if(recording_.key.flags,
                  [](const CacheKey::UsedFlag& flag) { return flag.state->has_ended.load(); });
    attempt_.op_count = path_.op_count = graph.ops.size();
    return trace_.obstacles.empty();
  }

  void keep_effects() { transaction_->commit(); }

  void undo_effects() {
    for (const Trace::FlagWrite& write : trace_.written_flags) {
      if (!write.flag->has_ended) path_.effects.flags.emplace_back(write.flag, write.flag->value);
    }
    trace_.restore_flags();
    transaction_.reset();
  }

  /// Drops the run, once its results have been dropped, and gives up its graph.
  Graph finish() {
    arguments_.clear();
    trace_.reads.clear();
    if (!let_go()) note({Obstacle::Kind::escaping_tensor});
    for (size_t value = 0; value < graph.values.size(); ++value) {
      Tensor& constant = graph.values[value].constant;
      if (!constant.defined() || (layout_of(constant).refs.unique() && !layout_of(constant).base))
        continue;
      // A captured tensor is an input, since another library may own its memory and write to it.
      const TensorSpec spec(constant);
      recording_.key.outer_inputs.push_back({{}, spec, std::move(constant)});
      graph.inputs.emplace_back(value);
    }
    return std::move(graph);
  }

 private:
  void on_obstacle(const Obstacle& obstacle) override {
    attempt_.obstacle = *trace_.main_obstacle();
    has_stopped_ = has_stopped_ || !obstacle.may_pass();
  }

  void add_cells_and_results(const FlatResults& results) {
    for (const Trace::CellRead& read : trace_.reads) {
      recording_.key.outer_inputs.push_back({CellName(read.cell), TensorSpec(read.value)});
      if (read.cell.mutex()) recording_.mutexes.push_back(read.cell.mutex());
    }
    const auto is_released = [&](const Entry* entry) { return entry->released && has_made(entry); };
    for (size_t k = 0; k < results.tensors.size(); ++k) {
      add_result(results.tensors[k]);
      std::optional<Graph::Use>& use = graph.results[k].use;
      if (!use || !use->is_taped) continue;
      if (std::ranges::any_of(entries_behind(results.tensors[k]), is_released)) {
        path_.taping.released_results.push_back(k);
        use = {use->value, false};
      } else {
        path_.taping.taped_results.push_back(k);
      }
    }
    for (const auto& [cell, value, before] : *trace_.writes) {
      if (value.requires_grad()) note(unsupported("stores a gradient that is on the tape"));
      const Trace::CellRead* const read = trace_.read_of(cell);
      add_result(value, read ? read->input : std::nullopt);
      path_.effects.cells.push_back({CellName(cell), !value.defined()});
      if (cell.mutex() && !read) recording_.mutexes.push_back(cell.mutex());
    }
  }

  void add_sources() {
    Taping& taping = path_.taping;
    Inputs inputs;
    for (const Tensor& argument : arguments_) inputs.push_back(&argument);
    for (const Trace::CellRead& read : trace_.reads) inputs.push_back(&read.stand_in);
    const auto add = [&](Source source) {
      if (targets_.contains({source.is_input, source.position}))
        taping.targets.push_back(taping.sources.size());
      taping.sources.push_back(source);
    };
    for (size_t k = 0; k < inputs.size(); ++k) {
      if (inputs[k]->requires_grad()) add({true, k});
    }
    for (size_t k = 0; k < graph.entries.size(); ++k) add({false, k});
    taping.entries = graph.entries;
    if (taping.passes_beyond_sources(inputs))
      note({Obstacle::Kind::unsupported, "a backward pass inside it",
            "runs on into the tape of an argument"});
  }

  [[nodiscard]] bool runs_once() const override { return true; }

  void on_apply(const Call& call, std::span<const Tensor> outputs) override {
    if (!has_stopped_) Tracer::on_apply(call, outputs);
  }

  void on_nested_call(const NestedCall& call) override {
    if (!has_stopped_) Tracer::on_nested_call(call);
  }

  void on_cell_read(const Cell& cell) override {
    if (!has_stopped_) FunctionTracer::on_cell_read(cell);
  }

  void on_partial_write(const Cell& cell, const Tensor& positions) override {
    if (!has_stopped_) write_in_place(cell, positions);
  }

  void on_condition(const Tensor& value, bool outcome, bool is_check) override {
    if (const auto obstacle = obstacle_to_guard(graph.guards.size(), branches_ || is_check))
      note(*obstacle);
    if (has_stopped_) return;
    add_guard(value, outcome);
    attempt_.has_branched = attempt_.has_branched || !is_check || !outcome;
  }

  void on_pass(std::span<const Tensor> targets) override {
    if (has_stopped_) return;
    path_.taping.accumulates = path_.taping.accumulates || targets.empty();
    for (const Tensor& target : targets) {
      if (!target.requires_grad() || has_made(Access::node(target))) continue;
      const std::optional<size_t> input = taped_input(target);
      targets_.emplace(input.has_value(),
                       input ? *input : static_cast<size_t>(route_of(target).entry));
    }
  }

  void use_flag(const Flag& flag, std::optional<bool> value) {
    if (has_stopped_ || !used_flags_.insert(flag.state().get()).second) return;
    recording_.key.flags.push_back({flag.state(), flag.state()->version, value});
  }
  void on_flag_read(const Flag& flag, bool value) override { use_flag(flag, value); }
  void on_flag_write(const Flag& flag) override {
    use_flag(flag, std::nullopt);
    FunctionTracer::on_flag_write(flag);
  }

  Attempt& attempt_;
  Recording& recording_;
  Path& path_;
  bool branches_;
  bool has_stopped_ = false;  // no program can come of this run, so its graph need not grow
  Tensors arguments_;         // their stand-ins
  std::unordered_set<const Flag::State*> used_flags_;
  std::set<std::pair<bool, size_t>> targets_;  // each as in a `Source`
};

}  // namespace

Attempt attempt_recording(const FlatCall& call, const FlatBody& body, FlatResults& results,
                          const AttemptOptions& options) {
  const auto alone = std::make_shared<Recording>(call);
  const auto path = std::make_shared<Path>();
  Attempt attempt{alone};
  Graph graph;
  {
    Recorder recorder(attempt, *alone, *path, options.branches);
    recorder.record(call, body, results);
    if (!recorder.conclude(results)) {
      options.may_serve(attempt) ? recorder.keep_effects() : recorder.undo_effects();
      return attempt;
    }
    recorder.undo_effects();
    path->result_count = results.tensors.size();
    path->lengths = std::exchange(results, {}).lengths;
    graph = recorder.finish();
    graph.rounds_to_bf16 = options.rounds_to_bf16;
  }
  attempt.recording = with_path(options.base, std::move(*alone), path, std::move(graph));
  return attempt;
}

}  // namespace reel::detail::replay
