// One image file, through libpng or libjpeg-turbo.
#pragma once

#include <reel/tensor.h>

#include <filesystem>

namespace reel::detail {

/// [channels, height, width] of the upright image, from the header alone.
Shape image_shape(const char* op, const std::filesystem::path& file);

/// u8 of that shape.
Tensor decode_image(const char* op, const std::filesystem::path& file);

}  // namespace reel::detail
