// `odeint` against equations whose solutions are known.
#include "support/helpers.h"

namespace reel::test {
namespace {

using X = const Tensor&;
constexpr OdeMethod ode_methods[] = {OdeMethod::dormand_prince, OdeMethod::rosenbrock};

TEST(Odeint, MeetsItsToleranceWithDerivativesInAllThatItTakes) {
  // y' = -p0 t y², from p1 at the time p2, at the times p3 and p4.
  const Function exact = [](X p) {
    return 1 / (1 / p[1] + p[0] * (square(p[slice(2)]) - square(p[2])) / 2);
  };
  for (const OdeMethod method : ode_methods) {
    const Function solved = [&](X p) {
      return odeint([&](X t, X y) { return -p[0] * t * square(y); }, p[1], p[slice(2)],
                    {.method = method, .rtol = 1e-10, .atol = 1e-12});
    };
    const Tensor p = here(tensor({0.7, 2.0, 0.5, 1.5, 3.0})),
                 tied = here(tensor({0.7, 2.0, 0.5, 0.5, 3.0}));
    EXPECT_CLOSE(solved(p), exact(p), 1e-9);
    EXPECT_CLOSE(jacobian(solved, p), jacobian(exact, p), 1e-7);
    EXPECT_CLOSE(jacobian(solved, tied), jacobian(exact, tied), 1e-7);
    EXPECT_CLOSE(jvp(solved, p, p).derivative, jvp(exact, p, p).derivative, 1e-7);
    EXPECT_CLOSE(hessian([&](X q) { return solved(q)[2]; }, p),
                 hessian([&](X q) { return exact(q)[2]; }, p), 1e-5);
  }
}

TEST(Odeint, EachRuleHasItsOrder) {
  for (const OdeMethod method : ode_methods) {
    // At so loose a tolerance, each interval is one step.
    const auto error_with = [&](int64_t steps) {
      const Tensor y =
          odeint([](X t, X at) { return cos(t) * square(at); }, scalar(0.5),
                 linspace(0, 1, steps + 1, f64), {.method = method, .rtol = 10, .atol = 10});
      return std::abs(y[-1].item() - 1 / (2 - std::sin(1.0)));
    };
    EXPECT_GT(std::log2(error_with(32) / error_with(64)),
              method == OdeMethod::rosenbrock ? 3.7 : 4.7);
  }
}

TEST(Odeint, GradientsHoldAtAnEquilibrium) {
  for (const OdeMethod method : ode_methods) {
    const Function swing = [&](X start) {
      return odeint([](X /*t*/, X y) { return stack({y[1], -sin(y[0])}); }, start,
                    tensor({0.0, 10.0}), {.method = method})[1];
    };
    const double c = std::cos(10.0), s = std::sin(10.0);
    EXPECT_CLOSE(jacobian(swing, zeros({2}, f64)), tensor({{c, s}, {-s, c}}), 1e-4);
  }
}

TEST(Odeint, AStiffSystemTakesFewStepsAndKeepsItsShapeAndDtype) {
  const auto stiff = [](X t, X y) { return -1e7 * (y - cos(t)) - sin(t); };
  const Tensor times = tensor({0.0F, 1.0F, 2.0F});
  const Tensor y =
      odeint(stiff, zeros({2, 3}, f64), times, {.method = OdeMethod::rosenbrock, .max_steps = 500});
  EXPECT_CLOSE(y[2], full({2, 3}, std::cos(2.0), f64), 1e-6);
  EXPECT_TRUE(all(isnan(odeint(stiff, zeros({2, 3}, f64), times, {.max_steps = 500})[slice(1)])));
  const Tensor single = odeint([](X /*t*/, X at) { return -at; }, here(ones({2})), times.to(f64));
  EXPECT_EQ(single.dtype(), f32);
  EXPECT_CLOSE(single[2], full({2}, std::exp(-2.0)), 1e-5);
}

TEST(Odeint, AStepOutOfTheDomainIsTakenBackFromTheGradientToo) {
  const Function level = [](X rate) {
    return odeint([&](X /*t*/, X y) { return -rate * sqrt(y); }, scalar(1.0), tensor({0.0, 1.98}),
                  {.rtol = 1e-3})[1];
  };
  const auto [value, slope] = value_and_grad(level, scalar(1.0));
  EXPECT_CLOSE(stack({value, slope}), tensor({1e-4, -0.0198}), 5e-2);
}

TEST(Odeint, RefusesBadArguments) {
  const auto still = [](X /*t*/, X y) { return 0 * y; };
  EXPECT_ERROR("ascending", odeint(still, ones({}), tensor({1.0, 0.0})));
  EXPECT_ERROR("vector", odeint(still, ones({}), ones({})));
  EXPECT_ERROR("f32 or f64", odeint(still, ones({}, i64), ones({2})));
  EXPECT_ERROR("the result of f",
               odeint([](X t, X /*y*/) { return t; }, ones({2}), tensor({0.0, 1.0})));
  EXPECT_ERROR("rtol", odeint(still, ones({}), ones({2}), {.rtol = 0, .atol = 0}));
  EXPECT_SAME(odeint(still, ones({2}), ones({1})), ones({1, 2}));
}

}  // namespace
}  // namespace reel::test
