#include "rules/batching.h"

#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/ops.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace reel::detail {
namespace {

/// The same map for each sample.
ViewAttrs for_batch(const Batch& b, const ViewAttrs& sample) {
  ViewAttrs map = whole_view(b.shape_for(sample.from));
  map.to = b.shape_for(sample.to);
  for (int axis = 0; axis < rank_of(sample.from); ++axis) {
    map.start[axis + 1] = sample.start[axis];
    map.step[axis + 1] = sample.step[axis];
    map.follows[axis + 1] =
        static_cast<int8_t>(sample.follows[axis] < 0 ? -1 : sample.follows[axis] + 1);
  }
  return map;
}

/// The samples side by side, along their `axis`.
Tensor merged(const Tensor& x, int axis) {
  return flatten(with_axis_moved(x, 0, axis), axis, axis + 1);
}

/// Undoes `merged`.
Tensor unmerged(const Batch& b, const Tensor& x, int axis) {
  const Shape head = sub_shape(x.shape(), 0, axis, {b.size, x.size(axis) / b.size});
  return with_axis_moved(
      reshape(x, sub_shape(head, 0, axis + 2, sub_shape(x.shape(), axis + 1, x.ndim()))), axis, 0);
}

/// An operand that has rank 0 or the shape `sample`, as one that has rank 0 or the batch's shape.
Tensor dependence_in(const Batch& b, size_t i, const Shape& sample) {
  if (!b.is_mapped(i) && b.in[i].is_scalar()) return std::move(b.in[i]);
  const Device device{
      b.traced().device};  // a scalar joins any device, but a batch of them does not
  if (b.is_mapped(i) && b.in[i].ndim() > rank_of(sample) && b.in[i].device() == device)
    return std::move(b.in[i]);
  return expand(b.aligned(i, rank_of(sample)).to(device), b.shape_for(sample));
}

/// For an operand that is written into, so that the samples come to lie one after the other.
Tensor writable(const Batch& b, size_t i) {
  return b.is_mapped(i) ? std::move(b.in[i]) : contiguous(b.full(i));
}

/// A product of two matrices of which one is shared. The other's samples make one tall matrix.
Tensor tall_product(const Batch& b, Tensor row) {
  const auto [transpose_a, transpose_b, row_addend] = b.attrs<MatmulAttrs>();
  if (b.is_mapped(0)) {
    const Tensor rows = merged(transpose_a ? transpose(b.in[0]) : b.in[0], 0);
    return unmerged(b, product(rows, false, b.in[1], transpose_b, std::move(row)), 0);
  }
  const Tensor columns = merged(transpose_b ? b.in[1] : transpose(b.in[1]), 0);
  return transpose(unmerged(b, product(columns, false, b.in[0], !transpose_a), 0));
}

/// A convolution in which each sample is a group of its own.
ConvAttrs in_groups(const Batch& b) {
  ConvAttrs attrs = b.attrs<ConvAttrs>();
  attrs.groups *= b.size;
  return attrs;
}

}  // namespace

Tensor with_axis_moved(const Tensor& x, int from, int to) {
  std::vector<int> order(static_cast<size_t>(x.ndim()));
  std::iota(order.begin(), order.end(), 0);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return from == to ? x : permute(x, order);
}

Shape Batch::shape_for(const Shape& sample) const {
  if (rank_of(sample) == max_rank) fail_rank("vmap", sample.size() + 1);
  return sub_shape({size}, 0, 1, sample);
}

Tensor Batch::full(size_t i) const {
  return is_mapped(i) ? in[i] : expand(in[i], shape_for(in[i].shape()));
}

Tensor Batch::aligned(size_t i, int rank) const {
  Tensor x = in[i];
  while (is_mapped(i) && x.ndim() <= rank) x = unsqueeze(x, 1);
  return x;
}

Outputs batching::leading_axis(const Batch& b) {
  for (size_t i = 0; i < b.in.size(); ++i) b.in[i] = b.full(i);
  return apply_op(b.op, b.in);
}

Outputs batching::merged_into_first_axis(const Batch& b) {
  for (size_t i = 0; i < b.in.size(); ++i) b.in[i] = merged(b.full(i), 0);
  Outputs outputs = apply_op(b.op, b.in);
  for (size_t k = 0; k < b.op.outputs.size(); ++k) outputs[k] = unmerged(b, outputs[k], 0);
  return outputs;
}

