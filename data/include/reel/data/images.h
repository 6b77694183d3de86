// PNG and JPEG files, alone or in a folder for each class.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <filesystem>
#include <string>
#include <vector>

REEL_API_BEGIN

namespace reel::data {

/// The form that images are brought to.
struct ImageOptions {
  /// 1 for grey and 3 for colour. By default it is 3 if any image has colour.
  int channels = 0;
  /// [height, width], to which each image is stretched. By default it is the median of each.
  Shape size = {};
  /// If not 0, that default shrinks until neither side is longer than this.
  int64_t longest_side = 0;
};

/// u8 [images, channels, height, width], from PNG or JPEG files. A photo is turned upright as its
/// Exif data says, and what is transparent is white. A file that is damaged, or past the limits
/// in docs/limits.md, is refused by name; all headers are read before memory is taken for pixels.
[[nodiscard]] Tensor read_images(const std::vector<std::filesystem::path>& files,
                                 const ImageOptions& options = {});

/// The same for one file: u8 [channels, height, width].
[[nodiscard]] Tensor read_image(const std::filesystem::path& file,
                                const ImageOptions& options = {});

/// The PNG and JPEG files in a folder and below it, sorted. Hidden files and those that are no
/// images are passed over. An image in another format, such as .webp, is refused.
[[nodiscard]] std::vector<std::filesystem::path> image_files(const std::filesystem::path& folder);

/// Images with their classes.
struct ImageFolder {
  Tensor images;                             ///< as `read_images` gives them
  Tensor labels;                             ///< i64 [images]: places among the class names
  std::vector<std::string> class_names;      ///< those of the folders that hold images, sorted
  std::vector<std::filesystem::path> files;  ///< of each image
};

/// Reads a folder that holds a folder of images for each class.
[[nodiscard]] ImageFolder read_image_folder(const std::filesystem::path& folder,
                                            const ImageOptions& options = {});

}  // namespace reel::data

REEL_API_END
