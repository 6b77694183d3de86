// A gradient of 0 must mean that the derivative is 0, and not that the tape was cut or that a zero
// has met a pole.
#include "support/helpers.h"

namespace reel::test {
namespace {

using X = const Tensor&;

TEST(CutTapes, AnOutputThatIsOffTheTapeIsRefused) {
  const Variable x(here(scalar(2.0)));
  EXPECT_ERROR("create_graph", grad(grad(x * x * x, x), x));
  EXPECT_EQ(grad(grad(x * x * x, x, {.create_graph = true}), x).item(), 12);
  const Tensor evaluated = [&] {
    const NoGrad no_grad;
    return square(x);
  }();
  EXPECT_ERROR("not on the tape", grad(evaluated, x));
  EXPECT_EQ(grad(evaluated, x, {.allow_unused = true}).item(), 0);
  const Tensor solution = optim::minimize([&](X y) { return square(y - x); }, zeros_like(x)).x;
  EXPECT_ERROR("differentiable", grad(solution, x));
}

TEST(CutTapes, AnInputThatTheOutputWasNotComputedFromIsRefused) {
  const Variable v(here(tensor({1.0, 2.0})));
  EXPECT_ERROR("take the gradient in x and index that", grad(sum(square(v)), v[1]));
  EXPECT_EQ(grad(sum(square(v)), v[1], {.allow_unused = true}).item(), 0);
}

TEST(CutTapes, ADerivativeThatIsTrulyZeroIsGiven) {
  const Variable x(here(scalar(2.0))), unused(here(scalar(1.0)));
  EXPECT_EQ(grad(x * x, unused).item(), 0);
  EXPECT_EQ(grad(grad(3 * x, x, {.create_graph = true}), x).item(), 0);
  const auto slope = compile([](X y) { return grad(3 * y, y, {.create_graph = true}); });
  for (int call = 0; call < 2; ++call) EXPECT_EQ(grad(slope(x), x).item(), 0);
  EXPECT_EQ(hessian([](X y) { return 3 * y; }, x.detach()).item(), 0);
  EXPECT_EQ(value_and_grad([](X y) { return ones_like(y); }, x.detach()).derivative.item(), 0);
}

TEST(CutTapes, ACheckpointHandsBackTheVeryInput) {
  const Variable v(here(tensor({1.0, 2.0})));
  const Tensor h = 3 * v, same = checkpoint([](X x) { return x; })(h);
  EXPECT_CLOSE(grad(sum(square(h)), same), tensor({6.0, 12.0}));
}

TEST(CutTapes, ACustomOpMayNotCaptureWhatTakesAGradient) {
  const Variable x(scalar(2.0)), gain(scalar(3.0));
  const auto scaled_by = [&](const Tensor& factor) {
    const auto forward = [&](const Tensors& in) {
      return Forward{{in[0] * factor}, [=](const Tensors& g) { return Tensors{g[0] * factor}; }};
    };
    return custom_op("scale", {x}, forward)[0];
  };
  EXPECT_ERROR("scale: the forward function uses a tensor of shape []", scaled_by(gain));
  EXPECT_EQ(grad(scaled_by(gain.detach()), x).item(), 3);
  const NoGrad no_grad;
  EXPECT_EQ(scaled_by(gain).item(), 6);
}

TEST(Poles, AZeroThatMeetsOneGivesNoFiniteSlope) {
  const Tensor zero = here(scalar(0.0)), one = ones_like(zero);
  // The true slopes are -0.5, 1, 1 and 1.
  for (const Function& f : std::initializer_list<Function>{
           [](X x) { return cos(sqrt(x)); }, [](X x) { return square(sqrt(x)); },
           [](X x) { return sqrt(x) * sqrt(x); }, [](X x) { return pow(pow(x, 0.25), 4); }}) {
    const auto slope = compile([&](X x) { return gradient_at(f, x); }, {.strict = true});
    EXPECT_CLOSE(slope(one), gradient_at(f, one));
    EXPECT_FALSE(isfinite(gradient_at(f, zero)));
    EXPECT_FALSE(isfinite(slope(zero)));
    EXPECT_FALSE(isfinite(jvp(f, zero, one).derivative));
  }
}

TEST(Poles, AZeroThatSelectsStaysZero) {
  const Tensor x = here(tensor({0.0, 4.0})), origin = zeros_like(x);
  EXPECT_CLOSE(gradient_at([](X y) { return where(y > 0, sqrt(y), y); }, x), tensor({1.0, 0.25}));
  EXPECT_CLOSE(gradient_at([](X y) { return square(sqrt(y))[1]; }, x), tensor({0.0, 1.0}));
  EXPECT_CLOSE(gradient_at([](X y) { return sqrt(y) * (y > 0); }, x), tensor({0.0, 0.25}));
  EXPECT_SAME(gradient_at([](X y) { return square(sqrt(sum(square(y)))); }, origin), origin);
  EXPECT_SAME(gradient_at([](X y) { return vector_norm(y); }, origin), origin);
}

TEST(Poles, ASmoothFunctionOfANormClaimsNoCurvatureOfZero) {
  const Tensor origin = zeros({2}, f64, device());
  for (const Function& f :
       std::initializer_list<Function>{[](X x) { return square(vector_norm(x)); },
                                       [](X x) { return exp(-square(vector_norm(x))); },
                                       [](X x) { return cos(sqrt(dot(x, x))); }}) {
    EXPECT_FALSE(all(isfinite(hessian(f, origin))));
  }
}

TEST(Poles, EntropyFallsSteeplyFromZero) {
  const Tensor x = here(tensor({0.0, 1.0}));
  EXPECT_SAME(xlogy(x, x), zeros_like(x));
  EXPECT_SAME(gradient_at([](X y) { return xlogy(y, y); }, x), tensor({-HUGE_VAL, 1.0}));
  EXPECT_CLOSE(gradient_at([&](X y) { return xlogy(x, y); }, x), tensor({0.0, 1.0}));
}

TEST(Anomalies, ANanInTheDataIsNotBlamedOnAGradient) {
  const nn::Linear layer(2, 1);
  const DetectAnomaly detect;
  EXPECT_ERROR("it was in the data", mean(square(layer(tensor({{1.0F, NAN}})))).backward());
}

}  // namespace
}  // namespace reel::test
