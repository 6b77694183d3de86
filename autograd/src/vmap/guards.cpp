#include "vmap/guards.h"

#include <reel/grad.h>
#include <reel/ops.h>

#include <map>
#include <numeric>

#include "nested/batched_graph.h"

namespace reel::detail {
namespace {

/// Runs the ops that the conditions need, off the tape, on the samples that remain.
class GuardRunner {
 public:
  GuardRunner(const Graph& graph, std::span<const SampleGuard> guards, const Tensors& inputs,
              const Chunk& chunk)
      : graph_(graph),
        mapped_(dependence_in(graph, Dependence(inputs.size(), true), chunk.dependence_rule())),
        uses_(graph.values.size()),
        remaining_(static_cast<size_t>(*chunk.size)),
        chunk_(chunk) {
    std::iota(remaining_.begin(), remaining_.end(), chunk.first);
    for (const SampleGuard& guard : guards) ++uses_[guard.condition];
    for (size_t k = guards.back().position; k-- > 0;) {
      if (!is_needed(graph.ops[k])) continue;
      for (const Graph::Use& use : graph.ops[k].inputs) ++uses_[use.value];
    }
    for (size_t k = 0; k < inputs.size(); ++k) {
      if (graph.inputs[k]) keep(*graph.inputs[k], inputs[k].detach());
    }
  }

  Samples pass(const SampleGuard& guard) {
    if (remaining_.empty()) return {};
    for (; next_op_ < guard.position; ++next_op_) run(graph_.ops[next_op_]);
    const Tensor stays = (flatten(take(guard.condition)) != 0) == guard.outcome;
    // For an outer transform this is one condition, and no read of the elements.
    if (!mapped_[guard.condition] || all(stays)) return {};
    const std::vector<int> marks = stays.to_vector<int>();
    Samples staying, leaving, rows;
    for (size_t k = 0; k < marks.size(); ++k) {
      const bool goes_on = marks[k] != 0 || remaining_[k] == 0;
      (goes_on ? staying : leaving).push_back(remaining_[k]);
      if (goes_on) rows.push_back(static_cast<int64_t>(k));
    }
    remaining_ = std::move(staying);
    chunk_.size = std::ssize(remaining_);
    const Tensor index = tensor(rows);
    for (auto& [value, batch] : live_) {
      if (mapped_[value]) batch = index_select(batch, 0, index.to(batch.device()));
    }
    return leaving;
  }

 private:
  [[nodiscard]] bool is_needed(const Graph::Op& op) const {
    return std::ranges::any_of(op.outputs, [&](size_t output) { return uses_[output] > 0; });
  }

  void keep(size_t value, Tensor batch) {
    if (uses_[value] > 0) live_[value] = std::move(batch);
  }

  Tensor take(size_t value) {
    if (graph_.values[value].constant.defined()) return graph_.values[value].constant;
    return --uses_[value] > 0 ? live_[value] : std::move(live_.extract(value).mapped());
  }

  void run(const Graph::Op& op) {
    if (!is_needed(op)) return;
    Tensors operands;
    for (const Graph::Use& use : op.inputs) operands.push_back(take(use.value));
    Tensors outputs = apply_to_batch(graph_, op, operands, mapped_, chunk_);
    for (size_t k = 0; k < outputs.size(); ++k) keep(op.outputs[k], std::move(outputs[k]));
  }

  const Graph& graph_;
  Dependence mapped_;
  std::vector<size_t> uses_;  // that are yet to come, by value
  std::map<size_t, Tensor> live_;
  Samples remaining_;
  Chunk chunk_;
  size_t next_op_ = 0;
};

}  // namespace

std::vector<Samples> leaving_samples(const Graph& graph, std::span<const SampleGuard> guards,
                                     const Tensors& inputs, Chunk chunk) {
  const NoGrad no_grad;
  GuardRunner runner(graph, guards, inputs, chunk);
  std::vector<Samples> leaving;
  for (const SampleGuard& guard : guards) leaving.push_back(runner.pass(guard));
  return leaving;
}

}  // namespace reel::detail
