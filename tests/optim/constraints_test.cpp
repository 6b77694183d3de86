// `minimize` under constraints: its verdicts, its multipliers, and gradients through its solution.
#include "support/helpers.h"

namespace reel::test {
namespace {

using namespace optim;
using X = const Tensor&;

Tensor off_unit_sphere(X x) { return dot(x, x) - 1; }

TEST(Constraints, MultipliersAreInTheShapesAndUnitsOfTheirConstraints) {
  const Result result =
      minimize([](X x) { return 1e5 * dot(x, x); }, tensor({-5.0, 9.0, 0.0}),
               {.equalities = [](X x) { return 1e-3 * (sum(x) - 3); },
                .inequalities = [](X x) { return reshape(stack({x[0] - 2, 5 - x[1]}), {2, 1}); }});
  EXPECT_EQ(result.status, Status::converged);
  EXPECT_CLOSE(result.x, tensor({2.0, 0.5, 0.5}), 1e-9);
  EXPECT_CLOSE(result.equality_multipliers, scalar(1e8), 1e-8);
  EXPECT_CLOSE(result.inequality_multipliers, tensor({{3e5}, {0.0}}), 1e-8);
  EXPECT_CLOSE(result.gradient, 2e5 * result.x);
}

TEST(Constraints, AMaximumASaddleAndAnInflectionAreLeft) {
  const Result top =
      minimize([](X x) { return x[0]; }, tensor({1.0, 0.0}), {.equalities = off_unit_sphere});
  EXPECT_EQ(top.status, Status::converged);
  EXPECT_CLOSE(top.x, tensor({-1.0, 0.0}), 1e-7);
  const Result saddle = minimize([](X x) { return x[0] * x[1]; }, zeros({2}, f64),
                                 {.inequalities = [](X x) { return -off_unit_sphere(x); }});
  EXPECT_EQ(saddle.status, Status::converged);
  EXPECT_NEAR(saddle.value, -0.5, 1e-9);
  const Result inflection =
      minimize([](X x) { return pow(x[0], 3) + pow(x[0], 4); }, ones({2}, f64),
               {.equalities = [](X x) { return x[0] - x[1]; }});
  EXPECT_EQ(inflection.status, Status::converged);
  EXPECT_CLOSE(inflection.x, full({2}, -0.75, f64), 1e-7);
}

TEST(Constraints, AStartWhereTheyHaveNoSlopeIsLeft) {
  const auto size = [](X x) { return dot(x, x); };
  const Result sphere = minimize(size, zeros({3}, f64), {.equalities = off_unit_sphere});
  EXPECT_EQ(sphere.status, Status::converged) << sphere;
  const Result product =
      minimize(size, zeros({3}, f64), {.equalities = [](X x) { return prod(x) - 1; }});
  EXPECT_EQ(product.status, Status::converged) << product;
  EXPECT_NEAR(product.value, 3, 1e-8);
}

TEST(Constraints, ThoseThatCannotBeMetAreInfeasible) {
  const auto first = [](X x) { return x[0]; };
  const std::vector<MinimizeOptions> all{
      {.equalities = [](X x) { return dot(x, x) + 1; }},
      {.equalities = [](X x) { return stack({sum(x) - 1, sum(x) - 2, x[0]}); }},
      {.lower = scalar(0.0), .upper = scalar(1.0), .equalities = [](X x) { return sum(x) - 3; }},
      {.inequalities = [](X x) { return stack({x[0] - 2, 1 - x[0]}); }}};
  for (const MinimizeOptions& options : all) {
    const Result result = minimize(first, tensor({0.3, 0.4}), options);
    EXPECT_EQ(result.status, Status::infeasible) << result;
    EXPECT_GT(result.violation, 0.4);
  }
}

TEST(Constraints, NoMinimumIsClaimedWhereThereIsNone) {
  const MinimizeOptions diagonal{.equalities = [](X x) { return x[0] - x[1]; }};
  const auto status_of = [&](const Function& f) {
    return minimize(f, ones({2}, f64), diagonal).status;
  };
  EXPECT_EQ(status_of([](X x) { return sum(x); }), Status::unbounded);
  EXPECT_EQ(status_of([](X x) { return -dot(x, x); }), Status::unbounded);
  EXPECT_EQ(status_of([](X x) { return exp(-x[0]); }), Status::no_progress);
  EXPECT_EQ(status_of([](X x) { return log(-x[0]); }), Status::not_finite);
  EXPECT_EQ(status_of([](X x) {
              return square(x[0] - 3).detach() + 5 * square(x[1] + 2) -
                     5 * square(x[1] + 2).detach();
            }),
            Status::no_progress);
  EXPECT_NE(status_of([](X x) { return -log(x[0]); }), Status::converged);
}

TEST(Constraints, AHugeSlopeAtTheStartDoesNotLoosenTheEnd) {
  const Result result = minimize([](X x) { return sum(cosh(x - 1)); }, tensor({35.0, 0.0, 0.0}),
                                 {.equalities = [](X x) { return x[1] - x[2]; }});
  EXPECT_EQ(result.status, Status::converged);
  EXPECT_CLOSE(result.x, ones({3}, f64), 1e-8);
}

TEST(Constraints, RedundantOnesAndThoseWithNoInteriorAreMet) {
  const auto distance = [](X x) { return sum(square(x - tensor({3.0, 1.0}))); };
  const std::vector<MinimizeOptions> all{
      {.equalities = [](X x) { return stack({sum(x) - 2, 2 * sum(x) - 4, square(sum(x)) - 4}); }},
      {.inequalities = [](X x) { return stack({sum(x) - 2, 2 - sum(x)}); }},
      {.lower = scalar(0.0),
       .inequalities = [](X x) { return stack({-x[0] * x[1], 2 - x[0], x[0] - 1}); }}};
  for (const MinimizeOptions& options : all) {
    const Result result = minimize(distance, tensor({1.5, 0.7}), options);
    EXPECT_EQ(result.status, Status::converged) << result;
    EXPECT_CLOSE(result.x, tensor({2.0, 0.0}), 1e-5);
  }
}

// Wächter and Biegler (2000): no method that keeps to the linearized equalities gets there.
TEST(Constraints, TheRestorationPhaseGetsPastAJam) {
  const Result result = minimize([](X x) { return x[0]; }, tensor({-2.0, 3.0, 1.0}),
                                 {.lower = tensor({-HUGE_VAL, 0.0, 0.0}), .equalities = [](X x) {
                                    return stack({square(x[0]) - x[1] - 1, x[0] - x[2] - 0.5});
                                  }});
  EXPECT_EQ(result.status, Status::converged) << result;
  EXPECT_CLOSE(result.x, tensor({1.0, 0.0, 0.5}), 1e-8);
}

TEST(Constraints, WorkInF32OnTheDeviceOverVariablesAndThroughCustomOps) {
  const Variable point(here(tensor({3.0F, 4.0F})));
  const Result result = minimize([&] { return sum(point); }, {point},
                                 {.inequalities = [&](X /*x*/) { return 2 - dot(point, point); }});
  EXPECT_EQ(result.status, Status::converged) << result;
  EXPECT_CLOSE(point.value(), full({2}, -1), 1e-5);
  const auto bowl = [](X x) {
    return custom_op("bowl", {x}, [](const Tensors& in) {
      return Forward{{sum(square(in[0] - 2))},
                     [=](const Tensors& g) { return Tensors{2 * g[0] * (in[0] - 2)}; }};
    })[0];
  };
  EXPECT_CLOSE(minimize(bowl, tensor({0.3, 0.1}), {.equalities = off_unit_sphere}).x,
               full({2}, std::sqrt(0.5), f64), 1e-8);
  EXPECT_CLOSE(minimize(bowl, zeros({3}, f64), {.direction = direction::NewtonCG{}}).x,
               full({3}, 2, f64), 1e-7);
}

TEST(Constraints, ALongChainAndALongRowStaySparse) {
  const int64_t n = 3000;
  const Tensor wave = sin(linspace(0, 3, n, f64));
  const auto misfit = compile([&](X x) { return sum(square(x - wave)); });
  const auto rises = compile([](X x) { return x[slice(1)] - x[slice(0, -1)]; });
  const Result result =
      minimize(misfit, zeros({n}, f64),
               {.equalities = [&](X x) { return mean(x - wave); }, .inequalities = rises});
  EXPECT_EQ(result.status, Status::converged) << result;
  EXPECT_CLOSE(result.x[slice(10, 500)], wave[slice(10, 500)], 1e-5);
  EXPECT_NEAR(result.x[-1].item(), result.x[n / 2].item(), 1e-6);
  EXPECT_ERROR("is not sparse", minimize([](X x) { return square(sum(x)); }, ones({20'000}, f64),
                                         {.equalities = [](X x) { return x[0]; }}));
}

// The least time in which a bounded force moves a mass by 1, from rest to rest, is 2.
TEST(Constraints, AFineGridTakesFewIterations) {
  const int64_t n = 4000;
  const auto defects = [&](X z) {
    const Tensor rows = reshape(z[slice(1)], {n + 1, 3}), states = narrow(rows, 1, 0, 2),
                 rates = narrow(rows, 1, 1, 2);
    const Tensor steps = states[slice(1)] - states[slice(0, n)] -
                         z[0] / (2 * n) * (rates[slice(1)] + rates[slice(0, n)]);
    return cat({flatten(steps), states[0], states[n] - tensor({1.0, 0.0})});
  };
  const Tensor limits = repeat(tensor({HUGE_VAL, HUGE_VAL, 1.0}), {n + 1});
  const Tensor start =
      cat({tensor({3.0}), flatten(outer(linspace(0, 1, n + 1, f64), tensor({1.0, 0.0, 0.0})))});
  const Result result = minimize([](X z) { return z[0]; }, start,
                                 {.lower = cat({tensor({0.1}), -limits}),
                                  .upper = cat({tensor({9.0}), limits}),
                                  .max_iterations = 80,
                                  .equalities = defects});
  EXPECT_EQ(result.status, Status::converged) << result;
  EXPECT_NEAR(result.value, 2, 1e-5);
}

TEST(Constraints, TheCallbackAndTheLimitStopIt) {
  MinimizeOptions options{.max_iterations = 2, .equalities = off_unit_sphere};
  const auto run = [&] { return minimize([](X x) { return x[0]; }, tensor({3.0, 4.0}), options); };
  EXPECT_EQ(run().status, Status::max_iterations);
  options.callback = [](const Iterate& at) { return at.index < 1; };
  EXPECT_EQ(run().status, Status::stopped);
  EXPECT_ERROR("takes no equalities", Descent({Variable(ones({2}))}, options));
  options.equalities = [](X x) { return x > 0; };
  EXPECT_ERROR("must return f32 or f64", run());
}

TEST(Constraints, TheSolutionHasDerivativesOfAnyOrderInBothModes) {
  const Function nearest = [](X p) {
    return minimize(
               [&](X x) { return sum(square(x - p[slice(0, 3)])); }, zeros({3}, f64),
               {.upper = stack({p[4], 9, 9}),
                .differentiable = true,
                .inequalities = [&](X x) { return stack({square(p[3]) - dot(x, x), x[1] + 5}); }})
        .x;
  };
  const Function by_hand = [](X p) {
    const Tensor rest = p[slice(1, 3)];
    return cat({p[slice(4)], sqrt(square(p[3]) - square(p[4])) * rest / vector_norm(rest)});
  };
  const Tensor p = tensor({3.0, 2.0, 1.0, 1.5, 0.5}), way = tensor({1.0, -2.0, 0.5, 0.3, 0.7});
  EXPECT_CLOSE(jacobian(nearest, p), jacobian(by_hand, p), 1e-7);
  EXPECT_CLOSE(jvp(nearest, p, way).derivative, jvp(by_hand, p, way).derivative, 1e-7);
  EXPECT_CLOSE(hessian([&](X q) { return prod(nearest(q)); }, p),
               hessian([&](X q) { return prod(by_hand(q)); }, p), 1e-7);
}

TEST(Constraints, ASolutionThatIsNotDeterminedHasNoDerivative) {
  const Variable total(scalar(2.0));
  const Tensor x =
      minimize([](X at) { return square(at[2]); }, zeros({3}, f64),
               {.differentiable = true, .equalities = [&](X at) { return at[0] + at[1] - total; }})
          .x;
  EXPECT_CLOSE(grad(x[0] + x[1], total, {.retain_graph = true}), scalar(1.0), 1e-7);
  EXPECT_ERROR("do not determine", grad(x[0], total));
}

}  // namespace
}  // namespace reel::test
