// A dense Jacobian. Its steps come from the normal equations where those lose few digits, and else
// from a QR factorization. Either way the fit ends at the same point, where J'r is 0.
#include <reel/internal/building_blocks.h>

#include <Eigen/Cholesky>
#include <Eigen/QR>

#include "fit/jacobian.h"

namespace reel::detail {
namespace {

using Columns = Eigen::Map<const MatrixXd>;

/// The triangular factor of a matrix, with rows of zeros if it is short.
MatrixXd triangular_factor(const MatrixXd& a) {
  const Eigen::HouseholderQR<MatrixXd> qr(a);
  MatrixXd r = MatrixXd::Zero(a.cols(), a.cols());
  const auto rows = std::min(a.rows(), a.cols());
  r.topRows(rows) = qr.matrixQR().topRows(rows).triangularView<Eigen::Upper>();
  return r;
}

class QrModel final : public LinearModel {
 public:
  QrModel(const MatrixXd& jacobian, const VectorXd& residuals, double epsilon)
      : n_(jacobian.cols()) {
    MatrixXd both(residuals.size(), n_ + 1);
    both << jacobian, residuals;
    factor_ = triangular_factor(both).topRows(n_);  // R, and beside it Q'r
    slopes_ = factor_.leftCols(n_).transpose() * factor_.col(n_);
    least_damping_ = epsilon * epsilon;
  }

 private:
  VectorXd solve(double damping) override {
    MatrixXd stacked = MatrixXd::Zero(2 * n_, n_ + 1);
    stacked.topRows(n_) = factor_;
    stacked.bottomLeftCorner(n_, n_).diagonal().setConstant(std::sqrt(damping));
    damped_ = triangular_factor(stacked);
    return -damped_.topLeftCorner(n_, n_).triangularView<Eigen::Upper>().solve(
        damped_.col(n_).head(n_));
  }
  [[nodiscard]] double inverse_form(const VectorXd& step) const override {
    return damped_.topLeftCorner(n_, n_)
        .triangularView<Eigen::Upper>()
        .transpose()
        .solve(step)
        .squaredNorm();
  }
  [[nodiscard]] double squared_change(const VectorXd& step) const override {
    return (factor_.leftCols(n_) * step).squaredNorm();
  }

  Eigen::Index n_;
  MatrixXd factor_, damped_;
};

class NormalModel final : public LinearModel {
 public:
  NormalModel(MatrixXd products, VectorXd slopes) : products_(std::move(products)) {
    slopes_ = std::move(slopes);
    for (double& square : products_.diagonal())
      square = square == 0 ? 1 : square;  // it has no slope either
    factor_.compute(products_);
  }

  [[nodiscard]] bool is_well_conditioned() const {
    constexpr double least_pivot = 1e-8;  // as a share of its column's square
    return factor_.info() == Eigen::Success && (factor_.matrixLLT().diagonal().array().square() >
                                                least_pivot * products_.diagonal().array())
                                                   .all();
  }

 private:
  VectorXd solve(double damping) override {
    if (std::exchange(damping_, damping) != damping)
      factor_.compute(products_ + damping * MatrixXd::Identity(slopes_.size(), slopes_.size()));
    return -factor_.solve(slopes_);
  }
  [[nodiscard]] double inverse_form(const VectorXd& step) const override {
    return factor_.matrixL().solve(step).squaredNorm();
  }
  [[nodiscard]] double squared_change(const VectorXd& step) const override {
    return step.dot(products_.selfadjointView<Eigen::Lower>() * step);
  }

  MatrixXd products_;  // the lower triangle
  Eigen::LLT<MatrixXd> factor_;
  double damping_ = 0;
};

/// The lower triangle of J'J, from bands of rows, by reel's own products: they use the CPU's widest
/// vectors.
MatrixXd products_of(const Tensor& columns) {
  constexpr int64_t band = 24;
  const int64_t n = columns.size(0);
  MatrixXd products = MatrixXd::Zero(n, n);
  for (int64_t first = 0; first < n; first += band) {
    const int64_t width = std::min(band, n - first);
    const Tensor part = n <= band ? product(columns, false, columns, true)
                                  : product(narrow(columns, 0, first, n - first), false,
                                            narrow(columns, 0, first, width), true);
    products.block(first, first, n - first, width) =
        Columns(part.data<double>().data(), width, n - first).transpose();
  }
  return products;
}

class DenseJacobian final : public Jacobian {
 public:
  DenseJacobian(Tensor columns, VectorXd values)
      : held_(std::move(columns)),
        matrix_(held_.data<double>().data(), held_.size(1), held_.size(0)),
        products_(products_of(held_)) {
    residuals = std::move(values);
    slopes = matrix_.transpose() * residuals;
    lengths = products_.diagonal().cwiseSqrt();
    for (Eigen::Index j = 0; j < lengths.size(); ++j) {
      if (lengths[j] > 1e-140 && lengths[j] < 1e140) continue;
      lengths[j] = matrix_.col(j).allFinite() ? matrix_.col(j).stableNorm() : HUGE_VAL;
      are_products_exact_ = are_products_exact_ && lengths[j] == 0;
    }
  }

  [[nodiscard]] std::unique_ptr<LinearModel> model(const VectorXd& factors,
                                                   double epsilon) const override {
    if (are_products_exact_) {
      auto normal = std::make_unique<NormalModel>(
          factors.asDiagonal() * products_ * factors.asDiagonal(), factors.cwiseProduct(slopes));
      if (normal->is_well_conditioned()) return normal;
    }
    MatrixXd scaled = matrix_ * factors.asDiagonal();
    for (Eigen::Index j = 0; j < factors.size(); ++j) {
      if (factors[j] == 0) scaled.col(j).setZero();  // which may have been infinite
    }
    return std::make_unique<QrModel>(scaled, residuals, epsilon);
  }

  [[nodiscard]] VectorXd absolute_times(const VectorXd& sizes) const override {
    VectorXd sums = VectorXd::Zero(matrix_.rows());
    for (Eigen::Index j = 0; j < sizes.size(); ++j) {
      if (sizes[j] > 0) sums += sizes[j] * matrix_.col(j).cwiseAbs();
    }
    return sums;
  }

 private:
  Tensor held_;
  Columns matrix_;
  MatrixXd products_;
  bool are_products_exact_ = true;  // none has left the range of f64
};

}  // namespace

std::unique_ptr<Jacobian> dense_jacobian(Tensor columns, VectorXd residuals) {
  return std::make_unique<DenseJacobian>(std::move(columns), std::move(residuals));
}

}  // namespace reel::detail
