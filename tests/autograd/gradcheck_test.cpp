#include <cmath>

#include "support/helpers.h"
#include "tape/rule.h"

namespace reel::test {
namespace {

using detail::Prim;
using detail::Pull;

enum class Fault { sign, factor, missing_term, one_element, forward_only };

/// Spoils the derivative rule of one primitive while it lives.
class Planted {
 public:
  Planted(Prim prim, Fault fault) : prim_(prim), rule_(detail::rule_for(prim)) {
    planted_fault = fault;
    true_rule = std::exchange(detail::rules[index_of(prim)], &rule_);
    if (fault == Fault::forward_only) {
      rule_.push = [](detail::Push& step) { return 1.001 * true_rule->push(step); };
    } else {
      rule_.pull = spoiled;
    }
  }
  Planted(const Planted&) = delete;
  Planted& operator=(const Planted&) = delete;
  ~Planted() { detail::rules[index_of(prim_)] = true_rule; }

 private:
  static Tensor spoiled(Pull& step) {
    step.sum = nullptr;  // so that the rule returns its own part alone
    const Tensor right = true_rule->pull(step);
    if (planted_fault == Fault::sign) return -right;
    if (planted_fault == Fault::factor) return 1.001 * right;
    const Tensor flat = flatten(right), peak = arange(flat.numel()) == argmax(abs(flat));
    if (planted_fault == Fault::one_element)
      return reshape(where(peak, 1.01 * flat, flat), right.shape());
    return reshape(flat - flat * linspace(0.1, 0.5, flat.numel(), f64), right.shape());
  }

