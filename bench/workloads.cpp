#include "workloads.h"

#include <cmath>
#include <memory>
#include <numbers>

namespace bench {
namespace {

using namespace reel;

/// One element for each row-major index, from its hash.
Tensor generated(uint32_t seed, const Shape& shape, const auto& element_of) {
  uint32_t count = 1;
  for (const int64_t size : shape) count *= static_cast<uint32_t>(size);
  const auto at = [&](uint32_t index) {
    uint32_t h = index + seed * 0x9E3779B9U;
    h = (h ^ (h >> 16)) * 0x7FEB352DU;
    h = (h ^ (h >> 15)) * 0x846CA68BU;
    return element_of(h ^ (h >> 16));
  };
  return tensor(std::views::iota(0U, count) | std::views::transform(at), shape);
}

template <class T = float>
Tensor uniform(uint32_t seed, const Shape& shape, double low, double high, Device device) {
  const auto scaled = [=](uint32_t h) {
    return static_cast<T>(low + (high - low) * ((h >> 8) / 0x1p24));
  };
  return generated(seed, shape, scaled).to(device);
}

Tensor labels(uint32_t seed, const Shape& shape, uint32_t classes, Device device) {
  return generated(seed, shape, [=](uint32_t h) { return int64_t{h % classes}; }).to(device);
}

/// Gives the parameter at position k the values of seed 100 + k. The first `tables` are
/// embeddings; the rest come in pairs of a weight and a bias, and norms keep theirs.
void initialize(nn::Module& net, DType dtype, Device device, uint32_t tables = 0) {
  net.to(dtype);
  const std::vector<Variable> all = net.parameters();
  for (uint32_t k = 0; k < all.size(); ++k) {
    const Variable& weight = all[k < tables ? k : k - k % 2];
    if (weight.ndim() == 1) continue;
    const double bound = k < tables ? 1 : 1 / std::sqrt(weight[0].numel());
    all[k].assign(uniform<double>(100 + k, all[k].shape(), -bound, bound, cpu));
  }
  net.to(device);
}

template <class Activation>
std::shared_ptr<nn::Sequential> mlp(const std::vector<int64_t>& widths, DType dtype,
                                    Device device) {
  auto net = std::make_shared<nn::Sequential>();
  for (size_t k = 1; k < widths.size(); ++k) {
    if (k > 1) net->push_back(Activation());
    net->push_back(nn::Linear(widths[k - 1], widths[k]));
  }
  initialize(*net, dtype, device);
  return net;
}

template <class Optimizer>
Case training(const std::shared_ptr<nn::Module>& net, Optimizer given, const Closure& loss) {
  const auto optimizer = std::make_shared<Optimizer>(std::move(given));
  return {[=] { return optimizer->step(loss).item(); },
          [=, weights = net->state_dict(), state = optimizer->state_dict()] {
            net->load_state_dict(weights);
            optimizer->load_state_dict(state);
          }};
}

Case scalar_chain(Device device) {
  const Variable x(scalar(0.5).to(device));
  return {[x, w = scalar(1.001).to(device), b = scalar(1e-4).to(device)] {
    Tensor y = x;
    for (int k = 0; k < 250; ++k) y = tanh(sin(y * w) + b);
    return grad(y, x).item();
  }};
}

Tensor rosenbrock(const Tensor& x) {
  const Tensor a = x[slice(0, {}, 2)], b = x[slice(1, {}, 2)];
  return sum(100 * square(b - square(a)) + square(1 - a));
}

Case armijo(Device device) {
  const Tensor start =
      repeat(tensor({-1.2, 1.0}), 50).to(device) + uniform<double>(100, {100}, -0.1, 0.1, device);
  return {[start] {
    Tensor x = start;
    double value = 0;
    for (int iteration = 0; iteration < 200; ++iteration) {
      const Tensor from = x;
      const auto [f, g] = value_and_grad(rosenbrock, from);
      const double f0 = f.item(), slope = dot(g, g).item();
      double t = 1;
      for (int k = 0; k < 50; ++k, t /= 2) {
        x = from - t * g;
        value = rosenbrock(x).item();
        if (value <= f0 - 1e-4 * t * slope) break;
      }
    }
    return value;
  }};
}

Case mlp_tiny(Device device) {
  const auto net = mlp<nn::Tanh>({2, 32, 32, 1}, f32, device);
  const Tensor x = uniform(1, {32, 2}, -1, 1, device), y = uniform(2, {32, 1}, -1, 1, device);
  return training(net, optim::Adam(net->parameters()), [=] { return nn::mse_loss((*net)(x), y); });
}

Case mlp_mnist(Device device) {
  const auto net = mlp<nn::ReLU>({784, 128, 10}, f32, device);
  const Tensor x = uniform(1, {64, 784}, 0, 1, device), y = labels(2, {64}, 10, device);
  return training(net, optim::Adam(net->parameters()),
                  [=] { return nn::cross_entropy((*net)(x), y); });
}

Case cnn(Device device) {
  using namespace nn;
  const auto net = std::make_shared<Sequential>(Conv2d(1, 16, 3, {.padding = 1}), ReLU(),
                                                MaxPool2d(2), Conv2d(16, 32, 3, {.padding = 1}),
                                                ReLU(), MaxPool2d(2), Flatten(), Linear(1568, 10));
  initialize(*net, f32, device);
  const Tensor x = uniform(1, {64, 1, 28, 28}, -1, 1, device), y = labels(2, {64}, 10, device);
  return training(net, optim::SGD(net->parameters(), {.lr = 0.05, .momentum = 0.9}),
                  [=] { return cross_entropy((*net)(x), y); });
}

Case pinn(Device device) {
  const auto net = mlp<nn::Tanh>({2, 20, 20, 20, 20, 1}, f64, device);
  const Variable x(uniform<double>(1, {1000, 1}, -1, 1, device)),
      t(uniform<double>(2, {1000, 1}, 0, 1, device));
  const auto gradients = std::make_shared<Tensors>();
  const auto unit = [=, parameters = net->parameters()] {
    const Tensor u = (*net)(cat({x, t}, 1));
    const Tensors du = grad(sum(u), {x, t}, {.create_graph = true});
    const Tensor u_xx = grad(sum(du[0]), x, {.create_graph = true});
    const Tensor loss = mean(square(du[1] + u * du[0] - 0.01 / std::numbers::pi * u_xx));
    *gradients = grad(loss, parameters);
    return loss.item();
  };
  const auto check = [=](double loss) {
    double squares = 0;
    for (const Tensor& gradient : *gradients) squares += sum(square(gradient)).item();
    return loss + std::sqrt(squares);
  };
  return {.unit = unit, .check = check};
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

Case transformer(Device device) {
  const auto net = std::make_shared<Transformer>();
  initialize(*net, f32, device, 2);
  const Tensor x = labels(1, {16, 64}, 64, device), y = labels(2, {16 * 64}, 64, device);
  return training(net, optim::AdamW(net->parameters(), {.weight_decay = 0.1}),
                  [=] { return nn::cross_entropy(flatten((*net)(x), 0, 1), y); });
}

Case sum_squares(Device device) {
  return {[x = uniform(1, {1 << 24}, -1, 1, device)] { return sum(square(x)).item(); }};
}

Case sum_except_dim(Device device) {
  return {[x = uniform(1, {64, 32, 56, 56}, -1, 1, device)] {
    double digest = 0, weight = 0;
    for (const float total : sum(x, except(1)).to_vector<float>())
      digest += ++weight * total * total;
    return digest;
  }};
}

Case gradient_check(Device device) {
  const auto net = mlp<nn::Tanh>({8, 16, 1}, f64, device);
  const Tensor x = uniform<double>(1, {16, 8}, -1, 1, device),
               y = uniform<double>(2, {16, 1}, -1, 1, device);
  return {[=, parameters = net->parameters()] {
    const auto loss = [&] { return nn::mse_loss((*net)(x), y); };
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
}

}  // namespace

std::vector<Workload> workloads() {
  return {{"scalar_chain", 10, scalar_chain},
          {"armijo", 1, armijo},
          {"mlp_tiny", 100, mlp_tiny},
          {"mlp_mnist", 20, mlp_mnist},
          {"cnn", 10, cnn},
          {"pinn", 10, pinn},
          {"transformer", 10, transformer},
          {"sum_squares", 5, sum_squares},
          {"sum_except_dim", 10, sum_except_dim},
          {"gradcheck", 1, gradient_check}};
}

}  // namespace bench
