// One call of a compiled function that is not fixed.
//
// The function's own C++ runs, once, in a transaction. Each op is compared with a script and gives
// a pending tensor, so no kernel runs. If the call keeps to a script until its end, that script's
// program computes the results. Where it leaves all scripts, the ops so far are computed, and the
// rest runs eagerly, mostly as the recording of a new script.
//
//     double beta = 1;
//     const auto f = compile([&](const Tensor& x) { return beta * x; });
//     f(x);  // records, with the literal 1
//     f(x);  // follows the script, and replays
//     beta = 2;
//     f(x);  // leaves at the product, and records a script that has beta as an input
#include <reel/detail/fail.h>

#include <algorithm>

#include "compile/script_cache.h"
#include "compile/script_recorder.h"
#include "compile/script_runner.h"

namespace reel::detail::replay {
namespace {

class CheckedCall final : public ScriptRecorder {
 public:
  enum class Mode : uint8_t { following, recording, eager };

  CheckedCall(ScriptCache& cache, std::shared_ptr<const Catalog> catalog, const FlatCall& call,
              Mode mode)
      : cache_(cache),
        call_(call),
        mode_(mode),
        follower_(std::move(catalog), routes_, graph.entries) {}

  /// Makes the call. If a deferred kernel has failed, the call has no effect on cells, and this
  /// returns the error, which the function itself has not seen where it arose.
  std::exception_ptr make(const CheckedBody& body, FlatResults& results) {
    run_function(body, results);
    const Unobserved unobserved;
    try {
      if (!follower_.error) trace_.error ? end_with_error() : end(results);
    } catch (...) {
      if (!follower_.error) throw;
    }
    if (!follower_.error) return nullptr;
    results = {};
    roll_back();
    if (follower_.has_lost_values()) std::rethrow_exception(follower_.error);
    return follower_.error;
  }

  /// Makes the call eagerly, so that the function meets that error and may catch it.
  void make_again(const CheckedBody& body, FlatResults& results, const std::exception_ptr& error) {
    run_function(body, results);
    const Unobserved unobserved;
    if (trace_.error) end_with_error();
    // If the function has moved on to other data, the error of its first run must not get lost.
    const auto may_explain = [](const Obstacle& each) {
      return each.kind == Obstacle::Kind::bad_values || each.kind == Obstacle::Kind::custom_op;
    };
    if (std::ranges::none_of(trace_.obstacles, may_explain)) {
      roll_back();
      std::rethrow_exception(error);
    }
    transaction_->commit();
  }

 private:
  void run_function(const CheckedBody& body, FlatResults& results) {
    run([&] { body(results); });
  }

  void roll_back() {
    trace_.restore_flags();
    transaction_.reset();
  }

  /// As in eager mode, a function that throws has done what came before.
  [[noreturn]] void end_with_error() {
    follower_.settle();
    transaction_->commit();
    std::rethrow_exception(trace_.error);
  }

  void end(FlatResults& results) {
    Inputs outputs;
    outputs.reserve(results.tensors.size() + trace_.writes->size());
    for (const Tensor& result : results.tensors) outputs.push_back(&result);
    // A tape that somebody else can reach must stay as it is, and what it has saved then escapes.
    const bool replaces_tape = std::ranges::any_of(results.tensors, &Tensor::requires_grad) &&
                               routes_.is_private_tape(outputs);
    for (const Transaction::Write& write : *trace_.writes) outputs.push_back(&write.value);
    if (mode_ == Mode::following) {
      if (follower_.match_end(outputs, results.tensors.size(), replaces_tape))
        return replay(results, replaces_tape);
      leave_scripts(false);
    }
    if (mode_ == Mode::recording) {
      if (const auto obstacle = obstacle_in(graph)) note(*obstacle);
      // A later pass would call it again, when the variable may have changed.
      if (!borrowing_op_.empty() && std::ranges::any_of(results.tensors, &Tensor::requires_grad))
        note({Obstacle::Kind::custom_op, borrowing_op_});
    }
    mode_ == Mode::recording ? record_and_replay(results, replaces_tape) : end_eagerly();
  }

