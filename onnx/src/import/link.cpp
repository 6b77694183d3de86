// From messages to a network.
#include <algorithm>

#include "import/operator.h"

namespace reel::detail::onnx {
namespace {

constexpr int64_t newest_opset = 29;
/// Of nodes, their inputs and their attributes' elements, since calls of functions multiply them.
constexpr size_t most_parts = size_t{1} << 23;

/// The names that a graph or a function can see.
struct Scope {
  const Scope* outer;
  const AttributeList* arguments;  // the attributes of the function's caller, then its defaults
  int64_t opset;
  int depth;
  std::map<std::string, size_t> slots = {};

  [[nodiscard]] size_t find(const std::string& name) const {
    if (name.empty()) return no_slot;
    for (const Scope* scope = this; scope; scope = scope->outer) {
      if (const auto found = scope->slots.find(name); found != scope->slots.end())
        return found->second;
    }
    refuse("\"", name, "\" is used before anything gives it");
  }

  size_t define(const std::string& name, size_t slot) {
    if (name.empty()) return no_slot;
    if (!slots.emplace(name, slot).second) refuse("\"", name, "\" is given twice");
    return slot;
  }
};

std::string full_name(const NodeProto& node) {
  return node.domain.empty() || node.domain == "ai.onnx" ? node.op
                                                         : join(node.domain, ".", node.op);
}

class Linker {
 public:
  explicit Linker(const ModelProto& model) : unsupported_(model.unsupported) {
    for (const FunctionProto& each : model.functions)
      functions_[join(full_name(each.signature), ":", each.signature.overload)] = &each;
    const AttributeList none;
    const Scope top{nullptr, &none, model.opset, 0};
    try {
      network.main = link_graph(model.graph, top, &network.inputs);
    } catch (const Error&) {
      if (unsupported_.empty()) throw;  // or else a value that was left out may be the cause
    }
    for (const ValueInfoProto& each : network.inputs) network.input_names.push_back(each.name);
    for (const ValueInfoProto& each : model.graph.outputs)
      network.output_names.push_back(each.name);
    for (const ValueInfoProto& each : network.inputs) {
      if (each.type == 0) {
        unsupported_.insert("inputs that are no tensors");
      } else if (!dtype_of_code(each.type)) {
        unsupported_.insert(name_of_code(each.type));
      }
    }
    const auto is_sequence = [](const ValueInfoProto& each) { return each.holds_tensors; };
    if (std::ranges::any_of(model.graph.outputs, is_sequence))
      unsupported_.insert("outputs that are sequences");
    std::string list;
    for (const std::string& each : unsupported_) list += join(list.empty() ? "" : ", ", each);
    if (!list.empty()) refuse("it needs what reel does not support: ", list);
    if (network.output_names.empty()) refuse("its graph has no outputs");
  }

  Network network;

 private:
  Subgraph link_graph(const GraphProto& graph, const Scope& outer,
                      std::vector<ValueInfoProto>* inputs = nullptr) {
    Scope scope{&outer, outer.arguments, outer.opset, outer.depth + 1};
    Subgraph linked;
    spend(graph.initializers.size() + graph.inputs.size() + graph.outputs.size());
    for (const TensorProto& each : graph.initializers) {
      spend((each.name.size() + each.doc.size()) / 32);
      if (each.name.empty()) refuse("an initializer has no name");
      network.store(scope.define(each.name, typed_slot(each.element_type)), each, true);
    }
    for (const ValueInfoProto& each : graph.inputs) {
      if (each.name.empty()) refuse("an input has no name");
      const auto known = scope.slots.find(each.name);
      if (known != scope.slots.end() && network.stored_in(known->second)) {
        if (inputs && dtype_of_code(each.type)) {
          network.stored.at(known->second).input = each.name;
          network.optional_inputs[each.name] = each;
        }
        continue;
      }
      linked.inputs.push_back(scope.define(each.name, typed_slot(each.type)));
      if (inputs) inputs->push_back(each);
    }
    for (const NodeProto& node : graph.nodes) link_node(node, scope, linked);
    for (const ValueInfoProto& each : graph.outputs) {
      linked.outputs.push_back(scope.find(each.name));
      if (linked.outputs.back() == no_slot) refuse("an output has no name");
    }
    for (const ValueInfoProto& each : graph.outputs) {
      spend(each.shape ? each.shape->size() : 0);
      if (inputs) continue;
      ValueInfoProto& declared =
          linked.declared_outputs.emplace_back(ValueInfoProto{"", each.type});
      if (!each.shape) continue;
      declared.shape.emplace();
      for (const Dimension& size : *each.shape) declared.shape->push_back({size.size});
    }
    if (inputs) network.named_slots = std::move(scope.slots);
    return linked;
  }