Outputs batching::one_by_one(const Batch& b) {
  std::vector<Tensors> samples(b.op.outputs.size());
  for (int64_t at = 0; at < b.size; ++at) {
    Tensors operands;
    for (size_t i = 0; i < b.in.size(); ++i)
      operands.push_back(b.is_mapped(i) ? b.in[i][at] : b.in[i]);
    const Outputs outputs = apply_op(b.op, operands);
    for (size_t k = 0; k < samples.size(); ++k) samples[k].push_back(outputs[k]);
  }
  Outputs outputs;
  for (size_t k = 0; k < samples.size(); ++k) outputs[k] = stack(samples[k]);
  return outputs;
}

Outputs batching::elementwise(const Batch& b) {
  for (size_t i = 0; i < b.in.size(); ++i) b.in[i] = dependence_in(b, i, shape_of(b.traced()));
  return apply_op(b.op, b.in);
}

Outputs batching::view(const Batch& b) {
  return {apply(Prim::view, for_batch(b, b.attrs<ViewAttrs>()), b.in[0])};
}

Outputs batching::reshape(const Batch& b) {
  return {reel::reshape(b.in[0], b.shape_for(b.attrs<ReshapeAttrs>().to))};
}

Outputs batching::overwrite(const Batch& b) {
  const auto& map = b.attrs<ViewAttrs>();
  return {apply(Prim::overwrite, for_batch(b, map), writable(b, 0), dependence_in(b, 1, map.to))};
}

Outputs batching::cat(const Batch& b) {
  for (size_t i = 0; i < b.in.size(); ++i) b.in[i] = b.full(i);
  return {reel::cat(b.in, static_cast<int>(b.attrs<CatAttrs>().axis) + 1)};
}

// A copy that only changes the order in memory is left out: `apply` makes those that the batch
// needs.
Outputs batching::convert(const Batch& b) { return {b.in[0].to(b.attrs<ConvertAttrs>().to)}; }

Outputs batching::random(const Batch& b) {
  if (b.is_mapped(0)) return one_by_one(b);
  RandomAttrs attrs = b.attrs<RandomAttrs>();
  attrs.blank.shape = b.shape_for(attrs.blank.shape);
  if (b.first == 0) return {apply(Prim::random, attrs, b.in[0])};
  // A later chunk draws under a seed of its own. The rank tells nested maps apart.
  std::mt19937_64 scramble(static_cast<uint64_t>(b.first * max_rank + b.traced().rank));
  return {
      apply(Prim::random, attrs, b.in[0] + tensor({static_cast<int64_t>(scramble()), int64_t{0}}))};
}

Outputs batching::reduce(const Batch& b) {
  const auto& attrs = b.attrs<ReduceAttrs>();
  const Shape shape = b.shape_for(shape_of(b.traced()));
  const bool has_addend = b.in.size() > 1;
  // As the gradient of a bias sums over a batch of one.
  if (attrs.reducer == Reducer::sum && attrs.scale == 1 &&
      count_of("vmap", attrs.from) == b.traced().numel) {
    const Tensor x = reel::reshape(b.full(0), shape);
    return {has_addend ? x + b.in[1] : x};
  }
  const Tensor x = b.full(0);
  return {detail::reduce(x, attrs.reducer, attrs.axes << 1, attrs.keepdim, attrs.scale,
                         has_addend ? writable(b, 1) : Tensor())};
}

Outputs batching::gather(const Batch& b) {
  IndexAttrs attrs = b.attrs<IndexAttrs>();
  // One long index, so that the gradient of a shared table is not made for each sample.
  if (!b.is_mapped(0))
    return {
        unmerged(b, apply(Prim::gather, attrs, b.in[0], merged(b.in[1], attrs.axis)), attrs.axis)};
  ++attrs.axis;
  return {apply(Prim::gather, attrs, b.in[0], b.full(1))};
}

Outputs batching::scatter_add(const Batch& b) {
  IndexAttrs attrs = b.attrs<IndexAttrs>();
  ++attrs.axis;
  return {apply(Prim::scatter_add, attrs, writable(b, 0), b.full(1), b.full(2))};
}

