#include <reel/detail/thread_state.h>
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/internal/observer.h>
#include <reel/internal/recurrent_cells.h>
#include <reel/nn/functional.h>
#include <reel/nn/init.h>
#include <reel/nn/recurrent.h>
#include <reel/ops.h>

#include <cmath>

#include "probability.h"

namespace reel {
namespace detail {
namespace {

/// Bools that say which steps of x, [L, ..., features], lie within their sequences.
Tensor steps_within(const char* op, const Tensor& x, const Tensor& lengths) {
  const Tensor wide = as_indices(op, lengths);
  if (x.ndim() == 3 || wide.numel() != 1)
    require_shape(op, "the lengths", wide, sub_shape(x.shape(), 1, x.ndim() - 1));
  require_all_later({op, "each length must be from 1 to the number of steps"},
                    (wide >= 1) & (wide <= x.size(0)));
  const Tensor within =
      unsqueeze(arange(x.size(0), i64, x.device()), 1) < flatten(wide).to(x.device());
  return x.ndim() == 3 ? unsqueeze(within, 2) : within;
}

/// One direction of one layer.
struct Layer {
  Tensor input_weights, hidden_weights, input_bias, hidden_bias;  // the biases may be undefined
  bool backwards;
};

/// These two give h at each step, and replace `state` by the last one. `within` is undefined if all
/// sequences have the full length.
Tensor step_by_step(const Layer& layer, const Tensor& x, Tensors& state, const Tensor& within) {
  const auto transition = state.size() == 2 ? lstm_step : gru_step;
  const auto affine = [](const Tensor& rows, const Tensor& weights, const Tensor& bias) {
    return bias.defined() ? nn::linear(rows, weights, bias) : nn::linear(rows, weights);
  };
  const Tensor from_input = affine(x, layer.input_weights, layer.input_bias);
  const int64_t length = x.size(0);
  Tensors outputs(static_cast<size_t>(length));
  for (int64_t step = 0; step < length; ++step) {
    const int64_t t = layer.backwards ? length - 1 - step : step;
    Tensors next =
        transition(from_input[t], affine(state[0], layer.hidden_weights, layer.hidden_bias), state);
    for (size_t part = 0; part < state.size(); ++part)
      state[part] =
          within.defined() ? where(within[t], next[part], state[part]) : std::move(next[part]);
    outputs[t] = state[0];
  }
  return stack(outputs);
}

// The primitive runs forwards through all steps. So each sequence is turned around within its
// length where need be, and its last state is picked from among all.
Tensor fused(const Layer& layer, const Tensor& x, Tensors& state, const Tensor& within) {
  const bool is_lstm = state.size() == 2;
  const int64_t length = x.size(0), units = state[0].size(-1);
  const auto batched = [&](const Tensor& steps) {
    return x.ndim() == 3 ? steps : unsqueeze(steps, -2);
  };
  const Tensor last = within.defined() ? sum(batched(within), 0) - 1 : Tensor();  // [N, 1]
  const auto turned = [&](const Tensor& steps) {
    if (!layer.backwards) return steps;
    if (!within.defined()) return flip(steps, 0);
    const Tensor t = reshape(arange(length, i64, x.device()), {length, 1, 1});
    return pick("LSTM", steps, 0, expand(where(t <= last, last - t, t), steps.shape()));
  };

  const Tensor h = batched(state[0]);
  Tensor second = is_lstm ? batched(state[1]) : zeros_like(h), gates;
  if (!layer.input_bias.defined()) {
    gates = nn::linear(turned(batched(x)), layer.input_weights);
  } else {
    Tensor shared = layer.hidden_bias;
    if (!is_lstm) {  // whose reset gate scales the last third
      second = expand(narrow(shared, 0, 2 * units, units), h.shape());
      shared = pad(narrow(shared, 0, 0, 2 * units), {0, units});
    }
    gates = nn::linear(turned(batched(x)), layer.input_weights, layer.input_bias + shared);
  }
  const Tensor start = stack({h, second});
  const bool is_taped = modes.taping && (gates.requires_grad() || start.requires_grad() ||
                                         layer.hidden_weights.requires_grad());
  const Tensor states = apply_all(Prim::recurrent, RecurrentAttrs{is_lstm, is_taped}, gates,
                                  layer.hidden_weights, start)[0];
  for (size_t part = 0; part < state.size(); ++part) {
    const Tensor all = states[part];
    state[part] = reshape(
        within.defined() ? pick("LSTM", all, 0, expand(last, {1, all.size(1), units})) : all[-1],
        state[part].shape());
  }
  const Tensor outputs = turned(states[0]);
  return x.ndim() == 3 ? outputs : squeeze(outputs, 1);
}

/// Whether the primitive takes these operands, and there are steps enough to pay for its set-up.
bool suits_fusing(const Layer& layer, const Tensor& x, const Tensors& state) {
  const auto is_alike = [&](const Tensor& other) {
    return other.dtype() == x.dtype() && other.device() == x.device();
  };
  return x.size(0) >= 3 && !x.empty() && is_alike(layer.hidden_weights) &&
         is_alike(layer.input_weights) && std::ranges::all_of(state, is_alike) && !is_exporting();
}

}  // namespace

Recurrent::Recurrent(const char* name, int64_t gates, int64_t input, int64_t hidden,
                     const nn::RecurrentOptions& options)
    : Module(join(name, "(", input, ", ", hidden, ")")),
      name_(name),
      input_(input),
      hidden_(hidden),
      options_(options) {
  if (input < 1 || hidden < 1 || options.num_layers < 1) {
    fail(name, "needs positive sizes and layers, got ", input, ", ", hidden, " and ",
         options.num_layers);
  }
  require_probability(name, options.dropout);
  const double bound = 1 / std::sqrt(static_cast<double>(hidden));
  const int64_t directions = options.bidirectional ? 2 : 1, rows = count_of(name, {gates, hidden});
  for (int64_t k = 0; k < options.num_layers * directions; ++k) {
    const auto drawn = [&](const char* kind, const Shape& shape) {
      return add(join(kind, "_l", k / directions, k % directions == 1 ? "_reverse" : ""),
                 Variable(nn::init::uniform(shape, -bound, bound)));
    };
    weights_.push_back({drawn("weight_ih", {rows, k < directions ? input : directions * hidden}),
                        drawn("weight_hh", {rows, hidden}),
                        {},
                        {}});
    if (!options.bias) continue;
    weights_.back().input_bias = drawn("bias_ih", {rows});
    weights_.back().hidden_bias = drawn("bias_hh", {rows});
  }
}

Tensors Recurrent::run(const Tensor& input, Tensors state, const Tensor& lengths) const {
  require_rank(name_, "the input", input, 2, 3);
  const bool swaps = options_.batch_first && input.ndim() == 3;
  Tensor x = swaps ? transpose(input, 0, 1) : input;
  const int64_t length = x.size(0);
  if (x.size(-1) != input_ || length == 0) {
    fail(name_, "needs at least one step of ", input_, " features, got shape ", input.shape());
  }
  Shape shape = x.shape();
  shape.set(0, std::ssize(weights_));
  shape.set(-1, hidden_);
  for (Tensor& part : state) {
    if (!part.defined()) part = zeros(shape, x.dtype(), x.device());
    require_shape(name_, "the state", part, shape);
  }

  const Tensor within = lengths.defined() ? steps_within(name_, x, lengths) : Tensor();
  const auto masked = [&](const Tensor& steps) {
    return within.defined() ? where(within, steps, 0) : steps;
  };
  x = masked(x);

  std::vector<Tensors> finals(state.size());
  Tensors sides;
  for (size_t k = 0; k < weights_.size(); ++k) {
    const Weights& w = weights_[k];
    const bool backwards = !sides.empty();
    const Layer layer{w.input, w.hidden, nn::OptionalTensor(w.input_bias).value,
                      nn::OptionalTensor(w.hidden_bias).value, backwards};
    Tensors now;
    for (const Tensor& part : state) now.push_back(part[k]);
    const Tensors first = now;
    sides.push_back(
        masked((suits_fusing(layer, x, now) ? fused : step_by_step)(layer, x, now, within)));
    for (size_t part = 0; part < now.size(); ++part) finals[part].push_back(now[part]);
    if (is_exporting()) {
      Tensors given{
          x,      layer.input_weights, layer.hidden_weights, layer.input_bias, layer.hidden_bias,
          lengths};
      given.insert(given.end(), first.begin(), first.end());
      now.insert(now.begin(), sides.back());
      note_composite(Composite::recurrence, given, {backwards ? 1.0 : 0}, now);
    }
    if (options_.bidirectional && !backwards) continue;
    x = backwards ? cat(sides, -1) : sides[0];
    sides.clear();
    if (k + 1 < weights_.size()) x = nn::dropout(x, options_.dropout, training());
  }
  Tensors results{swaps ? transpose(x, 0, 1) : x};
  for (const Tensors& layers : finals) results.push_back(stack(layers));
  return results;
}

}  // namespace detail

namespace nn {

LSTM::LSTM(Count input_size, Count hidden_size, const RecurrentOptions& options)
    : Recurrent("LSTM", 4, input_size.checked("LSTM", "input_size"),
                hidden_size.checked("LSTM", "hidden_size"), options) {}

LSTMOutput LSTM::operator()(const Tensor& input, const LSTMState& state,
                            const Tensor& lengths) const {
  return as_layer([&]() -> LSTMOutput {
    const Tensors results = run(input, {state.h, state.c}, lengths);
    return {results[0], {results[1], results[2]}};
  });
}

GRU::GRU(Count input_size, Count hidden_size, const RecurrentOptions& options)
    : Recurrent("GRU", 3, input_size.checked("GRU", "input_size"),
                hidden_size.checked("GRU", "hidden_size"), options) {}

GRUOutput GRU::operator()(const Tensor& input, const Tensor& state, const Tensor& lengths) const {
  return as_layer([&]() -> GRUOutput {
    const Tensors results = run(input, {state}, lengths);
    return {results[0], results[1]};
  });
}

}  // namespace nn
}  // namespace reel
