// Statistics neither overflow nor lose a large mean.
#include <cmath>

#include "support/helpers.h"

namespace reel::test {
namespace {

using X = const Tensor&;

/// Ways to normalize a vector, with an eps of 0, and whether they take its mean out.
std::vector<std::pair<Function, bool>> norms() {
  return {
      {[](X x) { return nn::layer_norm(x, x.shape(), {}, {}, 0); }, true},
      {[](X x) { return flatten(nn::group_norm(reshape(x, {1, 1, -1}), 1, {}, {}, 0)); }, true},
      {[](X x) { return flatten(nn::batch_norm(unsqueeze(x, 1), {}, {}, {}, {}, {true, 0.1, 0})); },
       true},
      {[](X x) { return nn::rms_norm(x, x.shape(), {}, 0); }, false}};
}

TEST(Statistics, NormsAndTheirGradientsAreTheSameAtAnyScale) {
  const Tensor x = tensor({1.0, 2.0, 5.0, -3.0}).to(device()), u = sin(x);
  for (const auto& [norm, centres] : norms()) {
    const auto [wanted, slope] = vjp(norm, x, u);
    for (const auto& [dtype, scale] :
         {std::pair{f32, 1e20}, {f32, 1e37}, {f32, 1e-30}, {f64, 1e300}, {f64, 1e-300}}) {
      SCOPED_TRACE(scale);
      const Variable scaled((scale * x).to(dtype));
      EXPECT_CLOSE(norm(scaled), wanted, 1e-6);
      for (const bool taped : {false, true})
        EXPECT_CLOSE(scale * grad(sum(norm(scaled) * u), scaled, {.create_graph = taped}).to(f64),
                     slope, 1e-5);
      EXPECT_CLOSE(compile(norm)(scaled.detach()), wanted, 1e-6);
    }
  }
}

TEST(Statistics, ALargeMeanCostsANormNothing) {
  const Tensor x = tensor({0.0F, 1.0F, 1.0F}).to(device());
  for (const auto& [norm, centres] : norms()) {
    if (centres) {
      EXPECT_CLOSE(norm(x + 1e7), norm(x), 1e-6);
    }
  }
  for (const double level : {101325.3, 3e38}) {
    const Tensor constant = full({768}, level, f32, device());
    EXPECT_SAME(nn::layer_norm(constant, {768}), zeros({768}));
    EXPECT_SAME(nn::batch_norm(unsqueeze(constant, 1), {}, {}, {}, {}, {.training = true}),
                zeros({768, 1}));
  }
}

TEST(Statistics, SpreadsOverflowOnlyIfTheirResultDoes) {
  const auto spike = [](double height, DType dtype) {
    return pad(full({1}, height, dtype, device()), {0, 99});
  };
  EXPECT_CLOSE(var(spike(2e19, f32)), scalar(4e36), 1e-6);
  EXPECT_CLOSE(var(spike(2e154, f64)), scalar(4e306));
  EXPECT_CLOSE(stddev(tensor({3e38F, -3e38F}).to(device()), 0, {0}), scalar(3e38), 1e-6);
  EXPECT_CLOSE(stddev(tensor({1e308, -1e308}).to(device()), 0, {0}), scalar(1e308));
}

TEST(Statistics, LargeIntegersAreNotRoundedFirst) {
  const Tensor times = tensor({1700000001, 1700000002, 1700000003}).to(device());
  for (const Tensor& x : {times, times.to(i64) + (int64_t{1} << 60)}) {
    EXPECT_SAME(var(x), scalar(1.0F));
    EXPECT_SAME(stddev(x), scalar(1.0F));
  }
  EXPECT_CLOSE(stddev(tensor({INT64_MIN, INT64_MAX}), 0, {0}), scalar(0x1p63));
  EXPECT_CLOSE(softmax(times, 0), softmax(tensor({1.0, 2.0, 3.0}), 0), 1e-6);
  EXPECT_SAME(nn::l1_loss(times, times + 1), scalar(1.0F));
}

TEST(Statistics, SumsOfF32NeitherOverflowNorStall) {
  const Tensor large = full({64, 40}, 3e38, f32, device());
  const auto means = [](X x) { return std::tuple(mean(x * 1), mean(x * 1, 0), mean(x * 1, 1)); };
  for (const auto& [whole, columns, rows] : {means(large), compile(means)(large)}) {
    EXPECT_CLOSE(cat({flatten(whole), columns, rows}), full({105}, 3e38), 1e-6);
  }
  const Tensor start = full({1}, 0x1p24, f32, device());
  EXPECT_EQ(scatter_add(start, 0, zeros({5000}, i64, device()), ones({5000}, f32, device())).item(),
            0x1p24 + 5000);
}

}  // namespace
}  // namespace reel::test