Outputs batching::matmul(const Batch& b) {
  const auto [transpose_a, transpose_b, row_addend] = b.attrs<MatmulAttrs>();
  const bool are_both_mapped = b.is_mapped(0) && b.is_mapped(1);
  const bool is_tall = b.traced().rank == 2 && b.is_mapped(0) != b.is_mapped(1);
  // The kernel adds a shared row, or a whole batch that lies as the product does.
  const bool adds = b.in.size() > 2 && (row_addend ? !b.is_mapped(2) && b.is_mapped(0)
                                                   : b.is_mapped(2) && are_both_mapped);
  Tensor addend = adds ? std::move(b.in[2]) : Tensor(), result;
  if (is_tall) {
    result = tall_product(b, std::move(addend));
  } else if (b.is_mapped(0) || b.is_mapped(1)) {
    result = product(b.full(0), transpose_a, b.full(1), transpose_b, std::move(addend));
  } else {
    result = product(b.in[0], transpose_a, b.in[1], transpose_b);
  }
  if (b.in.size() == 2 || adds) return {std::move(result)};
  return {std::move(result) + b.aligned(2, b.traced().rank)};
}

Outputs batching::solve(const Batch& b) {
  if (b.is_mapped(0)) return leading_axis(b);
  // One factorization, for the right-hand sides of all samples.
  const int last = b.traced().rank - 1;
  b.in[1] = merged(b.in[1], last);
  return {unmerged(b, apply_op(b.op, b.in)[0], last)};
}

Outputs batching::conv(const Batch& b) {
  if (!b.is_mapped(1) && !b.is_mapped(2)) {
    b.in[0] = merged(b.in[0], 0);
    return {unmerged(b, apply_op(b.op, b.in)[0], 0)};
  }
  const Tensor images = merged(b.full(0), 1), filters = merged(b.full(1), 0);
  if (b.in.size() == 2) return {unmerged(b, apply(b.op.prim, in_groups(b), images, filters), 1)};
  return {unmerged(b, apply(b.op.prim, in_groups(b), images, filters, merged(b.full(2), 0)), 1)};
}

Outputs batching::conv_weight_grad(const Batch& b) {
  return {
      unmerged(b, apply(b.op.prim, in_groups(b), merged(b.full(0), 1), merged(b.full(1), 1)), 0)};
}

Outputs batching::layer_norm(const Batch& b) {
  if (!b.is_mapped(1) && !b.is_mapped(2)) return apply_op(b.op, b.in);
  const Tensor unit = ones({b.in[1].size(-1)}, b.in[1].dtype(), b.in[1].device());
  Outputs outputs = apply_all(b.op.prim, b.op.attributes, b.full(0), unit, zeros_like(unit));
  const int rank = b.traced().rank;
  outputs[0] = outputs[0] * b.aligned(1, rank) + b.aligned(2, rank);
  return outputs;
}

// All but the weights have their samples along the second axis from the end.
Outputs batching::recurrent(const Batch& b) {
  const size_t weights = b.op.prim == Prim::recurrent ? 1 : 2;
  if (b.is_mapped(weights)) return one_by_one(b);
  for (size_t i = 0; i < b.in.size(); ++i) {
    if (i == weights) continue;
    const Tensor x = b.full(i);
    b.in[i] = merged(x, x.ndim() - 3);
  }
  Outputs outputs = apply_op(b.op, b.in);
  for (size_t k = 0; k < b.op.outputs.size(); ++k)
    outputs[k] = unmerged(b, outputs[k], outputs[k].ndim() - 2);
  return outputs;
}

Outputs batching::layer_norm_grad(const Batch& b) {
  const auto run = [&](const Tensor& dy, const Tensor& weight) {
    return apply_all(b.op.prim, b.op.attributes, dy, b.full(1), weight, b.full(3));
  };
  if (!b.is_mapped(2)) return run(b.full(0), b.in[2]);
  const Tensor unit = ones({b.in[2].size(-1)}, b.in[2].dtype(), b.in[2].device());
  return {run(strong_mul(b.full(0), b.aligned(2, b.traced().rank)), unit)[0],
          run(b.full(0), unit)[1]};
}

}  // namespace reel::detail
