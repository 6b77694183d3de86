#include "export/pure_trace.h"
#include <reel/detail/fail.h>
#include <reel/internal/transaction.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "trace/function_tracer.h"

namespace reel::detail {
namespace {

/// By the number of ops that came before each.
using Composites = std::multimap<size_t, PureTrace::Step>;

/// From the last to the first, so that a composite hides the ops that computed its outputs.
std::vector<PureTrace::Step> needed_steps(const Graph& graph, const Composites& composites) {
  std::set<size_t> wanted;
  for (const Graph::Result& result : graph.results) wanted.insert(result.use->value);
  std::vector<PureTrace::Step> steps;
  const auto offer = [&](const PureTrace::Step& step) {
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
    PureTrace::Step step{op.prim, op.attributes, {op.callee, scan_of(op)}, {}, {}, {}, op.outputs};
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
      trace.values.push_back({shape_of(*layout), layout->dtype, constant,
                              variables.contains(Access::array(constant))});
    }
    return numbers[value];
  };
  for (const std::optional<size_t>& input : graph.inputs) trace.inputs.push_back(number_of(*input));
  trace.steps = needed_steps(graph, composites);
  for (PureTrace::Step& step : trace.steps) {
    for (size_t& value : step.inputs) value = number_of(value);
    for (size_t& value : step.outputs) value = number_of(value);
  }
  for (const Graph::Result& result : graph.results)
    trace.results.push_back(number_of(result.use->value));
  return trace;
}

/// The first callee, in a loop's body too, that is no plain scan.
const Callee* unexportable(const Callee& callee) {
  const Scan* const scan = callee.as_scan();
  if (!scan || scan->shape.end != ScanShape::End::length) return &callee;
  for (const Graph::Op& op : scan->body.ops) {
    if (const Callee* inner = op.callee ? unexportable(*op.callee) : nullptr) return inner;
  }
  return nullptr;
}

/// A Variable's value stays a constant, which the exporter stores as a weight.
class PureTracer final : public FunctionTracer {
 public:
  PureTrace trace(const std::function<Tensors(const Tensors&)>& f, const Tensors& arguments) {
    Tensors stand_ins;
    for (const Tensor& argument : arguments) stand_ins.push_back(add_input(argument));
    run([&] {
      for (const Tensor& result : f(stand_ins)) {
        if (result.defined()) add_result(result);
      }
    });
    if (trace_.error) std::rethrow_exception(trace_.error);
    for (const Transaction::Write& write : *trace_.writes) {
      if (write.cell.role() == Cell::Role::value && !has_made(write.cell))
        note(unsupported("changes a variable, as a batch norm does until eval() is called"));
    }
    std::set<const void*> weights;
    for (const Trace::CellRead& read : trace_.reads) {
      if (read.cell.role() == Cell::Role::value && read.value.defined())
        weights.insert(Access::array(read.value));
    }
    PureTrace pure = needed_part(graph, composites_, weights);
    // What may pass, such as a table that is built on the first call, is a constant of the graph.
    if (const Obstacle* obstacle = trace_.main_obstacle(); obstacle && !obstacle->may_pass())
      pure.obstacle = obstacle->text();
    pure.slices = slices_;
    pure.takes_gradients = takes_gradients_;
    return pure;
  }

 private:
  [[nodiscard]] bool is_exporter() const override { return true; }
  [[nodiscard]] bool becomes_input(const Tensor& /*value*/) const override { return false; }

  void on_composite(Composite kind, const Tensors& inputs, const std::vector<double>& numbers,
                    const Tensors& outputs) override {
    PureTrace::Step step{.composite = kind, .numbers = numbers};
    for (const Tensor& x : inputs)
      step.inputs.push_back(x.defined() ? use_of(x, false).value : PureTrace::absent);
    for (const Tensor& y : outputs) step.outputs.push_back(use_of(y, false).value);
    composites_.emplace(graph.ops.size(), std::move(step));
    absorb();
  }

  void on_nested_call(const NestedCall& call) override {
    FunctionTracer::on_nested_call(call);
    if (const Callee* callee = unexportable(*call.callee))
      note({Obstacle::Kind::unsupported, callee->name(), "has no form in ONNX"});
  }
  void on_custom_code(CustomCode& code) override { code.may_be_recorded = false; }

  void on_slice(int64_t bound, int64_t size) override {
    slices_.emplace_back(bound, size);
    absorb();
  }
  void on_pass(std::span<const Tensor> /*targets*/) override { takes_gradients_ = true; }

  void on_condition(const Tensor& value, bool /*outcome*/, bool is_check) override {
    if (!is_check) on_host_read("an if or a while", value);
  }
  void on_host_read(const char* op, const Tensor& value) override {
    if (has_computed(value)) FunctionTracer::on_host_read(op, value);
  }

  Composites composites_;
  std::vector<std::pair<int64_t, int64_t>> slices_;
  bool takes_gradients_ = false;
};

}  // namespace

// Off the tape, ops leave out what only guards their gradients. So that is tried first.
PureTrace pure_trace_of(const std::function<Tensors(const Tensors&)>& f, const Tensors& arguments) {
  for (bool taping = false;; taping = true) {
    const Scoped mode(modes.taping, taping);
    try {
      PureTrace trace = PureTracer().trace(f, arguments);
      if (taping || !trace.takes_gradients) return trace;
    } catch (const Error&) {
      if (taping) throw;
    }
  }
}

PureTrace pure_trace_of(const Graph& graph) { return needed_part(graph, {}, {}); }

}  // namespace reel::detail
