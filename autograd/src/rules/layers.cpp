// Rules of convolution, pooling and the fused rows. A fused gradient kernel has no rule of its own:
// while the pass is being taped, its composition stands in for it.
#include <cmath>

#include "rules/batching.h"
#include "tape/rule.h"

namespace reel::detail {
namespace {

Tensor conv(const SavedCall& s, Prim prim, const Tensor& a, const Tensor& b) {
  return apply(prim, s.attrs<ConvAttrs>(), a, b);
}

Tensor pull_conv(Pull& s) {
  if (s.input == 2) return sum_to_axis(s.g, 1, s.take_sum());
  return s.input == 0 ? conv(s, Prim::conv_input_grad, s.g, s.in(1))
                      : conv(s, Prim::conv_weight_grad, s.in(0), s.g);
}

Tensor pull_conv_input_grad(Pull& s) {
  return s.input == 0 ? conv(s, Prim::conv, s.g, s.in(1))
                      : conv(s, Prim::conv_weight_grad, s.g, s.in(0));
}

Tensor pull_conv_weight_grad(Pull& s) {
  return s.input == 0 ? conv(s, Prim::conv_input_grad, s.in(1), s.g)
                      : conv(s, Prim::conv, s.in(0), s.g);
}

/// All three are linear in each input.
Tensor push_conv(Push& s) {
  Tensor total;
  if (s.has(0)) total = conv(s, s.entry.prim, s.t[0], s.in(1));
  if (s.has(1)) total = plus(std::move(total), conv(s, s.entry.prim, s.in(0), s.t[1]));
  if (s.has(2)) total = plus(std::move(total), reshape(s.t[2], {s.t[2].numel(), 1, 1}));
  return total;
}

Tensor row_sums(const Tensor& x) { return sum(x, -1, {.keepdim = true}); }

/// A window that lies wholly in the padding has a position outside of its plane, and gets 0.
Tensor at_maxima(const Tensor& images, const Tensor& positions) {
  const Tensor planes = flatten(images, 2), index = flatten(positions, 2).to(i64);
  const Tensor is_inside = (index >= 0) & (index < planes.size(2));
  const Tensor picked = pick("max_pool2d", planes, 2, where(is_inside, index, 0));
  return reshape(where(is_inside, picked, 0), positions.shape());
}

/// For a softmax that gave y. The Jacobian is symmetric.
Tensor softmax_jacobian_times(const Tensor& y, const Tensor& h) {
  return strong_mul(h - row_sums(strong_mul(h, y)), y);
}

Tensor pull_softmax(Pull& s) {
  const auto& attrs = s.attrs<SoftmaxAttrs>();
  const Tensor& y = s.out();
  if (!modes.taping) return apply(Prim::softmax_grad, attrs, s.take(), y);
  return attrs.log ? s.g - strong_mul(row_sums(s.g), exp(y)) : softmax_jacobian_times(y, s.g);
}

Tensor push_softmax(Push& s) {
  if (!s.attrs<SoftmaxAttrs>().log) return push_by_pulling(s);
  return s.t[0] - row_sums(strong_mul(s.t[0], exp(s.out())));
}

/// x, normalized over some axes.
struct Normalized {
  Normalized(const Tensor& x, uint32_t over, double eps) : axes(over) {
    const auto [deviations, mean] = centred(x, axes);
    share = static_cast<double>(mean.numel()) / static_cast<double>(x.numel());
    scale = inverse_hypotenuse(euclidean_norm(deviations, axes, true, share), eps);
    z = deviations * scale;
  }
  /// The rows of a layer norm's input.
  explicit Normalized(const SavedCall& s)
      : Normalized(s.in(0), 1U << (s.in(0).ndim() - 1), s.attrs<LayerNormAttrs>().eps) {}

  /// The Jacobian of z, which is symmetric, times h. The formula is that of LayerNormGradRows.
  [[nodiscard]] Tensor jacobian_times(const Tensor& h) const {
    const auto mean_of = [&](const Tensor& x) {
      return reduce(x, Reducer::sum, axes, true, share);
    };
    return (h - mean_of(h) - z * mean_of(h * z)) * scale;
  }

  uint32_t axes;
  double share;  // of one element in a mean
  Tensor z, scale;
};

Tensor pull_layer_norm(Pull& s) {
  const int last = s.g.ndim() - 1;
  if (s.input == 2) return sum_to_axis(s.g, last, s.take_sum());
  auto& [dx, weight_terms] = s.shared;
  const auto& attrs = s.attrs<LayerNormAttrs>();
  if (!dx.defined() && !modes.taping) {
    Outputs fused = apply_all(Prim::layer_norm_grad, attrs, s.g, s.in(0), s.in(1), s.second_out());
    dx = std::move(fused[0]);
    weight_terms = std::move(fused[1]);
  } else if (!dx.defined()) {
    const Normalized rows(s);
    dx = rows.jacobian_times(strong_mul(s.g, s.in(1)));
    weight_terms = s.g * rows.z;
  }
  return s.input == 0 ? std::move(dx) : sum_to_axis(weight_terms, last, s.take_sum());
}

Tensor push_layer_norm(Push& s) {
  if (!s.has(0) && !s.has(1)) return s.t[2];
  const Normalized rows(s);
  Tensor total = s.has(0) ? strong_mul(rows.jacobian_times(s.t[0]), s.in(1)) : Tensor();
  if (s.has(1)) total = plus(std::move(total), strong_mul(s.t[1], rows.z));
  return plus(std::move(total), s.t[2]);
}

/// The input of a channel norm, normalized.
class NormalizedChannels {
 public:
  explicit NormalizedChannels(const SavedCall& s)
      : shape_(s.in(0).shape()),
        groups_{shape_[0], shape_[1], shape_[2] / s.attrs<ChannelNormAttrs>().group, -1},
        normalized_(reshape(s.in(0), groups_), 0b1010, s.attrs<ChannelNormAttrs>().eps) {}

