// The Jacobian of a fit at one point, dense or sparse, and the damped steps that it gives.
#pragma once

#include <memory>

#include "minimize/host_vectors.h"

namespace reel::detail {

/// The residuals near a point, r + J p, for a step p in scaled units.
class LinearModel {
 public:
  virtual ~LinearModel() = default;
  /// The best step of about that length at most.
  [[nodiscard]] VectorXd step_within(double radius);
  /// The decrease of the sum of squares that it predicts.
  [[nodiscard]] double gain(const VectorXd& step) const {
    return -2 * slopes_.dot(step) - squared_change(step);
  }

 protected:
  /// Gives the step that minimizes |r + J p|² + damping |p|².
  virtual VectorXd solve(double damping) = 0;
  /// p' inverse(J'J + damping) p, with the damping of the last step.
  [[nodiscard]] virtual double inverse_form(const VectorXd& step) const = 0;
  /// |J p|²
  [[nodiscard]] virtual double squared_change(const VectorXd& step) const = 0;

  VectorXd slopes_;  // J'r
  double least_damping_ = 0;
};

class Jacobian {
 public:
  virtual ~Jacobian() = default;
  /// For steps of `factors` times their size. An element whose factor is 0 is held. It refers to
  /// this.
  [[nodiscard]] virtual std::unique_ptr<LinearModel> model(const VectorXd& factors,
                                                           double epsilon) const = 0;
  /// The sum of the sizes of each row's terms.
  [[nodiscard]] virtual VectorXd absolute_times(const VectorXd& sizes) const = 0;

  VectorXd residuals;
  VectorXd slopes;   // J'r
  VectorXd lengths;  // of its columns
};

/// Takes the Jacobians of one fit. It remembers their pattern, and notices when that changes.
class Linearizer {
 public:
  /// From the tape between residuals and their root x. Each row is taken times its weight, if any.
  std::unique_ptr<Jacobian> operator()(const Tensor& residuals, const Tensor& x,
                                       const VectorXd& weights);

 private:
  bool has_looked_ = false;
  std::shared_ptr<class SparsePattern> pattern_;  // null if it is dense
};

/// `columns` has a row for each element of x.
std::unique_ptr<Jacobian> dense_jacobian(Tensor columns, VectorXd residuals);

}  // namespace reel::detail
