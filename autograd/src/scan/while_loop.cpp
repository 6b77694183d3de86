// A loop that ends on a condition, and its gradient.
//
// The loop itself keeps nothing but its count. The gradient runs it again as a scan of that many
// iterations, and pulls back through that. So memory follows the iterations that ran.
#include <reel/detail/pooled_list.h>
#include <reel/detail/thread_state.h>
#include <reel/internal/checks.h>
#include <reel/internal/program.h>
#include <reel/ops.h>

#include <bit>
#include <map>

#include "nested/batched_graph.h"
#include "nested/procedure.h"
#include "scan/loop.h"
#include "trace/tracer.h"

namespace reel::detail {
namespace {

constexpr const char* while_name = "while_loop";

/// The scans that take the place of a `while_loop`.
struct Rounds {
  int64_t capacity;  // 0 if there are no iterations
  Tensor count;
  bool is_masked;  // so that the loop may end earlier, as it does for some samples of a batch
};
using CountedFunction = std::function<ListFunction(const Rounds&)>;

/// A `while_loop` as such a scan, or a derivative or a batch of that. Its last operand but those of
/// the derivatives is the count of the loop, and its last output says whether that count was wrong.
class Replay final : public FunctionProcedure {
 public:
  Replay(Identity own, CountedFunction f, size_t count_position, const NestedOp& model)
      : FunctionProcedure(std::move(own)), f_(std::move(f)), count_position_(count_position) {
    generators = model.generators;
    epoch = model.epoch;
  }

  // Other kernels may round otherwise, and so take another number of iterations than the loop did.
  [[nodiscard]] Tensors evaluate(const Tensors& operands) const override {
    const Tensor& counts = operands[count_position_];
    int64_t count = is_dry_run ? 0 : (counts.is_scalar() ? counts : amax(counts)).item<int64_t>();
    for (bool is_masked = false;; is_masked = true, count += count / 2 + 1) {
      Tensors outputs = run(operands, count, is_masked);
      const Tensor& is_wrong = outputs.back();
      if (count == 0 || !(is_wrong.is_scalar() ? is_wrong : any(is_wrong))) return outputs;
    }
  }

 private:
  [[nodiscard]] Tensors run(const Tensors& operands, int64_t count, bool is_masked) const {
    // Planning a program costs about as much as a few runs without one.
    constexpr int least_compiled_runs = 3;
    constexpr uint64_t least_capacity = 32;
    if (!is_dry_run && !is_masked && runs_ < least_compiled_runs) ++runs_;
    if (is_dry_run || is_masked || runs_ < least_compiled_runs)
      return outputs_of({count == 0 ? 0 : std::max<int64_t>(count, 2), scalar(count), is_masked},
                        operands);
    const uint64_t capacity = std::bit_ceil(std::max(static_cast<uint64_t>(count), least_capacity));
    const auto& [program, result_count] =
        program_for(operands, count == 0 ? 0 : static_cast<int64_t>(capacity));
    const Tensor last = scalar(count);
    PooledList<const Tensor*> inputs;
    inputs.reserve(operands.size() + 1);
    for (const Tensor& operand : operands) inputs.push_back(&operand);
    inputs.push_back(&last);
    Tensors outputs(result_count);
    run_segment(*borrow_frame(*program), 0, inputs.data(), outputs.data(), false);
    return outputs;
  }

  [[nodiscard]] Tensors outputs_of(const Rounds& rounds, const Tensors& operands) const {
    Tensors outputs = f_(rounds)(operands);
    for (Tensor& output : outputs) output = contiguous(output.detach());
    return outputs;
  }

  using Compiled = std::pair<std::shared_ptr<const compiler::Program>, size_t>;
  [[nodiscard]] const Compiled& program_for(const Tensors& operands, int64_t capacity) const {
    const std::lock_guard lock(mutex_);
    Compiled& found = programs_[capacity];
    if (found.first) return found;
    const auto with_count = [&](const Tensors& given) {
      return outputs_of({capacity, given.back(), false}, part_of(given, 0, operands.size()));
    };
    Graph graph = graph_of(with_count, joined(operands, Tensors{scalar(int64_t{1})}));
    const size_t result_count = graph.results.size();
    return found = {compiler::program_of(std::move(graph)), result_count};
  }

  [[nodiscard]] Tensors on_batch(Tensors operands, const Dependence& mapped,
                                 const Chunk& chunk) const override {
    Tensor runs;
    if (mapped[count_position_]) {
      runs = any(reshape(operands[count_position_], {*chunk.size, -1}) > 0, 1);
      operands = with_idle_samples_replaced(std::move(operands), mapped, runs);
    }
    const auto f = [inner = f_, mapped, chunk](const Rounds& rounds) {
      return batched(inner({rounds.capacity, rounds.count, true}), mapped, chunk);
    };
    const int64_t draws = has_any(generators) && chunk.dependence_rule().marks_draws_of(epoch);
    Identity own = identity.with({derivation::batched, chunk.first, *chunk.size, draws}, mapped);
    Tensors outputs = std::make_shared<Replay>(std::move(own), f, count_position_, *this)
                          ->apply(std::move(operands));
    // A sample with no iterations has stood in for another.
    for (size_t k = 0; runs.defined() && k < outputs.size(); ++k)
      outputs[k] = where_samples(runs, outputs[k], zeros_like(outputs[k]));
    return outputs;
  }

  [[nodiscard]] Tensors apply_transformed(Identity own, const Transform& transform,
                                          Tensors operands) const override {
    const auto f = [inner = f_, transform](const Rounds& rounds) {
      return transform(inner(rounds));
    };
    return std::make_shared<Replay>(std::move(own), f, count_position_, *this)
        ->apply(std::move(operands));
  }

