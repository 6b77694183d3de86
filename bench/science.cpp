// The loops and solvers of peers/science/README.md. They run on the CPU.
#include "setup.h"

namespace bench {
namespace {

Tensor doubles(uint32_t seed, const Shape& shape, double low, double high) {
  return uniform<double>(seed, shape, low, high, cpu);
}

/// The check of a value and its gradient.
Tensor product_of(const Tensor& value, const Tensors& gradient) {
  return (value * vector_norm(joined_flat(gradient))).detach();
}

Case reading(Setting setting, const auto& job, const Tensor& x) {
  return with(setting, [&](const auto& run) { return Case{[=] { return run(x).item(); }}; }, job);
}

Case with_gradient(Setting setting, const Function& f, const Tensor& x) {
  const auto job = [f](const Tensor& at) {
    const auto [value, gradient] = value_and_grad(f, at);
    return product_of(value, {gradient});
  };
  return reading(setting, job, x);
}

Case ode_gradient(Setting setting) {
  const auto loss = [y0 = ones({2}, f64), times = linspace(0, 10, 21, f64)](const Tensor& p) {
    const auto field = [&](const Tensor& /*t*/, const Tensor& y) {
      return stack({p[0] * y[0] - p[1] * y[0] * y[1], p[3] * y[0] * y[1] - p[2] * y[1]});
    };
    return sum(square(odeint(field, y0, times, {.rtol = 1e-8, .atol = 1e-8}) - 2));
  };
  return with_gradient(setting, loss, tensor({1.3, 0.9, 2.7, 1.1}));
}

Case neural_ode(Setting setting) {
  const auto net = mlp<nn::Tanh>({2, 64, 64, 2}, f64, cpu);
  const Tensor times = linspace(0, 5, 6, f64), spiral = tensor({{-0.1, 2.0}, {-2.0, -0.1}});
  const auto job = [=](const Tensor& y0) {
    const auto field = [&](const Tensor& /*t*/, const Tensor& y) {
      return matmul(y, spiral) + 5 * (*net)(y);
    };
    const Tensor loss = mean(square(odeint(field, y0, times, {.rtol = 1e-6, .atol = 1e-6})));
    return product_of(loss, grad(loss, net->parameters()));
  };
  return reading(setting, job, doubles(1, {64, 2}, -2, 2));
}

Case pixel_fits(Setting setting) {
  const int64_t n = 16384;
  const Tensor t = linspace(0, 0.5, 16, f64), guess = tensor({1.0, 10.0, 0.0});
  const Tensor ys = doubles(1, {n, 1}, 0.5, 2) * exp(-doubles(2, {n, 1}, 5, 20) * t) +
                    doubles(3, {n, 1}, 0, 0.2) + doubles(4, {n, 16}, -0.03, 0.03);
  const auto fit = [=](const Tensor& y) {
    const Function residuals = [&](const Tensor& p) { return p[0] * exp(-p[1] * t) + p[2] - y; };
    const auto moves_on = [](const Tensors& carry) { return carry[2] > 1e-7; };
    const auto step = [&](const Tensors& carry) {
      const Tensor &p = carry[0], &damping = carry[1];
      const Tensor r = residuals(p), j = jacobian(residuals, p), h = matmul(transpose(j), j);
      const Tensor move = solve(h + damping * diag(diag(h)), matmul(r, j), {.check = false});
      const Tensor better = sum(square(residuals(p - move))) < sum(square(r));
      return Tensors{where(better, p - move, p), where(better, damping / 5, damping * 4),
                     amax(abs(move) / (1 + abs(p)))};
    };
    const Tensors start{guess, scalar(0.01), scalar(1.0)};
    return sum(square(residuals(while_loop(moves_on, step, start, {.max_iterations = 100})[0])));
  };
  return reading(setting, [=](const Tensor& pixels) { return sum(vmap(fit)(pixels)); }, ys);
}

Case bratu(Setting setting) {
  const auto level = [](const Tensor& strength) {
    const int64_t n = 128;
    const auto residuals = [&](const Tensor& u) {
      const Tensor p = pad(u, {1, 1, 1, 1});
      const Slice in = slice(1, -1);
      return p(slice(2), in) + p(slice(0, -2), in) + p(in, slice(2)) + p(in, slice(0, -2)) - 4 * u +
             strength * exp(u) / ((n + 1) * (n + 1));
    };
    return mean(optim::root(residuals, zeros({n, n}, f64)).x);
  };
  return with_gradient(setting, level, scalar(6.0));
}

Case collocation(Setting setting) {
  static constexpr int64_t n = 200;
  static constexpr double h = 0.01;
  const auto effort = [](const Tensor& z) { return h * sum(square(select(z, 1, 4))); };
  const auto defects = [](const Tensor& z) {
    const Tensor state = narrow(z, 1, 0, 4), angle = select(z, 1, 1), w = select(z, 1, 3),
                 force = select(z, 1, 4);
    const Tensor s = sin(angle), c = cos(angle), m = 1 + 0.3 * square(s);
    const Tensor rates =
        stack({select(z, 1, 2), w, (force + 0.3 * s * (0.5 * square(w) + 9.81 * c)) / m,
               -(force * c + 0.15 * square(w) * c * s + 1.3 * 9.81 * s) / (0.5 * m)},
              1);
    return state[slice(1)] - state[slice(0, n)] - h / 2 * (rates[slice(1)] + rates[slice(0, n)]);
  };
  const Tensor start = outer(linspace(0, 1, n + 1, f64), tensor({3.0, 0.0, 0.0, 0.0, 0.0}));
  Tensor upper = repeat(tensor({HUGE_VAL, 0.6, HUGE_VAL, HUGE_VAL, 4.5}), {n + 1, 1}),
         lower = -upper;
  for (Tensor* bound : {&lower, &upper})  // the first state and the last are given
    bound->set({slice(0, {}, n), slice(0, 4)}, start(slice(0, {}, n), slice(0, 4)));
  const auto build = [&](const Function& objective, const Function& equalities) {
    return Case{[=] {
      const optim::Result result = optim::minimize(
          objective, start, {.lower = lower, .upper = upper, .equalities = equalities});
      return result.status == optim::Status::converged && result.violation <= 1e-6 ? result.value
                                                                                   : 0.0;
    }};
  };
  return with(setting, build, effort, defects);
}

Tensor host_sine(const Tensor& x) {
  return custom_op("host_sine", {x}, [](const Tensors& inputs) {
    const double at = inputs[0].item(), cosine = std::cos(at);
    return Forward{{scalar(std::sin(at))},
                   [cosine](const Tensors& g) { return Tensors{g[0] * cosine}; }};
  })[0];
}

Case custom_rollout(Setting setting) {
  const auto cost = [](const Tensor& forces) {
    const auto step = [](const Tensors& state, const Tensor& force) {
      const Tensor w = state[1] + 0.01 * (force - 9.81 * host_sine(state[0]) - 0.1 * state[1]);
      return std::pair(Tensors{state[0] + 0.01 * w, w}, state[0]);
    };
    return sum(square(scan(step, Tensors{scalar(1.0), scalar(0.0)}, forces).second));
  };
  return with_gradient(setting, cost, doubles(1, {200}, -2, 2));
}

}  // namespace

std::vector<Workload> science_workloads() {
  return {{"ode_gradient", 5, ode_gradient}, {"neural_ode", 1, neural_ode},
          {"pixel_fits", 1, pixel_fits},     {"bratu", 1, bratu},
          {"collocation", 1, collocation},   {"custom_rollout", 5, custom_rollout}};
}

}  // namespace bench
