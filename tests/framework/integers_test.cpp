// Integers that do not fit, integer draws, and numbers that are no integers.
#include "support/helpers.h"

namespace reel::test {
namespace {

TEST(Integers, ARankZeroIntegerDoesNotWrapIntoTheOtherDtype) {
  const Tensor bytes = tensor({1, 44, 200}, u8).to(device());
  EXPECT_TRUE(all(bytes > scalar(-1)));
  EXPECT_FALSE(any(scalar(300) == bytes));
  EXPECT_TRUE(all(tensor({1, -1}) < scalar(int64_t{1} << 32)));
  EXPECT_FALSE(any(tensor({16777217}) == scalar(16777216.0F)));
  EXPECT_SAME(minimum(bytes, scalar(300)), bytes);
  EXPECT_SAME(clamp(bytes, scalar(-1), scalar(300)), bytes);
  EXPECT_SAME(remainder(bytes, scalar(256)), bytes.to(i32));
  EXPECT_SAME(floor_divide(bytes, scalar(257)), zeros({3}, i32));
  EXPECT_SAME(pow(tensor({2}, u8), scalar(256)), zeros({1}, i32));
  EXPECT_SAME(bytes + scalar(300), bytes + 300);
}

TEST(Integers, ARankZeroIntegerThatTheResultCannotHoldThrows) {
  Tensor bytes = tensor({1, 44, 200}, u8);
  EXPECT_ERROR("maximum: 300 does not fit into u8", maximum(bytes, scalar(300)));
  EXPECT_ERROR("where: -1 does not fit into u8", where(bytes > 1, bytes, scalar(-1)));
  EXPECT_ERROR("masked_fill: 256 does not fit", masked_fill(bytes, bytes > 1, scalar(256)));
  EXPECT_ERROR("set: 300 does not fit", bytes.set({0}, scalar(300)));

  const auto raised =
      compile([&](const Tensor& floor) { return maximum(bytes, floor); }, {.strict = true});
  EXPECT_SAME(raised(scalar(50)), tensor({50, 50, 200}, u8));
  EXPECT_ERROR("maximum: ", raised(scalar(300)));
}

TEST(Integers, MaxPoolingTakesThem) {
  const Tensor image = tensor({{{1, 9, 3, 2}, {4, 7, 200, 8}}}).to(device());
  for (const DType dtype : {u8, i32, i64})
    EXPECT_SAME(nn::max_pool2d(image.to(dtype), 2), tensor({{{9, 200}}}, dtype));
  const int64_t large = int64_t{1} << 60;
  EXPECT_SAME(nn::max_pool1d(-image[0].to(i64) - large, 3, {.padding = 1}),
              -tensor({{1, 2}, {4, 8}}, i64) - large);
}

TEST(Integers, DrawsFromAWideRangeAreUniform) {
  manual_seed(1);
  const Tensor draws = randint(0, int64_t{3} << 61, {20000}, i64, device());
  EXPECT_NEAR(mean(draws < int64_t{1} << 62).item(), 2.0 / 3, 0.015);
  EXPECT_ERROR("randint: f32 does not hold each integer", randint(0, 1 << 25, {1}, f32));
  EXPECT_ERROR("randint: bool does not hold each integer", randint(0, 3, {1}, boolean));
}

template <class Axis>
constexpr int calls_that_take =
    requires(Tensor x, Axis a) { max(x, a); } + requires(Tensor x, Axis a) { min(x, a); } +
    requires(Tensor x, Axis a) { argmax(x, a); } + requires(Tensor x, Axis a) { sort(x, a); } +
    requires(Tensor x, Axis a) { topk(x, 1, a); } + requires(Tensor x, Axis a) { softmax(x, a); };
static_assert(calls_that_take<int> == 6 && calls_that_take<size_t> == 6);
static_assert(calls_that_take<double> == 0 && calls_that_take<bool> == 0);
static_assert(std::is_invocable_v<decltype(softmax), Tensor, int>, "it can be passed by its name");

TEST(BitOperations, KeepTheirDtype) {
  for (const DType dtype : {u8, i32, i64}) {
    const Tensor a = here(tensor({12, 255}).to(dtype)), b = here(tensor({10, 6}).to(dtype));
    EXPECT_SAME(stack({a & b, a | b, a ^ b, ~a & 255}),
                tensor({{8, 6}, {14, 255}, {6, 249}, {243, 0}}).to(dtype));
  }
  EXPECT_SAME(here(tensor({true, false})) ^ true, tensor({false, true}));
  EXPECT_ERROR("bitwise_xor: needs integers or bools, got f32", ones({2}) ^ 1);
  EXPECT_ERROR("256 does not fit into u8", ones({2}, u8) | 256);
}

}  // namespace
}  // namespace reel::test
