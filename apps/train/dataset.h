// Reads the data of a run, splits it, and fits its scaling on the training part.
#pragma once

#include "settings.h"

namespace train {

/// How raw data becomes what the network sees. It is stored with the model.
struct Encoding {
  std::vector<std::string> feature_names;  // none for arrays
  std::vector<std::string> class_names;    // none for regression
  std::vector<int64_t> sample_shape;
  reel::StateDict scaling;  // input_shift, input_scale and, for regression, the same of the target

  [[nodiscard]] bool has_classes() const { return !class_names.empty(); }
  [[nodiscard]] int64_t outputs() const;
  [[nodiscard]] reel::Tensor inputs(const reel::Tensor& raw, reel::DType dtype) const;
  [[nodiscard]] reel::Tensor targets(const reel::Tensor& raw, reel::DType dtype) const;
  /// A regression's outputs in the target's own units.
  [[nodiscard]] reel::Tensor decoded(const reel::Tensor& outputs) const;
};

struct Dataset {
  reel::data::Batch train, test;  // raw; a regression's targets are [rows, outputs]
  Encoding encoding;
  std::string description;
};

/// Sets `recipe.data` to what was really read.
Dataset load_dataset(Recipe& recipe, char decimal_mark);

/// The samples in an array file, for prediction.
reel::Tensor load_samples(const fs::path& file);
bool is_table(const fs::path& file);

}  // namespace train
