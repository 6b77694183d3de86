// ResNet-18 under the names of timm and torchvision: He et al., "Deep residual learning for image
// recognition" (2016).
#pragma once

#include <reel/reel.h>

namespace models {

using namespace reel;

inline nn::Conv2d conv(int64_t in, int64_t out, int64_t kernel, int64_t stride) {
  return {in, out, kernel, {.stride = stride, .padding = kernel / 2, .bias = false}};
}

struct Block : nn::Module {
  Block(int64_t in, int64_t out, int64_t stride)
      : conv1(add("conv1", conv(in, out, 3, stride))),
        conv2(add("conv2", conv(out, out, 3, 1))),
        bn1(add("bn1", nn::BatchNorm2d(out))),
        bn2(add("bn2", nn::BatchNorm2d(out))),
        downsample(add("downsample", stride == 1 ? nn::Sequential()
                                                 : nn::Sequential(conv(in, out, 1, stride),
                                                                  nn::BatchNorm2d(out)))) {}

  Tensor operator()(const Tensor& x) const {
    return nn::relu(bn2(conv2(nn::relu(bn1(conv1(x))))) + downsample(x));
  }

  nn::Conv2d conv1, conv2;
  nn::BatchNorm2d bn1, bn2;
  nn::Sequential downsample;
};

inline nn::Sequential stage(int64_t in, int64_t out, int64_t stride) {
  return {Block(in, out, stride), Block(out, out, 1)};
}

struct ResNet18 : nn::Module {
  nn::Conv2d conv1 = add("conv1", conv(3, 64, 7, 2));
  nn::BatchNorm2d bn1 = add("bn1", nn::BatchNorm2d(64));
  nn::Sequential layer1 = add("layer1", stage(64, 64, 1)),
                 layer2 = add("layer2", stage(64, 128, 2)),
                 layer3 = add("layer3", stage(128, 256, 2)),
                 layer4 = add("layer4", stage(256, 512, 2));
  nn::Linear fc = add("fc", nn::Linear(512, 1000));

  Tensor operator()(const Tensor& images) const {
    const Tensor stem =
        nn::max_pool2d(nn::relu(bn1(conv1(images))), 3, {.stride = 2, .padding = 1});
    return fc(mean(layer4(layer3(layer2(layer1(stem)))), {2, 3}));
  }
};

inline ResNet18 load_resnet18(const std::filesystem::path& weights) {
  const nn::NoInit no_init;
  ResNet18 net;
  net.load_state_dict(load(weights));
  return net;
}

}  // namespace models
