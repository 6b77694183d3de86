// Splits a traced step into what runs once, before the loop, and the loop's body.
#include <reel/internal/observer.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <unordered_set>

#include "scan/traced_step.h"

namespace reel::detail {
namespace {

/// What a value depends on. A fixed one is small, and stays in the body for its program to fold.
enum class Level : uint8_t { fixed, shared, varying };

bool is_small(const Layout& layout) { return layout.device < 0 && layout.numel <= 256; }

Tensor hidden_copy_of(const Tensor& x) {
  const Unobserved unobserved;
  return layout_of(x).dense
             ? apply(Prim::convert, ConvertAttrs{x.dtype(), x.dtype(), Order::any}, x)
             : x;
}

class BodyBuilder {
 public:
  BodyBuilder(const Graph& step, size_t varying_count, const LoopSpec& spec)
      : step_(step),
        is_backward_(spec.origin && spec.reverse != spec.origin->shape.reverse),
        levels_(step.values.size(), Level::shared),
        is_needed_(levels_.size()),
        places_(levels_.size()) {
    std::unordered_set<const Array*> inherited;
    if (spec.origin) {
      for (const Graph::Value& value : spec.origin->body.values)
        inherited.insert(Access::array(value.constant));
    }
    for (size_t value = 0; value < levels_.size(); ++value) {
      // No tracer further out can know a constant that nothing else holds.
      const Array* constant = Access::array(step.values[value].constant);
      if (!constant || !is_small(*constant)) continue;
      if (inherited.contains(constant) || (constant->refs.unique() && !constant->base))
        levels_[value] = Level::fixed;
    }
    for (size_t k = 0; k < varying_count; ++k) levels_[*step.inputs[k]] = Level::varying;
    for (const Graph::Op& op : step.ops) {
      const bool is_foldable = !op.callee && is_small(*step.values[op.outputs[0]].layout);
      Level level = is_foldable ? Level::fixed : Level::shared;
      for (const Graph::Use& use : op.inputs) level = std::max(level, level_of(use));
      // A loop that may have no iterations must then not fail, or go round a loop inside.
      const bool must_wait = spec.end != ScanShape::End::length && (op.callee || checks_values(op));
      if (op.prim == Prim::random || spec.length == 1 || must_wait) level = Level::varying;
      for (const size_t output : op.outputs) levels_[output] = level;
    }
    for (const Graph::Result& result : step.results) is_needed_[result.use->value] = true;
    for (const Graph::Op& op : step.ops | std::views::reverse) {
      if (!is_in_body(op)) continue;
      for (const Graph::Use& use : op.inputs) is_needed_[use.value] = true;
    }
  }

  [[nodiscard]] bool is_varying(const Graph::Op& op) const {
    return levels_[op.outputs[0]] == Level::varying;
  }
  [[nodiscard]] bool is_fixed(size_t value) const { return levels_[value] == Level::fixed; }
  [[nodiscard]] bool needs_input(size_t k) const { return is_needed_[*step_.inputs[k]]; }
  void add_input(size_t k) { body.inputs.emplace_back(place_of(*step_.inputs[k])); }

  void add_ops_and_results() {
    for (Graph::Op op : step_.ops) {
      if (!is_in_body(op)) continue;
      for (Graph::Use& use : op.inputs) use = in_body(use);
      for (size_t& output : op.outputs) output = place_of(output);
      body.ops.push_back(std::move(op));
    }
    for (const Graph::Result& result : step_.results)
      body.results.push_back({in_body(*result.use)});
  }

  Graph body;
  std::vector<Graph::Result> shared;  // of the step, for the body's last inputs

 private:
  [[nodiscard]] Level level_of(const Graph::Use& use) const {
    return use.entry ? Level::shared : levels_[use.value];
  }

  [[nodiscard]] bool is_in_body(const Graph::Op& op) const {
    return levels_[op.outputs[0]] != Level::shared &&
           ((!is_backward_ && checks_values(op)) ||
            std::ranges::any_of(op.outputs, [&](size_t output) { return is_needed_[output]; }));
  }

  size_t place_of(size_t value) {
    if (!places_[value]) {
      places_[value] = body.values.size();
      body.values.push_back(step_.values[value]);
    }
    return *places_[value];
  }

  Graph::Use in_body(const Graph::Use& use) {
    if (level_of(use) != Level::shared) return {place_of(use.value), use.is_taped};
    const auto [found, is_new] =
        lifted_.emplace(std::tuple(use.value, use.is_taped, use.entry), body.values.size());
    if (is_new) {
      body.inputs.emplace_back(body.values.size());
      body.values.push_back({step_.values[use.value].layout, {}});
      shared.push_back({use});
    }
    return {found->second, use.is_taped};
  }

