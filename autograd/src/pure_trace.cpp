#include <reel/detail/cell.h>
#include <reel/detail/fail.h>
#include <reel/detail/pure_trace.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "tracer.h"

namespace reel::detail {
namespace {

using Step = PureTrace::Step;
/// By the number of ops that came before each.
using Composites = std::multimap<size_t, Step>;

/// From the last to the first, so that a composite hides the ops that computed its outputs.
std::vector<Step> needed_steps(const Graph& graph, const Composites& composites) {
  std::set<size_t> wanted;
  for (const Graph::Result& result : graph.results) wanted.insert(result.use->value);
  std::vector<Step> steps;
  const auto offer = [&](const Step& step) {
    size_t given = 0;
    for (const size_t output : step.outputs) given += wanted.erase(output);
    if (given == 0) return;
    wanted.insert(step.inputs.begin(), step.inputs.end());
    steps.push_back(step);
  };
  auto composite = composites.rbegin();
  for (size_t k = graph.ops.size(); k-- > 0;) {
    for (; composite != composites.rend() && composite->first > k; ++composite)
      offer(composite->second);
    const Graph::Op& op = graph.ops[k];
    Step step{op.prim, op.attributes, op.scan, {}, {}, {}, op.outputs};
    for (const Graph::Use& input : op.inputs) step.inputs.push_back(input.value);
    if (op.prim == Prim::random) step.inputs.clear();  // the generator stays behind
    offer(step);
  }
  std::ranges::reverse(steps);
  return steps;
}

PureTrace needed_part(const Graph& graph, const Composites& composites,
                      const std::set<const void*>& variables) {
  PureTrace trace;
  std::vector<size_t> numbers(graph.values.size(), PureTrace::absent);
  const auto number_of = [&](size_t value) {
    if (value == PureTrace::absent) return value;
    if (numbers[value] == PureTrace::absent) {
      numbers[value] = trace.values.size();
      const auto& [layout, constant] = graph.values[value];
      trace.values.push_back(
          {shape_of(layout), layout.dtype, constant, variables.contains(Access::array(constant))});
    }
    return numbers[value];
  };
  for (const std::optional<size_t>& input : graph.inputs) trace.inputs.push_back(number_of(*input));
  trace.steps = needed_steps(graph, composites);
  for (Step& step : trace.steps) {
    for (size_t& value : step.inputs) value = number_of(value);
    for (size_t& value : step.outputs) value = number_of(value);
  }
  for (const Graph::Result& result : graph.results)
    trace.results.push_back(number_of(result.use->value));
  return trace;
}

class PureTracer final : public Tracer, public CompositeListener {
 public:
  PureTrace run(const std::function<Tensors(const Tensors&)>& f, const Tensors& arguments) {
    const Overlay overlay;
    Tensors stand_ins;
    for (const Tensor& argument : arguments) stand_ins.push_back(add_input(argument));
    for (const Tensor& result : f(stand_ins)) {
      if (result.defined()) add_result(result);
    }
    for (const auto& [cell, value] : overlay.writes()) {
      if (is_variable(cell))
        obstruct("it changes a variable, as a batch norm does until eval() is called");
    }
    PureTrace trace = needed_part(graph, composites_, variables_);
    trace.obstacle = obstacle_;
    return trace;
  }

  bool takes_gradients = false;

 private:
  void obstruct(std::string cause) {
    if (obstacle_.empty()) obstacle_ = std::move(cause);
  }

  /// And no gradient, nor one of the function's own.
  [[nodiscard]] bool is_variable(const Cell& cell) const {
    return !cell.mutex() && cell.id() != generator().id() && !new_cells_.contains(cell.id());
  }

  void on_composite(Composite kind, const Tensors& inputs, const std::vector<double>& numbers,
                    const Tensors& outputs) override {
    Step step{.composite = kind, .numbers = numbers};
    for (const Tensor& x : inputs)
      step.inputs.push_back(x.defined() ? use_of(x, false).value : PureTrace::absent);
    for (const Tensor& y : outputs) step.outputs.push_back(use_of(y, false).value);
    composites_.emplace(graph.ops.size(), std::move(step));
  }

  void on_pass(std::span<const Tensor> /*targets*/) override { takes_gradients = true; }
  void on_cell_made(const Cell& cell) override { new_cells_.insert(cell.id()); }
  void on_cell_read(const Cell& cell) override {
    if (is_variable(cell) && cell.read().defined()) variables_.insert(Access::array(cell.read()));
  }

  void on_condition(const Tensor& value, bool /*outcome*/, bool is_check) override {
    if (!is_check) on_host_read("an if or a while", value);
  }
  void on_host_read(const char* op, const Tensor& value) override {
    if (has_computed(value)) obstruct(join(op, " reads a value on the host"));
  }
  void on_host_work(const char* op, const char* what) override { obstruct(join(op, " ", what)); }
  void on_custom_op(const CustomCall& call) override {
    obstruct(join("the custom op ", call.name, " runs code of its own on the host"));
  }

  Composites composites_;
  std::set<const void*> variables_, new_cells_;
  std::string obstacle_;
};

}  // namespace

// Off the tape, ops leave out what only guards their gradients. So that is tried first.
PureTrace pure_trace_of(const std::function<Tensors(const Tensors&)>& f, const Tensors& arguments) {
  static_cast<void>(generator());  // so that it is not taken for a cell that the function makes
  for (bool taping = false;; taping = true) {
    const Scoped mode(modes.taping, taping);
    PureTracer tracer;
    try {
      PureTrace trace = tracer.run(f, arguments);
      if (taping || !tracer.takes_gradients) return trace;
    } catch (const Error&) {
      if (taping) throw;
    }
  }
}

PureTrace pure_trace_of(const Graph& graph) { return needed_part(graph, {}, {}); }

}  // namespace reel::detail
