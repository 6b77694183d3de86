// What a compiled function captures may change under it. Each story runs eagerly and compiled.
#include <optional>
#include <thread>

#include "support/helpers.h"

namespace reel::test {
namespace {

using Wrap = std::function<Closure(Closure)>;

void expect_same_compiled(const std::function<Tensors(const Wrap&)>& story,
                          CompileOptions options = {.strict = true}) {
  manual_seed(1);
  const Tensors eager = story([](Closure f) { return f; });
  manual_seed(1);
  const Tensors compiled = story([&](Closure f) { return Closure(compile(f, options)); });
  ASSERT_EQ(compiled.size(), eager.size());
  for (size_t k = 0; k < eager.size(); ++k)
    EXPECT_CLOSE(compiled[k], eager[k], 1e-4) << "result " << k;
}

TEST(Captures, AModelAndItsOptimizerAreBuiltAgainInPlace) {
  expect_same_compiled([](const Wrap& wrap) {
    const Tensor x = randn({8, 2});
    std::optional<nn::Linear> net;
    std::optional<optim::Adam> adam;
    const Closure step = wrap([&] { return adam->step([&] { return mean(square((*net)(x))); }); });
    Tensors said;
    for (int round = 0; round < 4; ++round) {
      if (round != 2) net.emplace(2, 1);
      adam.emplace(net->parameters(), optim::AdamOptions{.lr = 0.1});
      for (int k = 0; k < 5; ++k) said.push_back(step());
    }
    return said;
  });
}

TEST(Captures, AModelGrowsOrIsReplacedWhileTheOldOneLives) {
  expect_same_compiled([](const Wrap& wrap) {
    std::optional<nn::Sequential> net(nn::Sequential(nn::Linear(2, 2), nn::Tanh()));
    const Closure f = wrap([&] { return (*net)(ones({2})); });
    Tensors said{f(), f()};
    net->push_back(nn::Sigmoid());
    said.push_back(f());
    const nn::Sequential old(std::move(*net));
    for (const Function& layer : {Function(sin), Function(cos)}) {
      net.emplace(layer);
      said.push_back(f());
    }
    return said;
  });
}

TEST(Captures, AVariablesNameGoesToAnother) {
  expect_same_compiled([](const Wrap& wrap) {
    std::vector<Variable> all{Variable(scalar(1.0)), Variable(scalar(2.0))};
    const Variable old = all[0];
    const Closure f = wrap([&] { return all[0] - 3 * all[1]; });
    Tensors said{f()};
    std::swap(all[0], all[1]);
    said.push_back(f());
    all[1] = Variable(scalar(10.0));
    said.push_back(f());
    return said;
  });
}

TEST(Captures, ATensorIsAssignedSwappedOrWrittenWhileItsOldValueLives) {
  expect_same_compiled([](const Wrap& wrap) {
    Tensor a = tensor({1.0, 2.0}), b = tensor({5.0, 7.0});
    Tensors said, history;
    const Closure f = wrap([&] { return a.detach() - 2 * b + a.size(0); });
    const std::function<void()> changes[] = {[&] { a = a + 1; },
                                             [&] { std::swap(a, b); },
                                             [&] { b *= 3; },
                                             [&] { a.set({0}, 9); },
                                             [&] { b = history[0]; },
                                             [&] { std::jthread([&] { a = -a; }); },
                                             [&] { a = b = ones({3}, f64); }};
    for (const auto& change : changes) {
      said.push_back(f());
      history.insert(history.end(), {a, b});
      change();
      said.push_back(f());
    }
    return said;
  });
}

TEST(Captures, TheFunctionResetsATensor) {
  const auto story = [](const Wrap& wrap) {
    Tensor total = scalar(7.0);
    const Closure f = wrap([&] { return 1 * std::exchange(total, scalar(0.0)); });
    Tensors said;
    for (int k = 0; k < 5; ++k) said.push_back(f()), total = total + k;
    return said;
  };
  expect_same_compiled(story, {});
}

TEST(Captures, AVariableThatIsMadeOnTheFirstCallTakesItsGradients) {
  expect_same_compiled([](const Wrap& wrap) {
    std::optional<Variable> lazy;
    const Closure f = wrap([&] {
      if (!lazy) lazy.emplace(randn({3}));
      return sum(square(*lazy));
    });
    for (int k = 0; k < 3; ++k) f().backward();
    return Tensors{lazy->grad()};
  });
}

TEST(Captures, WhatComesBeforeAnErrorHasHappened) {
  expect_same_compiled([](const Wrap& wrap) {
    const Variable tries(scalar(0.0), false);
    const Closure draw = wrap([&] { return tries += 1, cholesky(randn({1, 1}, f64)); });
    Tensors said;
    for (int k = 0; k < 20; ++k) {
      try {
        said.push_back(draw());
      } catch (const NumericalError&) {
        said.push_back(tries);
      }
    }
    return said;
  });
}

TEST(Captures, TheFunctionCatchesAnErrorOnSomeCalls) {
  for (const double first : {-1, 1}) {
    expect_same_compiled([&](const Wrap& wrap) {
      const Variable k(first * eye(1, f64), false);
      const Closure f = wrap([&] {
        try {
          return cholesky(k);
        } catch (const NumericalError&) {
          return cholesky(k + 5);
        }
      });
      Tensors said;
      for (int call = 0; call < 5; ++call) said.push_back(f()), k *= -1;
      return said;
    });
  }
}

TEST(Captures, LocalVariablesAndCopiesOfCapturesNeedOneRecording) {
  const nn::Linear critic(2, 1);
  optim::Adam adam(critic.parameters());
  const Tensor start = ones({4, 2});
  int runs = 0;
  const auto step = compile(
      [&](const Tensor& x, const Variable& scale) {
        ++runs;
        return adam.step([&] {
          const Variable v(x - start);
          return scale * mean(square(grad(sum(tanh(critic(v))), v, {.create_graph = true})));
        });
      },
      {.fixed = true});
  const Variable scale(scalar(2.0F), false);
  for (int k = 0; k < 30; ++k) {
    Tensor x = start;
    x = x + k;
    step(x, Variable(scale));
  }
  EXPECT_LE(runs, 2) << step.explain();  // the optimizer's first step may differ
}

TEST(Captures, MoreShapesThanAreKeptDoNotTakeTurnsAtBeingRecorded) {
  int runs = 0;
  const auto f = compile([&](const Tensor& x) { return ++runs, sum(x + 1); }, {.fixed = true});
  constexpr int shapes = 40, rounds = 50, kept = 32;
  for (int call = 0; call < shapes * rounds; ++call)
    EXPECT_EQ(f(zeros({call % shapes})).item(), call % shapes);
  EXPECT_EQ(runs, kept + (shapes - kept) * rounds);
}

}  // namespace
}  // namespace reel::test
