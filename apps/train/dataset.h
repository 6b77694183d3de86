// Reads the data of a run, splits it, and fits its encoding on the training part.
#pragma once

#include "arrays.h"
#include "encoding.h"

namespace train {

struct Dataset {
  reel::data::Batch train, val, test;  // raw; a regression's targets are [rows, outputs]
  Encoding encoding;
  std::string description;
};

/// What a checkpoint or a trained model has settled already.
struct Settled {
  std::optional<reel::data::TableEncoder> table = {};
  std::vector<std::string> class_names = {};
};

/// Sets `recipe.data` to what was really read.
Dataset load_dataset(Recipe& recipe, const Settings& settings, const Settled& settled);

reel::data::TextTable read_table(const fs::path& file, std::vector<std::string> columns,
                                 const Settings& settings);
/// A regression's targets as f64 [rows, outputs].
reel::Tensor as_amounts(const reel::Tensor& targets);

}  // namespace train
