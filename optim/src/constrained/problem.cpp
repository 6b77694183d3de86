#include "constrained/problem.h"

#include <reel/internal/checks.h>
#include <reel/internal/procedures.h>

namespace reel::detail {
namespace {

/// No scaled gradient at the start is larger than that, or has all its elements below 1.
constexpr double largest_slope = 100;

double scale_for(double slope, double slope_nearby) {
  if (slope > largest_slope) return largest_slope / slope;
  const double most = std::max(slope, slope_nearby);
  return most > 0 && most < 1 ? 1 / std::max(most, 1e-30) : 1;
}

/// Moves off each bound by a small share of its size, or of the room between the two.
ArrayXd pushed_inside(const ArrayXd& w, const ArrayXd& lower, const ArrayXd& upper) {
  constexpr double share = 1e-2;
  const auto margin = [&](const ArrayXd& bound) -> ArrayXd {
    return bound.isFinite().select(share * bound.abs().max(1).min(upper - lower), 0);
  };
  return w.max(lower + margin(lower)).min(upper - margin(upper));
}

ArrayXd largest_in_rows(const SparseRows& matrix, Eigen::Index column_count) {
  ArrayXd sizes = ArrayXd::Zero(matrix.rows());
  for (Eigen::Index row = 0; row < matrix.rows(); ++row) {
    for (SparseRows::InnerIterator entry(matrix, row); entry && entry.col() < column_count; ++entry)
      sizes[row] = std::max(sizes[row], std::abs(entry.value()));
  }
  return sizes;
}

}  // namespace

ConstrainedProblem::ConstrainedProblem(const Objective& function, const Tensor& x0,
                                       const optim::MinimizeOptions& options)
    : objective(function),
      box(function.op(), options.lower, options.upper, x0),
      n(x0.numel()),
      options_(options),
      x0_(box.clamped(x0.detach())) {
  if (n == 0) fail(objective.op(), "the start has no elements");
  lower = box.is_open() ? VectorXd::Constant(n, -HUGE_VAL) : on_host(box.lower());
  upper = box.is_open() ? VectorXd::Constant(n, HUGE_VAL) : on_host(box.upper());
  free = (upper - lower > 1e-13 * lower.abs().min(upper.abs()) || lower.isInf() || upper.isInf())
             .cast<double>();
  lower = (free > 0).select(lower, -HUGE_VAL);
  upper = (free > 0).select(upper, HUGE_VAL);
}

NlpPoint ConstrainedProblem::evaluate_at(const Tensor& x, bool keeps_tape) const {
  NlpPoint at;
  at.sample = objective.evaluate(x, keeps_tape, [&](const Tensor& root) {
    for (const Function* constraint : {&options_.equalities, &options_.inequalities}) {
      if (!*constraint) continue;
      const Tensor values = (*constraint)(root);
      if (!values.defined() || !is_floating(values.dtype()))
        fail(objective.op(), "a constraint must return f32 or f64; write a >= b as a - b");
      objective.note_precision(values.dtype());
      at.constraints.push_back(values);
    }
  });
  at.sample.value = at.sample.output.item();
  for (const Tensor& values : at.constraints) {
    at.raw.conservativeResize(at.raw.size() + values.numel());
    at.raw.tail(values.numel()) = on_host(values);
  }
  return at;
}

void ConstrainedProblem::scale_values(NlpPoint& at) const {
  at.f = f_scale * at.sample.value;
  at.c = c_scales * at.raw.array();
  at.c.tail(slack_count) -= at.w.tail(slack_count);
}

NlpPoint ConstrainedProblem::evaluate(const VectorXd& w) const {
  NlpPoint at = evaluate_at(like(x0_, w.head(n)), false);
  if (std::isnan(at.sample.value)) at.raw.setConstant(c_scales.size(), NAN);
  if (at.raw.size() != c_scales.size())
    fail(objective.op(), "the number of constraints changes from call to call");
  at.w = w;
  scale_values(at);
  return at;
}

NlpPoint ConstrainedProblem::start(bool& is_usable) {
  const VectorXd x = pushed_inside(on_host(x0_), lower, upper);
  NlpPoint at = evaluate_at(like(x0_, x), false);
  at.w = x;
  is_usable = std::isfinite(at.sample.value) && at.raw.allFinite();
  if (!is_usable) return at;
  equality_count = options_.equalities ? at.constraints[0].numel() : 0;
  slack_count = at.raw.size() - equality_count;
  const auto extend = [&](auto& values, double value) {
    values.conservativeResize(n + slack_count);
    values.tail(slack_count).setConstant(value);
  };
  extend(at.w, 0), extend(lower, 0), extend(upper, HUGE_VAL), extend(free, 1);
  c_scales.setOnes(at.raw.size());
  scale_values(at);
  is_usable = differentiate(at);
  if (!is_usable) return at;
  choose_scales(at);
  // Inequalities may leave no room between them, and so each slack may be a little below 0.
  lower.tail(slack_count) = -1e-10 * c_scales.tail(slack_count).min(1);
  at.w.tail(slack_count) = (c_scales * at.raw.array()).tail(slack_count).max(1e-2);
  scale_values(at);
  is_usable = differentiate(at);
  return at;
}

// A gradient may be small at the start by chance, and so one nearby must be small too.
void ConstrainedProblem::choose_scales(NlpPoint& at) {
  const ArrayXd aside =
      0.1 * free * at.w.array().abs().max(1) * random_signs(at.w.size(), 0).array();
  NlpPoint near = evaluate(pushed_inside(at.w.array() + aside, lower, upper));
  const NlpPoint& other = near.is_finite() && differentiate(near) ? near : at;
  const ArrayXd slopes = largest_in_rows(at.jacobian, n),
                nearby = largest_in_rows(other.jacobian, n);
  for (Eigen::Index k = 0; k < slopes.size(); ++k) c_scales[k] = scale_for(slopes[k], nearby[k]);
  f_scale = scale_for(largest_of(at.gradient), largest_of(other.gradient));
}

double ConstrainedProblem::rescale_objective(NlpPoint& at) {
  const double factor = std::min(largest_slope / largest_of(at.gradient), 1 / f_scale);
  if (!(factor > 10)) return 1;
  f_scale *= factor;
  at.f *= factor;
  at.gradient *= factor;
  return factor;
}

bool ConstrainedProblem::differentiate(NlpPoint& at) {
  const Tensor& x = at.sample.root;
  ++jacobian_count;
  at.gradient.setZero(at.w.size());
  at.jacobian.resize(at.c.size(), at.w.size());
  try {
    at.sample.gradient = reshape(jacobian_row(at.sample.output, x, 0), x.shape());
    at.gradient.head(n) = (free.head(n) > 0).select(f_scale * on_host(at.sample.gradient), 0);
    Eigen::Index row = 0;
    for (size_t k = 0; k < at.constraints.size(); ++k) {
      const SparseRows part = jacobians_[k].jacobian(objective.op(), at.constraints[k], x);
      at.jacobian.reserve(part.nonZeros() + part.rows());
      for (Eigen::Index own = 0; own < part.rows(); ++own, ++row) {
        at.jacobian.startVec(row);
        for (SparseRows::InnerIterator entry(part, own); entry; ++entry) {
          if (free[entry.col()] > 0)
            at.jacobian.insertBack(row, entry.col()) = c_scales[row] * entry.value();
        }
        if (row >= equality_count) at.jacobian.insertBack(row, n + row - equality_count) = -1;
      }
    }
  } catch (const NumericalError&) {
    return false;
  }
  at.jacobian.finalize();
  at.c_noise = 4 * objective.epsilon() * (at.jacobian.cwiseAbs() * at.w.cwiseAbs());
  return at.gradient.allFinite() && at.jacobian.coeffs().allFinite();
}

Tensors ConstrainedProblem::weights_for(const NlpPoint& at, double weight,
                                        const VectorXd& y) const {
  const VectorXd scaled = c_scales * y.array();
  Tensors weights{full_like(at.sample.output, weight * f_scale)};
  for (Eigen::Index first = 0; const Tensor& values : at.constraints) {
    weights.push_back(like(values, scaled.segment(first, values.numel())));
    first += values.numel();
  }
  return weights;
}

SparseRows ConstrainedProblem::curvature(const NlpPoint& at, double weight, const VectorXd& y) {
  SparseRows hessian;
  try {
    if (has_exact_hessians_) {
      hessian = hessians_.hessian(objective.op(), joined({at.sample.output}, at.constraints),
                                  weights_for(at, weight, y), at.sample.root);
    }
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error&) {  // as at a custom op with no second derivative
    has_exact_hessians_ = false;
  }
  if (!has_exact_hessians_) hessian = curvature_by_differences(at, weight, y);
  hessian.coeffs() = hessian.coeffs().isFinite().select(hessian.coeffs(), 0);
  return hessian;
}

SparseRows ConstrainedProblem::curvature_by_differences(const NlpPoint& at, double weight,
                                                        const VectorXd& y) {
  require_room_for_dense(objective.op(), n, n);
  const auto slopes_at = [&](const NlpPoint& point) -> VectorXd {
    return (weight * point.gradient + point.jacobian.transpose() * y).head(n);
  };
  const VectorXd slopes = slopes_at(at);
  MatrixXd columns = MatrixXd::Zero(n, n);
  for (Eigen::Index k = 0; k < n; ++k) {
    if (free[k] == 0) continue;
    const double size = std::sqrt(objective.epsilon()) * std::max(std::abs(at.w[k]), 1e-2);
    const double above = upper[k] - at.w[k], below = at.w[k] - lower[k];
    const double step = above >= below ? std::min(size, above / 2) : -std::min(size, below / 2);
    NlpPoint near = evaluate(at.w + step * VectorXd::Unit(at.w.size(), k));
    if (near.is_finite() && differentiate(near)) columns.col(k) = (slopes_at(near) - slopes) / step;
  }
  return (columns / 2 + columns.transpose() / 2).sparseView();
}

double ConstrainedProblem::violation(const NlpPoint& at) const {
  if (!at.raw.allFinite() || at.raw.size() != c_scales.size()) return NAN;
  return std::max(largest_of(at.raw.head(equality_count)),
                  largest_of(at.raw.tail(slack_count).cwiseMin(0)));
}

}  // namespace reel::detail
