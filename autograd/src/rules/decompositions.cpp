// Rules of the decompositions. Each takes its factors apart, and stacks their derivatives likewise.
// The vectors of equal values have no derivative. Forward mode gives them NaN here, and a backward
// pass leaves that to hidden_zeros.cpp, which can see whether they are used.
#include <cfloat>
#include <cmath>

#include "rules/batching.h"
#include "tape/rule.h"

namespace reel::detail {
namespace {

Tensor times(const Tensor& a, const Tensor& b) { return product(a, false, b, false); }
/// a' b.
Tensor inner_products(const Tensor& a, const Tensor& b) { return product(a, true, b, false); }
/// a b'.
Tensor outer_products(const Tensor& a, const Tensor& b) { return product(a, false, b, true); }

Tensor rows(const Tensor& x, int64_t start, int64_t count) { return narrow(x, -2, start, count); }
Tensor skew(const Tensor& x) { return x - transpose(x); }
Tensor diagonal_row(const Tensor& x) { return unsqueeze(diagonal(x, 0, -2, -1), -2); }

/// Whether two of the sorted values in `row` are equal to within rounding.
Tensor are_tied(const Tensor& a, const Tensor& b, const Tensor& row) {
  constexpr double ulps = 64;
  const double own = ulps * (row.dtype() == f32 ? FLT_EPSILON / 8 : DBL_EPSILON);
  return abs(a - b) <= own * abs(a) + ulps * DBL_EPSILON * amax(abs(row), -1, {.keepdim = true});
}

/// Square matrices that are made from a row of values.
class Spectrum {
 public:
  explicit Spectrum(Tensor row)
      : values_(std::move(row)), is_diagonal_(eye(values_.size(-1), boolean)) {}

  /// x[i][j] / (values[j] + sign * values[i]), but for the diagonal, which is `rest`.
  [[nodiscard]] Tensor divided(const Tensor& x, int sign, const Operand& rest) const {
    const Tensor divisors = where(is_diagonal_, 1, values_ + sign * transpose(values_));
    return where(is_diagonal_, rest, strong_div(x, divisors));
  }

  /// The same with a diagonal of 0, and with NaN where a tie would divide what is not 0.
  [[nodiscard]] Tensor divided_or_nan(const Tensor& x, int sign) const {
    const Tensor fixed = values_.detach();
    const Tensor is_tied = are_tied(fixed, -sign * transpose(fixed), fixed);
    return divided(where(is_tied & (x != 0), NAN, x), sign, 0);
  }

 private:
  Tensor values_, is_diagonal_;
};

// Giles, "An extended collection of matrix derivative results" (2008). The input counts as
// symmetric.

Tensor pull_eigh(Pull& s) {
  const int64_t n = s.g.size(-1);
  const Tensor vectors = rows(s.out(), 0, n);
  const Tensor core =
      Spectrum(rows(s.out(), n, 1))
          .divided(skew(inner_products(vectors, rows(s.g, 0, n))) / 2, -1, rows(s.g, n, 1));
  return outer_products(times(vectors, core), vectors);
}

Tensor push_eigh(Push& s) {
  const int64_t n = s.t[0].size(-1);
  const Tensor vectors = rows(s.out(), 0, n);
  const Tensor core = inner_products(vectors, times((s.t[0] + transpose(s.t[0])) / 2, vectors));
  return cat(
      {times(vectors, Spectrum(rows(s.out(), n, 1)).divided_or_nan(core, -1)), diagonal_row(core)},
      -2);
}

// Townsend, "Differentiating the singular value decomposition" (2016), with each difference of
// squares taken apart.

struct SvdParts {
  SvdParts(const Tensor& all, const Tensor& a)
      : u(rows(all, 0, a.size(-2))),
        v(rows(all, a.size(-2), a.size(-1))),
        s(rows(all, all.size(-2) - 1, 1)) {}

  Tensor u, v, s;
};

Tensor pull_svd(Pull& s) {
  const SvdParts y(s.out(), s.in(0)), g(s.g, s.in(0));
  const Spectrum spectrum(y.s);
  const Tensor left = inner_products(y.u, g.u), right = inner_products(y.v, g.v);
  const Tensor core = spectrum.divided(skew(left + right) / 2, -1, g.s) +
                      spectrum.divided(skew(left - right) / 2, 1, 0);
  Tensor by_v = times(y.u, core);
  const int64_t k = y.s.size(-1);
  if (y.u.size(-2) > k) by_v += strong_div(g.u - times(y.u, left), y.s);
  Tensor total = outer_products(by_v, y.v);
  if (y.v.size(-2) > k) total += outer_products(y.u, strong_div(g.v - times(y.v, right), y.s));
  return total;
}

Tensor push_svd(Push& s) {
  const SvdParts y(s.out(), s.in(0));
  const Spectrum spectrum(y.s);
  const Tensor image = times(s.t[0], y.v), core = inner_products(y.u, image);
  const Tensor alike = spectrum.divided_or_nan((core + transpose(core)) / 2, -1),
               apart = spectrum.divided_or_nan(skew(core) / 2, 1);
  Tensor du = times(y.u, alike + apart), dv = times(y.v, alike - apart);
  const int64_t k = y.s.size(-1);
  const Tensor fixed = y.s.detach(),
               sizes = where(are_tied(fixed, zeros_like(fixed), fixed), NAN, y.s);
  if (y.u.size(-2) > k) du += strong_div(image - times(y.u, core), sizes);
  if (y.v.size(-2) > k)
    dv += strong_div(inner_products(s.t[0], y.u) - outer_products(y.v, core), sizes);
  return cat({du, dv, diagonal_row(core)}, -2);
}

// Liao, Liu, Wang and Xiang, "Differentiable programming tensor networks" (2019). A wide matrix is
// its leading square, and a rest that is Q times the rest of R.

struct QrParts {
  QrParts(const Tensor& all, const Tensor& a)
      : q(rows(all, 0, a.size(-2))),
        square(transpose(rows(all, a.size(-2), all.size(-1)))),
        rest(transpose(rows(all, a.size(-2) + all.size(-1), a.size(-1) - all.size(-1)))) {}

