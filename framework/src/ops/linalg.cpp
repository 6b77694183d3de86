// Products of matrices and vectors.
#include <reel/detail/thread_state.h>
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/internal/observer.h>
#include <reel/ops.h>

#include "ops/batches_of_matrices.h"

namespace reel {
namespace detail {
namespace {

/// Integers have no kernel of their own, so this sums products, as many at a time as fit the cache.
Tensor integer_product(const Tensor& a, const Tensor& b) {
  constexpr int64_t most_terms = 1 << 18;
  const Shape shape = sub_shape(a.shape(), 0, a.ndim() - 1, {b.size(-1)});
  const int64_t batch = count_of("matmul", sub_shape(shape, 0, a.ndim() - 2)), depth = a.size(-1);
  const Tensor left = reshape(a, {batch, a.size(-2), depth, 1}),
               right = reshape(b, {batch, 1, depth, b.size(-1)});
  const int64_t step =
      std::max<int64_t>(most_terms / std::max<int64_t>(count_of("matmul", shape), 1), 1);
  const DType dtype = a.dtype() == u8 ? i32 : a.dtype();
  Tensor total = zeros({batch, a.size(-2), b.size(-1)}, dtype, a.device());
  for (int64_t k = 0; k < depth; k += step) {
    const int64_t count = std::min(step, depth - k);
    const Tensor terms = narrow(left, 2, k, count) * narrow(right, 2, k, count);
    total += step == 1 ? squeeze(terms, 2) : sum(terms, 2).to(dtype);
  }
  return reshape(total, shape);
}

}  // namespace

Tensor product(const Tensor& a, bool transpose_a, const Tensor& b, bool transpose_b,
               Tensor addend) {
  if (!addend.defined())
    return apply(Prim::matmul, MatmulAttrs{transpose_a, transpose_b, false}, a, b);
  const MatmulAttrs attrs{transpose_a, transpose_b, addend.ndim() == 1};
  return apply(Prim::matmul, attrs, a, b, std::move(addend));
}

}  // namespace detail

using namespace detail;

Tensor matmul(const Tensor& a, const Tensor& b) {
  const char* op = "matmul";
  for (const Tensor* each : {&a, &b}) require_rank(op, "each operand", *each, 1, max_rank);
  require_same_dtype(op, a, b);
  require_same_device(op, a, b);
  if (a.size(-1) != b.size(b.ndim() == 1 ? 0 : -2))
    fail(op, "inner sizes differ: ", a.shape(), " and ", b.shape());
  if (a.ndim() == 1 && b.ndim() == 1) return dot(a, b);
  if (a.ndim() == 1) return squeeze(matmul(unsqueeze(a, 0), b), -2);
  if (b.ndim() == 1) return squeeze(matmul(a, unsqueeze(b, 1)), -1);
  if (a.ndim() > 2 && b.ndim() == 2) {
    // One tall product, whose gradient for b needs no sum over the batch.
    return reshape(matmul(flatten(a, 0, -2), b),
                   sub_shape(a.shape(), 0, a.ndim() - 1, {b.size(1)}));
  }
  if (a.ndim() == 2 && b.ndim() == 2 && is_floating(a.dtype())) return product(a, false, b, false);
  const Shape batch = common_batch(op, a, b);
  const Tensor left = in_batch(op, a, batch), right = in_batch(op, b, batch);
  return is_floating(a.dtype()) ? product(left, false, right, false) : integer_product(left, right);
}

Tensor dot(const Tensor& a, const Tensor& b) {
  require_rank("dot", "each operand", a, 1, 1);
  require_shape("dot", "the second vector", b, {a.size(0)});
  require_same_dtype("dot", a, b);
  // A long one needs no room for its terms, unless they carry a gradient and its strong zeros.
  const bool is_taped = modes.taping && (a.requires_grad() || b.requires_grad());
  if (a.numel() >= 1 << 15 && is_floating(a.dtype()) && !is_taped && a.is_contiguous() &&
      b.is_contiguous() && !a.device().is_gpu() && !b.device().is_gpu() && !is_exporting()) {
    return reshape(product(unsqueeze(a, 0), false, unsqueeze(b, 0), true), {});
  }
  const Tensor terms = binary("dot", Prim::mul, a, b);
  return sum(terms).to(terms.dtype());
}

Tensor outer(const Tensor& a, const Tensor& b) {
  for (const Tensor* each : {&a, &b}) require_rank("outer", "each operand", *each, 1, 1);
  return unsqueeze(a, 1) * b;
}

Tensor cross(const Tensor& a, const Tensor& b, Axis axis) {
  const char* op = "cross";
  const int rank = std::max(layout_of(op, a).rank, layout_of(op, b).rank);
  axis = wrap_axis(op, axis, rank) - rank;  // from the end, as the two broadcast
  for (const Tensor* each : {&a, &b}) {
    if (each->ndim() < -axis || each->size(axis) != 3)
      fail(op, "needs an axis of size 3 in both, got shapes ", a.shape(), " and ", b.shape());
  }
  broadcast_shapes(op, a.shape(), b.shape());
  const Tensors u = split(a, 1, axis), v = split(b, 1, axis);
  return cat({u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]},
             axis);
}

Tensor trace(const Tensor& a) {
  require_rank("trace", "the input", a, 2, 2);
  return sum(diagonal(a));
}

}  // namespace reel
