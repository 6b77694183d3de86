// Robust losses, and the covariance of a fit.
#include <reel/grad.h>
#include <reel/internal/checks.h>
#include <reel/internal/transaction.h>
#include <reel/optim/least_squares.h>

#include <Eigen/QR>
#include <cfloat>

#include "minimize/host_vectors.h"
#include "settings.h"

namespace reel::optim {
namespace {

using namespace detail;

RobustLoss scaled(const char* op, double scale, Tensor (*rho)(const Tensor& z)) {
  require_positive(op, "the scale", scale);
  return [unit = scale * scale, rho](const Tensor& squares) { return unit * rho(squares / unit); };
}

}  // namespace

RobustLoss huber(double scale) {
  return scaled("huber", scale,
                [](const Tensor& z) { return where(z <= 1, z, 2 * sqrt(maximum(z, 1)) - 1); });
}

RobustLoss soft_l1(double scale) {
  return scaled("soft_l1", scale, [](const Tensor& z) { return 2 * z / (sqrt(1 + z) + 1); });
}

RobustLoss cauchy(double scale) { return scaled("cauchy", scale, log1p); }

// From J P = Q R, with columns of length 1, since J'J would lose twice the digits.
Tensor covariance(const Function& residuals, const Tensor& x) {
  const char* op = "covariance";
  if (!residuals) fail(op, "the function is empty");
  require_floating(op, x);
  const NoGrad no_grad;
  const Transaction dropped;
  Tensor values;
  const Tensor slopes =
      jacobian([&](const Tensor& at) { return values = flatten(residuals(at)); }, x);
  const int64_t m = values.numel(), n = x.numel();
  if (m <= n) fail(op, "needs more residuals than parameters, got ", m, " and ", n);
  if (n == 0) return zeros({0, 0}, x.dtype(), x.device());
  const MatrixXd columns = on_host(slopes).reshaped(n, m).transpose();
  if (!columns.allFinite() || !all(isfinite(values)))
    fail<NumericalError>(op, "the residuals or their derivatives are not finite");
  const Eigen::ArrayXd lengths = columns.colwise().stableNorm();
  const VectorXd factors = (lengths > 0).select(lengths.inverse(), 0);
  Eigen::ColPivHouseholderQR<MatrixXd> qr(columns * factors.asDiagonal());
  qr.setThreshold(16 * (values.dtype() == f32 || x.dtype() == f32 ? FLT_EPSILON : DBL_EPSILON));
  if (qr.rank() < n) {
    fail<NumericalError>(op, "the residuals do not determine x[",
                         qr.colsPermutation().indices()[n - 1],
                         "]: its effect is nil, or that of other parameters");
  }
  const MatrixXd root =
      factors.asDiagonal() *
      (qr.colsPermutation() *
       qr.matrixR().topRows(n).triangularView<Eigen::Upper>().solve(MatrixXd::Identity(n, n)));
  const MatrixXd result =
      on_host(values).squaredNorm() / static_cast<double>(m - n) * root * root.transpose();
  return tensor(std::span(result.data(), static_cast<size_t>(n * n)), {n, n})
      .to(x.dtype())
      .to(x.device());
}

}  // namespace reel::optim
