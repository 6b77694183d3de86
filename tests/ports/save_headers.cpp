// reel-save-headers FOLDER: writes a header that infers, one that trains, and what both must give.
// scripts/check-port builds them for other processors, with main.c.
#include <reel/reel.h>

#include <iostream>
#include <sstream>

using namespace reel;

int main(int argc, char** argv) try {
  if (argc != 2) throw std::runtime_error("usage: reel-save-headers FOLDER");
  const std::filesystem::path folder = argv[1];
  manual_seed(0);
  std::ostringstream expected;
  const auto expect = [&](const char* name, const Tensor& x) {
    expected << "static const float " << name << "[] = {" << std::hexfloat;
    for (const float number : x.to_vector<float>()) expected << number << ", ";
    expected << "};\n";
  };

  const nn::Sequential eye(nn::Conv2d(1, 4, 3), nn::ReLU(), nn::MaxPool2d(2), nn::Flatten(),
                           nn::Linear(36, 20), nn::GELU(), nn::Linear(20, 3));
  const Tensor image = randn({1, 1, 8, 8});
  const Function classify = [&](const Tensor& x) { return softmax(eye(x), -1); };
  save_source(folder / "infer.h", classify, {zeros_like(image)}, {.name = "infer"});
  expect("image", image);
  expect("chances", classify(image));

  const nn::Sequential net(nn::Linear(4, 16), nn::Tanh(), nn::Dropout(0.1), nn::Linear(16, 1));
  optim::Adam adam(net.parameters(), {.lr = 0.02});
  const Function step = [&](const Tensor& x) {
    return adam.step([&] { return nn::mse_loss(net(x), unsqueeze(sum(sin(x), 1), 1)); });
  };
  const Tensor batches = randn({40, 8, 4});
  save_source(folder / "learn.h", step, {zeros({8, 4})}, {.name = "learn"});
  Tensors losses;
  for (const Tensor& x : batches) losses.push_back(step(x));
  expect("batches", batches);
  expect("losses", stack(losses));
  save_bytes(folder / "expected.h", expected.str());
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
