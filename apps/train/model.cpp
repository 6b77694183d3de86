#include "model.h"

#include <algorithm>
#include <cstring>
#include <fstream>
#include <set>

#include "json.h"

namespace train {
namespace {

using namespace reel;
using namespace reel::nn;

constexpr uintmax_t longest_json = 1 << 20;

/// One layer's keys. Each that is asked for is known; any other is an error.
class Keys {
 public:
  explicit Keys(Json layer) : keys_(std::move(layer)) {
    if (keys_.is_string()) keys_ = Json{{"type", keys_}};
    if (!keys_.is_object() || !keys_.contains("type") || !keys_["type"].is_string())
      fail("needs a \"type\"");
    if (keys_.contains("args") && keys_["args"].is_object()) {
      const Json args = keys_["args"];
      keys_.erase("args");
      for (const auto& [key, given] : args.items()) {
        if (keys_.value(key, given) != given) fail("has two values for \"", key, "\"");
      }
      keys_.update(args);
    }
  }

  std::string type() { return value("type", nullptr, "text", &Json::is_string); }
  bool flag(const char* key, bool otherwise) {
    return value(key, otherwise, "true or false", &Json::is_boolean);
  }
  double real(const char* key, double otherwise) {
    return value(key, otherwise, "a number", &Json::is_number);
  }
  int count(const char* key, const Json& otherwise = nullptr) {
    return value(key, otherwise, "a whole number", is_count);
  }

  Shape sizes(const char* key, const Json& otherwise = nullptr) {
    const auto is_sizes = [](const Json& v) {
      return is_count(v) || (v.is_array() && std::ranges::all_of(v, is_count));
    };
    const Json given = value(key, otherwise, "a whole number or a list of them", is_sizes);
    return given.is_array() ? Shape(given.get<std::vector<int64_t>>())
                            : Shape(given.get<int64_t>());
  }

  /// A size that follows from the input, and may be given as a check.
  int64_t implied(const char* key, int64_t size) {
    if (count(key, size) != size)
      fail("\"", key, "\" is ", keys_[key], ", but its input gives ", size);
    return size;
  }

  void refuse_unknown() const {
    for (const auto& [key, given] : keys_.items()) {
      if (!known_.contains(key))
        fail("unknown key \"", key, "\"; the keys of this layer are ", Json(known_));
    }
  }

 private:
  static bool is_count(const Json& v) {
    return v.is_number() && v >= -1 && v <= INT32_MAX && v == v.get<int>();
  }

  Json value(const char* key, const Json& otherwise, const char* kind, const auto& is_valid) {
    known_.insert(key);
    if (!keys_.contains(key) && otherwise.is_null()) fail("needs \"", key, "\", got ", keys_);
    Json given = keys_.value(key, otherwise);
    if (!std::invoke(is_valid, given)) fail("\"", key, "\" must be ", kind, ", got ", given);
    return given;
  }

  Json keys_;
  std::set<std::string> known_;
};

/// Appends layers, and passes two blank samples through each to learn the next one's input.
struct Builder {
  Sequential net;
  Tensor x;
  int64_t outputs;

  template <class Layer>
  void add(Layer layer) {
    layer.eval();
    x = layer(x);
    net.push_back(std::move(layer));
  }

  bool add_with_weights(const std::string& type, Keys& keys) {
    const auto conv = [&] {
      return Conv2dOptions{keys.sizes("stride", 1), keys.sizes("padding", 0),
                           keys.sizes("dilation", 1), keys.count("groups", 1),
                           keys.flag("bias", true)};
    };
    const auto norm = [&] {
      return BatchNormOptions{keys.real("eps", 1e-5), keys.real("momentum", 0.1),
                              keys.flag("affine", true)};
    };
    if (type.starts_with("conv") && x.ndim() != (type == "conv1d" ? 3 : 4))
      fail("needs samples with channels, got samples of shape ", x[0].shape());
    if (type == "linear") {
      add(Linear(keys.implied("in_features", x.size(-1)), keys.count("out_features", outputs),
                 {keys.flag("bias", true)}));
    } else if (type == "conv1d") {
      add(Conv1d(keys.implied("in_channels", x.size(1)), keys.count("out_channels"),
                 keys.sizes("kernel_size"), conv()));
    } else if (type == "conv2d") {
      add(Conv2d(keys.implied("in_channels", x.size(1)), keys.count("out_channels"),
                 keys.sizes("kernel_size"), conv()));
    } else if (type == "batchnorm1d") {
      add(BatchNorm1d(keys.implied("num_features", x.size(1)), norm()));
    } else if (type == "batchnorm2d") {
      add(BatchNorm2d(keys.implied("num_features", x.size(1)), norm()));
    } else if (type == "layernorm") {
      add(LayerNorm(keys.sizes("normalized_shape", x.size(-1)), {keys.real("eps", 1e-5)}));
    } else if (type == "groupnorm") {
      add(GroupNorm(keys.count("num_groups"), keys.implied("num_channels", x.size(1)),
                    {keys.real("eps", 1e-5)}));
    } else {
      return false;
    }
    return true;
  }

