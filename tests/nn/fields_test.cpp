// What the table of ops leaves out of volumes, grid_sample and ctc_loss.
#include "support/helpers.h"

namespace reel::test {
namespace {

TEST(Volumes, KeepTheirSizeAndNameWhatIsWrong) {
  nn::Conv3d conv(2, 4, {2, 3, 2}, {.padding = "same", .groups = 2});
  conv.to(device());
  const Tensor x = draw({2, 3, 4, 5}, f32);
  EXPECT_CLOSE(conv(x),
               nn::conv3d(pad(x, {0, 1, 1, 1, 0, 1}), conv.weight, conv.bias, {.groups = 2}), 1e-5);
  EXPECT_ERROR("takes 2 channels, got 1", conv(narrow(x, 0, 0, 1)));
  EXPECT_ERROR("conv3d: the stride needs one size, or one for each of 3 axes",
               nn::conv3d(x, conv.weight, {}, {.stride = {1, 1}, .groups = 2}));
  EXPECT_ERROR("max_pool3d: a kernel of size 4", nn::max_pool3d(x, 4));
}

TEST(Volumes, GiveTheGradientToTheFirstOfTies) {
  const Tensor x = here(reshape(tensor({0.0, 0.0, 0.0, 1.0, 1.0, 0.0, 0.0, 1.0}), {1, 2, 2, 2}));
  EXPECT_SAME(flatten(gradient_at([](const Tensor& at) { return nn::max_pool3d(at, 2); }, x)),
              (arange(8) == 3).to(f64));
}

TEST(GridSample, ReadsOutsideAsItsPaddingSays) {
  using enum nn::GridPadding;
  const Tensor row = here(reshape(tensor({1.0, 2.0, 4.0}), {1, 1, 1, 3}));
  const auto read = [&](const Tensor& across, const nn::GridSampleOptions& options) {
    const Tensor grid = reshape(stack({across, zeros_like(across)}, 1), {1, 1, -1, 2});
    return flatten(nn::grid_sample(row, here(grid), options));
  };
  const Tensor across = tensor({-1.5, 0.5, 2.5});
  EXPECT_CLOSE(read(across, {.padding_mode = zeros, .align_corners = true}),
               tensor({0.5, 3.0, 0.0}));
  EXPECT_CLOSE(read(across, {.padding_mode = border, .align_corners = true}),
               tensor({1.0, 3.0, 4.0}));
  EXPECT_CLOSE(read(across, {.padding_mode = reflection, .align_corners = true}),
               tensor({1.5, 3.0, 1.5}));
  EXPECT_CLOSE(read(across, {.mode = nn::Interpolation::nearest}), tensor({0.0, 4.0, 0.0}));
  for (const auto mode : {nn::Interpolation::nearest, nn::Interpolation::bilinear})
    EXPECT_TRUE(isnan(read(full({1}, NAN, f64), {.mode = mode})));
  EXPECT_ERROR("bilinear or nearest", read(across, {.mode = nn::Interpolation::bicubic}));
}

TEST(CtcLoss, CountsOnlyWhatLiesWithinTheLengths) {
  // With equal classes, a loss counts the paths: 3 spell "1" in two frames, and none spells "1 1".
  Tensor frames = here(full({3, 3, 2}, -std::log(2.0), f64));
  frames.set({2}, NAN);
  const Tensor targets = tensor({{1, 9}, {1, 1}, {9, 9}}), two = full({3}, 2, i64),
               counts = tensor({1, 2, 0});
  EXPECT_CLOSE(nn::ctc_loss(frames, targets, two, counts, {.reduction = nn::Reduction::none}),
               -log(tensor({0.75, 0.0, 0.25})));
  const auto finite = [&](const Tensor& at) {
    return nn::ctc_loss(at, targets, two, counts, {.zero_infinity = true});
  };
  EXPECT_CLOSE(finite(frames), scalar(-std::log(0.75 * 0.25) / 3));
  EXPECT_CLOSE(sum(gradient_at(finite, frames), {0, 2}), tensor({-2.0, 0.0, -2.0}) / 3);
  EXPECT_ERROR("none of the classes", nn::ctc_loss(frames, targets, two, two));
  EXPECT_ERROR("more than there are frames", nn::ctc_loss(frames, targets, two + 2, counts));
}

}  // namespace
}  // namespace reel::test
