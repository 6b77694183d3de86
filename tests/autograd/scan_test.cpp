// scan against plain loops, and checkpoint against plain calls.
#include <algorithm>

#include "support/helpers.h"

namespace reel::test {
namespace {

using X = const Tensor&;
using Pair = std::pair<Tensor, Tensor>;
using Step = std::function<Pair(X, X)>;

Pair looped(const Step& step, Tensor carry, X xs, bool reverse = false) {
  Tensors ys(static_cast<size_t>(xs.size(0)));
  for (int64_t k = 0; k < xs.size(0); ++k) {
    const int64_t at = reverse ? xs.size(0) - 1 - k : k;
    std::tie(carry, ys[at]) = step(carry, xs[at]);
  }
  return {carry, stack(ys)};
}

Tensor mixed(const Pair& results) { return sum(sin(results.first)) + sum(cos(results.second)); }

Tensor seeded(const std::function<Tensor()>& f) {
  manual_seed(7);
  const Tensor result = f();
  return cat({flatten(result), rand({1}, f64, device())});
}

class Scan : public testing::Test {
 protected:
  /// Its gain is the same in each round, so it is computed once.
  const Step step = [this](X state, X input) {
    ++runs;
    const Tensor next = tanh(matmul(transpose(weight) * exp(gain), state) + input);
    return Pair(next, next[0] * input);
  };
  [[nodiscard]] Function loss(bool is_scanned, const Step& with, bool reverse = false) const {
    return [=](X xs) {
      return mixed(is_scanned ? scan(with, xs[0] / 2, xs, {reverse})
                              : looped(with, xs[0] / 2, xs, reverse));
    };
  }

