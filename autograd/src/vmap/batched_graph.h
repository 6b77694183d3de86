// Runs a graph of one sample, with the loops in it, on a batch.
#pragma once

#include "scan/loop.h"

namespace reel::detail {

/// Some of the samples of a vmap.
struct Chunk {
  uint64_t epoch;  // of the vmap
  int64_t first;
  std::optional<int64_t> size;  // with none, all that differs between samples is left undefined

  [[nodiscard]] DependenceRule dependence_rule() const {
    return {.follows_tape = false, .draws_from = epoch};
  }
};

/// The values that are `mapped` have the batch as their first axis.
Tensors interpret_batched(const Graph& graph, const Tensors& inputs,
                          std::span<const Graph::Result> results, const Dependence& mapped,
                          const Chunk& chunk);

/// The same for one loop, whose `mapped` operands have that axis.
Tensors apply_batched(const Loop& loop, Tensors operands, const Dependence& mapped,
                      const Chunk& chunk);

}  // namespace reel::detail
