// An op over raw memory with a hand-written derivative, and the gradcheck that guards it.
#include <reel/reel.h>

#include <cmath>
#include <iostream>

using namespace reel;

/// Solves Kepler's equation, E - e sin(E) = M, for the eccentric anomaly E of each mean anomaly M.
/// Then dE/dM = 1 / (1 - e cos(E)); `slip` plants an error in that.
static Tensor kepler(const Tensor& mean_anomaly, double e, double slip = 0) {
  const auto forward = [=](const Tensors& inputs) {
    std::vector<double> roots;
    for (const double m : inputs[0].data<double>()) {
      double root = m;
      for (int k = 0; k < 20; ++k)
        root -= (root - e * std::sin(root) - m) / (1 - e * std::cos(root));
      roots.push_back(root);
    }
    const Tensor anomaly = tensor(roots, inputs[0].shape());
    const auto pullback = [=](const Tensors& g) {
      return Tensors{g[0] * (1 + slip) / (1 - e * cos(anomaly))};
    };
    return Forward{.outputs = {anomaly}, .pullback = pullback};
  };
  return custom_op("kepler", {mean_anomaly}, forward)[0];
}

int main() {
  const Tensor times = linspace(0.5, 5, 4, f64);
  const auto right = gradcheck([](const Tensor& m) { return sum(cos(kepler(m, 0.3))); }, times);
  const auto wrong =
      gradcheck([](const Tensor& m) { return sum(cos(kepler(m, 0.3, 1e-3))); }, times);
  std::cout << right << '\n' << wrong << '\n';
  return right && wrong.culprit == "kepler" ? 0 : 1;
}