  void end_eagerly() {
    follower_.settle();
    const Obstacle* const obstacle = trace_.main_obstacle();
    const bool is_refused =
        obstacle ? cache_.count_obstacle(call_, *obstacle, has_branched_) : true;
    if (is_refused && cache_.options.strict) {
      roll_back();
      refuse_to_run_eagerly(obstacle ? obstacle->text() : over_budget_);
    }
    transaction_->commit();
  }

  void drop_outputs(FlatResults& results, bool replaces_tape) {
    const auto drop_array = [](Tensor& x) { x = Access::share(nullptr, Access::node(x)); };
    for (Tensor& result : results.tensors) replaces_tape ? void(result = {}) : drop_array(result);
    for (Transaction::Write& write : *trace_.writes) drop_array(write.value);
  }

  /// Puts the program's results in the places of the dropped ones, and commits.
  void deliver(const Script& script, PooledList<Tensor>& computed, FlatResults& results) {
    const auto move_array = [](Tensor& from, Tensor& to) {
      std::swap(Access::array(from), Access::array(to));
      if (from.requires_grad()) std::swap(Access::node(from), Access::node(to));
    };
    size_t k = 0;
    for (Tensor& result : results.tensors) move_array(computed[k++], result);
    Transaction::WriteList& writes = *trace_.writes;
    for (auto write = writes.begin(); write != writes.end(); ++k) {
      const bool is_in_place = script.graph.results[k].use && !computed[k].defined();
      move_array(computed[k], write->value);
      write = is_in_place ? writes.erase(write) : std::next(write);
    }
    transaction_->commit();
  }

  void replay(FlatResults& results, bool replaces_tape) {
    const Member& member = *follower_.member();
    const Script& script = *member.script;
    drop_outputs(results, replaces_tape);
    PooledList<Tensor> computed;
    const auto run_program = [&] {
      computed = runner_.finish(member, follower_.values, graph.entries, *trace_.writes);
      for (size_t k = script.result_count + script.write_count;
           const Graph::Result& escape : script.escapes()) {
        if (const Tensor& awaited = follower_.values[escape.use->value]; awaited.defined())
          fill(awaited, computed[k]);
        ++k;
      }
    };
    follower_.finish(std::ref(run_program));
    deliver(script, computed, results);
    cache_.count_hit(call_, member);
  }

  // The recorded run is dropped and the program runs in its place, so that this call gives the same
  // bits as later ones. A run that resumes from a checkpoint depends on that.
  void record_and_replay(FlatResults& results, bool replaces_tape) {
    add_outputs(results.tensors, replaces_tape);
    drop_outputs(results, replaces_tape);
    const Member* const left = follower_.member();
    graph.rounds_to_bf16 = cache_.options.precision == Precision::bf16;
    auto [script, values, covers_old] =
        finish(call_, results.tensors.size(), left ? left->script.get() : nullptr);
    const Member member = cache_.add(std::move(script), left, covers_old);
    PooledList<Tensor> computed = runner_.finish(member, values, graph.entries, *trace_.writes);
    deliver(*member.script, computed, results);
  }

  void leave_scripts(bool is_at_new_outcome) {
    mode_ = Mode::eager;
    follower_.settle();
    over_budget_ = cache_.count_miss(is_at_new_outcome ? follower_.member() : nullptr);
    if (over_budget_) return;
    take_over(follower_);
    transaction_->defer_kernels_for(*this);
    mode_ = Mode::recording;
  }

  void on_obstacle(const Obstacle& /*obstacle*/) override {
    const bool is_running = !trace_.writes;
    if (std::exchange(mode_, Mode::eager) == Mode::following && is_running) follower_.settle();
  }