  Tensor q, square, rest;
};

Tensor pull_qr(Pull& s) {
  const QrParts y(s.out(), s.in(0)), g(s.g, s.in(0));
  const bool is_wide = y.rest.size(-1) > 0;
  const Tensor dq = is_wide ? g.q + times(y.q, outer_products(y.rest, g.rest)) : g.q;
  const Tensor m = outer_products(y.square, g.square) - inner_products(dq, y.q);
  const Tensor leading = solve_triangular(
      transpose(y.square), dq + times(y.q, tril(m) + transpose(tril(m, -1))), {.left = false});
  return is_wide ? cat({leading, times(y.q, g.rest)}, -1) : leading;
}

Tensor push_qr(Push& s) {
  const QrParts y(s.out(), s.in(0));
  const int64_t k = y.q.size(-1);
  const Tensor c =
      solve_triangular(y.square, narrow(s.t[0], -1, 0, k), {.upper = true, .left = false});
  const Tensor d = inner_products(y.q, c), turn = skew(tril(d, -1)), stretch = d - turn;
  const Tensor drest =
      inner_products(y.q, narrow(s.t[0], -1, k, y.rest.size(-1))) - times(turn, y.rest);
  return cat({c - times(y.q, stretch), transpose(times(stretch, y.square)), transpose(drest)}, -2);
}

// Golub and Pereyra, "The differentiation of pseudo-inverses" (1973), at a constant rank. No
// product has the long side twice.

Tensor pull_pinv(Pull& s) {
  const Tensor &a = s.in(0), &p = s.out();
  const Tensor h = outer_products(p, s.g);
  return inner_products(p, skew(h) - times(h, times(p, a))) +
         times(transpose(s.g) - times(a, h), outer_products(p, p));
}

Tensor push_pinv(Push& s) {
  const Tensor &a = s.in(0), &p = s.out();
  const Tensor h = transpose(times(p, s.t[0]));
  return times(skew(h) - times(times(p, a), h), p) +
         times(outer_products(p, p), transpose(s.t[0]) - times(inner_products(s.t[0], a), p));
}

/// The derivative of the exponential at a along e is a corner of that of [[a, e], [0, a]]: Mathias,
/// "A chain rule for matrix functions" (1996). A large e would only cost precision.
Tensor exp_derivative(const Tensor& a, const Tensor& e) {
  const int64_t n = a.size(-1);
  const Tensor norm = euclidean_norm(e.detach(), 3U << (e.ndim() - 2), true),
               unit = where(norm == 0, 1, norm);
  const Tensor whole = cat({cat({a, e / unit}, -1), cat({zeros_like(a), a}, -1)}, -2);
  return narrow(rows(matrix_exp(whole), 0, n), -1, n, n) * unit;
}

}  // namespace

Tensor tied_columns(SavedCall& s) {
  const Tensor row = rows(s.out(), s.out().size(-2) - 1, 1).detach();
  if (row.empty()) return row.to(boolean);
  // The vectors of a matrix that is not square may also turn into its null space.
  const bool has_null_space = s.entry.prim == Prim::svd && s.in(0).size(-1) != s.in(0).size(-2);
  return are_tied(row, pad(row, {1, -1}, NAN), row) |
         are_tied(row, pad(row, {-1, 1}, has_null_space ? 0 : NAN), row);
}

constexpr Rule eigh_rule{{out0}, pull_eigh, push_eigh, batching::leading_axis};
constexpr Rule svd_rule{{in0 | out0}, pull_svd, push_svd, batching::leading_axis};
constexpr Rule qr_rule{{in0 | out0}, pull_qr, push_qr, batching::leading_axis};
constexpr Rule pinv_rule{{in0 | out0}, pull_pinv, push_pinv, batching::leading_axis};
constexpr Rule matrix_exp_rule{{in0},
                               [](Pull& s) { return exp_derivative(transpose(s.in(0)), s.g); },
                               [](Push& s) { return exp_derivative(s.in(0), s.t[0]); },
                               batching::leading_axis};

}  // namespace reel::detail
