// compile through plain `if` and `while`.
#include <set>
#include <thread>

#include "support/helpers.h"

namespace reel::test {
namespace {

using X = const Tensor&;

class Branches : public CheckedAndFixed {};
REEL_CHECKED_AND_FIXED(Branches);

Tensor number(double value) { return scalar(value).to(device()); }

Tensor halved(Tensor x) {
  while (x > 1) x = x / 2;
  return x * x;
}

TEST_P(Branches, AreRecordedAsTheyAreTaken) {
  int runs = 0;
  const auto f = compile([&](X x) { return ++runs, halved(x); }, strict());
  for (const double at : {3.0, 0.5, 3.5, 100.0, 0.25, 65.0, 2.5})
    EXPECT_SAME(f(number(at)), halved(number(at)));
  EXPECT_EQ(runs, is_fixed() ? 3 : 7);
  EXPECT_TRUE(holds(f.explain(), "paths: 3"));
  EXPECT_TRUE(holds(f.explain(), "not seen yet"));
}

TEST_P(Branches, AreAnOptionThatExplainNames) {
  const auto f = compile(halved, {.branches = false, .fixed = is_fixed()});
  EXPECT_SAME(f(number(3)), number(0.5625));
  EXPECT_TRUE(holds(f.explain(), "{.branches = true}"));
  EXPECT_ERROR(
      "bool reads a value",
      compile(halved, {.strict = true, .branches = false, .fixed = is_fixed()})(number(3)));
}

TEST_P(Branches, HaveTheEffectsAndTheDrawsOfThePathTaken) {
  const auto story = [](bool is_compiled) {
    manual_seed(3);
    const Variable position(number(0), false), tries(scalar(0), false), rare(number(1), false);
    const Tensor only_there = number(0.01);
    Closure metropolis = [&] {
      tries += 1;
      const Tensor proposal = position + randn({}, f64, device());
      if (log(rand({}, f64, device())) < (square(position) - square(proposal)) / 2) {
        position.assign(proposal);
        if (proposal > 1) rare *= 1 + only_there * rand({}, f64, device());
      }
      return position.value();
    };
    if (is_compiled) metropolis = compile(metropolis, strict());
    for (int k = 0; k < 60; ++k) metropolis();
    return stack({position.value().to(cpu), tries.to(f64), rare.value().to(cpu), rand({}, f64)});
  };
  EXPECT_CLOSE(story(true), story(false));
}

TEST_P(Branches, TakeViewsOfWhatAnEarlierRecordingComputed) {
  const Function f = [](X x) {
    const Tensor y = cumsum(x, 0);
    return y[0] > 0 ? y[slice(2, 12)] * 2 : flip(y[slice(5, 17)], 0) + y[3];
  };
  const auto compiled = compile(f, strict());
  const Tensor x = rand({20}, f64, device()) + 0.1;
  for (const double sign : {1, -1, 1, -1}) EXPECT_CLOSE(compiled(sign * x), f(sign * x));
}

TEST_P(Branches, GiveResultsTheDerivativesOfTheirPaths) {
  const Variable left(number(2)), right(number(3));
  const Function f = [&](X x) { return x < 0 ? left * x * x : right * halved(x) * x; };
  const Function compiled = compile(f, strict());
  for (const double at : {-1.5, 0.5, 3.0, -2.0, 3.5}) {
    const Variable x(number(at));
    EXPECT_CLOSE(stack(grad(compiled(x), {x, left, right})), stack(grad(f(x), {x, left, right})));
    EXPECT_CLOSE(hessian(compiled, x), hessian(f, x));
    EXPECT_CLOSE(grad(grad(compiled(x), x, {.create_graph = true}), x), hessian(f, x));
  }
}

TEST_P(Branches, SkipATrainingStep) {
  const auto story = [](bool is_compiled) {
    manual_seed(1);
    nn::Linear net(3, 1);
    net.to(f64), net.to(device());
    optim::Adam adam(net.parameters());
    Function step = [&](X x) {
      Tensor loss = mean(square(net(x)));
      adam.zero_grad();
      if (!isfinite(loss)) return zeros_like(loss);
      loss.backward();
      adam.step();
      return loss;
    };
    if (is_compiled) step = compile(step, strict());
    for (int k = 0; k < 9; ++k) step(randn({4, 3}, f64, device()) / (k % 3));
    return net.parameters()[0].value();
  };
  EXPECT_CLOSE(story(true), story(false));
}

TEST_P(Branches, LeaveAPathEagerThatReadsAValueOrThrows) {
  int runs = 0;
  const Variable count(scalar(0), false);
  const auto f = compile(
      [&](X x) {
        ++runs, count += 1;
        if (x > 10) throw Error("too large");
        return x < 0 ? x * x.item() : x + 1;
      },
      lenient());
  for (int round = 0; round < 3; ++round) {
    EXPECT_SAME(f(number(-2)), number(4));
    EXPECT_SAME(f(number(2)), number(3));
    EXPECT_ERROR("too large", f(number(11)));
  }
  EXPECT_EQ(runs, is_fixed() ? 7 : 9);
  EXPECT_EQ(count.item(), 9);
  EXPECT_TRUE(holds(f.explain(), "some paths run eagerly, because item reads"));
}

TEST_P(Branches, FollowACaptureOfOnePathUnlessFixed) {
  Tensor gain = number(2);
  const auto f = compile([&](X x) { return x > 0 ? x * gain : x; }, strict());
  f(number(-1)), f(number(1));
  gain = number(5);
  EXPECT_SAME(f(number(1)), number(is_fixed() ? 2 : 5));
}

TEST_P(Branches, StartANewTreeIfTheFunctionBeginsInAnotherWay) {
  double shift = 1;
  const auto f = compile([&](X x) { return x + shift > 0 ? x + shift : -x; }, strict());
  f(number(1));
  shift = 2;
  EXPECT_SAME(f(number(-5)), number(5));
  EXPECT_SAME(f(number(1)), number(3));
}

TEST_P(Branches, StopGrowingWherePathsNeverReturn) {
  const Function signs = [](X x) {
    Tensor total = scalar(0.0);
    for (X each : x) total = each > 0 ? total + each : total * 2;
    return total;
  };
  const auto f = compile(signs, lenient());
  for (int k = 0; k < 150; ++k) {
    const Tensor x = randn({24}, f64);
    ASSERT_TRUE(close(f(x), signs(x)));
  }
  EXPECT_TRUE(holds(f.explain(), "more paths than are worth recording"));
}

TEST_P(Branches, LeaveALoopEagerThatHardlyEnds) {
  const auto f = compile(
      [](Tensor x) {
        while (x > 0) x -= 1;
        return x;
      },
      lenient());
  EXPECT_SAME(f(scalar(5000.0)), scalar(0.0));
  EXPECT_TRUE(holds(f.explain(), "over 4096 branches"));
}

TEST_P(Branches, GrowOneTreeFromSeveralThreads) {
  const auto f = compile(halved, strict());
  std::vector<std::jthread> threads;
  for (int first = 1; first <= 4; ++first) {
    threads.emplace_back([&, first] {
      for (int k = first; k < 400; k += 7) EXPECT_SAME(f(scalar(k * 1.0)), halved(scalar(k * 1.0)));
    });
  }
}

TEST_P(Branches, TurnALibraryCheckIntoAGuard) {
  const Function loss = [](X p) { return nn::binary_cross_entropy(p, ones_like(p)); };
  const auto f = compile(loss, {.strict = true, .branches = false, .fixed = is_fixed()});
  const Tensor p = rand({5}, f64, device());
  EXPECT_CLOSE(f(p), loss(p));
  EXPECT_ERROR("binary_cross_entropy", f(p + 1));
  EXPECT_CLOSE(f(p / 2), loss(p / 2));
}

}  // namespace
}  // namespace reel::test