  Variable weight{draw({3, 3}) / 2}, gain{draw({}) / 4};
  int runs = 0;
};

TEST_F(Scan, GivesTheValuesAndGradientsOfALoopFromTwoRunsOfItsStep) {
  for (const int64_t length : {1, 2, 7, 32, 33}) {
    for (const bool reverse : {false, true}) {
      const Variable xs(draw({length, 3}));
      const Tensor wanted = loss(false, step, reverse)(xs);
      runs = 0;
      const Tensor got = loss(true, step, reverse)(xs);
      EXPECT_CLOSE(got, wanted);
      const Tensors slopes = grad(got, {xs, weight, gain}),
                    wanted_slopes = grad(wanted, {xs, weight, gain});
      for (size_t k = 0; k < 3; ++k) EXPECT_CLOSE(slopes[k], wanted_slopes[k], 1e-11);
      EXPECT_EQ(runs, length == 1 ? 1 : 2);
    }
  }
}

TEST_F(Scan, GoesUnderEveryTransformInAnyOrder) {
  using Transform = std::function<Function(const Function&)>;
  const Transform transforms[] = {
      [](const Function& f) { return compile(f, {.strict = true}); },
      [](const Function& f) { return checkpoint(f); },
      [](const Function& f) {
        return [f](X x) { return sum(square(value_and_grad(f, x).derivative)); };
      },
      [](const Function& f) { return [f](X x) { return jvp(f, x, cos(x)).derivative; }; },
      [](const Function& f) { return [f](X x) { return sum(vmap(f)(stack({x, x / 2}))); }; },
      [](const Function& f) {
        return [f](X x) { return sum(square(jacobian([&](X at) { return f(at) * at; }, x))); };
      }};
  const Tensor xs = draw({3, 3});
  for (const Transform& outer : transforms) {
    for (const Transform& inner : transforms) {
      SCOPED_TRACE(testing::Message() << &outer - transforms << " of " << &inner - transforms);
      const Tensor got = outer(inner(loss(true, step)))(xs),
                   wanted = outer(inner(loss(false, step)))(xs);
      EXPECT_CLOSE(got, wanted, 1e-10);
      EXPECT_CLOSE(grad(got, weight), grad(wanted, weight), 1e-10);
    }
  }
}

TEST_F(Scan, CompilesToAProgramThatDoesNotGrowWithItsLength) {
  const auto f =
      compile([&](X xs) { return grad(loss(true, step)(xs), weight); }, {.strict = true});
  const auto lines_for = [&](int64_t length) {
    const Tensor xs = draw({length, 3});
    EXPECT_CLOSE(f(xs), grad(loss(false, step)(xs), weight), 1e-10);
    return std::ranges::count(f.explain(), '\n') + 1;
  };
  const auto short_one = lines_for(50);
  EXPECT_EQ(lines_for(200), 2 * short_one);
}

TEST_F(Scan, NestsAndTakesListsIntegersAndNoY) {
  const auto rows = [&](const Tensors& carry, const Tensors& x) {
    const Tensor state = scan(step, carry[0], x[0]).first;
    return std::pair(Tensors{state * x[1], carry[1] + 1}, Tensor());
  };
  const Tensor xs = draw({4, 5, 3}), gains = draw({4});
  const auto [last, ys] = scan(rows, Tensors{zeros_like(xs[0][0]), scalar(0)}, Tensors{xs, gains});
  Tensor state = zeros_like(xs[0][0]);
  for (int k = 0; k < 4; ++k) state = looped(step, state, xs[k]).first * gains[k];
  EXPECT_CLOSE(grad(sum(last[0]), weight), grad(sum(state), weight));
  EXPECT_SAME(last[1], scalar(4));
  EXPECT_FALSE(ys.defined());
}

TEST_F(Scan, DrawsAndWritesAsALoopDoesAndRepeatsNeitherInItsGradient) {
  const Variable count(scalar(0), false);
  const Step noisy = [&](X state, X input) {
    count += 1;
    return step(nn::dropout(state, 0.3), input + randn_like(input));
  };
  const Tensor xs = draw({40, 3});
  const auto slope = [&](bool is_scanned) {
    return [&, is_scanned] { return grad(loss(is_scanned, noisy)(xs), weight); };
  };
  const Tensor wanted = seeded(slope(false));
  EXPECT_CLOSE(seeded(slope(true)), wanted, 1e-10);
  EXPECT_CLOSE(seeded(compile(slope(true), {.strict = true})), wanted, 1e-10);
  EXPECT_EQ(count.item(), 120);
}

TEST_F(Scan, GivesEachSampleItsOwnDrawsAndEachRowOfAJacobianTheSame) {
  const Step noisy = [&](X state, X input) { return step(state * randn_like(state), input); };
  const Tensor xs = draw({4, 3});
  const auto per_sample = [&](bool is_scanned) {
    return [&, is_scanned] {
      return vmap([&](X x) { return grad(loss(is_scanned, noisy)(x), weight); })(stack({xs, xs}));
    };
  };
  EXPECT_CLOSE(seeded(per_sample(true)), seeded(per_sample(false)));
  EXPECT_CLOSE(seeded(compile(per_sample(true), {.strict = true})), seeded(per_sample(false)));
  EXPECT_CLOSE(seeded([&] { return hessian(loss(true, noisy), xs); }),
               seeded([&] { return hessian(loss(false, noisy), xs); }));
}

TEST_F(Scan, TakesDerivativesInsideItsStep) {
  const Step leapfrog = [&](X q, X h) {
    const Tensor force =
        value_and_grad([&](X at) { return sum(cos(matmul(weight, at))); }, q).derivative;
    return Pair(q - h * force, force);
  };
  runs = 0;
  const Tensor xs = draw({6, 3});
  EXPECT_CLOSE(grad(loss(true, leapfrog)(xs), weight), grad(loss(false, leapfrog)(xs), weight));
}

TEST_F(Scan, IsAPlainLoopWhereRoundsMayDiffer) {
  const Step steps[] = {
      [&](X state, X input) { return step(input[0] > 0 ? state : -state, input); },
      [&](X state, X input) {
        return step(state + grad(sum(square(state * gain)), gain, {.create_graph = true}) / 9,
                    input);
      }};
  const Tensor xs = draw({5, 3});
  for (const Step& each : steps) {
    const Tensor wanted = grad(loss(false, each)(xs), weight);
    runs = 0;
    EXPECT_CLOSE(grad(loss(true, each)(xs), weight), wanted);
    EXPECT_EQ(runs, 5);
    const auto compiled = compile(loss(true, each), {.strict = true});
    EXPECT_CLOSE(grad(compiled(xs), weight), wanted);
  }
  const Step widens = [](X total, X x) { return Pair(total + x, x); };
  const Tensor total = scan(widens, scalar(0.0), xs).first;
  EXPECT_CLOSE(total, sum(xs, 0));
  EXPECT_FALSE(total.requires_grad());
}

TEST_F(Scan, TakesAGradientInItsCarryAsALoopDoes) {
  const auto descend = [](const Tensors& carry, X /*round*/) {
    const Tensor q = carry[0] - 0.1 * grad(carry[1], carry[0], {.create_graph = true});
    return std::pair(Tensors{q, q * q}, Tensor());
  };
  const Tensor q = gain * 1;
  EXPECT_CLOSE(scan(descend, {q, q * q}, arange(3)).first[0], 0.512 * q);
}

TEST_F(Scan, LeavesAloneWhatOnlyAnUnusedResultDependsOn) {
  const Variable other(draw({}));
  const auto [last, ys] =
      scan([&](X c, X /*round*/) { return Pair(c * gain, c * other); }, draw({}), arange(3));
  last.backward({.retain_graph = true});
  EXPECT_FALSE(other.grad().defined());
}

TEST_F(Scan, HasTheEffectsOfTheRoundsBeforeAnError) {
  const Variable count(scalar(0), false);
  const Tensor table = randn({3});
  const auto picks = [&](X total, X index) {
    return count += 1, Pair(total + table[index], index);
  };
  EXPECT_ERROR("out of range", scan(picks, scalar(0.0F), arange(5)));
  EXPECT_EQ(count.item(), 4);
}

TEST_F(Scan, LetsAStepSwitchAModeOrAssignToATensorInsideAnotherTransform) {
  nn::Dropout dropout(0.5);
  Tensor latest;
  const Function f = [&](X xs) {
    dropout.train();
    const auto first_noisy = [&](X carry, X x) {
      const Tensor y = dropout(x) * gain;
      dropout.eval();
      return Pair(carry, y);
    };
    const auto remembers = [&](X carry, X x) { return Pair(latest = carry + x, Tensor()); };
    const Tensor ys = scan(first_noisy, xs[0], xs).second;
    static_cast<void>(scan(remembers, xs[0], ys));
    return cat({flatten(ys), std::exchange(latest, {})});
  };
  const Tensor xs = draw({3, 8}), wanted = seeded([&] { return f(xs); });
  EXPECT_CLOSE(seeded([&] { return checkpoint(f)(xs); }), wanted);
  EXPECT_CLOSE(seeded([&] { return compile(f)(xs); }), wanted);
}

TEST(WholeOps, GiveTheGradientOfOneResultInAnother) {
  const Variable x(scalar(3.0).to(device()));
  using Both = std::function<Pair(X)>;
  const Both f = [](X a) {
    const Tensor hidden = 2 * a;
    return Pair(hidden, hidden * hidden);
  };
  const Both scanned = [&](X a) {
    const auto [last, ys] = scan([&](X carry, X /*round*/) { return f(carry); }, a / 4, arange(3));
    return Pair(last, ys[-1]);
  };
  for (const Both& each : {f, Both(compile(f)), Both(checkpoint(f)), scanned}) {
    const auto [hidden, loss] = each(x);
    const Tensors slopes = grad(loss + hidden, {hidden, x}, {.create_graph = true});
    EXPECT_CLOSE(stack({slopes[0], slopes[1], grad(slopes[0], x)}), tensor({13.0, 26.0, 4.0}));
  }
}

TEST(Checkpoint, GivesIndependentResultsPassesOfTheirOwnAndTakesAnLstm) {
  const Variable a(draw({})), b(draw({}));
  const auto [p, q] = checkpoint([&] { return Pair(sin(a), sin(b)); })();
  p.backward(), q.backward();
  EXPECT_CLOSE(b.grad(), cos(b));
  const nn::LSTM lstm(2, 3);
  const Tensor x = randn({4, 2});
  EXPECT_CLOSE(checkpoint(std::ref(lstm))(x).state.c, lstm(x).state.c);
}

TEST_F(Scan, TakesNoRows) {
  const auto factors = [](X carry, X x) { return Pair(carry, cholesky(x)); };
  EXPECT_EQ(scan(factors, scalar(0.0), zeros({0, 2, 2})).second.shape(), (Shape{0, 2, 2}));
  const Tensor start = draw({3});
  const auto [last, ys] = scan(step, start, draw({0, 3}));
  EXPECT_SAME(last, start);
  EXPECT_EQ(ys.shape(), (Shape{0, 3}));
}

TEST_F(Scan, NamesWhatIsWrongWithItsArguments) {
  const auto lists = [](const Tensors& carry, const Tensors& x) {
    return std::pair(Tensors{carry[0], x[0]}, x);
  };
  EXPECT_ERROR("scan: a rank-0 tensor has no rows", scan(step, draw({3}), draw({})));
  EXPECT_ERROR("scan: needs a tensor in xs", scan(step, draw({3}), Tensor()));
  EXPECT_ERROR("have 2 and 3 rows", scan(lists, Tensors{draw({})}, Tensors{draw({2}), draw({3})}));
  EXPECT_ERROR("must return a carry", scan(lists, Tensors{draw({})}, Tensors{draw({2})}));
  Tensors kept;
  const Step keeps = [&](X state, X x) { return Pair(kept.emplace_back(state + x), x); };
  EXPECT_ERROR("cannot collect tensors", scan(keeps, draw({3}), draw({4, 3})));
  const Step picks = [&](X state, X index) { return Pair(state + weight[index], index); };
  EXPECT_ERROR("out of range", scan(picks, draw({3}), arange(40).to(device())));
}

TEST(Checkpoint, KeepsLittleAndGivesTheSameGradientsDrawsAndStatistics) {
  const auto story = [](bool recomputes, int64_t& held) {
    manual_seed(5);
    nn::Sequential layer(nn::Linear(32, 32), nn::BatchNorm1d(32), nn::Tanh(), nn::Dropout(0.1));
    layer.to(f64), layer.to(device());
    const auto block = [&](Tensor x) {
      for (int k = 0; k < 10; ++k) x = layer(x);
      return x;
    };
    Tensor x = draw({128, 32});
    const int64_t before = stats(device()).live_bytes;
    for (int k = 0; k < 3; ++k) x = recomputes ? checkpoint(block)(x) : block(x);
    held = stats(device()).live_bytes - before;
    const Tensor slopes = grad(mean(square(x - 1)), layer.parameters()[2]);
    return cat({slopes, layer.state_dict().at("1.running_mean"), draw({2})});
  };
  int64_t plain = 0, lean = 0;
  EXPECT_CLOSE(story(true, lean), story(false, plain), 1e-9);
  EXPECT_LT(15 * lean, plain);
}

TEST(Checkpoint, NeedsLessWorkspaceInsideCompile) {
  const Variable weight(draw({16, 16}) / 4);
  const Function block = [&](Tensor x) {
    for (int k = 0; k < 12; ++k) x = sin(matmul(x, weight));
    return x;
  };
  const Tensor x = draw({64, 16});
  const auto workspace_with = [&](const Function& f) {
    const auto slope =
        compile([&](X at) { return grad(sum(f(f(f(f(at))))), weight); }, {.strict = true});
    EXPECT_CLOSE(slope(x), grad(sum(block(block(block(block(x))))), weight), 1e-9);
    const std::string text = slope.explain();
    return std::stoll(text.substr(text.find("workspace: ") + 11));
  };
  EXPECT_LT(2 * workspace_with(checkpoint(block)), workspace_with(block));
}

TEST(Checkpoint, KeepsThePathTakenAndOutlivesWhatItRefersTo) {
  const Variable x(scalar(5.0).to(device()));
  int runs = 0;
  Pair results;
  {
    const Tensor local = x * 2;
    results = checkpoint([&](Tensor y, double limit) {
      for (++runs; y > limit;) y = y / 2;
      return Pair(y * local, y > 0);
    })(x, 1.0);
  }
  x.assign(scalar(100.0));
  EXPECT_DOUBLE_EQ(grad(results.first, x).item(), 2.5);
  EXPECT_EQ(results.second.dtype(), boolean);
  EXPECT_EQ(runs, 1);
}

TEST(Checkpoint, LetsACustomOpAndANewVariableHaveTheirGradients) {
  const auto forward = [](const Tensors& in) {
    return Forward{{in[0] * 3}, [](const Tensors& g) { return Tensors{g[0] * 3}; }};
  };
  const Variable x(draw({}));
  EXPECT_DOUBLE_EQ(
      grad(checkpoint([&](X at) { return custom_op("triple", {at}, forward)[0]; })(x), x).item(),
      3);
  std::optional<Variable> late;
  const Tensor y = checkpoint([&](X at) { return late.emplace(ones_like(at).detach()) * at; })(x);
  EXPECT_CLOSE(grad(y, late.value()), x);
}

}  // namespace
}  // namespace reel::test
