// The gradient g(x, p) is 0 at the solution for any p, so dx = -inverse(H) dg. An element that a
// bound holds is that bound, and counts among the p.
#include "minimize/implicit.h"

#include <reel/detail/fail.h>
#include <reel/detail/thread_state.h>
#include <reel/internal/implicit.h>
#include <reel/internal/jacobians.h>
#include <reel/internal/observer.h>
#include <reel/internal/subtape.h>

#include <cmath>
#include <mutex>

namespace reel::detail {
namespace {

constexpr int64_t most_factored_elements = 500;
/// A point counts as a solution if Newton's step moves no element by more than this share of its
/// size.
constexpr double most_distance = 1e-2;

/// Solves with the Hessian at the solution. It refuses only once a derivative is asked for.
class InverseHessian {
 public:
  /// `gradient` is 0 for the elements that are held, and so is `moves`, which is else 1.
  InverseHessian(const Objective& objective, HessianProducts hessian, VectorXd gradient,
                 VectorXd moves, bool is_at_a_kink)
      : op_(objective.op()),
        epsilon_(objective.epsilon()),
        hessian_(std::move(hessian)),
        gradient_(std::move(gradient)),
        moves_(std::move(moves)),
        is_at_a_kink_(is_at_a_kink) {}

  /// Forward mode does not know which elements the result depends on, and so `needs_all`.
  VectorXd times(const VectorXd& given, bool needs_all) {
    const std::lock_guard lock(mutex_);
    VectorXd v = (moves_.array() > 0).select(given, 0);
    if (needs_all ? moves_.isZero(0) : v.isZero(0)) return v;
    if (is_at_a_kink_) refuse("the objective has a kink there, or is flatter than a parabola");
    if (units_.size() == 0) prepare();
    if (!is_solution_)
      refuse("the gradient there is not near 0; see the result's status and its note");
    if ((units_.array() == 0 && v.array() != 0).any()) refuse_flat();
    if (needs_all && !has_solved_all_) {
      if ((units_.array() == 0 && moves_.array() != 0).any()) refuse_flat();
      solved((units_.array() > 0)
                 .select(random_signs(v.size(), 0).cwiseProduct(moves_).cwiseQuotient(units_), 0),
             true);
      has_solved_all_ = true;
    }
    return solved(v, true);
  }

 private:
  [[noreturn]] void refuse(const char* cause) const {
    fail<NumericalError>(op_, "the solution has no derivative, as ", cause);
  }
  [[noreturn]] void refuse_flat() const {
    refuse("the Hessian there is singular in a direction that the result depends on");
  }

  void prepare() {
    VectorXd units;
    if (hessian_.free.size() > most_factored_elements) {
      units = balancing_units(hessian_);
    } else {
      const MatrixXd whole = hessian_.whole();
      if (!whole.allFinite()) refuse("the Hessian there is not finite");
      units = balancing_units(whole, hessian_.lengths);
      eigen_.emplace(units.asDiagonal() * whole * units.asDiagonal());
      // Along a valley of solutions, the curvature is as far from 0 as the gradient is.
      const double size =
          (units.array() > 0).select(hessian_.lengths.array() / units.array(), 0).matrix().norm();
      const double unrest =
          std::min(16 * units.cwiseProduct(gradient_).norm() / size, std::sqrt(epsilon_));
      flat_ = std::max({16 * epsilon_, 1e-13, unrest}) * eigen_->values.cwiseAbs().maxCoeff();
    }
    units_ = std::move(units);
    is_solution_ =
        gradient_.isZero(0) ||
        (solved(gradient_, false).array().abs() <= most_distance * hessian_.lengths.array()).all();
  }

