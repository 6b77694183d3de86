// Fits a decay to each of 4,096 pixels. The Levenberg-Marquardt loop is written for one pixel, and
// under vmap each pixel stops by itself.
#include <reel/reel.h>

#include <iostream>

using namespace reel;

int main() {
  manual_seed(0);
  const Tensor t = linspace(0, 0.5, 16, f64), rates = 5 + 10 * rand({4096, 1}, f64);
  Tensor pixels = exp(-rates * t) + 0.005 * randn({4096, 16}, f64);
  pixels.set({0}, 0);  // a dead pixel, whose rate nothing determines

  const auto fit = [&](const Tensor& y) {
    const Function residuals = [&](const Tensor& p) { return p[0] * exp(-p[1] * t) - y; };
    const auto step = [&](const Tensors& carry) {
      const Tensor &p = carry[0], &damping = carry[1];
      const Tensor r = residuals(p), j = jacobian(residuals, p), h = matmul(transpose(j), j);
      // With no check, a singular matrix spoils only its own pixel.
      const Tensor move = solve(h + damping * diag(diag(h)), matmul(r, j), {.check = false});
      const Tensor is_better = sum(square(residuals(p - move))) < sum(square(r));
      return Tensors{where(is_better, p - move, p), where(is_better, damping / 5, damping * 4),
                     amax(abs(move))};
    };
    const auto moves_on = [](const Tensors& carry) { return carry[2] > 1e-6; };
    return while_loop(moves_on, step, Tensors{tensor({1.0, 10.0}), scalar(0.01), scalar(1.0)},
                      {.max_iterations = 50})[0];
  };
  const Tensor found = compile(vmap(fit))(pixels);

  const double error = amax(abs(found(slice(1), 1) / rates(slice(1), 0) - 1)).item();
  std::cout << "the rates are off by at most " << 100 * error << "%\n";
  return error < 0.06 ? 0 : 1;
}
