// The inference jobs of peers/jobs/README.md, at batch 1.
#include "setup.h"

namespace bench {
namespace {

/// Makes the parameters, in the order of their seeds.
class Weights {
 public:
  explicit Weights(Device device) : device_(device) {}

  Variable between(const Shape& shape, double low, double high) {
    return Variable(uniform(seed_++, shape, low, high, device_), false);
  }
  Variable within(const Shape& shape, double bound) { return between(shape, -bound, bound); }

 private:
  Device device_;
  uint32_t seed_ = 100;
};

struct ConvNorm {
  ConvNorm(Weights& draw, int64_t in, int64_t out, int64_t size, int64_t stride)
      : weight(draw.within({out, in, size, size}, 2 / std::sqrt(in * size * size))),
        gain(draw.between({out}, 0.5, 1.5)),
        bias(draw.within({out}, 0.2)),
        mean(draw.within({out}, 0.2)),
        variance(draw.between({out}, 0.5, 2)),
        options{.stride = stride, .padding = size / 2} {}

  Tensor operator()(const Tensor& x) const {
    return nn::batch_norm(nn::conv2d(x, weight, {}, options), mean, variance, gain, bias);
  }

  Variable weight, gain, bias, mean, variance;
  nn::ConvOptions options;
};

struct ResidualBlock {
  ResidualBlock(Weights& draw, int64_t in, int64_t out)
      : first(draw, in, out, 3, in == out ? 1 : 2), second(draw, out, out, 3, 1) {
    if (in != out) shortcut.emplace(draw, in, out, 1, 2);
  }

  Tensor operator()(const Tensor& x) const {
    return nn::relu(second(nn::relu(first(x))) + (shortcut ? (*shortcut)(x) : x));
  }

  ConvNorm first, second;
  std::optional<ConvNorm> shortcut;
};

constexpr int64_t layers = 4, width = 256, heads = 4, vocabulary = 8192, tokens = 24;

struct Dense {
  Dense(Weights& draw, int64_t in, int64_t out)
      : weight(draw.within({in, out}, 2 / std::sqrt(in))), bias(draw.within({out}, 0.1)) {}

  Tensor operator()(const Tensor& x) const { return matmul(x, weight) + bias; }

  Variable weight, bias;
};

struct Norm {
  explicit Norm(Weights& draw)
      : gain(draw.between({width}, 0.5, 1.5)), bias(draw.within({width}, 0.1)) {}

  Tensor operator()(const Tensor& x) const { return nn::layer_norm(x, width, gain, bias); }

  Variable gain, bias;
};

struct DecoderLayer {
  explicit DecoderLayer(Weights& draw)
      : first_norm(draw),
        qkv(draw, width, 3 * width),
        projection(draw, width, width),
        second_norm(draw),
        up(draw, width, 4 * width),
        down(draw, 4 * width, width) {}

  /// The caches have room for all positions, so that every step has the same shapes.
  Tensor operator()(Tensor h, const Tensor& position, Tensor& keys, Tensor& values) const {
    const Tensor parts = reshape(qkv(first_norm(h)), {3, heads, 1, width / heads});
    keys.set({slice(), position}, parts[1]);
    values.set({slice(), position}, parts[2]);
    const Tensor is_known = arange(tokens).to(h.device()) <= position;
    const Tensor mixed =
        nn::scaled_dot_product_attention(parts[0], keys, values, {.attn_mask = is_known});
    h += projection(reshape(mixed, {1, width}));
    return h + down(nn::gelu(up(second_norm(h)), {nn::Approximation::tanh}));
  }

  Norm first_norm;
  Dense qkv, projection;
  Norm second_norm;
  Dense up, down;
};

}  // namespace

Case resnet18(Setting setting) {
  Weights draw(setting.device);
  const ConvNorm stem(draw, 3, 64, 7, 2);
  std::vector<ResidualBlock> blocks;
  int64_t in = 64;
  for (const int64_t out : {64, 64, 128, 128, 256, 256, 512, 512})
    blocks.emplace_back(draw, std::exchange(in, out), out);
  const Variable weight = draw.within({1000, 512}, 1 / std::sqrt(512)),
                 bias = draw.within({1000}, 1 / std::sqrt(512));
  const auto classify = [=](const Tensor& image) {
    Tensor x = nn::max_pool2d(nn::relu(stem(image)), 3, {.stride = 2, .padding = 1});
    for (const ResidualBlock& block : blocks) x = block(x);
    return Tensors{nn::linear(mean(x, {2, 3}), weight, bias)};
  };
  return with_digest(setting, classify, uniform(1, {1, 3, 224, 224}, -1, 1, setting.device));
}

Case decode(Setting setting) {
  const Device device = setting.device;
  Weights draw(device);
  const Variable embedding = draw.within({vocabulary, width}, 0.1),
                 places = draw.within({tokens, width}, 1);
  std::vector<DecoderLayer> decoder;
  decoder.reserve(layers);
  for (int64_t k = 0; k < layers; ++k) decoder.emplace_back(draw);
  const Norm norm(draw);
  const auto next_token = [=](const Tensor& token, const Tensor& position, Tensors caches) {
    Tensor h = embedding[token] + places[position];
    for (int64_t k = 0; k < layers; ++k)
      h = decoder[k](h, position, caches[2 * k], caches[2 * k + 1]);
    const Tensor logits = nn::linear(norm(h), embedding);
    return std::tuple(logits, argmax(logits, -1), caches);
  };
  const auto build = [&](const auto& step) {
    const auto generate = [=](Tensor token, const Tensor& positions) {
      Tensors caches(2 * layers, zeros({heads, tokens, width / heads}, f32, device)), chosen;
      Tensor logits;
      for (const Tensor& position : positions) {
        std::tie(logits, token, caches) = step(token, position, caches);
        chosen.push_back(token);
      }
      return Tensors{logits, cat(chosen).to(f32) / vocabulary};
    };
    return digested(generate, labels(1, {1}, vocabulary, device),
                    unsqueeze(arange(tokens), 1).to(device));
  };
  return with(setting, build, next_token);
}

}  // namespace bench
