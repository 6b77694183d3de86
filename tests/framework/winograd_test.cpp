// 3x3 convolutions by Winograd's transforms, beside the direct form in f64.
#include "cpu/conv.h"
#include "support/targets.h"

namespace reel::test {
namespace {

using CpuWinograd = OnEachTarget;
REEL_ON_EACH_TARGET(CpuWinograd);

struct ConvCase {
  int64_t images, in, out, height, width, padding;
  int side;  // that the library should choose
};

/// The result and the gradients of the images, the weights and the bias.
Tensors both_passes(const Tensors& operands, const Tensor& dy, int64_t padding, DType dtype) {
  const Variable x(operands[0].to(dtype)), w(operands[1].to(dtype)), b(operands[2].to(dtype));
  const Tensor y = nn::conv2d(x, w, b, {.padding = padding});
  Tensors all = grad(sum(y * dy.to(dtype)), {x, w, b});
  all.push_back(y);
  for (Tensor& each : all) each = each.detach().to(f64);
  return all;
}

TEST_P(CpuWinograd, AgreesWithTheDirectFormAtEachKindOfEdge) {
  for (const auto [images, in, out, height, width, padding, side] :
       {ConvCase{5, 32, 48, 11, 12, 1, 4}, ConvCase{9, 16, 32, 13, 9, 0, 4},
        ConvCase{1, 32, 80, 21, 18, 3, 4}, ConvCase{70, 64, 48, 2, 2, 1, 2}}) {
    const auto slide = [&](int64_t size) {
      return detail::Slide{size, size + 2 * padding - 2, 3, 1, padding, 1};
    };
    EXPECT_EQ(
        detail::host::winograd_side({{slide(height), slide(width), 1}, images, in, out}, false),
        side);
    const Tensors operands{randn({images, in, height, width}), randn({out, in, 3, 3}),
                           randn({out})};
    const Tensor dy = randn({images, out, slide(height).out, slide(width).out});
    const Tensors got = both_passes(operands, dy, padding, f32),
                  wanted = both_passes(operands, dy, padding, f64);
    for (size_t k = 0; k < got.size(); ++k) EXPECT_CLOSE(got[k], wanted[k], 3e-6);
  }
}

TEST_P(CpuWinograd, LeavesWhatIsNotFiniteWhereTheDirectFormDoes) {
  const auto kinds_of = [](const Tensor& x) {
    return where(isnan(x), 2, where(isinf(x), sign(x), 0));
  };
  for (const size_t spoiled : {0, 1, 3}) {
    Tensors operands{randn({4, 32, 12, 12}), randn({32, 32, 3, 3}), randn({32}),
                     randn({4, 32, 12, 12})};
    operands[spoiled].set({1, 5, 2, 1}, HUGE_VAL);
    operands[spoiled].set({3, 7, -1, -1}, NAN);
    const Tensors got = both_passes(operands, operands[3], 1, f32),
                  wanted = both_passes(operands, operands[3], 1, f64);
    for (size_t k = 0; k < got.size(); ++k) {
      EXPECT_SAME(kinds_of(got[k]), kinds_of(wanted[k]));
      EXPECT_CLOSE(where(isfinite(got[k]), got[k], 0), where(isfinite(got[k]), wanted[k], 0), 3e-6);
    }
  }
}

TEST_P(CpuWinograd, TakesPackedWeightsAndRunsItsEpilogueOnceOverAFlaw) {
  const NoGrad no_grad;
  const Variable w(randn({32, 32, 3, 3})), scale(randn({32, 1, 1}));
  const auto f = [&](const Tensor& x) {
    const Tensor y = nn::conv2d(x, w, {}, {.padding = 1});
    return y * exp(scale) + nn::conv2d(x, w * 2, {}, {.padding = 1});
  };
  const auto compiled = compile(f, {.strict = true});
  Tensor x = randn({1, 32, 20, 20});
  x.set({0, 3, 9, 9}, NAN);
  const Tensor got = compiled(x), wanted = f(x);
  EXPECT_EQ(sum(isnan(got)).item(), 9 * 32);
  EXPECT_CLOSE(where(isnan(got), 0, got), where(isnan(wanted), 0, wanted), 3e-6);
  EXPECT_TRUE(holds(compiled.explain(), "conv+mul+add"));
  EXPECT_TRUE(holds(compiled.explain(), "with packed weights"));
}

}  // namespace
}  // namespace reel::test
