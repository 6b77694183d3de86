// How vmap runs an op of one sample on a whole batch.
#pragma once

#include <reel/internal/graph.h>

namespace reel::detail {

/// An op that was traced for one sample, and its operands for a batch. A mapped operand has the
/// batch as its first axis; a shared one is as it was traced.
struct Batch {
  [[nodiscard]] bool is_mapped(size_t i) const {
    return i < in.size() && mapped[op.inputs[i].value];
  }
  /// One sample's first output.
  [[nodiscard]] const Layout& traced() const { return *graph.values[op.outputs[0]].layout; }
  /// The shape of a batch of such samples.
  [[nodiscard]] Shape shape_for(const Shape& sample) const;
  /// Operand i with the batch axis. A shared one is repeated, as a view.
  [[nodiscard]] Tensor full(size_t i) const;
  /// Operand i in a shape that broadcasts against a batch of samples of that rank.
  [[nodiscard]] Tensor aligned(size_t i, int rank) const;
  template <class A>
  [[nodiscard]] const A& attrs() const {
    return op.attributes.as<A>();
  }

  const Graph& graph;
  const std::vector<bool>& mapped;  // by value
  const Graph::Op& op;
  Tensors& in;    // a rule may use them up
  int64_t size;   // at least 1
  int64_t first;  // the number of its first sample, if it is a chunk of a larger batch
};

Tensor with_axis_moved(const Tensor& x, int from, int to);

/// Each of these is a `BatchRule`, and gives outputs that are all mapped.
namespace batching {

/// For a kernel that takes any number of leading axes as a batch.
Outputs leading_axis(const Batch& b);
/// For one whose operands and outputs all start with one batch axis.
Outputs merged_into_first_axis(const Batch& b);
/// For any primitive: a loop.
Outputs one_by_one(const Batch& b);

Outputs elementwise(const Batch& b);
Outputs view(const Batch& b);
Outputs reshape(const Batch& b);
Outputs overwrite(const Batch& b);
Outputs cat(const Batch& b);
Outputs convert(const Batch& b);
Outputs random(const Batch& b);
Outputs reduce(const Batch& b);
Outputs gather(const Batch& b);
Outputs scatter_add(const Batch& b);
Outputs matmul(const Batch& b);
/// For a kernel that treats each place along the last axis of its second operand alike, as a solver
/// does its right-hand sides. A shared first operand is not repeated.
Outputs solve(const Batch& b);
Outputs conv(const Batch& b);
Outputs conv_weight_grad(const Batch& b);
Outputs layer_norm(const Batch& b);
Outputs layer_norm_grad(const Batch& b);
Outputs recurrent(const Batch& b);

}  // namespace batching
}  // namespace reel::detail
