#include "workloads.h"

#include <cmath>
#include <memory>
#include <numbers>

#include <algorithm>

#include "setup.h"

namespace bench {
namespace {

using Loss = std::function<Tensor(const Tensor& x, const Tensor& y)>;

template <class Optimizer>
Case training(Setting setting, const std::shared_ptr<nn::Module>& net, Optimizer given,
              const Tensor& x, const Tensor& y, const Loss& loss) {
  const auto optimizer = std::make_shared<Optimizer>(std::move(given));
  if (setting.mode >= Mode::realtime) {
    const auto step = [&](const Tensors& xy) {
      return optimizer->step([&] { return loss(xy[0], xy[1]); });
    };
    return standing_alone(setting, step, {x, y}, 1);
  }
  const auto build = [&](const auto& step) -> Case {
    return {[=] { return step(x, y).item(); },
            [=, weights = net->state_dict(), state = optimizer->state_dict()] {
              net->load_state_dict(weights);
              optimizer->load_state_dict(state);
            }};
  };
  return with(setting, build, [=](const Tensor& inputs, const Tensor& targets) {
    return optimizer->step([&] { return loss(inputs, targets); });
  });
}

Case scalar_chain(Setting setting) {
  const Device device = setting.device;
  const Variable x(scalar(0.5).to(device));
  const auto build = [](const auto& slope) { return Case{[=] { return slope().item(); }}; };
  return with(setting, build, [x, w = scalar(1.001).to(device), b = scalar(1e-4).to(device)] {
    Tensor y = x;
    for (int k = 0; k < 250; ++k) y = tanh(sin(y * w) + b);
    return grad(y, x);
  });
}

Case armijo(Setting setting) {
  const Tensor start = repeat(tensor({-1.2, 1.0}), 50).to(setting.device) +
                       uniform<double>(100, {100}, -0.1, 0.1, setting.device);
  const auto build = [&](const auto& iterate) {
    return Case{[=] {
      Tensor x = start, height;
      for (int iteration = 0; iteration < 200; ++iteration) std::tie(x, height) = iterate(x);
      return height.item();
    }};
  };
  return with(setting, build, [](const Tensor& x) {
    const auto [f, g] = value_and_grad(rosenbrock, x);
    const Tensor slope = dot(g, g);
    double t = 1;
    Tensor trial = x - g, height = rosenbrock(trial);
    while (t > 0x1p-49 && height > f - 1e-4 * t * slope) {
      t /= 2;
      trial = x - t * g;
      height = rosenbrock(trial);
    }
    return std::pair(trial, height);
  });
}

Case infer_one(Setting setting) {
  const auto net = mlp<nn::Tanh>({16, 64, 64, 4}, f32, setting.device);
  const auto input = uniform(1, {16}, -1, 1, cpu).to_vector<float>();
  if (setting.mode >= Mode::realtime)
    return standing_alone(
        setting, [&](const Tensors& x) { return (*net)(x[0]); }, {tensor(input, {1, 16})}, 4);
  const auto build = [&](const auto& predict) {
    return Case{[=, device = setting.device] {
      const NoGrad no_grad;
      std::array<float, 4> out{};
      predict(tensor(input, {1, 16}).to(device)).copy_to(std::span<float>(out));
      return double{out[0] + out[1] + out[2] + out[3]};
    }};
  };
  return with(setting, build, [=](const Tensor& x) { return (*net)(x); });
}

/// One sample of audio through LSTM(1, 32) and a linear layer, whose state goes on.
Case lstm_sample(Setting setting) {
  const Device device = setting.device;
  const auto cell = std::make_shared<nn::LSTM>(1, 32);
  for (uint32_t seed = 100; const Variable& parameter : cell->parameters())
    parameter.assign(uniform(seed++, parameter.shape(), -0.25, 0.25, cpu));
  cell->to(device);
  const auto head = mlp<nn::Tanh>({32, 1}, f32, device);
  const Variable h(zeros({1, 32}, f32, device), false), c(h.value(), false);
  const auto step = [=](const Tensor& x) {
    const auto [y, state] = (*cell)(x, {h, c});
    h.assign(state.h);
    c.assign(state.c);
    return (*head)(y);
  };
  const std::vector<float> input{0.5F};
  if (setting.mode >= Mode::realtime)
    return standing_alone(
        setting, [&](const Tensors& x) { return step(x[0]); }, {tensor(input, {1, 1})}, 1);
  const auto build = [&](const auto& run) {
    return Case{[=] {
      const NoGrad no_grad;
      return run(tensor(input, {1, 1}).to(device)).item();
    }};
  };
  return with(setting, build, step);
}

Case mlp_tiny(Setting setting) {
  const Device device = setting.device;
  const auto net = mlp<nn::Tanh>({2, 32, 32, 1}, f32, device);
  return training(setting, net, optim::Adam(net->parameters()), uniform(1, {32, 2}, -1, 1, device),
                  uniform(2, {32, 1}, -1, 1, device),
                  [=](const Tensor& x, const Tensor& y) { return nn::mse_loss((*net)(x), y); });
}

Case mlp_mnist(Setting setting) {
  const Device device = setting.device;
  const auto net = mlp<nn::ReLU>({784, 128, 10}, f32, device);
  return training(setting, net, optim::Adam(net->parameters()), uniform(1, {64, 784}, 0, 1, device),
                  labels(2, {64}, 10, device), [=](const Tensor& x, const Tensor& y) {
                    return nn::cross_entropy((*net)(x), y);
                  });
}

Case cnn(Setting setting) {
  using namespace nn;
  const Device device = setting.device;
  const auto net = std::make_shared<Sequential>(Conv2d(1, 16, 3, {.padding = 1}), ReLU(),
                                                MaxPool2d(2), Conv2d(16, 32, 3, {.padding = 1}),
                                                ReLU(), MaxPool2d(2), Flatten(), Linear(1568, 10));
  initialize(*net, f32, device);
  return training(setting, net, optim::SGD(net->parameters(), {.lr = 0.05, .momentum = 0.9}),
                  uniform(1, {64, 1, 28, 28}, -1, 1, device), labels(2, {64}, 10, device),
                  [=](const Tensor& x, const Tensor& y) { return cross_entropy((*net)(x), y); });
}

Case pinn(Setting setting) {
  const Device device = setting.device;
  const auto net = mlp<nn::Tanh>({2, 20, 20, 20, 20, 1}, f64, device);
  const Variable x(uniform<double>(1, {1000, 1}, -1, 1, device)),
      t(uniform<double>(2, {1000, 1}, 0, 1, device));
  const auto gradients = std::make_shared<Tensors>();
  const auto check = [=](double loss) {
    double squares = 0;
    for (const Tensor& gradient : *gradients) squares += sum(square(gradient)).item();
    return loss + std::sqrt(squares);
  };
  const auto build = [&](const auto& evaluate) {
    const auto unit = [=] {
      Tensor loss;
      std::tie(loss, *gradients) = evaluate();
      return loss.item();
    };
    return Case{.unit = unit, .check = check};
  };
  return with(setting, build, [=, parameters = net->parameters()] {
    const Tensor u = (*net)(cat({x, t}, 1));
    const Tensors du = grad(sum(u), {x, t}, {.create_graph = true});
    const Tensor u_xx = grad(sum(du[0]), x, {.create_graph = true});
    const Tensor loss = mean(square(du[1] + u * du[0] - 0.01 / std::numbers::pi * u_xx));
    return std::pair(loss.detach(), grad(loss, parameters));
  });
}

struct Block : nn::Module {
  nn::LayerNorm norm1 = add("norm1", nn::LayerNorm(64));
  nn::Linear qkv = add("qkv", nn::Linear(64, 192));
  nn::Linear proj = add("proj", nn::Linear(64, 64));
  nn::LayerNorm norm2 = add("norm2", nn::LayerNorm(64));
  nn::Linear up = add("up", nn::Linear(64, 256));
  nn::Linear down = add("down", nn::Linear(256, 64));

