// Starts and ends at which a minimizer could claim too much, or give up too soon.
#include "optim/minima.h"

namespace reel::test {
namespace {

using namespace optim;
using X = const Tensor&;

TEST(HardStarts, EntropyHasNoMinimumOnItsBound) {
  const auto f = [](X x) { return xlogy(x, x) + x; };
  expect_minimum(minimize(f, scalar(0.5), {.lower = scalar(0.0)}), scalar(std::exp(-2.0)), 1e-6);
  const Result from_the_pole = minimize(f, scalar(0.0), {.lower = scalar(0.0)});
  EXPECT_EQ(from_the_pole.status == Status::converged, from_the_pole.value < -0.135)
      << from_the_pole;
}

TEST(HardStarts, AFitLeavesTheTipOfACone) {
  const Result fit =
      least_squares([](X x) { return stack({vector_norm(x) - 1, x[0] - x[1]}); }, zeros({2}, f64));
  EXPECT_EQ(fit.status, Status::converged) << fit;
  EXPECT_CLOSE(abs(fit.x), full({2}, std::sqrt(0.5), f64), 1e-7);
}

TEST(HardStarts, APeakWhoseHeightEndsOnItsBoundIsAMinimum) {
  const Tensor u = linspace(-1, 1, 9, f64), y = 1 + 2 * u - 0.05 * exp(-square(u / 0.3));
  const auto misfit = [&](X x) {
    return x[0] + x[1] * u + x[2] * exp(-square((u - x[3]) / 0.3)) - y;
  };
  for (const double place : {0.0, 0.05}) {
    const Result fit = least_squares(misfit, tensor({1.0, 1.0, 0.5, place}),
                                     {.lower = tensor({-HUGE_VAL, -HUGE_VAL, 0.0, -0.1}),
                                      .upper = tensor({HUGE_VAL, HUGE_VAL, HUGE_VAL, 0.1})});
    EXPECT_EQ(fit.status, Status::converged) << fit;
    EXPECT_CLOSE(fit.x[slice(0, 3)], tensor({mean(y).item(), 2.0, 0.0}), 1e-7);
  }
}

// Meyer's model of a thermistor, whose first parameter falls to 1e-50 on the way.
TEST(CpuHardStarts, AFitFollowsALongCurvedValley) {
  const Tensor t = 50 + 5 * arange(16, f64), truth = tensor({5.6e-3, 6.2e3, 3.4e2});
  const auto model = [&](X x) { return x[0] * exp(x[1] / (t + x[2])); };
  const Tensor y = model(truth);
  for (const double shift : {0.9, 1.0, 1.1}) {
    const Result fit =
        least_squares([&](X x) { return model(x) - y; }, shift * tensor({2.0, 4e5, 2.5e4}));
    EXPECT_EQ(fit.status, Status::converged) << fit;
    EXPECT_CLOSE(fit.x / truth, ones_like(truth), 1e-7);
  }
}

}  // namespace
}  // namespace reel::test
