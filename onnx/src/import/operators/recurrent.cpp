// LSTM, GRU and RNN. The inputs are X, W, R, B, the lengths, the first state and the peepholes.
#include "import/operator.h"

namespace reel::detail::onnx {
namespace {

/// One direction of a layer.
class Direction {
 public:
  /// `defaults` names the activations that one direction has unless the node names others.
  Direction(const Invocation& node, int64_t index, const Names& defaults)
      : node(node), recurrent(node[2][index]), size(recurrent.size(-1)), index_(index) {
    if (node.has(3)) biases = chunk(node[3][index], 2);
    biases.resize(2);
    const AttributeProto* given = node.attribute("activations");
    const size_t first = static_cast<size_t>(index) * defaults.size();
    if (given && given->texts.size() < first + defaults.size()) refuse("has too few activations");
    for (size_t k = 0; k < defaults.size(); ++k) {
      const std::string& name = given ? given->texts[first + k] : defaults[k];
      const std::optional<size_t> place = place_among("Sigmoid Tanh Relu", name);
      if (!place) refuse("an activation must be Sigmoid, Tanh or Relu, got \"", name, "\"");
      activations_.push_back(*place);
    }
  }

  [[nodiscard]] Tensor activated(size_t k, const Tensor& x) const {
    return activations_[k] == 0 ? sigmoid(x) : activations_[k] == 1 ? tanh(x) : nn::relu(x);
  }
  /// The same for the sum of a gate, which the node may clip.
  [[nodiscard]] Tensor gate(size_t k, const Tensor& sum) const {
    const double limit = node.real("clip", 0);
    return activated(k, limit > 0 ? clamp(sum, -limit, limit) : sum);
  }
  /// What the state adds to `count` gates from the `first`.
  [[nodiscard]] Tensor from_state(const Tensor& h, int64_t first, int64_t count) const {
    const auto part = [&](const Tensor& all) {
      return all.defined() ? narrow(all, 0, first * size, count * size) : all;
    };
    return nn::linear(h, part(recurrent), part(biases[1]));
  }
  [[nodiscard]] Tensor part(const Tensor& sums, int64_t k) const {
    return narrow(sums, -1, k * size, size);
  }
  [[nodiscard]] Tensor peeping(const Tensor& sum, int64_t k, const Tensor& c) const {
    return node.has(7) ? sum + part(node[7][index_], k) * c : sum;
  }

  const Invocation& node;
  Tensor recurrent;
  int64_t size;
  Tensors biases;  // of the input and of the state

 private:
  int64_t index_;
  std::vector<size_t> activations_;
};

/// From what the input adds to the gates, and the state, to the next state.
using Transition = Tensors (*)(const Direction& d, const Tensor& from_input, const Tensors& state);

/// The gates are in the order input, output, forget, cell.
Tensors lstm_step(const Direction& d, const Tensor& from_input, const Tensors& state) {
  const Tensor sums = from_input + d.from_state(state[0], 0, 4);
  const Tensor input = d.gate(0, d.peeping(d.part(sums, 0), 0, state[1]));
  const Tensor forget =
      d.node.flag("input_forget") ? 1 - input : d.gate(0, d.peeping(d.part(sums, 2), 2, state[1]));
  const Tensor c = forget * state[1] + input * d.gate(1, d.part(sums, 3));
  return {d.gate(0, d.peeping(d.part(sums, 1), 1, c)) * d.activated(2, c), c};
}

/// The gates are in the order update, reset, new. By default, and unlike in PyTorch, the reset
/// comes before the product.
Tensors gru_step(const Direction& d, const Tensor& from_input, const Tensors& state) {
  const Tensor& h = state[0];
  const bool resets_last = d.node.flag("linear_before_reset");
  const Tensor from_state = d.from_state(h, 0, resets_last ? 3 : 2);
  const auto gate = [&](int64_t k) {
    return d.gate(0, d.part(from_input, k) + d.part(from_state, k));
  };
  const Tensor recalled =
      resets_last ? gate(1) * d.part(from_state, 2) : d.from_state(gate(1) * h, 2, 1);
  const Tensor fresh = d.gate(1, d.part(from_input, 2) + recalled);
  return {fresh + gate(0) * (h - fresh)};
}

Tensors rnn_step(const Direction& d, const Tensor& from_input, const Tensors& state) {
  return {d.gate(0, from_input + d.from_state(state[0], 0, 1))};
}

Results recur(const Invocation& node, Transition transition, const Names& activations,
              size_t state_parts) {
  const bool is_batch_first = node.flag("layout");
  const auto steps_first = [&](const Tensor& x) { return is_batch_first ? transpose(x, 0, 1) : x; };
  require_rank("a recurrence", "the input", node[0], 3, 3);
  Tensor x = steps_first(node[0]), within;
  const int64_t length = x.size(0);
  if (node.has(4)) {
    within = along(arange(length, i64, x.device()), 0, 3) < along(node[4], 1, 3);
    x = where(within, x, 0);
  }
  const size_t course = node.choice("direction", "forward reverse bidirectional");
  std::vector<Tensors> parts(1 + state_parts);  // of each result, by direction
  for (int64_t index = 0; index < (course == 2 ? 2 : 1); ++index) {
    const Direction direction(node, index, activations);
    const Tensor from_input = nn::linear(x, node[1][index], direction.biases[0]);
    Tensors state, outputs(static_cast<size_t>(length));
    for (size_t k = 0; k < state_parts; ++k) {
      state.push_back(node.has(5 + k) ? steps_first(node[5 + k])[index]
                                      : zeros({x.size(1), direction.size}, x.dtype(), x.device()));
    }
    for (int64_t step = 0; step < length; ++step) {
      const int64_t t = course == 1 || index == 1 ? length - 1 - step : step;
      const Tensors next = transition(direction, from_input[t], state);
      for (size_t k = 0; k < state_parts; ++k)
        state[k] = within.defined() ? where(within[t], next[k], state[k]) : next[k];
      outputs[t] = state[0];
    }
    parts[0].push_back(within.defined() ? where(within, stack(outputs), 0) : stack(outputs));
    for (size_t k = 0; k < state_parts; ++k) parts[1 + k].push_back(state[k]);
  }
  Tensors results{is_batch_first ? permute(stack(parts[0], 1), {2, 0, 1, 3}) : stack(parts[0], 1)};
  for (size_t k = 0; k < state_parts; ++k) results.push_back(steps_first(stack(parts[1 + k])));
  return results;
}

#define REEL_RECURRENCE " activations clip direction hidden_size layout"
constexpr uint8_t lengths = 0b10000;

constexpr Operator recurrent_rows[] = {
    {"LSTM input_forget" REEL_RECURRENCE,
     REEL_OF_NODE(recur(node, lstm_step, {"Sigmoid", "Tanh", "Tanh"}, 2)), lengths},
    {"GRU linear_before_reset" REEL_RECURRENCE,
     REEL_OF_NODE(recur(node, gru_step, {"Sigmoid", "Tanh"}, 1)), lengths},
    {"RNN" REEL_RECURRENCE, REEL_OF_NODE(recur(node, rnn_step, {"Tanh"}, 1)), lengths},
};

}  // namespace

Operators recurrent_operators() { return recurrent_rows; }

}  // namespace reel::detail::onnx
