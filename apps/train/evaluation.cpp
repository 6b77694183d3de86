// reel-train evaluate.
#include <iostream>

#include "run_folder.h"
#include "scores.h"

namespace train {
namespace {

using namespace reel;
using data::Batch;

Batch labelled_rows(const Checkpoint& saved, const Settings& settings) {
  const Encoding& encoding = saved.encoding;
  const fs::path file = settings.recipe.data;
  if (!encoding.table)
    fail(
        "the model was trained on arrays, so it needs a .npz, or a folder of IDX files or of "
        "images, got ",
        file);
  const data::TableEncoder& encoder = *encoding.table;
  const data::TextTable table = later_table(file, saved.recipe, encoding, settings);
  const Tensor rows = tensor(encoder.rows_with_target(table));
  if (rows.empty()) fail(file, " has no value in its target, \"", encoder.target_name(), "\"");
  if (rows.numel() < table.size())
    std::cout << "Rows with no target, which are skipped: " << table.size() - rows.numel() << '\n';
  return {encoder.values(table)[rows], encoder.targets(table)[rows]};
}

Batch labelled_samples(const Checkpoint& saved, const std::string& data) {
  const std::vector<int64_t>& shape = saved.encoding.sample_shape;
  const bool takes_images = shape.size() == 3 && (shape[0] == 1 || shape[0] == 3);
  const Arrays arrays =
      load_arrays(data, {saved.encoding.table ? "" : saved.recipe.target,
                         takes_images ? image_options_for(shape) : data::ImageOptions(),
                         saved.encoding.class_names});
  const auto& [x, y] = arrays.test.x.defined() ? arrays.test : arrays.train;
  saved.encoding.require_samples(x, data);
  return {x, saved.encoding.has_classes() ? arrays.classes_of(y, saved.encoding.class_names) : y};
}

}  // namespace

int run_evaluation(const Settings& settings) {
  const Checkpoint saved = Checkpoint::read(settings.checkpoint);
  const Encoding& encoding = saved.encoding;
  const std::string& data = settings.recipe.data;
  const auto [x, y] =
      is_table(data) ? labelled_rows(saved, settings) : labelled_samples(saved, data);
  const Tensor outputs = encoding.applied(saved.trained_network(settings.where()), x);
  if (const Tensor is_finite = all(isfinite(outputs), 1); !all(is_finite))
    fail(data, ": sample ", argmin(is_finite).item<int64_t>() + 1,
         ", counted from 1, holds values too large for this model");
  const Tensor targets = encoding.has_classes() ? y : as_amounts(y);
  if (!encoding.has_classes() && targets.shape() != outputs.shape())
    fail("the model gives ", outputs.size(1), " values a sample, and ", data, " has ",
         targets.size(1));
  const Scores scores(encoding, outputs, targets);
  std::cout << plain(scores.confusion_matrix()) << scores.beside_constant("Scores");
  return 0;
}

}  // namespace train
