// Shampoo as a user's own optimizer, in a compiled step: Gupta, Koren and Singer, "Shampoo:
// preconditioned stochastic tensor optimization" (2018). Its slots have shapes of their own.
#include <reel/reel.h>

#include <iostream>

using namespace reel;

class Shampoo : public optim::GradientOptimizer {
 public:
  Shampoo(std::vector<Variable> parameters, double lr)
      : GradientOptimizer(std::move(parameters), lr) {
    // In f64, since the roots of small eigenvalues count the most.
    add_slot("left", [](const Tensor& p) { return 1e-4 * eye(as_matrix(p).size(0), f64); });
    add_slot("right", [](const Tensor& p) { return 1e-4 * eye(as_matrix(p).size(1), f64); });
  }

 protected:
  void update(const Update& u) override {
    const Variable &left = u.slots[0], &right = u.slots[1];
    const Tensor g = as_matrix(u.gradient).to(f64);
    left += matmul(g, transpose(g));
    right += matmul(transpose(g), g);
    const Tensor direction = matmul(matmul(power(left, -0.25), g), power(right, -0.25));
    u.parameter -= u.lr * reshape(direction, u.parameter.shape());
  }

 private:
  static Tensor as_matrix(const Tensor& x) {
    return reshape(x, {x.is_scalar() ? 1 : x.size(0), -1});
  }

  static Tensor power(const Tensor& symmetric, double exponent) {
    const auto [values, vectors] = eigh(symmetric);
    return matmul(vectors * pow(values, exponent), transpose(vectors));
  }
};

int main() {
  manual_seed(0);
  const Tensor x = 4 * rand({256, 2}) - 2,
               y = sin(x(slice(), slice(0, 1)) * x(slice(), slice(1, 2)));
  const nn::Sequential net(nn::Linear(2, 16), nn::Tanh(), nn::Linear(16, 16), nn::Tanh(),
                           nn::Linear(16, 1));
  Shampoo shampoo(net.parameters(), 0.3);
  const auto step = compile([&] { return shampoo.step([&] { return nn::mse_loss(net(x), y); }); },
                            {.strict = true});

  Tensor loss;
  for (int k = 1; k <= 1000; ++k) {
    loss = step();
    if (k % 200 == 0) std::cout << "step " << k << ": loss " << loss << '\n';
  }
  return loss < 0.01 * var(y) ? 0 : 1;
}
