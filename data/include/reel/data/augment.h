// Random changes to a batch of images [N, C, H, W] of any dtype. Each image gets a draw of its own.
// Both compile.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

REEL_API_BEGIN

namespace reel::data {

/// What `random_crop` cuts from.
struct CropOptions {
  int64_t padding = 0;  ///< added to all four sides first
  double fill = 0;      ///< the value there
};
/// A window of each image, of one size or of [height, width].
[[nodiscard]] Tensor random_crop(const Tensor& images, const Shape& size, CropOptions options = {});

/// How `random_flip` mirrors.
struct FlipOptions {
  double p = 0.5;  ///< the probability, for each image
  int axis = -1;   ///< left and right; -2 turns it upside down
};
/// Mirrors some of the images.
[[nodiscard]] Tensor random_flip(const Tensor& images, FlipOptions options = {});

}  // namespace reel::data

REEL_API_END
