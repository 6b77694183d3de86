#include "dataset.h"

#include <algorithm>
#include <cmath>

namespace train {
namespace {

using namespace reel;
using data::Batch;

/// Which rows go to each part.
struct Split {
  Split(int64_t rows, const Recipe& recipe, bool needs_test) {
    const auto share = [](double fraction, int64_t count) {
      return std::min<int64_t>(std::llround(fraction * static_cast<double>(count)), count - 1);
    };
    const int64_t tested = needs_test ? share(recipe.test_fraction, rows) : 0;
    const int64_t held = tested + share(recipe.val_fraction, rows - tested);
    if (recipe.val_fraction > 0 && held == tested)
      fail("--val-fraction ", recipe.val_fraction, " of ", rows - tested,
           " rows leaves none to validate on");
    const Tensor order =
        data::batch_indices(rows, {.size = rows, .shuffle = true, .seed = ~recipe.seed})[0];
    test = order[slice(0, tested)];
    val = order[slice(tested, held)];
    train = order[slice(held)];
  }

  void fill(Dataset& set, const Batch& all) const {
    set.test = {all.x[test], all.y[test]};
    set.val = {all.x[val], all.y[val]};
    set.train = {all.x[train], all.y[train]};
  }

  Tensor test, val, train;
};

/// To mean 0 and deviation 1: each column of a matrix, or all elements of anything else alike.
/// Pixels share one scale in any shape, and a few million elements are enough to find that.
StateDict standardization(const Tensor& x) {
  const bool by_column = x.ndim() == 2 && x.dtype() != u8;
  const Tensor values =
      by_column ? x.to(f64) : flatten(x[slice({}, {}, x.numel() / 2'000'000 + 1)].to(f32));
  const Tensor deviation = stddev(values, 0, {.correction = 0});
  return {{"shift", mean(values, 0)}, {"scale", where(deviation > 0, deviation, 1)}};
}

std::string quoted(const std::string& name) {
  return Json(name).dump(-1, ' ', true, Json::error_handler_t::replace);
}

std::string warnings_on_columns(const data::TableEncoder& encoder) {
  std::string words, heavy;
  int heavy_count = 0;
  for (const data::ColumnReport& column : encoder.report()) {
    const std::string name = quoted(column.name);
    if (column.looks_like_id)
      words +=
          text("\nWarning: ", name, " looks like an id, and is used as a feature; pass --ignore ",
               name, " to leave it out");
    if (!column.stray.empty())
      words += text("\nWarning: cells such as ", column.stray,
                    " count as missing; correct them, or pass --categorical ", name);
    if (column.has_heavy_tails && ++heavy_count <= 3) heavy += " " + name;
  }
  if (heavy_count > 0) {
    words +=
        text("\nWarning: heavy tails in ", heavy_count, heavy_count == 1 ? " column" : " columns",
             " may spoil the scaling; pass --log", heavy, heavy_count > 3 ? " ..." : "");
  }
  return words;
}

data::TableEncoder fitted_encoder(const data::TextTable& table, const Recipe& recipe,
                                  const Tensor& training_rows) {
  return data::TableEncoder(table, {.target = recipe.target,
                                    .classes = recipe.task == "classification",
                                    .training_rows = training_rows.to_vector<int64_t>(),
                                    .ignore = recipe.ignore,
                                    .categorical = recipe.categorical,
                                    .numeric = recipe.numeric,
                                    .logarithmic = recipe.log,
                                    .min_count = recipe.min_count,
                                    .keep_plain = true});
}

/// Its description is what was done with the table.
Dataset table_dataset(const Recipe& recipe, const Settings& settings, const Settled& settled) {
  if (recipe.target.empty()) fail("a table needs --target, the name of the column to predict");
  const data::TextTable table = read_table(recipe.data, {recipe.target}, settings);
  const Tensor rows = tensor(table.rows_with(recipe.target));
  if (rows.empty()) fail(recipe.data, " has no value in its target, ", quoted(recipe.target));
  const Split split(rows.numel(), recipe, true);
  const data::TableEncoder encoder =
      settled.table ? *settled.table : fitted_encoder(table, recipe, rows[split.train]);
  if (lowercase(encoder.target_name()) != lowercase(table.names()[table.column(recipe.target)]))
    fail("the model predicts ", quoted(encoder.target_name()), ", and not ", quoted(recipe.target));
  const std::vector<std::string>& classes = encoder.class_names();
  if (recipe.task == "regression" && !classes.empty())
    fail("regression needs a numeric target, but \"", recipe.target, "\" holds \"", classes.back(),
         "\"");
  const Batch all{encoder.values(table)[rows], encoder.targets(table)[rows]};
  if (!classes.empty() && any(all.y < 0)) {
    const std::string cell(
        table.cell(rows[argmin(all.y)].item<int64_t>(), table.column(recipe.target)));
    fail(recipe.data, " has a class that the model lacks: ", quoted(cell));
  }

  Dataset set;
  split.fill(set, all);
  set.encoding = {encoder.column_names(),
                  classes,
                  {},
                  {{"input_shift", encoder.shift()}, {"input_scale", encoder.scale()}},
                  encoder};
  int64_t skipped = table.size() - rows.numel();
  for (int64_t row = 0; row < table.size(); ++row) skipped -= table.is_empty(row) ? 1 : 0;
  if (skipped > 0)
    set.description =
        text("\nSkipped ", skipped, skipped == 1 ? " row" : " rows", " with no target");
  set.description += text("\n", encoder, warnings_on_columns(encoder));
  if (recipe.task == "auto" && classes.empty() && reel::all((all.y == 0) | (all.y == 1)))
    set.description +=
        "\nWarning: the target holds only 0 and 1, and is taken as a regression; pass --task "
        "classification for classes";
  return set;
}

Dataset array_dataset(Recipe& recipe, const Settled& settled) {
  if (!recipe.categorical.empty() || !recipe.numeric.empty() || !recipe.log.empty())
    fail("--categorical, --numeric and --log name a table's columns, and ", recipe.data,
         " holds arrays");
  Arrays raw = load_arrays(recipe.data, recipe.target);
  Dataset set;
  if (recipe.task == "auto" ? !is_floating(raw.train.y.dtype()) : recipe.task == "classification") {
    std::vector<std::string>& names = set.encoding.class_names = class_names_in(raw);
    const auto is_known = [&](const std::string& name) {
      return std::ranges::count(settled.class_names, name) > 0;
    };
    if (std::ranges::all_of(names, is_known)) names = settled.class_names;
    for (Batch* part : {&raw.train, &raw.test}) {
      if (part->y.defined()) part->y = classes_of(part->y, names);
    }
  }
  const bool has_test = raw.test.x.defined();
  if (has_test && recipe.val_fraction == 0) {
    set.train = raw.train;
    set.val = {raw.train.x[slice(0, 0)], raw.train.y[slice(0, 0)]};
  } else {
    Split(raw.train.x.size(0), recipe, !has_test).fill(set, raw.train);
  }
  if (has_test) set.test = raw.test;
  set.encoding.scaling = with_prefix("input_", standardization(set.train.x));
  return set;
}

Tensor counts_of(const Tensor& classes, const Encoding& encoding) {
  return scatter_add(zeros({encoding.outputs()}, f64), 0, classes, ones(classes.shape(), f64));
}

/// A label that was mistyped, or pasted with hidden characters, becomes a class of its own.
std::string warning_on_lone_classes(const Dataset& set) {
  const Tensor is_lone = counts_of(cat({set.train.y, set.val.y, set.test.y}), set.encoding) == 1;
  if (!any(is_lone)) return "";
  return text(
      "\nWarning: classes with one sample, which may be misspelt: ", sum(is_lone).item<int64_t>(),
      ", such as ", quoted(set.encoding.class_names[argmax(is_lone).item<size_t>()]));
}

}  // namespace

data::TextTable read_table(const fs::path& file, std::vector<std::string> columns,
                           const Settings& settings) {
  if (!fs::exists(file)) fail("there is no file or folder ", file.string());
  using enum data::DateOrder;
  const std::string& order = settings.date_order;
  return data::read_text_table(file,
                               {std::move(columns), settings.header_line, settings.decimal_mark,
                                order.empty()          ? unknown
                                : order == "day-first" ? day_first
                                                       : month_first});
}

Tensor as_amounts(const Tensor& targets) { return flatten(unsqueeze(targets.to(f64), 1), 1); }

Dataset load_dataset(Recipe& recipe, const Settings& settings, const Settled& settled) {
  Dataset set = is_table(recipe.data) ? table_dataset(recipe, settings, settled)
                                      : array_dataset(recipe, settled);
  Encoding& encoding = set.encoding;
  const Shape shape = set.train.x[0].shape();
  encoding.sample_shape.assign(shape.begin(), shape.end());
  std::string task = "regression";
  if (encoding.has_classes()) {
    if (encoding.outputs() < 2) fail("classification needs at least two classes");
    encoding.constant = counts_of(set.train.y, encoding) / set.train.y.numel();
    task =
        text("classification into ", encoding.outputs(), " classes", warning_on_lone_classes(set));
  } else {
    if (recipe.class_weight != "none")
      fail("--class-weight needs classes; pass --task classification");
    for (Batch* part : {&set.train, &set.val, &set.test}) part->y = as_amounts(part->y);
    encoding.scaling.merge(with_prefix("target_", standardization(set.train.y)));
    encoding.constant = encoding.scaling.at("target_shift");
  }
  set.description =
      text(recipe.data, ": ", set.train.x.size(0), " training",
           set.val.x.empty() ? "" : text(", ", set.val.x.size(0), " validation"), " and ",
           set.test.x.size(0), " test samples of shape ", shape, set.description, "\nTask: ", task);
  return set;
}

}  // namespace train
