// By default a compiled function runs its own C++ on each call, and replays only what matches.
#include <future>
#include <random>

#include "support/helpers.h"

namespace reel::test {
namespace {

using X = const Tensor&;
constexpr CompileOptions strictly_checked{.strict = true};

/// Whether a call runs a fused kernel, and no `sin` of its own. Each function here has one,
/// beside another op that it fuses with.
bool replays(const std::function<void()>& call) {
  const Profiler profiler;
  call();
  const std::vector<Profiler::Row> rows = profiler.rows();
  return !rows.empty() && std::ranges::count(rows, "sin", &Profiler::Row::name) == 0;
}

size_t recordings_of(const auto& f) {
  const std::string text = f.explain();
  size_t count = 0;
  for (size_t at = 0; (at = text.find("steps: ", at)) != std::string::npos; ++at) ++count;
  return count;
}

TEST(Checked, ANumberThatKeepsChangingBecomesAnInput) {
  double beta = 1;
  std::vector<double> readings{1, 2, 3};
  std::mt19937 engine(1);
  uint32_t drawn = 0;
  const Function f = [&](X x) { return beta * sin(x + tensor(readings).to(device())) + drawn; };
  const auto compiled =
      compile([&](X x) { return drawn = engine() % 100, f(x); }, strictly_checked);
  const Tensor x = draw({3});
  for (int k = 0; k < 20; ++k) {
    const Tensor y = compiled(x);
    EXPECT_CLOSE(y, f(x));
    beta += 0.5;
    readings[1] = k;
  }
  EXPECT_TRUE(replays([&] { compiled(x); }));
  EXPECT_EQ(recordings_of(compiled), 1U) << compiled.explain();
}

TEST(Checked, AFixedFunctionKeepsWhatItHasCaptured) {
  double beta = 1;
  int runs = 0;
  const auto f = compile([&](X x) { return ++runs, beta * x; }, {.fixed = true});
  f(scalar(2.0));
  beta = 5;
  EXPECT_EQ(f(scalar(3.0)).item(), 3);
  EXPECT_EQ(runs, 1);
}

TEST(Checked, EffectsInCppHappenOnceOnEachCall) {
  int calls = 0;
  const auto f =
      compile([&](X x) { return ++calls % 3 == 0 ? sin(x) + 1 : sin(x) * 2; }, strictly_checked);
  const Tensor x = draw({40});
  for (int k = 1; k < 10; ++k) {
    EXPECT_CLOSE(f(x), k % 3 == 0 ? sin(x) + 1 : sin(x) * 2);
    EXPECT_EQ(calls, k);
  }
  for (int k = 0; k < 3; ++k) EXPECT_TRUE(replays([&] { f(x); }));
}

TEST(Checked, SlicesOfCapturedDataMayMove) {
  const Tensor xs = draw({100, 30}), ys = draw({100, 30});
  int64_t at = 0;
  const Closure f = [&] { return sum(sin(xs[slice(at, at + 4)] + 1) * ys[slice(at, at + 4)]); };
  const auto compiled = compile(f, strictly_checked);
  for (; at < 90; at += 2) EXPECT_CLOSE(compiled(), f());
  EXPECT_TRUE(replays(compiled));
  EXPECT_LE(recordings_of(compiled), 2U);
}

TEST(Checked, AnotherModelOfTheSameShapesNeedsNoNewRecording) {
  auto online = std::make_unique<nn::Linear>(3, 2), target = std::make_unique<nn::Linear>(3, 2);
  const Function f = [&](X x) { return sum(2 * sin((*online)(x))); };
  const auto compiled = compile(f, strictly_checked);
  const Tensor x = randn({4, 3});
  for (int k = 0; k < 4; ++k, std::swap(online, target)) {
    EXPECT_CLOSE(compiled(x), f(x), 1e-5);
    EXPECT_CLOSE(grad(compiled(x), online->weight), grad(f(x), online->weight), 1e-5);
  }
  EXPECT_EQ(recordings_of(compiled), 1U);
}

TEST(Checked, StateMayBeKeptInCapturedTensors) {
  const auto stream = [](bool is_compiled) {
    Tensor state;
    Tensors history;
    int calls = 0;
    Function step = [&](X x) {
      const Tensor mixed = sin(x) * 3;
      if (++calls % 4 == 0) history.push_back(mixed[0]);
      state = state.defined() ? state * 0.5 + mixed : mixed;
      return state + 1;
    };
    if (is_compiled) step = compile(step, strictly_checked);
    for (int k = 0; k < 10; ++k) history.push_back(sum(step(arange(3, f64, device()) + k)));
    EXPECT_EQ(replays([&] { step(ones({3}, f64, device())); }), is_compiled);
    return cat({stack(history), state});
  };
  EXPECT_CLOSE(stream(true), stream(false));
}

TEST(Checked, ATensorThatEscapesKeepsItsPlaceOnTheTape) {
  const Variable w(draw({3}));
  Tensor hidden;
  bool hooks = false;
  const auto f = compile([&] {
    const Tensor h = sin(w * 2);
    if (hooks) hidden = h;
    return sum(square(h));
  });
  for (const bool on : {false, false, true, true, false}) {
    hooks = on;
    const Tensor y = f();
    if (on) {
      EXPECT_CLOSE(grad(y, hidden, {.retain_graph = true}), 2 * sin(w * 2));
    }
    EXPECT_CLOSE(grad(y, w), 2 * sin(w * 4));
  }
}

TEST(Checked, AnotherThreadMayUseWhatTheFunctionComputes) {
  bool hands_over = false;
  const Function f = [&](X x) {
    const Tensor y = sin(x) * 2;
    return y + (hands_over ? std::async(std::launch::async, [&] { return exp(y); }).get() : y);
  };
  const auto compiled = compile(f);
  for (int k = 0; k < 6; ++k, hands_over = k > 1) {
    const Tensor x = draw({50});
    EXPECT_CLOSE(compiled(x), f(x));
  }
}

TEST(Checked, AFunctionThatLogsNowAndThenStillReplays) {
  int calls = 0;
  double logged = 0;
  const auto f = compile([&](X x) {
    Tensor y = sum(sin(x) * 2);
    if (calls++ % 10 == 0) logged = y.item();
    return y;
  });
  for (int k = 0; k < 35; ++k) f(full({4}, k, f64));
  EXPECT_NEAR(logged, 8 * std::sin(30), 1e-12);
  EXPECT_TRUE(replays([&] { f(ones({4}, f64)); }));
}

TEST(Checked, ABackwardPassThatIsSkippedStillFollowsItsTape) {
  const Variable a(draw({3})), b(draw({3}));
  int choice = 0;
  const auto f = [&] {
    const Tensor y = sin(a * b), z = sum(square(choice == 2 ? y.detach() : y) * a);
    return grad(z, choice == 1 ? b : a);
  };
  const auto compiled = compile(f, strictly_checked);
  for (const int k : {0, 0, 1, 1, 2, 2, 0, 1, 2}) {
    choice = k;
    EXPECT_CLOSE(compiled(), f());
  }
}

TEST(CpuChecked, ABadLabelThrowsWhereItWouldEagerly) {
  int before = 0, after = 0;
  const auto f = compile([&](X logits, X labels) {
    ++before;
    Tensor loss = nn::cross_entropy(sin(logits), labels);
    ++after;
    return loss;
  });
  for (int k = 0; k < 2; ++k) f(ones({2, 3}), tensor({0, 1}, i64));
  EXPECT_ERROR("index 7 is out of range", f(ones({2, 3}), tensor({0, 7}, i64)));
  EXPECT_EQ(before, 3);
  EXPECT_EQ(after, 2);
}

TEST(CpuChecked, AnErrorIsNotLostIfTheFunctionHasMovedOn) {
  const Tensors matrices{eye(2), eye(2), -eye(2), eye(2)};
  const Variable count(scalar(0), false);
  size_t next = 0;
  const auto f = compile([&] {
    Tensor root = cholesky(matrices[next++] * 4);
    count += 1;
    return root;
  });
  f(), f();
  EXPECT_ERROR("cholesky", f());
  EXPECT_EQ(count.item(), 2);
}

TEST(CpuChecked, AnErrorLeavesCapturedStateAsItWas) {
  const Tensor table = randn({5, 2});
  Tensor state = zeros({1, 2});
  const auto f = compile([&](X token) { state = state + index_select(table, 0, token + 1); });
  for (int k = 0; k < 3; ++k) f(tensor({0}));
  EXPECT_ERROR("out of range", f(tensor({9})));
  EXPECT_CLOSE(state[0], 3 * table[1], 1e-6);
}

TEST(Checked, AStepThatChangesACppValueGivesTheLoopsResult) {
  const Variable w(scalar(2.0));
  double t = 0;
  const auto total = [&](X xs) {
    t = 0;
    return scan([&](X y, X x) { return t += 1, std::pair(y + t * w * x, Tensor()); }, scalar(0.0),
                xs)
        .first;
  };
  const Function compiled = compile(total, strictly_checked);
  for (const Function& f : {Function(total), compiled, compiled}) {
    const Tensor y = f(ones({4}, f64));
    EXPECT_EQ(y.item(), 20);
    EXPECT_EQ(t, 4);
    EXPECT_EQ(grad(y, w).item(), 10);
  }
}

TEST(Checked, TransformsTakeAnyStructOfTensors) {
  struct Fit {
    Tensor line;
    Tensors parts;
    std::pair<Tensor, Tensor> bounds;
  };
  struct Labelled {
    Tensor x;
    int label;
  };
  static_assert(detail::is_result<Fit> && !detail::is_result<Labelled> &&
                !detail::is_result<Variable>);
  const auto fit = [](X x) { return Fit{sin(x), {x + 1, x + 2}, {amin(x), amax(x)}}; };
  const Tensor x = draw({2, 3});
  for (const Fit& got : {compile(fit, strictly_checked)(x),
                         compile(fit, {.strict = true, .fixed = true})(x), checkpoint(fit)(x)}) {
    EXPECT_CLOSE(got.parts[1], x + 2);
    EXPECT_CLOSE(got.bounds.second, amax(x));
  }
  const Tensor matrices = stack({eye(2, f64), 3 * eye(2, f64)});
  EXPECT_CLOSE(vmap([](X m) { return eigh(m); })(matrices).values,
               tensor({{1.0, 1.0}, {3.0, 3.0}}));
  const auto [left, values, right] =
      compile([](X m) { return svd(m); }, strictly_checked)(matrices[1]);
  EXPECT_CLOSE(values, tensor({3.0, 3.0}));
}

TEST(CpuChecked, RecordingAnAdamStepLaunchesNoUpdateKernel) {
  for (const bool is_fixed : {false, true}) {
    const Variable w(randn({100}));
    optim::Adam adam({w});
    // Reading the weights after the step makes the recording run the update that it has put off.
    const auto launches_of_first_call = [&](bool reads) {
      const auto step = [&] {
        adam.step([&] { return sum(w); });
        if (reads) static_cast<void>(w.value());
      };
      const int64_t before = stats().kernel_launches;
      compile(step, {.strict = true, .fixed = is_fixed})();
      return stats().kernel_launches - before;
    };
    launches_of_first_call(false);
    EXPECT_EQ(launches_of_first_call(false), launches_of_first_call(true) - 1);
  }
}

}  // namespace
}  // namespace reel::test
