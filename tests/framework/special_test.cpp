// The series and the scalar forms of the special functions, over their whole ranges.
#include <cmath>
#include <numbers>

#include "support/targets.h"

namespace reel::test {
namespace {

using CpuSeries = OnEachTarget;

/// The largest error, in epsilons of the result.
double worst_error(const Tensor& x, const Function& op,
                   const std::function<long double(long double)>& exact) {
  const std::vector<double> in = x.to_vector<double>(), out = op(x).to_vector<double>();
  long double worst = 0;
  for (size_t i = 0; i < in.size(); ++i) {
    const long double want = exact(in[i]), error = out[i] == want ? 0 : std::abs(out[i] / want - 1);
    if (!(error <= worst)) worst = error;
    if (std::isnan(worst)) break;
  }
  return static_cast<double>(worst) / (x.dtype() == f32 ? 0x1p-23 : 0x1p-52);
}

TEST_P(CpuSeries, AreWithinAFewRoundings) {
  using Long = long double;
#ifdef __MINGW32__  // whose acoshl, erfcl and powl are less exact than the functions of doubles
  using Exact = double;
#else
  using Exact = Long;
#endif
  for (const DType dtype : {f32, f64}) {
    SCOPED_TRACE(dtype);
    const auto range = [&](double low, double high) {
      return linspace(low, high, 4001, f64).to(dtype);
    };
    const Tensor positive = exp(range(-80, 80)), unit = range(-0.99999, 0.99999);
    EXPECT_LT(worst_error(positive, log2, [](Long x) { return std::log2(x); }), 2);
    EXPECT_LT(worst_error(positive, log10, [](Long x) { return std::log10(x); }), 2);
    EXPECT_LT(worst_error(positive + 1, acosh, [](Exact x) { return std::acosh(x); }), 4);
    EXPECT_LT(worst_error(unit, atanh, [](Long x) { return std::atanh(x); }), 4);
    EXPECT_LT(worst_error(unit, asin, [](Long x) { return std::asin(x); }), 4);
    EXPECT_LT(worst_error(unit, acos, [](Long x) { return std::acos(x); }), 4);
    EXPECT_LT(
        worst_error(range(-6, dtype == f32 ? 9 : 26), erfc, [](Exact x) { return std::erfc(x); }),
        6);
    const auto inverse_erf = [](Long x) {
      Long y = 0;
      for (int step = 0; step < 40; ++step)
        y -= (x > 0.5    ? (1 - x) - std::erfc(y)
              : x < -0.5 ? std::erfc(-y) - (1 + x)
                         : std::erf(y) - x) *
             std::exp(y * y) / (2 * std::numbers::inv_sqrtpi_v<Long>);
      return y;
    };
    EXPECT_LT(worst_error(unit, erfinv, inverse_erf), 6);
    for (const float exponent : {-7.0F, -0.3F, 1.7F, 5.0F, 30.5F}) {
      const auto power = [&](const Tensor& x) { return pow(x, exponent); };
      EXPECT_LT(
          worst_error(range(0.1, 12), power, [&](Exact x) { return std::pow(x, Exact{exponent}); }),
          2)
          << exponent;
    }
  }
}

TEST_P(CpuSeries, AreExactWhereTheResultIsAWholeNumber) {
  for (const DType dtype : {f32, f64}) {
    const int64_t most = int64_t{1} << (dtype == f32 ? 24 : 53);
    std::vector<int64_t> bases, exponents, powers;
    for (int64_t base = -300; base <= 300; ++base) {
      for (int64_t k = 0, power = 1; k < 54 && std::abs(power) <= most; ++k, power *= base) {
        bases.push_back(base);
        exponents.push_back(k);
        powers.push_back(power);
      }
    }
    EXPECT_SAME(pow(tensor(bases, dtype), tensor(exponents, dtype)), tensor(powers, dtype));
    const Tensor k = arange(11, dtype), roots = arange(1, 200, dtype);
    EXPECT_SAME(pow(square(roots), 1.5), roots * roots * roots);
    EXPECT_SAME(log10(pow(10, arange(-30, 31, dtype))), arange(-30, 31, dtype));
    EXPECT_SAME(log2(pow(2, 9 * k - 50)), 9 * k - 50);
  }
}

TEST_P(CpuSeries, HaveThePowersOfCAtZerosInfinitiesAndNaN) {
  const std::vector<double> values{0.0, -0.0,   1,     -1,       0.5,       -2,
                                   3,   1e-310, 1e300, HUGE_VAL, -HUGE_VAL, NAN};
  const std::vector<double> got =
      pow(unsqueeze(tensor(values), 1), tensor(values)).to_vector<double>();
  for (size_t i = 0; i < got.size(); ++i) {
    const double want = std::pow(values[i / values.size()], values[i % values.size()]);
    EXPECT_TRUE(std::isnan(want) ? std::isnan(got[i])
                                 : std::signbit(got[i]) == std::signbit(want) &&
                                       (got[i] == want || std::abs(got[i] / want - 1) < 1e-15))
        << values[i / values.size()] << " to the " << values[i % values.size()] << " is " << got[i];
  }
}

REEL_ON_EACH_TARGET(CpuSeries);

TEST(Special, HaveDerivativesOfAnyOrder) {
  const Variable x(tensor({1.0, -0.5}).to(device()));
  Tensor y = lgamma(x);
  for (int order = 0; order < 4; ++order) y = grad(sum(y), x, {.create_graph = true});
  const double pi4 = std::pow(std::numbers::pi, 4);
  EXPECT_CLOSE(y, tensor({pi4 / 15, pi4 + 96}));
  const Variable far(scalar(-1e6).to(device()));
  EXPECT_CLOSE(grad(grad(log_ndtr(far), far, {.create_graph = true}), far), scalar(-1 + 1e-12),
               1e-14);
}

TEST(Searchsorted, PutsNaNLastAndTakesEitherSide) {
  const Tensor sorted = tensor(std::vector<double>{1, 2, 2, NAN}).to(device());
  const Tensor values = tensor(std::vector<double>{2, 9, NAN}).to(device());
  EXPECT_EQ(searchsorted(sorted, values).to_vector<int>(), std::vector({1, 3, 3}));
  EXPECT_EQ(searchsorted(sorted, values, {.right = true}).to_vector<int>(), std::vector({3, 3, 4}));
}

TEST(Stack, TakesNumbersInTheShapeAndDtypeOfItsTensors) {
  const Variable x(scalar(2.0).to(device()));
  EXPECT_SAME(stack({x, 0.1, 3 * x}), tensor({2.0, 0.1, 6.0}));
  EXPECT_SAME(grad(sum(stack({x, 0.1, 3 * x})), x), scalar(4.0));
  EXPECT_SAME(stack({1, zeros({2}, f32, device())}, 1), tensor({{1.0F, 0.0F}, {1.0F, 0.0F}}));
}

}  // namespace
}  // namespace reel::test