  static inline Fault planted_fault;
  static inline const detail::Rule* true_rule;
  Prim prim_;
  detail::Rule rule_;
};

struct Host {
  Prim prim;
  Function op;  // of a [2, 3] tensor with elements from 0.3 to 0.9
};

std::vector<Host> hosts() {
  using X = const Tensor&;
  const Tensor c = tensor({{0.5, 0.8, 0.35}, {0.7, 0.45, 0.6}});
  const auto image = [](X x) { return reshape(x, {1, 1, 2, 3}); };
  return {{Prim::exp, exp},
          {Prim::expm1, expm1},
          {Prim::log, log},
          {Prim::log1p, log1p},
          {Prim::sqrt, sqrt},
          {Prim::square, square},
          {Prim::abs, abs},
          {Prim::sin, sin},
          {Prim::cos, cos},
          {Prim::tan, tan},
          {Prim::asin, asin},
          {Prim::atan, atan},
          {Prim::cosh, cosh},
          {Prim::tanh, tanh},
          {Prim::sigmoid, sigmoid},
          {Prim::erf, erf},
          {Prim::relu, nn::relu},
          {Prim::gelu, [](X x) { return nn::gelu(x); }},
          {Prim::pow, [=](X x) { return pow(x, c); }},
          {Prim::atan2, [=](X x) { return atan2(c, x); }},
          {Prim::maximum, [=](X x) { return maximum(x, c); }},
          {Prim::matmul, [=](X x) { return matmul(x, transpose(c)); }},
          {Prim::reduce, [](X x) { return prod(x, 1); }},
          {Prim::cumsum, [](X x) { return cumsum(x, 1); }},
          {Prim::softmax, [](X x) { return softmax(x, 1); }},
          {Prim::gather, [](X x) { return sort(x).values; }},
          {Prim::layer_norm, [](X x) { return nn::layer_norm(x, 3); }},
          {Prim::cross_entropy, [](X x) { return nn::cross_entropy(x, tensor({2, 0})); }},
          {Prim::conv, [=](X x) { return nn::conv2d(image(x), image(c), {}, {.padding = 1}); }},
          {Prim::max_pool, [=](X x) { return nn::max_pool2d(image(x), 2, {.stride = 1}); }}};
}

TEST(CpuGradcheck, NamesEachPlantedFaultAtEveryScaleAndFailsNoCorrectOp) {
  const Tensor point = tensor({{0.31, 0.87, 0.52}, {0.64, 0.73, 0.41}});
  for (const auto& [prim, op] : hosts()) {
    for (const double scale : {1e-8, 1e-4, 1.0, 1e4, 1e8}) {
      // The scale is that of the input, and then that of the output.
      for (const auto& [in, out] : {std::pair{scale, 1.0}, {1.0, scale}}) {
        SCOPED_TRACE(testing::Message() << about(prim).name << " from " << in << " to " << out);
        const auto f = [&](const Tensor& x) { return out * sinh(op(x / in)); };
        for (const bool fast : {false, true}) {
          EXPECT_TRUE(passes(gradcheck(f, in * point, {.fast = fast})));
          for (const Fault fault : {Fault::sign, Fault::factor, Fault::missing_term,
                                    Fault::one_element, Fault::forward_only}) {
            const Planted planted(prim, fault);
            const GradcheckReport report = gradcheck(f, in * point, {.fast = fast});
            EXPECT_TRUE(report.verdict == Verdict::fail && report.culprit == about(prim).name)
                << report;
          }
        }
      }
    }
  }
}

TEST(CpuGradcheck, SeesAFaultWhereTheOpItselfWorksAtAnExtremeScale) {
  const Tensor point = tensor({{0.31, 0.87, 0.52}, {0.64, 0.73, 0.41}});
  for (const auto& [prim, op] : hosts()) {
    for (const double scale : {1e-8, 1e-4, 1e4, 1e8}) {
      SCOPED_TRACE(testing::Message() << about(prim).name << " at " << scale);
      const GradcheckReport right = gradcheck(op, scale * point);
      EXPECT_NE(right.verdict, Verdict::fail) << right;
      const Tensor slopes = jacobian(op, scale * point);
      // Where the op overflows or is flat to the last digit, no difference can show anything.
      if (!right ||
          !(amax(abs(slopes)) * std::max(scale, 1.0) > 1e-9 * amax(abs(op(scale * point)))))
        continue;
      const Planted planted(prim, Fault::factor);
      EXPECT_EQ(gradcheck(op, scale * point).culprit, about(prim).name);
    }
  }
}

Tensor with_slope(const Tensor& x, const Function& value, const Function& slope,
                  CustomOpOptions options = {}) {
  const auto forward = [&](const Tensors& in) {
    return Forward{{value(in[0])},
                   [in, slope](const Tensors& g) { return Tensors{g[0] * slope(in[0])}; }};
  };
  return custom_op("mine", {x}, forward, options)[0];
}

TEST(Gradcheck, HasNoAbsoluteToleranceYetPassesATrueZero) {
  const Tensor x = tensor({0.3, -0.7, 1.1}).to(device());
  const auto faint = [](const Tensor& t) { return 1e-7 * square(t); };
  EXPECT_EQ(gradcheck([&](const Tensor& t) { return with_slope(t, faint, zeros_like); }, x).culprit,
            "mine");
  EXPECT_EQ(gradcheck([&](const Tensor& t) { return 1e12 + with_slope(t, faint, zeros_like); }, x)
                .culprit,
            "mine");
  EXPECT_TRUE(passes(gradcheck([](const Tensor& t) { return sum(softmax(t, 0)); }, x)));
  EXPECT_TRUE(passes(gradcheck([](const Tensor& t) { return sum(t - mean(t)); }, x)));
  EXPECT_TRUE(passes(gradcheck([](const Tensor& t) { return (t + 1e10) - 1e10; }, x)));
  EXPECT_TRUE(passes(gradcheck([](const Tensor& t) { return cos(t) - 1; }, 1e-14 * x)));
  EXPECT_TRUE(passes(gradcheck([](const Tensor& t) { return pow(t, 5.0) + t * abs(t); }, 0 * x)));
  EXPECT_TRUE(passes(gradcheck([](const Tensor& t) { return sum(tanh(40 * t)); }, x)));
  EXPECT_TRUE(passes(gradcheck([](const Tensor& t) { return sin(1e4 * t); }, x)));
  EXPECT_TRUE(passes(gradcheck([](const Tensor& t) { return sum(abs(t - 0.3000001)); }, x)));
}

TEST(Gradcheck, SaysWhyItCannotTell) {
  const auto expect_doubt = [](const Function& f, const Tensor& x, const char* words) {
    const GradcheckReport report = gradcheck(f, x);
    EXPECT_EQ(report.verdict, Verdict::inconclusive) << report;
    EXPECT_TRUE(holds(printed(report), words));
  };
  expect_doubt(nn::relu, tensor({1.0, 0.0}), "the input at [1] (value 0) meets a kink");
  expect_doubt([](const Tensor& x) { return amax(x); }, tensor({2.0, 2.0}), "tie");
  expect_doubt(floor, scalar(1.0), "jump");
  expect_doubt([](const Tensor& x) { return nn::relu(x) - nn::relu(-x); }, scalar(0.0),
               "relu is at a kink");
  expect_doubt(log, scalar(-1.0), "not finite");
  expect_doubt(sqrt, scalar(0.0), "not finite");
  const auto rounded = [](const Tensor& x) { return sin(x.to(f32)).to(f64); };
  expect_doubt(rounded, scalar(1.0), "f32");
  expect_doubt([&](const Tensor& x) { return with_slope(x, rounded, cos); }, tensor({1.0, 0.4}),
               "f32");
  int calls = 0;
  expect_doubt([&](const Tensor& x) { return x + ++calls; }, scalar(1.0), "different values");
  EXPECT_TRUE(passes(gradcheck(rounded, scalar(1.0), {.rtol = 1e-2})));
}

TEST(Gradcheck, ShowsThePlaceBothNumbersAndTheLikelyCause) {
  const auto report_on = [](double factor) {
    const auto slope = [=](const Tensor& t) { return factor * t; };
    return printed(gradcheck([&](const Tensor& x) { return sum(with_slope(x, square, slope)); },
                             tensor({1.5, 2.0})));
  };
  EXPECT_TRUE(holds(report_on(-2), "the input at [0] (value 1.5) is -3 by autodiff and 3 +-"));
  EXPECT_TRUE(holds(report_on(-2), "likely cause: the wrong sign"));
  EXPECT_TRUE(holds(report_on(1), "likely cause: a constant factor of 0.5"));
  const GradcheckReport cut = gradcheck(
      [](const Tensor& x) { return sum(nn::relu(x) + x * x.detach()); }, tensor({0.0, 2.0}));
  EXPECT_TRUE(cut.verdict == Verdict::fail && cut.culprit.empty() && holds(cut.reason, "detach"));
}

TEST(Gradcheck, FindsAPullbackThatIsNotLinearInItsGradient) {
  using X = const Tensor&;
  const std::vector<Function> misuses{ones_like,
                                      abs,
                                      nn::relu,
                                      square,
                                      [](X g) { return -abs(g); },
                                      [](X g) { return clamp(g, -1, 1); }};
  for (const Function& misuse : misuses) {
    const auto f = [&](X x) {
      const auto forward = [&](const Tensors& in) {
        return Forward{{sum(square(in[0]))},
                       [=](const Tensors& g) { return Tensors{2 * in[0] * misuse(g[0])}; }};
      };
      return custom_op("mine", {x}, forward)[0];
    };
    for (const bool fast : {false, true}) {
      const GradcheckReport report = gradcheck(f, tensor({1.0, 2.0}), {.fast = fast});
      EXPECT_EQ(report.culprit, "mine");
      EXPECT_TRUE(holds(report.reason, "not linear in its incoming gradient"));
    }
  }
}

TEST(Gradcheck, DoesNotPassACutThatRoundingHides) {
  using X = const Tensor&;
  const std::vector<Function> cut{[](X x) { return 1e17 + sum(x * x.detach()); },
                                  [](X x) { return 1e17 + sum(x.detach()); },
                                  [](X x) { return 1 + 1e-20 * sum(x * x.detach()); },
                                  [](X x) { return 1e17 * x[0] + x[1] * x[1].item(); }};
  for (const Function& f : cut)
    EXPECT_EQ(gradcheck(f, tensor({1.0, 2.0})).verdict, Verdict::inconclusive);
  EXPECT_TRUE(passes(gradcheck([](X x) { return 1e17 + sum(x * x); }, tensor({1.0, 2.0}))));
  EXPECT_TRUE(
      passes(gradcheck([](X x) { return logsumexp(x - logsumexp(x)); }, tensor({1.0, 2.0}))));
}

TEST(CpuGradcheck, DoesNotFailChaosButFindsAWrongOpInIt) {
  for (const int steps : {30, 50, 60, 70, 100, 300}) {
    for (const double start : {0.1, 0.3, 0.47, 0.81}) {
      const auto chaos = [&](Tensor s) {
        for (int k = 0; k < steps; ++k) s = 3.9 * (s - square(s));
        return s;
      };
      const GradcheckReport report = gradcheck(chaos, scalar(start));
      EXPECT_NE(report.verdict, Verdict::fail) << steps << " steps: " << report;
      const Planted planted(Prim::square, Fault::sign);
      EXPECT_EQ(gradcheck(chaos, scalar(start)).culprit, "square") << steps << " steps";
    }
  }
  EXPECT_NE(gradcheck(sin, scalar(1e17)).verdict, Verdict::fail);
}

TEST(Gradcheck, SuggestsAToleranceThatAllowsASmallError) {
  const auto inexact = [](const Tensor& t) { return 2.00006 * t; };
  const auto f = [&](const Tensor& x) { return with_slope(x, square, inexact); };
  EXPECT_TRUE(holds(gradcheck(f, scalar(1.5)).reason, "{.rtol = 0.0001}"));
  EXPECT_TRUE(passes(gradcheck(f, scalar(1.5), {.rtol = 1e-4})));
}

TEST(Gradcheck, FindsAWrongSecondDerivative) {
  const auto detached_slope = [](const Tensor& t) { return 2 * t.detach(); };
  const auto f = [&](const Tensor& x) {
    return sin(with_slope(x, square, detached_slope, {.differentiable_pullback = true}));
  };
  EXPECT_TRUE(passes(gradcheck(f, tensor({0.5, 1.0}))));
  EXPECT_EQ(gradcheck(f, tensor({0.5, 1.0}), {.order = 2}).culprit, "mine");
}

TEST(Gradcheck, TakesAnF32ModelAndLeavesItAsItWas) {
  manual_seed(0);
  nn::Sequential net(nn::Conv2d(1, 2, 2), nn::BatchNorm2d(2), nn::ReLU(), nn::MaxPool2d(2),
                     nn::Flatten(), nn::Dropout(0.2), nn::Linear(8, 4), nn::LayerNorm(4));
  net.to(device());
  const Tensor x = randn({3, 1, 5, 5}, f32, device()), y = randint(0, 4, {3}, i64, device()),
               draws = rng_state();
  net.parameters()[4].set_requires_grad(false);
  const StateDict before = net.state_dict();
  EXPECT_TRUE(passes(gradcheck([&] { return nn::cross_entropy(net(x), y); }, net.parameters())));
  EXPECT_SAME(net.state_dict(), before);
  EXPECT_SAME(rng_state(), draws);
}

TEST(CpuGradcheck, FastModeCostsNoMoreForMoreElementsAndFindsTheWrongOne) {
  const auto calls_for = [](int64_t n) {
    int calls = 0;
    EXPECT_TRUE(passes(gradcheck([&](const Tensor& x) { return ++calls, sum(tanh(x)); },
                                 randn({n}, f64), {.fast = true})));
    return calls;
  };
  manual_seed(0);
  EXPECT_LE(calls_for(100'000), 40);
  const auto slope = [](const Tensor& t) { return where(arange(5000) == 1234, 2.01, 2) * t; };
  const auto f = [&](const Tensor& x) { return sum(with_slope(x, square, slope)); };
  EXPECT_TRUE(holds(gradcheck(f, 1 + rand({5000}, f64), {.fast = true}).reason, "at [1234]"));
}

}  // namespace
}  // namespace reel::test
