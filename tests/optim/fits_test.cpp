// least_squares with bounds, robust losses and sparse Jacobians, and its covariance.
#include <reel/internal/jacobians.h>
#include <reel/internal/subtape.h>

#include <reel/internal/jacobians.h>
#include <reel/internal/subtape.h>

#include "optim/minima.h"

namespace reel::test {
namespace {

using namespace optim;
using X = const Tensor&;

class Decay : public testing::Test {
 protected:
  Tensor t = linspace(0, 1, 20, f64, device()), y = 2 * exp(-3 * t) + 0.01 * cos(40 * t);
  Tensor start = tensor({1.0, -1.0}).to(device());
  Function misfit = [this](X x) { return x[0] * exp(x[1] * t) - y; };
};

// The values are those of SciPy's least_squares and curve_fit.
TEST_F(Decay, KeepsToBoundsAndResistsAnOutlier) {
  expect_minimum(least_squares(misfit, start, {.lower = tensor({0.0, -2.5})}),
                 tensor({1.84631729, -2.5}));
  y.set({5}, 9);
  expect_minimum(least_squares(misfit, start, {.loss = huber(0.05)}),
                 tensor({2.00537312, -2.98755208}));
  expect_minimum(least_squares(misfit, start, {.loss = cauchy(0.05)}),
                 tensor({2.00322575, -3.00417779}));
  const Result soft = least_squares(misfit, start, {.loss = soft_l1(0.05)});
  const Result direct =
      minimize([&](X x) { return sum(0.005 * (sqrt(1 + square(misfit(x) / 0.05)) - 1)); }, start);
  expect_minimum(soft, direct.x);
  EXPECT_NEAR(soft.value, direct.value, 1e-12);
  EXPECT_ERROR("huber: ", huber(0));
}

TEST_F(Decay, HasTheCovarianceOfCurveFit) {
  const Tensor x = least_squares(misfit, start).x;
  EXPECT_CLOSE(sqrt(diag(covariance(misfit, x))), tensor({0.00520857469, 0.0122667762}), 1e-6);
  EXPECT_ERROR("do not determine", covariance([&](X p) { return (p[0] + p[1]) * t - y; }, x));
  EXPECT_ERROR("more residuals than parameters", covariance([](X p) { return p; }, x));
}

TEST_F(Decay, TakesTheSameStepsCompiledAndRunsAPlainFunctionForEachEvaluation) {
  int calls = 0;
  const Result plain =
      least_squares([&](X x) { return ++calls, misfit(x); }, start, {.max_iterations = 4});
  EXPECT_EQ(calls, plain.evaluations);
  EXPECT_CLOSE(least_squares(compile(misfit, {.strict = true}), start, {.max_iterations = 4}).x,
               plain.x, 1e-10);
}

TEST(Fits, MoveAModelsTrainableVariables) {
  const Tensor t = linspace(0, 1, 9, f64);
  const Variable slope(scalar(0.0)), offset(scalar(0.0)), frozen(scalar(1.0), false);
  least_squares([&] { return slope * t + offset + frozen - 3 * t; }, {slope, offset, frozen});
  EXPECT_CLOSE(stack({slope, offset, frozen}), tensor({3.0, -1.0, 1.0}), 1e-10);
}

TEST(Fits, ReachManyBoundsAndNeverLeaveThem) {
  manual_seed(0);
  const Tensor a = randn({80, 60}, f64), b = randn({80}, f64);
  const Function residuals = [&](X x) {
    EXPECT_TRUE(all((x >= 0) & (x <= 0.2)));
    return matmul(a, x) - b;
  };
  const Tensor wanted = minimize([&](X x) { return sum(square(residuals(x))); }, ones({60}, f64),
                                 {.lower = scalar(0), .upper = scalar(0.2)})
                            .x;
  const Result result =
      least_squares(residuals, ones({60}, f64), {.lower = scalar(0), .upper = scalar(0.2)});
  expect_minimum(result, wanted, 1e-6);
  EXPECT_LT(result.iterations, 40);
}

TEST(Sparsity, HoldsEveryEntryOfTheJacobianAndFewOthers) {
  manual_seed(0);
  const Tensor index = tensor({int64_t{3}, int64_t{-1}, int64_t{0}}), weights = randn({4, 4}, f64);
  const Function functions[] = {
      [](X x) { return x[slice(1, {})] * exp(x[slice(0, -1)]) + x[0][0]; },
      [&](X x) { return cat({sum(square(x[index]), 1), mean(x, 0)}); },
      [&](X x) { return matmul(x, weights) + matmul(weights, transpose(x))[0][0]; },
      [&](X x) { return softmax(x.to(f32), 1); },
      [&](X x) {
        return value_and_grad([&](X at) { return sum(sin(at[index] * at[1])); }, x).derivative;
      },
      compile([](X x) { return where(x > 0, flip(x, 0), cumsum(x, 1)[0][3]); })};
  for (const Function& f : functions) {
    const Tensor x = detail::fresh_root(randn({6, 4}, f64)), y = f(x);
    const detail::Sparsity found = detail::sparsity_of(y, x, 1000).value();
    Tensor rest = reshape(jacobian(f, x.detach()), {y.numel(), 24});
    const auto true_count = sum(rest != 0).item<size_t>();
    for (int row = 0; row < y.numel(); ++row) {
      for (int at = found.starts[row]; at < found.starts[row + 1]; ++at)
        rest.set({row, found.columns[at]}, 0);
    }
    EXPECT_FALSE(any(rest != 0)) << &f - functions;
    EXPECT_LE(found.columns.size(), 3 * true_count) << &f - functions;
  }
}

class SparseFit : public testing::Test {
 protected:
#ifdef REEL_SANITIZED
  static constexpr int64_t n = 1'000;  // Eigen is then some 50 times slower
#else
  static constexpr int64_t n = 20'000;  // a dense Jacobian would take over 6 GB
#endif
  Tensor truth = sin(arange(n, f64) / 100), next = remainder(arange(n) + 1, n);

