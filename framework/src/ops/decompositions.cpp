// Linear systems and decompositions. They run on the CPU, wherever the matrices live.
#include <reel/internal/observer.h>
#include <reel/ops.h>

#include <cfloat>
#include <cmath>

#include "ops/batches_of_matrices.h"

namespace reel {
namespace {

using namespace detail;

void require_matrices(const char* op, const Tensor& a) {
  require_floating(op, a);
  if (a.ndim() < 2) fail(op, "needs matrices, got shape ", a.shape());
}

void require_square(const char* op, const Tensor& a) {
  require_floating(op, a);
  if (a.ndim() < 2 || a.size(-1) != a.size(-2))
    fail(op, "needs square matrices, got shape ", a.shape());
}

Tensor on_cpu(const char* op, const Tensor& a) {
  if (a.device().is_gpu())
    Observer::notify(&Observer::on_host_work, op, "copies its matrices from the GPU to the host");
  return a.to(cpu);
}

/// The two sides of a x = b, on the CPU. A vector b has become a column.
struct System {
  System(const char* name, const Tensor& left, const Tensor& right)
      : op(name), device(left.device()) {
    require_rank(op, "the right-hand side", right, 1, max_rank);
    require_same_dtype(op, left, right);
    require_same_device(op, left, right);
    is_vector = right.ndim() == 1;
    a = on_cpu(op, left);
    b = (is_vector ? unsqueeze(right, 1) : right).to(cpu);
    if (b.size(-2) != a.size(-2))
      fail(op, "matrices of shape ", a.shape(), " do not fit a right-hand side of shape ",
           right.shape());
    batch = common_batch(op, a, b);
  }

  [[nodiscard]] Tensor spread(const Tensor& x) const { return in_batch(op, x, batch); }
  [[nodiscard]] Tensor solution(const Tensor& x) const {
    return (is_vector ? squeeze(x, -1) : x).to(device);
  }

  const char* op;
  Device device;
  bool is_vector;
  Tensor a, b;
  Shape batch;
};

double epsilon_of(const Tensor& a) { return a.dtype() == f32 ? FLT_EPSILON : DBL_EPSILON; }

Tensor solved(const char* op, const Tensor& a, const Tensor& b, SolveOptions options) {
  const System s(op, a, b);
  const SolveAttrs attrs{
      .op = op,
      .transposes_a = false,
      .limit = options.check ? 1 / epsilon_of(a) : 0,
      .flaw = "singular to within rounding; use lstsq, or pass {.check = false}"};
  return s.solution(apply(Prim::solve, attrs, s.spread(s.a), s.spread(s.b),
                          s.spread(apply(Prim::lu, {}, s.a.detach()))));
}

/// gradcheck moves one element at a time, which the kernels would refuse as an asymmetry.
Tensor as_symmetric(const Tensor& a) { return modes.widening ? (a + transpose(a)) / 2 : a; }

Tensor substituted(const System& s, const Tensor& a, const Tensor& b, TriangularAttrs attrs) {
  return apply(Prim::solve_triangular, attrs, s.spread(a), s.spread(b));
}

Outputs determinant(const char* op, const Tensor& a, bool log) {
  require_square(op, a);
  const Tensor local = on_cpu(op, a);
  return apply_all(Prim::determinant, DeterminantAttrs{log, false}, local,
                   apply(Prim::lu, {}, local.detach()));
}

/// Hands out the factors that a primitive has put one below the other.
class Stacked {
 public:
  Stacked(Prim prim, const Tensor& a)
      : all_(apply(prim, {}, on_cpu(about(prim).name, a)).to(a.device())) {}

  Tensor matrix(int64_t rows) { return contiguous(next(rows)); }
  Tensor transposed_matrix(int64_t rows) { return contiguous(transpose(next(rows))); }
  Tensor vector() { return contiguous(squeeze(next(1), -2)); }

 private:
  Tensor next(int64_t rows) { return narrow(all_, -2, std::exchange(taken_, taken_ + rows), rows); }

  Tensor all_;
  int64_t taken_ = 0;
};

}  // namespace

Tensor solve(const Tensor& a, const Tensor& b, SolveOptions options) {
  require_square("solve", a);
  return solved("solve", a, b, options);
}

Tensor inv(const Tensor& a, SolveOptions options) {
  require_square("inv", a);
  return solved("inv", a, eye(a.size(-1), a.dtype(), a.device()), options);
}

Tensor cholesky(const Tensor& a, CholeskyOptions options) {
  require_square("cholesky", a);
  if (options.upper) return transpose(cholesky(transpose(a), {.check = options.check}));
  return apply(Prim::cholesky, CholeskyAttrs{options.check}, on_cpu("cholesky", as_symmetric(a)))
      .to(a.device());
}

Tensor solve_triangular(const Tensor& a, const Tensor& b, TriangularOptions options) {
  const char* op = "solve_triangular";
  require_square(op, a);
  if (!options.left) {
    const auto turned = [&](const Tensor& x) {
      return layout_of(op, b).rank < 2 ? x : transpose(x);
    };
    return turned(
        solve_triangular(transpose(a), turned(b), {!options.upper, true, options.unitriangular}));
  }
  const System s(op, a, b);
  return s.solution(substituted(s, s.a, s.b, {options.upper, options.unitriangular}));
}

Tensor cholesky_solve(const Tensor& b, const Tensor& factor, CholeskyOptions options) {
  require_square("cholesky_solve", factor);
  const System s("cholesky_solve", options.upper ? transpose(factor) : factor, b);
  return s.solution(
      substituted(s, transpose(s.a), substituted(s, s.a, s.b, {false, false}), {true, false}));
}

Tensor lstsq(const Tensor& a, const Tensor& b) {
  require_matrices("lstsq", a);
  const System s("lstsq", a, b);
  const int64_t m = a.size(-2), n = a.size(-1);
  const PinvAttrs attrs{
      epsilon_of(a) * std::sqrt(n) + DBL_EPSILON * static_cast<double>(std::max(m, n)),
      m < n};  // the rounding of the elements, and that of the work
  const Tensor wide = s.a.to(f64);
  const Tensor inverse = apply(Prim::pinv, attrs, m < n ? transpose(wide) : wide);
  return s.solution(product(s.spread(inverse), m < n, s.spread(s.b.to(f64)), false)
                        .to(promoted(a.dtype(), b.dtype())));
}

Tensor det(const Tensor& a) { return determinant("det", a, false)[0].to(a.device()); }

Slogdet slogdet(const Tensor& a) {
  const Outputs both = determinant("slogdet", a, true);
  return {both[1].to(a.device()), both[0].to(a.device())};
}

Tensor matrix_exp(const Tensor& a) {
  require_square("matrix_exp", a);
  return apply(Prim::matrix_exp, {}, on_cpu("matrix_exp", a)).to(a.device());
}

Eigh eigh(const Tensor& a) {
  require_square("eigh", a);
  Stacked factors(Prim::eigh, as_symmetric(a));
  const Tensor vectors = factors.matrix(a.size(-2));
  return {factors.vector(), vectors};
}

Svd svd(const Tensor& a) {
  require_matrices("svd", a);
  Stacked factors(Prim::svd, a);
  const Tensor u = factors.matrix(a.size(-2)), vh = factors.transposed_matrix(a.size(-1));
  return {u, factors.vector(), vh};
}

Qr qr(const Tensor& a) {
  require_matrices("qr", a);
  Stacked factors(Prim::qr, a);
  return {factors.matrix(a.size(-2)), factors.transposed_matrix(a.size(-1))};
}

}  // namespace reel
