// Data that comes as arrays: a .npz, a folder of IDX files or of images, or a built-in set.
#pragma once

#include "settings.h"

namespace train {

/// Samples are rows of features, or images with their channels first. The test part is undefined if
/// there is none.
struct Arrays {
  /// The name of each label, which is its number unless there are `names`.
  [[nodiscard]] std::vector<std::string> names_of(const reel::Tensor& labels) const;
  /// The place of each label among those classes, or -1.
  [[nodiscard]] reel::Tensor classes_of(const reel::Tensor& labels,
                                        const std::vector<std::string>& classes) const;

  reel::data::Batch train = {}, test = {};
  std::vector<std::string> names = {};  // of the labels 0, 1 and so on
};

/// What a run expects of its arrays.
struct ArrayOptions {
  std::string target;
  reel::data::ImageOptions images;
  std::vector<std::string> class_names;  // of a trained model
  bool is_resumed = false;
};

/// Whether a path names a table, and not arrays.
bool is_table(const fs::path& data);
/// Whether it is named like a PNG or a JPEG.
bool is_image(const fs::path& file);
Arrays load_arrays(const std::string& data, const ArrayOptions& options);
/// What brings image files to the samples of a model. It throws if those are no images.
reel::data::ImageOptions image_options_for(const std::vector<int64_t>& sample_shape);
/// The samples in an array file, for prediction.
reel::Tensor load_samples(const fs::path& file);

/// The sorted distinct labels of both parts.
std::vector<std::string> class_names_in(const Arrays& arrays);

}  // namespace train
