// LSTM and GRU. An input is [L, N, features], [N, L, features] with `batch_first`, or [L, features]
// with no batch. A state is [layers * directions, N, hidden], or the same without N.
#pragma once

#include <reel/detail/flat_call.h>
#include <reel/detail/visibility.h>
#include <reel/nn/module.h>

#include <optional>
#include <vector>

REEL_API_BEGIN

namespace reel::nn {

/// The shape of a recurrent network.
struct RecurrentOptions {
  int num_layers = 1;          ///< stacked on each other
  bool bias = true;            ///< biases beside the weights
  bool batch_first = false;    ///< for the input and the output, never for the state
  double dropout = 0;          ///< between layers, in training mode
  bool bidirectional = false;  ///< a second set of layers runs backwards
};

}  // namespace reel::nn

namespace reel::detail {

/// The stacking and the directions, which both cells have in common.
class Recurrent : public nn::Module {
 protected:
  Recurrent(const char* name, int64_t gates, int64_t input, int64_t hidden,
            const nn::RecurrentOptions& options);
  /// The output, then the last state. That has two parts for an LSTM, and one for a GRU.
  [[nodiscard]] Tensors run(const Tensor& input, Tensors state, const Tensor& lengths) const;

 private:
  struct Weights {
    Variable input, hidden;
    std::optional<Variable> input_bias, hidden_bias;
  };

  const char* name_;
  int64_t input_, hidden_;
  nn::RecurrentOptions options_;
  std::vector<Weights> weights_;  // by layer, then direction
};

}  // namespace reel::detail

namespace reel::nn {

/// What an LSTM carries from step to step. Undefined parts stand for zeros.
struct LSTMState {
  Tensor h = {};  ///< the hidden state
  Tensor c = {};  ///< the cell state
};
/// What an LSTM returns.
struct LSTMOutput {
  Tensor output;    ///< the last layer's h at each step, both directions side by side
  LSTMState state;  ///< after the last step
};
/// Long short-term memory, with gates in the order input, forget, cell, output.
class LSTM : public detail::Recurrent {
 public:
  /// With parameters uniform within 1 / sqrt(hidden_size).
  LSTM(Count input_size, Count hidden_size, const RecurrentOptions& options = {});
  /// Runs over a sequence. `lengths`, from 1 to L, are for sequences of unequal length, as
  /// PyTorch's packed ones. Inputs past a length do not count, outputs there are 0, and the state
  /// is that at the length.
  LSTMOutput operator()(const Tensor& input, const LSTMState& state = {},
                        const Tensor& lengths = {}) const;
};

/// What a GRU returns.
struct GRUOutput {
  Tensor output;  ///< the last layer's state at each step, both directions side by side
  Tensor state;   ///< after the last step
};
/// Gated recurrent units, with gates in the order reset, update, new.
class GRU : public detail::Recurrent {
 public:
  /// With parameters uniform within 1 / sqrt(hidden_size).
  GRU(Count input_size, Count hidden_size, const RecurrentOptions& options = {});
  /// Runs over a sequence. An undefined state stands for zeros, and `lengths` are as for an LSTM.
  GRUOutput operator()(const Tensor& input, const Tensor& state = {},
                       const Tensor& lengths = {}) const;
};

}  // namespace reel::nn

REEL_API_END
