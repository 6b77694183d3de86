// Finds the samples of a batch that take the path which was traced for its first one.
#pragma once

#include "nested/nested_op.h"

namespace reel::detail {

/// A plain `if` or `while` on a value that differs between samples.
struct SampleGuard {
  size_t position;   // the number of ops before it
  size_t condition;  // a value of one element
  bool outcome;
};

/// Positions in a batch, ascending.
using Samples = std::vector<int64_t>;

/// For each guard, the samples of a chunk that leave the path there. None is computed beyond that
/// point. Sample 0 of the whole batch stays, however the kernels of a batch round.
std::vector<Samples> leaving_samples(const Graph& graph, std::span<const SampleGuard> guards,
                                     const Tensors& inputs, Chunk chunk);

}  // namespace reel::detail
