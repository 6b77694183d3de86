// Where a matrix's values are well apart, these are plain compositions with derivatives of any
// order. Elsewhere the factors are constants, and a term that is linear in the matrix gives the
// slope.
#include <reel/detail/thread_state.h>
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/matrix_functions.h>
#include <reel/ops.h>

namespace reel {
namespace {

using namespace detail;

/// About the cube root of epsilon, at which a difference quotient is as exact as a mean of slopes.
constexpr double least_gap = 1e-5;

Tensor as_row(const Tensor& values) { return unsqueeze(values, -2); }
Tensor largest_of(const Tensor& row) { return amax(abs(row), -1, {.keepdim = true}); }

/// A taped matrix as the sum of two parts, of which only one passes a gradient on.
struct Split {
  /// `values` are its sorted eigenvalues or singular values.
  Split(const Tensor& a, const Tensor& values) {
    const Tensor row = as_row(values);
    const int64_t count = row.size(-1) - 1;
    const Tensor gaps = abs(narrow(row, -1, 1, count) - narrow(row, -1, 0, count));
    const Tensor are_apart = all(gaps > least_gap * largest_of(row), -1, {.keepdim = true});
    factored = where(are_apart, a, a.detach());
    change = where(are_apart, 0, a - a.detach());
  }

  /// Zeros with a slope of 0 and an infinite curvature in `change`, for the terms that are left
  /// out.
  [[nodiscard]] Tensor higher_terms() const {
    const int64_t rows = change.size(-2), columns = change.size(-1);
    const Tensor weights =
        sqrt(reshape(arange(2, rows * columns + 2, f64, change.device()), {rows, columns}));
    return weights * pow(sum(weights * change, {-2, -1}, {.keepdim = true}), 1.5);
  }

  Tensor factored;  // the matrix
  Tensor change;    // zeros
};

bool is_differentiated(const Tensor& a) { return modes.taping && a.requires_grad() && !a.empty(); }

Tensor of_values(const Function& f, const Tensor& values) {
  const Tensor results = f(values);
  require_shape("matrix_function", "the function's result", results, values.shape());
  return as_row(results).to(values.dtype());
}

/// (f(x) - f(y)) / (x - y) for each pair of values, or the mean slope where rounding would spoil
/// that.
Tensor divided_differences(const Function& f, const Tensor& values) {
  const auto [results, slopes] = jvp(f, values, ones_like(values));
  const Tensor x = as_row(values), y = as_row(results), slope = as_row(slopes);
  const auto is_close = [](const Tensor& row) {
    return abs(row - transpose(row)) <= least_gap * maximum(abs(row), abs(transpose(row)));
  };
  const Tensor gaps = x - transpose(x);
  const Tensor are_near =
      is_close(x) | (is_close(y.detach()) & (abs(gaps) <= least_gap * maximum(largest_of(x), 1)));
  return where(are_near, (slope + transpose(slope)) / 2,
               (y - transpose(y)) / where(are_near, 1, gaps));
}

}  // namespace

// The slope is that of Daleckii and Krein: Higham, "Functions of Matrices" (2008), theorem 3.11.
Tensor matrix_function(const Tensor& a, const Function& f) {
  const char* op = "matrix_function";
  if (!f) fail(op, "the function is empty");
  require_floating(op, a);
  if (a.ndim() < 2 || a.size(-1) != a.size(-2))
    fail(op, "needs square matrices, got shape ", a.shape());
  const Eigh fixed = eigh(a.detach());
  if (!is_differentiated(a)) {
    const Tensor vectors = fixed.vectors.to(f64);
    return matmul(vectors * of_values(f, fixed.values.to(f64)), transpose(vectors)).to(a.dtype());
  }
  const Split split((a.to(f64) + transpose(a.to(f64))) / 2, fixed.values);
  const auto [values, vectors] = eigh(split.factored);
  const Tensor value = matmul(vectors * of_values(f, values), transpose(vectors));
  const Tensor v = vectors.detach();
  const Tensor core = strong_mul(matmul(transpose(v), matmul(split.change, v)),
                                 divided_differences(f, values.detach()));
  return (value + matmul(v, matmul(core, transpose(v))) + split.higher_terms()).to(a.dtype());
}

Tensor polar(const Tensor& a) {
  require_floating("polar", a);
  if (a.ndim() < 2) fail("polar", "needs matrices, got shape ", a.shape());
  if (a.size(-2) < a.size(-1)) return transpose(polar(transpose(a)));
  const Svd fixed = svd(a.detach());
  if (!is_differentiated(a)) return matmul(fixed.u, fixed.vh);
  const Split split(a.to(f64), fixed.s);
  const Svd parts = svd(split.factored);
  const Tensor u = parts.u.detach(), s = as_row(parts.s.detach()), vh = parts.vh.detach();
  const Tensor image = matmul(split.change, transpose(vh)), core = matmul(transpose(u), image);
  const Tensor sums = where(eye(s.size(-1), boolean, a.device()), 1, s + transpose(s));
  Tensor turn = matmul(u, strong_div(core - transpose(core), sums));
  if (a.size(-2) > a.size(-1)) turn += strong_div(image - matmul(u, core), s);
  return (matmul(parts.u, parts.vh) + matmul(turn, vh) + split.higher_terms()).to(a.dtype());
}

}  // namespace reel
