// The distributions that have only `sample` and `log_prob`.
#include <numbers>

#include "support/helpers.h"

namespace reel::test {
namespace {

using namespace distributions;

/// The density sums to 1 over a fine `grid` [n, 1], and the draws' mean of tanh(x / 10), which even
/// heavy tails have, is the density's.
void expect_draws_follow_density(const auto& distribution, const Tensor& grid) {
  const Tensor masses = exp(distribution.log_prob(here(grid))) * (grid[1] - grid[0]).item();
  EXPECT_CLOSE(sum(masses, 0), ones({2}, f64), 2e-3);
  const auto draw_some = [&] { return distribution.sample({2000}); };
  manual_seed(0);
  const Tensor draws = draw_some(), bent = tanh(draws / 10);
  EXPECT_FALSE(draws.requires_grad());
  const Tensor miss = mean(bent, 0) - sum(masses * tanh(here(grid) / 10), 0);
  EXPECT_TRUE(all(abs(miss) < 5 * stddev(bent, 0) / std::sqrt(2000.0))) << miss;
  manual_seed(0);
  EXPECT_CLOSE(compile(draw_some, {.strict = true})(), draws, 1e-9);
}

TEST(DistributionFamilies, DrawWhatTheirDensitiesDescribe) {
  const Tensor a = Variable(here(tensor({2.0, 7.0}))), b = here(tensor({1.5, 3.0}));
  const auto line = [](double from, double to) {
    return unsqueeze(linspace(from, to, 4000, f64), 1);
  };
  expect_draws_follow_density(Uniform(-b, a), line(-3.1, 7.1));
  expect_draws_follow_density(Gamma(a, b), line(-1, 20));
  expect_draws_follow_density(Beta(a, b), line(-0.1, 1.1));
  expect_draws_follow_density(StudentT(a, b, 0.5), line(-60, 60));
  expect_draws_follow_density(Poisson(square(a)), unsqueeze(arange(120, f64), 1) - 3);
}

TEST(DistributionFamilies, KeepTinyConcentrationsInsideOfTheSupport) {
  manual_seed(0);
  const Tensor tiny = here(full({3}, 0.005F));
  const auto expect_finite = [](const auto& each) {
    EXPECT_TRUE(all(isfinite(each.log_prob(each.sample({200})))));
  };
  expect_finite(Gamma(tiny, 1));
  expect_finite(Beta(tiny, tiny));
  expect_finite(Dirichlet(tiny));
  // The mean of the logarithm is digamma(0.3), with a variance of 12.2.
  EXPECT_NEAR(mean(log(Gamma(0.3, 1).sample({40'000}))).item(), -3.5025, 0.09);
}

TEST(DistributionFamilies, LoseNoDigitsToLargeParameters) {
  for (const double rate : {1e7, 1e15}) {
    const double peak = -std::log(2 * std::numbers::pi * rate) / 2;
    EXPECT_CLOSE(Poisson(rate).log_prob(scalar(rate)), scalar(peak), 1e-8);
    EXPECT_NEAR(var(Poisson(scalar(rate)).sample({10'000})).item() / rate, 1, 0.07);
  }
  EXPECT_CLOSE(Gamma(1e6, 1).log_prob(scalar(1e6F)), scalar(-7.826694F), 1e-6);
  EXPECT_SAME(Poisson(0).sample({2}), zeros({2}));
}

TEST(DistributionFamilies, HaveVectors) {
  manual_seed(0);
  const Tensor factor = here(tensor({{2.0, 0.0}, {-1.5, 0.5}})), centre = here(tensor({1.0, -3.0}));
  const MultivariateNormal normal(centre, factor), two(centre, stack({factor, factor}));
  const Tensor away = normal.sample({4000}) - centre;
  EXPECT_CLOSE(matmul(transpose(away), away) / 4000, matmul(factor, transpose(factor)), 0.1);
  const Tensor point = centre + matmul(factor, here(tensor({3.0, 4.0})));
  const double expected = -12.5 - std::log(2 * std::numbers::pi);
  EXPECT_CLOSE(normal.log_prob(stack({point, point})), full({2}, expected, f64));
  EXPECT_CLOSE(two.log_prob(point), full({2}, expected, f64));
  EXPECT_EQ(two.sample({3}).shape(), Shape({3, 2, 2}));

  const Dirichlet shares(here(tensor({2.0, 6.0})));
  EXPECT_CLOSE(mean(shares.sample({4000}), 0), tensor({0.25, 0.75}), 0.02);
  EXPECT_CLOSE(shares.log_prob(here(tensor({{0.3, 0.7}, {0.3, 0.3}}))),
               stack({Beta(2, 6).log_prob(scalar(0.3)), scalar(-HUGE_VAL)}));
}

TEST(DistributionFamilies, NameWhatIsWrong) {
  EXPECT_ERROR("Uniform: low must be below high", Uniform(1, 1));
  EXPECT_ERROR("Gamma: the rate must be finite and above 0", Gamma(1, 0));
  EXPECT_ERROR("Beta: the concentrations", Beta(1, NAN));
  EXPECT_ERROR("StudentT: the degrees of freedom", StudentT(-1));
  EXPECT_ERROR("Poisson: the rate must be finite", Poisson(HUGE_VAL));
  EXPECT_ERROR("Dirichlet: needs vectors of 3 elements", Dirichlet(ones({3})).log_prob(ones({1})));
  EXPECT_ERROR("cholesky(covariance)", MultivariateNormal(zeros({2}), eye(2) + 0.5));
  EXPECT_ERROR("does not suit", MultivariateNormal(zeros({3}), eye(2)));
  EXPECT_TRUE(isnan(Uniform(0, 1).log_prob(scalar(NAN))));
}

}  // namespace
}  // namespace reel::test