  /// Whether a kernel that checks its values can run late. The function then goes on past a point
  /// where it might have thrown, which cannot be taken back once it has stored a tensor elsewhere.
  [[nodiscard]] bool may_defer_check(const Call& call) const {
    const std::optional<bool> is_in_range = are_indices_in_range(call);
    return is_in_range ? *is_in_range : follower_.member()->script->escapes().empty();
  }

  bool intercept_call(const Call& call, Tensor* outputs) override {
    if (mode_ != Mode::following || !follower_.member()) return false;
    const Primitive& primitive = about(call.prim);
    if (primitive.fails == Fails::values && !may_defer_check(call)) return false;
    Node* tracked = nullptr;
    for (const Tensor* input : call.inputs) {
      if (Access::node(*input)) tracked = Access::node(*input);
    }
    const bool is_taped = tracked && modes.taping;
    const size_t number = follower_.position().op;
    const Graph::Op* const op =
        follower_.match({call.prim, call.attributes, nullptr, call.inputs, is_taped});
    if (!op) return false;
    follower_.defer(*op, outputs);
    if (is_taped && is_floating(layout_of(*outputs).dtype)) {
      Access::node(*outputs) = tracked->record(call);
      Access::node(*outputs)->save_outputs(outputs);
      routes_.add(*outputs, route_through(*op), number);
    }
    return true;
  }

  static Route route_through(const Graph::Op& op) {
    return {std::ranges::any_of(op.inputs, &Graph::Use::is_taped)};
  }

  /// Whether the call takes a part of a tensor from outside, as `data[slice(at, at + 32)]` does.
  /// Such a part can be an input of its own, so that its position may change from call to call.
  [[nodiscard]] bool is_outer_slice(const Call& call, const Tensor& output) const {
    return call.prim == Prim::view && !output.requires_grad() &&
           output.numel() < call.input(0).numel() &&
           (mode_ == Mode::recording ? !has_computed(call.input(0))
                                     : !follower_.has_computed(call.input(0)));
  }

  // Here the op has run: an inner observer had to see it, or it did not match.
  void on_apply(const Call& call, std::span<const Tensor> outputs) override {
    if (mode_ == Mode::following) {
      const size_t number = follower_.position().op;
      const bool is_taped = outputs[0].requires_grad();
      if (const Graph::Op* op =
              follower_.match({call.prim, call.attributes, nullptr, call.inputs, is_taped})) {
        follower_.accept(*op, outputs);
        if (is_taped) routes_.add(outputs[0], route_through(*op), number);
        return;
      }
      if (follower_.member() && is_outer_slice(call, outputs[0])) {
        has_moving_slices_ = true;
        return;
      }
      leave_scripts(false);
    }
    if (mode_ == Mode::recording && !(has_moving_slices_ && is_outer_slice(call, outputs[0])))
      Tracer::on_apply(call, outputs);
  }

  const Graph::Op* match_callee(const Callee& callee, const Tensors& operands, bool is_taped) {
    Inputs inputs;
    for (const Tensor& operand : operands) inputs.push_back(&operand);
    return follower_.match({Prim::nested, {}, &callee, inputs, is_taped});
  }

  std::optional<Tensors> intercept_nested_call(const Callee& callee, const Tensors& operands,
                                               bool is_taped) override {
    if (mode_ != Mode::following || !follower_.member()) return {};
    if (callee.checks_values() && !follower_.member()->script->escapes().empty()) return {};
    deferred_call_ = match_callee(callee, operands, is_taped);
    if (!deferred_call_) return {};
    Tensors outputs(deferred_call_->outputs.size());
    follower_.defer(*deferred_call_, outputs.data());
    return outputs;
  }

  void on_nested_call(const NestedCall& call) override {
    if (mode_ == Mode::following) {
      const Graph::Op* op = std::exchange(deferred_call_, nullptr);
      if (!op) {
        op = match_callee(*call.callee, call.operands, call.whole.requires_grad());
        if (op && has_layouts_of(*op, call.outputs)) {
          follower_.accept(*op, call.outputs);
        } else if (op) {
          return note({Obstacle::Kind::custom_op, call.callee->name()});
        }
      }
      if (op) return add_routes(call, route_through(*op), follower_.position().op - 1);
      leave_scripts(false);
    }
    if (mode_ == Mode::recording) Tracer::on_nested_call(call);
  }

