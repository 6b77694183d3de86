#include <algorithm>
#include <cmath>
#include <numbers>

#include "table.h"

namespace reel::test {
namespace {

OpCase unary(std::string name, const Function& op, const std::function<double(double)>& reference,
             double low, double high) {
  return {std::move(name),
          {{2, 3}},
          {2, 3},
          [=](const Tensors& x) { return op(x[0]); },
          [=](Inputs x, Index i) { return reference(x[0].at(i)); },
          -1,
          low,
          high};
}

OpCase binary(std::string name, const std::function<Tensor(const Tensor&, const Tensor&)>& op,
              const std::function<double(double, double)>& reference, double low, double high) {
  return {std::move(name),
          {{2, 1, 3}, {2, 1}},
          {2, 2, 3},
          [=](const Tensors& x) { return op(x[0], x[1]); },
          [=](Inputs x, Index i) { return reference(x[0].at(i), x[1].at(i)); },
          -1,
          low,
          high};
}

/// A loss of each pair of elements, which do not broadcast.
OpCase loss(OpCase pair) {
  pair.shapes = {pair.result, pair.result};
  return pair;
}

double logistic(double x) { return 1 / (1 + std::exp(-x)); }

}  // namespace

// clang-format off
#define UNARY(name, op, reference, low, high) unary(name, [](const Tensor& a) { return op; }, [](double a) -> double { return reference; }, low, high)
#define BINARY(name, op, reference, low, high) binary(name, [](const Tensor& a, const Tensor& b) { return op; }, [](double a, double b) -> double { return reference; }, low, high)
#define LIBM(name, low, high) UNARY(#name, name(a), std::name(a), low, high)

std::vector<OpCase> elementwise_cases() {
  using namespace nn;
  constexpr Reduction none = Reduction::none;
  return {
    LIBM(acosh, 1.2, 4), LIBM(atanh, -0.9, 0.9), LIBM(erfc, -2, 2), LIBM(log2, 0.2, 4), LIBM(log10, 0.2, 4), LIBM(lgamma, 0.2, 6),
    UNARY("digamma", digamma(a + 1) - digamma(a), 1 / a, 0.2, 4),
    UNARY("erfinv", erf(erfinv(a)), a, -0.95, 0.95),
    UNARY("log_ndtr", log_ndtr(a), std::log(std::erfc(-a / std::sqrt(2)) / 2), -9, 2),
    BINARY("xlogy", xlogy(a, b), a * std::log(b), 0.2, 3),
    UNARY("relu6", relu6(a), std::clamp(a, 0.0, 6.0), -3, 9),
    UNARY("hardsigmoid", hardsigmoid(a), std::clamp(a / 6 + 0.5, 0.0, 1.0), -5, 5),
    UNARY("hardswish", hardswish(a), a * std::clamp(a / 6 + 0.5, 0.0, 1.0), -5, 5),
    UNARY("mish", mish(a), a * std::tanh(std::log1p(std::exp(a))), -3, 3),
    UNARY("log_sigmoid", log_sigmoid(a), std::log(logistic(a)), -3, 3),
    LIBM(abs, -2, 2), LIBM(floor, -2, 2), LIBM(ceil, -2, 2), LIBM(round, -2, 2), LIBM(exp, -2, 2),
    LIBM(expm1, -2, 2), LIBM(log, 0.1, 3), LIBM(log1p, -0.5, 3), LIBM(sqrt, 0.1, 3), LIBM(sin, -7, 7),
    LIBM(cos, -7, 7), LIBM(tan, -1, 1), LIBM(asin, -0.9, 0.9), LIBM(acos, -0.9, 0.9), LIBM(atan, -2, 2),
    LIBM(sinh, -2, 2), LIBM(cosh, -2, 2), LIBM(tanh, -2, 2), LIBM(erf, -2, 2), LIBM(asinh, -9, 9),
    UNARY("neg", -a, -a, -2, 2),
    UNARY("sign", sign(a), a > 0 ? 1 : -1, -2, 2),
    UNARY("square", square(a), a * a, -2, 2),
    UNARY("rsqrt", rsqrt(a), 1 / std::sqrt(a), 0.1, 3),
    UNARY("reciprocal", reciprocal(a), 1 / a, 0.1, 3),
    UNARY("sigmoid", sigmoid(a), logistic(a), -6, 6),
    UNARY("isnan", isnan(sqrt(a)), a < 0, -2, 2),
    UNARY("isinf", isinf(1 / floor(a)), a >= 0 && a < 1, -2, 2),
    UNARY("isfinite", isfinite(log(floor(a))), a >= 1, -2, 2),
    UNARY("logical_not", logical_not(floor(a)), a >= 0 && a < 1, -2, 2),
    UNARY("clamp", clamp(a, -0.5, 1), std::clamp(a, -0.5, 1.0), -2, 2),
    UNARY("masked_fill", masked_fill(a, a > 0, 7), a > 0 ? 7 : a, -2, 2),
    UNARY("relu", relu(a), std::max(a, 0.0), -2, 2),
    UNARY("leaky_relu", leaky_relu(a, 0.2), a > 0 ? a : 0.2 * a, -2, 2),
    UNARY("elu", elu(a, 2), a > 0 ? a : 2 * std::expm1(a), -2, 2),
    UNARY("silu", silu(a), a * logistic(a), -2, 2),
    UNARY("softplus", softplus(a, {.beta = 2}), std::log1p(std::exp(2 * a)) / 2, -2, 2),
    UNARY("gelu", gelu(a), a * std::erfc(-a / std::sqrt(2)) / 2, -3, 3),
    UNARY("gelu_tanh", gelu(a, {Approximation::tanh}), a / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (a + 0.044715 * a * a * a))), -3, 3),
    BINARY("add", a + b, a + b, -2, 2),
    BINARY("sub", a - b, a - b, -2, 2),
    BINARY("mul", a * b, a * b, -2, 2),
    BINARY("div", a / b, a / b, 0.3, 2),
    BINARY("pow", pow(a, b), std::pow(a, b), 0.3, 2),
    BINARY("floor_divide", floor_divide(a, b), std::floor(a / b), 0.3, 2),
    BINARY("remainder", remainder(-a, b), -a - b * std::floor(-a / b), 0.3, 2),
    BINARY("maximum", maximum(a, b), std::max(a, b), -2, 2),
    BINARY("minimum", minimum(a, b), std::min(a, b), -2, 2),
    BINARY("atan2", atan2(a, b), std::atan2(a, b), -2, 2),
    BINARY("logaddexp", logaddexp(a, b), std::log(std::exp(a) + std::exp(b)), -2, 2),
    BINARY("bitwise", ((a * 99).to(i32) & 45) | (~(a * 99).to(i32) ^ (b * 99).to(i32)),
           (static_cast<int>(a * 99) & 45) | (~static_cast<int>(a * 99) ^ static_cast<int>(b * 99)), -2, 2),
    BINARY("logical_and", logical_and(a > 0, b > 0), a > 0 && b > 0, -2, 2),
    BINARY("logical_or", logical_or(a > 0, b > 0), a > 0 || b > 0, -2, 2),
    BINARY("eq", floor(a) == floor(b), std::floor(a) == std::floor(b), 0, 2),
    BINARY("ne", floor(a) != floor(b), std::floor(a) != std::floor(b), 0, 2),
    BINARY("lt", floor(a) < floor(b), std::floor(a) < std::floor(b), 0, 2),
    BINARY("le", floor(a) <= floor(b), std::floor(a) <= std::floor(b), 0, 2),
    BINARY("gt", floor(a) > floor(b), std::floor(a) > std::floor(b), 0, 2),
    BINARY("ge", floor(a) >= floor(b), std::floor(a) >= std::floor(b), 0, 2),
    BINARY("where", where(a > b, a * a, b), a > b ? a * a : b, -2, 2),
    loss(BINARY("mse_loss", mse_loss(a, b, {none}), (a - b) * (a - b), -2, 2)),
    loss(BINARY("l1_loss", l1_loss(a, b, {none}), std::abs(a - b), -2, 2)),
    loss(BINARY("huber_loss", huber_loss(a, b, {none}), std::abs(a - b) < 1 ? (a - b) * (a - b) / 2 : std::abs(a - b) - 0.5, -2, 2)),
    loss(BINARY("kl_div", kl_div(a, b, {none}), b * (std::log(b) - a), 0.1, 1)),
    loss(BINARY("binary_cross_entropy", binary_cross_entropy(a, b, {.reduction = none}), -b * std::log(a) - (1 - b) * std::log(1 - a), 0.1, 0.9)),
    loss(BINARY("binary_cross_entropy_with_logits", binary_cross_entropy_with_logits(a, b, {.reduction = none}),
                -b * std::log(logistic(a)) - (1 - b) * std::log(logistic(-a)), -1, 1)),
  };
}
// clang-format on

}  // namespace reel::test
