// reel-train's model file. A model that builds must train, and build again from a checkpoint.
#include "train/model.h"

#include "target.h"
#include "train/json.h"

namespace reel::fuzz {
namespace {

using train::Json;

void check_model(const Json& layers, const std::vector<int64_t>& sample_shape) {
  const train::Encoding encoding{{}, {"no", "yes"}, sample_shape, {}};
  manual_seed(0);
  auto net = unless_refused([&] { return train::build_model(layers, encoding); });
  if (!net) return;
  manual_seed(0);
  const nn::Sequential again = train::build_model(Json::parse(layers.dump()), encoding);
  require(bits_of(again.state_dict()) == bits_of(net->state_dict()), "a stored model is the same");
  try {
    const Tensor x = stack({randn(sample_shape), randn(sample_shape), randn(sample_shape)});
    nn::cross_entropy((*net)(x), tensor({0, 1, 1})).backward();
  } catch (const Error& error) {
    require(std::string_view(error.what()).find("out of memory") != std::string_view::npos,
            error.what());
  }
}

void run_model(std::string_view input) {
  const auto layers = unless_refused([&] { return train::layers_of(written("in.json", input)); });
  if (!layers) return;
  for (const std::vector<int64_t>& shape : {std::vector<int64_t>{4}, {2, 6}, {2, 4, 4}})
    check_model(*layers, shape);
}

std::vector<std::string> model_seeds() {
  return {
      train::layers_of("cnn").dump(),
      R"({"type": "Sequential", "layers": ["Flatten", "Tanh", "Sigmoid", "SiLU", "Linear"]})",
      R"([{"type": "Linear", "args": {"in_features": 4, "out_features": 3, "bias": false}},
          {"type": "BatchNorm1d", "eps": 0.1, "momentum": 0.5, "affine": true}, // a comment
          {"type": "Dropout", "p": 0.2}, {"type": "ELU", "alpha": 2}, "GELU", "Linear"])",
      R"([{"type": "Conv1d", "out_channels": 4, "kernel_size": [2], "stride": 2, "groups": 2},
          {"type": "GroupNorm", "num_groups": 2}, {"type": "leaky_relu", "negative_slope": 0.1},
          {"type": "Flatten", "start_dim": 1, "end_dim": -1}, "Softplus", "Linear"])",
      R"([{"type": "Conv2d", "out_channels": 2, "kernel_size": [1, 2], "dilation": 2, "padding": 1},
          "BatchNorm2d", {"type": "AvgPool2d", "kernel_size": 2, "stride": 1, "padding": 1},
          {"type": "AdaptiveAvgPool2d", "output_size": [2, 3]},
          {"type": "LayerNorm", "normalized_shape": [2, 3]}, "Flatten", "Linear"])"};
}

}  // namespace

const Target model{run_model, model_seeds};

}  // namespace reel::fuzz