  void add_layer(Keys& keys) {
    const auto stride = [&] { return keys.sizes("stride", Json::array()); };
    const std::map<std::string, std::function<Stateless()>> stateless{
        {"relu", [] { return ReLU(); }},
        {"tanh", [] { return Tanh(); }},
        {"sigmoid", [] { return Sigmoid(); }},
        {"silu", [] { return SiLU(); }},
        {"gelu", [] { return GELU(); }},
        {"softplus", [] { return Softplus(); }},
        {"elu", [&] { return ELU(keys.real("alpha", 1)); }},
        {"leakyrelu", [&] { return LeakyReLU(keys.real("negative_slope", 0.01)); }},
        {"flatten", [&] { return Flatten(keys.count("start_dim", 1), keys.count("end_dim", -1)); }},
        {"maxpool2d",
         [&] {
           return MaxPool2d(keys.sizes("kernel_size"), {stride(), keys.sizes("padding", 0)});
         }},
        {"avgpool2d",
         [&] {
           return AvgPool2d(keys.sizes("kernel_size"), {stride(), keys.sizes("padding", 0)});
         }},
        {"adaptiveavgpool2d", [&] { return AdaptiveAvgPool2d(keys.sizes("output_size")); }}};
    std::string type = lowercase(keys.type());
    std::erase_if(type, [](char c) { return c == '_' || c == ' '; });
    if (stateless.contains(type)) {
      add(stateless.at(type)());
    } else if (type == "dropout") {
      add(Dropout(keys.real("p", 0.5)));
    } else if (!add_with_weights(type, keys)) {
      fail("unknown type \"", keys.type(), "\"; docs/reel-train.md lists the layers");
    }
    keys.refuse_unknown();
  }
};

Json perceptron(int hidden_layers) {
  Json layers = Json::array({"Flatten"});
  for (int k = 0; k < hidden_layers; ++k) {
    layers.push_back({{"type", "Linear"}, {"out_features", 128}});
    layers.push_back("ReLU");
  }
  layers.push_back("Linear");
  return layers;
}

}  // namespace

Json layers_of(const std::string& model) {
  if (model == "linear") return Json::parse(R"(["Flatten", "Linear"])");
  if (model == "mlp") return perceptron(1);
  if (model == "mlp2") return perceptron(2);
  if (model == "mlp3") return perceptron(3);
  if (model == "cnn") {
    return Json::parse(R"([
      {"type": "Conv2d", "out_channels": 16, "kernel_size": 3, "padding": 1}, "ReLU",
      {"type": "MaxPool2d", "kernel_size": 2},
      {"type": "Conv2d", "out_channels": 32, "kernel_size": 3, "padding": 1}, "ReLU",
      {"type": "MaxPool2d", "kernel_size": 2}, "Flatten", "Linear"])");
  }
  if (!fs::is_regular_file(model))
    fail("--model must be mlp, mlp2, mlp3, cnn, linear, or a JSON or .onnx file; ",
         fs::exists(model) ? "this is a folder, a pipe or a device: " : "there is no file ", model);
  if (fs::file_size(model) > longest_json)
    fail(model, " is over 1 MiB, so it is no list of layers");
  std::ifstream stream(model);
  if (!stream) fail(model, " cannot be opened: ", std::strerror(errno));
  Json file = parse_json(model, {std::istreambuf_iterator<char>(stream), {}});
  if (file.is_object()) {
    for (const auto& [key, value] : file.items()) {
      if (key != "layers" && !(key == "type" && value == "Sequential"))
        fail(model, ": unknown key \"", key, "\"; it needs only \"layers\"");
    }
    file = file.value("layers", Json());
  }
  if (!file.is_array()) fail(model, " must hold a list of layers, or {\"layers\": [...]}");
  return file;
}

Sequential build_model(const Json& layers, const Encoding& encoding) {
  const NoGrad no_grad;
  Builder builder{{},
                  stack({zeros(encoding.input_shape()), zeros(encoding.input_shape())}),
                  encoding.outputs()};
  for (size_t k = 0; k < layers.size(); ++k) {
    try {
      Keys keys(layers[k]);
      builder.add_layer(keys);
    } catch (const Error& error) {
      fail("layer ", k + 1, " of the model: ", error.what());
    }
  }
  if (builder.x.shape() != Shape{2, builder.outputs} || builder.net.parameters().empty()) {
    fail("the model must have weights and end in ", builder.outputs,
         " outputs a sample, but makes shape ", builder.x.shape(),
         " of 2 samples; end it with Flatten and Linear");
  }
  builder.net.train();
  return std::move(builder.net);
}

}  // namespace train
