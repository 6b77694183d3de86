// fine_tune_resnet WEIGHTS [FOLDER]: gives timm/resnet18.a1_in1k a new head, and tunes it on 480
// images of Fashion-MNIST. WEIGHTS is the published model.safetensors.
#include <iostream>

#include "models/resnet.h"

using namespace reel;

/// Grey bytes [N, 1, 28, 28] as the colour images that the network was trained on.
static Tensor prepared(const Tensor& bytes) {
  const Tensor large =
      nn::interpolate(bytes / 255.0, {.size = 96, .mode = nn::Interpolation::bilinear});
  return (large - reshape(tensor({0.485F, 0.456F, 0.406F}), {3, 1, 1})) /
         reshape(tensor({0.229F, 0.224F, 0.225F}), {3, 1, 1});
}

static data::Batch first_images(const std::filesystem::path& stem, int64_t count) {
  return {data::read_idx(stem.string() + "-images-idx3-ubyte.gz")(slice(0, count), newaxis),
          data::read_idx(stem.string() + "-labels-idx1-ubyte.gz")[slice(0, count)]};
}

int main(int argc, char** argv) try {
  if (argc < 2) {
    std::cerr << "usage: fine_tune_resnet model.safetensors [FOLDER of Fashion-MNIST]\n";
    return 2;
  }
  const std::filesystem::path folder = argc > 2 ? argv[2] : "/usr/share/datasets/fashion-mnist";
  const data::Batch training = first_images(folder / "train", 480),
                    test = first_images(folder / "t10k", 1000);

  manual_seed(0);
  models::ResNet18 net = models::load_resnet18(argv[1]);
  nn::replace(net.fc, nn::Linear(512, 10));
  optim::AdamW optimizer(net.parameters(), {.lr = 1e-3});
  optimizer.set_group(net.fc.parameters(), {.lr_scale = 5});
  constexpr int epochs = 4;
  optim::CosineAnnealingLR schedule(optimizer, epochs * training.x.size(0) / 32);

  const auto step = compile([&](const Tensor& x, const Tensor& y) {
    const Tensor varied = data::random_flip(data::random_crop(x, 28, {.padding = 2}));
    return optimizer.step([&] { return nn::cross_entropy(net(prepared(varied)), y); });
  });
  for (int epoch = 1; epoch <= epochs; ++epoch) {
    Tensors losses;
    for (const auto& [x, y] :
         data::batches(training.x, training.y, {.size = 32, .shuffle = true})) {
      losses.push_back(step(x, y));
      schedule.step();
    }
    std::cout << "epoch " << epoch << ": loss " << mean(stack(losses)) << '\n' << std::flush;
  }

  net.eval();
  const NoGrad no_grad;
  Tensors hits;
  for (const auto& [x, y] : data::batches(test.x, test.y, {.size = 50}))
    hits.push_back(argmax(net(prepared(x)), 1) == y);
  const Tensor accuracy = mean(cat(hits));
  std::cout << "test accuracy " << accuracy << '\n';
  return accuracy > 0.7 ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