  Tensor operator()(const Tensor& x) const {
    const Tensor heads = permute(reshape(qkv(norm1(x)), {16, 64, 3, 4, 16}), {2, 0, 3, 1, 4});
    const Tensor mixed =
        nn::scaled_dot_product_attention(heads[0], heads[1], heads[2], {.is_causal = true});
    const Tensor h = x + proj(flatten(transpose(mixed, 1, 2), 2));
    return h + down(nn::gelu(up(norm2(h))));
  }
};

struct Transformer : nn::Module {
  nn::Embedding tokens = add("tokens", nn::Embedding(64, 64));
  nn::Embedding positions = add("positions", nn::Embedding(64, 64));
  nn::Sequential body =
      add("body", nn::Sequential(Block(), Block(), nn::LayerNorm(64), nn::Linear(64, 64)));

  Tensor operator()(const Tensor& x) const { return body(tokens(x) + positions.weight); }
};

Case transformer(Setting setting) {
  const Device device = setting.device;
  const auto net = std::make_shared<Transformer>();
  initialize(*net, f32, device, 2);
  return training(setting, net, optim::AdamW(net->parameters(), {.weight_decay = 0.1}),
                  labels(1, {16, 64}, 64, device), labels(2, {16 * 64}, 64, device),
                  [=](const Tensor& x, const Tensor& y) {
                    return nn::cross_entropy(flatten((*net)(x), 0, 1), y);
                  });
}

/// It has no peer, and is compared from one release to the next.
Case lstm(Setting setting) {
  const Device device = setting.device;
  const auto net = std::make_shared<nn::LSTM>(8, 64);
  for (uint32_t seed = 100; const Variable& parameter : net->parameters())
    parameter.assign(uniform(seed++, parameter.shape(), -0.125, 0.125, cpu));
  net->to(device);
  return training(
      setting, net, optim::Adam(net->parameters()), uniform(1, {40, 16, 8}, -1, 1, device),
      uniform(2, {40, 16, 64}, -1, 1, device),
      [=](const Tensor& x, const Tensor& y) { return nn::mse_loss((*net)(x).output, y); });
}

Case sum_squares(Setting setting) {
  const Tensor data = uniform(1, {1 << 24}, -1, 1, setting.device);
  const auto build = [&](const auto& f) { return Case{[=] { return f(data).item(); }}; };
  return with(setting, build, [](const Tensor& x) { return sum(square(x)); });
}

Case sum_except_dim(Setting setting) {
  const Tensor data = uniform(1, {64, 32, 56, 56}, -1, 1, setting.device);
  const auto build = [&](const auto& f) {
    return Case{[=] {
      const Tensor totals = f(data);
      double digest = 0, weight = 0;
      for (const float total : totals.to_vector<float>()) digest += ++weight * total * total;
      return digest;
    }};
  };
  return with(setting, build, [](const Tensor& x) { return sum(x, except(1)); });
}

Case gradient_check(Setting setting) {
  const Device device = setting.device;
  const auto net = mlp<nn::Tanh>({8, 16, 1}, f64, device);
  const Tensor x = uniform<double>(1, {16, 8}, -1, 1, device),
               y = uniform<double>(2, {16, 1}, -1, 1, device);
  const auto build = [&](const auto& loss) {
    return Case{[=, parameters = net->parameters()] {
      const Tensors gradients = grad(loss(), parameters);
      const NoGrad no_grad;
      double squares = 0;
      for (size_t k = 0; k < parameters.size(); ++k) {
        const Tensor centre = parameters[k].detach();
        const auto values = centre.to_vector<double>(), analytic = gradients[k].to_vector<double>();
        for (size_t i = 0; i < values.size(); ++i) {
          const auto loss_at = [&](double step) {
            Tensor moved = flatten(centre);
            moved.set({i}, values[i] + step);
            parameters[k].assign(reshape(moved, centre.shape()));
            return loss().item();
          };
          const double numeric = (loss_at(1e-6) - loss_at(-1e-6)) / 2e-6;
          if (!(std::abs(analytic[i] - numeric) <= 1e-5 + 1e-3 * std::abs(numeric))) {
            throw Error("gradcheck: a derivative disagrees with its central difference");
          }
          squares += numeric * numeric;
        }
        parameters[k].assign(centre);
      }
      return std::sqrt(squares);
    }};
  };
  return with(setting, build, [=] { return nn::mse_loss((*net)(x), y); });
}

}  // namespace

std::vector<Workload> workloads() {
  std::vector<Workload> all{{"scalar_chain", 10, scalar_chain},
                            {"armijo", 1, armijo},
                            {"mlp_tiny", 100, mlp_tiny, true},
                            {"mlp_mnist", 20, mlp_mnist},
                            {"cnn", 10, cnn},
                            {"pinn", 10, pinn},
                            {"transformer", 10, transformer},
                            {"lstm", 10, lstm},
                            {"sum_squares", 5, sum_squares},
                            {"sum_except_dim", 10, sum_except_dim},
                            {"gradcheck", 1, gradient_check},
                            {"pinn_jacobian", 5, pinn_jacobian},
                            {"dp_sgd", 10, dp_sgd},
                            {"rollout", 5, rollout},
                            {"trust_region", 5, trust_region},
                            {"resnet18", 1, resnet18},
                            {"decode", 1, decode},
                            {"infer_one", 1000, infer_one, true},
                            {"lstm_sample", 1000, lstm_sample, true}};
  std::ranges::move(solver_workloads(), std::back_inserter(all));
  std::ranges::move(science_workloads(), std::back_inserter(all));
  return all;
}

}  // namespace bench
