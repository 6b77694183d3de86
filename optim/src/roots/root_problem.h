// What `root` and `fixed_point` share: the function, and the way from a point to a `Solution`.
#pragma once

#include <reel/internal/implicit.h>
#include <reel/optim/roots.h>

namespace reel::detail {

/// Where an iteration has ended, off the tape.
struct RootSearch {
  Tensor x, converged, iterations;
};

/// The tolerance of each element's step, with that of rounding.
Tensor step_tolerance(const Tensor& x, const optim::RootOptions& options);
double epsilon_of_root(const Tensor& x);

class RootProblem {
 public:
  /// For the zero of f(x), or with `is_fixed_point` of f(x) - x. It refers to `f`.
  RootProblem(const char* op, const Function& f, const Tensor& x0,
              const optim::RootOptions& options, bool is_fixed_point);

  /// Searches with the residual, whose operands are then off the tape. `solver_for` makes the
  /// linear solver for some form of that residual.
  [[nodiscard]] optim::Solution solve(
      const std::function<RootSearch(const Residual&)>& search,
      const std::function<LinearSolver(const Residual&)>& solver_for) const;

 private:
  const char* op_;
  Function f_;
  std::optional<Residual> recorded_;
};

}  // namespace reel::detail
