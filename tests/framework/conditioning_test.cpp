// Matrices that are singular, badly scaled or not symmetric.
#include "support/helpers.h"

namespace reel::test {
namespace {

TEST(Conditioning, LstsqKeepsColumnsInAnyUnits) {
  const Tensor year = 1990 + remainder(arange(1000, f32), 30);
  EXPECT_CLOSE(lstsq(stack({ones_like(year), year}, 1), 3 * (year - 2000))[1], scalar(3.0F), 1e-4);
  const Tensor t = 1.7e9 + 200 * arange(50, f64);
  EXPECT_CLOSE(lstsq(stack({t, ones_like(t)}, 1), 0.002 * (t - 1.7e9) + 5)[0], scalar(0.002), 1e-7);
  const Tensor u = rand({200'000, 2}), units = tensor({1e-6F, 1e6F});
  EXPECT_CLOSE(lstsq(u * units, sum(u, 1)) * units, ones({2}), 1e-4);
}

TEST(Conditioning, LstsqGivesTheLeastNormInTheUsersUnits) {
  EXPECT_CLOSE(lstsq(tensor({{1.0, 2.0}, {2.0, 4.0}}), tensor({5.0, 10.0})), tensor({1.0, 2.0}));
  EXPECT_CLOSE(lstsq(tensor({{3.0, 4000.0}}), tensor({9 + 16e6})), tensor({3.0, 4000.0}));
  EXPECT_CLOSE(lstsq(tensor({{0.0, 1.0}, {0.0, 1.0}}), tensor({1.0, 3.0})), tensor({0.0, 2.0}));
}

TEST(Conditioning, AMatrixThatIsSingularButForRoundingIsRefused) {
  manual_seed(0);
  for (const DType dtype : {f32, f64}) {
    for (const int64_t n : {3, 4, 8, 20, 70}) {
      SCOPED_TRACE(printed(dtype) + " " + printed(n));
      const Tensor thin = randn({n, n - 1}, f64), b = ones({n}, dtype);
      const Tensor a = matmul(thin, randn({n - 1, n}, f64)).to(dtype);
      EXPECT_ERROR("singular to within rounding; use lstsq", solve(a, b));
      EXPECT_ERROR("singular to within rounding", inv(a));
      EXPECT_THROW((void)cholesky(matmul(thin, transpose(thin)).to(dtype)), NumericalError);
    }
  }
}

TEST(Conditioning, ARegularMatrixIsSolvedInAnyUnits) {
  const Tensor i = arange(8, f64), hilbert = 1 / (unsqueeze(i, 1) + i + 1);
  EXPECT_CLOSE(solve(hilbert, sum(hilbert, 1)), ones({8}, f64), 1e-4);
  EXPECT_CLOSE(solve(tensor({{1e-200, 2e-200}, {1e100, 1e100}}), tensor({3e-200, 2e100})),
               ones({2}, f64));
  const Tensor units = pow(10, 30 * i - 100), a = eye(8, f64) + 0.1;
  EXPECT_CLOSE(solve(a * units, sum(a, 1)) * units, ones({8}, f64));
  EXPECT_CLOSE(cholesky(a * units * unsqueeze(units, 1)) / unsqueeze(units, 1), cholesky(a));
}

TEST(Conditioning, WithNoCheckABadMatrixSpoilsOnlyItsOwnResult) {
  const Tensor a = here(tensor({{{4.0, 0.0}, {0.0, 9.0}}, {{1.0, 1.0}, {1.0, 1.0}}}));
  const Tensor b = here(tensor({4.0, 18.0}));
  const Tensor solved = vmap([&](const Tensor& x) { return solve(x, b, {.check = false}); })(a);
  const Tensor inverse = inv(a, {.check = false});
  const Tensor factors = cholesky(stack({a[0], -a[0]}), {.check = false});
  EXPECT_CLOSE(solved[0], tensor({1.0, 2.0}));
  EXPECT_CLOSE(inverse[0], diag(tensor({0.25, 1.0 / 9})));
  EXPECT_CLOSE(factors[0], diag(tensor({2.0, 3.0})));
  for (const Tensor& each : {solved, inverse, factors}) EXPECT_FALSE(all(abs(each[1]) < 1e12));
  EXPECT_ERROR("{.check = false}", solve(a, b));
}

TEST(Conditioning, EighAndCholeskyNeedSymmetryToWithinRounding) {
  const Tensor lower = tensor({{2.0, 0.0}, {1.0, 2.0}}), whole = lower + triu(transpose(lower), 1);
  EXPECT_ERROR("eigh: needs a symmetric matrix", eigh(lower));
  EXPECT_ERROR("cholesky: needs a symmetric matrix", cholesky(lower));
  EXPECT_CLOSE(eigh(whole + 1e-12 * lower).values, tensor({1.0, 3.0}), 1e-11);
  const auto both = [](const Tensor& x) { return cholesky(x) + eigh(x).values; };
  EXPECT_TRUE(passes(gradcheck(both, whole)));
}

}  // namespace
}  // namespace reel::test
