// A constrained problem in the solver's form: minimize f(w) with c(w) = 0 and bounds on w.
//
// w is x, and then a slack of at least 0 for each inequality. c is the equalities, and then each
// inequality less its slack. f and c are scaled, so that their gradients are of a moderate size.
#pragma once

#include <reel/optim/minimize.h>

#include "minimize/box.h"
#include "sparse/derivatives.h"

namespace reel::detail {

using Eigen::ArrayXd;

struct NlpPoint {
  [[nodiscard]] bool is_finite() const { return std::isfinite(f) && c.allFinite(); }

  VectorXd w, c;
  double f = NAN;
  Sample sample;
  Tensors constraints;  // those that the problem has, on the tape of the sample's root
  VectorXd raw;         // their values, in the user's units
  // Once it has been differentiated:
  VectorXd gradient;
  SparseRows jacobian;
  VectorXd c_noise;  // what rounding may leave of each element of c
};

class ConstrainedProblem {
 public:
  ConstrainedProblem(const Objective& objective, const Tensor& x0,
                     const optim::MinimizeOptions& options);

  /// The start, just inside the bounds, with its derivatives if `is_usable`. It sets the scales.
  NlpPoint start(bool& is_usable);
  /// The objective and the constraints, on the tape.
  [[nodiscard]] NlpPoint evaluate_at(const Tensor& x, bool keeps_tape) const;
  [[nodiscard]] NlpPoint evaluate(const VectorXd& w) const;
  /// False unless the derivatives are finite.
  bool differentiate(NlpPoint& at);
  /// The Hessian of `weight` f + y'c in x.
  SparseRows curvature(const NlpPoint& at, double weight, const VectorXd& y);

  /// The largest, in the user's units.
  [[nodiscard]] double violation(const NlpPoint& at) const;
  /// The factor by which f would be scaled up, if this point were the start. It applies that.
  double rescale_objective(NlpPoint& at);

  const Objective& objective;
  const Box box;
  const Eigen::Index n;  // of x
  Eigen::Index equality_count = 0, slack_count = 0;
  ArrayXd lower, upper;  // of w; infinite for an element whose two bounds are equal
  ArrayXd free;          // 0 for such an element, and else 1
  double f_scale = 1;
  ArrayXd c_scales;
  int jacobian_count = 0;

 private:
  void scale_values(NlpPoint& at) const;
  void choose_scales(NlpPoint& at);
  [[nodiscard]] Tensors weights_for(const NlpPoint& at, double weight, const VectorXd& y) const;
  SparseRows curvature_by_differences(const NlpPoint& at, double weight, const VectorXd& y);

  const optim::MinimizeOptions& options_;
  Tensor x0_;
  std::array<SparseDerivatives, 2> jacobians_;
  SparseDerivatives hessians_;
  bool has_exact_hessians_ = true;
};

/// The largest size among the elements, or 0 if there are none.
inline double largest_of(const VectorXd& v) {
  return v.size() == 0 ? 0 : v.lpNorm<Eigen::Infinity>();
}

}  // namespace reel::detail
