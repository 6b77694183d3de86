// From one run of a step to a loop.
#pragma once

#include <reel/detail/cell.h>

#include "scan/loop.h"

namespace reel::detail {

/// What a step has done with the first row. The cells that it writes, such as the generator, have
/// become carries after its own.
struct TracedStep {
  enum class Obstacle : uint8_t {
    none,
    rounds_may_differ,  // or it does something else that a graph cannot hold
    keeps_tensors,      // outside of its results and of cells
  };

  Obstacle obstacle = Obstacle::none;
  /// Its inputs are the carries, the rows, and the cells that it only reads.
  Graph graph;
  Tensors inputs;  // as all rounds take them, so with all rows
  size_t carry_count = 0;
  std::vector<Cell> written_cells;
  /// The run itself, where it can count as the first round: no observer has missed it.
  std::optional<Carried> results;
  Writes writes;
  Tensors kept;  // as from `Tracer::take_held`
};

/// All of these tensors are defined, and row-major. It has no effects, unless the step throws.
TracedStep trace_step(const Rounds& rounds, const Step& step, const Carried& start);

/// Runs what all rounds share, and makes a loop of the rest.
std::shared_ptr<const Loop> close_loop(const Rounds& rounds, TracedStep& traced, size_t row_count,
                                       Tensors& operands);

}  // namespace reel::detail
