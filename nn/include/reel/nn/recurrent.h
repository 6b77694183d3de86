// LSTM and GRU. An input is [L, N, features], [N, L, features] with `batch_first`, or [L, features]
// with no batch. A state is [layers * directions, N, hidden], or the same without N.
#pragma once

#include <reel/detail/flat_call.h>
#include <reel/nn/module.h>

#include <optional>
#include <vector>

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
  /// From both halves of the gates' sums and the state, to the next state, whose first part is h.
  using Transition = Tensors (*)(const Tensor& from_input, const Tensor& from_hidden,
                                 const Tensors& state);

  Recurrent(const char* name, int64_t gates, int64_t input, int64_t hidden,
            const nn::RecurrentOptions& options);
  /// The output, then the last state.
  [[nodiscard]] Tensors run(Transition transition, const Tensor& input, Tensors state,
                            const Tensor& lengths) const;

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
  LSTM(int64_t input_size, int64_t hidden_size, const RecurrentOptions& options = {});
  /// The same from floats, which must be whole numbers.
  template <class A, detail::AnyFloat<A> B>
  LSTM(A input_size, B hidden_size, const RecurrentOptions& options = {})
      : LSTM(detail::whole_number("LSTM", "input_size", input_size),
             detail::whole_number("LSTM", "hidden_size", hidden_size), options) {}
  /// Runs over a sequence.
  LSTMOutput operator()(const Tensor& input, const LSTMState& state = {}) const;
  /// For sequences of unequal length, from 1 to L, as PyTorch's packed ones. Inputs past a length
  /// do not count, outputs there are 0, and the state is that at the length.
  LSTMOutput operator()(const Tensor& input, const LSTMState& state, const Tensor& lengths) const;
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
  GRU(int64_t input_size, int64_t hidden_size, const RecurrentOptions& options = {});
  /// The same from floats, which must be whole numbers.
  template <class A, detail::AnyFloat<A> B>
  GRU(A input_size, B hidden_size, const RecurrentOptions& options = {})
      : GRU(detail::whole_number("GRU", "input_size", input_size),
            detail::whole_number("GRU", "hidden_size", hidden_size), options) {}
  /// Runs over a sequence. An undefined state stands for zeros.
  GRUOutput operator()(const Tensor& input, const Tensor& state = {}) const;
  /// For sequences of unequal length, as with LSTM.
  GRUOutput operator()(const Tensor& input, const Tensor& state, const Tensor& lengths) const;
};

}  // namespace reel::nn

// So that `compile`, `vmap` and `checkpoint` take them as results.
template <>
inline constexpr bool reel::detail::is_result<reel::nn::LSTMState> = true;
template <>
inline constexpr bool reel::detail::is_result<reel::nn::LSTMOutput> = true;
template <>
inline constexpr bool reel::detail::is_result<reel::nn::GRUOutput> = true;
