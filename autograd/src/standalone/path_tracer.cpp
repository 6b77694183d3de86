#include "standalone/path_tracer.h"

#include <reel/ops.h>

#include <map>
#include <set>

#include "nested/nested_op.h"

namespace reel::detail {
namespace {

/// Stops a run. It is no `std::exception`, so that few functions catch it.
struct PathEnd {};

class PathTracer final : public FunctionTracer {
 public:
  explicit PathTracer(const PathRequest& request) : request_(request) {}

  ForcedPath trace() {
    Tensors arguments, results;
    for (const Tensor& argument : request_.arguments) arguments.push_back(add_input(argument));
    transaction_.emplace();
    for (const auto& [cell, value] : request_.known_cells) {
      const Unobserved unobserved;
      on_cell_read(cell);
    }
    run([&] { results = request_.f(arguments); });
    check_flags();
    trace_.restore_flags();
    if (!has_stopped_) path_.error = trace_.error;
    if (!has_stopped_ && !trace_.error) add_results(results);
    for (const Trace::CellRead& read : trace_.reads)
      path_.cells.emplace_back(read.cell, read.value);

    arguments.clear();
    results.clear();
    trace_.reads.clear();
    transaction_.reset();
    if (!let_go()) note({Obstacle::Kind::escaping_tensor});
    if (const Obstacle* obstacle = trace_.main_obstacle()) path_.obstacle = *obstacle;
    graph.entries.clear();
    path_.graph = std::move(graph);
    return std::move(path_);
  }

 private:
  void add_results(const Tensors& results) {
    for (const Tensor& result : results) {
      if (!result.defined()) return note(unsupported("returns an undefined tensor"));
      add_result(result);
    }
    for (const auto& [cell, value, before] : *trace_.writes) {
      const Trace::CellRead* const read = trace_.read_of(cell);
      const bool is_cleared = !value.defined() && read && read->value.defined();
      if (!value.defined() && !is_cleared) continue;
      // A later call adds to a cleared gradient as it does to zeros.
      add_result(is_cleared ? zeros_like(read->value) : value);
      path_.written.push_back(cell);
    }
  }

  void check_flags() {
    for (const auto& [flag, before] : trace_.written_flags) {
      if (!flag->has_ended && flag->value != before && read_flags_.contains(flag.get()))
        note(unsupported("switches a mode that its next call would read"));
    }
  }

  Graph::Use use_of(const Tensor& x, bool /*is_taped*/) override {
    return Tracer::use_of(x, false);
  }

  /// Whether it may differ between calls. A loop does not run on a forced path, so its results are
  /// never known.
  [[nodiscard]] bool varies(const Tensor& x) const {
    return has_computed(x) && !fixed_.contains(*value_of(x));
  }

  void on_apply(const Call& call, std::span<const Tensor> outputs) override {
    Tracer::on_apply(call, outputs);
    if (std::ranges::none_of(call.inputs, [&](const Tensor* input) { return varies(*input); }))
      fixed_.insert(graph.ops.back().outputs.begin(), graph.ops.back().outputs.end());
  }

  std::optional<bool> intercept_condition(const Tensor& value) override {
    if (!request_.outcomes || !value.defined() || value.numel() != 1 || !varies(value)) return {};
    if (const auto known = decided_.find(*value_of(value)); known != decided_.end())
      return known->second;
    const size_t depth = path_.outcomes.size();
    return depth < request_.outcomes->size() && (*request_.outcomes)[depth];
  }

  void on_condition(const Tensor& value, bool outcome, bool is_check) override {
    if (is_check) return absorb();
    if (!varies(value) || decided_.contains(*value_of(value))) return;
    has_stopped_ = has_stopped_ || path_.outcomes.size() == most_branches;
    if (has_stopped_) throw PathEnd();
    decided_[*value_of(value)] = outcome;
    path_.outcomes.push_back(outcome);
    add_guard(value, outcome);
  }

  // The values of a forced path are nonsense, and a loop that reads them might never end.
  void on_obstacle(const Obstacle& obstacle) override {
    if (!obstacle.may_pass() && transaction_ && !trace_.writes &&
        !std::exchange(has_stopped_, true))
      throw PathEnd();
  }
  void on_bad_values(const Call& call) override {
    request_.outcomes ? absorb() : FunctionTracer::on_bad_values(call);
  }
  void on_host_read(const char* op, const Tensor& value) override {
    if (varies(value)) FunctionTracer::on_host_read(op, value);
  }
  void on_custom_code(CustomCode& code) override { code.may_be_recorded = false; }
  void on_custom_op(const CustomCall& call) override {
    note({Obstacle::Kind::unsupported, join("the custom op ", call.name), "runs C++ of its own"});
  }
  void on_flag_read(const Flag& flag, bool /*value*/) override {
    if (std::ranges::count(trace_.written_flags, flag.state(), &Trace::FlagWrite::flag) == 0)
      read_flags_.insert(flag.state().get());
  }

  const PathRequest& request_;
  ForcedPath path_;
  std::set<size_t> fixed_;                   // the computed values that follow from constants alone
  std::map<size_t, bool> decided_;           // the outcomes so far, by their conditions
  std::set<const Flag::State*> read_flags_;  // before any write
  bool has_stopped_ = false;
};

}  // namespace

ForcedPath trace_path(const PathRequest& request) {
  const Scoped dry(is_dry_run, request.outcomes.has_value());
  return PathTracer(request).trace();
}

}  // namespace reel::detail