  const Graph& step_;
  bool is_backward_;           // so that the loop which it comes from has made all checks
  std::vector<Level> levels_;  // by the step's value, as are the next two
  Dependence is_needed_;
  std::vector<std::optional<size_t>> places_;
  std::map<std::tuple<size_t, bool, std::optional<size_t>>, size_t> lifted_;
};

/// The positions of the ops whose outputs take less time to keep than to compute again, or none if
/// they would take much memory.
std::vector<size_t> costly_ops(const Graph& body, int64_t length) {
  constexpr int64_t least_elements = 512, most_bytes = int64_t{32} << 20;
  std::vector<size_t> costly;
  Dependence feeds_series(body.values.size());
  int64_t bytes = 0;
  for (size_t k = body.ops.size(); k-- > 0;) {
    const Graph::Op& op = body.ops[k];
    const Layout& output = *body.values[op.outputs[0]].layout;
    const bool is_series = is_elementwise(op.prim) && about(op.prim).cost != Cost::simple;
    if (output.numel < least_elements || !output.contiguous || !is_floating(output.dtype)) continue;
    if (is_series) feeds_series[op.inputs[0].value] = true;
    if (!is_series && (op.prim != Prim::matmul || feeds_series[op.outputs[0]])) continue;
    costly.push_back(k);
    bytes += length * output.numel * static_cast<int64_t>(size_of(output.dtype));
  }
  return bytes <= most_bytes ? costly : std::vector<size_t>();
}

void add_history(Loop& loop, bool keeps_costly_values) {
  Graph& body = loop.body;
  const size_t first = body.results.size();
  for (size_t k = 0; k < loop.shape.carry_count; ++k)
    body.results.push_back({Graph::Use{*body.inputs[k], false}});
  if (keeps_costly_values) loop.saved_ops = costly_ops(body, loop.shape.length);
  for (size_t k = 0; k < body.ops.size() && loop.shape.length > 1; ++k) {
    const Loop* const inner = while_loop_of(body.ops[k]);
    if (inner && inner->is_differentiable) loop.saved_ops.push_back(k);
  }
  for (const size_t k : loop.saved_ops) {
    const Graph::Op& op = body.ops[k];
    body.results.push_back({Graph::Use{op.outputs[op.callee ? count_carry : 0], false}});
  }
  loop.history_count = body.results.size() - first;
}

size_t op_count_of(const Graph& body) {
  size_t count = body.ops.size();
  for (const Graph::Op& op : body.ops) {
    if (scan_of(op)) count += static_cast<const Loop*>(scan_of(op))->op_count;
  }
  return count;
}

}  // namespace

std::shared_ptr<const Loop> close_loop(const LoopSpec& spec, TracedStep& traced, size_t row_count,
                                       Tensors& operands) {
  const size_t carry_count = traced.carry_count;
  BodyBuilder builder(traced.graph, carry_count + row_count, spec);
  for (size_t k = 0; k < carry_count + row_count; ++k) {
    if (k >= carry_count && !builder.needs_input(k)) continue;
    builder.add_input(k);
    operands.push_back(traced.inputs[k]);
  }
  const auto loop = std::make_shared<Loop>();
  loop->shape = {carry_count, operands.size() - carry_count, spec.length, spec.reverse, spec.end};
  builder.add_ops_and_results();
  // The body keeps its own constants. An outer tracer that meets one gets a copy that nobody else
  // holds, and so knows it for a constant too.
  for (size_t k = 0; Graph::Value & value : traced.graph.values) {
    if (builder.is_fixed(k++) && value.constant.defined() && is_observed())
      value.constant = hidden_copy_of(value.constant);
  }
  const auto run_op = [&](const Graph::Op& op, Tensors& inputs) {
    return builder.is_varying(op) ? Outputs() : apply_op(op, inputs);
  };
  const auto run_callee = [&](const Graph::Op& op, Tensors& inputs) {
    return builder.is_varying(op) ? Tensors(op.outputs.size()) : apply_callee(op, inputs);
  };
  operands = joined(std::move(operands),
                    interpret(traced.graph, traced.inputs, builder.shared, run_op, run_callee));
  loop->body = std::move(builder.body);
  if (spec.end == ScanShape::End::count) {
    loop->body.inputs.emplace_back(loop->body.values.size());
    loop->body.values.push_back({std::make_shared<Layout>(layout_of(spec.count)), {}});
    operands.push_back(spec.count);
  }
  loop->kind = spec.kind;
  loop->generators = generators_of(loop->body);
  loop->epoch = spec.origin ? spec.origin->epoch : current_epoch.load(std::memory_order_relaxed);
  loop->op_count = spec.origin ? spec.origin->op_count : op_count_of(loop->body);
  loop->is_differentiable = modes.taping && std::ranges::any_of(operands, &Tensor::requires_grad);
  if (loop->is_differentiable && !loop->is_while()) add_history(*loop, spec.keeps_costly_values);
  return loop;
}

}  // namespace reel::detail
