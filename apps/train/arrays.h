// Data that comes as arrays: a .npz, a folder of IDX files, or a built-in set.
#pragma once

#include "settings.h"

namespace train {

/// Samples are rows of features, or images with their channels first. The test part is undefined if
/// there is none.
struct Arrays {
  reel::data::Batch train = {}, test = {};
};

/// Whether a path names a table, and not arrays.
bool is_table(const fs::path& data);
/// Sets `data` to what was really read.
Arrays load_arrays(std::string& data, const std::string& target);
/// The samples in an array file, for prediction.
reel::Tensor load_samples(const fs::path& file);

/// The sorted distinct labels of both parts.
std::vector<std::string> class_names_in(const Arrays& arrays);
/// The place of each label among the names, or -1.
reel::Tensor classes_of(const reel::Tensor& labels, const std::vector<std::string>& names);

}  // namespace train
