#include "images/decode.h"

#include <png.h>
#include <reel/detail/foreign.h>
#include <reel/internal/checks.h>
#include <reel/internal/read_file.h>
#include <reel/internal/system.h>
#include <reel/ops.h>
#include <turbojpeg.h>

#include <memory>

namespace reel::detail {
namespace {

constexpr int64_t longest_image_side = 1 << 15, most_pixels = 1 << 26;
constexpr uintmax_t longest_image_file = 1 << 28;

/// The orientation in a JPEG's Exif data, from 1 for upright to 8. Neither library reads it.
int orientation_of(std::string_view jpeg) {
  const auto number = [](std::string_view bytes, size_t at, size_t count, bool is_big_endian) {
    size_t value = 0;
    for (size_t k = 0; k < count && at + count <= bytes.size(); ++k)
      value = value << 8 | static_cast<uint8_t>(bytes[at + (is_big_endian ? k : count - 1 - k)]);
    return value;
  };
  // The segments before the image start with 0xFF, a kind from 0xE0 on, and their length.
  for (size_t at = 2; number(jpeg, at, 2, true) >= 0xFFE0 && at + 10 < jpeg.size();
       at += 2 + number(jpeg, at + 2, 2, true)) {
    if (jpeg.substr(at + 4, 6) != std::string_view("Exif\0\0", 6)) continue;
    const std::string_view tiff = jpeg.substr(at + 10);
    const bool is_big = tiff.starts_with("MM");
    const size_t folder = number(tiff, 4, 4, is_big);
    for (size_t k = 0; k < number(tiff, folder, 2, is_big); ++k) {
      const size_t entry = folder + 2 + 12 * k, value = number(tiff, entry + 8, 2, is_big);
      if (number(tiff, entry, 2, is_big) == 0x112 && value >= 1 && value <= 8)
        return static_cast<int>(value);
    }
  }
  return 1;
}

/// A file whose header has been read and checked.
class ImageFile {
 public:
  ImageFile(const char* op, const std::filesystem::path& path) : op_(op), name_(utf8_of(path)) {
    std::error_code ignored;
    if (std::filesystem::is_regular_file(path, ignored) &&
        std::filesystem::file_size(path, ignored) > longest_image_file)
      refuse("is over 256 MiB");
    bytes_ = read_file(op, path);
    if (bytes_.starts_with("\x89PNG")) {
      open_png();
    } else if (bytes_.starts_with("\xFF\xD8")) {
      open_jpeg();
    } else {
      refuse("is neither a PNG nor a JPEG");
    }
    if (height_ < 1 || width_ < 1 || std::max(height_, width_) > longest_image_side ||
        height_ * width_ > most_pixels)
      refuse("has ", width_, " by ", height_, " pixels; the limits are ", longest_image_side,
             " a side and ", most_pixels, " in all");
  }

  [[nodiscard]] Shape shape() const {
    return orientation_ > 4 ? Shape(channels_, width_, height_) : Shape(channels_, height_, width_);
  }

  Tensor pixels() {
    const Tensor stored = uninitialized(op_, {height_, width_, channels_}, u8);
    auto* const out = layout_of(stored).as<uint8_t>();
    if (jpeg_) {
      if (tjDecompress2(jpeg_.get(), data(), bytes_.size(), out, 0, 0, 0,
                        channels_ == 1 ? TJPF_GRAY : TJPF_RGB,
                        TJFLAG_STOPONWARNING | TJFLAG_LIMITSCANS) != 0)
        refuse_as_damaged(tjGetErrorStr2(jpeg_.get()));
    } else {
      const png_color white{255, 255, 255};
      if (!png_image_finish_read(&png_.image, &white, out, 0, nullptr))
        refuse_as_damaged(png_.image.message);
    }
    Tensor image = permute(stored, {2, 0, 1});
    if (orientation_ > 4) image = transpose(image);
    const int turn = (orientation_ - 1) % 4;
    if (turn == 1 || turn == 2) image = flip(image, 2);
    return turn >= 2 ? flip(image, 1) : image;
  }

 private:
  struct Png {
    Png() { image.version = PNG_IMAGE_VERSION; }
    Png(const Png&) = delete;
    Png& operator=(const Png&) = delete;
    ~Png() { png_image_free(&image); }

    png_image image{};
  };

  [[noreturn]] void refuse(const auto&... cause) const { fail(op_, name_, " ", cause...); }
  [[noreturn]] void refuse_as_damaged(const char* cause) const {
    refuse("cannot be decoded: ", cause);
  }
  [[nodiscard]] const unsigned char* data() const {
    return reinterpret_cast<const unsigned char*>(bytes_.data());
  }

  void open_png() {
    png_image& image = png_.image;
    if (!png_image_begin_read_from_memory(&image, data(), bytes_.size()))
      refuse_as_damaged(image.message);
    channels_ = image.format & PNG_FORMAT_FLAG_COLOR ? 3 : 1;
    image.format = channels_ == 1 ? PNG_FORMAT_GRAY : PNG_FORMAT_RGB;
    image.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;  // or else 16 bits would count as linear light
    height_ = image.height;
    width_ = image.width;
  }

  void open_jpeg() {
    jpeg_.reset(tjInitDecompress());
    if (!jpeg_) throw std::bad_alloc();
    int width = 0, height = 0, sampling = 0, colours = 0;
    if (tjDecompressHeader3(jpeg_.get(), data(), bytes_.size(), &width, &height, &sampling,
                            &colours) != 0)
      refuse_as_damaged(tjGetErrorStr2(jpeg_.get()));
    channels_ = colours == TJCS_GRAY ? 1 : 3;
    height_ = height;
    width_ = width;
    orientation_ = orientation_of(bytes_);
  }

  const char* op_;
  std::string name_, bytes_;
  Png png_;
  std::unique_ptr<void, int (*)(tjhandle)> jpeg_{nullptr, tjDestroy};
  int64_t channels_ = 0, height_ = 0, width_ = 0;  // as stored
  int orientation_ = 1;
};

}  // namespace

Shape image_shape(const char* op, const std::filesystem::path& file) {
  return within_memory(op, file, [&](const auto& path) { return ImageFile(op, path).shape(); });
}

Tensor decode_image(const char* op, const std::filesystem::path& file) {
  return within_memory(op, file, [&](const auto& path) { return ImageFile(op, path).pixels(); });
}

}  // namespace reel::detail
