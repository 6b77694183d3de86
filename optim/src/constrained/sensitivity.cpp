// With z = (x, y), the gradient of the Lagrangian in z is 0 at the solution, whatever the problem
// captures. Its Jacobian is the matrix of Newton's equations.
#include "constrained/sensitivity.h"

#include <reel/detail/fail.h>
#include <reel/internal/implicit.h>
#include <reel/internal/subtape.h>

#include <mutex>

#include "constrained/kkt_system.h"

namespace reel::detail {
namespace {

LinearSolver kkt_solver(ConstrainedProblem& problem, const NlpPoint& at, const VectorXd& y,
                        const ArrayXd& moves, const ArrayXd& is_active, bool has_converged) {
  const auto system = std::make_shared<KktSystem>();
  const auto mutex = std::make_shared<std::mutex>();
  const SparseRows rows = is_active.matrix().asDiagonal() * at.jacobian.leftCols(problem.n);
  const SparseRows hessian = problem.curvature(at, 1, y.array() * is_active);
  system->assemble(hessian, rows, moves);
  const bool is_minimum = system->factor(VectorXd::Zero(problem.n), 0) && has_converged;
  const double most_error = std::cbrt(problem.objective.epsilon());
  const bool is_unique =
      is_minimum &&
      system->solve(random_signs(problem.n, 0), VectorXd::Zero(y.size())).error < most_error;
  return [=, op = problem.objective.op(), n = problem.n](const Tensors& /*operands*/,
                                                         const Tensor& b, bool is_transposed) {
    const VectorXd right = on_host(b);
    const std::lock_guard lock(*mutex);
    if (is_transposed && right.isZero(0)) return zeros_like(b);
    const auto refuse = [&](const char* cause) {
      fail<NumericalError>(op, "the solution has no derivative, as ", cause);
    };
    if (!is_minimum) refuse("it is no minimum; see the result's status and its note");
    const auto [step, multipliers, error] =
        system->solve(right.head(n), right.tail(is_active.size()).array() * is_active);
    if (!(error < most_error) || (!is_transposed && !is_unique))
      refuse("the objective and the active constraints do not determine it");
    VectorXd both(right.size());
    both.head(n) = step;
    both.tail(multipliers.size()) = multipliers;
    return like(b, both);
  };
}

}  // namespace

Tensor differentiable_kkt_point(ConstrainedProblem& problem, const NlpPoint& at, const VectorXd& y,
                                const LogBarrier& barrier, bool has_converged) {
  const Eigen::Index n = problem.n;
  const Tensor& x = at.sample.x;
  ArrayXd moves = problem.free, on_bounds = at.w;
  for (const LogBarrier::Side& side : barrier.sides) {
    const Eigen::Array<bool, -1, 1> holds = side.multipliers > side.distances(at.w);
    moves = holds.select(0, moves);
    on_bounds = holds.select(side.bounds, on_bounds);
  }
  ArrayXd is_active = ArrayXd::Ones(y.size());
  is_active.tail(problem.slack_count) = 1 - moves.tail(problem.slack_count);

  // The scales are constants, and so the Lagrangian may be the solver's own.
  VectorXd both(n + y.size());
  both.head(n) = on_host(x);
  both.tail(y.size()) = y;
  const auto as_vector = [&](const VectorXd& values) {
    return like(zeros({values.size()}, x.dtype(), x.device()), values);
  };
  const Tensor z = fresh_root(as_vector(both)), is_kept = as_vector(is_active) > 0;
  const Tensor pressed = like(x, on_bounds.head(n));
  Tensor push = like(x, -barrier.forces().head(n));
  const auto with_bounds = [&](const Tensor& whole) {
    return problem.box.with_taped_bounds(reshape(narrow(whole, 0, 0, n), x.shape()), pressed, push);
  };
  const auto gradients_at = [&] {
    const NlpPoint taped = problem.evaluate_at(with_bounds(z), true);
    Tensors parts;
    for (const Tensor& values : taped.constraints) parts.push_back(flatten(values).to(x.dtype()));
    const Tensor c = where(is_kept, as_vector(problem.c_scales) * cat(parts), 0);
    const Tensor lagrangian =
        problem.f_scale * sum(taped.sample.output) + sum(c * narrow(z, 0, n, y.size()));
    return std::pair(weighted_gradient({lagrangian}, {ones_like(lagrangian)}, taped.sample.root),
                     c);
  };
  // An element whose bounds are equal belongs to the one that the gradient presses it against.
  if ((problem.free == 0).any()) {
    const Tensor slopes = gradients_at().first.detach();
    push = where(like(x, problem.free.head(n)) > 0, push, where(slopes < 0, -1, 1));
  }
  const auto [gradient, c] = gradients_at();
  const Tensor equations = cat({where(as_vector(moves.head(n)) > 0, flatten(gradient), 0), c});
  return with_bounds(
      implicit_solution(residual_from_tape(problem.objective.op(), equations, z),
                        kkt_solver(problem, at, y, moves.head(n), is_active, has_converged), z));
}

}  // namespace reel::detail
