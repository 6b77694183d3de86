// The jobs of peers/jobs/README.md, each written for one sample or one step.
#include <numbers>

#include "setup.h"

namespace bench {
namespace {

Tensor cart_pole(const Tensor& x, const Tensor& force) {
  const Tensor s = sin(x[1]), c = cos(x[1]), v = x[2], w = x[3], m = 1 + 0.2 * square(s);
  return stack({v, w, (force + 0.2 * s * (0.5 * square(w) + 9.81 * c)) / m,
                (-force * c - 0.1 * square(w) * c * s - 1.2 * 9.81 * s) / (0.5 * m)});
}

Tensor chained_rosenbrock(const Tensor& x) {
  const Tensor a = x[slice(0, -1)], b = x[slice(1, {})];
  return sum(100 * square(b - square(a)) + square(1 - a));
}

struct TrialStep {
  Tensor z, residual;
  bool is_at_edge;
};

/// Conjugate gradients within a radius (Steihaug).
TrialStep truncated_newton(const Tensor& x, const Tensor& g, const Tensor& radius) {
  const Tensor slope = vector_norm(g), tolerance = minimum(sqrt(slope), 0.5) * slope;
  Tensor z = zeros_like(g), r = g, d = -g;
  for (int k = 0; k < 100; ++k) {
    const Tensor hd = hvp(chained_rosenbrock, x, d);
    const Tensor curvature = dot(d, hd), before = dot(r, r), alpha = before / curvature;
    if (curvature <= 0 || vector_norm(z + alpha * d) >= radius) {
      const Tensor zd = dot(z, d), dd = dot(d, d);
      const Tensor tau = (sqrt(square(zd) - dd * (dot(z, z) - square(radius))) - zd) / dd;
      return {z + tau * d, r + tau * hd, true};
    }
    z += alpha * d;
    r += alpha * hd;
    if (vector_norm(r) < tolerance) break;
    d = dot(r, r) / before * d - r;
  }
  return {z, r, false};
}

}  // namespace

Case pinn_jacobian(Setting setting) {
  const auto net = mlp<nn::Tanh>({2, 20, 20, 1}, f64, setting.device);
  const Function u = [=](const Tensor& x) { return (*net)(x)[0]; };
  const Function interior = [=](const Tensor& x) {
    constexpr double pi = std::numbers::pi;
    return sum(diagonal(hessian(u, x))) + 2 * pi * pi * prod(sin(pi * x));
  };
  const Function boundary = [=](const Tensor& x) { return 10 * u(x); };
  const auto rows = [parameters = net->parameters()](const Function& residual,
                                                     const Tensor& points) {
    return vmap([&](const Tensor& x) { return joined_flat(grad(residual(x), parameters)); })(
        points);
  };
  const auto job = [=](const Tensor& inside, const Tensor& edge) {
    return Tensors{cat({rows(interior, inside), rows(boundary, edge)})};
  };
  const Tensor t = uniform<double>(2, {25}, 0, 1, setting.device), zero = zeros_like(t),
               one = ones_like(t);
  const Tensor edge =
      cat({stack({t, zero}, 1), stack({t, one}, 1), stack({zero, t}, 1), stack({one, t}, 1)});
  return with_digest(setting, job, uniform<double>(1, {400, 2}, 0, 1, setting.device), edge);
}

Case dp_sgd(Setting setting) {
  const auto net = mlp<nn::ReLU>({64, 128, 10}, f32, setting.device);
  const auto clipped = [=, parameters = net->parameters()](const Tensor& x, const Tensor& label) {
    Tensors gradients =
        grad(nn::cross_entropy((*net)(unsqueeze(x, 0)), unsqueeze(label, 0)), parameters);
    Tensor squares = sum(square(gradients[0]));
    for (size_t k = 1; k < gradients.size(); ++k) squares += sum(square(gradients[k]));
    const Tensor factor = minimum(3.3 / sqrt(squares), 1);
    for (Tensor& gradient : gradients) gradient *= factor;
    return gradients;
  };
  const auto job = [=](const Tensor& x, const Tensor& y) {
    Tensors sums = vmap(clipped)(x, y);
    for (Tensor& each : sums) each = sum(each, 0);
    return sums;
  };
  return with_digest(setting, job, uniform(1, {128, 64}, -1, 1, setting.device),
                     labels(2, {128}, 10, setting.device));
}

Case rollout(Setting setting) {
  const auto runge_kutta = [](const Tensor& x, const Tensor& force) {
    constexpr double h = 0.02;
    const Tensor k1 = cart_pole(x, force), k2 = cart_pole(x + h / 2 * k1, force);
    const Tensor k3 = cart_pole(x + h / 2 * k2, force), k4 = cart_pole(x + h * k3, force);
    const Tensor next = x + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4);
    return std::pair(next, dot(next, next));
  };
  const auto job = [=](const Tensor& forces, const Tensor& start) {
    const auto cost = [&](const Tensor& at) { return mean(scan(runge_kutta, start, at).second); };
    const auto [value, gradient] = value_and_grad(cost, forces);
    return Tensors{value, gradient};
  };
  return with_digest(setting, job, uniform<double>(100, {1000}, -2, 2, setting.device),
                     tensor({0.0, 0.5, 0.0, 0.0}).to(setting.device));
}

Case trust_region(Setting setting) {
  const auto build = [&](const auto& iterate) {
    const auto solve = [=](Tensor x) {
      Tensor radius = scalar(1.0).to(x.device());
      for (int iteration = 0; iteration < 80; ++iteration) std::tie(x, radius) = iterate(x, radius);
      return Tensors{x};
    };
    return digested(solve, uniform<double>(100, {100}, 0, 1, setting.device));
  };
  return with(setting, build, [](const Tensor& x, Tensor radius) {
    const auto [f, g] = value_and_grad(chained_rosenbrock, x);
    const auto [z, r, is_at_edge] = truncated_newton(x, g, radius);
    const Tensor rho = (f - chained_rosenbrock(x + z)) / (-0.5 * dot(g + r, z));
    if (rho < 0.25) {
      radius /= 4;
    } else if (is_at_edge && rho > 0.75) {
      radius *= 2;
    }
    return std::pair(rho > 0.15 ? x + z : x, radius);
  });
}

}  // namespace bench
