#include <array>
#include <cmath>
#include <list>

#include "support/helpers.h"

namespace reel::test {
namespace {

TEST(Tensor, RankZeroOneElementEmptyAndUndefinedAllDiffer) {
  const Tensor number = scalar(4.0), one = tensor({4.0}), none = zeros({0}), undefined;
  EXPECT_TRUE(number.is_scalar() && number.numel() == 1 && number.shape() == Shape{});
  EXPECT_TRUE(!one.is_scalar() && !equal(number, one));
  EXPECT_TRUE(none.empty() && none.defined() && none.ndim() == 1);
  EXPECT_TRUE(!undefined.defined() && !undefined.empty() && !undefined.is_scalar());
  EXPECT_ERROR("undefined", undefined.shape());
}

TEST(Tensor, IsReadOnTheHostInEveryDtype) {
  for (const DType dtype : {boolean, u8, i32, i64, f32, f64}) {
    const Tensor one = ones({1, 1}, dtype, device());
    EXPECT_TRUE(one && one.item<bool>() && one.item<int>() == 1 && one.item() == 1.0);
  }
  EXPECT_EQ(scalar(INT64_MAX).to(device()).item<int64_t>(), INT64_MAX);
  EXPECT_ERROR("2.5 does not fit", scalar(2.5).item<int>());
  EXPECT_ERROR("nan does not fit", scalar(NAN).item<int>());
  EXPECT_ERROR("300 does not fit", scalar(300).item<uint8_t>());
  EXPECT_ERROR("bool: needs one element, got shape [3]; use any() or all()",
               static_cast<bool>(ones({3})));
}

TEST(Tensor, ComesFromAnyRangeAndGoesBack) {
  const std::vector<std::vector<int>> rows{{1, 2, 3}, {4, 5, 6}};
  const Tensor x = tensor(rows).to(device());
  EXPECT_EQ(x.dtype(), i32);
  EXPECT_EQ((x.to_nested<int, 2>()), rows);
  EXPECT_EQ(transpose(x).to_vector<double>(), (std::vector<double>{1, 4, 2, 5, 3, 6}));
  EXPECT_SAME(tensor(std::views::iota(1, 7), {2, -1}), x);
  EXPECT_SAME(tensor(std::list{1.5F, 2.5F}), tensor({1.5F, 2.5F}));
  std::array<int, 3> row{};
  x[1].copy_to(row);
  EXPECT_EQ(row[2], 6);
  EXPECT_ERROR("room for exactly 6", x.copy_to(row));
  EXPECT_ERROR("differ in length", tensor(std::vector<std::vector<int>>{{1}, {2, 3}}));
  int total = 0;
  for (const Tensor& each : x) total += sum(each).item<int>();
  EXPECT_EQ(total, 21);
}

TEST(Tensor, LendsOnlyContiguousMemoryOfItsOwnDtype) {
  const Tensor x = tensor({{1.0, 2.0}, {3.0, 4.0}}), turned = transpose(x);
  EXPECT_EQ(x.data<double>()[2], 3);
  EXPECT_ERROR("contiguous()", turned.data<double>());
  EXPECT_ERROR("asked for f32", x.data<float>());
}

TEST(Tensor, PromotesAsPyTorchDoes) {
  const Tensor ints = ones({2}, i32), floats = ones({2});
  EXPECT_EQ((ints + ones({2}, u8)).dtype(), i32);
  EXPECT_EQ((ints + 1.5).dtype(), f32);
  EXPECT_EQ((ints / ints).dtype(), f32);
  EXPECT_EQ((floats * scalar(2.0)).dtype(), f32);
  EXPECT_EQ((ints * scalar(2.0)).dtype(), f64);
  EXPECT_EQ((scalar(1.0F) + scalar(2.0)).dtype(), f64);
  EXPECT_EQ(sum(ones({2}, boolean)).dtype(), i64);
  EXPECT_EQ((scalar(0.0) + 0.1).item(), 0.1);
}

TEST(Tensor, PrintsLikeNumPy) {
  EXPECT_EQ(printed(scalar(3)), "3");
  EXPECT_EQ(printed(tensor({{1, -20}, {3, 4}})), "[[  1 -20]\n [  3   4]]");
  EXPECT_EQ(printed(tensor({0.5, -1.25, std::nan("")})), "[ 0.5  -1.25   nan]");
  EXPECT_EQ(printed(tensor({1e-5, 1.5})), "[1.0e-05 1.5e+00]");
  EXPECT_EQ(printed(tensor({0.1F, 2.0F})), "[0.1 2. ]");
  EXPECT_EQ(printed(zeros({0, 3})), "[] of shape [0, 3]");
  EXPECT_EQ(printed(Shape{2, 3}), "[2, 3]");
  EXPECT_TRUE(holds(printed(arange(5000)), "..."));
}

TEST(Tensor, UpdatesInPlaceOnlyWhenNobodyElseCanSee) {
  Tensor x = zeros({1000});
  const float* const first = x.data<float>().data();
  x += 1;
  x.set({3}, 7);
  EXPECT_EQ(x.data<float>().data(), first);
  const Tensor view = x[slice(0, 5)];
  x *= 2;
  EXPECT_SAME(view, tensor({1.0F, 1.0F, 1.0F, 7.0F, 1.0F}));
  EXPECT_EQ(x[3].item(), 14);
}

TEST(Factories, CountAndFill) {
  EXPECT_SAME(arange(7, 0, -3, i64, device()), tensor({int64_t{7}, int64_t{4}, int64_t{1}}));
  EXPECT_SAME(linspace(0, 1, 5, f64, device()), tensor({0.0, 0.25, 0.5, 0.75, 1.0}));
  EXPECT_SAME(eye(2, i32, device()), tensor({{1, 0}, {0, 1}}));
  EXPECT_SAME(full_like(ones({2}, u8, device()), 200), tensor({200, 200}, u8));
  EXPECT_ERROR("full: 300 does not fit into u8", full({1}, 300, u8));
}

TEST(Random, RepeatsFromASeedOrAStateForAnyThreadCount) {
  const auto draw = [](int threads) {
    set_num_threads(threads);
    manual_seed(5);
    return randn({300'000}, f32, device());
  };
  const Tensor x = draw(1), state = rng_state(), next = rand({3});
  EXPECT_SAME(draw(3), x);
  EXPECT_NEAR(mean(x).item(), 0, 0.01);
  EXPECT_NEAR(stddev(x).item(), 1, 0.01);
  EXPECT_FALSE(equal(rand({3}), rand({3})));
  set_rng_state(state);
  EXPECT_SAME(rand({3}), next);
}

TEST(Random, DrawsIntegersPermutationsAndWeightedSamples) {
  manual_seed(0);
  const Tensor dice = randint(1, 7, {6000}, i64, device());
  EXPECT_TRUE(amin(dice) == 1 && amax(dice) == 6);
  EXPECT_SAME(sort(randperm(100, device())).values, arange(100));
  const Tensor weights = tensor({1.0, 0.0, 3.0}).to(device());
  EXPECT_CLOSE(mean(one_hot(multinomial(weights, 20'000, true), 3), 0),
               tensor({0.25F, 0.0F, 0.75F}), 0.02);
  EXPECT_SAME(sort(multinomial(weights, 2)).values, tensor({int64_t{0}, int64_t{2}}));
  EXPECT_ERROR("positive weights", multinomial(weights, 3));
}

}  // namespace
}  // namespace reel::test
