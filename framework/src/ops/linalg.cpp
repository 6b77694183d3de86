#include <reel/detail/building_blocks.h>
#include <reel/detail/checks.h>
#include <reel/ops.h>

namespace reel {
namespace detail {
namespace {

Shape batch_of(const Tensor& x) { return sub_shape(x.shape(), 0, x.ndim() - 2); }

/// Both stacks of matrices with their batch axes broadcast.
std::pair<Tensor, Tensor> in_one_batch(const char* op, const Tensor& a, const Tensor& b) {
  const Shape batch = broadcast_shapes(op, batch_of(a), batch_of(b));
  const auto widened = [&](const Tensor& x) {
    return broadcast_to(op, x, sub_shape(batch, 0, rank_of(batch), {x.size(-2), x.size(-1)}));
  };
  return {widened(a), widened(b)};
}

Tensor integer_product(const Tensor& a, const Tensor& b) {
  Tensor total = zeros(sub_shape(a.shape(), 0, a.ndim() - 1, {b.size(-1)}), a.dtype(), a.device());
  for (int64_t k = 0; k < a.size(-1); ++k) total += narrow(a, -1, k, 1) * narrow(b, -2, k, 1);
  return total;
}

void require_square(const char* op, const Tensor& a) {
  require_floating(op, a);
  if (a.ndim() < 2 || a.size(-1) != a.size(-2))
    fail(op, "needs square matrices, got shape ", a.shape());
}

/// Solves on the CPU, wherever the matrices live.
Tensor solved(const char* op, Prim prim, Attributes attributes, const Tensor& a, const Tensor& b) {
  require_same_dtype(op, a, b);
  require_same_device(op, a, b);
  if (b.size(-2) != a.size(-1)) {
    fail(op, "matrices of shape ", a.shape(), " do not fit a right-hand side of shape ", b.shape());
  }
  const auto [left, right] = in_one_batch(op, a.to(cpu), b.to(cpu));
  return apply(prim, attributes, left, right).to(a.device());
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
  const auto [left, right] = in_one_batch(op, a, b);
  return is_floating(a.dtype()) ? product(left, false, right, false) : integer_product(left, right);
}

Tensor dot(const Tensor& a, const Tensor& b) {
  require_rank("dot", "each operand", a, 1, 1);
  require_shape("dot", "the second vector", b, {a.size(0)});
  require_same_dtype("dot", a, b);
  return sum(binary("dot", Prim::mul, a, b)).to(promoted(a.dtype(), b.dtype()));
}

Tensor outer(const Tensor& a, const Tensor& b) {
  for (const Tensor* each : {&a, &b}) require_rank("outer", "each operand", *each, 1, 1);
  return unsqueeze(a, 1) * b;
}

Tensor solve(const Tensor& a, const Tensor& b) {
  require_square("solve", a);
  require_rank("solve", "the right-hand side", b, 1, max_rank);
  if (b.ndim() > 1) return solved("solve", Prim::solve, {}, a, b);
  return squeeze(solved("solve", Prim::solve, {}, a, unsqueeze(b, 1)), -1);
}

Tensor cholesky(const Tensor& a, CholeskyOptions options) {
  require_square("cholesky", a);
  if (options.upper) return transpose(cholesky(transpose(a)));
  return apply(Prim::cholesky, {}, a.to(cpu)).to(a.device());
}

Tensor solve_triangular(const Tensor& a, const Tensor& b, TriangularOptions options) {
  const char* op = "solve_triangular";
  require_square(op, a);
  require_rank(op, "the right-hand side", b, 2, max_rank);
  if (options.left)
    return solved(op, Prim::solve_triangular, TriangularAttrs{options.upper, options.unitriangular},
                  a, b);
  return transpose(
      solve_triangular(transpose(a), transpose(b), {!options.upper, true, options.unitriangular}));
}

}  // namespace reel
