// Older opsets have no layer norm and no GELU, and none has a product with a bias for more than two
// axes. Exporters spell these out, and attention too. Each has a kernel that is several times as
// fast, and that of attention stores no weights.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "import/operator.h"

namespace reel::detail::onnx {
namespace {

/// Finds the nodes behind a value.
class Matcher {
 public:
  explicit Matcher(Network& network)
      : network_(network), producers_(network.slot_count), readers_(network.slot_count) {
    for (const size_t slot : network.main.outputs) ++readers_[slot];
    each_operation(network.main, [&](const Operation& operation) {
      for (const size_t slot : operation.outputs) producers_[slot] = &operation;
      for (const size_t slot : operation.inputs) ++readers_[slot];
    });
    producers_[no_slot] = nullptr;
  }

  /// Input k of the node that gives `slot`, if that is of this type.
  [[nodiscard]] size_t input(size_t slot, const char* type, size_t k = 0) const {
    const Operation* from = producers_[slot];
    return from && from->is(type) && k < from->inputs.size() ? from->inputs[k] : no_slot;
  }

  [[nodiscard]] std::optional<double> number(size_t slot) const {
    const StoredValue* stored = network_.stored_in(slot);
    if (!stored || stored->role != StoredValue::Role::constant || !stored->input.empty()) return {};
    const Tensor& value = stored->tensor.value;
    if (!value.is_scalar() || !is_floating(value.dtype())) return {};
    return value.item();
  }

  /// x, where `slot` is x combined with about that number.
  [[nodiscard]] size_t beside(size_t slot, const char* type, double wanted) const {
    const bool commutes = place_among("Add Mul", type).has_value();
    for (size_t k = commutes ? 0 : 1; k < 2; ++k) {
      if (std::abs(number(input(slot, type, k)).value_or(0) / wanted - 1) < 2e-7)
        return input(slot, type, 1 - k);
    }
    return no_slot;
  }

  /// x, where `slot` is its mean over the last axis, which is kept.
  [[nodiscard]] size_t row_mean(size_t slot) const {
    const size_t x = input(slot, "ReduceMean");
    if (x == no_slot) return no_slot;
    const AttributeProto *axes = find_attribute(producers_[slot]->attributes, "axes"),
                         *keeps = find_attribute(producers_[slot]->attributes, "keepdims");
    const bool fits =
        axes && axes->integers == Integers{-1} && (!keeps || keeps->integers == Integers{1});
    return fits ? x : no_slot;
  }

  /// x, where `slot` is its softmax over the last axis.
  [[nodiscard]] size_t row_softmax(size_t slot) const {
    const size_t x = input(slot, "Softmax");
    if (x == no_slot) return no_slot;
    const AttributeProto* axis = find_attribute(producers_[slot]->attributes, "axis");
    return (axis ? axis->integers == Integers{-1} : producers_[slot]->opset >= 13) ? x : no_slot;
  }

  [[nodiscard]] bool is_stored_vector(size_t slot) const {
    const StoredValue* stored = network_.stored_in(slot);
    return stored &&
           (stored->variable ? stored->variable->value() : stored->tensor.value).ndim() == 1;
  }
  [[nodiscard]] bool has_one_reader(size_t slot) const { return readers_[slot] == 1; }

