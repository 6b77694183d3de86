// `root` and `fixed_point`, alone and under the transforms.
#include "support/helpers.h"

namespace reel::test {
namespace {

using namespace optim;
using X = const Tensor&;

/// (a^(1/3), a^(2/3)), in several ways.
std::vector<Function> cube_roots() {
  const auto equations = [](X x, X a) { return stack({x[0] * x[1] - a, square(x[0]) - x[1]}); };
  return {
      [=](X a) { return root([&](X x) { return equations(x, a); }, ones({2}, f64, a.device())).x; },
      [=](X a) {  // which cannot be recorded
        return root([&](X x) { return x[0].item() > 99 ? x : equations(x, a); },
                    ones({2}, f64, a.device()))
            .x;
      },
      [](X a) {
        return fixed_point([&](X x) { return stack({sqrt(a / x[0]), square(x[0])}); },
                           ones({2}, f64, a.device()))
            .x;
      }};
}

TEST(Roots, HaveDerivativesOfAnyOrderInBothModesAndUnderVmap) {
  const Function exact = [](X a) { return pow(a, here(tensor({1.0 / 3, 2.0 / 3}))); };
  const auto derivatives = [](const Function& f, X a) {
    const Function slope = [&](X b) { return jvp(f, b, ones_like(b)).derivative; };
    const Function bend = [&](X b) { return gradient_at(slope, b); };
    return cat(
        {f(a), slope(a),
         stack({bend(a), gradient_at(bend, a), hessian([&](X b) { return prod(f(b)) * b; }, a)})});
  };
  const Tensor batch = here(tensor({5.0, 0.3, 27.0}));
  for (const Function& f : cube_roots()) {
    EXPECT_CLOSE(derivatives(f, batch[0]), derivatives(exact, batch[0]), 1e-8);
    EXPECT_CLOSE(vmap([&](X a) { return derivatives(f, a); })(batch),
                 vmap([&](X a) { return derivatives(exact, a); })(batch), 1e-8);
    EXPECT_CLOSE(derivatives([&](X a) { return vmap(f)(a * batch)[2]; }, batch[1]),
                 derivatives([&](X a) { return exact(a * batch[2]); }, batch[1]), 1e-8);
    EXPECT_TRUE(passes(gradcheck(f, batch[0], {.order = 2, .rtol = 1e-6})));
  }
}

class CompiledRoots : public CheckedAndFixed {};
REEL_CHECKED_AND_FIXED(CompiledRoots);

TEST_P(CompiledRoots, FollowTheirArgumentsAndVariables) {
  for (const int64_t n : {3, 60}) {
    const Variable drift(scalar(0.3));
    const Function level = [&](X load) {
      const auto balance = [&](X u) {
        return 3 * u - roll(u, 1, 0) * drift - roll(u, -1, 0) + pow(u, 3) - load;
      };
      return sum(square(root(balance, zeros_like(load)).x));
    };
    const auto compiled = compile(level, strict());
    for (int call = 0; call < 3; ++call) {
      const Variable load(randn({n}, f64));
      drift.assign(drift + 0.1);
      EXPECT_CLOSE(cat({grad(compiled(load), load), stack({grad(compiled(load), drift)})}),
                   cat({grad(level(load), load), stack({grad(level(load), drift)})}), 1e-9);
    }
    EXPECT_TRUE(
        passes(gradcheck(level, randn({n}, f64), {.order = 2, .fast = true, .rtol = 1e-6})));
  }
}

TEST(Roots, LargeOnesMayBeDenseOrSymmetricOrMapped) {
  const Tensor loads = randn({2, 70}, f64);
  for (const double share : {0.0, 1.0}) {
    const auto balance = [&](X u, X load) {
      const Tensor local = 3 * u - roll(u, 1, 0) - roll(u, -1, 0) + sinh(u) - load;
      return share == 0 ? local : local + mean(u);
    };
    const Function solved = [&](X load) {
      return root([&](X u) { return balance(u, load); }, zeros_like(load)).x;
    };
    EXPECT_LT(amax(abs(vmap(balance)(vmap(solved)(loads), loads))).item(), 1e-13);
    EXPECT_CLOSE(gradient_at(vmap(solved), loads)[1], gradient_at(solved, loads[1]), 1e-10);
  }
}

TEST(Roots, NoneIsClaimedWhereThereIsNone) {
  const std::vector<Function> rootless{[](X x) { return square(x) + 1; },
                                       [](X x) { return abs(x - 1) + 1e-9; },
                                       [](X x) { return sqrt(abs(x)) + 1; },
                                       [](X x) { return exp(x); },
                                       [](X x) { return 1 / x; },
                                       [](X x) { return log(-x); },
                                       [](X x) { return ones_like(x); }};
  for (const Function& f : rootless) {
    for (const double start : {0.0, 3.0}) {
      if (start == 0 && !isfinite(f(scalar(1.0)))) continue;
      const Solution found = root(f, scalar(start));
      EXPECT_FALSE(found.converged) << &f - rootless.data();
      EXPECT_TRUE(isnan(found.x));
    }
  }
  EXPECT_FALSE(fixed_point([](X x) { return x + 1; }, scalar(0.0)).converged);
  EXPECT_FALSE(fixed_point([](X x) { return square(x) + 1; }, scalar(0.0)).converged);
  EXPECT_FALSE(root([](X x) { return exp(x) - 2; }, scalar(9.0), {.max_iterations = 2}).converged);
}

TEST(Roots, AreFoundToRoundingFromHardStartsAndInF32) {
  EXPECT_CLOSE(root([](X x) { return pow(x, 3) - 8; }, scalar(1e-9)).x, scalar(2.0));
  EXPECT_CLOSE(root([](X x) { return x - 1e14; }, scalar(0.0)).x, scalar(1e14));
  EXPECT_CLOSE(root([](X x) { return log(x) + 9; }, scalar(5.0)).x, scalar(std::exp(-9.0)), 1e-10);
  EXPECT_CLOSE(root([](X x) { return square(x - 1); }, scalar(3.0)).x, scalar(1.0), 1e-9);
  EXPECT_CLOSE(fixed_point([](X x) { return 1 - 3 * x; }, scalar(0.0)).x, scalar(0.25));
  manual_seed(1);
  const Tensor targets = here(0.5 + 20 * rand({200})), mixing = here(qr(randn({20, 20})).q);
  const auto logarithm = [](X a) { return root([&](X x) { return exp(x) - a; }, ones_like(a)).x; };
  EXPECT_CLOSE(vmap(logarithm)(targets), log(targets), 1e-6);
  const auto excess = [&](X input) {
    const Function layer = [&](X x) { return tanh(0.9 * matmul(x, mixing) + input); };
    const Tensor x = fixed_point(layer, zeros_like(input)).x;
    return x - layer(x);
  };
  EXPECT_LT(sum(abs(vmap(excess)(here(randn({30, 20}))))).item(), 1e-3);
}

TEST(Roots, ASampleThatFailsSpoilsOnlyTheGradientsThatUseIt) {
  const Variable scale(scalar(1.0));
  const auto [x, converged, iterations] = vmap([&](X a) {
    return root([&](X at) { return square(at) - scale * a; }, scalar(1.0));
  })(tensor({4.0, -1.0}));
  EXPECT_SAME(converged, tensor({true, false}));
  EXPECT_CLOSE(grad(sum(where(converged, x, 0)), scale, {.retain_graph = true}), scalar(1.0));
  EXPECT_TRUE(isnan(grad(sum(x), scale)));
}

TEST(Roots, RefuseBadArguments) {
  EXPECT_ERROR("the result of f", root([](X x) { return sum(x); }, ones({2})));
  EXPECT_ERROR("f32 or f64", root([](X x) { return x; }, ones({2}, i64)));
  EXPECT_ERROR("rtol", fixed_point([](X x) { return x; }, ones({2}), {.rtol = -1}));
  EXPECT_ERROR("empty", fixed_point({}, ones({2})));
}

}  // namespace
}  // namespace reel::test
