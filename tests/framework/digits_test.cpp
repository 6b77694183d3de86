// Numbers keep their digits: no silent wrap, and no rounding to a type that nobody asked for.
#include <numbers>

#include "support/helpers.h"

namespace reel::test {
namespace {

TEST(Digits, ArithmeticOnBytesDoesNotWrap) {
  const Tensor a = here(tensor({0, 64, 200}, u8)), b = here(tensor({10, 60, 255}, u8));
  EXPECT_SAME((a - 128) / 128, tensor({-1.0F, -0.5F, 0.5625F}));
  EXPECT_SAME(abs(a - b), tensor({10, 4, 55}, i32));
  EXPECT_SAME(a + b, tensor({10, 124, 455}, i32));
  EXPECT_SAME(-a, tensor({0, -64, -200}, i32));
  EXPECT_SAME(square(a), a * a);
  for (const Tensor& product : {dot(a, b), matmul(a, b), einsum("i,i", a, b)})
    EXPECT_SAME(product, scalar(54'840, i32));
  EXPECT_SAME(maximum(a, b), tensor({10, 64, 255}, u8));
  EXPECT_SAME(abs(a), a);
}

TEST(Digits, APlainNumberMeetsIntegersBeforeItIsRounded) {
  for (const DType dtype : {i32, i64}) {
    const Tensor stamps = here(tensor({1'700'000'001, 1'700'000'002}, dtype));
    EXPECT_SAME(stamps - 1.7e9, tensor({1.0F, 2.0F}));
    EXPECT_SAME(1'700'000'000.5 - stamps, tensor({-0.5F, -1.5F}));
  }
}

TEST(Digits, ANanIsNoValidIndex) {
  const Tensor gap = here(tensor({NAN}));
  EXPECT_EQ(gap.to(i64).item<int64_t>(), INT64_MIN);
  EXPECT_EQ(gap.to(i32).item<int64_t>(), INT32_MIN);
  EXPECT_ERROR("out of range", nn::cross_entropy(here(tensor({{1.0, 2.0}})), gap.to(i64)).item());
}

TEST(CpuDigits, ManyTermsAddUpInOneElementOfALargeTable) {
  constexpr int64_t count = 300'000;
  const Tensor table =
      scatter_add(ones({1 << 20}), 0, full({count}, 5, i64), full({count}, 0.1, f32));
  EXPECT_CLOSE(table[slice(4, 7)], tensor({1.0F, 30'001.0F, 1.0F}), 1e-7);
  // Each 512th term goes to element 0, and each of the others to an element of its own.
  const Tensor k = arange(1 << 22), is_chosen = remainder(k, 512) == 77;
  const Tensor spread =
      scatter_add(full({1 << 23}, 1e5), 0, where(is_chosen, 0, k + 1), full({1 << 22}, 0.001));
  EXPECT_NEAR(spread[0].item(), 100'008.192, 0.01);
}

TEST(Digits, ADistributionKeepsItsNumbersUntilTheyMeetATensor) {
  const distributions::Normal normal(0.1, 0.3);
  EXPECT_CLOSE(normal.log_prob(here(scalar(1.0))),
               scalar(-4.5 - std::log(0.3) - std::log(2 * std::numbers::pi) / 2), 1e-15);
  EXPECT_EQ(normal.log_prob(here(scalar(1.0F))).dtype(), f32);
  EXPECT_EQ(normal.sample({2}).dtype(), f32);
}

TEST(Digits, AConfidentMistakeOfASigmoidHasASlope) {
  const Tensor z = here(tensor({17.0F, -30.0F, 200.0F, 0.0F}));
  const Tensor labels = here(tensor({0.0F, 1.0F, 0.0F, 1.0F}));
  const auto loss = [&](const Tensor& x) {
    return nn::binary_cross_entropy(squeeze(sigmoid(unsqueeze(x, 1)), 1), labels);
  };
  EXPECT_CLOSE(gradient_at(loss, z), tensor({1.0F, -1.0F, 1.0F, -0.5F}) / 4, 1e-6);
}

TEST(Digits, AGroupOfOneElementHasNoSlope) {
  const Tensor x = draw({3, 32, 1}, f32), weights = draw({3, 32, 1}, f32);
  const auto normalized = [&](const Tensor& y) { return weights * nn::group_norm(y, 32); };
  EXPECT_SAME(gradient_at(normalized, x), zeros_like(x));
}

TEST(Digits, AWindowThatHoldsOnlyPaddingHasNoTangent) {
  const Function f = [](const Tensor& x) {
    return exp(nn::max_pool2d(x, 2, {.stride = 2, .padding = 1, .dilation = 2, .ceil_mode = true}));
  };
  const Tensor x = ones({1, 1, 1, 3}, f32, device());
  EXPECT_CLOSE(sum(jvp(f, x, x).derivative), sum(gradient_at(f, x)), 1e-6);
}

}  // namespace
}  // namespace reel::test
