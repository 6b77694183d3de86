#include <reel/detail/checks.h>
#include <reel/detail/composite.h>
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
  require_on_cpu({op, "each length must be from 1 to the number of steps"},
                 (wide >= 1) & (wide <= x.size(0)));
  const Tensor within =
      unsqueeze(arange(x.size(0), i64, x.device()), 1) < flatten(wide).to(x.device());
  return x.ndim() == 3 ? unsqueeze(within, 2) : within;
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

Tensors Recurrent::run(Transition transition, const Tensor& input, Tensors state,
                       const Tensor& lengths) const {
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
    const Tensor from_input = nn::linear(x, w.input, w.input_bias);  // all steps in one product
    Tensors now, outputs(static_cast<size_t>(length));
    for (const Tensor& part : state) now.push_back(part[k]);
    const Tensors first = now;
    for (int64_t step = 0; step < length; ++step) {
      const int64_t t = backwards ? length - 1 - step : step;
      Tensors next = transition(from_input[t], nn::linear(now[0], w.hidden, w.hidden_bias), now);
      for (size_t part = 0; part < now.size(); ++part)
        now[part] =
            within.defined() ? where(within[t], next[part], now[part]) : std::move(next[part]);
      outputs[t] = now[0];
    }
    for (size_t part = 0; part < now.size(); ++part) finals[part].push_back(now[part]);
    sides.push_back(masked(stack(outputs)));
    if (CompositeListener* listener = composite_listener()) {
      Tensors given{x,
                    w.input,
                    w.hidden,
                    nn::OptionalTensor(w.input_bias).value,
                    nn::OptionalTensor(w.hidden_bias).value,
                    lengths};
      given.insert(given.end(), first.begin(), first.end());
      now.insert(now.begin(), sides.back());
      listener->on_composite(Composite::recurrence, given, {backwards ? 1.0 : 0}, now);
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
namespace {

Tensors lstm_step(const Tensor& from_input, const Tensor& from_hidden, const Tensors& state) {
  const Tensors gates = split(from_input + from_hidden, state[0].size(-1), -1);
  const Tensor c = sigmoid(gates[1]) * state[1] + sigmoid(gates[0]) * tanh(gates[2]);
  return {sigmoid(gates[3]) * tanh(c), c};
}

Tensors gru_step(const Tensor& from_input, const Tensor& from_hidden, const Tensors& state) {
  const int64_t size = state[0].size(-1);
  const Tensors x = split(from_input, size, -1), h = split(from_hidden, size, -1);
  const Tensor fresh = tanh(x[2] + sigmoid(x[0] + h[0]) * h[2]);
  return {fresh + sigmoid(x[1] + h[1]) * (state[0] - fresh)};
}

}  // namespace

LSTM::LSTM(int64_t input_size, int64_t hidden_size, const RecurrentOptions& options)
    : Recurrent("LSTM", 4, input_size, hidden_size, options) {}

LSTMOutput LSTM::operator()(const Tensor& input, const LSTMState& state) const {
  return (*this)(input, state, {});
}

LSTMOutput LSTM::operator()(const Tensor& input, const LSTMState& state,
                            const Tensor& lengths) const {
  const Tensors results = run(lstm_step, input, {state.h, state.c}, lengths);
  return {results[0], {results[1], results[2]}};
}

GRU::GRU(int64_t input_size, int64_t hidden_size, const RecurrentOptions& options)
    : Recurrent("GRU", 3, input_size, hidden_size, options) {}

GRUOutput GRU::operator()(const Tensor& input, const Tensor& state) const {
  return (*this)(input, state, {});
}

GRUOutput GRU::operator()(const Tensor& input, const Tensor& state, const Tensor& lengths) const {
  const Tensors results = run(gru_step, input, {state}, lengths);
  return {results[0], results[1]};
}

}  // namespace nn
}  // namespace reel
