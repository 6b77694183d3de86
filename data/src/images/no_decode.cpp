// In place of decode.cpp, in a build without libpng and libjpeg-turbo.
#include <reel/internal/read_file.h>

#include "images/decode.h"

namespace reel::detail {

Shape image_shape(const char* op, const std::filesystem::path& file) {
  refuse_absent(op, utf8_of(file), "REEL_IMAGES");
}

Tensor decode_image(const char* op, const std::filesystem::path& file) {
  refuse_absent(op, utf8_of(file), "REEL_IMAGES");
}

}  // namespace reel::detail
