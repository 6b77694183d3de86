// Computes a scan by itself, outside of any larger program.
//
// Its first few iterations interpret the body. Then it gets a program of its own.
#include <reel/internal/program.h>
#include <reel/ops.h>

#include "core/evaluate.h"

namespace reel::detail {
namespace {

using End = ScanShape::End;

/// Planning a body costs about as much as interpreting it so often.
constexpr int64_t least_compiled_iterations = 32;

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

/// Runs one iteration on `inputs`, and puts the next carries there. Returns the rows, after them.
Tensors iterate(const Scan& scan, Tensors& inputs) {
  Tensors results = interpret(scan.body, inputs, scan.body.results);
  for (size_t k = 0; k < scan.shape.carry_count; ++k) inputs[k] = contiguous(results[k]);
  return results;
}

Tensors with_carries(const Scan& scan, const Tensors& inputs, Tensors outputs) {
  for (size_t k = 0; k < scan.shape.carry_count; ++k)
    copy_elements(layout_of(outputs[k]), layout_of(inputs[k]));
  return outputs;
}

Tensors interpreted(const Scan& scan, const Tensors& operands, int64_t length) {
  const size_t carry_count = scan.shape.carry_count;
  Tensors outputs = blank_outputs(scan), inputs = operands;
  for (int64_t step = 0; step < length; ++step) {
    const int64_t at = scan.shape.reverse ? length - 1 - step : step;
    for (size_t k = carry_count; k < carry_count + scan.shape.row_count; ++k)
      inputs[k] = operands[k][at];
    const Tensors results = iterate(scan, inputs);
    for (size_t k = carry_count; k < results.size(); ++k)
      copy_elements(layout_of(outputs[k][at]), layout_of(results[k]));
  }
  return with_carries(scan, inputs, std::move(outputs));
}

Graph graph_of_one_op(const Callee& loop, const Tensors& operands) {
  Graph graph;
  // The loop owns this program, and so the program must not own the loop.
  Graph::Op op{.prim = Prim::nested, .segment = 0, .callee = {std::shared_ptr<void>(), &loop}};
  for (const Tensor& operand : operands) {
    op.inputs.push_back({graph.values.size(), false});
    graph.inputs.emplace_back(graph.values.size());
    graph.values.push_back({std::make_shared<Layout>(layout_of(operand)), {}});
  }
  for (const Tensor& output : blank_outputs(*loop.as_scan())) {
    op.outputs.push_back(graph.values.size());
    graph.results.push_back({Graph::Use{graph.values.size(), false}});
    graph.values.push_back({std::make_shared<Layout>(layout_of(output)), {}});
  }
  graph.ops.push_back(std::move(op));
  return graph;
}

Tensors compiled(const Callee& loop, const Tensors& operands) {
  const Scan& scan = *loop.as_scan();
  std::unique_lock lock(scan.mutex);
  if (!scan.program) scan.program = compiler::program_of(graph_of_one_op(loop, operands));
  lock.unlock();
  return run_program(*scan.program, operands, scan.body.results.size());
}

}  // namespace

Tensors evaluate_scan(const Callee& loop, const Tensors& operands) {
  const Scan& scan = *loop.as_scan();
  const auto pays_to_compile = [&](int64_t iterations) {
    return (scan.interpreted_iterations += iterations) >= least_compiled_iterations;
  };
  if (scan.shape.end != End::condition) {
    const int64_t length =
        scan.shape.end == End::count ? operands.back().item<int64_t>() : scan.shape.length;
    return pays_to_compile(length) ? compiled(loop, operands) : interpreted(scan, operands, length);
  }
  Tensors inputs = operands;
  while (inputs[0]) {
    if (pays_to_compile(1)) return compiled(loop, inputs);
    iterate(scan, inputs);
  }
  return with_carries(scan, inputs, blank_outputs(scan));
}

}  // namespace reel::detail
