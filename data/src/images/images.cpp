// Brings images to one form, and finds them in folders.
#include <reel/data/images.h>
#include <reel/internal/checks.h>
#include <reel/internal/system.h>
#include <reel/ops.h>

#include <algorithm>
#include <map>

#include "images/decode.h"
#include "text/cells.h"
#include "text/unicode.h"

namespace reel::data {
namespace {

using namespace detail;
using detail::table::composed, detail::table::lowercase;
namespace fs = std::filesystem;

constexpr double most_image_bytes = 0x1p34;

/// [to, from]: each new pixel is a mean of the old ones under a triangle. That is as wide as the
/// coarser pixel, so shrinking leaves none out.
Tensor resampling(int64_t from, int64_t to) {
  const double ratio = static_cast<double>(from) / static_cast<double>(to);
  const Tensor distances = unsqueeze(arange(to, f32) + 0.5, 1) * ratio - (arange(from, f32) + 0.5);
  const Tensor weights = maximum(1 - abs(distances) / std::max(ratio, 1.0), 0);
  return weights / sum(weights, 1, {.keepdim = true});
}

Tensor in_shape(Tensor image, const Shape& shape) {
  if (image.size(1) != shape[1] || image.size(2) != shape[2]) {
    const Tensor down = resampling(image.size(1), shape[1]),
                 across = transpose(resampling(image.size(2), shape[2]));
    Tensors planes;
    for (const Tensor& plane : image) planes.push_back(matmul(matmul(down, plane.to(f32)), across));
    image = stack(planes);
  }
  if (image.size(0) > shape[0])
    image = 0.299 * image[0].to(f32) + 0.587 * image[1].to(f32) + 0.114 * image[2].to(f32);
  return expand(image.dtype() == u8 ? image : clamp(round(image), 0, 255).to(u8), shape);
}

int64_t median_of(std::vector<int64_t> sizes) {
  std::ranges::sort(sizes);
  return sizes[sizes.size() / 2];
}

Shape common_shape(const char* op, const std::vector<fs::path>& files,
                   const ImageOptions& options) {
  int64_t channels = 1;
  std::vector<int64_t> heights, widths;
  for (const fs::path& file : files) {
    const Shape shape = image_shape(op, file);
    channels = std::max(channels, shape[0]);
    heights.push_back(shape[1]);
    widths.push_back(shape[2]);
  }
  if (options.channels != 0) channels = options.channels;
  if (options.size.size() > 0) return {channels, options.size[0], options.size[1]};
  const int64_t height = median_of(heights), width = median_of(widths),
                longer = std::max(height, width);
  const int64_t allowed =
      options.longest_side > 0 ? std::min(options.longest_side, longer) : longer;
  const auto scaled = [&](int64_t side) {
    return std::max<int64_t>((side * allowed + longer / 2) / longer, 1);
  };
  return {channels, scaled(height), scaled(width)};
}

Tensor images_in(const char* op, const std::vector<fs::path>& files, const ImageOptions& options) {
  if (options.channels != 0 && options.channels != 1 && options.channels != 3)
    fail(op, "channels must be 1 or 3, got ", options.channels);
  const Shape& size = options.size;
  if (size.size() > 0 &&
      (size.size() != 2 || std::min(size[0], size[1]) < 1 || std::max(size[0], size[1]) > 1 << 13))
    fail(op, "the size must be a height and a width from 1 to 8192, got ", size);
  if (files.empty()) fail(op, "needs at least one file");
  const Shape shape = common_shape(op, files, options);
  if (static_cast<double>(files.size()) * static_cast<double>(count_of(op, shape)) >
      most_image_bytes)
    fail(op, files.size(), " images of shape ", shape,
         " would take over 16 GiB; set a smaller size (reel-train's --image-size)");
  Tensor all = zeros({files.size(), shape[0], shape[1], shape[2]}, u8);
  for (int64_t k = 0; const fs::path& file : files)
    all.set({k++}, in_shape(decode_image(op, file), shape));
  return all;
}

bool has_extension(const fs::path& file, std::string_view list) {
  return list.find(" " + lowercase(utf8_of(file.extension())) + " ") != std::string_view::npos;
}

std::vector<fs::path> files_below(const char* op, const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  fs::recursive_directory_iterator each(folder, fs::directory_options::follow_directory_symlink,
                                        error);
  for (; !error && each != fs::end(each); each.increment(error)) {
    const fs::path& path = each->path();
    const std::string name = utf8_of(path.filename());
    if (each.depth() > 16)
      fail(op, utf8_of(path), " lies over 16 folders deep; does a link lead in a circle?");
    if (name.starts_with('.') || name == "__MACOSX") {
      each.disable_recursion_pending();
    } else if (has_extension(path, " .png .jpg .jpeg .jfif ")) {
      files.push_back(path);
    } else if (has_extension(path, " .avif .bmp .gif .heic .pgm .ppm .tif .tiff .webp ")) {
      fail(op, utf8_of(path), " is neither a PNG nor a JPEG; convert it, or move it away");
    }
  }
  if (error) fail(op, "cannot read ", utf8_of(folder), ": ", error.message());
  std::ranges::sort(files);
  return files;
}

}  // namespace

Tensor read_images(const std::vector<fs::path>& files, const ImageOptions& options) {
  return images_in("read_images", files, options);
}

Tensor read_image(const fs::path& file, const ImageOptions& options) {
  return images_in("read_image", {file}, options)[0];
}

std::vector<fs::path> image_files(const fs::path& folder) {
  return files_below("image_files", folder);
}

ImageFolder read_image_folder(const fs::path& folder, const ImageOptions& options) {
  const char* op = "read_image_folder";
  ImageFolder set{.files = files_below(op, folder)};
  if (set.files.empty()) fail(op, utf8_of(folder), " holds no PNG or JPEG file");
  std::vector<std::string> names;
  std::map<std::string, int64_t> places;
  for (const fs::path& file : set.files) {
    const fs::path inside = file.lexically_relative(folder);
    if (!inside.has_parent_path())
      fail(op, utf8_of(file),
           " has no class; put each image in a folder that is named for its class");
    places.emplace(names.emplace_back(composed(inside.begin()->string())), 0);
  }
  for (auto& [name, place] : places) {
    place = std::ssize(set.class_names);
    set.class_names.push_back(name);
  }
  const auto has_class = [&](std::string_view list) {
    return std::ranges::any_of(set.class_names, [&](const std::string& name) {
      return list.find(" " + lowercase(name) + " ") != std::string_view::npos;
    });
  };
  if (has_class(" train training ") && has_class(" test testing val valid validation "))
    fail(op, utf8_of(folder),
         " holds the parts of a data set, and not its classes; read one of them");
  std::vector<int64_t> labels;
  labels.reserve(names.size());
  for (const std::string& name : names) labels.push_back(places.at(name));
  set.labels = tensor(labels);
  set.images = images_in(op, set.files, options);
  return set;
}

}  // namespace reel::data
