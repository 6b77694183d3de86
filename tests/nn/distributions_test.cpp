#include <cmath>

#include "support/helpers.h"

namespace reel::test {
namespace {

using namespace distributions;

/// Entropy and divergence are means over draws, which ties all of the members to each other.
template <class D>
void expect_consistent(const D& p, const D& q) {
  manual_seed(0);
  const Tensor draws = compile([&] { return p.sample({40'000}); }, {.strict = true})();
  EXPECT_CLOSE(-mean(p.log_prob(draws), 0), p.entropy(), 0.02);
  EXPECT_CLOSE(mean(p.log_prob(draws) - q.log_prob(draws), 0), kl_divergence(p, q), 0.04);
  EXPECT_FALSE(draws.requires_grad());
}

TEST(Distributions, DrawWhatTheirFormulasDescribe) {
  expect_consistent(Normal(here(tensor({1.0, -2.0})), 2), Normal(0, here(tensor({1.0, 3.0}))));
  expect_consistent(Categorical(here(tensor({{0.0, 1.0, -HUGE_VAL}, {5.0, 3.0, 4.0}}))),
                    Categorical(here(tensor({2.0, 0.0, 1.0}))));
  expect_consistent(Bernoulli(here(tensor({-1.0, 2.0, HUGE_VAL}))), Bernoulli(here(tensor({0.5}))));
  EXPECT_CLOSE(Normal(1, scalar(2.0)).log_prob(scalar(3.0)), scalar(-2.112085713764618));
}

TEST(Distributions, HaveGradientsAlsoBesideAClassThatIsMaskedOut) {
  const Tensor mask = here(tensor({0.0, -HUGE_VAL, 0.0})), x = here(tensor({0.3, 0.5, 1.2}));
  const Function terms[] = {
      [&](const Tensor& a) { return Categorical(a + mask).entropy(); },
      [&](const Tensor& a) {
        return kl_divergence(Categorical(a + mask), Categorical(square(a) + mask));
      },
      [&](const Tensor& a) {
        return Bernoulli(a - 0.5).log_prob(x > 0.4) + Bernoulli(a).entropy();
      },
      [&](const Tensor& a) {
        return kl_divergence(Normal(a, square(a)), Normal(0, a)) + Normal(a, a).rsample();
      }};
  for (const Function& term : terms) EXPECT_TRUE(passes(gradcheck(term, x, {.order = 2})));
}

TEST(CpuDistributions, RefuseParametersOutsideOfTheirRanges) {
  EXPECT_ERROR("above 0", Normal(0, tensor({1.0, 0.0})));
  EXPECT_ERROR("finite logit", Categorical(full({3}, -HUGE_VAL)));
  EXPECT_ERROR("NaN", Bernoulli(scalar(NAN)));
  EXPECT_ERROR("Categorical: index 3", Categorical(zeros({3})).log_prob(scalar(3)));
  EXPECT_ERROR("Bernoulli: shapes", Bernoulli(zeros({3})).log_prob(zeros({2})));
  EXPECT_ERROR("kl_divergence: shapes",
               kl_divergence(Bernoulli(zeros({3})), Bernoulli(zeros({2}))));
  EXPECT_ERROR("Normal: ", Normal(0, 1).sample({-1}));
  EXPECT_SAME(kl_divergence(Bernoulli(scalar(-900.0)), Bernoulli(scalar(-HUGE_VAL))),
              scalar(HUGE_VAL));
}

}  // namespace
}  // namespace reel::test
