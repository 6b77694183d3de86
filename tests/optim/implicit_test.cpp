// Gradients through a solution, where the plain implicit function theorem does not hold.
#include "support/helpers.h"

namespace reel::test {
namespace {

using namespace optim;
using X = const Tensor&;

TEST(ThroughASolution, AnElementThatABoundHoldsMovesWithIt) {
  const Variable a(scalar(1.0));
  const Result capped = minimize([](X x) { return square(x - 3); }, scalar(0.0),
                                 {.upper = a, .differentiable = true});
  EXPECT_CLOSE(grad(capped.x, a), scalar(1.0));
  const Result dragged =
      least_squares([](X x) { return stack({x[0] + 3, x[1] - 2 * x[0]}); }, full({2}, 5, f64),
                    {.lower = stack({a.value(), -10}), .differentiable = true});
  // The bound holds x[0], and x[1] follows it.
  EXPECT_CLOSE(grad(sum(dragged.x), a), scalar(3.0), 1e-9);
}

TEST(ThroughASolution, WhatAllSolutionsShareHasADerivative) {
  const auto sides = [](X corners) { return vector_norm(corners - roll(corners, 1, 0), 2, 1); };
  const Variable lengths(tensor({1.0, 1.2, 1.4}));
  // The triangle may turn and shift.
  const auto corners = [&] {
    return minimize([&](X x) { return sum(square(sides(x) - lengths)); },
                    tensor({{0.0, 0.1}, {1.0, 0.0}, {0.3, 0.9}}), {.differentiable = true})
        .x;
  };
  EXPECT_CLOSE(grad(sides(corners())[0], lengths), tensor({1.0, 0.0, 0.0}), 1e-6);
  EXPECT_ERROR("singular in a direction", grad(corners()(0, 0), lengths));
}

TEST(ThroughASolution, NoneIsMadeUpAtAKinkOrOnTheWay) {
  const Variable a(scalar(1.0));
  const auto slope = [&](const Function& f, int iterations = 1000) {
    return grad(minimize(f, scalar(3.0), {.max_iterations = iterations, .differentiable = true}).x,
                a);
  };
  EXPECT_CLOSE(slope([&](X x) { return cosh(x - a); }), scalar(1.0), 1e-7);
  EXPECT_ERROR("not near 0", slope([&](X x) { return cosh(x - a); }, 0));
  EXPECT_ERROR("no derivative", slope([&](X x) { return square(x - a) / 2 + 3 * abs(x); }));
}

TEST(ThroughASolution, DerivativesAreOfAnyOrderInBothModes) {
  const auto root = [](X a) {
    return least_squares([&](X x) { return a * x * x + x - 6; }, scalar(1.0),
                         {.differentiable = true})
        .x;
  };
  EXPECT_CLOSE(gradient_at(root, scalar(1.0)), scalar(-0.8), 1e-9);
  const Function exact = [](X a) { return (sqrt(1 + 24 * a) - 1) / (2 * a); };
  const auto third = [](const Function& f) {
    return jvp([&](X a) { return hessian(f, a); }, scalar(1.0), scalar(1.0));
  };
  EXPECT_CLOSE(third(root).value, third(exact).value, 1e-8);
  EXPECT_CLOSE(third(root).derivative, third(exact).derivative, 1e-8);
}

}  // namespace
}  // namespace reel::test
