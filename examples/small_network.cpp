// A small network learns which of two rings a point lies in.
#include <reel/reel.h>

#include <iostream>

using namespace reel;

struct Net : nn::Module {
  nn::Linear hidden = add("hidden", nn::Linear(2, 32));
  nn::Linear out = add("out", nn::Linear(32, 2));

  Tensor operator()(const Tensor& x) const { return out(nn::relu(hidden(x))); }
};

int main() {
  manual_seed(0);
  const Tensor points = randn({1000, 2});
  const Tensor labels = (vector_norm(points, 2, 1) > 1.2).to(i64);

  const Net net;
  optim::Adam adam(net.parameters(), {.lr = 0.01});
  for (int epoch = 0; epoch < 30; ++epoch) {
    for (const data::Batch& batch : data::batches(points, labels, {.size = 50, .shuffle = true})) {
      adam.step([&] { return nn::cross_entropy(net(batch.x), batch.y); });
    }
  }
  const Tensor accuracy = mean(argmax(net(points), 1) == labels);
  std::cout << net << "\naccuracy " << accuracy << '\n';
  return accuracy > 0.97 ? 0 : 1;
}
