// A trust-region Newton method, written by hand and compiled with its branches: Nocedal and Wright,
// "Numerical Optimization", algorithms 4.1 and 7.2.
#include <reel/reel.h>

#include <iostream>

using namespace reel;

static Tensor rosenbrock(const Tensor& x) {
  const Tensor head = x[slice(0, -1)], tail = x[slice(1)];
  return sum(100 * square(tail - square(head)) + square(1 - head));
}

/// The point p + t d with t >= 0 that lies on the sphere.
static Tensor to_boundary(const Tensor& p, const Tensor& d, const Tensor& radius) {
  const Tensor a = dot(d, d), b = dot(p, d), c = dot(p, p) - square(radius);
  return p + (sqrt(square(b) - a * c) - b) / a * d;
}

/// Steihaug's conjugate gradients for g'p + p'hp / 2, within the radius.
static Tensor model_step(const Tensor& g, const Tensor& h, const Tensor& radius) {
  Tensor p = zeros_like(g), residual = g, d = -g;
  for (int64_t k = 0; k < g.numel() && vector_norm(residual) > 0.01 * vector_norm(g); ++k) {
    const Tensor bent = matmul(h, d), curvature = dot(d, bent), before = dot(residual, residual);
    const Tensor length = before / curvature;
    if ((curvature <= 0) | (vector_norm(p + length * d) >= radius))
      return to_boundary(p, d, radius);
    p += length * d;
    residual += length * bent;
    d = dot(residual, residual) / before * d - residual;
  }
  return p;
}

int main() {
  const Variable x(tensor({-1.2, 1.0, -1.2}), false), radius(scalar(1.0), false);
  const auto iterate = compile(
      [&] {
        const auto [f, g] = value_and_grad(rosenbrock, x.value());
        const Tensor h = hessian(rosenbrock, x.value()), p = model_step(g, h, radius);
        const Tensor agreement = (rosenbrock(x + p) - f) / (dot(g, p) + dot(p, matmul(h, p)) / 2);
        if (agreement > 0.1) x += p;
        if (agreement < 0.25) radius.assign(vector_norm(p) / 4);
        if (agreement > 0.75) radius.assign(maximum(radius, 2 * vector_norm(p)));
        return vector_norm(g);
      },
      {.strict = true});

  int iterations = 1;
  while (iterate() > 1e-8 && iterations < 200) ++iterations;
  std::cout << "minimum at " << x << " after " << iterations << " iterations\n";
  return allclose(x, ones({3}, f64), 1e-6) ? 0 : 1;
}