  void expect_to_invert(const Function& model, LeastSquaresOptions options = {}) {
    const Tensor seen = model(truth);
    const Function residuals = [&](X x) { return model(x) - seen; };
    expect_minimum(least_squares(residuals, zeros_like(truth), options), truth);
    expect_minimum(least_squares(compile(residuals, {.strict = true}), zeros_like(truth), options),
                   truth);
  }
};

TEST_F(SparseFit, BearsADenseColumnADenseRowAndBounds) {
  expect_to_invert(
      [&](X x) { return cat({x + pow(x, 3) / 10, x[next] * exp(x[7]), flatten(mean(sin(x)))}); },
      {.lower = scalar(-1.0), .upper = scalar(1.0), .loss = soft_l1()});
}

TEST_F(SparseFit, NoticesABranchThatChangesThePattern) {
  const Tensor far = remainder(arange(n) + 37, n);
  expect_to_invert(
      [&](X x) { return cat({x + pow(x, 3), 5 * x[amax(x) > 0.1 ? far : next] - x}); });
}

TEST(Covariance, KnowsTheLossAndTheBounds) {
  const Tensor t = linspace(0, 1, 20, f64);
  Tensor y = 2 * exp(-3 * t) + 0.01 * cos(40 * t);
  y.set({5}, 9);
  const Function misfit = [&](const Tensor& p) { return p[0] * exp(p[1] * t) - y; };
  const optim::LeastSquaresOptions robust{.loss = optim::huber(0.05)};
  const Tensor best = optim::least_squares(misfit, tensor({1.0, -1.0}), robust).x;
  // From SciPy's least_squares.
  EXPECT_CLOSE(optim::covariance(misfit, best, robust),
               tensor({{0.02151007145, -0.03244093195}, {-0.03244093195, 0.1214741191}}), 1e-6);

  // The bound holds the height at 0, and then the rate has no effect.
  const Function with_offset = [&](const Tensor& p) { return misfit(p) + p[2]; };
  const optim::LeastSquaresOptions bounded{.upper = tensor({0.0, 9.0, 9.0})};
  EXPECT_CLOSE(optim::covariance(with_offset, stack({0, -3, mean(y)}), bounded),
               diag(stack({0, 0, sum(square(y - mean(y))) / (19 * 20)})));
}

TEST(Fits, StopEarlyAtATolerance) {
  const Tensor t = linspace(0, 1, 20, f64);
  const Function rough = [&](const Tensor& p) {
    return p[0] * exp(p[1] * t) - 2 * exp(-3 * t) + 0.1 * cos(40 * t) +
           1e-7 * sin(1e9 * p[0]).detach();
  };
  const optim::Result fit = optim::least_squares(rough, tensor({1e-3, -1.0}), {.tolerance = 1e-5});
  EXPECT_EQ(fit.status, optim::Status::converged);
  EXPECT_CLOSE(fit.x, tensor({2.0, -3.0}), 0.03);
  EXPECT_LT(fit.evaluations, 25);
  EXPECT_ERROR("tolerance", optim::least_squares(rough, ones({2}, f64), {.tolerance = -1}));
}

TEST(Fits, SeeSparsityThroughLoops) {
  const auto advance = [](const Tensor& s, const Tensor& /*row*/) {
    return std::pair(s + 0.1 * sin(s), Tensor());
  };
  const Tensor x = detail::fresh_root(rand({100}, f64));
  const Tensor scanned = scan(advance, x, arange(5)).first;
  const Tensor looped = while_loop([](const Tensor& s) { return sum(s) < 200; },
                                   [](const Tensor& s) { return 2 * s; }, x);
  for (const Tensor& y : {scanned, looped})
    EXPECT_EQ(detail::sparsity_of(y, x, 1000).value_or(detail::Sparsity()).columns.size(), 100);
}

TEST(GradientOptimizer, ShowsTheSlotsOfEachParameter) {
  struct Summing : optim::GradientOptimizer {
    explicit Summing(const std::vector<Variable>& all) : GradientOptimizer(all, 1) {
      add_slot("total");
    }
    void update(const Update& each) override { each.slots[0] += each.gradient; }
    using GradientOptimizer::slots;
  };
  const Variable a(scalar(1.0)), b(scalar(2.0));
  Summing summing({a, b});
  summing.step([&] { return a + 3 * b; });
  EXPECT_SAME(summing.slots(1)[0], scalar(3.0));
  EXPECT_ERROR("no parameter 2", summing.slots(2));
}

}  // namespace
}  // namespace reel::test
