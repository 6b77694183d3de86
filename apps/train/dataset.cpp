#include "dataset.h"

#include <algorithm>
#include <cmath>
#include <iostream>

#include "json.h"

namespace train {
namespace {

using namespace reel;
using data::Batch;

/// A tenth of a large table is enough to judge by, and the other rows make a better model.
double test_fraction_of(const Recipe& recipe, int64_t rows) {
  if (recipe.test_fraction >= 0) return recipe.test_fraction;
  return is_table(recipe.data) && rows >= 5000 ? 0.1 : 0.2;
}

/// Which rows go to each part.
struct Split {
  Split(int64_t rows, const Recipe& recipe, bool needs_test)
      : test_fraction(test_fraction_of(recipe, rows)) {
    const auto share = [](double fraction, int64_t count) {
      return std::min<int64_t>(std::llround(fraction * static_cast<double>(count)), count - 1);
    };
    const int64_t tested = needs_test ? share(test_fraction, rows) : 0;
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
    set.test_fraction = test_fraction;
    set.test = {all.x[test], all.y[test]};
    set.val = {all.x[val], all.y[val]};
    set.train = {all.x[train], all.y[train]};
  }

  double test_fraction;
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

data::TextTable read_table(const fs::path& file, std::vector<std::string> columns,
                           const Recipe& recipe, const Settings& settings) {
  if (!fs::exists(file)) fail("there is no file or folder ", file.string());
  using enum data::DateOrder;
  const std::string& order = settings.date_order;
  return data::read_text_table(file, {.columns = std::move(columns),
                                      .header_line = settings.header_line,
                                      .decimal_mark = settings.decimal_mark,
                                      .date_order = order.empty()            ? unknown
                                                    : order == "day-first"   ? day_first
                                                    : order == "month-first" ? month_first
                                                                             : year_first,
                                      .first_year = settings.first_year,
                                      .encoding = recipe.encoding,
                                      .no_header = recipe.no_header,
                                      .all_rows = recipe.all_rows,
                                      .missing = recipe.missing,
                                      .not_missing = recipe.not_missing});
}

/// Each ends in a line break.
std::string skipped_lines_of(const data::TextTable& table) {
  constexpr size_t most_named = 5;
  const std::vector<std::string>& all = table.skipped_lines();
  std::string words;
  for (size_t k = 0; k < std::min(all.size(), most_named); ++k)
    words += text("Skipped: ", all[k], "\n");
  return all.size() > most_named
             ? text(words, "Skipped: ", all.size() - most_named, " more such lines\n")
             : words;
}

std::string notes_on_columns(const data::TableEncoder& encoder) {
  std::string words;
  for (const data::ColumnReport& column : encoder.report()) {
    if (!column.stray.empty()) words += text("\nCells such as ", column.stray, " count as missing");
    if (column.looks_like_id)
      words += text(
          "\n", quoted(column.name),
          " has a new whole number in each row, and is a feature; if it is an id, pass --ignore ",
          quoted(column.name));
  }
  return words;
}

bool holds_only_zero_and_one(const data::TextTable& table, size_t column, const Tensor& rows) {
  constexpr std::string_view spellings[] = {"0", "1", "0.0", "1.0", "0,0", "1,0"};
  return std::ranges::all_of(rows.to_vector<int64_t>(), [&](int64_t row) {
    return std::ranges::count(spellings, table.cell(row, column)) > 0;
  });
}

data::TableEncoder fitted_encoder(const data::TextTable& table, const Recipe& recipe,
                                  const Tensor& rows, const Tensor& training_rows) {
  using enum data::Task;
  const data::Task task = recipe.task == "regression" ? regression
                          : recipe.task == "classification" ||
                                  holds_only_zero_and_one(table, table.column(recipe.target), rows)
                              ? classification
                              : automatic;
  return data::TableEncoder(table, {.target = recipe.target,
                                    .classes = recipe.exact_classes,
                                    .training_rows = training_rows.to_vector<int64_t>(),
                                    .ignore = recipe.ignore,
                                    .categorical = recipe.categorical,
                                    .numeric = recipe.numeric,
                                    .logarithmic = recipe.log,
                                    .min_count = recipe.min_count,
                                    .task = task});
}

/// Its description is what was done with the table.
Dataset table_dataset(const Recipe& recipe, const Settings& settings, const Settled& settled) {
  if (recipe.target.empty()) fail("a table needs --target, the name of the column to predict");
  const data::TextTable table = read_table(recipe.data, {recipe.target}, recipe, settings);
  if (settled.table && lowercase(settled.table->target_name()) !=
                           lowercase(table.names()[table.column(recipe.target)]))
    fail("the model predicts ", quoted(settled.table->target_name()), ", and not ",
         quoted(recipe.target));
  const Tensor rows = tensor(settled.table ? settled.table->rows_with_target(table)
                                           : table.rows_with(recipe.target));
  if (rows.empty()) fail(recipe.data, " has no value in its target, ", quoted(recipe.target));
  const Split split(rows.numel(), recipe, true);
  const data::TableEncoder encoder =
      settled.table ? *settled.table : fitted_encoder(table, recipe, rows, rows[split.train]);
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
  if (any(isnan(all.y)))
    fail("regression needs a target of numbers, and most of ", quoted(recipe.target),
         " is gaps such as \"-\"; list those with --missing");

  Dataset set;
  split.fill(set, all);
  set.encoding = {encoder.column_names(),
                  classes,
                  {},
                  {{"input_shift", encoder.shift()}, {"input_scale", encoder.scale()}},
                  encoder};
  int64_t skipped = table.size() - rows.numel();
  for (int64_t row = 0; row < table.size(); ++row) skipped -= table.is_empty(row) ? 1 : 0;
  set.description = "\n" + skipped_lines_of(table);
  if (skipped > 0)
    set.description +=
        text("Skipped ", skipped, skipped == 1 ? " row" : " rows", " with no target\n");
  set.description += text(encoder, notes_on_columns(encoder));
  return set;
}

/// Whole numbers are classes, unless most are distinct, as counts are. So are floats that are all 0
/// or 1.
bool looks_like_classes(const Arrays& raw) {
  constexpr int64_t few_classes = 20;
  const Tensor& y = raw.train.y;
  if (is_floating(y.dtype()))
    return y.numel() == y.size(0) && all((y == 0) | (y == 1)) && any(y != amin(y));
  const int64_t distinct = std::ssize(class_names_in({raw.train}));
  return !raw.names.empty() || distinct <= few_classes || 2 * distinct <= y.numel();
}

Dataset array_dataset(const Recipe& recipe, const Settled& settled) {
  if (!recipe.categorical.empty() || !recipe.numeric.empty() || !recipe.log.empty() ||
      !recipe.missing.empty())
    fail("--categorical, --numeric, --log and --missing are for a table, and ", recipe.data,
         " holds arrays");
  const Shape size = recipe.image_size;
  Arrays raw = load_arrays(
      recipe.data, {recipe.target, {.size = size}, settled.class_names, settled.is_resumed});
  Dataset set;
  const bool has_classes = settled.is_resumed      ? !settled.class_names.empty()
                           : recipe.task == "auto" ? looks_like_classes(raw)
                                                   : recipe.task == "classification";
  if (!has_classes && !raw.names.empty() && recipe.data != "fashion-mnist")
    fail("a folder of images has classes, and no regression");
  if (has_classes) {
    std::vector<std::string>& names = set.encoding.class_names = class_names_in(raw);
    const auto is_known = [&](const std::string& name) {
      return std::ranges::count(settled.class_names, name) > 0;
    };
    if (std::ranges::all_of(names, is_known)) names = settled.class_names;
    for (Batch* part : {&raw.train, &raw.test}) {
      if (part->y.defined()) part->y = raw.classes_of(part->y, names);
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

data::TextTable later_table(const fs::path& file, const Recipe& trained, const Encoding& encoding,
                            const Settings& settings) {
  Recipe recipe = settings.recipe;
  recipe.all_rows = recipe.all_rows || trained.all_rows;
  recipe.no_header = recipe.no_header || (trained.no_header && settings.header_line == 0);
  recipe.missing.insert(recipe.missing.end(), trained.missing.begin(), trained.missing.end());
  data::TextTable table = read_table(file, encoding.feature_names, recipe, settings);
  // Columns with no names go by position, so only a last one may be left off.
  const size_t width = encoding.table->report().size() + 1;
  const bool lacks_last =
      table.names().size() + 1 == width && encoding.table->target_name() == text(width);
  if (recipe.no_header && trained.no_header && table.names().size() != width && !lacks_last)
    fail(file, " has ", table.names().size(), " columns with no names, and the run was trained on ",
         width, "; keep each in its place, the target too");
  std::cerr << skipped_lines_of(table);
  return table;
}

Tensor as_amounts(const Tensor& targets) { return flatten(unsqueeze(targets.to(f64), 1), 1); }

Dataset load_dataset(const Recipe& recipe, const Settings& settings, const Settled& settled) {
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
