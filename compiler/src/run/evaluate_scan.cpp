// Computes a scan by itself, outside of any larger program.
//
// A short one interprets its body for each row. A long one gets a program of its own.
#include <reel/detail/thread_state.h>
#include <reel/internal/observer.h>
#include <reel/internal/pending.h>
#include <reel/internal/program.h>
#include <reel/ops.h>

#include "core/evaluate.h"

namespace reel::detail {
namespace {

/// Planning a body costs about as much as interpreting it so often.
constexpr int64_t least_compiled_length = 32;

Tensors blank_outputs(const Scan& scan) {
  Tensors outputs;
  for (const Graph::Result& result : scan.body.results) {
    const Layout& one = *scan.body.values[result.use->value].layout;
    Shape shape;
    if (outputs.size() >= scan.shape.carry_count) shape.push_back(scan.shape.length);
    for (const int64_t size : shape_of(one)) shape.push_back(size);
    outputs.push_back(allocate("scan", shape, one.dtype, one.device));
  }
  return outputs;
}

Tensors interpreted(const Scan& scan, const Tensors& operands) {
  const auto [carry_count, row_count, length, reverse] = scan.shape;
  Tensors outputs = blank_outputs(scan), inputs = operands;
  for (int64_t step = 0; step < length; ++step) {
    const int64_t at = reverse ? length - 1 - step : step;
    for (size_t k = carry_count; k < carry_count + row_count; ++k) inputs[k] = operands[k][at];
    Tensors results = interpret(scan.body, inputs, scan.body.results);
    std::move(results.begin(), results.begin() + static_cast<ptrdiff_t>(carry_count),
              inputs.begin());
    for (size_t k = carry_count; k < results.size(); ++k)
      copy_elements(layout_of(outputs[k][at]), layout_of(results[k]));
  }
  for (size_t k = 0; k < carry_count; ++k)
    copy_elements(layout_of(outputs[k]), layout_of(inputs[k]));
  return outputs;
}

Tensors compiled(const std::shared_ptr<const Scan>& scan, const Tensors& operands) {
  Graph graph;
  Graph::Op op{.prim = Prim::scan, .segment = 0, .scan = scan};
  std::vector<const Tensor*> inputs;
  for (const Tensor& operand : operands) {
    op.inputs.push_back({graph.values.size(), false});
    graph.inputs.emplace_back(graph.values.size());
    graph.values.push_back({std::make_shared<Layout>(layout_of(operand)), {}});
    inputs.push_back(&operand);
  }
  for (const Tensor& output : blank_outputs(*scan)) {
    op.outputs.push_back(graph.values.size());
    graph.results.push_back({Graph::Use{graph.values.size(), false}});
    graph.values.push_back({std::make_shared<Layout>(layout_of(output)), {}});
  }
  Tensors outputs(op.outputs.size());
  graph.ops.push_back(std::move(op));
  const auto program = compiler::program_of(std::move(graph));
  run_segment(*borrow_frame(*program), 0, inputs.data(), outputs.data(), false);
  return outputs;
}

}  // namespace

Tensors evaluate_scan(const std::shared_ptr<const Scan>& scan, Tensors operands) {
  const Unobserved unobserved;
  const Scoped untaped(modes.taping, false);
  for (Tensor& operand : operands) {
    force(operand);
    operand = operand.detach();
  }
  return scan->shape.length < least_compiled_length ? interpreted(*scan, operands)
                                                    : compiled(scan, operands);
}

}  // namespace reel::detail
