// A sparse Jacobian, whose steps come from a Cholesky factorization of the normal equations.
#include <cfloat>

#include "fit/sparse_pattern.h"

namespace reel::detail {
namespace {

class SparseModel final : public LinearModel {
 public:
  SparseModel(SparsePattern& pattern, VectorXd values, VectorXd slopes)
      : pattern_(pattern),
        values_(std::move(values)),
        system_(VectorXd::Zero(pattern.system.nonZeros())) {
    slopes_ = std::move(slopes);
    least_damping_ = 16 * DBL_EPSILON;  // what rounding leaves of J'J's diagonal
    const int* place = pattern.places.data();
    for (int row = 0; row < pattern.row_count(); ++row) {
      const double* entry = values_.data() + pattern.entries.starts[row];
      const size_t count = pattern.columns_of(row).size();
      for (size_t a = 0; a < count; ++a) {
        if (pattern.is_long(row)) system_[*place++] = entry[a];
        for (size_t b = 0; b <= a && !pattern.is_long(row); ++b)
          system_[*place++] += entry[a] * entry[b];
      }
    }
  }

 private:
  [[nodiscard]] VectorXd solved(const VectorXd& right) const {
    VectorXd padded = VectorXd::Zero(pattern_.system.rows());
    padded.head(right.size()) = right;
    return pattern_.factor.solve(padded).head(right.size());
  }

  VectorXd solve(double damping) override {
    Eigen::SparseMatrix<double>& system = pattern_.system;
    system.coeffs() = system_;
    for (Eigen::Index k = 0; k < system.cols(); ++k)
      system.valuePtr()[system.outerIndexPtr()[k]] += k < slopes_.size() ? damping : -1;
    pattern_.factor.factorize(system);
    const bool is_definite = pattern_.factor.info() == Eigen::Success &&
                             (pattern_.factor.vectorD().array() > 0).count() == slopes_.size();
    if (is_definite || !(damping < 1)) return -solved(slopes_);
    least_damping_ = 100 * damping;
    return solve(least_damping_);
  }
  [[nodiscard]] double inverse_form(const VectorXd& step) const override {
    return step.dot(solved(step));
  }
  [[nodiscard]] double squared_change(const VectorXd& step) const override {
    return (pattern_.matrix_of(values_) * step).squaredNorm();
  }

  SparsePattern& pattern_;
  VectorXd values_, system_;
};

class SparseJacobian final : public Jacobian {
 public:
  SparseJacobian(std::shared_ptr<SparsePattern> pattern, VectorXd values,
                 VectorXd weighted_residuals)
      : pattern_(std::move(pattern)), values_(std::move(values)) {
    residuals = std::move(weighted_residuals);
    slopes = pattern_->matrix_of(values_).transpose() * residuals;
    lengths = VectorXd::Zero(slopes.size());
    for (Eigen::Index at = 0; at < values_.size(); ++at)
      lengths[pattern_->entries.columns[at]] += values_[at] * values_[at];
    lengths = lengths.cwiseSqrt();
  }

  [[nodiscard]] std::unique_ptr<LinearModel> model(const VectorXd& factors,
                                                   double /*epsilon*/) const override {
    return std::make_unique<SparseModel>(
        *pattern_, scaled(factors), (factors.array() == 0).select(0, factors.cwiseProduct(slopes)));
  }
  [[nodiscard]] VectorXd absolute_times(const VectorXd& sizes) const override {
    const VectorXd terms = scaled(sizes).cwiseAbs();
    return pattern_->matrix_of(terms) * VectorXd::Ones(sizes.size());
  }

 private:
  /// A factor of 0 takes even an infinite column away.
  [[nodiscard]] VectorXd scaled(const VectorXd& factors) const {
    VectorXd values(values_.size());
    for (Eigen::Index at = 0; at < values.size(); ++at) {
      const double factor = factors[pattern_->entries.columns[at]];
      values[at] = factor == 0 ? 0 : factor * values_[at];
    }
    return values;
  }

  std::shared_ptr<SparsePattern> pattern_;
  VectorXd values_;
};

}  // namespace

std::unique_ptr<Jacobian> sparse_jacobian(const std::shared_ptr<SparsePattern>& pattern,
                                          const Tensor& residuals, const Tensor& x,
                                          const VectorXd& values, const VectorXd& weights,
                                          bool checks) {
  std::optional<VectorXd> entries = pattern->values_at(residuals, x, checks);
  if (!entries) return nullptr;
  for (int row = 0; row < weights.size(); ++row)
    entries->segment(pattern->entries.starts[row], std::ssize(pattern->columns_of(row))) *=
        weights[row];
  return std::make_unique<SparseJacobian>(pattern, std::move(*entries), values);
}

}  // namespace reel::detail
