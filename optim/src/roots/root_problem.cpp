#include "roots/root_problem.h"

#include <reel/detail/thread_state.h>
#include <reel/grad.h>
#include <reel/internal/checks.h>
#include <reel/internal/subtape.h>
#include <reel/internal/transaction.h>
#include <reel/ops.h>

#include <bit>
#include <cfloat>

#include "settings.h"

namespace reel::detail {

double epsilon_of_root(const Tensor& x) { return x.dtype() == f32 ? FLT_EPSILON : DBL_EPSILON; }

Tensor step_tolerance(const Tensor& x, const optim::RootOptions& options) {
  return options.atol + (options.rtol + 4 * epsilon_of_root(x)) * abs(x);
}

RootProblem::RootProblem(const char* op, const Function& f, const Tensor& x0,
                         const optim::RootOptions& options, bool is_fixed_point)
    : op_(op) {
  if (!f) fail(op, "the function is empty");
  require_floating(op, x0);
  if (x0.empty()) fail(op, "the start has no elements");
  require_at_least_zero(op, "rtol", options.rtol);
  require_at_least_zero(op, "atol", options.atol);
  require_at_least_zero(op, "max_iterations", options.max_iterations);
  f_ = [op, &f, is_fixed_point](const Tensor& x) {
    const Transaction dropped;
    const Tensor y = f(x);
    require_shape(op, "the result of f", y, x.shape());
    return is_fixed_point ? y.to(x.dtype()) - x : y.to(x.dtype());
  };
  recorded_ = recorded_residual(op, f_, x0);
  if (!recorded_) return;
  recorded_->identity =
      recorded_->identity.with({std::bit_cast<int64_t>(options.rtol),
                                std::bit_cast<int64_t>(options.atol), options.max_iterations});
}

optim::Solution RootProblem::solve(
    const std::function<RootSearch(const Residual&)>& search,
    const std::function<LinearSolver(const Residual&)>& solver_for) const {
  const Residual direct{
      {.name = op_, .is_recordable = false}, [&](const Tensors& x) { return f_(x[0]); }, {}};
  Residual residual = recorded_.value_or(direct);
  const RootSearch found = [&] {
    const NoGrad no_grad;
    return search({residual.identity, residual.f, detached(residual.captured)});
  }();
  if (!recorded_ && modes.taping) {
    const Tensor root = fresh_root(found.x);
    residual = residual_from_tape(op_, f_(root), root);
  }
  const Tensor x = implicit_solution(residual, solver_for(residual), found.x);
  return {x * where(found.converged, 1.0, NAN).to(x.dtype()), found.converged,
          found.iterations.to(i64)};
}

}  // namespace reel::detail
