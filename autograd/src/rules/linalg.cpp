// Rules of products and factorizations: Giles, "Collected matrix derivative results for forward
// and reverse mode algorithmic differentiation" (2008).
#include <cmath>

#include "rules/batching.h"
#include "tape/rule.h"

namespace reel::detail {
namespace {

Tensor pull_matmul(Pull& s) {
  const auto [transpose_a, transpose_b, row_addend] = s.attrs<MatmulAttrs>();
  const Tensor &a = s.in(0), &b = s.in(1);
  if (s.input == 0) {
    return transpose_a ? product(b, transpose_b, s.g, true, s.take_sum())
                       : product(s.g, false, b, !transpose_b, s.take_sum());
  }
  if (s.input == 1) {
    return transpose_b ? product(s.g, true, a, transpose_a, s.take_sum())
                       : product(a, !transpose_a, s.g, false, s.take_sum());
  }
  return row_addend ? sum_to_axis(s.g, s.g.ndim() - 1, s.take_sum()) : s.take();
}

Tensor push_matmul(Push& s) {
  const auto [transpose_a, transpose_b, row_addend] = s.attrs<MatmulAttrs>();
  Tensor total = s.has(2) ? std::move(s.t[2]) : Tensor();
  if (s.has(0)) total = product(s.t[0], transpose_a, s.in(1), transpose_b, std::move(total));
  if (s.has(1)) total = product(s.in(0), transpose_a, s.t[1], transpose_b, std::move(total));
  return total;
}

Tensor pull_solve(Pull& s) {
  const auto& attrs = s.attrs<SolveAttrs>();
  const bool transposes = attrs.transposes_a;
  Tensor& db = s.shared[0];
  if (!db.defined()) {
    db = apply(Prim::solve, SolveAttrs{attrs.op, !transposes, attrs.limit_of_derivative}, s.in(0),
               s.g, s.in(2));
  }
  if (s.input == 1) return db;
  return transposes ? product(s.out(), false, -db, true) : product(-db, false, s.out(), true);
}

/// a dx = db - da x.
Tensor push_solve(Push& s) {
  const auto& attrs = s.attrs<SolveAttrs>();
  const Tensor right =
      s.has(0) ? plus(s.t[1], -product(s.t[0], attrs.transposes_a, s.out(), false)) : s.t[1];
  return apply(Prim::solve, SolveAttrs{attrs.op, attrs.transposes_a, attrs.limit_of_derivative},
               s.in(0), right, s.in(2));
}

/// The determinant's gradient as a polynomial, for matrices of 1 to 3 rows.
Tensor cofactors(const Tensor& a) {
  if (a.size(-1) == 1) return ones_like(a);
  if (a.size(-1) == 2) return flip(a, {-2, -1}) * tensor({{1, -1}, {-1, 1}}, a.dtype());
  return cross(roll(a, -1, -2), roll(a, -2, -2), -1);
}

/// The transposed inverse, which the determinant itself multiplies: Jacobi's formula. The two may
/// lie far apart in size, so that is done in f64.
Tensor determinant_gradient(SavedCall& s) {
  const Tensor a = s.in(0).to(f64), identity = expand(eye(a.size(-1), f64), a.shape());
  const bool is_log = s.attrs<DeterminantAttrs>().log;
  if (!is_log && modes.taping && !a.empty() && a.size(-1) <= 3)
    return cofactors(a).to(s.in(0).dtype());
  // The derivative of that product is a difference of terms that grow with the condition number.
  const SolveAttrs attrs{"the second derivative of det", true, 0, is_log ? 0 : 1e9};
  Tensor slopes = apply(Prim::solve, attrs, a, identity, s.in(1));
  const auto per_matrix = [](const Tensor& x) { return unsqueeze(unsqueeze(x, -1), -1); };
  if (is_log) {  // which has a pole at a singular matrix
    slopes = std::move(slopes) * per_matrix(where(s.out() == -HUGE_VAL, HUGE_VAL, 1.0));
  } else {
    const Tensor size = apply_all(Prim::determinant, DeterminantAttrs{false, true}, a, s.in(1))[0];
    slopes = strong_mul(per_matrix(size), std::move(slopes));
  }
  return slopes.to(s.in(0).dtype());
}

/// The part of `a` that a triangular solve reads.
Tensor read_part(const Tensor& a, TriangularAttrs attrs) {
  const int offset = attrs.unit_diagonal ? 1 : 0;
  return attrs.upper ? triu(a, offset) : tril(a, -offset);
}

Tensor push_solve_triangular(Push& s) {
  const auto& attrs = s.attrs<TriangularAttrs>();
  const Tensor right =
      s.has(0) ? plus(s.t[1], -product(read_part(s.t[0], attrs), false, s.out(), false)) : s.t[1];
  return apply(Prim::solve_triangular, attrs, s.in(0), right);
}

Tensor pull_solve_triangular(Pull& s) {
  const auto [upper, unit] = s.attrs<TriangularAttrs>();
  Tensor& db = s.shared[0];
  if (!db.defined()) db = solve_triangular(transpose(s.in(0)), s.g, {!upper, true, unit});
  return s.input == 1 ? db : read_part(product(-db, false, s.out(), true), {upper, unit});
}

/// L^-T S L^-1, with S the symmetric matrix that has half the lower triangle of L' g: Murray,
/// "Differentiation of the Cholesky decomposition" (2016).
Tensor pull_cholesky(Pull& s) {
  const Tensor& factor = s.out();
  const Tensor lower = tril(product(factor, true, s.g, false));
  const Tensor symmetric = (lower + transpose(tril(lower, -1))) / 2;
  const Tensor left = solve_triangular(transpose(factor), symmetric, {.upper = true});
  return solve_triangular(factor, left, {.left = false});
}

/// L times the lower triangle of L^-1 dA L^-T with half its diagonal, from the same paper. As in
/// reverse mode, the input counts as symmetric.
Tensor push_cholesky(Push& s) {
  const Tensor& factor = s.out();
  const Tensor left = solve_triangular(factor, (s.t[0] + transpose(s.t[0])) / 2, {.upper = false});
  const Tensor both = solve_triangular(factor, transpose(left), {.upper = false});
  return product(factor, false, (tril(both) + tril(both, -1)) / 2, false);
}

}  // namespace

constexpr Rule matmul_rule{{in1, in0}, pull_matmul, push_matmul, batching::matmul};
constexpr Rule lu_rule = without_derivative(batching::leading_axis);
constexpr Rule determinant_rule{
    {in0 | in1 | out0},
    [](Pull& s) { return strong_mul(unsqueeze(unsqueeze(s.g, -1), -1), determinant_gradient(s)); },
    [](Push& s) { return sum(strong_mul(s.t[0], determinant_gradient(s)), {-2, -1}); },
    batching::leading_axis};
constexpr Rule solve_rule{{in0 | in2 | out0, in0 | in2}, pull_solve, push_solve, batching::solve};
constexpr Rule solve_triangular_rule{
    {in0 | out0, in0}, pull_solve_triangular, push_solve_triangular, batching::solve};
constexpr Rule cholesky_rule{{out0}, pull_cholesky, push_cholesky, batching::leading_axis};

}  // namespace reel::detail
