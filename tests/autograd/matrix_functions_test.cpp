// Derivatives at equal eigenvalues and singular values, and at singular matrices.
#include "support/helpers.h"

namespace reel::test {
namespace {

using X = const Tensor&;

class EqualValues : public testing::Test {
 protected:
  static Tensor symmetric(X x) { return (x + transpose(x)) / 2; }
  static Tensor rotation(double angle) {
    return matrix_exp(here(tensor({{0.0, angle, -0.5}, {-angle, 0.0, 0.7}, {0.5, -0.7, 0.0}})));
  }

  Tensor w = here(tensor({{1.0, 2.0, -1.0}, {0.5, -3.0, 4.0}, {2.0, 1.5, 0.25}}));
  Tensor s = symmetric(w), one = eye(3, f64, device());
  Function root = [](X x) { return sqrt(x); }, exponential = [](X x) { return exp(x); };
};

TEST_F(EqualValues, TheirVectorsHaveNoDerivative) {
  const auto by_eigh = [&](X x) {
    const auto [values, vectors] = eigh(symmetric(x));
    return w * matmul(vectors * sqrt(values), transpose(vectors));
  };
  EXPECT_TRUE(any(isnan(gradient_at(by_eigh, one))));
  EXPECT_TRUE(any(isnan(jvp(by_eigh, one, s).derivative)));
  const auto by_svd = [&](X x) {
    const auto [u, values, vh] = svd(x);
    return w * matmul(u * values, vh);
  };
  EXPECT_CLOSE(gradient_at(by_svd, w), w);
  EXPECT_TRUE(any(isnan(gradient_at(by_svd, one))));
  EXPECT_TRUE(any(isnan(gradient_at(by_svd, diag(here(tensor({3.0, 0.0, 0.0})))))));
  for (int k = 1; k <= 10; ++k)  // the values of these are equal but for rounding
    EXPECT_TRUE(any(isnan(gradient_at(by_svd, rotation(0.2 * k))))) << k;
}

TEST_F(EqualValues, TheValuesAndOtherVectorsKeepTheirs) {
  EXPECT_CLOSE(gradient_at([](X x) { return square(eigh(x).values); }, one), 2 * one);
  const auto last_vector = [&](X x) { return w[0] * eigh(symmetric(x)).vectors(slice(), 2); };
  EXPECT_TRUE(passes(gradcheck(last_vector, diag(here(tensor({1.0, 1.0, 3.0}))))));
}

TEST_F(EqualValues, MatrixFunctionHasASlopeThere) {
  const Tensor a = matmul(s, s) + one, half = matrix_function(a, root);
  EXPECT_CLOSE(matmul(half, half), a);
  EXPECT_CLOSE(gradient_at([&](X x) { return w * matrix_function(x, root); }, one), s / 2);
  const Tensor q = rotation(0.3);
  for (const double gap : {0.0, 1e-13, 1e-7, 1e-4, 0.5}) {
    const Tensor near = matmul(q * here(tensor({1.0, 1.0 + gap, 3.0})), transpose(q));
    EXPECT_CLOSE(jvp([&](X x) { return matrix_function(x, exponential); }, near, s).derivative,
                 jvp([](X x) { return matrix_exp(x); }, near, s).derivative, 1e-9)
        << gap;
  }
}

TEST_F(EqualValues, PolarHasASlopeThere) {
  EXPECT_CLOSE(polar(w), matmul(svd(w).u, svd(w).vh));
  const Tensor r = rotation(0.4);
  EXPECT_CLOSE(gradient_at([&](X x) { return w * polar(x); }, r),
               (w - matmul(r, matmul(transpose(w), r))) / 2, 1e-10);
  EXPECT_TRUE(passes(gradcheck([](X x) { return polar(x); }, r[slice(0, 2)])));
}

TEST_F(EqualValues, BothBatchCompileAndHaveCurvatureWhereValuesAreApart) {
  const Function f = [&](X x) { return matrix_function(symmetric(x), exponential) + polar(x); };
  const Function slope = [&](X x) { return gradient_at([&](X y) { return w * f(y); }, x); };
  const Tensor batch = stack({w, one}), wanted = stack({slope(w), slope(one)});
  EXPECT_CLOSE(slope(batch), wanted);
  EXPECT_CLOSE(vmap(slope)(batch), wanted);
  // The decompositions run on the host, so a program on a GPU cannot hold them.
  const auto compiled = compile(slope, {.strict = !device().is_gpu()});
  EXPECT_CLOSE(stack({compiled(w), compiled(one)}), wanted);
  EXPECT_TRUE(passes(gradcheck(f, w, {.order = 2})));
  EXPECT_FALSE(all(isfinite(hessian([&](X x) { return sum(w * f(x)); }, one))));
  EXPECT_ERROR("matrix_function: needs square", matrix_function(w[slice(0, 2)], root));
  EXPECT_ERROR("polar: needs matrices", polar(w[0]));
}

TEST(Determinant, ItsCurvatureAtASingularMatrixIsRightOrRefused) {
  const auto polynomial = [](int64_t n) {
    return [n](X x) { return det(x * eye(n, f64) - diag(arange(1, n + 1, f64))); };
  };
  EXPECT_CLOSE(hessian(polynomial(2), scalar(1.0)), scalar(2.0));
  EXPECT_CLOSE(hessian(polynomial(3), scalar(1.0)), scalar(-6.0));
  EXPECT_CLOSE(gradient_at(polynomial(4), scalar(1.0)), scalar(-6.0));
  EXPECT_ERROR("the second derivative of det", hessian(polynomial(4), scalar(1.0)));
  EXPECT_CLOSE(hessian(polynomial(4), scalar(0.0)), scalar(70.0));
}

}  // namespace
}  // namespace reel::test
