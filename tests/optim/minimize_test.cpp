#include <cmath>

#include <reel/internal/transaction.h>
#include "optim/minima.h"

namespace reel::test {
namespace {

using namespace optim;

Tensor rosenbrock(const Tensor& x) { return 100 * square(x[1] - square(x[0])) + square(1 - x[0]); }
Tensor start(DType dtype = f64) { return tensor({-1.2, 1.0}, dtype).to(device()); }

std::vector<Direction> directions() {
  return {direction::ConjugateGradient{}, direction::BFGS{}, direction::LBFGS{},
          direction::NewtonCG{}};
}

TEST(Minimize, ConvergesWithEveryDirectionSearchDtypeAndScale) {
  for (const Direction& way : directions()) {
    for (const LineSearch& search :
         std::vector<LineSearch>{Armijo{}, StrongWolfe{}, HagerZhang{}}) {
      for (const double scale : {1e-12, 1.0, 1e12}) {
        const auto f = [=](const Tensor& x) { return scale * rosenbrock(x); };
        expect_minimum(minimize(f, start(), {.direction = way, .line_search = search}), ones({2}),
                       1e-6);
        expect_minimum(minimize(f, start(f32), {.direction = way, .line_search = search}),
                       ones({2}), 2e-3);
      }
    }
  }
}

TEST(Minimize, TakesAnyShapeAndKeepsItsDtypeAndDevice) {
  for (const Shape& shape : {Shape{}, Shape{0}, Shape{2, 1, 3}}) {
    std::vector<Direction> all = directions();
    all.emplace_back(direction::Steepest{});
    for (const Direction& way : all) {
      const Tensor goal = 1 + rand(shape, f32, device());
      const Result result = minimize([&](const Tensor& x) { return sum(cosh(x - goal)); },
                                     zeros_like(goal), {.direction = way});
      expect_minimum(result, goal, 1e-3);
      EXPECT_TRUE(result.x.dtype() == f32 && result.gradient.device() == device());
    }
  }
}

TEST(Minimize, IsNotFooledByAFarStartABadScalingOrAnOffset) {
  expect_minimum(minimize([](const Tensor& x) { return sum(cosh(x - 1)); }, tensor({80.0, -3.0})),
                 ones({2}), 1e-6);
  const Tensor scales = tensor({1e-6, 1e6});
  expect_minimum(minimize([&](const Tensor& x) { return rosenbrock(x / scales); },
                          tensor({-1.2, 1.0}) * scales),
                 scales, 1e-6);
  expect_minimum(
      minimize([](const Tensor& x) { return rosenbrock(x) + 1000; }, tensor({1.003F, 1.006F})),
      ones({2}), 1e-3);
  expect_minimum(minimize([](const Tensor& x) { return 10 * x - 4 * sqrt(x); }, scalar(0.5)),
                 scalar(0.04), 1e-6);
  expect_minimum(minimize([](const Tensor& x) { return square(x - 1e15); }, scalar(0.0)),
                 scalar(1e15), 1e-6);
  expect_minimum(minimize([](const Tensor& x) { return abs(x - 0.3); }, scalar(2.0)), scalar(0.3),
                 1e-6);
}

TEST(Minimize, ReportsFailureTrulyAndSoon) {
  const auto expect_status = [](const Result& result, Status status, const char* words = "") {
    EXPECT_EQ(result.status, status) << result;
    EXPECT_TRUE(all(isfinite(result.x)) && result.evaluations < 150) << result;
    EXPECT_TRUE(holds(printed(result), words));
  };
  expect_status(minimize(log, scalar(-1.0)), Status::not_finite);
  for (const LineSearch& search : std::vector<LineSearch>{Armijo{}, StrongWolfe{}, HagerZhang{}}) {
    expect_status(
        minimize([](const Tensor& x) { return -sum(x); }, start(), {.line_search = search}),
        Status::unbounded);
  }
  expect_status(minimize([](const Tensor& x) { return -exp(x); }, scalar(0.0F)), Status::unbounded);
  expect_status(minimize([](const Tensor& x) { return rosenbrock(2 * x.detach() - x); }, start()),
                Status::no_progress, "gradcheck");
  expect_status(minimize([](const Tensor& x) { return rosenbrock(x.detach()); }, start()),
                Status::no_progress, "gradcheck");
  expect_status(
      minimize([](const Tensor& x) { return sum(square(x - 1) - x.detach()); }, zeros({2}, f64)),
      Status::no_progress, "gradcheck");
  expect_status(
      minimize(rosenbrock, start(), {.direction = [](const Iterate& at) { return at.gradient; }}),
      Status::not_descent);
  expect_status(minimize(rosenbrock, start(), {.line_search = [](Line&, double) { return 0.0; }}),
                Status::no_progress);
  expect_status(minimize(rosenbrock, start(), {.max_iterations = 3}), Status::max_iterations,
                "after 3 iterations");
  expect_status(
      minimize(rosenbrock, start(), {.callback = [](const Iterate& at) { return at.index < 4; }}),
      Status::stopped, "after 4 iterations");
  EXPECT_ERROR("minimize: the objective must return one", minimize(square, start()));
}

TEST(Minimize, NeverClaimsAMinimumInAKinkedValley) {
  const Result result = minimize(
      [](const Tensor& x) { return 100 * abs(x[1] - square(x[0])) + square(1 - x[0]); }, start());
  EXPECT_TRUE(result.status != Status::converged || result.value < 1e-8) << result;
}

TEST(Minimize, GivesUpAtTheEdgeOfTheDomain) {
  for (const Function& steep : {Function(reel::sqrt), Function(reel::log)}) {
    const Result result =
        minimize([&](const Tensor& x) { return sum(steep(x)); }, tensor({1.2, 3.0}));
    EXPECT_TRUE(result.status == Status::no_progress && result.evaluations < 300) << result;
  }
}

TEST(Minimize, StopsAtAGivenGradientTolerance) {
  const Result loose = minimize(rosenbrock, start(), {.gradient_tolerance = 1e-2});
  EXPECT_TRUE(loose.status == Status::converged && amax(abs(loose.gradient)) <= 1e-2);
  EXPECT_LT(loose.iterations, minimize(rosenbrock, start()).iterations);
}

TEST(Minimize, ShowsADirectionEachAcceptedPointOnce) {
  std::vector<Iterate> seen;
  const auto newton = [&](const Iterate& at) {
    seen.push_back(at);
    EXPECT_CLOSE(at.hvp(at.gradient), hvp(rosenbrock, at.x, at.gradient));
    return -at.gradient;
  };
  minimize(rosenbrock, start(), {.direction = newton, .max_iterations = 5});
  ASSERT_EQ(seen.size(), 5U);
  EXPECT_FALSE(seen[0].displacement.defined());
  for (int k = 1; k < 5; ++k) {
    EXPECT_EQ(seen[k].index, k);
    EXPECT_SAME(seen[k].displacement, seen[k].x - seen[k - 1].x);
    EXPECT_SAME(seen[k].gradient_change, seen[k].gradient - seen[k - 1].gradient);
  }
}

TEST(Minimize, ReachesManyBoundsExactlyAndNeverLeavesThem) {
  manual_seed(0);
  const Tensor a = randn({80, 60}, f64, device()), b = randn({80}, f64, device());
  for (const Direction& way : directions()) {
    const auto f = [&](const Tensor& x) {
      EXPECT_TRUE(all((x >= 0) & (x <= 0.2)));
      return sum(square(matmul(a, x) - b));
    };
    const Result result = minimize(f, ones({60}, f64, device()),
                                   {.direction = way, .lower = scalar(0), .upper = scalar(0.2)});
    const Tensor held =
        ((result.x == 0) & (result.gradient > 0)) | ((result.x == 0.2) & (result.gradient < 0));
    EXPECT_TRUE(result.status == Status::converged && result.iterations < 250) << result;
    EXPECT_TRUE(sum(held) > 20 && all(held | (abs(result.gradient) < 1e-5)));
  }
  EXPECT_ERROR("each lower bound",
               minimize(rosenbrock, start(), {.lower = scalar(1), .upper = scalar(0)}));
}

TEST(Minimize, MovesAModelsTrainableVariablesWithDerivativesInside) {
  const Variable a(scalar(0.0)), frozen(scalar(2.0), false), x(tensor({1.0, 2.0}));
  const auto loss = [&] {
    return sum(square(grad(sum(a * x * x), x, {.create_graph = true}) - 3 * frozen * x));
  };
  EXPECT_EQ(minimize(loss, {a, frozen}).status, Status::converged);
  EXPECT_CLOSE(stack({a, frozen}), tensor({3.0, 2.0}), 1e-8);
}

template <class O>
class Transaction : public testing::Test {};
using Searchers = testing::Types<Descent, SLS, AdamSLS>;
TYPED_TEST_SUITE(Transaction, Searchers, );

TYPED_TEST(Transaction, CommitsOneEvaluationAStepOrNothing) {
  manual_seed(0);
  const nn::Sequential net(nn::Linear(2, 4), nn::BatchNorm1d(4), nn::Tanh(), nn::Linear(4, 1));
  const Tensor x = randn({9, 2});
  TypeParam optimizer(net.parameters());
  Tensors draws;
  size_t limit = 1000;
  const auto loss = [&] {
    draws.push_back(rand({9, 1}));
    if (draws.size() > limit) throw std::logic_error("the user's own");
    return 50 * nn::mse_loss(net(x), draws.back());
  };
  for (int step = 1; step <= 3; ++step) {
    const Tensor earlier = draws.empty() ? zeros({9, 1}) : std::exchange(draws, {})[0];
    optimizer.step(loss);
    ASSERT_GT(draws.size(), 1U);
    EXPECT_TRUE(equal(draws[0], draws.back()) && !equal(draws[0], earlier));
    EXPECT_SAME(net.state_dict().at("1.num_batches_tracked"), scalar(int64_t{step}));
  }
  const StateDict weights = net.state_dict(), state = optimizer.state_dict();
  const Tensor generator = rng_state();
  limit = draws.size() + 1;
  EXPECT_THROW(optimizer.step(loss), std::logic_error);
  EXPECT_SAME(rng_state(), generator);
  EXPECT_SAME(net.state_dict(), weights);
  EXPECT_SAME(optimizer.state_dict(), state);
  EXPECT_TRUE(isnan(optimizer.step([&] { return sum(net.parameters()[0]) * NAN; })));
  EXPECT_SAME(net.state_dict(), weights);
}

TEST(SLS, KeepsItsStepSizeWhereRoundingHidesEveryChange) {
  const Variable x(scalar(1.0F));
  SLS sls({x});
  sls.step([&] { return (1e-3 * square(x) + 1e4) - 1e4; });
  EXPECT_GE(sls.step_size(), 1);
  for (int k = 0; k < 3; ++k) sls.step([&] { return 1e8 * square(x); });
  EXPECT_LT(abs(x).item(), 1);
}

TEST(Descent, ConvergesAndGoesOnWhenTheClosureChanges) {
  const Variable x(start());
  Descent descent({x});
  for (const double shift : {0, 3}) {
    int steps = 0;
    do {
      descent.step([&] { return rosenbrock(x - shift); });
    } while (descent.status() == Status::running && ++steps < 200);
    EXPECT_EQ(descent.status(), Status::converged);
    EXPECT_CLOSE(x, full({2}, 1 + shift), 1e-6);
  }
}

TEST(LeastSquares, FitsInBothPrecisionsWhateverTheParametersScales) {
  for (const DType dtype : {f32, f64}) {
    const Tensor t = linspace(0, 4e6, 50, dtype, device()),
                 truth = tensor({2.5e4, -1.3e-6}, dtype).to(device());
    const auto model = [&](const Tensor& p) { return p[0] * exp(p[1] * t); };
    Result fit = least_squares([&](const Tensor& p) { return model(p) - model(truth); },
                               tensor({1.0, 0.0}, dtype).to(device()));
    fit.x /= truth;
    expect_minimum(fit, ones({2}), dtype == f32 ? 1e-5 : 1e-13);
  }
}

TEST(LeastSquares, TakesRankDeficiencyBarriersAndLargeResiduals) {
  const Result flat = least_squares([](const Tensor& p) { return sum(p) - 3; }, zeros({2, 2}, f64));
  EXPECT_TRUE(flat.status == Status::converged && flat.value < 1e-28) << flat;
  expect_minimum(least_squares([](const Tensor& p) { return log(p) + 5; }, scalar(3.0)),
                 scalar(std::exp(-5)), 1e-12);
  const auto large = [](const Tensor& p) { return stack({p + 1, -2 * p * p + p - 1}); };
  const Result result = least_squares(large, scalar(1.0));
  EXPECT_TRUE(result.status == Status::converged && abs(result.x) < 1e-6) << result;
}

TEST(LeastSquares, ReportsFailureTruly) {
  const auto residuals = [](const Tensor& p) {
    return stack({10 * (p[1] - square(p[0])), 1 - p[0]});
  };
  EXPECT_EQ(least_squares(log, scalar(-1.0)).status, Status::not_finite);
  EXPECT_EQ(least_squares(residuals, start(), {.max_iterations = 2}).status,
            Status::max_iterations);
  EXPECT_EQ(least_squares(residuals, start(),
                          {.callback = [](const Iterate& at) { return at.index < 3; }})
                .iterations,
            3);
  const Result wrong =
      least_squares([&](const Tensor& p) { return residuals(2 * p.detach() - p); }, start());
  EXPECT_TRUE(wrong.status == Status::no_progress && wrong.evaluations < 60 &&
              holds(wrong.note, "gradcheck"))
      << wrong;
}

}  // namespace
}  // namespace reel::test
