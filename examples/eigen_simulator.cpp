// A simulator written with Eigen becomes an op, is checked, and is fitted to a trajectory.
#include <reel/eigen.h>
#include <reel/reel.h>

#include <iostream>

using namespace reel;

/// The states x[t + 1] = A x[t], one a row, from x[0] = (1, 0).
Tensor trajectory(const Tensor& matrix) {
  constexpr int steps = 8;
  const auto forward = [](const Tensors& inputs) {
    const auto a = to_eigen<Eigen::Matrix2d>(inputs[0]);
    Eigen::Matrix<double, steps, 2> x;
    x.row(0) << 1, 0;
    for (int t = 1; t < steps; ++t) x.row(t) = x.row(t - 1) * a.transpose();

    // The adjoint runs backwards in time.
    const auto pullback = [a, x](const Tensors& gradients) {
      const auto g = eigen_map<double>(gradients[0]);
      Eigen::RowVector2d adjoint = Eigen::RowVector2d::Zero();
      Eigen::Matrix2d in_a = Eigen::Matrix2d::Zero();
      for (int t = steps - 1; t > 0; --t) {
        adjoint = adjoint * a + g.row(t);
        in_a += adjoint.transpose() * x.row(t - 1);
      }
      return Tensors{from_eigen(in_a)};
    };
    return Forward{{from_eigen(x)}, pullback};
  };
  return custom_op("trajectory", {matrix}, forward)[0];
}

int main() {
  const Tensor truth = tensor({{0.9, 0.3}, {-0.3, 0.8}}), seen = trajectory(truth);
  const GradcheckReport report = gradcheck(trajectory, truth);
  const optim::Result fit = optim::minimize(
      [&](const Tensor& a) { return sum(square(trajectory(a) - seen)); }, 0.5 * eye(2, f64));
  std::cout << report << '\n' << fit << '\n' << eigen_map<double>(fit.x) << '\n';
  return report.verdict == Verdict::pass && allclose(fit.x, truth) ? 0 : 1;
}
