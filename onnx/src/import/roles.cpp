// Which initializers are weights. ONNX does not say, and exporters store bounds, masks and buffers
// in the same way. So this goes by the exporter's notes where there are any, and else by use.
#include "import/operator.h"

namespace reel::detail::onnx {
namespace {

using Role = StoredValue::Role;

/// How the graph uses a value.
struct Uses {
  bool takes_gradient = false;
  bool is_weight = false;        // of a layer, such as a product or a norm
  bool is_bias = false;          // it is added to a product
  bool is_standardizing = true;  // it is only subtracted, or divided by
  int as_statistic = 0;          // so many batch norms take it as their running mean or variance
};

constexpr const char* layers =
    "Conv ConvTranspose Gemm MatMul Einsum Gather PRelu LSTM GRU RNN BatchNormalization "
    "GroupNormalization InstanceNormalization LayerNormalization RMSNormalization "
    "ai.onnx.ml.LinearRegressor ai.onnx.ml.LinearClassifier";

bool is_statistic(const Operation& operation, size_t k) {
  return operation.is("BatchNormalization") && (k == 3 || k == 4);
}

std::vector<Uses> uses_in(Network& network) {
  std::vector<Uses> uses(network.slot_count);
  std::vector<bool> is_product(network.slot_count);
  each_operation(network.main, [&](const Operation& operation) {
    for (const size_t slot : operation.outputs) is_product[slot] = operation.is("MatMul");
  });
  for (const size_t slot : network.main.outputs) uses[slot].takes_gradient = true;
  each_operation(network.main, [&](const Operation& operation) {
    bool is_reached = false;
    for (const size_t slot : operation.outputs)
      is_reached = is_reached || (slot != no_slot && uses[slot].takes_gradient);
    for (const Subgraph& inner : operation.subgraphs) {
      for (const size_t slot : inner.outputs) uses[slot].takes_gradient |= is_reached;
    }
    for (size_t k = 0; k < operation.inputs.size(); ++k) {
      Uses& use = uses[operation.inputs[k]];
      if (is_statistic(operation, k)) ++use.as_statistic;
      if (!is_reached || (operation.op->fixed_inputs >> std::min<size_t>(k, 7) & 1)) continue;
      use.takes_gradient = true;
      use.is_weight |= place_among(layers, name_of(*operation.op)).has_value();
      use.is_bias |= operation.is("Add") &&
                     (is_product[operation.inputs[0]] || is_product[operation.inputs.back()]);
      use.is_standardizing &= k == 1 && (operation.is("Sub") || operation.is("Div"));
    }
  });
  return uses;
}

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

/// What reel, or PyTorch's dynamo exporter, has written down about the initializers.
class ExporterNotes {
 public:
  explicit ExporterNotes(const ModelProto& model) : is_reel_(model.producer == "reel") {
    const std::string signature =
        note(model.graph.notes, "pkg.torch.export.ExportedProgram.graph_signature");
    for (const auto& [kind, role] : {std::pair("PARAMETER", Role::parameter),
                                     {"BUFFER", Role::buffer},
                                     {"CONSTANT_TENSOR", Role::constant}}) {
      const std::string start = join(": ", kind, " target='");
      for (size_t at = 0; (at = signature.find(start, at)) != std::string::npos;) {
        at += start.size();
        roles_[signature.substr(at, signature.find('\'', at) - at)] = role;
      }
    }
    for (const ValueInfoProto& info : model.graph.others) {
      const std::string sources = note(info.notes, "pkg.onnxscript.optimizer.folded_from");
      if (!sources.empty() && !signature.empty()) roles_.emplace(info.name, role_of_fold(sources));
    }
    names_are_the_users = model.producer == "pytorch" && signature.empty();
  }

  [[nodiscard]] std::optional<Role> role_of(const TensorProto& tensor) const {
    if (is_reel_ && !tensor.doc.empty())
      return tensor.doc == "buffer" ? Role::buffer : Role::parameter;
    const auto found = roles_.find(tensor.name);
    return found == roles_.end() ? std::nullopt : std::optional(found->second);
  }

  /// As with the TorchScript exporter, which marks the names that it makes up.
  bool names_are_the_users;

 private:
  static std::string note(const Metadata& notes, const char* key) {
    const auto found = notes.find(key);
    return found == notes.end() ? "" : found->second;
  }

  /// The sources are a list in Python's form: ['a', 'b'].
  [[nodiscard]] Role role_of_fold(const std::string& sources) const {
    Role role = Role::constant;
    for (size_t at = 0, end = 0; (at = sources.find('\'', at)) != std::string::npos; at = end + 1) {
      end = sources.find('\'', at + 1);
      if (end == std::string::npos) break;
      const auto found = roles_.find(sources.substr(at + 1, end - at - 1));
      if (found != roles_.end()) role = std::max(role, found->second);
    }
    return role;
  }

  bool is_reel_;
  std::map<std::string, Role> roles_;
};

Role role_by_use(const TensorProto& tensor, const Uses& use, bool names_are_the_users) {
  const std::string& name = tensor.name;
  if (!use.takes_gradient) return Role::constant;
  if (use.is_weight) return Role::parameter;
  if (!all(abs(tensor.value) < 1e4)) return Role::constant;  // a mask
  if (use.is_standardizing && (contains(name, "mean") || contains(name, "std")))
    return Role::buffer;
  if (tensor.value.numel() > 1 || (use.is_bias && !tensor.value.is_scalar()))
    return Role::parameter;
  // One number is a scale or an epsilon, unless somebody has named it.
  const bool is_made_up = name.find_first_of(":/") != std::string::npos ||
                          name.find_first_not_of("0123456789") == std::string::npos;
  return (names_are_the_users && !is_made_up) || name.ends_with("weight") || name.ends_with("bias")
             ? Role::parameter
             : Role::constant;
}

/// Exporters store equal tensors once, but each running statistic must move alone.
void separate_statistics(Network& network) {
  std::vector<Uses> uses = uses_in(network);
  each_operation(network.main, [&](Operation& operation) {
    for (size_t k = 0; k < operation.inputs.size(); ++k) {
      const StoredValue* stored = network.stored_in(operation.inputs[k]);
      if (!is_statistic(operation, k) || !stored) continue;
      Uses& use = uses[stored->slot];
      if (!use.takes_gradient && use.as_statistic == 1) continue;
      --use.as_statistic;
      const std::string name = join(operation.name, k == 3 ? ".running_mean" : ".running_var");
      network.store(operation.inputs[k] = network.add_slot(), {name, stored->tensor.value}, true,
                    stored->input);
    }
  });
}

}  // namespace

void assign_roles(Network& network, const ModelProto& model) {
  separate_statistics(network);
  const std::vector<Uses> uses = uses_in(network);
  const ExporterNotes notes(model);
  for (auto& [slot, stored] : network.stored) {
    const TensorProto& tensor = stored.tensor;
    if (!is_floating(tensor.value.dtype()) || tensor.value.empty()) continue;
    if (uses[slot].as_statistic > 0) {
      stored.role = Role::buffer;
    } else if (stored.is_initializer) {
      const std::optional<Role> noted = notes.role_of(tensor);
      // A value that no gradient reaches may be read on the host, which a constant allows for.
      stored.role = noted && uses[slot].takes_gradient
                        ? *noted
                        : role_by_use(tensor, uses[slot], notes.names_are_the_users);
    }
  }
}

}  // namespace reel::detail::onnx
