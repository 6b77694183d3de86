// The reduction engine itself.
#include <reel/internal/building_blocks.h>

#include <cmath>

#include "support/helpers.h"

namespace reel::test {
namespace {

using detail::reduce;
using detail::Reducer;

TEST(ReductionEngine, ScalesOnceAndAddsIntoAnOutputInOnePass) {
  const Tensor x = reshape(arange(120, f32, device()), {2, 3, 4, 5});
  // One axis, neighbours, and separated ones.
  for (const std::vector<int>& axes : {std::vector{2}, std::vector{1, 2}, std::vector{0, 1, 3}}) {
    uint32_t mask = 0;
    Tensor sums = x;
    for (const int axis : axes | std::views::reverse) {
      mask |= 1U << axis;
      sums = select(cumsum(sums, axis), axis, -1);
    }
    Tensor output = full_like(sums, 1000);
    const void* const memory = detail::layout_of(output).data;
    const Stats before = stats(device());
    output = reduce(x, Reducer::sum, mask, false, 0.5, std::move(output));
    EXPECT_EQ(stats(device()).kernel_launches, before.kernel_launches + 1);
    EXPECT_EQ(detail::layout_of(output).data, memory);
    EXPECT_SAME(output, sums / 2 + 1000);
  }
}

TEST(ReductionEngine, LeavesASharedAddendAlone) {
  const Tensor addend = ones({3}, f32, device());
  EXPECT_SAME(reduce(ones({2, 3}, f32, device()), Reducer::sum, 1, false, 2, addend), full({3}, 5));
  EXPECT_SAME(addend, ones({3}));
}

TEST(LargeReductions, SumsOf32MillionFloatsAreWithinTwoUlpAlongAnyAxis) {
  constexpr int64_t n = 1 << 25;
  const Tensor tenths = full({n}, 0.1F, f32, device());
  const auto expect_ulps = [](const Tensor& sums, int64_t terms) {
    const double exact = double{0.1F} * static_cast<double>(terms);
    EXPECT_LE(amax(abs(sums.to(f64) - exact)).item(), 2 * std::ldexp(1.0, std::ilogb(exact) - 23))
        << terms;
  };
  expect_ulps(sum(tenths), n);
  for (const int64_t width : {2, 16, 4096}) {
    expect_ulps(sum(reshape(tenths, {-1, width}), 0), n / width);
    expect_ulps(sum(reshape(tenths, {width, -1}), 1), n / width);
    expect_ulps(sum(reshape(tenths, {-1, 4, width}), except(1)), n / 4);
  }
}

TEST(LargeReductions, GiveTheSameBitsForAnyThreadCount) {
  manual_seed(0);
  const Tensor x = randn({70, 130, 150}, f32, device());
  for (const Axes& axes : {all_axes, Axes(0), Axes(2), except(1), except(2)}) {
    set_num_threads(1);
    const Tensor alone = sum(x, axes);
    set_num_threads(3);
    EXPECT_SAME(sum(x, axes), alone);
    EXPECT_CLOSE(alone, sum(x.to(cpu).to(f64), axes), 2e-6);
  }
}

TEST(ReductionEngine, NormsDoNotOverflowAndNanWins) {
  EXPECT_CLOSE(vector_norm(tensor({3e30F, 4e30F}).to(device())), scalar(5e30), 1e-7);
  EXPECT_CLOSE(vector_norm(tensor({3e-300, 4e-300}).to(device())), scalar(5e-300));
  Tensor x = zeros({1000}, f32, device());
  x.set({617}, NAN);
  EXPECT_TRUE(isnan(amax(x)) && isnan(amin(x)) && argmax(x) == 617);
  EXPECT_EQ(amax(full({9}, -HUGE_VAL, f32, device())).item(), -HUGE_VAL);
}

}  // namespace
}  // namespace reel::test
