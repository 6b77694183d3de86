// From one run of a step to a loop.
//
// For the step `(h, x) -> tanh(h * w + x)`, tracing gives a graph whose inputs are the carry h, the
// row x and the cell of the Variable w. `close_loop` then turns that graph into the body of a
// `Loop`.
#pragma once

#include <reel/internal/transaction.h>

#include "scan/loop.h"
#include "trace/obstacle.h"

namespace reel::detail {

/// What a step has done with the first row. The cells that it writes, such as the generator, have
/// become carries after its own.
struct TracedStep {
  [[nodiscard]] bool keeps_tensors() const {
    return obstacle && obstacle->kind == Obstacle::Kind::escaping_tensor;
  }

  std::optional<Obstacle> obstacle;
  /// Its inputs are the carries, the rows, and the cells that it only reads.
  Graph graph;
  Tensors inputs;  // as all iterations take them, so with all rows
  size_t carry_count = 0;
  std::vector<Cell> written_cells, read_cells;
  /// The run itself, where it can count as the first iteration because no observer has missed it.
  std::optional<Carried> results;
  Writes writes;
  Tensors kept;  // as from `Tracer::take_held`
  /// For each custom op in the graph: whether it still gives what it gave.
  std::vector<std::function<bool()>> repeats;
};

/// Whether it is a `while_loop` that ends before its first iteration. No observer sees the look.
bool is_over(const LoopSpec& spec, const Carried& start);

/// All of these tensors are defined, and row-major. It has no effects, unless the step throws.
TracedStep trace_step(const LoopSpec& spec, const Step& step, const Carried& start);

/// Runs the work that all iterations share, and makes a loop of the rest.
std::shared_ptr<const Loop> close_loop(const LoopSpec& spec, TracedStep& traced, size_t row_count,
                                       Tensors& operands);

}  // namespace reel::detail
