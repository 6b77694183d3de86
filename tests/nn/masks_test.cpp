// What is masked out, or has a weight of 0, does not count, whatever its value.
#include <cmath>

#include "support/helpers.h"

namespace reel::test {
namespace {

constexpr double inf = HUGE_VAL, nan = NAN;
constexpr auto total = nn::Reduction::sum;

TEST(Masks, ATermOfWeightZeroLeavesALossFinite) {
  const Variable logits(here(tensor({{0.0, 0.0, -inf}})));
  const Tensor shares = here(tensor({{0.25, 0.75, 0.0}})), logs = log_softmax(logits, 1);
  const Tensor divergence = scalar(0.25 * std::log(0.5) + 0.75 * std::log(1.5));
  EXPECT_CLOSE(nn::kl_div(logs, shares, {total}), divergence);
  EXPECT_CLOSE(nn::kl_div(logs, log(shares), {total, true}), divergence);
  EXPECT_CLOSE(nn::cross_entropy(logits, shares), log(scalar(2.0)));
  EXPECT_CLOSE(grad(nn::cross_entropy(logits, shares), logits), tensor({{0.25, -0.25, 0.0}}));

  const Tensor weight = here(tensor({1.0, 1.0, 0.0}));
  EXPECT_EQ(nn::nll_loss(logs, here(tensor({2})), {.weight = weight, .reduction = total}).item(),
            0);
  EXPECT_CLOSE(
      nn::cross_entropy(logits, here(tensor({0})), {.weight = weight, .label_smoothing = 0.3}),
      0.9 * log(scalar(2.0)));
}

TEST(Masks, ACertainLogitCostsNothingWhenItIsRight) {
  const Variable logits(here(tensor({-inf, inf, inf})));
  const Tensor loss = nn::binary_cross_entropy_with_logits(
      logits, here(tensor({0.0, 1.0, 0.0})), {.weight = here(tensor({1.0, 1.0, 0.0}))});
  EXPECT_EQ(loss.item(), 0);
  EXPECT_SAME(grad(loss, logits), zeros({3}, f64));
}

TEST(Masks, DropoutDropsWhatIsNotFinite) {
  EXPECT_SAME(nn::dropout(here(tensor({inf, nan})), 1), zeros({2}, f64));
}

TEST(Masks, AttentionIgnoresPaddingThatIsNotFinite) {
  manual_seed(0);
  const Variable query(here(randn({2, 3}, f64)));
  const Tensor key = here(randn({2, 3}, f64)), value = here(randn({2, 4}, f64));
  const Tensor wanted = nn::scaled_dot_product_attention(query, key, value);
  for (const double junk : {nan, inf}) {
    for (const Tensor& mask : {tensor({true, true, false}), tensor({0.0, 0.0, -inf})}) {
      const Tensor got = nn::scaled_dot_product_attention(
          query, pad(key, {0, 0, 0, 1}, junk), pad(value, {0, 0, 0, 1}, junk), {here(mask)});
      EXPECT_CLOSE(got, wanted);
      EXPECT_CLOSE(grad(sum(got), query), grad(sum(wanted), query, {.retain_graph = true}));
    }
  }
}

TEST(Masks, MultiheadAttentionIgnoresPaddingThatIsNotFinite) {
  manual_seed(0);
  const nn::MultiheadAttention attention(4, 2);
  const Tensor x = randn({3, 4}), padded = pad(x, {0, 0, 0, 1}, nan);
  const Tensor is_padding = tensor({false, false, false, true});
  EXPECT_CLOSE(attention(x, padded, padded, {.key_padding_mask = is_padding}).output,
               attention(x, x, x).output, 1e-5);
}

TEST(Masks, ACausalQuerySeesNoNanInItsFutureButOneInItsPast) {
  const Tensor clean = here(ones({3, 2}, f64));
  Tensor spoiled = clean;
  spoiled.set({1, 0}, nan);
  for (const auto& [key, value] : {std::pair{spoiled, clean}, {clean, spoiled}}) {
    const Tensor got = nn::scaled_dot_product_attention(clean, key, value, {.is_causal = true});
    EXPECT_SAME(got[0], clean[0]);
    EXPECT_TRUE(isnan(got(1, 0)) & isnan(got(2, 0)));
  }
}

}  // namespace
}  // namespace reel::test
