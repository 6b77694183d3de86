// Robust losses, and the covariance of a fit.
#include <reel/grad.h>
#include <reel/internal/checks.h>
#include <reel/internal/transaction.h>
#include <reel/optim/least_squares.h>

#include <Eigen/QR>
#include <cfloat>

#include "minimize/box.h"
#include "minimize/host_vectors.h"
#include "settings.h"

namespace reel::optim {
namespace {

using namespace detail;

RobustLoss scaled(const char* op, double scale, Tensor (*rho)(const Tensor& z)) {
  require_positive(op, "the scale", scale);
  return [unit = scale * scale, rho](const Tensor& squares) { return unit * rho(squares / unit); };
}

constexpr const char* covariance_name = "covariance";

/// The flat residuals, and their Jacobian in f64 on the CPU.
std::pair<Tensor, Tensor> linearized_at(const Function& residuals, const Tensor& x) {
  Tensor values;
  const Tensor slopes =
      jacobian([&](const Tensor& at) { return values = flatten(residuals(at)); }, x);
  return {values.detach(), reshape(slopes, {values.numel(), x.numel()}).to(cpu).to(f64)};
}

/// The positions of the elements that are not fixed. One with no effect is fixed if it has an
/// effect once the others are off their bounds.
Tensor free_elements(const Function& residuals, const Tensor& x, const Box& box,
                     const Tensor& slopes) {
  if (box.is_open()) return arange(x.numel());
  const Tensor inwards = (x <= box.lower()).to(x.dtype()) - (x >= box.upper()).to(x.dtype());
  Tensor is_fixed = flatten((x <= box.lower()) | (x >= box.upper())).to(cpu);
  const Tensor is_silent = all(slopes == 0, 0) & ~is_fixed;
  if (any(is_silent)) {
    const Tensor freed = box.clamped(x + inwards * maximum(abs(x), 1) / 8);
    is_fixed = is_fixed | (is_silent & any(linearized_at(residuals, freed).second != 0, 0));
  }
  return flatten(nonzero(~is_fixed));
}

/// sqrt(ρ' + 2 r² ρ''), which makes J'J the Gauss-Newton Hessian of the costs (Triggs et al. 2000).
Tensor row_weights(const RobustLoss& loss, const Tensor& squares) {
  const auto slopes = [&](const Tensor& z) {
    return value_and_grad([&](const Tensor& at) { return sum(loss(at)); }, z).derivative;
  };
  const auto [first, second] = jvp(slopes, squares, squares);
  return sqrt(maximum(first + 2 * second, DBL_EPSILON));
}

/// The inverse of J'J, whose columns belong to the `free` elements. Unless that is well conditioned
/// it comes from J P = Q R, with columns of length 1, since J'J would lose twice the digits.
Tensor inverse_products(const Tensor& slopes, const Tensor& free, double epsilon) {
  constexpr double most_inflation = 1e3;
  Tensor products = matmul(transpose(slopes), slopes);
  const Tensor units = 1 / sqrt(diag(products));
  products *= units;
  products *= unsqueeze(units, 1);
  Tensor inverse = inv(products, {.check = false});
  if (amax(units) < 1e100 && amin(units) > 1e-100 && all(abs(diag(inverse)) < most_inflation))
    return std::move(inverse) * units * unsqueeze(units, 1);
  const Tensor lengths = vector_norm(slopes, 2, 0), factors = where(lengths > 0, 1 / lengths, 0);
  const int64_t n = slopes.size(1);
  Eigen::ColPivHouseholderQR<MatrixXd> qr(
      on_host(slopes * factors).reshaped(n, slopes.size(0)).transpose());
  qr.setThreshold(16 * epsilon);
  if (qr.rank() < n) {
    fail<NumericalError>(covariance_name, "the residuals do not determine x[",
                         free[qr.colsPermutation().indices()[n - 1]].item<int64_t>(),
                         "]: its effect is nil, or that of other parameters");
  }
  const MatrixXd root =
      qr.colsPermutation() *
      qr.matrixR().topRows(n).triangularView<Eigen::Upper>().solve(MatrixXd::Identity(n, n));
  const Tensor turned = like(inverse, root.reshaped()) * factors;
  return matmul(transpose(turned), turned);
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

Tensor covariance(const Function& residuals, const Tensor& x, const LeastSquaresOptions& options) {
  const char* op = covariance_name;
  if (!residuals) fail(op, "the function is empty");
  require_floating(op, x);
  const NoGrad no_grad;
  const Transaction dropped;
  const int64_t n = x.numel();
  auto [values, slopes] = linearized_at(residuals, x);
  const Tensor free = free_elements(residuals, x, Box(op, options.lower, options.upper, x), slopes);
  const int64_t m = values.numel(), count = free.numel();
  if (m <= count) fail(op, "needs more residuals than parameters, got ", m, " and ", count);
  if (count == 0) return zeros({n, n}, x.dtype(), x.device());
  if (count < n) slopes = index_select(slopes, 1, free);
  if (!all(isfinite(slopes)) || !all(isfinite(values)))
    fail<NumericalError>(op, "the residuals or their derivatives are not finite");
  const double epsilon = values.dtype() == f32 || x.dtype() == f32 ? FLT_EPSILON : DBL_EPSILON;
  Tensor costs = square(values.to(cpu).to(f64));
  if (options.loss) {
    slopes *= unsqueeze(row_weights(options.loss, costs), 1);
    costs = options.loss(costs);
  }
  Tensor result = inverse_products(slopes, free, epsilon);
  result = (result + transpose(result)) * (sum(costs) / (2 * (m - count)));
  if (count < n) {
    const Tensor places = (unsqueeze(arange(n), 1) == free).to(f64);
    result = matmul(places, matmul(result, transpose(places)));
  }
  return result.to(x.dtype()).to(x.device());
}

}  // namespace reel::optim
