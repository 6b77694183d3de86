// Whole modules, with PyTorch's weights.
#include "case.h"

namespace conformance {
namespace {

using namespace nn;

Shape one_or_more_sizes(const json& value) {
  return value.is_array() ? Shape(value.get<std::vector<int64_t>>()) : Shape(value.get<int64_t>());
}

/// Hands the module that `spec` describes to `use`, if it maps one tensor to another.
bool with_layer(const json& spec, const auto& use) {
  const std::string type = spec.at("type");
  const json a = spec.value("args", json::object());
  const std::function<json(const char*, const json&)> get =
      [&](const char* key, const json& otherwise) { return a.value(key, otherwise); };
  const auto conv = [&] {
    return Conv2dOptions{one_or_more_sizes(get("stride", 1)), one_or_more_sizes(get("padding", 0)),
                         one_or_more_sizes(get("dilation", 1)), get("groups", 1),
                         get("bias", true)};
  };
  const auto transposed = [&] {
    return ConvTranspose2dOptions{conv().stride,
                                  conv().padding.sizes(),
                                  one_or_more_sizes(get("output_padding", 0)),
                                  conv().groups,
                                  conv().bias,
                                  conv().dilation};
  };
  const auto norm = [&] {
    return BatchNormOptions{get("eps", 1e-5), get("momentum", 0.1), get("affine", true),
                            get("track_running_stats", true)};
  };
  const auto stride = [&] {
    return get("stride", nullptr).is_null() ? Shape() : one_or_more_sizes(a["stride"]);
  };
  const auto is = [&](const char* name, const auto& make) {
    if (type == name) use(make());
    return type == name;
  };
  // clang-format off
  return is("Linear", [&] { return Linear(a.at("in_features"), a.at("out_features"), {get("bias", true)}); }) ||
    is("Conv1d", [&] { return Conv1d(a.at("in_channels"), a.at("out_channels"), one_or_more_sizes(a.at("kernel_size")), conv()); }) ||
    is("Conv2d", [&] { return Conv2d(a.at("in_channels"), a.at("out_channels"), one_or_more_sizes(a.at("kernel_size")), conv()); }) ||
    is("ConvTranspose1d", [&] { return ConvTranspose1d(a.at("in_channels"), a.at("out_channels"), one_or_more_sizes(a.at("kernel_size")), transposed()); }) ||
    is("ConvTranspose2d", [&] { return ConvTranspose2d(a.at("in_channels"), a.at("out_channels"), one_or_more_sizes(a.at("kernel_size")), transposed()); }) ||
    is("InstanceNorm2d", [&] { return InstanceNorm2d(a.at("num_features").get<int64_t>(), {norm().eps, get("affine", false)}); }) ||
    is("PReLU", [&] { return PReLU(get("num_parameters", 1).get<int64_t>()); }) ||
    is("BatchNorm1d", [&] { return BatchNorm1d(a.at("num_features"), norm()); }) ||
    is("BatchNorm2d", [&] { return BatchNorm2d(a.at("num_features"), norm()); }) ||
    is("LayerNorm", [&] { return LayerNorm(one_or_more_sizes(a.at("normalized_shape")), {norm().eps, get("elementwise_affine", true), get("bias", true)}); }) ||
    is("GroupNorm", [&] { return GroupNorm(a.at("num_groups"), a.at("num_channels"), {norm().eps, norm().affine}); }) ||
    is("RMSNorm", [&] { return RMSNorm(one_or_more_sizes(a.at("normalized_shape")), {a.at("eps").get<double>(), get("elementwise_affine", true)}); }) ||
    is("Embedding", [&] {
      const json padding = get("padding_idx", nullptr);
      return Embedding(a.at("num_embeddings"), a.at("embedding_dim"), {padding.is_null() ? std::optional<int64_t>() : padding.get<int64_t>()}); }) ||
    is("MaxPool2d", [&] { return MaxPool2d(one_or_more_sizes(a.at("kernel_size")), {stride(), one_or_more_sizes(get("padding", 0)), one_or_more_sizes(get("dilation", 1)), get("ceil_mode", false)}); }) ||
    is("AvgPool2d", [&] { return AvgPool2d(one_or_more_sizes(a.at("kernel_size")), {stride(), one_or_more_sizes(get("padding", 0)), get("ceil_mode", false), get("count_include_pad", true)}); }) ||
    is("AdaptiveAvgPool2d", [&] { return AdaptiveAvgPool2d(one_or_more_sizes(a.at("output_size"))); }) ||
    is("Flatten", [&] { return Flatten(get("start_dim", 1).get<int>(), get("end_dim", -1).get<int>()); }) ||
    is("Dropout", [&] { return Dropout(get("p", 0.5).get<double>()); }) ||
    is("LeakyReLU", [&] { return LeakyReLU(get("negative_slope", 0.01).get<double>()); }) ||
    is("ELU", [&] { return ELU(get("alpha", 1).get<double>()); }) ||
    is("GELU", [&] { return GELU({get("approximate", "none") == "tanh" ? Approximation::tanh : Approximation::none}); }) ||
    is("Softplus", [&] { return Softplus({get("beta", 1), get("threshold", 20)}); }) ||
    is("ReLU", [] { return ReLU(); }) || is("Tanh", [] { return Tanh(); }) ||
    is("Sigmoid", [] { return Sigmoid(); }) || is("SiLU", [] { return SiLU(); });
  // clang-format on
}

Sequential sequential_of(const json& layers) {
  Sequential net;
  for (const json& layer : layers) {
    if (layer.at("type") == "Sequential") {
      net.push_back(sequential_of(layer.at("layers")));
    } else if (!with_layer(layer, [&](auto module) { net.push_back(std::move(module)); })) {
      throw Mismatch("no such layer: " + layer["type"].dump());
    }
  }
  return net;
}

void run_once(const json& spec, const StateDict& weights, const json& call, Variant variant) {
  const Run r(call, variant);
  const auto check = [&](Module& module, const std::function<Tensors()>& outputs) {
    module.load_state_dict(weights);
    module.to(variant.single ? f32 : f64);
    module.to(variant.device);
    module.train(call.at("training"));
    r.check(outputs(), module.named_parameters());
    for (const auto& [name, value] : call.at("buffers_after").items()) {
      r.compare(name, module.state_dict().at(name), value);
    }
  };
  const auto check_layer = [&](auto module) {
    check(module, [&] { return Tensors{module(r.t("input"))}; });
  };
  const std::string type = spec.at("type");
  if (type == "Sequential") return check_layer(sequential_of(spec.at("layers")));
  if (with_layer(spec, check_layer)) return;

  const json& a = spec.at("args");
  const auto recurrent = [&] {
    return RecurrentOptions{a.at("num_layers"), a.at("bias"), a.at("batch_first"), a.at("dropout"),
                            a.at("bidirectional")};
  };
  const auto transformer = [&] {
    const Function activation =
        a.at("activation") == "gelu" ? [](const Tensor& x) { return gelu(x); } : relu;
    return TransformerEncoderLayerOptions{
        a.at("dim_feedforward"), a.at("dropout"),    activation,  a.at("layer_norm_eps"),
        a.at("batch_first"),     a.at("norm_first"), a.at("bias")};
  };
  const Tensor lengths = call.at("args").contains("lengths") ? r.t("lengths") : Tensor();
  if (type == "LSTM") {
    LSTM lstm(a.at("input_size"), a.at("hidden_size"), recurrent());
    check(lstm, [&] {
      const auto [output, state] =
          lstm(r.t("input"), r["hx"].is_null() ? LSTMState{} : LSTMState{r.t("hx.0"), r.t("hx.1")},
               lengths);
      return Tensors{output, state.h, state.c};
    });
  } else if (type == "GRU") {
    GRU gru(a.at("input_size"), a.at("hidden_size"), recurrent());
    check(gru, [&] {
      const auto [output, state] = gru(r.t("input"), r.t("hx"), lengths);
      return Tensors{output, state};
    });
  } else if (type == "MultiheadAttention") {
    MultiheadAttention attention(a.at("embed_dim"), a.at("num_heads"),
                                 {a.at("dropout"), a.at("bias"), a.at("batch_first")});
    check(attention, [&] {
      const auto [output, scores] = attention(r.t("query"), r.t("key"), r.t("value"),
                                              {r.t("key_padding_mask"), r["need_weights"],
                                               r.t("attn_mask"), r["average_attn_weights"]});
      return scores.defined() ? Tensors{output, scores} : Tensors{output};
    });
  } else if (type == "TransformerEncoderLayer") {
    TransformerEncoderLayer layer(a.at("d_model"), a.at("nhead"), transformer());
    check(layer, [&] {
      return Tensors{layer(r.t("src"), {r.t("src_mask"), r.t("src_key_padding_mask")})};
    });
  } else if (type == "TransformerDecoderLayer") {
    TransformerDecoderLayer layer(a.at("d_model"), a.at("nhead"), transformer());
    check(layer, [&] {
      return Tensors{layer(r.t("tgt"), r.t("memory"),
                           {r.t("tgt_mask"), r.t("memory_mask"), r.t("tgt_key_padding_mask"),
                            r.t("memory_key_padding_mask")})};
    });
  } else {
    throw Mismatch("no such module: " + type);
  }
}

}  // namespace

void run_module_case(const json& test, const std::filesystem::path& folder, Variant variant) {
  const StateDict weights = load(folder / test.at("state_dict").get<std::string>());
  for (const json& call : test.at("runs")) run_once(test.at("module"), weights, call, variant);
}

}  // namespace conformance
