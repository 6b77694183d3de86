// Derivatives where an infinity meets a zero, and where nothing was taped.
#include <cmath>

#include "support/helpers.h"

namespace reel::test {
namespace {

using X = const Tensor&;
constexpr double inf = HUGE_VAL;

Tensor slope(const Function& f, const Tensor& at) {
  return value_and_grad([&](X x) { return sum(f(x)); }, at.to(device())).derivative;
}

/// The slopes of an elementwise function in reverse mode, in forward mode and compiled.
void expect_slopes(const Function& f, const Tensor& at, const Tensor& wanted) {
  const Tensor x = at.to(device());
  EXPECT_CLOSE(slope(f, x), wanted);
  EXPECT_CLOSE(jvp(f, x, ones_like(x)).derivative, wanted);
  EXPECT_CLOSE(compile([&](X t) { return slope(f, t); }, {.strict = true})(x), wanted);
}

TEST(Limits, AnInfiniteFactorTimesZeroIsZeroInEveryMode) {
  expect_slopes([](X x) { return 1 / (1 + exp(-x)); }, tensor({-800.0, 0.0}), tensor({0.0, 0.25}));
  expect_slopes([](X x) { return sqrt(x * 0); }, tensor({1.0, 2.0}), tensor({0.0, 0.0}));
  expect_slopes([](X x) { return 0 * sqrt(x); }, tensor({0.0, 2.0}), tensor({0.0, 0.0}));
  expect_slopes([](X x) { return tanh(exp(x)); }, tensor({800.0}), tensor({0.0}));
  expect_slopes([](X x) { return exp(-exp(x)); }, tensor({800.0}), tensor({0.0}));
  expect_slopes([](X x) { return atan(exp(x)); }, tensor({800.0}), tensor({0.0}));
  expect_slopes([](X x) { return pow(inf, x); }, tensor({-1.0}), tensor({0.0}));
  expect_slopes(nn::gelu, tensor({-inf, inf}), tensor({0.0, 1.0}));
  expect_slopes(nn::silu, tensor({inf}), tensor({1.0}));
}

TEST(Limits, AZeroGradientBeatsANanButANanGradientStays) {
  EXPECT_SAME(slope([](X x) { return 0 * sqrt(x); }, tensor({-1.0})), tensor({0.0}));
  EXPECT_TRUE(isnan(slope([](X x) { return x * 0 * NAN; }, tensor({1.0}))));
  EXPECT_TRUE(isnan(slope([](X x) { return x / inf * NAN; }, tensor({1.0}))));
}

TEST(Limits, InfiniteTermsTakeTheWholeGradient) {
  const auto pair = [](X x) { return logaddexp(x[0], x[1]); };
  for (const Function& f : {Function(pair), Function([](X x) { return logsumexp(x); })}) {
    EXPECT_SAME(slope(f, tensor({inf, 1.0})), tensor({1.0, 0.0}));
    EXPECT_SAME(slope(f, tensor({-inf, inf})), tensor({0.0, 1.0}));
    EXPECT_SAME(slope(f, tensor({-inf, 1.0})), tensor({0.0, 1.0}));
    EXPECT_SAME(slope(f, tensor({inf, inf})), tensor({0.5, 0.5}));
    EXPECT_SAME(slope(f, tensor({-inf, -inf})), tensor({0.0, 0.0}));
    EXPECT_EQ(f(tensor({inf, inf})).item(), inf);
    EXPECT_EQ(f(tensor({-inf, -inf})).item(), -inf);
    EXPECT_TRUE(isnan(f(tensor({inf, std::nan("")}))));
  }
  EXPECT_SAME(slope([](X x) { return vector_norm(x, 3); }, tensor({-inf, 1.0})),
              tensor({-1.0, 0.0}));
}

TEST(Limits, GradOfWhatNoGradLeftOffTheTapeThrows) {
  const Variable q(tensor({-1.0, 2.0})), unused(ones({2}));
  const Tensor taped = sum(square(q));
  const NoGrad no_grad;
  EXPECT_ERROR("use value_and_grad()", grad(sum(square(q)), q));
  const Tensors both = grad(taped, {q, unused});
  EXPECT_SAME(both[0], tensor({-2.0, 4.0}));
  EXPECT_SAME(both[1], zeros({2}));
}

}  // namespace
}  // namespace reel::test
