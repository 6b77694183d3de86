// The floor: derivatives written by hand, in plain loops and libm.
#include "problems.h"

using namespace peer;

int main(int argc, char** argv) {
  Harness harness(argc, argv);
  harness.measure(scalar_chain, "hand", [] {
    double y = opaque(0.5), slope = 1;
    for (int k = 0; k < 250; ++k) {
      const double u = y * 1.001;
      y = std::tanh(std::sin(u) + 1e-4);
      slope *= (1 - y * y) * std::cos(u) * 1.001;
    }
    return slope;
  });
  const Vector start = rosenbrock_start(100);
  const auto with_gradient = [](const double* x, double* g) {
    return rosenbrock_by_hand(x, g, 100);
  };
  harness.measure(armijo, "hand", [&] { return descend(start, with_gradient, plain_value); });
  return harness.status();
}
