// Rules of attention and of recurrent layers. A fused gradient kernel has no rule of its own: while
// the pass is being taped, its composition stands in for it.
#include <reel/internal/recurrent_cells.h>
#include <reel/internal/subtape.h>

#include <cmath>

#include "rules/batching.h"
#include "tape/compound_op.h"
#include "tape/rule.h"

namespace reel::detail {
namespace {

/// Attention with all its weights at hand.
struct Attention {
  explicit Attention(const SavedCall& s)
      : attrs(s.attrs<AttentionAttrs>()),
        queries(s.in(0) * attrs.scale),
        keys(if_finite(s.in(1), s.in(1))),
        values(if_finite(s.in(2), s.in(2))) {
    Tensor scores = product(queries, false, keys, true);
    // The scores of a key that is not finite are as in the kernel, and pass no gradient on.
    if (hides()) {
      scores = where(transpose(are_finite(s.in(1))), scores,
                     product(queries.detach(), false, s.in(1).detach(), true));
    }
    if (attrs.has_mask) scores = where(s.in(3) == -HUGE_VAL, -HUGE_VAL, scores + s.in(3));
    weights = apply(Prim::softmax, SoftmaxAttrs{false, true, attrs.causal}, std::move(scores));
  }

  [[nodiscard]] bool hides() const { return attrs.has_mask || attrs.causal; }
  static Tensor are_finite(const Tensor& rows) {
    return all(isfinite(rows), -1, {.keepdim = true});
  }
  /// x with zeros where those rows are not finite, if some queries may not see them.
  [[nodiscard]] Tensor if_finite(const Tensor& rows, const Tensor& x) const {
    return hides() ? where(are_finite(rows), x, 0) : x;
  }
  /// That of the softmax, which is symmetric.
  [[nodiscard]] Tensor jacobian_times(const Tensor& h) const {
    return strong_mul(h - sum(strong_mul(h, weights), -1, {.keepdim = true}), weights);
  }

  AttentionAttrs attrs;
  Tensor queries, keys, values, weights;
};

Tensor pull_attention(Pull& s) {
  return one_of_three(s, [&]() -> Outputs {
    const auto& attrs = s.attrs<AttentionAttrs>();
    if (!modes.taping) {
      return attrs.has_mask
                 ? apply_all(Prim::attention_grad, attrs, s.in(0), s.in(1), s.in(2), s.in(3), s.g)
                 : apply_all(Prim::attention_grad, attrs, s.in(0), s.in(1), s.in(2), s.g);
    }
    const Attention a(s);
    const Tensor dscores = a.jacobian_times(product(s.g, false, a.values, true));
    return {product(dscores, false, a.keys, false) * attrs.scale,
            product(dscores, true, a.queries, false),
            a.if_finite(s.in(2), product(a.weights, true, s.g, false))};
  });
}

Tensor push_attention(Push& s) {
  const Attention a(s);
  Tensor scores, direct;
  if (s.has(0)) scores = product(s.t[0] * a.attrs.scale, false, a.keys, true);
  if (s.has(1))
    scores = product(a.queries, false, a.if_finite(s.in(1), s.t[1]), true, std::move(scores));
  if (s.has(2)) direct = product(a.weights, false, a.if_finite(s.in(2), s.t[2]), false);
  if (!scores.defined()) return direct;
  return product(a.jacobian_times(scores), false, a.values, false, std::move(direct));
}

/// A recurrent layer again, step by step on the tape.
InnerTape unrolled(const SavedCall& s) {
  const Tensors roots{fresh_root(s.in(0)), fresh_root(s.in(1)), fresh_root(s.in(2))};
  const Scoped taping(modes.taping, true);
  const bool is_lstm = s.attrs<RecurrentAttrs>().is_lstm;
  Tensors state{roots[2][0], roots[2][1]};
  const Tensor bias = is_lstm ? Tensor() : pad(state[1], {2 * state[1].size(1), 0});
  std::vector<Tensors> parts(is_lstm ? 2 : 1);
  for (const Tensor& from_input : roots[0]) {
    state = (is_lstm ? lstm_step : gru_step)(from_input,
                                             product(state[0], false, roots[1], true, bias), state);
    for (size_t k = 0; k < parts.size(); ++k) parts[k].push_back(state[k]);
  }
  Tensors stacked;
  for (const Tensors& part : parts) stacked.push_back(stack(part));
  return {{stack(stacked)}, roots};
}

Tensor pull_recurrent(Pull& s) {
  if (modes.taping) {
    return one_of_three(s, [&]() -> Outputs {
      const Tensors all = unrolled(s).pull_back({s.g}, {true, true, true}, true);
      return {all[0], all[1], all[2]};
    });
  }
  const RecurrentAttrs cell{s.attrs<RecurrentAttrs>().is_lstm, true};
  return one_of_three(s, [&]() -> Outputs {
    // A graph may have been traced off the tape, and run on it.
    const Tensor kept = s.attrs<RecurrentAttrs>().keeps
                            ? s.second_out()
                            : apply_all(Prim::recurrent, cell, s.in(0), s.in(1), s.in(2))[1];
    const Outputs all = apply_all(Prim::recurrent_grad, cell, s.g, kept, s.in(1));
    Tensor dweights;
    if (s.input >= 1 && entry_of(s.entry.inputs()[1])) {
      const Tensor earlier = narrow(flatten(kept, 0, 1), 1, 0, s.in(1).size(1));
      dweights = product(flatten(all[cell.is_lstm ? 0 : 2], 0, 1), true, earlier, false);
    }
    return {all[0], dweights, all[1]};
  });
}

Tensor push_recurrent(Push& s) { return unrolled(s).push_forward(s.t)[0]; }

constexpr unsigned all_inputs = in0 | in1 | in2 | in3;

}  // namespace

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

constexpr Rule attention_rule{
    {all_inputs, all_inputs, all_inputs}, pull_attention, push_attention, batching::leading_axis};
constexpr Rule attention_grad_rule = without_derivative(batching::leading_axis);
constexpr Rule recurrent_rule{{all_inputs | out1, all_inputs | out1, all_inputs | out1},
                              pull_recurrent,
                              push_recurrent,
                              batching::recurrent};
constexpr Rule recurrent_grad_rule = without_derivative(batching::recurrent);

}  // namespace reel::detail
