#include <cmath>

#include "support/helpers.h"

namespace reel::test {
namespace {

Tensor cube(const Tensor& x, CustomOpOptions options = {}) {
  const auto forward = [](const Tensors& in) {
    return Forward{{in[0] * square(in[0])},
                   [in](const Tensors& g) { return Tensors{3 * g[0] * square(in[0])}; }};
  };
  return custom_op("cube", {x}, forward, options)[0];
}

TEST(Functional, DerivativesOfAnyOrder) {
  const Variable x(scalar(0.3).to(device()));
  Tensor d = exp(2 * x) + tanh(x) - sinh(x) / cosh(x);
  for (int order = 1; order <= 5; ++order) {
    d = grad(d, x, {.create_graph = true});
    EXPECT_CLOSE(d, scalar(std::exp(0.6) * std::pow(2, order)));
  }
}

TEST(Functional, JacobiansByRowsAndByColumnsAgreeWithTheProducts) {
  for (const int64_t outputs : {2, 7}) {
    const Tensor a = randn({outputs, 4}, f64, device()), x = randn({2, 2}, f64, device());
    const auto f = [&](const Tensor& t) { return sin(matmul(a, flatten(t))); };
    const Tensor exact = unsqueeze(cos(matmul(a, flatten(x))), 1) * a, u = randn_like(f(x)),
                 v = randn_like(x);
    EXPECT_CLOSE(jacobian(f, x), reshape(exact, {outputs, 2, 2}));
    EXPECT_CLOSE(flatten(vjp(f, x, u).derivative), matmul(u, exact));
    EXPECT_CLOSE(jvp(f, x, v).derivative, matmul(exact, flatten(v)));
    const auto total = [&](const Tensor& t) { return sum(f(t)); };
    EXPECT_CLOSE(hvp(total, x, v), sum(hessian(total, x) * v, {2, 3}));
  }
}

TEST(Functional, ATallJacobianTakesOnePassAColumn) {
  const int64_t before = stats().kernel_launches;
  (void)jacobian([](const Tensor& p) { return exp(p[0] * arange(1000, f64)) + p[1]; },
                 zeros({2}, f64));
  EXPECT_LT(stats().kernel_launches - before, 100);
}

TEST(Functional, NestsWithoutConfusingItsArguments) {
  const auto outer = [](const Tensor& x) {
    return x * jvp([&](const Tensor& y) { return x * y; }, x, scalar(1.0)).derivative;
  };
  const NoGrad no_grad;
  EXPECT_EQ(value_and_grad(outer, scalar(3.0)).derivative.item(), 6);
  EXPECT_EQ(
      jacobian(
          [&](const Tensor& x) { return hessian([](const Tensor& t) { return pow(t, 4.0); }, x); },
          scalar(2.0))
          .item(),
      48);
}

TEST(Functional, StaysOnTheTapeOnlyForOuterValuesAndSparesTheirEntries) {
  const Variable w(scalar(2.0));
  const Tensor scale = exp(w);
  const auto f = [&](const Tensor& x) { return scale * x * x; };
  EXPECT_FALSE(value_and_grad(square, scalar(1.0)).derivative.requires_grad());
  EXPECT_FALSE(jvp(square, scalar(1.0), scalar(1.0)).derivative.requires_grad());
  {
    const NoGrad no_grad;
    EXPECT_FALSE(value_and_grad(f, scalar(1.0)).value.requires_grad());
  }
  EXPECT_CLOSE(grad(value_and_grad(f, scalar(1.0)).derivative, w), 2 * scale);
  EXPECT_ERROR("value_and_grad: needs an output of one element", value_and_grad(square, ones({2})));
  EXPECT_ERROR("jvp: the tangent must have shape [2]", jvp(square, ones({2}), ones({3})));
}

TEST(Functional, AModelAsAFunctionChangesNothingAndRepeatsItsDraws) {
  const nn::Sequential net(nn::Linear(2, 3), nn::BatchNorm1d(3), nn::Dropout(0.5));
  const Tensor x = randn({6, 2}), at = pack(net.parameters());
  const Closure loss = [&] { return sum(sin(net(x))); };
  const Function f = as_function(loss, net.parameters());
  const StateDict before = net.state_dict();
  const Tensor draws = rng_state(), gradient = value_and_grad(f, at).derivative;
  EXPECT_SAME(f(2 * at), f(2 * at));
  EXPECT_SAME(net.state_dict(), before);
  EXPECT_SAME(rng_state(), draws);
  EXPECT_SAME(flatten(grad(loss(), net.parameters())[0]), gradient[slice(0, 6)]);
  unpack(2 * at, net.parameters());
  EXPECT_SAME(pack(net.parameters()), 2 * at);
  EXPECT_ERROR("unpack: the vector must have shape [15]", unpack(ones({3}), net.parameters()));
}

TEST(CustomOp, TakesRawMemoryAndSeveralOutputs) {
  const auto forward = [](const Tensors& in) {
    const auto values = in[0].data<double>();
    const auto pullback = [](const Tensors& g) {
      return Tensors{tensor({g[0].data<double>()[0], 2 * g[2].item()}), Tensor()};
    };
    return Forward{{scalar(values[0]), scalar(7), scalar(2 * values[1])}, pullback};
  };
  const auto f = [&](const Tensor& x) { return custom_op("pieces", {strided(x), x}, forward); };
  const Variable x(tensor({3.0, 4.0}));
  EXPECT_FALSE(f(x)[1].requires_grad());
  EXPECT_SAME(grad(f(x)[2], x), tensor({0.0, 2.0}));
  const Tensors outputs = f(x);
  EXPECT_SAME(grad(outputs[0] * outputs[2], x), tensor({8.0, 6.0}));
}

TEST(CustomOp, HasASecondDerivativeOnlyIfItSaysSo) {
  const Tensor x = tensor({2.0});
  EXPECT_EQ(
      hessian([](const Tensor& t) { return sum(cube(t, {.differentiable_pullback = true})); }, x)
          .item(),
      12);
  EXPECT_ERROR("cube: a second derivative",
               hessian([](const Tensor& t) { return sum(cube(t)); }, x));
  const auto tall = [](const Tensor& t) { return cube(t * tensor({1.0, 2.0})); };
  EXPECT_SAME(jvp(tall, x, tensor({1.0})).derivative, tensor({12.0, 96.0}));
  EXPECT_SAME(jacobian(tall, x), tensor({{12.0}, {96.0}}));
}

TEST(CustomOp, ChecksItsPullback) {
  const Variable x(ones({2}));
  const auto with = [&](const Tensors& result) {
    const auto forward = [&](const Tensors& in) {
      return Forward{in, [=](const Tensors& /*g*/) { return result; }};
    };
    sum(custom_op("mine", {x}, forward)[0]).backward();
  };
  EXPECT_ERROR("mine: the pullback must return one gradient for each of 1", with({}));
  EXPECT_ERROR("mine: the pullback must return shape [2] for input 0, got [3]", with({ones({3})}));
  EXPECT_FALSE(x.grad().defined());
}

}  // namespace
}  // namespace reel::test
