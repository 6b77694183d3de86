// Custom ops in programs and loops, with a forward rule, and on batches.
#include "support/helpers.h"

namespace reel::test {
namespace {

using X = const Tensor&;
using Xs = const Tensors&;

int wave_forwards = 0, wave_pullbacks = 0;

/// sin(rate * x) * height
Tensor wave(X x, X height, double rate, CustomOpOptions options = {}) {
  const auto forward = [rate](Xs in) {
    ++wave_forwards;
    const auto pullback = [=](Xs g) {
      ++wave_pullbacks;
      return Tensors{g[0] * rate * cos(rate * in[0]) * in[1], g[0] * sin(rate * in[0])};
    };
    const auto pushforward = [=](Xs t) {
      return Tensors{t[0] * rate * cos(rate * in[0]) * in[1] + t[1] * sin(rate * in[0]), {}};
    };
    return Forward{{sin(rate * in[0]) * in[1], in[0] > 0}, pullback, pushforward};
  };
  return custom_op("wave", {x, height}, forward, options)[0];
}

Tensor swung(const Function& pull, X forces) {
  const auto step = [&](X angle, X force) {
    return std::pair(angle + square(pull(angle + force)), angle);
  };
  return sum(square(scan(step, ones_like(forces[0]), forces).second));
}

class RecordedOps : public CheckedAndFixed {};
REEL_CHECKED_AND_FIXED(RecordedOps);

TEST_P(RecordedOps, RunInsideProgramsLoopsAndBatchesWithAllDerivatives) {
  const Variable height(here(scalar(0.3)));
  for (const bool takes_batches : {false, true}) {
    const auto results_with = [&](const Function& pull, X forces) {
      const Function cost = [&](X each) { return swung(pull, each); };
      const Tensor first = forces[0];
      return cat({flatten(gradient_at(vmap(cost), forces)), hvp(cost, first, first),
                  flatten(vmap([&](X each) { return grad(cost(each), height); })(forces)),
                  stack({jvp(cost, first, first).derivative})})
          .detach();
    };
    const auto compiled = compile(
        [&](X forces) {
          return results_with([&](X x) { return wave(x, height, 2, {true, takes_batches}); },
                              forces);
        },
        strict());
    for (int call = 0; call < 3; ++call) {
      const Tensor forces = draw({3, 40});
      EXPECT_CLOSE(compiled(forces), results_with([&](X x) { return sin(2 * x) * height; }, forces),
                   1e-8);
    }
  }
}

TEST_P(RecordedOps, ACallWithItsGradientRunsEachFunctionOnce) {
  const auto slope = compile(
      [](X x) { return gradient_at([](X at) { return square(wave(at, at, 1)); }, x); }, strict());
  for (int call = 0; call < 3; ++call) {
    wave_forwards = wave_pullbacks = 0;
    const Tensor x = draw({4});
    EXPECT_CLOSE(slope(x), gradient_at([](X at) { return square(sin(at) * at); }, x));
  }
  EXPECT_EQ(std::pair(wave_forwards, wave_pullbacks), std::pair(1, 1));
}

TEST_P(RecordedOps, OneThatNoProgramMayCallRunsEagerly) {
  const Variable frozen(scalar(2.0));
  frozen.set_requires_grad(false);
  const auto count = std::make_shared<double>(0);
  const std::vector<Function> all{
      [](X x) {
        const double local = 2;
        return custom_op("local", {x},
                         [p = &local](Xs in) { return Forward{{in[0] * *p}, {}}; })[0];
      },
      [](X x) {
        const Tensor twice = 2 * x;
        return custom_op("captures", {x},
                         [twice](Xs /*in*/) { return Forward{{twice + 0}, {}}; })[0];
      },
      [&](X x) {
        return custom_op("reads", {x},
                         [frozen](Xs in) { return Forward{{in[0] * frozen}, {}}; })[0];
      },
      [&](X x) {
        *count = 2;
        Tensor y =
            custom_op("changes", {x}, [count](Xs in) { return Forward{{in[0] * *count}, {}}; })[0];
        *count = 5;
        return y;
      }};
  for (const Function& f : all) {
    const auto compiled = compile(f, lenient());
    for (const double x : {1.0, 3.0, 4.0}) EXPECT_SAME(compiled(scalar(x)), scalar(2 * x));
    EXPECT_TRUE(holds(compiled.explain(), "eagerly"));
  }
}

TEST_P(RecordedOps, AnErrorOfItsOwnReachesTheCaller) {
  const auto compiled = compile(
      [](X x) {
        return custom_op("picky", {x},
                         [](Xs in) {
                           if (in[0].item() < 0) throw std::domain_error("negative");
                           return Forward{{in[0].item() > 9 ? stack({in[0], in[0]}) : in[0]}, {}};
                         })[0] +
               1;
      },
      lenient());
  EXPECT_SAME(compiled(scalar(1.0)), scalar(2.0));
  EXPECT_THROW(compiled(scalar(-1.0)), std::domain_error);
  EXPECT_SAME(compiled(scalar(2.0)), scalar(3.0));
  EXPECT_SAME(compiled(scalar(10.0)), tensor({11.0, 11.0}));
}

TEST(CustomOps, ACheckedFunctionAndAScanFollowWhatTheyCapture) {
  double rate = 1;
  const auto by_value = compile([&](X x) { return wave(x, x, rate); });
  const auto by_reference = compile([&](X x) {
    return custom_op("scaled", {x}, [&](Xs in) {
      return Forward{{in[0] * rate}, [now = rate](Xs g) { return Tensors{g[0] * now}; }};
    })[0];
  });
  const Variable x(scalar(0.5));
  Tensor total = scalar(0.0);
  for (; rate < 4; ++rate) {
    EXPECT_CLOSE(by_value(x), sin(rate * x) * x);
    total = total + by_reference(x);
  }
  EXPECT_CLOSE(grad(total, x), scalar(6.0));

  const auto clock = std::make_shared<double>(0);
  const auto tick = [&](X carry, X /*row*/) {
    ++*clock;
    const auto forward = [clock](Xs in) {
      return Forward{{in[0] * *clock}, [now = *clock](Xs g) { return Tensors{g[0] * now}; }};
    };
    return std::pair(custom_op("tick", {carry}, forward)[0], Tensor());
  };
  const Tensor last = scan(tick, x, arange(4)).first;
  EXPECT_CLOSE(stack({last, grad(last, x)}), tensor({12.0, 24.0}));
}

TEST(CustomOps, ForwardModeTakesOneCallOfThePushforward) {
  const Tensor x = draw({30});
  const Function f = [](X at) { return wave(at, cos(at), 2); };
  wave_pullbacks = 0;
  EXPECT_CLOSE(jvp(f, x, x).derivative,
               jvp([](X at) { return sin(2 * at) * cos(at); }, x, x).derivative);
  EXPECT_EQ(wave_pullbacks, 0);
  EXPECT_TRUE(passes(gradcheck(f, x)));
  EXPECT_CLOSE(gradient_at([&](X t) { return jvp(f, x, t).derivative; }, x), gradient_at(f, x));
  EXPECT_ERROR("differentiable_pullback",
               gradient_at([&](X at) { return jvp(f, at, x).derivative; }, x));
  const Function wrong = [](X at) {
    return custom_op("wrong", {at}, [](Xs in) {
      return Forward{{2 * in[0]},
                     [](Xs g) { return Tensors{2 * g[0]}; },
                     [](Xs t) { return Tensors{3 * t[0]}; }};
    })[0];
  };
  EXPECT_EQ(gradcheck(wrong, x).verdict, Verdict::fail);
}

TEST(CustomOps, OneThatTakesBatchesIsCalledOnceAndMustReturnOne) {
  const Variable height(here(scalar(0.3)));
  const Tensor x = draw({4, 5});
  wave_forwards = wave_pullbacks = 0;
  const Function f = [&](X at) { return wave(at, height, 2, {.takes_batches = true}); };
  EXPECT_CLOSE(grad(sum(vmap(vmap(f))(x)), height), sum(sin(2 * x)));
  EXPECT_CLOSE(vmap([&](X at) { return grad(f(at), height); })(x[0]), sin(2 * x[0]));
  EXPECT_EQ(std::pair(wave_forwards, wave_pullbacks), std::pair(2, 2));
  const auto summed = [](X at) {
    return custom_op("summed", {at}, [](Xs in) { return Forward{{sum(in[0])}, {}}; },
                     {.takes_batches = true})[0];
  };
  EXPECT_ERROR("takes_batches", vmap(summed)(x));
}

}  // namespace
}  // namespace reel::test
