// What a program does in place of the ops that were written gives their results.
#include "support/helpers.h"

namespace reel::test {
namespace {

using X = const Tensor&;

Tensor draw_on_cpu(const Shape& shape) { return randn(shape, f64); }

/// The steps of the program, once its results have been compared.
std::string checked(const std::function<Tensor(X, X)>& f, X a, X b) {
  const auto compiled = compile(f, {.strict = true});
  compiled(a + 1, b - 1);
  EXPECT_CLOSE(compiled(a, b), f(a, b), 1e-12) << compiled.explain();
  return compiled.explain();
}

Tensor outer_products(X u, X v) { return matmul(unsqueeze(u, 2), unsqueeze(v, 1)); }

TEST(Rewrites, TakeNormsAndSumsOfOuterProductsFromTheirFactors) {
  const std::function<Tensor(X, X)> uses[] = {
      [](X u, X v) { return sum(square(outer_products(u, v)), {1, 2}); },
      [](X u, X v) { return mean(square(outer_products(u, v))); },
      [](X u, X v) { return mean(outer_products(u, v), 0); },
      [](X u, X v) { return sum(outer_products(u, v) * reshape(select(u, 1, 0), {-1, 1, 1}), 0); },
      [](X u, X v) { return sum(outer_products(u, v) / 3, 0); }};
  for (const auto& f : uses)
    EXPECT_FALSE(holds(checked(f, draw_on_cpu({11, 20}), draw_on_cpu({11, 30})), "[11, 20, 30]"));
}

TEST(Rewrites, LeaveOuterProductsThatAreWeightedElementByElement) {
  const auto f = [](X u, X v) { return sum(outer_products(u, v) * v[0], 0); };
  EXPECT_TRUE(holds(checked(f, draw_on_cpu({11, 20}), draw_on_cpu({11, 30})), "[11, 20, 30]"));
}

TEST(Rewrites, MakeASumOfThinProductsOne) {
  const auto f = [](X u, X v) {
    return outer_products(u, v) + outer_products(sin(u), v) + outer_products(u, cos(v)) + 1;
  };
  const std::string steps = checked(f, draw_on_cpu({5, 20}), draw_on_cpu({5, 30}));
  EXPECT_EQ(steps.find("matmul"), steps.rfind("matmul"));
}

TEST(Rewrites, ComputeThePiecesOfAJoinInTheirPlaces) {
  const auto nested = [](X a, X b) {
    const Tensor inner = cat({exp(a), a * b});
    return cat({inner, sin(narrow(inner, 0, 7, 30))});
  };
  EXPECT_FALSE(holds(checked(nested, draw_on_cpu({50}), draw_on_cpu({50})), "copy"));
  const auto rows = [](X u, X v) { return cat({flatten(outer_products(u, v), 1), u}, 1); };
  EXPECT_FALSE(
      holds(checked(rows, draw_on_cpu({9, 10}), draw_on_cpu({9, 12})), "copy  f64 [9, 120]"));
  const auto twice = [](X a, X b) { return cat({a + b, a + b, a}); };
  EXPECT_TRUE(holds(checked(twice, draw_on_cpu({50}), draw_on_cpu({50})), "copy"));
}

TEST(Rewrites, WriteOverAPartOnlyWhenNothingElseNeedsIt) {
  const auto written = [](X a, int64_t from, const Function& change) {
    Tensor whole = exp(a);
    whole.set({slice(10, 40)}, change(whole[slice(from, from + 30)]));
    return whole;
  };
  const Tensor a = draw_on_cpu({50}), b = draw_on_cpu({30});
  EXPECT_FALSE(holds(
      checked([&](X x, X y) { return written(x, 10, [&](X part) { return part + y; }); }, a, b),
      "copy"));
  EXPECT_TRUE(holds(
      checked([&](X x, X y) { return written(x, 9, [&](X part) { return part + y; }); }, a, b),
      "copy"));
  const auto reads_later = [&](X x, X y) {
    Tensor old;
    const Tensor whole = written(x, 10, [&](X part) { return (old = part) * y; });
    return whole + sum(old * sum(whole));
  };
  EXPECT_TRUE(holds(checked(reads_later, a, b), "copy"));
}

}  // namespace
}  // namespace reel::test