  void link_node(const NodeProto& node, Scope& scope, Subgraph& graph) {
    if (scope.depth > deepest_nesting)
      refuse("its graphs and functions nest over ", deepest_nesting, " deep");
    if (node.op.empty()) refuse("a node names no operator");
    const std::string type = full_name(node);
    Operation operation{find_operator(type), node.name, scope.opset, resolved(node, scope)};
    spend(8 + node.inputs.size() + node.outputs.size() + node.name.size() / 32);
    for (const std::string& name : node.outputs) spend(name.size() / 32);
    for (const std::string& name : node.inputs) operation.inputs.push_back(scope.find(name));
    if (operation.name.empty() && !node.outputs.empty()) operation.name = node.outputs[0];
    const auto function = functions_.find(join(type, ":", node.overload));
    if (!operation.op && function != functions_.end()) {
      const Slots results = inlined(*function->second, operation, scope, graph);
      if (node.outputs.size() > results.size()) refuse("a call of ", type, " has too many outputs");
      for (size_t k = 0; k < node.outputs.size(); ++k) scope.define(node.outputs[k], results[k]);
      return;
    }
    for (const AttributeProto& each : operation.attributes) {
      if (each.graph) operation.subgraphs.push_back(link_graph(*each.graph, scope));
    }
    if (node.outputs.size() == 1 && stands_for_stored(type, operation, node.outputs[0], scope))
      return;
    if (type == "ai.onnx.ml.LinearRegressor" || type == "ai.onnx.ml.LinearClassifier")
      store_coefficients(operation);
    for (size_t k = 0; k < node.outputs.size(); ++k) {
      const int64_t code = operation.op ? element_type_of(operation, types_, k) : 0;
      if (k == 0) operation.element_type = code;
      operation.outputs.push_back(scope.define(node.outputs[k], typed_slot(code)));
    }
    note_unsupported(type, operation);
    graph.operations.push_back(std::move(operation));
  }

  size_t typed_slot(int64_t element_type) {
    types_.push_back(element_type);
    return network.add_slot();
  }

  /// A linear model has its weights as attributes. As initializers they can be trained.
  void store_coefficients(Operation& operation) {
    operation.inputs.resize(1, no_slot);
    for (const char* name : {"coefficients", "intercepts"}) {
      const AttributeProto* given = find_attribute(operation.attributes, name);
      const size_t slot = given && !given->reals.empty() ? typed_slot(0) : no_slot;
      if (given)
        network.store(slot, {join(operation.name, ".", name), tensor(given->reals, f32)}, true);
      operation.inputs.push_back(slot);
      std::erase_if(operation.attributes, [&](const auto& each) { return each.name == name; });
    }
  }

  AttributeList resolved(const NodeProto& node, const Scope& scope) {
    AttributeList list;
    for (const AttributeProto& each : node.attributes) {
      const AttributeProto* given =
          each.reference.empty() ? &each : find_attribute(*scope.arguments, each.reference);
      spend(8 + (each.reference.empty() ? 0 : scope.arguments->size()));
      if (!given) continue;
      spend(given->integers.size() + given->reals.size() + each.name.size() / 8);
      for (const std::string& text : given->texts) spend(1 + text.size() / 8);
      list.emplace_back(*given).name = each.name;
    }
    return list;
  }

