// compile() changes the speed of a function and nothing else.
#include <reel/internal/apply.h>

#include <thread>

#include "support/helpers.h"

namespace reel::test {
namespace {

class Compile : public CheckedAndFixed {};
REEL_CHECKED_AND_FIXED(Compile);

struct Training {
  Training() {
    net.to(f64);
    net.to(device());
  }

  Tensor step(const Tensor& x) {
    ++steps_run;
    return adam.step([&] { return mean(square(net(x) - sum(x, 1, {.keepdim = true}))); });
  }

  int seeded = (manual_seed(0), 0), steps_run = 0;
  nn::Sequential net{nn::Linear(4, 16), nn::BatchNorm1d(16), nn::Tanh(), nn::Dropout(0.25),
                     nn::Linear(16, 1)};
  optim::Adam adam{net.parameters(), {.lr = 0.01, .eps = 1e-3}};
};

TEST_P(Compile, FollowsEveryChangeOfStateInTraining) {
  const auto run = [](bool is_compiled) {
    Training t;
    const auto compiled = compile([&](const Tensor& x) { return t.step(x); }, strict());
    Tensors kept;
    StateDict weights, moments;
    for (int i = 0; i < 48; ++i) {
      if (i == 6) t.adam.set_lr(0.05);
      if (i == 10) weights = t.net.state_dict();
      if (i == 10) moments = t.adam.state_dict();
      if (i == 16) t.net.load_state_dict(weights);
      if (i == 16) t.adam.load_state_dict(moments);
      if (i == 22 || i == 28) t.net.parameters()[0].set_requires_grad(i == 28);
      if (i == 34) t.adam.set_group({t.net.parameters()[0]}, {.lr_scale = 3, .weight_decay = 0.5});
      if (i == 40) t.net.eval();
      const Tensor x = draw({i == 13 || i == 19 ? 5 : 32, 4});
      kept.push_back(is_compiled ? compiled(x) : t.step(x));
    }
    EXPECT_LE(t.steps_run, is_compiled && is_fixed() ? 6 : 48) << compiled.explain();
    for (const StateDict& state : {weights, t.net.state_dict()}) {
      for (const auto& [name, value] : state) kept.push_back(sum(value).to(f64));
    }
    kept.push_back(sum(rand({3}, f64, device())));
    return stack(kept);
  };
  EXPECT_CLOSE(run(true), run(false), 1e-9);
}

TEST_P(Compile, ReplaysAStepInPlaceWithNoNewMemory) {
  Training t;
  const auto step = compile([&](const Tensor& x) { return t.step(x); }, strict());
  const Tensor x = draw({32, 4});
  for (int i = 0; i < 20; ++i) step(x);
  const Variable weight = t.net.parameters()[0];
  const auto address = [&] { return detail::layout_of(weight.value()).data; };
  const void* const before = address();
  const Stats start = stats(device());
  step(x);
  EXPECT_EQ(address(), before);
  EXPECT_EQ(stats(device()).allocations, start.allocations);
  EXPECT_EQ(stats(device()).live_bytes, start.live_bytes);
  EXPECT_TRUE(!device().is_gpu() || stats(device()).kernel_launches == start.kernel_launches + 1);
}

TEST_P(Compile, GivesTheSameBitsOnItsFirstCall) {
  const auto f = compile([](const Tensor& x) { return sum(exp(x) * x); }, strict());
  const Tensor x = draw({100'001}, f32), first = f(x);
  EXPECT_SAME(f(x), first);
}

TEST_P(Compile, AddsToGradientsAndReturnsASpentLoss) {
  const Variable w(draw({3}));
  const auto pass = compile(
      [&](const Tensor& x) {
        Tensor loss = sum(square(w * x));
        loss.backward();
        return loss;
      },
      strict());
  Tensor wanted = zeros_like(w);
  for (int i = 0; i < 4; ++i) {
    const Tensor x = draw({3}), loss = pass(x);
    EXPECT_CLOSE(w.grad(), wanted += 2 * w.detach() * x * x);
    EXPECT_ERROR("released", loss.backward());
  }
}

TEST_P(Compile, KeepsResultsOnTheTapeToAnyOrder) {
  const Variable w(draw({3, 3})), unused(draw({3}));
  const auto f = [&](const Tensor& x) {
    return std::pair(tanh(matmul(w, x)) * x.detach(), exp(unused) * x);
  };
  const auto compiled = compile(f, strict());
  for (int i = 0; i < 3; ++i) {
    const Tensor x = draw({3});
    const Function plain = [&](const Tensor& at) { return sum(sin(f(at).first)); };
    const Function fast = [&](const Tensor& at) { return sum(sin(compiled(at).first)); };
    EXPECT_CLOSE(value_and_grad(fast, x).derivative, value_and_grad(plain, x).derivative);
    EXPECT_CLOSE(hessian(fast, x), hessian(plain, x));
    EXPECT_CLOSE(grad(fast(x), w), grad(plain(x), w));
  }
  const auto [first, second] = compiled(draw({3}));
  sum(first).backward();
  EXPECT_FALSE(unused.grad().defined());
  sum(second).backward();
  EXPECT_TRUE(unused.grad().defined());
  EXPECT_ERROR("released", sum(first).backward());
}

TEST_P(Compile, RunsARetainedGradientTwice) {
  const auto f = compile([](const Tensor& x) { return sum(exp(sin(x)) * x); }, strict());
  for (int i = 0; i < 2; ++i) {
    const Variable x(draw({700}));
    const Tensor y = f(x), once = grad(y, x, {.retain_graph = true});
    EXPECT_SAME(grad(y, x), once);
    EXPECT_CLOSE(once, exp(sin(x)) * (1 + x * cos(x)));
  }
}

TEST_P(Compile, AValueAloneRunsNoGradient) {
  const auto f = compile([](const Tensor& x) { return sum(sin(x)); }, strict());
  const Variable x(draw({5}));
  const auto names = [&](bool differentiates) {
    const Profiler profiler;
    const Tensor y = f(x);
    if (differentiates) y.backward();
    return printed(profiler);
  };
  names(true);
  EXPECT_TRUE(holds(names(true), "cos"));
  EXPECT_FALSE(holds(names(false), "cos"));
}

TEST_P(Compile, ServesALineSearch) {
  int calls = 0;
  const auto valley = [&](const Tensor& x) {
    ++calls;
    return 100 * square(x[1] - square(x[0])) + square(1 - x[0]);
  };
  const Tensor start = tensor({-1.2, 1.0}).to(device());
  for (const optim::Direction& direction : {optim::Direction(optim::direction::LBFGS{}),
                                            optim::Direction(optim::direction::NewtonCG{})}) {
    calls = 0;
    EXPECT_CLOSE(optim::minimize(compile(valley, strict()), start, {.direction = direction}).x,
                 ones({2}, f64), 1e-6);
    EXPECT_EQ(calls == 1, is_fixed());
  }
}

TEST_P(Compile, ReadsVariablesThroughASearchsTrials) {
  const auto fit = [](bool is_compiled) {
    Training t;
    const Tensor x = draw({8, 4});
    const Closure loss = [&] { return mean(square(t.net(x) - 1)); };
    const Closure compiled = compile(loss, strict());
    optim::Descent descent(t.net.parameters());
    for (int i = 0; i < 3; ++i) descent.step(is_compiled ? compiled : loss);
    return cat({pack(t.net.parameters()), t.net.state_dict().at("1.running_var")});
  };
  EXPECT_CLOSE(fit(true), fit(false), 1e-8);
}

TEST_P(Compile, TellsArgumentsAndSnapshotsFromWhatTheyShareMemoryWith) {
  const Variable v(tensor({1.0, 2.0}), false);
  const Tensor snapshot = v, a = tensor({10.0, 20.0});
  const auto f = compile(
      [&](const Tensor& x, const Tensor& y) { return x + 2 * y + 4 * v + 8 * snapshot + 16 * a; },
      strict());
  f(a, a);
  v += 100;
  EXPECT_SAME(f(0 * a, 0 * a + 1), tensor({574.0, 746.0}));
}

TEST_P(Compile, FollowsANumberOrAShapeAmongItsArguments) {
  const Tensor captured = tensor({1.0});
  const auto f = compile(
      [&](double scale, const Shape& shape) { return reshape(captured * scale, shape); }, strict());
  EXPECT_SAME(f(2, Shape{1}), tensor({2.0}));
  EXPECT_SAME(f(3.0, Shape{}), scalar(3.0));
  EXPECT_SAME(f(4.0, Shape{}), scalar(4.0));
}

TEST_P(Compile, TakesAndReturnsEveryKindOfValue) {
  const Variable a(scalar(1.0)), b(scalar(10.0));
  const auto bump = compile([](const Variable& v) { v += 1; }, strict());
  const auto parts = compile(
      [](const Tensors& xs, const Tensor& none) {
        const Tensor twice = 2 * xs[0];
        return std::tuple(Tensors{xs[1], twice, flip(twice, 0), xs[0][1]}, none,
                          std::pair(twice, scalar(7)));
      },
      strict());
  for (int i = 1; i < 4; ++i) {
    bump(a);
    bump(b);
    const Tensor x = tensor({i, 5});
    const auto [list, none, pair] = parts(Tensors{x, -x}, Tensor());
    EXPECT_SAME(
        cat({list[0], list[1], list[2], flatten(list[3]), pair.first, flatten(pair.second)}),
        tensor({-i, -5, 2 * i, 10, 10, 2 * i, 5, 2 * i, 10, 7}));
    EXPECT_FALSE(none.defined());
  }
  EXPECT_EQ(a.item() + b.item(), 17);
}

TEST_P(Compile, ReplaysModesAndVariablesThatTheFunctionSets) {
  nn::Dropout dropout(0.5);
  const auto f = compile(
      [&](const Tensor& x) {
        dropout.eval();
        const Variable local(x);
        local *= 3;
        return dropout(local.detach());
      },
      strict());
  for (int i = 1; i < 4; ++i) {
    dropout.train();
    EXPECT_SAME(f(full({9}, i)), full({9}, 3 * i));
    EXPECT_FALSE(dropout.training());
  }
}

void expect_eager(const std::string& reason, const Function& f, const Tensor& x = scalar(1.0)) {
  const auto lenient = compile(f, Compile::lenient()), exact = compile(f, Compile::strict());
  for (int i = 0; i < 3; ++i) lenient(x);
  EXPECT_TRUE(holds(lenient.explain(), reason));
  EXPECT_ERROR(reason, exact(x), exact(x));
}

TEST_P(Compile, RunsEagerlyWhatItCannotReplayAndSaysWhy) {
  const Variable w(scalar(2.0));
  optim::SGD sgd({w});
  optim::ExponentialLR schedule(sgd, 0.5);
  Tensor kept;
  expect_eager("item reads a value on the host", [](const Tensor& x) { return x * x.item(); });
  expect_eager("nonzero reads a value on the host", nonzero);
  expect_eager("Schedule::step keeps state", [&](const Tensor& x) { return schedule.step(), x; });
  if (is_fixed()) {
    expect_eager("keeps a tensor that it computes", [&](const Tensor& x) { return kept = exp(x); });
    expect_eager("runs on into the tape", [&](const Tensor& x) { return grad(x * w, w); }, -w);
  }
  expect_eager("DetectAnomaly", [](const Tensor& x) {
    const DetectAnomaly watch;
    return log(x);
  });
  expect_eager("the custom op twice", [](const Tensor& x) {
    const double factor = 2;
    const auto forward = [at = &factor](const Tensors& xs) { return Forward{{*at * xs[0]}, {}}; };
    return custom_op("twice", {x}, forward)[0];
  });
  EXPECT_ERROR("returns something other", compile([] { return 1; }, strict())());
  EXPECT_ERROR("an argument is no tensor", compile([](const optim::SGD&) {}, strict())(sgd));
}

TEST_P(Compile, KeepsTheEffectsOfAnEagerCallAndNoneOfARefusedOne) {
  const Variable count(scalar(0));
  const auto f = [&](Tensor& x) {
    count += 1;
    x += 1;
  };
  Tensor x = scalar(0);
  const auto compiled = compile(f, lenient());
  for (int i = 0; i < 3; ++i) compiled(x);
  EXPECT_EQ(x.item(), 3);
  EXPECT_ERROR("item reads a value",
               compile([&] { return count += 1, scalar(count.item()); }, strict())());
  EXPECT_EQ(count.item(), 3);
}

// A recording puts an update off until its result is needed.
TEST_P(Compile, AnUpdateIsThereForWhateverFollowsIt) {
  const Tensor x = draw({8, 4});
  const std::function<void(Training&, double&)> sequels[] = {
      [&](Training& run, double&) { run.step(x); },
      [](Training& run, double& seen) { seen = sum(run.net.parameters()[0]).item(); },
      [](Training&, double& seen) { seen = scalar(1.0).item(); },
      [](Training&, double&) { throw std::range_error("enough"); }};
  for (const auto& sequel : sequels) {
    const auto outcome = [&](bool is_compiled) {
      Training run;
      double seen = 0;
      const auto f = [&] { run.step(x), sequel(run, seen); };
      try {
        is_compiled ? compile(f, lenient())() : f();
      } catch (const std::range_error&) {
        seen = -1;
      }
      return std::pair(run.net.parameters()[0].detach(), seen);
    };
    const auto [weights, seen] = outcome(true);
    const auto [eager_weights, eager_seen] = outcome(false);
    EXPECT_TRUE(close(weights, eager_weights, 1e-10));
    EXPECT_EQ(seen, eager_seen);
  }
}

TEST_P(Compile, NoticesAnArgumentThatComesToDependOnAnInnerTarget) {
  const Variable w(scalar(2.0)), other(scalar(3.0));
  const auto slope = compile([&](const Tensor& x) { return grad(x * w, w); }, lenient());
  EXPECT_EQ(slope(5 * other).item(), 15);
  EXPECT_EQ(slope(5 * w).item(), 20);
}

TEST_P(Compile, CapturesATableThatIsMadeOnce) {
  Tensor table;
  int calls = 0;
  const auto f = compile(
      [&](const Tensor& x) {
        if (++calls == 1) table = exp(ones({2}));
        return x * table;
      },
      strict());
  for (int i = 0; i < 5; ++i) EXPECT_CLOSE(f(full({2}, i)), i * exp(ones({2})));
  EXPECT_EQ(calls, is_fixed() ? 2 : 5);
}

TEST_P(Compile, StopsRecordingSignaturesThatNeverReturn) {
  const auto f = compile([](const Tensor& x) { return sum(x + 1); }, lenient());
  for (int n = 1; n < 200; ++n) EXPECT_EQ(f(zeros({n})).item(), n);
  EXPECT_TRUE(holds(f.explain(), "changes on nearly every call"));
}

TEST_P(Compile, ABadIndexInAReplayLeavesTheEffectsOfAnEagerCall) {
  const Variable total(zeros({2}));
  const auto f = compile(
      [&](const Tensor& index) {
        total += 1;
        return index_select(total, 0, index).detach();
      },
      strict());
  f(tensor({1}));
  EXPECT_ERROR("index 2 is out of range", f(tensor({2})));
  EXPECT_SAME(total, full({2}, 2.0F));
}

TEST_P(Compile, ServesSeveralThreadsEachWithItsOwnGenerator) {
  const Variable w(ones({64}, f64, device()));
  const auto f = compile(
      [&] {
        sum(w * 2).backward();
        return rand({64}, f64, device());
      },
      strict());
  const auto work = [&](uint64_t seed) {
    Tensors draws;
    manual_seed(seed);
    for (int i = 0; i < 50; ++i) draws.push_back(f());
    manual_seed(seed);
    for (const Tensor& each : draws) EXPECT_SAME(each, rand({64}, f64, device()));
  };
  {
    std::array<std::jthread, 4> threads;
    for (uint64_t seed = 0; seed < threads.size(); ++seed) threads[seed] = std::jthread(work, seed);
  }
  EXPECT_SAME(w.grad(), full({64}, 400, f64));
}

TEST_P(Compile, NestsAndShowsItsOpsToGradcheck) {
  const auto inner = compile([](const Tensor& x) { return sin(x) * x; }, strict());
  const auto outer = compile([&](const Tensor& x) { return sum(inner(inner(x))); }, strict());
  const Tensor x = tensor({0.3, 0.9});
  EXPECT_CLOSE(outer(x), sum(sin(sin(x) * x) * sin(x) * x));
  EXPECT_TRUE(passes(gradcheck(outer, x, {.order = 2})));
}

TEST(Profiler, CountsPrimitivesAndFusedKernels) {
  const auto f = [](const Tensor& x) { return exp(exp(x)); };
  const auto compiled = compile(f);
  const Tensor x = compiled(ones({4}, f32, device()));
  const Profiler profiler;
  f(x);
  compiled(x);
  std::map<std::string, int64_t> counts;
  for (const Profiler::Row& row : profiler.rows()) counts[row.name] = row.count;
  EXPECT_EQ(counts, (std::map<std::string, int64_t>{{"exp", 2}, {"exp+exp", 1}}));
}

}  // namespace
}  // namespace reel::test
