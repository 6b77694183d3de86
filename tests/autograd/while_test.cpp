// `while_loop`, and vmap through plain `if` and `while`. Each is held against plain loops.
#include "support/helpers.h"

namespace reel::test {
namespace {

using X = const Tensor&;
using Xs = const Tensors&;

Function by_loop(const Function& f) {
  return [f](X batch) {
    Tensors rows;
    for (X row : batch) rows.push_back(f(row));
    return stack(rows);
  };
}

/// A loop with another inside, whose lengths both depend on x. The inner one would not end, and the
/// factorization would throw, on the values that the outer one stops at.
Tensor nested_growth(X x, bool is_plain) {
  const auto repeat = [=](const auto& condition, const auto& step, Tensor carry) {
    if (!is_plain) return while_loop(condition, step, carry);
    while (condition(carry)) carry = step(carry);
    return carry;
  };
  const auto grow = [&](X y) {
    const Tensor room = cholesky(reshape(3 - y, {1, 1}))(0, 0);
    return y + repeat([](X z) { return z < 0.4; }, [&](X z) { return z * (1.2 + square(x)); },
                      room / 9);
  };
  return sin(repeat([](X y) { return y < 3; }, grow, 2 * x)) * x;
}

Tensor all_derivatives(const Function& f, X x) {
  const Function pushed = [&](X at) { return jvp(f, at, cos(at)).derivative; };
  const Function pulled = [&](X at) { return gradient_at(f, at); };
  const Function bent = [&](X at) { return gradient_at(pulled, at); };
  return stack({f(x), pushed(x), pulled(x), bent(x), gradient_at(pushed, x),
                jvp(pulled, x, ones_like(x)).derivative, gradient_at(bent, x)});
}

TEST(WhileLoop, HasTheDerivativesOfAPlainLoopInsideAndOutsideOfVmap) {
  const Function plain = [](X x) { return nested_growth(x, true); };
  const Function recorded = [](X x) { return nested_growth(x, false); };
  const Tensor batch = tensor({1.7, 0.2, -0.6, 2.5, 1.1});  // the first takes no iteration
  const Tensor wanted = by_loop([&](X x) { return all_derivatives(plain, x); })(batch);
  EXPECT_CLOSE(by_loop([&](X x) { return all_derivatives(recorded, x); })(batch), wanted, 1e-9);
  for (const Function& f : {plain, recorded}) {
    EXPECT_CLOSE(vmap([&](X x) { return all_derivatives(f, x); })(batch), wanted, 1e-9);
    EXPECT_CLOSE(transpose(all_derivatives(vmap(f, {.chunk = 3}), batch)), wanted, 1e-9);
    const Tensor square = stack({batch, flip(batch, 0), full_like(batch, 2)});
    EXPECT_CLOSE(vmap(vmap([&](X x) { return gradient_at(f, x); }))(square),
                 gradient_at(by_loop(by_loop(plain)), square), 1e-9);
  }
  EXPECT_EQ(vmap([&](X x) { return gradient_at(recorded, x); })(zeros({0}, f64)).shape(), Shape{0});
}

class CompiledWhile : public CheckedAndFixed {};
REEL_CHECKED_AND_FIXED(CompiledWhile);

TEST_P(CompiledWhile, IsOneProgramForAnyLength) {
  const Variable rate(here(scalar(1.01)));
  const Function grown = [&](X x) {
    return while_loop([](X y) { return y < 2; }, [&](X y) { return y * rate; }, x);
  };
  const auto value = compile(grown, strict());
  const auto slope = compile([&](X x) { return grad(grown(x), rate); }, strict());
  for (const double start : {3.0, 1.9, 0.01, 5.0, 1.0, 1e-9, 1.5}) {
    const double count = std::max(0.0, std::ceil(std::log(2 / start) / std::log(1.01)));
    const Tensor x = here(scalar(start)),
                 wanted = scalar(count * start * std::pow(1.01, count - 1));
    EXPECT_CLOSE(grad(value(x), rate), wanted, 1e-9);
    EXPECT_CLOSE(slope(x), wanted, 1e-9);
  }
  EXPECT_TRUE(holds(slope.explain(), "until it stops"));
}

TEST(WhileLoop, EndsAtItsLimitAndTakesAnyCondition) {
  const auto doubled = [](X x) { return 2 * x; };
  EXPECT_SAME(while_loop([](X x) { return x; }, doubled, scalar(1.0), {.max_iterations = 40}),
              scalar(0x1p40));
  EXPECT_SAME(while_loop([](X x) { return x > 0; }, doubled, scalar(1.0), {.max_iterations = 0}),
              scalar(1.0));
  int rounds = 0;
  EXPECT_SAME(while_loop([&](X /*x*/) { return ++rounds <= 5; }, doubled, scalar(1.0)),
              scalar(32.0));
  double term = 0;
  EXPECT_SAME(while_loop([](X x) { return x < 10; }, [&](X x) { return x + ++term; }, scalar(0.0)),
              scalar(10.0));
  EXPECT_EQ(while_loop([](X x) { return sum(x) < 7; }, [](X x) { return cat({x, x}); }, ones({1}))
                .numel(),
            8);
  EXPECT_ERROR("one element", while_loop([](X x) { return x > 0; }, doubled, ones({2})));
  EXPECT_ERROR("max_iterations", while_loop([](X x) { return x > 0; }, doubled, ones({}), {-1}));
}

TEST(WhileLoop, OneCarryHasAGradientThroughAnother) {
  const Variable start(scalar(1.0));
  const auto step = [](Xs c) {
    const Tensor next = 2 * c[0];
    return Tensors{next, square(next)};
  };
  const Tensors last = while_loop([](Xs c) { return c[0] < 7; }, step, Tensors{start, scalar(0.0)});
  EXPECT_CLOSE(grad(last[1], last[0]), scalar(16.0));
}

TEST(WhileLoop, DrawsAsAPlainLoopAndRepeatsItsDrawsForAGradient) {
  const Function walk = [](X pace) {
    return while_loop([](X x) { return x < 5; }, [&](X x) { return x + pace * rand({}, f64); },
                      scalar(0.0));
  };
  manual_seed(3);
  Tensor plain = scalar(0.0);
  while (plain < 5) plain += rand({}, f64);
  const Tensor next = rand({});
  manual_seed(3);
  const auto [value, slope] = value_and_grad(walk, scalar(1.0));
  EXPECT_CLOSE(stack({value, slope}), stack({plain, plain}));
  EXPECT_SAME(rand({}), next);

  const Tensor paces = ones({50}, f64);
  const auto [ends, slopes] = vmap([&](X pace) { return value_and_grad(walk, pace); })(paces);
  EXPECT_CLOSE(slopes, ends);
  EXPECT_TRUE(all((ends >= 5) & (ends < 6)) && amax(ends) - amin(ends) > 0.3);
  const auto [later, outer_slopes] = vjp(vmap(walk), paces, paces);
  EXPECT_CLOSE(outer_slopes, later);
  EXPECT_TRUE(all(later != ends));
}

TEST(MappedBranches, RunOnceForEachPathAndKeepOtherPathsOutOfAGradient) {
  const Variable weight(here(scalar(2.0)));
  int runs = 0;
  const Function f = [&](X x) {
    ++runs;
    const Tensor y = matmul(reshape(log(x), {1, 1}), reshape(weight, {1, 1}))(0, 0);
    if (isnan(y)) return x * weight;
    return x > 5 ? y : -y;
  };
  const Tensor batch = here(tensor({1.5, -1.0, 7.0, 2.0, -3.0, 9.0, 0.5}));
  const Tensor results = vmap(f)(batch);
  EXPECT_EQ(runs, 3);
  EXPECT_CLOSE(results, by_loop(f)(batch));
  EXPECT_CLOSE(grad(sum(results), weight), grad(sum(by_loop(f)(batch)), weight));
}

TEST(MappedBranches, ASampleRunsAloneToReadOrToCatch) {
  const Tensor batch = tensor({2.0, -1.0, 3.0, 0.0});
  const Function reads = [](X x) { return x > 0 ? x * x.item() : x; };
  EXPECT_SAME(vmap(reads)(batch), tensor({4.0, -1.0, 9.0, 0.0}));
  const Function catches = [](X x) {
    try {
      return cholesky(reshape(x, {1, 1}))(0, 0);
    } catch (const Error&) {
      return x;
    }
  };
  EXPECT_CLOSE(vmap(catches)(batch), by_loop(catches)(batch));
  EXPECT_CLOSE(vmap(vmap(reads))(stack({batch, -batch})),
               by_loop(by_loop(reads))(stack({batch, -batch})));
}

TEST(MappedBranches, ADrawThatDecidesAPathIsTheOneThatIsReturned) {
  manual_seed(0);
  const Tensor sides = vmap([](X x) {
    const Tensor u = rand_like(x);
    return u < 0.25 ? u : u + 1;
  })(zeros({400}));
  EXPECT_TRUE(all((sides < 0.25) | (sides >= 1.25)));
  EXPECT_NEAR(sum(sides < 1).item(), 100, 30);
}

TEST(MappedBranches, ACustomOpSeesOnlyItsOwnSamples) {
  std::vector<double> seen;
  const Function f = [&](X x) {
    if (x < 0) return x;
    return custom_op("note", {x}, [&](Xs in) {
      return seen.push_back(in[0].item()), Forward{{in[0] + 1}, {}};
    })[0];
  };
  EXPECT_SAME(vmap(f)(tensor({1.0, -1.0, 2.0, -2.0})), tensor({2.0, -1.0, 3.0, -2.0}));
  EXPECT_EQ(seen, (std::vector{1.0, 2.0}));
}

TEST(MappedBranches, RefuseWhatALoopCouldNotStackAndWritesOnSeveralPaths) {
  const Tensor batch = tensor({1.0, -1.0});
  EXPECT_ERROR("same shapes", vmap([](X x) { return x > 0 ? x : stack({x, x}); })(batch));
  EXPECT_ERROR("as many tensors",
               vmap([](X x) { return x > 0 ? Tensors{x} : Tensors{x, x}; })(batch));
  const Variable count(scalar(0.0));
  EXPECT_ERROR("in a Variable",
               vmap([&](X x) { return count.assign(count + 1), x > 0 ? x : -x; })(batch));
  EXPECT_EQ(count.item(), 0);
}

}  // namespace
}  // namespace reel::test
