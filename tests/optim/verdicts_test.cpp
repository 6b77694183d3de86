// What the minimizers say of a point, in any units, and gradients through their solutions.
#include "optim/minima.h"

namespace reel::test {
namespace {

using namespace optim;
using X = const Tensor&;
using Solver = std::function<Result(const Function& residuals, X start)>;

const Solver solvers[] = {[](const Function& f, X start) { return least_squares(f, start); },
                          [](const Function& f, X start) {
                            return minimize([&](X x) { return sum(square(f(x))); }, start);
                          }};

Tensor times() { return linspace(0, 1, 20, f64); }
Tensor peak(X p) { return p[0] * exp(-square((times() - p[1]) / p[2])); }

void expect_rough_minimum(const Result& result, X x, double tolerance = 1e-6) {
  expect_minimum(result, x, tolerance);
}

TEST(Verdicts, DependOnNoParametersUnitOrOrigin) {
  const std::pair<Function, Tensor> problems[] = {
      {[](X p) { return stack({10 * (p[1] - square(p[0])), 1 - p[0]}); }, tensor({-1.2, 1.0})},
      {[](X p) {
         return p[0] * exp(-times() / p[1]) - 2 * exp(-3 * times()) - 0.01 * cos(40 * times());
       },
       tensor({1.0, 1.0})},
      {[](X p) { return peak(p) - peak(tensor({1.0, 0.5, 0.1})) - 0.01 * cos(50 * times()); },
       tensor({0.5, 0.45, 0.15})}};
  for (const Solver& solve : solvers) {
    for (const auto& [f, start] : problems) {
      const Tensor wanted = solve(f, start).x;
      for (int k = 0; k < start.numel(); ++k) {
        for (const auto [factor, shift] : {std::array{1e-12, 0.0}, {1e9, 0.0}, {1.0, 2460000.5}}) {
          SCOPED_TRACE(testing::Message() << "x[" << k << "] * " << factor << " + " << shift);
          const Tensor chosen = arange(start.numel()) == k;
          const Tensor factors = where(chosen, scalar(factor), 1),
                       shifts = where(chosen, scalar(shift), 0);
          Result other =
              solve([&](X z) { return f((z - shifts) / factors); }, start * factors + shifts);
          other.x = (other.x - shifts) / factors;
          expect_rough_minimum(other, wanted);
        }
      }
    }
  }
}

TEST(Verdicts, HoldForManyParametersInManyUnits) {
  const Tensor units = pow(10, remainder(arange(90, f64) * 7, 19) - 9);
  const Function f = [&](X z) {
    const Tensor x = z / units;
    return sum(cosh(x - 2)) + sum(square(x[slice(1, {})] - x[slice(0, -1)]));
  };
  Result result = minimize(f, units);
  result.x /= units;
  expect_rough_minimum(result, full({90}, 2.0));
}

TEST(Verdicts, LeaveASaddleAMaximumAndAnInflection) {
  const Function well = [](X x) {
    return sum(square(narrow(x, 0, 1, x.numel() - 1))) + square(square(x[0]) - 1);
  };
  for (const int64_t n : {2, 200}) {
    const Result result = minimize(well, (arange(n) > 0).to(f64));
    EXPECT_TRUE(result.status == Status::converged && result.value < 1e-15) << result;
  }
  EXPECT_LT(minimize(well, tensor({0.0, 1.0}), {.gradient_tolerance = 1e-8}).value, 1e-15);
  EXPECT_NEAR(minimize(cos, scalar(0.0)).value, -1, 1e-15);
  const Function shelf = [](X x) { return pow(x, 3) + pow(x, 4); };
  for (const double start : {0.0, 0.1})
    expect_rough_minimum(minimize(shelf, scalar(start)), scalar(-0.75));
  const Result fit = least_squares(
      [](X p) { return p[0] * sin(p[1] * times()) - sin(2 * times()); }, zeros({2}, f64));
  EXPECT_TRUE(fit.status == Status::converged && fit.value < 1e-20) << fit;
}

TEST(Verdicts, CallNoValleyWithoutEndAMinimum) {
  const Function misfit = [](X p) { return peak(p) - peak(tensor({1.0, 0.5, 0.1})); };
  for (const Solver& solve : solvers) {
    for (const double centre : {-1.0, 1.5, 1.8, 2.0, 2.2, 3.0}) {
      for (const double width : {0.1, 0.2}) {
        const Result result = solve(misfit, tensor({1.0, centre, width}));
        EXPECT_TRUE(result.status != Status::converged || result.value < 1e-9) << result;
      }
    }
    const Result redundant =
        solve([](X p) { return p[0] * p[1] * times() / 1e12 - times() - 0.01 * cos(40 * times()); },
              tensor({1.0, 1.0}));
    EXPECT_EQ(redundant.status, Status::converged) << redundant;
  }
}

TEST(Verdicts, CallAFlatMinimumOneButNameWhatHasNoEffect) {
  EXPECT_EQ(minimize([](X x) { return sum(pow(x, 4)) + 1; }, tensor({1.0, -2.0})).status,
            Status::converged);
  for (const Solver& solve : solvers) {
    const Result unused =
        solve([](X p) { return stack({p[0] - 1, p[0] - 2}); }, tensor({5.0, 5.0}));
    EXPECT_EQ(unused.status, Status::converged);
    EXPECT_EQ(unused.note, "x[1] has no effect");
    const Result far =
        solve([](X p) { return peak(p) - 1 + p[3] * times(); }, tensor({1.0, 50.0, 0.1, 0.0}));
    EXPECT_EQ(far.status, Status::no_progress);
    EXPECT_TRUE(holds(far.note, "x[0], x[1] and x[2] have no effect here"));
  }
}

TEST(Verdicts, TakeAFarMinimumForNoRunaway) {
  expect_rough_minimum(minimize([](X x) { return square(x / 2e30 - 1); }, scalar(1.0)),
                       scalar(2e30));
}

TEST(Verdicts, PassOverAnInfiniteGradientOnABound) {
  const Result result = minimize([](X x) { return sqrt(x[0]) + square(x[1] - 3); },
                                 tensor({1.0, 0.0}), {.lower = scalar(0.0)});
  expect_rough_minimum(result, tensor({0.0, 3.0}));
  EXPECT_TRUE(isinf(result.gradient[0]));
  expect_rough_minimum(
      minimize([](X x) { return x - 2 * sqrt(x); }, scalar(0.0), {.lower = scalar(0.0)}),
      scalar(1.0));
  const Function steep = [](X x) { return stack({sqrt(x[0]) + 1, x[1] - 3}); };
  expect_rough_minimum(least_squares(steep, tensor({1.0, 0.0}), {.lower = scalar(0.0)}),
                       tensor({0.0, 3.0}));
}

TEST(Verdicts, NeedNoSecondDerivative) {
  const auto forward = [](const Tensors& in) {
    return Forward{{cosh(in[0] - 1)},
                   [x = in[0]](const Tensors& g) { return Tensors{g[0] * sinh(x - 1)}; }};
  };
  expect_rough_minimum(
      minimize([&](X x) { return sum(custom_op("bowl", {x}, forward)[0]); }, tensor({3.0, -2.0})),
      ones({2}));
}

TEST(Differentiable, GivesTheGradientOfRidgeRegressionInItsPenaltyAndItsData) {
  for (const int64_t n : {3, 510}) {
    manual_seed(0);
    const Tensor a = randn({12, n}, f64), weights = randn({n}, f64);
    const Variable penalty(scalar(2.0)), b(randn({12}, f64));
    const auto slopes = [&](X x) {
      const Tensors both = grad(dot(x, weights), {penalty, b});
      return cat({flatten(both[0]), both[1]});
    };
    const Tensor wanted =
        slopes(matmul(solve(matmul(a, transpose(a)) + penalty * eye(12, f64), b), a));
    const auto residuals = [&](X x) { return cat({matmul(a, x) - b, sqrt(penalty) * x}); };
    const Tensor start = zeros({n}, f64);
    EXPECT_CLOSE(slopes(least_squares(residuals, start, {.differentiable = true}).x), wanted, 1e-7);
    const Tensor x =
        minimize([&](X at) { return sum(square(residuals(at))); }, start, {.differentiable = true})
            .x;
    EXPECT_CLOSE(slopes(x), wanted, 1e-6);
  }
}

TEST(Differentiable, HoldsABoundedElementAtEachOrder) {
  const Variable goal(tensor({0.5, 3.0}));
  const Function f = [&](X x) { return sum(cosh(x - goal)); };
  EXPECT_FALSE(minimize(f, zeros({2}, f64)).x.requires_grad());
  const Tensor x = minimize(f, zeros({2}, f64), {.upper = scalar(1.0), .differentiable = true}).x;
  EXPECT_CLOSE(grad(sum(x), goal, {.retain_graph = true}), tensor({1.0, 0.0}), 1e-7);
  EXPECT_CLOSE(grad(sum(grad(sum(x * x), goal, {.create_graph = true})), goal), tensor({2.0, 0.0}),
               1e-7);
}

TEST(AdamSLS, TrainsAtAnyScaleOfTheParametersAndResumes) {
  for (const double scale : {1e-3, 1.0, 1e3}) {
    manual_seed(0);
    const Tensor x = randn({256, 5}, f64), y = matmul(x, ones({5}, f64));
    const Variable w(zeros({5}, f64));
    AdamSLS optimizer({w});
    for (int64_t k = 0; k < 400; ++k) {
      if (k == 200) {
        AdamSLS resumed({w});
        resumed.load_state_dict(optimizer.state_dict());
        optimizer = std::move(resumed);
      }
      optimizer.step([&] {
        return nn::mse_loss(matmul(narrow(x, 0, k % 8 * 32, 32), w) / scale,
                            narrow(y, 0, k % 8 * 32, 32));
      });
    }
    EXPECT_CLOSE(w / scale, ones({5}), 1e-2) << scale;
    EXPECT_EQ(optimizer.state_dict().at("steps").item(), 400);
  }
}

}  // namespace
}  // namespace reel::test
