// Levenberg-Marquardt as a trust-region method: Moré, "The Levenberg-Marquardt algorithm:
// implementation and theory" (1978).
#include <reel/optim/least_squares.h>

#include <Eigen/QR>
#include <cfloat>

#include "minimize/inspection.h"
#include "settings.h"
#include "vectors.h"

namespace reel::optim {
namespace {

using namespace detail;
using Eigen::MatrixXd;
using Eigen::VectorXd;

constexpr const char* op = "least_squares";

VectorXd on_host(const Tensor& x) {
  VectorXd values(x.numel());
  x.copy_to(std::span(values.data(), static_cast<size_t>(values.size())));
  return values;
}

Tensor like(const Tensor& x, const VectorXd& values) {
  return tensor(std::span(values.data(), static_cast<size_t>(values.size())), x.shape())
      .to(x.dtype())
      .to(x.device());
}

/// The triangular factor of a matrix, with rows of zeros if it is short.
MatrixXd triangular_factor(const MatrixXd& a) {
  const Eigen::HouseholderQR<MatrixXd> qr(a);
  MatrixXd r = MatrixXd::Zero(a.cols(), a.cols());
  const auto rows = std::min(a.rows(), a.cols());
  r.topRows(rows) = qr.matrixQR().topRows(rows).triangularView<Eigen::Upper>();
  return r;
}

/// The residuals near a point, r + J p, in units that give J's columns a length of at most 1.
class LinearModel {
 public:
  LinearModel(const MatrixXd& scaled_jacobian, const VectorXd& residuals, double epsilon)
      : n_(scaled_jacobian.cols()), least_damping_(std::pow(epsilon, 2)) {
    MatrixXd both(residuals.size(), n_ + 1);
    both << scaled_jacobian, residuals;
    factor_ = triangular_factor(both).topRows(n_);  // R, and beside it Q'r
  }

  /// The best step of about that length at most, by Hebden's iteration on the damping.
  [[nodiscard]] VectorXd step_within(double radius) const {
    double damping = least_damping_, low = damping;
    double high = (factor_.leftCols(n_).transpose() * factor_.col(n_)).norm() / radius;
    for (int k = 0;; ++k) {
      MatrixXd stacked = MatrixXd::Zero(2 * n_, n_ + 1);
      stacked.topRows(n_) = factor_;
      stacked.bottomLeftCorner(n_, n_).diagonal().setConstant(std::sqrt(damping));
      const MatrixXd r = triangular_factor(stacked);
      const auto upper = r.topLeftCorner(n_, n_).triangularView<Eigen::Upper>();
      VectorXd step = -upper.solve(r.col(n_).head(n_));
      const double length = step.norm();
      if (length <= 1.1 * radius && (k == 0 || length >= 0.9 * radius)) return step;
      if (k == 30) return step * std::min(radius / length, 1.0);
      (length > radius ? low : high) = damping;
      damping +=
          (length - radius) / radius * std::pow(length / upper.transpose().solve(step).norm(), 2);
      if (!(damping > low && damping < high)) damping = std::sqrt(low * high);
    }
  }

  /// The decrease of the sum of squares that it predicts.
  [[nodiscard]] double gain(const VectorXd& step) const {
    const VectorXd change = factor_.leftCols(n_) * step;
    return -change.dot(change + 2 * factor_.col(n_));
  }

 private:
  Eigen::Index n_;
  double least_damping_;
  MatrixXd factor_;
};

class Fit {
 public:
  Fit(const Function& residuals, const Tensor& x0, const LeastSquaresOptions& options)
      : residuals_(residuals),
        options_(options),
        objective_(op, [this](const Tensor& x) { return sum_of_squares(x); }),
        scales_(VectorXd::Zero(x0.numel())),
        start_size_(largest(x0).item()) {
    here_.sample.x = x0.detach();
  }

  Result run() {
    here_ = evaluate(here_.sample.x);
    Status status = linearize(here_) ? Status::running : Status::not_finite;
    while (status == Status::running) status = iterate();
    commit(here_.sample.effects);
    const Sample& end = here_.sample;
    return {end.x,       end.gradient.defined() ? end.gradient : full_like(end.x, NAN),
            end.value,   status,
            iterations_, calls_,
            jacobians_,  note_};
  }

 private:
  struct Position {
    Sample sample;
    VectorXd residuals;
    MatrixXd jacobian;
  };

  Tensor sum_of_squares(const Tensor& x) {
    ++calls_;
    latest_ = residuals_(x);
    require_floating(op, latest_);
    return sum(square(latest_.to(f64)));
  }

  Position evaluate(const Tensor& x) {
    latest_ = Tensor();
    Position at{objective_.evaluate(x), {}, {}};
    at.sample.value = at.sample.output.item();
    at.sample.output = Tensor();
    if (latest_.defined()) {
      at.residuals = on_host(latest_);
      epsilon_ = std::max(objective_.epsilon(), latest_.dtype() == f32 ? FLT_EPSILON : 0.0);
    }
    return at;
  }

