// Rules of products and factorizations: Giles, "Collected matrix derivative results for forward
// and reverse mode algorithmic differentiation" (2008).
#include "rules/rules.h"

namespace reel::detail {
namespace {

Tensor matrix_product(Step& s) {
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
  return row_addend ? sum_to_axis(s.g, s.g.ndim() - 1, s.take_sum()) : s.spend();
}

Tensor general_system(Step& s) {
  Tensor& db = s.shared[0];
  if (!db.defined()) db = solve(transpose(s.in(0)), s.g);
  return s.input == 1 ? db : -product(db, false, s.out(), true);
}

Tensor triangular_system(Step& s) {
  const auto [upper, unit] = s.attrs<TriangularAttrs>();
  Tensor& db = s.shared[0];
  if (!db.defined()) db = solve_triangular(transpose(s.in(0)), s.g, {!upper, true, unit});
  if (s.input == 1) return db;
  const Tensor da = -product(db, false, s.out(), true);
  return upper ? triu(da, unit ? 1 : 0) : tril(da, unit ? -1 : 0);
}

/// L^-T S L^-1, with S the symmetric matrix that has half the lower triangle of L' g: Murray,
/// "Differentiation of the Cholesky decomposition" (2016).
Tensor cholesky_factor(Step& s) {
  const Tensor& factor = s.out();
  const Tensor lower = tril(product(factor, true, s.g, false));
  const Tensor symmetric = (lower + transpose(tril(lower, -1))) / 2;
  const Tensor left = solve_triangular(transpose(factor), symmetric, {.upper = true});
  return solve_triangular(factor, left, {.left = false});
}

constexpr Rule rules[] = {
    {Prim::matmul, {in1, in0}, matrix_product},
    {Prim::solve, {in0 | out0, in0}, general_system},
    {Prim::solve_triangular, {in0 | out0, in0}, triangular_system},
    {Prim::cholesky, {out0}, cholesky_factor},
};

}  // namespace

std::span<const Rule> linalg_rules() { return rules; }

}  // namespace reel::detail
