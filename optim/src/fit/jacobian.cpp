#include "fit/jacobian.h"

#include <reel/internal/jacobians.h>

#include "fit/sparse_pattern.h"

namespace reel::detail {

// Hebden's iteration on the damping.
VectorXd LinearModel::step_within(double radius) {
  double damping = least_damping_, low = std::max(damping, 1e-300), high = slopes_.norm() / radius;
  for (int k = 0;; ++k) {
    VectorXd step = solve(damping);
    const double length = step.norm();
    if (length <= 1.1 * radius && (k == 0 || length >= 0.9 * radius)) return step;
    if (k == 30) return step * std::min(radius / length, 1.0);
    (length <= radius ? high : low) = damping;
    damping += (length - radius) / radius * length * length / inverse_form(step);
    if (!(damping > low && damping < high)) damping = std::max(std::sqrt(low * high), 1e-6 * high);
  }
}

std::unique_ptr<Jacobian> Linearizer::operator()(const Tensor& residuals, const Tensor& x,
                                                 const VectorXd& weights) {
  VectorXd values = on_host(residuals);
  if (weights.size() > 0) values.array() *= weights.array();
  if (pattern_) {
    if (auto jacobian = sparse_jacobian(pattern_, residuals, x, values, weights, true))
      return jacobian;
    has_looked_ = false;
  }
  if (!std::exchange(has_looked_, true)) pattern_ = SparsePattern::of(residuals, x);
  if (pattern_) return sparse_jacobian(pattern_, residuals, x, values, weights, false);
  Tensor columns = jacobian_columns(residuals, x).to(cpu).to(f64);
  if (weights.size() > 0)
    columns *= tensor(std::span(weights.data(), static_cast<size_t>(weights.size())));
  return dense_jacobian(contiguous(columns), std::move(values));
}

}  // namespace reel::detail
