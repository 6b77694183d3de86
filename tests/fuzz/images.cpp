// The reader of PNG and JPEG files, whose Exif data reel parses itself.
#include <png.h>
#include <turbojpeg.h>

#include "target.h"

namespace reel::fuzz {
namespace {

void run_image(std::string_view input) {
  const auto path = written("in.png", input);
  const auto image =
      unless_refused([&] { return data::read_image(path, {.channels = 3, .size = {4, 6}}); });
  require(!image || image->shape() == Shape{3, 4, 6}, "an image has the form that was asked for");
}

std::vector<std::string> image_seeds() {
  using namespace std::string_literals;
  constexpr int width = 5, height = 3;
  const std::vector<uint8_t> pixels = arange(3 * width * height, u8).to_vector<uint8_t>();
  png_image png{
      .version = PNG_IMAGE_VERSION, .width = width, .height = height, .format = PNG_FORMAT_RGB};
  require(
      png_image_write_to_file(&png, scratch("seed.png").c_str(), 0, pixels.data(), 0, nullptr) != 0,
      "libpng writes a seed");

  tjhandle encoder = tjInitCompress();
  unsigned char* bytes = nullptr;
  unsigned long size = 0;
  require(tjCompress2(encoder, pixels.data(), width, 0, height, TJPF_RGB, &bytes, &size, TJSAMP_420,
                      90, 0) == 0,
          "libjpeg-turbo writes a seed");
  const std::string jpeg(bytes, bytes + size);
  tjFree(bytes);
  tjDestroy(encoder);
  const std::string turned =
      "\xFF\xE1\0\x22"
      "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0"s;
  return {contents_of(scratch("seed.png")), jpeg, std::string(jpeg).insert(2, turned)};
}

}  // namespace

const Target image{run_image, image_seeds};

}  // namespace reel::fuzz
