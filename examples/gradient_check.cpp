// Checks the gradients of a function and of a model, and shows what a fault looks like.
#include <reel/reel.h>

#include <iostream>

using namespace reel;

int main() {
  manual_seed(0);
  const auto entropy = [](const Tensor& x) { return -sum(softmax(x, 0) * log_softmax(x, 0)); };
  const GradcheckReport function = gradcheck(entropy, randn({5}), {.order = 2});

  const nn::Sequential net(nn::Linear(3, 8), nn::BatchNorm1d(8), nn::Tanh(), nn::Dropout(0.2),
                           nn::Linear(8, 1));
  const Tensor x = randn({16, 3}), y = randn({16, 1});
  const GradcheckReport model =
      gradcheck([&] { return nn::mse_loss(net(x), y); }, net.parameters());

  const auto cut = [](const Tensor& t) { return sum(t * t.detach()); };
  const GradcheckReport fault = gradcheck(cut, tensor({1.0, 2.0}));

  std::cout << function << '\n' << model << '\n' << fault << '\n';
  return function && model && fault.verdict == Verdict::fail ? 0 : 1;
}
