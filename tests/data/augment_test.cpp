#include "support/helpers.h"

namespace reel::test {
namespace {

TEST(Augment, CropsEachImageAtAPlaceOfItsOwnAndAnewOnEachCall) {
  manual_seed(0);
  const Tensor image = reshape(arange(1, 33, u8, device()), {2, 4, 4}),
               padded = pad(image, {1, 1, 1, 1});
  const auto crop =
      compile([](const Tensor& x) { return data::random_crop(x, {4, 5}, {.padding = 1}); },
              {.strict = true});
  const Tensor batch = expand(image, {100, 2, 4, 4}), crops = crop(batch);
  int64_t found = 0;
  for (int place = 0; place < 6; ++place) {
    const Tensor window = narrow(narrow(padded, 1, place / 2, 4), 2, place % 2, 5);
    const auto count = sum(all(crops == window, {1, 2, 3})).item<int64_t>();
    EXPECT_GT(count, 0);
    found += count;
  }
  EXPECT_EQ(found, 100);
  EXPECT_FALSE(equal(crop(batch), crops));
  EXPECT_ERROR("does not fit", data::random_crop(batch, 5));
}

TEST(Augment, FlipsItsShareOfTheImages) {
  manual_seed(0);
  const Tensor images = randn({1000, 1, 2, 3}, f32, device()),
               flipped = data::random_flip(images, {.p = 0.2});
  const Tensor is_flipped = all(flipped == flip(images, -1), {1, 2, 3});
  EXPECT_SAME(~is_flipped, all(flipped == images, {1, 2, 3}));
  EXPECT_NEAR(mean(is_flipped).item(), 0.2, 0.05);
}

}  // namespace
}  // namespace reel::test
