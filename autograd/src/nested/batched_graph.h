// Runs a graph of one sample, with the loops in it, on a batch.
#pragma once

#include "nested/nested_op.h"

namespace reel::detail {

/// The values that are `mapped` have the batch as their first axis.
Tensors interpret_batched(const Graph& graph, const Tensors& inputs,
                          std::span<const Graph::Result> results, const Dependence& mapped,
                          const Chunk& chunk);
/// The same for one of its ops, which may use up its operands.
Tensors apply_to_batch(const Graph& graph, const Graph::Op& op, Tensors& operands,
                       const Dependence& mapped, const Chunk& chunk);

/// A view in which each sample has that value.
Tensor repeated(const Tensor& shared, const Chunk& chunk);
/// `where` for each sample, by a condition of rank 0 or with one element for each.
Tensor where_samples(const Tensor& condition, const Tensor& a, const Tensor& b);
/// Gives each sample that does not `run` the mapped operands of one that does. A loop then meets no
/// values that it would not meet for some sample alone.
Tensors with_idle_samples_replaced(Tensors operands, const Dependence& mapped, const Tensor& runs);

}  // namespace reel::detail