  Slots inlined(const FunctionProto& function, Operation& call, const Scope& caller,
                Subgraph& graph) {
    const NodeProto& signature = function.signature;
    Scope scope{nullptr, &call.attributes, function.opset > 0 ? function.opset : caller.opset,
                caller.depth + 1};
    for (const AttributeProto& each : resolved(signature, caller)) call.attributes.push_back(each);
    if (call.inputs.size() > signature.inputs.size())
      refuse("a call of ", signature.op, " has too many inputs");
    spend(signature.inputs.size() + signature.outputs.size());
    call.inputs.resize(signature.inputs.size(), no_slot);
    for (size_t k = 0; k < call.inputs.size(); ++k)
      scope.define(signature.inputs[k], call.inputs[k]);
    for (const NodeProto& node : function.nodes) link_node(node, scope, graph);
    Slots results;
    for (const std::string& name : signature.outputs) results.push_back(scope.find(name));
    return results;
  }

  /// A Constant, or an Identity of a stored value, needs no operation.
  bool stands_for_stored(const std::string& type, const Operation& operation,
                         const std::string& output, Scope& scope) {
    if (type == "Constant" && operation.attributes.size() == 1) {
      network.store(scope.define(output, typed_slot(operation.attributes[0].element_type)),
                    {output, constant_of(operation.attributes[0])}, false);
      return true;
    }
    const StoredValue* source = type == "Identity" && operation.inputs.size() == 1
                                    ? network.stored_in(operation.inputs[0])
                                    : nullptr;
    if (!source || !source->tensor.value.defined()) return false;
    // PyTorch stores equal initializers once, and names the others so. Equal matrices are tied
    // weights, but equal vectors are only the biases and gains of an untrained network.
    if (source->is_initializer && source->tensor.value.ndim() <= 1) {
      network.store(scope.define(output, typed_slot(types_[source->slot])),
                    {output, source->tensor.value}, true, source->input);
    } else {
      scope.define(output, source->slot);
    }
    return true;
  }

  Tensor constant_of(const AttributeProto& given) {
    const std::optional<size_t> form =
        place_among("value_int value_ints value_float value_floats value", given.name);
    if (!form) unsupported_.insert(join("Constant with ", given.name));
    if (form == 4 && !given.tensor.defined() && unsupported_.empty())
      refuse("a Constant has no tensor");
    if (!form || *form == 4) return given.tensor;
    const Tensor list = *form < 2 ? tensor(given.integers) : tensor(given.reals, f32);
    return *form % 2 == 0 ? reshape(list, {}) : list;
  }

  void note_unsupported(const std::string& type, const Operation& operation) {
    if (!operation.op) {
      unsupported_.insert(type);
      return;
    }
    if (!type.starts_with("ai.onnx.ml") && operation.opset == 0)
      refuse("it names no opset; it may be truncated");
    if (operation.opset > newest_opset || operation.opset < 0)
      unsupported_.insert(join("opset ", operation.opset));
    if (type == "Resize" && operation.opset < 11) unsupported_.insert("Resize before opset 11");
    if (type == "Scan" && operation.opset < 9) unsupported_.insert("Scan before opset 9");
    for (const AttributeProto& each : operation.attributes) {
      if (!place_among(operation.op->words, each.name))
        unsupported_.insert(join(type, " with ", each.name));
      if ((each.name == "to" || each.name == "output_dtype") && each.integers.size() == 1 &&
          each.integers[0] != 0 && !dtype_of_code(each.integers[0]))
        unsupported_.insert(name_of_code(each.integers[0]));
    }
  }

  void spend(size_t parts) {
    parts_ += parts;
    if (parts_ > most_parts) refuse("it is too large once its functions are inlined");
  }

  std::map<std::string, const FunctionProto*> functions_;
  std::set<std::string> unsupported_;
  std::vector<int64_t> types_{0};  // by slot, as the file has them
  size_t parts_ = 0;
};

}  // namespace

void each_operation(Subgraph& graph, const std::function<void(Operation&)>& f) {
  for (size_t k = graph.operations.size(); k-- > 0;) {
    f(graph.operations[k]);
    for (Subgraph& inner : graph.operations[k].subgraphs) each_operation(inner, f);
  }
}

void Network::store(size_t slot, TensorProto tensor, bool is_initializer, std::string input) {
  if (slot != no_slot)
    stored.emplace(slot, StoredValue{slot, std::move(tensor), is_initializer, std::move(input)});
}

const StoredValue* Network::stored_in(size_t slot) const {
  const auto found = stored.find(slot);
  return found == stored.end() ? nullptr : &found->second;
}

Network link(const ModelProto& model) { return std::move(Linker(model).network); }

}  // namespace reel::detail::onnx