  CountedFunction f_;
  size_t count_position_;
  mutable std::atomic<int64_t> runs_ = 0;
  mutable std::mutex mutex_;
  mutable std::map<int64_t, Compiled> programs_;  // by capacity
};

/// Gives the loop's carries where those are floats, and then whether the count was wrong.
Tensors run_as_scan(const Loop& loop, const Rounds& rounds, const Tensors& operands) {
  const size_t carry_count = loop.shape.carry_count;
  const Tensors start = part_of(operands, 0, carry_count),
                shared = part_of(operands, carry_count, loop.body.inputs.size() - carry_count);
  const auto iterate = [&](const Tensors& carries) {
    return interpret(loop.body, joined(carries, shared), loop.body.results);
  };
  // With no mask, one more carry says whether each iteration has been a real one.
  const auto step = [&](const Carried& at) {
    if (rounds.is_masked) return Carried{masked_iteration(loop, at.carries, iterate), {}};
    const Tensor are_real = at.carries.back() & at.carries[goes_on_carry];
    return Carried{joined(iterate(part_of(at.carries, 0, carry_count)), Tensors{are_real}), {}};
  };
  LoopSpec spec{loop.kind, rounds.capacity, false, &loop, ScanShape::End::count, rounds.count,
                true};
  spec.keeps_costly_values = !rounds.is_masked;
  Tensors outputs = joined(start, rounds.is_masked ? start : Tensors{start[goes_on_carry]});
  if (rounds.capacity > 0) outputs = run_loop(spec, step, {outputs, {}}).carries;
  const Tensor is_wrong =
      rounds.is_masked ? outputs[goes_on_carry] : outputs[goes_on_carry] | ~outputs.back();
  outputs.resize(carry_count);
  std::erase_if(outputs, [](const Tensor& each) { return !is_floating(each.dtype()); });
  outputs.push_back(is_wrong);
  return outputs;
}

Tensor as_condition(const Tensor& value) {
  if (layout_of(while_name, value).numel != 1) {
    fail(while_name, "the condition must have one element, got shape ", value.shape(),
         "; use any() or all()");
  }
  return reshape(value.dtype() == boolean ? value : value != 0, {});
}

}  // namespace

Tensors masked_iteration(const Loop& loop, const Tensors& carries, const ListFunction& iterate) {
  const size_t count = loop.shape.carry_count;
  const Tensor& goes_on = carries[goes_on_carry];
  Tensors inputs = part_of(carries, 0, count);
  for (size_t k = 0; k < count; ++k) {
    if (!loop.generators[k]) inputs[k] = where_samples(goes_on, carries[k], carries[count + k]);
  }
  Tensors next = iterate(inputs);
  for (size_t k = 0; k < count && has_any(loop.generators); ++k) {  // its draws do not repeat
    if (!loop.generators[k]) next[k] = where_samples(goes_on, next[k], carries[k]);
  }
  return joined(std::move(next), inputs);
}

Tensors pull_back_while(const std::shared_ptr<const Loop>& loop, const Tensors& operands,
                        const Tensor& count, const Tensors& gradients, const Dependence& needed) {
  Tensors seeds;
  for (size_t k = 0; k < gradients.size(); ++k) {
    if (is_floating(operands[k].dtype())) seeds.push_back(gradients[k]);
  }
  Dependence wanted = needed;
  wanted.push_back(false);
  const auto as_scan = [loop](const Rounds& rounds) -> ListFunction {
    return [loop, rounds](const Tensors& given) { return run_as_scan(*loop, rounds, given); };
  };
  const Replay replay({while_name, {}, loop}, as_scan, operands.size(), *loop);
  Tensors totals = replay.pull_back(joined(operands, Tensors{count}), seeds, wanted);
  totals.pop_back();
  // With no iterations, a batch of replays gives zeros.
  for (size_t k = 0; k < totals.size(); ++k) {
    if (!totals[k].defined()) continue;
    const bool is_given = k < gradients.size() && gradients[k].defined();
    totals[k] = where_samples(operands[goes_on_carry], totals[k],
                              is_given ? gradients[k] : zeros_like(totals[k]));
  }
  return totals;
}

Tensors run_while(LoopSpec spec, const ListCondition& condition, const ListFunction& step,
                  Tensors start, int64_t max_iterations) {
  if (max_iterations < 0)
    fail(while_name, "needs max_iterations of at least 0, got ", max_iterations);
  if (max_iterations == 0) return start;
  spec.end = ScanShape::End::condition;
  spec.length = 2;
  const Tensor starts = as_condition(condition(start));
  const auto counted_step = [&](const Carried& at) {
    const Tensors next = step(rest_of(at.carries, first_own_carry));
    const Tensor count = at.carries[count_carry] + 1;
    Tensor goes_on = as_condition(condition(next));
    if (max_iterations < INT64_MAX)
      goes_on = goes_on & (count < static_cast<double>(max_iterations));
    return Carried{joined({goes_on, count}, next), {}};
  };
  const Carried last =
      run_loop(spec, counted_step, {joined({starts, zeros({}, f64, starts.device())}, start), {}});
  return rest_of(last.carries, first_own_carry);
}

Tensors call_while(const ListCondition& condition, const ListFunction& step, Tensors start,
                   WhileOptions options) {
  return run_while({LoopSpec::Kind::while_loop, 0}, condition, step, std::move(start),
                   options.max_iterations);
}

Tensors repeat_while(const ListCondition& condition, const ListFunction& step, Tensors start,
                     int64_t max_iterations) {
  return run_while({.kind = LoopSpec::Kind::while_loop, .length = 0, .is_repeatable = true},
                   condition, step, std::move(start), max_iterations);
}

}  // namespace reel::detail