  [[nodiscard]] Tensor z() const { return reshape(normalized_.z, shape_); }
  [[nodiscard]] Tensor jacobian_times(const Tensor& h) const {
    return reshape(normalized_.jacobian_times(reshape(h, groups_)), shape_);
  }

 private:
  Shape shape_, groups_;
  Normalized normalized_;
};

/// A weight or a bias, so that it broadcasts against the input.
Tensor by_channel(const Tensor& x) { return reshape(x, {x.size(0), 1, x.size(1), 1}); }

Tensor pull_channel_norm(Pull& s) {
  auto& [dx, dparameters] = s.shared;
  if (!dparameters.defined() && !modes.taping) {
    Outputs fused = apply_all(Prim::channel_norm_grad, s.attrs<ChannelNormAttrs>(), s.g, s.in(0),
                              s.in(1), s.second_out());
    dx = std::move(fused[0]);
    dparameters = std::move(fused[1]);
  } else if (!dparameters.defined()) {
    const NormalizedChannels x(s);
    dx = x.jacobian_times(strong_mul(s.g, by_channel(s.in(1))));
    dparameters = stack({sum(s.g * x.z(), {1, 3}), sum(s.g, {1, 3})}, -1);
  }
  return s.input == 0 ? std::move(dx) : select(dparameters, -1, s.input - 1);
}

Tensor push_channel_norm(Push& s) {
  const NormalizedChannels x(s);
  Tensor total = s.has(2) ? by_channel(s.t[2]) : Tensor();
  if (s.has(0))
    total = plus(strong_mul(x.jacobian_times(s.t[0]), by_channel(s.in(1))), std::move(total));
  return s.has(1) ? plus(strong_mul(by_channel(s.t[1]), x.z()), std::move(total)) : total;
}

/// The gradient of each row's loss: the probabilities, less 1 at the target.
Tensor class_errors(const SavedCall& s) {
  const Tensor& logits = s.in(0);
  const Tensor hot = unsqueeze(s.in(1), 1) == arange(logits.size(1), i64, logits.device());
  return softmax(logits, 1) - hot.to(logits.dtype());
}

Tensor unless_ignored(const SavedCall& s, const Tensor& by_row) {
  return where(s.in(1) == s.attrs<CrossEntropyAttrs>().ignore_index, 0, by_row);
}

Tensor pull_cross_entropy(Pull& s) {
  if (modes.taping) return strong_mul(unsqueeze(unless_ignored(s, s.g), 1), class_errors(s));
  return apply(Prim::cross_entropy_grad, s.attrs<CrossEntropyAttrs>(), s.g, s.second_out(),
               s.in(1));
}

Tensor push_cross_entropy(Push& s) {
  return unless_ignored(s, sum(strong_mul(s.t[0], class_errors(s)), 1));
}

}  // namespace

constexpr Rule conv_rule{{in1, in0}, pull_conv, push_conv, batching::conv};
constexpr Rule conv_input_grad_rule{{in1, in0}, pull_conv_input_grad, push_conv, batching::conv};
constexpr Rule conv_weight_grad_rule{
    {in1, in0}, pull_conv_weight_grad, push_conv, batching::conv_weight_grad};

// clang-format off
constexpr Rule max_pool_rule{{out1},
  [](Pull& s) { return apply(Prim::max_pool_grad, s.attrs<PoolAttrs>(), s.g, s.second_out()); },
  [](Push& s) { return at_maxima(s.t[0], s.second_out()); }, batching::merged_into_first_axis};
constexpr Rule max_pool_grad_rule{{in1},
  [](Pull& s) { return at_maxima(s.g, s.in(1)); },
  push_linear<PoolAttrs>, batching::merged_into_first_axis};
constexpr Rule avg_pool_rule{{},
  [](Pull& s) { return apply(Prim::avg_pool_grad, s.attrs<PoolAttrs>(), s.g); },
  push_linear<PoolAttrs>, batching::merged_into_first_axis};
constexpr Rule avg_pool_grad_rule{{},
  [](Pull& s) { return apply(Prim::avg_pool, s.attrs<PoolAttrs>(), s.g); },
  push_linear<PoolAttrs>, batching::merged_into_first_axis};
// clang-format on

constexpr Rule softmax_rule{{out0}, pull_softmax, push_softmax, batching::leading_axis};
constexpr Rule softmax_grad_rule = without_derivative(batching::leading_axis);
constexpr Rule layer_norm_rule{
    {in0 | in1 | out1, in0 | in1 | out1}, pull_layer_norm, push_layer_norm, batching::layer_norm};
constexpr Rule layer_norm_grad_rule = without_derivative(batching::layer_norm_grad);
constexpr Rule channel_norm_rule{{in0 | in1 | out1, in0 | in1 | out1, in0 | in1 | out1},
                                 pull_channel_norm,
                                 push_channel_norm,
                                 batching::merged_into_first_axis};
constexpr Rule channel_norm_grad_rule = without_derivative(batching::merged_into_first_axis);
constexpr Rule cross_entropy_rule{
    {in0 | in1 | out1}, pull_cross_entropy, push_cross_entropy, batching::merged_into_first_axis};
constexpr Rule cross_entropy_grad_rule = without_derivative(batching::merged_into_first_axis);
constexpr Rule update_rule = without_derivative(batching::one_by_one);

}  // namespace reel::detail
