// Rules of convolution, pooling and the fused rows. A fused gradient kernel has no rule of its own:
// while the pass is being taped, its composition stands in for it.
#include "rules/rules.h"

namespace reel::detail {
namespace {

Tensor conv(const Step& s, Prim prim, const Tensor& a, const Tensor& b) {
  return apply(prim, s.attrs<ConvAttrs>(), a, b);
}

Tensor row_sums(const Tensor& x) { return sum(x, -1, {.keepdim = true}); }
Tensor row_means(const Tensor& x) { return mean(x, -1, {.keepdim = true}); }

Tensor at_maxima(Step& s) {
  const Tensor& positions = s.in(1);
  const Tensor index = flatten(positions, 2).to(i64);
  return reshape(pick("max_pool2d", flatten(s.g, 2), 2, index, true), positions.shape());
}

Tensor softmax_rows(Step& s) {
  const auto& attrs = s.attrs<SoftmaxAttrs>();
  const Tensor& y = s.out();
  if (!modes.recording) return apply(Prim::softmax_grad, attrs, s.spend(), y);
  return attrs.log ? s.g - chain(row_sums(s.g), exp(y)) : chain(s.g - row_sums(chain(s.g, y)), y);
}

/// The formula is that of LayerNormGradRows.
Tensor layer_norm_rows(Step& s) {
  const int last = s.g.ndim() - 1;
  if (s.input == 2) return sum_to_axis(s.g, last, s.take_sum());
  auto& [dx, weight_terms] = s.shared;
  const auto& attrs = s.attrs<LayerNormAttrs>();
  if (!dx.defined() && !modes.recording) {
    Outputs fused = apply_all(Prim::layer_norm_grad, attrs, s.g, s.in(0), s.in(1), s.second_out());
    dx = std::move(fused[0]);
    weight_terms = std::move(fused[1]);
  } else if (!dx.defined()) {
    const Tensor deviations = centred(s.in(0), 1U << last).deviations;
    const double share = 1 / static_cast<double>(s.g.size(last));
    const Tensor scale =
        inverse_hypotenuse(euclidean_norm(deviations, 1U << last, true, share), attrs.eps);
    const Tensor z = deviations * scale, h = chain(s.g, s.in(1));
    dx = (h - row_means(h) - z * row_means(h * z)) * scale;
    weight_terms = s.g * z;
  }
  return s.input == 0 ? std::move(dx) : sum_to_axis(weight_terms, last, s.take_sum());
}

Tensor cross_entropy_rows(Step& s) {
  const auto& attrs = s.attrs<CrossEntropyAttrs>();
  const Tensor &logits = s.in(0), &targets = s.in(1);
  if (!modes.recording) return apply(Prim::cross_entropy_grad, attrs, s.g, s.second_out(), targets);
  const Tensor hot = unsqueeze(targets, 1) == arange(logits.size(1), i64, logits.device());
  const Tensor g = where(targets == attrs.ignore_index, 0, s.g);
  return chain(unsqueeze(g, 1), softmax(logits, 1) - hot.to(logits.dtype()));
}

// clang-format off
constexpr Rule rules[] = {
  {Prim::conv, {in1, in0}, [](Step& s) {
     if (s.input == 2) return sum_to_axis(s.g, 1, s.take_sum());
     return s.input == 0 ? conv(s, Prim::conv_input_grad, s.g, s.in(1)) : conv(s, Prim::conv_weight_grad, s.in(0), s.g); }},
  {Prim::conv_input_grad, {in1, in0}, [](Step& s) {
     return s.input == 0 ? conv(s, Prim::conv, s.g, s.in(1)) : conv(s, Prim::conv_weight_grad, s.g, s.in(0)); }},
  {Prim::conv_weight_grad, {in1, in0}, [](Step& s) {
     return s.input == 0 ? conv(s, Prim::conv_input_grad, s.in(1), s.g) : conv(s, Prim::conv, s.in(0), s.g); }},
  {Prim::max_pool, {out1}, [](Step& s) { return apply(Prim::max_pool_grad, s.attrs<PoolAttrs>(), s.g, s.second_out()); }},
  {Prim::max_pool_grad, {in1}, at_maxima},
  {Prim::avg_pool, {}, [](Step& s) { return apply(Prim::avg_pool_grad, s.attrs<PoolAttrs>(), s.g); }},
  {Prim::avg_pool_grad, {}, [](Step& s) { return apply(Prim::avg_pool, s.attrs<PoolAttrs>(), s.g); }},
  {Prim::softmax, {out0}, softmax_rows},
  {Prim::layer_norm, {in0 | in1 | out1, in0 | in1 | out1}, layer_norm_rows},
  {Prim::cross_entropy, {in0 | in1 | out1}, cross_entropy_rows},
};
// clang-format on

}  // namespace

std::span<const Rule> layer_rules() { return rules; }

}  // namespace reel::detail
