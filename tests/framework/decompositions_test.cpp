// Decompositions at the sizes, scales and degeneracies that the table of ops leaves out.
#include <cmath>

#include "support/helpers.h"

namespace reel::test {
namespace {

TEST(CpuDecompositions, MultiplyOutAgainAtEverySizeAndScale) {
  manual_seed(0);
  for (const auto& [m, n] : {std::pair{1, 1}, {5, 17}, {16, 16}, {70, 33}, {60, 100}}) {
    for (const double scale : {1e-200, 1.0, 1e200}) {
      SCOPED_TRACE(testing::Message() << m << " by " << n << " at " << scale);
      const Tensor a = scale * randn({m, n}, f64), identity = eye(std::min(m, n), f64);
      const auto [u, s, vh] = svd(a);
      EXPECT_CLOSE(matmul(u * s, vh), a);
      EXPECT_CLOSE(matmul(transpose(u), u), identity);
      EXPECT_SAME(sort(s, 0, {.descending = true}).values, s);
      const auto [q, r] = qr(a);
      EXPECT_CLOSE(matmul(q, triu(r)), a);
      EXPECT_CLOSE(matmul(transpose(q), q), identity);
      const Tensor half = scale * randn({m, m}, f64);
      const auto [values, vectors] = eigh(half + transpose(half));
      EXPECT_CLOSE(matmul(vectors * values, transpose(vectors)), half + transpose(half));
    }
  }
}

TEST(CpuDecompositions, TakeManyEqualValuesAndLostRank) {
  for (const Tensor& a :
       {ones({40, 40}, f64), eye(40, f64), zeros({40, 20}, f64), triu(ones({64, 64}, f64), 30)}) {
    const auto [u, s, vh] = svd(a);
    EXPECT_CLOSE(matmul(u * s, vh), a);
    EXPECT_CLOSE(matmul(vh, transpose(vh)), eye(a.size(1), f64));
  }
  EXPECT_CLOSE(lstsq(ones({40, 20}, f64), ones({40}, f64)), full({20}, 0.05, f64));
  const Variable identity(eye(3, f64));
  EXPECT_CLOSE(grad(sum(square(eigh(identity).values)), identity), 2 * eye(3, f64));
  EXPECT_CLOSE(grad(sum(svd(identity).s), identity), eye(3, f64));
}

TEST(CpuDecompositions, OfLargeFloatMatricesMultiplyOutAndKeepValuesThatFloatsWouldLose) {
  for (const Shape& shape : {Shape{2, 70, 40}, Shape{40, 70}, Shape{50, 50}}) {
    const Tensor a = randn(shape), gram = matmul(transpose(a), a);
    const auto [u, s, vh] = svd(a);
    EXPECT_CLOSE(matmul(u * unsqueeze(s, -2), vh), a, 1e-5);
    const auto [q, r] = qr(a);
    EXPECT_CLOSE(matmul(q, r), a, 1e-5);
    const auto [values, vectors] = eigh(gram);
    EXPECT_CLOSE(matmul(vectors * unsqueeze(values, -2), transpose(vectors)), gram, 1e-5);
  }
  const Tensor factor = randint(-5, 6, {60, 20}, f32), low_rank = matmul(factor, transpose(factor));
  EXPECT_LT(amax(abs(eigh(low_rank).values[slice(0, 40)])).item(), 1e-9);
  EXPECT_LT(svd(low_rank).s[20].item(), 1e-9);
  EXPECT_ERROR("symmetric", eigh(randn({40, 40})));
}

TEST(CpuLstsq, IsAsPreciseAsTheConditionOfATallMatrixAllows) {
  manual_seed(0);
  for (const double condition : {1.0, 900.0, 1e7}) {
    const Tensor sizes = pow(condition, linspace(0, 1, 6, f64)), x = randn({6}, f64);
    const Tensor a = matmul(qr(randn({200, 6}, f64)).q * sizes, qr(randn({6, 6}, f64)).q);
    EXPECT_CLOSE(lstsq(a, matmul(a, x)), x, 1e-14 * condition);
  }
}

TEST(CpuDecompositions, GiveNaNForAMatrixThatIsNotFiniteAndSpareItsNeighbours) {
  const Tensor batch = stack({full({2, 2}, NAN, f64), eye(2, f64)});
  for (const Tensor& result :
       {eigh(batch).values, svd(batch).s, qr(batch).r, matrix_exp(batch), det(batch)}) {
    EXPECT_TRUE(all(isnan(result[0])));
    EXPECT_TRUE(all(isfinite(result[1])));
  }
}

TEST(CpuDeterminant, HasTheCofactorsForAGradientWhereItIsZeroAndNeverOverflowsOnItsWay) {
  const Variable singular(tensor({{1.0, 2.0}, {2.0, 4.0}}));
  EXPECT_SAME(det(singular), scalar(0.0));
  EXPECT_CLOSE(grad(det(singular), singular), tensor({{4.0, -2.0}, {-2.0, 1.0}}));
  EXPECT_SAME(slogdet(singular).logabsdet, scalar(-HUGE_VAL));
  EXPECT_FALSE(any(isfinite(grad(slogdet(singular).logabsdet, singular))));
  EXPECT_ERROR("inv: the matrix is singular", inv(singular));
  EXPECT_CLOSE(det(diag(tensor({1e200, 1e200, -1e-200, 1e-200}))), scalar(-1.0));
}

TEST(CpuSolve, TakesItsGradientsFromTheFactorsThatItHas) {
  manual_seed(0);
  for (const int64_t n : {3, 40, 131}) {
    for (const int64_t columns : {1, 20}) {
      const Variable a(randn({n, n}, f64)), b(randn({n, columns}, f64));
      const Tensor x = solve(a, b), g = randn_like(x), db = solve(transpose(a), g);
      const Profiler profiler;
      const Tensors gradients = grad(sum(x * g), {a, b});
      EXPECT_FALSE(holds(printed(profiler), "lu "));
      EXPECT_CLOSE(gradients[1], db, 1e-9);
      EXPECT_CLOSE(gradients[0], -matmul(db, transpose(x)), 1e-9);
    }
  }
}

TEST(CpuMatrixExp, TurnsByLargeAnglesAndKeepsSlowRatesBesideFastOnes) {
  EXPECT_CLOSE(matrix_exp(tensor({{0.0, -100.0}, {100.0, 0.0}})),
               tensor({{std::cos(100), -std::sin(100)}, {std::sin(100), std::cos(100)}}));
  EXPECT_CLOSE(matrix_exp(tensor({{-1.0, 1e12}, {0.0, -1.0}})),
               std::exp(-1) * tensor({{1.0, 1e12}, {0.0, 1.0}}));
}

}  // namespace
}  // namespace reel::test
