// Traces one step of a loop. Outer observers are paused meanwhile, and then see the loop as one op.
//
// They are still told which cells and flags the step uses. In `compile([&] { scan(step, ...); })`,
// a Variable that `step` reads thus becomes an input of the compiled function too.
#include <reel/internal/checks.h>
#include <reel/internal/subtape.h>
#include <reel/ops.h>

#include <algorithm>

#include "scan/traced_step.h"
#include "trace/function_tracer.h"

namespace reel::detail {
namespace {

bool are_alike(const Tensor& a, const Tensor& b) {
  return b.defined() && a.dtype() == b.dtype() && a.device() == b.device() &&
         a.shape() == b.shape();
}

class StepTracer final : public FunctionTracer {
 public:
  StepTracer(const LoopSpec& spec, Observer* outside) : spec_(spec), outside_(outside) {}

  TracedStep trace(const Step& step, const Carried& start) {
    std::optional<Carried> results = run_step(step, start);
    if (results) add_results(start, *results);
    const bool is_obstructed = !trace_.obstacles.empty();
    // The graph of a single iteration that nobody else sees is used for these values alone.
    if (!outside_ && (is_obstructed || spec_.length == 1)) {
      traced_.results = std::move(results);
      traced_.writes = transaction_->writes();
    } else if (!is_obstructed) {
      results.reset();
      transaction_.reset();
      trace_.reads.clear();
      if (!let_go()) note({Obstacle::Kind::escaping_tensor});
      traced_.kept = take_held();
    }
    if (const Obstacle* obstacle = trace_.main_obstacle()) traced_.obstacle = *obstacle;
    if (!traced_.results && (traced_.obstacle || spec_.length == 0)) trace_.restore_flags();
    traced_.graph = std::move(graph);
    for (auto& [name, is_repeatable] : trace_.recorded_code)
      traced_.repeats.push_back(std::move(is_repeatable));
    return std::move(traced_);
  }

 private:
  /// A carry may come to depend on a Variable in any iteration.
  Tensor stand_in_for(const Tensor& x, bool is_carry) {
    const Unobserved unobserved;
    const bool gets_root = is_carry && modes.taping && is_floating(x.dtype()) && !x.requires_grad();
    return add_input(gets_root ? fresh_root(x) : x);
  }

  /// An empty loop is traced on zeros.
  [[nodiscard]] Tensor first_row(const Tensor& rows) const {
    const Unobserved unobserved;
    if (spec_.length > 0)
      return rows[spec_.reverse && !spec_.count.defined() ? spec_.length - 1 : 0];
    return zeros(sub_shape(rows.shape(), 1, rows.ndim()), rows.dtype(), rows.device());
  }

  std::optional<Carried> run_step(const Step& step, const Carried& start) {
    Carried given;
    own_carry_count_ = start.carries.size();
    for (const Tensor& carry : start.carries) given.carries.push_back(stand_in_for(carry, true));
    for (const Tensor& rows : start.rows)
      given.rows.push_back(stand_in_for(first_row(rows), false));
    std::optional<Carried> results;
    run([&] { results = step(given); });
    if (!trace_.error) return results;
    note(unsupported("throws"));
    if (outside_ && spec_.length > 0) return {};  // the plain loop throws it where they can see
    if (spec_.length > 0) transaction_->commit();
    std::rethrow_exception(trace_.error);
  }

  /// Puts the graph's inputs in the order of a loop's operands, and adds its results.
  void add_results(const Carried& start, const Carried& results) {
    const std::vector<std::optional<size_t>> traced_inputs = std::exchange(graph.inputs, {});
    const auto take_input = [&](size_t position, const Tensor& value) {
      graph.inputs.push_back(traced_inputs[position]);
      traced_.inputs.push_back(value);
    };
    const auto add_carry = [&](size_t position, const Tensor& first, const Tensor& next) {
      if (!are_alike(first, next))
        note(unsupported("changes the shape, dtype or device of a carry"));
      take_input(position, first);
      add_result(next);
    };
    for (size_t k = 0; k < start.carries.size(); ++k)
      add_carry(k, start.carries[k], results.carries[k]);
    std::unordered_set<const Trace::CellRead*> written;
    for (const Transaction::Write& write : *trace_.writes) {
      const Trace::CellRead* read = trace_.read_of(write.cell);
      if (!read || !read->input || write.value.requires_grad() ||
          !layout_of(read->value).contiguous) {
        note(unsupported("writes to a Variable that cannot be a carry"));
        continue;
      }
      add_carry(*read->input, read->value, write.value);
      traced_.written_cells.push_back(write.cell);
      written.insert(read);
    }
    traced_.carry_count = graph.inputs.size();
    for (size_t k = 0; k < start.rows.size(); ++k)
      take_input(start.carries.size() + k, start.rows[k]);
    for (const Trace::CellRead& read : trace_.reads) {
      if (!read.input || written.contains(&read)) continue;
      take_input(*read.input, read.value);
      traced_.read_cells.push_back(read.cell);
    }
    for (const Tensor& row : results.rows) add_result(row);
    // A Variable that takes gradients cannot be a carry, as those go to it from each iteration.
    for (size_t k = traced_.carry_count + start.rows.size(); k < graph.inputs.size(); ++k)
      with_outer_entries_.erase(*graph.inputs[k]);
    if (!with_outer_entries_.empty())
      note(unsupported("writes to a Variable that takes gradients"));
  }

