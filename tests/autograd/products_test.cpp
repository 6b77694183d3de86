// Products under compile: as machine code, with one row of packed weights, and in bf16.
#include <random>

#include "codegen/fused_kernel.h"
#include "cpu/simd/table.h"
#include "support/targets.h"

namespace reel::test {
namespace {

using CpuProducts = OnEachTarget;
REEL_ON_EACH_TARGET(CpuProducts);

TEST_P(CpuProducts, OfRandomSmallShapesAgreeWithEagerOnes) {
  std::mt19937 dice(1);
  const auto one_of = [&](std::initializer_list<int64_t> choices) {
    return choices.begin()[dice() % choices.size()];
  };
  int as_code = 0;
  constexpr int count = 150;
  for (int round = 0; round < count; ++round) {
    const DType dtype = one_of({0, 1}) == 0 ? f32 : f64;
    const int64_t m = one_of({1, 1, 2, 7, 9, 16, 33}), n = one_of({1, 2, 3, 9, 16, 20, 37, 64}),
                  k = one_of({1, 2, 9, 16, 21, 40}), form = one_of({0, 1, 2, 3, 4, 5});
    const auto operand = [&](int64_t rows, int64_t columns) {
      switch (one_of({0, 0, 1, 1, 2, 3})) {
        case 0:
          return randn({rows, columns}, dtype);
        case 1:
          return transpose(randn({columns, rows}, dtype));
        case 2:
          return flip(narrow(randn({rows, columns + 3}, dtype), 1, 1, columns), 0);
        default:
          return expand(randn({columns}, dtype), {rows, columns});
      }
    };
    const Tensors inputs{operand(m, k), operand(k, n), randn({n}, dtype), randn({m, n}, dtype)};
    const auto f = [&](const Tensors& x) -> Tensors {
      const Tensor y = matmul(x[0], x[1]);
      const Tensors forms[] = {{y},
                               {tanh(y + x[2])},
                               {y + x[3] * 2},
                               {y, where(y > x[2], exp(30 * y), x[3])},
                               {sum(y * x[3], 0), sum(sin(y))},
                               {y * x[2][0] - unsqueeze(x[3](slice(), 0), 1)}};
      return forms[form];
    };
    const auto compiled = compile(f, {.strict = true});
    const Tensors got = compiled(inputs), wanted = f(inputs);
    SCOPED_TRACE(compiled.explain());
    for (size_t at = 0; at < got.size(); ++at)
      ASSERT_TRUE(close(atan(got[at]), atan(wanted[at]), dtype == f32 ? 1e-4 : 1e-12)) << round;
    const std::string text = compiled.explain();
    const size_t line = text.find("matmul");
    as_code += text.find("machine code", line) < text.find('\n', line) ? 1 : 0;
  }
  EXPECT_EQ(as_code > count / 2, detail::compiler::machine_vector_bytes() > 0) << as_code;
}

TEST_P(CpuProducts, WithARaggedDepthLeaveAnInfinityInfinite) {
  const auto f = compile([](const Tensor& x, const Tensor& w) { return nn::linear(x, w); });
  Tensor w = ones({20, 19});
  w.set({3, 16}, HUGE_VAL);
  EXPECT_SAME(f(ones({1, 19}), w)[0], where(arange(20) == 3, HUGE_VAL, full({20}, 19)));
}

TEST_P(CpuProducts, OfOneRowTakePackedWeights) {
  const NoGrad no_grad;
  for (const DType dtype : {f32, f64}) {
    const Variable w(randn({301, 250}, dtype)), b(randn({250}, dtype));
    const auto f = [&](const Tensor& x) { return nn::linear(tanh(matmul(x, w) / 20 + b), w); };
    const auto compiled = compile(f, {.strict = true});
    const Tensor x = randn({1, 301}, dtype);
    EXPECT_CLOSE(compiled(x), f(x), dtype == f32 ? 1e-5 : 1e-13);
    EXPECT_TRUE(holds(compiled.explain(), "with packed weights"));
  }
}

using CpuPrecision = CheckedAndFixed;
REEL_CHECKED_AND_FIXED(CpuPrecision);

CompileOptions in_bf16() {
  return {.strict = true, .fixed = CpuPrecision::is_fixed(), .precision = Precision::bf16};
}

bool is_marked(const auto& compiled) { return holds(compiled.explain(), "in bf16"); }

/// Small integers, whose products are exact in bf16 too.
Tensor whole_numbers(const Shape& shape) { return randint(-9, 10, shape, f32); }

TEST_P(CpuPrecision, RoundsTheOperandsOfLargeProductsAlone) {
  const auto product =
      compile([](const Tensor& a, const Tensor& b) { return matmul(a, b); }, in_bf16());
  const Tensor small = randn({8, 8}), wide = randn({64, 64}, f64);
  EXPECT_CLOSE(product(small, small), matmul(small, small), 1e-6);
  EXPECT_CLOSE(product(wide, wide), matmul(wide, wide));
  EXPECT_FALSE(is_marked(product));

  const Tensor nearly_one = full({64, 64}, 1 + 0x1p-10);
  const bool rounds = detail::host::simd().pair_up != nullptr;
  EXPECT_SAME(product(nearly_one, ones({64, 64})), full({64, 64}, rounds ? 64 : 64.0625));
  EXPECT_EQ(is_marked(product), rounds);
}

TEST_P(CpuPrecision, PairsTheStepsOfEachLayoutAndOfBothPasses) {
  const auto layouts = [](const Tensor& x) {
    return Tensors{x, transpose(contiguous(transpose(x))), strided(x)};
  };
  const Tensor dy = whole_numbers({2, 67, 70});
  const auto f = [](const Tensor& a, const Tensor& b) { return matmul(a, b); };
  const auto compiled = compile(f, in_bf16());
  for (const Tensor& left : layouts(whole_numbers({2, 67, 301}))) {
    for (const Tensor& right : layouts(whole_numbers({2, 301, 70}))) {
      const Variable a(left), b(right);
      const Tensor got = compiled(a, b), wanted = f(a, b);
      EXPECT_SAME(got, wanted);
      const Tensors slopes = grad(sum(got * dy), {a, b}), exact = grad(sum(wanted * dy), {a, b});
      for (const size_t k : {0, 1}) EXPECT_SAME(slopes[k], exact[k]);
    }
  }
}

TEST_P(CpuPrecision, TakesConvolutionsAndLastingWeights) {
  const Variable filters(whole_numbers({65, 35, 3, 2})), weights(whole_numbers({255, 65}));
  for (const int64_t stride : {1, 2}) {
    const auto convolve = [&](const Tensor& x) {
      return nn::conv2d(x, filters, {}, {.stride = stride, .padding = 1});
    };
    const auto train = [&](const Tensor& x, const Tensor& dy) {
      const Variable images(x);
      return grad(sum(convolve(images) * dy), {images, filters});
    };
    const Tensor x = whole_numbers({5, 35, 9, 10}), dy = whole_numbers(convolve(x).shape());
    const Tensors got = compile(train, in_bf16())(x, dy), wanted = train(x, dy);
    for (const size_t k : {0, 1}) EXPECT_SAME(got[k], wanted[k]);
    const NoGrad no_grad;
    EXPECT_SAME(compile(convolve, in_bf16())(x), convolve(x));
  }
  const NoGrad no_grad;
  const auto layer = compile([&](const Tensor& x) { return nn::linear(x, weights); }, in_bf16());
  for (const Tensor& x : {whole_numbers({1, 65}), whole_numbers({13, 65})})
    EXPECT_SAME(layer(x), nn::linear(x, weights));
}

TEST_P(CpuPrecision, TakesAttentionAndTheStepsOfAScan) {
  const Variable q(randn({2, 130, 64}) / 2);
  const auto slope = [&] {
    return grad(sum(square(nn::scaled_dot_product_attention(q, sin(q), cos(q)))), q);
  };
  const auto attend = compile(slope, in_bf16());
  EXPECT_CLOSE(attend(), slope(), 0.03);
  const auto powers = compile(
      [](const Tensor& a) {
        const auto step = [&](const Tensor& x, const Tensor& row) {
          return std::pair(tanh(matmul(x, a)), row);
        };
        const auto [last, rows] = scan(step, a, a);
        return last;
      },
      in_bf16());
  static_cast<void>(powers(randn({64, 64})));
  for (const bool marked : {is_marked(attend), is_marked(powers)})
    EXPECT_EQ(marked, detail::host::simd().pair_up != nullptr);
}

TEST_P(CpuPrecision, TrainsAsWellAsFullPrecisionAndKeepsSmallSteps) {
  const auto last_loss = [](const CompileOptions& options) {
    manual_seed(1);
    nn::Sequential net(nn::Linear(64, 128), nn::ReLU(), nn::Linear(128, 64));
    optim::Adam adam(net.parameters(), {.lr = 0.005});
    const Tensor teacher = randn({64, 64}) / 8;
    const auto loss = [&](const Tensor& x) {
      return nn::mse_loss(net(x), tanh(matmul(x, teacher)));
    };
    const auto step =
        compile([&](const Tensor& x) { return adam.step([&] { return loss(x); }); }, options);
    for (int k = 0; k < 100; ++k) step(randn({64, 64}));
    return loss(randn({512, 64})).item();
  };
  const double exact = last_loss(strict());
  EXPECT_LT(exact, 0.1);
  EXPECT_LT(last_loss(in_bf16()), 1.1 * exact);

  const Variable w(ones({64, 64}));
  const auto nudge =
      compile([&](const Tensor& x) { w -= 0x1p-26 * grad(sum(matmul(x, w)), w); }, in_bf16());
  for (int k = 0; k < 10; ++k) nudge(ones({64, 64}));
  EXPECT_SAME(w, full({64, 64}, 1 - 10 * 0x1p-20));
}

}  // namespace
}  // namespace reel::test
