// A physics-informed network solves u'' = -pi^2 sin(pi x) with u(-1) = u(1) = 0: Adam, then L-BFGS.
#include <reel/reel.h>

#include <iostream>
#include <numbers>

using namespace reel;
using std::numbers::pi;

int main() {
  manual_seed(0);
  nn::Sequential net(nn::Linear(1, 16), nn::Tanh(), nn::Linear(16, 16), nn::Tanh(),
                     nn::Linear(16, 1));
  net.to(f64);
  const Variable x(unsqueeze(linspace(-1, 1, 64, f64), 1));
  const Tensor ends = tensor({{-1.0}, {1.0}});

  const auto loss = [&] {
    const Tensor slope = grad(sum(net(x)), x, {.create_graph = true});
    const Tensor curvature = grad(sum(slope), x, {.create_graph = true});
    return mean(square(curvature + pi * pi * sin(pi * x))) + 10 * mean(square(net(ends)));
  };
  const Tensor grid = unsqueeze(linspace(-1, 1, 501, f64), 1), exact = sin(pi * grid);
  const auto error = [&] { return (vector_norm(net(grid) - exact) / vector_norm(exact)).item(); };

  optim::Adam adam(net.parameters(), {.lr = 3e-3});
  for (int step = 0; step < 500; ++step) adam.step(loss);
  std::cout << "relative error after Adam: " << error() << '\n';
  std::cout << optim::minimize(loss, net.parameters(), {.max_iterations = 1000}) << '\n';
  std::cout << "relative error after L-BFGS: " << error() << '\n';
  return error() < 1e-3 ? 0 : 1;
}
