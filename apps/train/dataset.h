// Reads the data of a run, splits it, and fits its encoding on the training part.
#pragma once

#include "arrays.h"
#include "encoding.h"

namespace train {

struct Dataset {
  reel::data::Batch train, val, test;  // raw; a regression's targets are [rows, outputs]
  Encoding encoding;
  double test_fraction = 0;  // by which it was split, if it was
  std::string description;
};

/// What a checkpoint or a trained model has settled already.
struct Settled {
  std::optional<reel::data::TableEncoder> table = {};
  std::vector<std::string> class_names = {};
  bool is_resumed = false;  // so the task is settled too, even with no classes
};

Dataset load_dataset(const Recipe& recipe, const Settings& settings, const Settled& settled);

/// A further table for a trained run, whose skipped lines are named on standard error.
reel::data::TextTable later_table(const fs::path& file, const Recipe& trained,
                                  const Encoding& encoding, const Settings& settings);
/// A regression's targets as f64 [rows, outputs].
reel::Tensor as_amounts(const reel::Tensor& targets);

}  // namespace train