  /// Only a custom op can give other layouts for the same operands.
  [[nodiscard]] bool has_layouts_of(const Graph::Op& op, const Tensors& outputs) const {
    const Graph& recorded = follower_.member()->script->graph;
    return std::ranges::equal(op.outputs, outputs, [&](size_t value, const Tensor& output) {
      return same_layout(*recorded.values[value].layout, layout_of(output));
    });
  }

  void on_custom_code(CustomCode& code) override {
    FunctionTracer::on_custom_code(code);
    if (mode_ == Mode::eager) code.may_be_recorded = false;
    if (refers_to_stack(code.captures, nullptr)) borrowing_op_ = code.name;
  }

  std::optional<bool> intercept_condition(const Tensor& value) override {
    if (mode_ != Mode::following || !value.defined() || !is_pending(layout_of(value)) ||
        !follower_.is_guarded(value))
      return {};
    const Unobserved unobserved;
    try {
      return runner_.outcome_at(*follower_.member(), follower_.values,
                                follower_.position().segment);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error&) {
      return {};  // reading the value meets the same error
    }
  }

  void on_condition(const Tensor& value, bool outcome, bool is_check) override {
    if (mode_ == Mode::eager) return;
    const size_t guard_count = mode_ == Mode::following ? follower_.position().segment : segment_;
    if (const auto obstacle = obstacle_to_guard(guard_count, cache_.options.branches || is_check))
      return note(*obstacle);
    has_branched_ = has_branched_ || !is_check || !outcome;
    if (mode_ == Mode::following && !follower_.match_guard(value, outcome))
      leave_scripts(follower_.is_guarded(value));
    if (mode_ == Mode::recording) add_guard(value, outcome);
  }

  bool intercept_pass(const BackwardPass& pass) override {
    if (mode_ == Mode::recording) begin_pass(pass);
    return mode_ == Mode::following && follower_.skip(pass);
  }
  void on_pass_end(const BackwardPass& pass) override {
    if (mode_ == Mode::recording) end_pass(pass);
  }

  // The value of a cell is an input like any other tensor from outside, so its reads need no note.
  void on_cell_read(const Cell& /*cell*/) override {}

  void on_partial_write(const Cell& cell, const Tensor& positions) override {
    if (mode_ == Mode::following && !follower_.member()) leave_scripts(false);
    if (mode_ == Mode::recording) write_in_place(cell, positions);
  }

  ScriptCache& cache_;
  const FlatCall& call_;
  Mode mode_;
  Follower follower_;
  ScriptRunner runner_;
  const Graph::Op* deferred_call_ = nullptr;  // from its interception to `on_nested_call`
  const char* over_budget_ = nullptr;         // why the call is not recorded, if that is so
  std::string borrowing_op_;  // a custom op that refers to a local variable of some caller
  bool has_branched_ = false, has_moving_slices_ = false;
};

}  // namespace

bool call_checked(ScriptCache& cache, const FlatCall& call, const CheckedBody& body,
                  FlatResults& results) {
  if (is_inspected() && !call.obstacle) return false;  // as by an outer transform, or by gradcheck
  std::optional<std::shared_ptr<const Catalog>> catalog = cache.begin_call(call);
  if (!catalog) return false;
  const std::exception_ptr error =
      CheckedCall(cache, std::move(*catalog), call, CheckedCall::Mode::following)
          .make(body, results);
  if (!error) return true;
  try {
    std::rethrow_exception(error);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (...) {  // a custom op may throw anything
    CheckedCall(cache, nullptr, call, CheckedCall::Mode::eager).make_again(body, results, error);
  }
  return true;
}

}  // namespace reel::detail::replay
