// Fits a damped oscillation to noisy data, with standard errors from the Jacobian.
#include <reel/reel.h>

#include <iostream>

using namespace reel;

int main() {
  manual_seed(0);
  const Tensor t = linspace(0, 10, 200, f64);
  const auto model = [&](const Tensor& p) { return p[0] * exp(-p[1] * t) * cos(p[2] * t + p[3]); };
  const Tensor truth = tensor({2.0, 0.3, 1.7, 0.5});
  const Tensor measured = model(truth) + 0.05 * randn_like(t);

  const auto residuals = [&](const Tensor& p) { return model(p) - measured; };
  const optim::Result fit = optim::least_squares(residuals, tensor({1.0, 0.1, 1.5, 0.0}));

  const Tensor errors = sqrt(diag(optim::covariance(residuals, fit.x)));
  std::cout << fit << "\nparameters " << fit.x << "\nstandard errors " << errors << '\n';
  return fit.status == optim::Status::converged && all(abs(fit.x - truth) < 4 * errors) ? 0 : 1;
}