  /// False unless the residuals and their Jacobian are finite.
  bool linearize(Position& at) {
    if (!std::isfinite(at.sample.value)) return false;
    try {
      const Overlay dropped;
      const Function flat = [&](const Tensor& x) {
        return flatten(residuals_(reshape(x, at.sample.x.shape())));
      };
      ++calls_;
      ++jacobians_;
      const Tensor columns = transpose(jacobian(flat, flatten(at.sample.x)));
      if (columns.size(1) != at.residuals.size())
        fail(op, "the number of residuals changes from call to call");
      at.jacobian = on_host(columns).reshaped(columns.size(1), columns.size(0));
    } catch (const NumericalError&) {
      return false;
    }
    at.sample.gradient = like(at.sample.x, 2 * (at.jacobian.transpose() * at.residuals));
    return at.jacobian.allFinite();
  }

  [[nodiscard]] LinearModel model_at(const Position& at) const {
    return {at.jacobian * units().cwiseInverse().asDiagonal(), at.residuals, epsilon_};
  }
  [[nodiscard]] VectorXd units() const { return (scales_.array() > 0).select(scales_, 1); }

  /// The rounding error of the sum of squares, if each residual is as exact as its largest term.
  [[nodiscard]] double noise_at(const Position& at, const VectorXd& x) const {
    const VectorXd errors =
        epsilon_ * (at.jacobian.cwiseAbs() * x.cwiseAbs() + at.residuals.cwiseAbs());
    return 4 * errors.dot(at.residuals.cwiseAbs() + errors);
  }

  Status iterate() {
    if (here_.sample.value == 0 || here_.sample.x.empty()) return Status::converged;
    if (iterations_ >= options_.max_iterations) return Status::max_iterations;
    const VectorXd x = on_host(here_.sample.x);
    scales_ = scales_.cwiseMax(here_.jacobian.colwise().norm().transpose());
    const double size = units().cwiseProduct(x).norm(), noise = noise_at(here_, x);
    if (iterations_ == 0) radius_ = std::max(size, 1e-3 * here_.residuals.norm());
    const LinearModel model = model_at(here_);
    for (int tries = 0; tries < 60; ++tries) {
      const VectorXd step = model.step_within(radius_);
      const double length = step.norm(), promised = model.gain(step);
      if (!(length > epsilon_ * size) || !(promised > 0)) break;
      Position trial = evaluate(like(here_.sample.x, x + step.cwiseQuotient(units())));
      const double fall = here_.sample.value - trial.sample.value;
      if (promised <= noise && std::abs(fall) <= 4 * noise) {
        // Values tell no more. The digits that remain come from steps that keep getting smaller.
        if (!linearize(trial) || !(model_at(trial).step_within(2 * radius_).norm() < 0.95 * length))
          break;
        return accept(std::move(trial), length);
      }
      const bool is_good = fall > 1e-4 * promised && linearize(trial);
      if (!is_good || fall < promised / 4) radius_ = length / 4;
      if (is_good && fall > 0.75 * promised) radius_ = std::max(radius_, 2 * length);
      if (is_good) return accept(std::move(trial), length);
    }
    return verdict(model.gain(model.step_within(size + here_.residuals.norm())) <= 64 * noise);
  }

  Status accept(Position to, double length) {
    const Sample from = std::exchange(here_, std::move(to)).sample;
    const Sample& at = here_.sample;
    ++iterations_;
    if (!options_.callback) return Status::running;
    const Iterate iterate{iterations_, calls_,        at.x,
                          at.gradient, at.x - from.x, at.gradient - from.gradient,
                          at.value,    length,        objective_.hvp_at(at.x)};
    return options_.callback(iterate) ? Status::running : Status::stopped;
  }

  Status verdict(bool promises_nothing) {
    const Box open;
    Inspection inspection(objective_, open, here_.sample, start_size_);
    note_ = note_on(inspection.flaw());
    const VectorXd lengths = here_.jacobian.colwise().norm();
    if (note_.empty() && (lengths.array() < epsilon_ * scales_.array()).any()) {
      note_ = "the residuals have stopped depending on some parameter; try another start";
    }
    if (!note_.empty()) return Status::no_progress;
    // With large residuals the linear model promises too much, and the true curvature decides.
    return promises_nothing || inspection.is_at_precision(inspection.newton_step().gain)
               ? Status::converged
               : Status::no_progress;
  }

  const Function& residuals_;
  const LeastSquaresOptions& options_;
  Objective objective_;
  Position here_;
  Tensor latest_;
  VectorXd scales_;  // the longest that each column of the Jacobian has been
  double start_size_, radius_ = 0, epsilon_ = DBL_EPSILON;
  int iterations_ = 0, calls_ = 0, jacobians_ = 0;
  std::string note_;
};

}  // namespace

Result least_squares(const Function& residuals, const Tensor& x0, LeastSquaresOptions options) {
  if (!residuals) fail(op, "the function is empty");
  require_floating(op, x0);
  require_at_least_zero(op, "max_iterations", options.max_iterations);
  return Fit(residuals, x0, options).run();
}

}  // namespace reel::optim
