// The gradient g(x, p) is 0 at the solution for any p, so dx = -inverse(H) dg.
#include "minimize/implicit.h"

#include <reel/custom_op.h>
#include <reel/detail/fail.h>
#include <reel/detail/thread_state.h>

namespace reel::detail {
namespace {

constexpr int64_t most_factored_elements = 500;

/// A flat direction of the Hessian takes no part.
class InverseHessian {
 public:
  InverseHessian(const char* op, double epsilon, HessianProducts hessian)
      : op_(op), epsilon_(epsilon), hessian_(std::move(hessian)) {}

  VectorXd times(const VectorXd& v) {
    if (v.size() == 0) return v;
    if (units_.size() == 0) prepare();
    const VectorXd b = units_.cwiseProduct(v);
    return units_.cwiseProduct(inverse_.size() > 0 ? VectorXd(inverse_ * b)
                                                   : by_conjugate_gradients(b));
  }

 private:
  void prepare() {
    if (hessian_.free.size() > most_factored_elements) {
      units_ = balancing_units(hessian_);
      return;
    }
    const MatrixXd whole = hessian_.whole();
    units_ = balancing_units(whole, hessian_.lengths);
    const Eigensystem eigen(units_.asDiagonal() * whole * units_.asDiagonal());
    const Eigen::ArrayXd values = eigen.values;
    const VectorXd inverses =
        (values.abs() > 16 * epsilon_ * values.abs().maxCoeff()).select(values.inverse(), 0);
    inverse_ = eigen.vectors * inverses.asDiagonal() * eigen.vectors.transpose();
  }

  VectorXd by_conjugate_gradients(VectorXd residual) {
    VectorXd solution = VectorXd::Zero(residual.size()), way = residual;
    double squares = residual.squaredNorm();
    const double enough = std::pow(epsilon_, 1.4) * squares;
    for (int64_t k = 0; squares > enough; ++k) {
      const VectorXd product = units_.cwiseProduct(hessian_.times(units_.cwiseProduct(way)));
      const double curvature = way.dot(product);
      if (!(curvature > 0) || k > 10 * way.size())
        fail<NumericalError>(
            op_, "the solution has no derivative, as the Hessian there is not positive definite");
      solution += squares / curvature * way;
      residual -= squares / curvature * product;
      const double last = std::exchange(squares, residual.squaredNorm());
      way = residual + squares / last * way;
    }
    return solution;
  }

  const char* op_;
  double epsilon_;
  HessianProducts hessian_;
  VectorXd units_;
  MatrixXd inverse_;
};

}  // namespace

Tensor differentiable_solution(const Objective& objective, const Box& box, const Sample& solution,
                               const Yardstick& yardstick) {
  if (!modes.taping || solution.x.empty()) return solution.x;
  const std::optional<Tensor> gradient = objective.gradient_for_others(solution.x);
  if (!gradient) return solution.x;
  HessianProducts hessian(objective, box, solution, yardstick.lengths_at(solution.x));
  hessian.outlive_objective();
  const auto inverse =
      std::make_shared<InverseHessian>(objective.op(), objective.epsilon(), std::move(hessian));
  const auto forward = [&](const Tensors& /*gradient*/) {
    const auto pullback = [inverse](const Tensors& g) {
      return Tensors{like(g[0], -inverse->times(on_host(g[0])))};
    };
    return Forward{{solution.x}, pullback};
  };
  return custom_op(objective.op(), {*gradient}, forward)[0];
}

}  // namespace reel::detail
