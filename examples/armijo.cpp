// Gradient descent with an Armijo search, written by hand. Rank-0 tensors steer plain loops.
#include <reel/reel.h>

#include <iostream>

using namespace reel;

static Tensor rosenbrock(const Tensor& x) {
  return 100 * square(x[1] - square(x[0])) + square(1 - x[0]);
}

int main() {
  const Variable x(tensor({-1.2, 1.0}));
  for (int iteration = 0; iteration < 50'000; ++iteration) {
    const Tensor f = rosenbrock(x);
    const Tensor g = grad(f, x);
    if (vector_norm(g) < 1e-5) break;

    double step = 1;
    while (rosenbrock(x - step * g) > f - 1e-4 * step * dot(g, g)) step /= 2;
    x -= step * g;
  }
  std::cout << "minimum at " << x << '\n';
  return allclose(x, ones({2}, f64), 1e-4) ? 0 : 1;
}
