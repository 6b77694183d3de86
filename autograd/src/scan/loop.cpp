// Applies a loop, to one sample or to a batch.
#include "scan/loop.h"

#include <reel/detail/thread_state.h>
#include <reel/internal/checks.h>
#include <reel/ops.h>

#include <random>

#include "nested/batched_graph.h"
#include "rules/batching.h"
#include "tape/compound_op.h"
#include "tape/tape_observer.h"

namespace reel::detail {
namespace {

/// The body's results for a batch. Each marked carry has the axis of the batch.
Tensors iterate_batched(const Loop& loop, const Tensors& inputs, const LoopDependence& marks,
                        const Chunk& chunk) {
  Tensors results = interpret_batched(loop.body, inputs, loop.body.results, marks.values, chunk);
  for (size_t k = 0; k < loop.shape.carry_count; ++k) {
    if (marks.outputs[k] && !marks.values[loop.body.results[k].use->value])
      results[k] = repeated(results[k], chunk);
  }
  return results;
}

/// For a `while_loop` whose samples each stop by themselves. It goes on while any of them does.
Tensors run_until_all_stop(const Loop& loop, const Tensors& operands, const LoopDependence& marks,
                           const Chunk& chunk) {
  const size_t count = loop.shape.carry_count;
  Tensors outputs = part_of(operands, 0, count);
  if (chunk.size > 0) {
    const Tensor& runs = operands[goes_on_carry];
    const Tensors inputs = with_idle_samples_replaced(operands, marks.inputs, runs);
    const auto iterate = [&](const Tensors& carries) {
      return iterate_batched(loop, joined(carries, rest_of(inputs, count)), marks, chunk);
    };
    const Tensors last = run_while(
        loop.derived_spec(operands),
        [](const Tensors& carries) { return any(carries[goes_on_carry]); },
        [&](const Tensors& carries) { return masked_iteration(loop, carries, iterate); },
        joined(part_of(inputs, 0, count), part_of(inputs, 0, count)));
    for (size_t k = 0; k < count; ++k) {
      if (marks.outputs[k]) outputs[k] = where_samples(runs, last[k], operands[k]);
    }
  }
  // All samples share the generator, whose state must not depend on when they stop. So it goes on
  // with another key, and one that no loop inside has used.
  const auto jump = static_cast<int64_t>(std::mt19937_64(loop.op_count)() >> 32);
  for (size_t k = 0; k < count; ++k) {
    if (!marks.outputs[k]) outputs[k] = operands[k] + tensor({jump, int64_t{0}});
  }
  return outputs;
}

}  // namespace

Tensors Loop::apply_with_count(Tensors operands, const Tensor& count) const {
  for (size_t k = 0; k < first_shared(); ++k) operands[k] = contiguous(operands[k]);
  for (size_t k = first_shared(); k < operands.size(); ++k) {
    if (!has_same_strides(layout_of(operands[k]), *body.values[*body.inputs[k]].layout))
      return rerun(operands,
                   [&](const Tensors& inputs) { return interpret(body, inputs, body.results); });
  }
  std::optional<Tensors> outputs;
  if (TapeObserver* observer = TapeObserver::innermost())
    outputs = observer->intercept_nested_call(*this, operands, is_taped_on(operands));
  return conclude(operands, outputs ? std::move(*outputs) : evaluate_unobserved(*this, operands),
                  count);
}

Tensors Loop::evaluate(const Tensors& operands) const {
  if (!is_dry_run) return evaluate_scan(*this, operands);
  Tensors outputs;
  for (const Graph::Result& result : body.results) {
    const Layout& one = *body.values[result.use->value].layout;
    const int rows = outputs.size() < shape.carry_count ? 0 : 1;
    outputs.push_back(
        zeros(sub_shape({shape.length}, 0, rows, shape_of(one)), one.dtype, Device{one.device}));
  }
  return outputs;
}

bool Loop::is_taped_on(const Tensors& operands) const {
  return is_differentiable && modes.taping && std::ranges::any_of(operands, &Tensor::requires_grad);
}

Tensors Loop::conclude(const Tensors& operands, Tensors outputs, const Tensor& count) const {
  Dependence taped;
  for (const Tensor& operand : operands) taped.push_back(operand.requires_grad());
  Tensor whole;
  if (is_taped_on(operands)) {
    taped = LoopDependence(*this, taped, along_the_tape).outputs;
    Tensors history = rest_of(outputs, outputs.size() - history_count);
    if (is_while()) history = {count.defined() ? count : outputs[count_carry]};
    whole = tape_compound(taped_loop(shared_from_this(), operands, std::move(history), taped),
                          operands);
    for (size_t k = 0; k < outputs.size(); ++k) {
      if (taped[k]) project(whole, k, outputs[k]);
    }
  }
  Observer::notify(&TapeObserver::on_nested_call,
                   NestedCall{shared_from_this(), operands, whole, outputs});
  return outputs;
}

Tensors Loop::rerun(const Tensors& operands, const ListFunction& step) const {
  const size_t carry_count = shape.carry_count;
  const auto on_parts = [&](const Carried& at) {
    const Tensors results =
        step(joined(joined(at.carries, at.rows), std::span(operands).subspan(first_shared())));
    return Carried{part_of(results, 0, carry_count), rest_of(results, carry_count)};
  };
  const Carried last = run_loop(
      derived_spec(operands), on_parts,
      {part_of(operands, 0, carry_count), part_of(operands, carry_count, shape.row_count)});
  return joined(last.carries, last.rows);
}

// The batch goes inside: each iteration takes one row of all samples.
Tensors Loop::apply_batched(Tensors operands, const Dependence& mapped, const Chunk& chunk) const {
  const LoopDependence marks(*this, mapped, chunk.dependence_rule());
  if (!has_any(marks.values)) return apply(std::move(operands));
  const size_t carry_count = shape.carry_count;
  if (!chunk.size && std::ranges::count(marks.outputs, false) == 0) return {};
  for (size_t k = 0; k < operands.size(); ++k) {
    if (!marks.inputs[k]) continue;
    if (!mapped[k] || !chunk.size) {
      operands[k] = repeated(operands[k], chunk);
    } else if (k >= carry_count && k < first_shared()) {
      operands[k] = with_axis_moved(operands[k], 0, 1);
    }
  }
  if (is_while() && marks.inputs[goes_on_carry])
    return run_until_all_stop(*this, operands, marks, chunk);
  Tensors outputs = rerun(operands, [&](const Tensors& inputs) {
    return iterate_batched(*this, inputs, marks, chunk);
  });
  for (size_t k = carry_count; chunk.size && k < outputs.size(); ++k) {
    if (marks.outputs[k]) outputs[k] = with_axis_moved(outputs[k], 1, 0);
  }
  return outputs;
}

}  // namespace reel::detail
