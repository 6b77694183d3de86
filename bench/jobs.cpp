// The jobs of peers/jobs/README.md, each written for one sample or one step.
#include <numbers>

#include "setup.h"

namespace bench {
namespace {

Tensor joined_flat(Tensors parts) {
  for (Tensor& part : parts) part = flatten(part);
  return cat(parts);
}

/// A unit brings the results of `job` to the host. The check is the digest of the last ones.
Case with_digest(Setting setting, const auto& job, const auto&... data) {
  const auto build = [&](const auto& run) {
    const auto last = std::make_shared<Tensors>();
    const auto unit = [=] {
      last->clear();
      for (const Tensor& result : run(data...)) last->push_back(result.to(cpu));
      return 0.0;
    };
    const auto digest = [=](double /*last*/) {
      const Tensor all = joined_flat(*last).to(f64);
      return (vector_norm(all) + dot(all, uniform<double>(9, all.shape(), -1, 1, cpu))).item();
    };
    return Case{unit, [] {}, digest};
  };
  return with(setting, build, job);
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
  const auto rows = [parameters = net->parameters()](const Function& residual, const Tensor& points) {
    return vmap([&](const Tensor& x) { return joined_flat(grad(residual(x), parameters)); })(points);
  };
  const auto job = [=](const Tensor& inside, const Tensor& edge) {
    return Tensors{cat({rows(interior, inside), rows(boundary, edge)})};
  };
  const Tensor t = uniform<double>(2, {25}, 0, 1, setting.device), zero = zeros_like(t), one = ones_like(t);
  const Tensor edge = cat({stack({t, zero}, 1), stack({t, one}, 1), stack({zero, t}, 1), stack({one, t}, 1)});
  return with_digest(setting, job, uniform<double>(1, {400, 2}, 0, 1, setting.device), edge);
}

Case dp_sgd(Setting setting) {
  const auto net = mlp<nn::ReLU>({64, 128, 10}, f32, setting.device);
  const auto clipped = [=, parameters = net->parameters()](const Tensor& x, const Tensor& label) {
    Tensors gradients = grad(nn::cross_entropy((*net)(unsqueeze(x, 0)), unsqueeze(label, 0)), parameters);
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
  return with_digest(setting, job, uniform(1, {128, 64}, -1, 1, setting.device), labels(2, {128}, 10, setting.device));
}

}  // namespace bench