 private:
  const Network& network_;
  std::vector<const Operation*> producers_;
  std::vector<int> readers_;
};

bool become(Operation& operation, const char* type, Slots inputs, AttributeList attributes = {}) {
  operation.op = find_operator(type);
  operation.inputs = std::move(inputs);
  operation.attributes = std::move(attributes);
  return true;
}

/// (x - mean(x)) / sqrt(mean((x - mean(x))^2) + eps) * gain + bias
bool fuse_layer_norm(const Matcher& match, Operation& sum, size_t scaled, size_t bias) {
  const size_t normalized = match.input(scaled, "Mul"), gain = match.input(scaled, "Mul", 1);
  const size_t centred = match.input(normalized, "Div"), x = match.input(centred, "Sub");
  const size_t shifted = match.input(match.input(normalized, "Div", 1), "Sqrt");
  const std::optional<double> eps = match.number(match.input(shifted, "Add", 1));
  if (x == no_slot || !eps || !match.is_stored_vector(gain) || !match.is_stored_vector(bias) ||
      match.row_mean(match.input(centred, "Sub", 1)) != x ||
      match.beside(match.row_mean(match.input(shifted, "Add")), "Pow", 2) != centred)
    return false;
  return become(sum, "LayerNormalization", {x, gain, bias}, {{"epsilon", *eps}});
}

/// x * (erf(x / sqrt(2)) + 1) * 0.5
bool fuse_gelu(const Matcher& match, Operation& product) {
  const size_t doubled = match.beside(product.outputs[0], "Mul", 0.5);
  const size_t x = match.input(doubled, "Mul");
  const size_t error_function = match.beside(match.input(doubled, "Mul", 1), "Add", 1);
  return x != no_slot &&
         match.beside(match.input(error_function, "Erf"), "Div", std::numbers::sqrt2) == x &&
         become(product, "Gelu", {x});
}

bool fuse_bias(const Matcher& match, Operation& sum, size_t product, size_t bias) {
  const size_t weight = match.input(product, "MatMul", 1);
  return weight != no_slot && match.has_one_reader(product) && match.is_stored_vector(bias) &&
         become(sum, "reel.MatMulAdd", {match.input(product, "MatMul"), weight, bias});
}

/// softmax(q k * scale + mask) v. PyTorch puts zeros in place of the NaN of a row that is all
/// hidden.
bool fuse_attention(const Matcher& match, Operation& product) {
  const size_t weights = product.inputs[0];
  const size_t uncleared = match.input(weights, "Where", 2);
  const bool clears_nan = uncleared != no_slot &&
                          match.input(match.input(weights, "Where"), "IsNaN") == uncleared &&
                          match.number(match.input(weights, "Where", 1)) == 0.0;
  if (!match.has_one_reader(weights)) return false;
  size_t scores = match.row_softmax(clears_nan ? uncleared : weights);
  const size_t mask = match.input(scores, "Add", 1);
  if (mask != no_slot) scores = match.input(scores, "Add");
  double scale = 1;
  if (const auto factor = match.number(match.input(scores, "Mul", 1))) {
    scale = *factor;
    scores = match.input(scores, "Mul");
  } else if (const auto divisor = match.number(match.input(scores, "Div", 1))) {
    scale = 1 / *divisor;
    scores = match.input(scores, "Div");
  }
  const size_t keys = match.input(scores, "MatMul", 1);
  return keys != no_slot && scale > 0 && std::isfinite(scale) &&
         become(product, "reel.Attention",
                {match.input(scores, "MatMul"), keys, product.inputs[1], mask},
                {{"scale", scale}, {"clears_nan", clears_nan ? 1 : 0}});
}

/// Drops the nodes that no output needs, and notes where each value is last read. Gives the slots
/// that are read.
std::vector<bool> prune(Network& network) {
  std::vector<bool> is_read(network.slot_count);
  for (const size_t slot : network.main.outputs) is_read[slot] = true;
  std::vector<Operation> kept;
  for (Operation& operation : network.main.operations | std::views::reverse) {
    if (std::ranges::none_of(operation.outputs,
                             [&](size_t slot) { return slot != no_slot && is_read[slot]; }))
      continue;
    operation.last_uses.clear();
    const auto read = [&](const Slots& slots) {
      for (const size_t slot : slots) {
        if (!is_read[slot]) operation.last_uses.push_back(slot);
        is_read[slot] = true;
      }
    };
    const auto read_by = [&](const Operation& reader) {
      read(reader.inputs);
      for (const Subgraph& inner : reader.subgraphs) read(inner.outputs);
    };
    read_by(operation);
    for (Subgraph& inner : operation.subgraphs) each_operation(inner, read_by);
    kept.push_back(std::move(operation));
  }
  std::ranges::reverse(kept);
  network.main.operations = std::move(kept);
  return is_read;
}

}  // namespace

void fuse(Network& network) {
  network.unfused = network.main;
  const Matcher match(network);
  // This goes first, or the sum with a mask or a bias would take one of its products away.
  each_operation(network.main, [&](Operation& operation) {
    if (operation.is("MatMul") && operation.inputs.size() == 2) fuse_attention(match, operation);
  });
  each_operation(network.main, [&](Operation& operation) {
    if (operation.inputs.size() != 2 || operation.outputs.size() != 1) return;
    const size_t a = operation.inputs[0], b = operation.inputs[1];
    if (operation.is("Mul")) fuse_gelu(match, operation);
    if (operation.is("Add") && !fuse_layer_norm(match, operation, a, b) &&
        !fuse_bias(match, operation, a, b))
      fuse_bias(match, operation, b, a);
  });
  prune(network);
}

Network cut_at(Network network, const std::string& value) {
  network.main = std::move(network.unfused);
  network.main.outputs = {network.named_slots.at(value)};
  network.output_names = {value};
  const std::vector<bool> is_read = prune(network);
  std::erase_if(network.named_slots, [&](const auto& each) { return !is_read[each.second]; });
  std::erase_if(network.stored, [&](const auto& each) { return !is_read[each.first]; });
  std::erase_if(network.optional_inputs, [&](const auto& input) {
    return std::ranges::none_of(network.stored,
                                [&](const auto& each) { return each.second.input == input.first; });
  });
  const auto is_gone = [&](const std::string& name) { return !network.named_slots.contains(name); };
  std::erase_if(network.main.inputs, [&](size_t slot) { return !is_read[slot]; });
  std::erase_if(network.inputs, [&](const ValueInfoProto& each) { return is_gone(each.name); });
  std::erase_if(network.input_names, is_gone);
  fuse(network);
  return network;
}

}  // namespace reel::detail::onnx