  Graph::Use use_of(const Tensor& x, bool is_taped) override {
    const Graph::Use use = Tracer::use_of(x, is_taped);
    if (use.entry && has_computed(x)) with_outer_entries_.insert(use.value);
    return use;
  }

  [[nodiscard]] bool becomes_input(const Tensor& value) const override {
    return value.defined() && !value.requires_grad();
  }

  template <class Kind, class... Parameters>
  void pass_on(void (Kind::*event)(Parameters...), auto&&... arguments) const {
    const ObservedBy outside(outside_);
    notify(event, arguments...);
  }

  void on_cell_made(const Cell& cell) override {
    FunctionTracer::on_cell_made(cell);
    pass_on(&Observer::on_cell_made, cell);
  }

  void on_cell_read(const Cell& cell) override {
    if (is_first_read(cell)) pass_on(&Observer::on_cell_read, cell);
    FunctionTracer::on_cell_read(cell);
  }

  void on_flag_read(const Flag& flag, bool value) override {
    pass_on(&Observer::on_flag_read, flag, value);
  }
  void on_flag_write(const Flag& flag) override {
    pass_on(&Observer::on_flag_write, flag);
    FunctionTracer::on_flag_write(flag);
    if (spec_.length > 1) note(unsupported("switches a mode"));
  }

  // A pass to a carry or to a target outside runs on through the iterations before its own.
  void on_pass(std::span<const Tensor> targets) override {
    Tensors outer_targets;
    bool runs_on = targets.empty();
    for (const Tensor& target : targets) {
      runs_on = runs_on || taped_input(target).value_or(SIZE_MAX) < own_carry_count_;
      if (target.requires_grad() && !taped_input(target) && !has_made(Access::node(target)))
        outer_targets.push_back(target);
    }
    if (runs_on || (!outer_targets.empty() && spec_.length > 1))
      note(unsupported("takes a gradient through earlier iterations"));
    if (!outer_targets.empty())
      pass_on(&TapeObserver::on_pass, std::span<const Tensor>(outer_targets));
  }

  /// A single iteration that nobody else sees is never run on other values.
  [[nodiscard]] bool may_depend_on_values() const { return !outside_ && spec_.length == 1; }

  void on_host_read(const char* op, const Tensor& value) override {
    if (!may_depend_on_values()) FunctionTracer::on_host_read(op, value);
  }
  void on_bad_values(const Call& call) override {
    if (is_dry_run) return absorb();
    if (!may_depend_on_values()) FunctionTracer::on_bad_values(call);
  }

  // A plain loop on values that are nonsense might never end.
  void on_obstacle(const Obstacle& /*obstacle*/) override {
    if (is_dry_run && spec_.length > 0 && !trace_.writes)
      fail(spec_.op(), "cannot record its step");
  }

  // The loop's gradient calls a custom op again. Unless an outer recording vouches for the caller's
  // variables, any of them may be gone by then.
  void on_custom_code(CustomCode& code) override {
    pass_on(&TapeObserver::on_custom_code, code);
    code.may_be_recorded =
        code.may_be_recorded.value_or(!refers_to_stack(code.captures, nullptr)) &&
        may_record_code() && spec_.kind != LoopSpec::Kind::checkpoint;
  }
  void on_recorded_code(const std::string& name,
                        const std::function<bool()>& is_repeatable) override {
    FunctionTracer::on_recorded_code(name, is_repeatable);
    pass_on(&TapeObserver::on_recorded_code, name, is_repeatable);
  }

  const LoopSpec& spec_;
  Observer* outside_;
  TracedStep traced_;
  size_t own_carry_count_ = 0;
  std::unordered_set<size_t> with_outer_entries_;  // values that are no constants
};

}  // namespace

bool is_over(const LoopSpec& spec, const Carried& start) {
  const Unobserved unobserved;
  return spec.end == ScanShape::End::condition && !start.carries[goes_on_carry];
}

TracedStep trace_step(const LoopSpec& spec, const Step& step, const Carried& start) {
  Observer* const outside = modes.observer;
  const Unobserved unobserved;
  const Scoped dry(is_dry_run, is_dry_run || spec.length == 0 || is_over(spec, start));
  return StepTracer(spec, outside).trace(step, start);
}

}  // namespace reel::detail