  /// A flat direction takes no part. With `is_strict`, v must have next to nothing along one.
  VectorXd solved(const VectorXd& v, bool is_strict) {
    const VectorXd b = units_.cwiseProduct(v);
    if (!eigen_) return units_.cwiseProduct(by_conjugate_gradients(b, is_strict));
    const Eigen::ArrayXd along = eigen_->vectors.transpose() * b, values = eigen_->values;
    const auto is_flat = values.abs() <= flat_;
    if (is_strict && (is_flat && along.abs() > std::cbrt(epsilon_) * b.norm()).any()) refuse_flat();
    return units_.cwiseProduct(eigen_->vectors * is_flat.select(0, along / values).matrix());
  }

  VectorXd by_conjugate_gradients(VectorXd residual, bool is_strict) {
    VectorXd solution = VectorXd::Zero(residual.size()), way = residual;
    double squares = residual.squaredNorm();
    const double enough = (is_strict ? std::pow(epsilon_, 1.4) : 1e-2) * squares;
    for (int64_t k = 0; squares > enough; ++k) {
      const VectorXd product = units_.cwiseProduct(hessian_.times(units_.cwiseProduct(way)));
      const double curvature = way.dot(product);
      if (!(curvature > 0) || k > 10 * way.size()) {
        if (!is_strict) break;
        refuse("the Hessian there is not positive definite");
      }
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
  VectorXd gradient_, moves_;
  bool is_at_a_kink_, is_solution_ = false, has_solved_all_ = false;
  std::mutex mutex_;
  VectorXd units_;
  std::optional<Eigensystem> eigen_;
  double flat_ = 0;  // the largest eigenvalue that counts as 0
};

/// Whether the slope changes across a short move by far more than the Hessian explains.
bool is_at_a_kink(const Objective& objective, const Box& box, const Tensor& x,
                  HessianProducts& hessian) {
  const VectorXd sizes =
      std::cbrt(objective.epsilon()) * hessian.lengths.cwiseProduct(hessian.free);
  const Tensor move = box.interior(like(x, sizes.cwiseProduct(random_signs(sizes.size(), 0))), x);
  const VectorXd way = on_host(move);
  if (way.isZero(0)) return false;
  const Tensor change =
      objective.complete(x + move).gradient - objective.complete(x - move).gradient;
  const double bend = way.dot(on_host(where(move == 0, 0, change)));
  return bend > 16 * std::abs(way.dot(hessian.times(way)));
}

}  // namespace

Tensor differentiable_solution(const Objective& objective, const Box& box, const Sample& solution,
                               const StepScale& step_scale) {
  if (!modes.taping || solution.x.empty()) return solution.x;
  const auto with_bounds = [&](const Tensor& x) {
    return box.with_taped_bounds(x, solution.x, solution.gradient);
  };
  const Tensor root = fresh_root(solution.x);
  const Sample taped = objective.evaluate(with_bounds(root), true);
  if (!Subtape(objective.op(), taped.output, {&root, 1}).depends_on_others())
    return with_bounds(solution.x);

  HessianProducts hessian(objective, box, solution, step_scale.lengths_at(solution.x));
  hessian.outlive_objective();
  const bool has_kink = is_at_a_kink(objective, box, solution.x, hessian);
  const VectorXd moves = hessian.free.cwiseProduct(used_elements(objective, solution.x));
  const VectorXd slopes = (moves.array() > 0).select(on_host(solution.gradient), 0);
  const auto inverse =
      std::make_shared<InverseHessian>(objective, std::move(hessian), slopes, moves, has_kink);
  const Tensor gradient = weighted_gradient({taped.output}, {ones_like(taped.output)}, taped.root);
  const Residual residual =
      residual_from_tape(objective.op(), where(like(root, moves) > 0, gradient, 0), root);
  const auto solve = [inverse](const Tensors& /*operands*/, const Tensor& b, bool is_transposed) {
    const VectorXd right = on_host(b);
    const Unobserved unobserved;
    return like(b, inverse->times(right, !is_transposed));
  };
  return with_bounds(implicit_solution(residual, solve, solution.x));
}

}  // namespace reel::detail
