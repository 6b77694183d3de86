#include "dataset.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <regex>
#include <set>

namespace train {
namespace {

using namespace reel;
using data::Batch;

/// Data as it was read. The test part is undefined if there is none.
struct Raw {
  Batch train = {}, test = {};
  std::vector<std::string> feature_names = {}, class_names = {};
};

/// Rows of features, or images with their channels first.
Tensor as_samples(const Tensor& x) {
  if (!x.defined()) return x;
  if (x.is_scalar() || x.empty()) fail("the data holds no samples: it has shape ", x.shape());
  if (x.ndim() == 1 || x.ndim() == 3) return unsqueeze(x, 1);
  const bool has_channels_last = x.ndim() == 4 && x.size(3) <= 4 && x.size(1) > 4;
  return has_channels_last ? contiguous(permute(x, {0, 3, 1, 2})) : x;
}

/// The first array that has one of the names, in any letter case.
Tensor array_named(const StateDict& arrays, const std::vector<std::string>& names) {
  for (const std::string& wanted : names) {
    for (const auto& [name, array] : arrays) {
      if (lowercase(name) == lowercase(wanted)) return array;
    }
  }
  return {};
}

Raw read_archive(const fs::path& file, const std::string& target) {
  StateDict arrays = load(file);
  std::string names;
  for (const auto& [name, array] : arrays) names += text(" ", name);
  const auto parts = [&](const std::string& part) {
    return Batch{array_named(arrays, {"x_" + part, part + "_x", part + "_images"}),
                 array_named(arrays, {"y_" + part, part + "_y", part + "_labels"})};
  };
  Raw raw{parts("train"), parts("test")};
  if (!raw.train.x.defined())
    raw.train = {array_named(arrays, {"x", "features", "images", "data", "inputs", "arr_0"}),
                 array_named(arrays, {"y", "labels", "targets", "target", "arr_1"})};
  if (!target.empty()) raw.train.y = array_named(arrays, {target});
  if (!raw.train.x.defined() || !raw.train.y.defined() ||
      raw.test.x.defined() != raw.test.y.defined()) {
    fail(file, " needs arrays x and ", target.empty() ? "y" : target,
         ", or x_train, y_train, x_test and y_test; it has", names);
  }
  return raw;
}

/// Images go with the labels of the same name. "t10k" or "test" in it marks the test part.
Raw read_idx_folder(const fs::path& folder) {
  std::set<std::string> stems;
  for (const fs::path& file : fs::directory_iterator(folder))
    stems.insert((file.extension() == ".gz" ? file.stem() : file.filename()).string());
  const auto read = [&](const std::string& stem) {
    return data::read_idx(folder / (fs::exists(folder / stem) ? stem : stem + ".gz"));
  };
  Raw raw;
  for (const std::string& stem : stems) {
    const std::string labels = std::regex_replace(
        std::regex_replace(stem, std::regex("images"), "labels"), std::regex("idx[2-9]"), "idx1");
    if (stem.find("images") == std::string::npos || !stems.contains(labels)) continue;
    Batch& part = std::regex_search(stem, std::regex("t10k|test")) ? raw.test : raw.train;
    if (part.x.defined())
      fail(folder, " holds several data sets, among them ", stem, "; keep one in a folder");
    part = {read(stem), read(labels)};
  }
  if (!raw.train.x.defined()) std::swap(raw.train, raw.test);
  if (!raw.train.x.defined())
    fail(folder,
         " holds no IDX files named like train-images-idx3-ubyte and train-labels-idx1-ubyte");
  return raw;
}

/// Ten blocky patterns under heavy noise.
Raw generate() {
  manual_seed(0);
  const Tensor patterns = reshape(expand(rand({10, 7, 1, 7, 1}), {10, 7, 4, 7, 4}), {10, 28, 28});
  const auto part = [&](int64_t rows) {
    const Tensor labels = randint(0, 10, {rows});
    return Batch{clamp(96 + 64 * patterns[labels] + 80 * randn({rows, 28, 28}), 0, 255).to(u8),
                 labels};
  };
  return {part(10'000), part(2'000)};
}

Raw read_table(const Recipe& recipe, char decimal_mark) {
  if (recipe.target.empty()) fail("a table needs --target, the name of the column to predict");
  data::Table table = data::read_csv(recipe.data, {.target = recipe.target,
                                                   .ignore = recipe.ignore,
                                                   .dtype = f64,
                                                   .classes = recipe.task == "classification",
                                                   .decimal_mark = decimal_mark});
  if (recipe.task == "regression" && !table.class_names.empty()) {
    fail("regression needs a numeric target, but \"", recipe.target, "\" holds \"",
         table.class_names.back(), "\"");
  }
  if (std::set(table.feature_names.begin(), table.feature_names.end()).size() !=
      table.feature_names.size()) {
    fail(recipe.data,
         " has two columns of one name, which predict could not tell apart; rename one");
  }
  return {{table.features, table.targets}, {}, table.feature_names, table.class_names};
}

Raw read_raw(Recipe& recipe, char decimal_mark) {
  if (recipe.data == "fashion-mnist") {
    const char* chosen = std::getenv("REEL_FASHION_MNIST");
    const fs::path folder = chosen ? chosen : "/usr/share/datasets/fashion-mnist";
    if (fs::is_directory(folder)) return read_idx_folder(folder);
    std::cout << "Fashion-MNIST is not in " << folder.string()
              << ", so this run uses a built-in generated set.\n";
    recipe.data = "generated";
  }
  if (recipe.data == "generated") return generate();
  if (!fs::exists(recipe.data)) fail("there is no file or folder ", recipe.data);
  if (fs::is_directory(recipe.data)) return read_idx_folder(recipe.data);
  return is_table(recipe.data) ? read_table(recipe, decimal_mark)
                               : read_archive(recipe.data, recipe.target);
}

std::string class_name(int64_t label) { return text(label); }

std::string class_name(double label) {
  return label == std::round(label) && std::abs(label) < 1e15 ? text(std::llround(label))
                                                              : Json(label).dump();
}

/// Replaces the labels of both parts by their places among the sorted distinct ones.
template <class Label>
void number_classes(Raw& raw) {
  std::set<Label> labels;
  for (const Batch* part : {&raw.train, &raw.test}) {
    if (!part->y.defined()) continue;
    if (part->y.numel() != part->y.size(0))
      fail("classes need one label a sample, got shape ", part->y.shape());
    for (const Label label : part->y.to_vector<Label>()) labels.insert(label);
  }
  const std::vector sorted(labels.begin(), labels.end());
  for (const Label label : sorted) raw.class_names.push_back(class_name(label));
  const auto place = [&](Label label) {
    return std::ranges::lower_bound(sorted, label) - sorted.begin();
  };
  for (Batch* part : {&raw.train, &raw.test}) {
    if (!part->y.defined()) continue;
    const std::vector<Label> values = part->y.to_vector<Label>();
    part->y = tensor(values | std::views::transform(place));
  }
}

/// A label that was mistyped, or pasted with hidden characters, becomes a class of its own.
std::string note_on_lone_classes(const Raw& raw) {
  std::vector<int64_t> counts(raw.class_names.size());
  for (const Batch* part : {&raw.train, &raw.test}) {
    for (const int64_t label : part->y.to_vector<int64_t>()) ++counts[label];
  }
  const auto lone = std::ranges::find(counts, 1);
  if (lone == counts.end()) return "";
  const Json name = raw.class_names[lone - counts.begin()];
  return text(
      "\nWarning: classes with one sample, which may be misspelt: ", std::ranges::count(counts, 1),
      ", such as ", name.dump(-1, ' ', true, Json::error_handler_t::replace));
}

void split_off_test(Raw& raw, const Recipe& recipe) {
  const int64_t rows = raw.train.x.size(0);
  const int64_t held =
      std::min<int64_t>(std::llround(recipe.test_fraction * static_cast<double>(rows)), rows - 1);
  const Tensor order =
      data::batch_indices(rows, {.size = rows, .shuffle = true, .seed = ~recipe.seed})[0];
  const auto part = [&](const Tensor& chosen) {
    return Batch{raw.train.x[chosen], raw.train.y[chosen]};
  };
  raw.test = part(order[slice(0, held)]);
  raw.train = part(order[slice(held)]);
}

/// To mean 0 and deviation 1: each column of a matrix, or all elements of anything else alike.
/// Pixels share one scale in any shape, and a few million elements are enough to find that.
StateDict standardization(const Tensor& x) {
  const bool by_column = x.ndim() == 2 && x.dtype() != u8;
  const Tensor values =
      by_column ? x.to(f64) : flatten(x[slice({}, {}, x.numel() / 2'000'000 + 1)].to(f32));
  const Tensor deviation = stddev(values, 0, {.correction = 0});
  return {{"shift", mean(values, 0)}, {"scale", where(deviation > 0, deviation, 1)}};
}

Tensor standardized(const Tensor& raw, const StateDict& scaling, const std::string& prefix) {
  const Tensor shift = scaling.at(prefix + "shift").to(raw.device());
  return (raw.to(shift.dtype()) - shift) / scaling.at(prefix + "scale").to(raw.device());
}

}  // namespace

int64_t Encoding::outputs() const {
  return has_classes() ? std::ssize(class_names) : scaling.at("target_shift").numel();
}

Tensor Encoding::inputs(const Tensor& raw, DType dtype) const {
  return standardized(raw, scaling, "input_").to(dtype);
}

Tensor Encoding::targets(const Tensor& raw, DType dtype) const {
  return has_classes() ? raw : standardized(raw, scaling, "target_").to(dtype);
}

Tensor Encoding::decoded(const Tensor& outputs) const {
  return outputs.to(cpu) * scaling.at("target_scale") + scaling.at("target_shift");
}

bool is_table(const fs::path& file) {
  return !std::regex_search(lowercase(file.filename().string()),
                            std::regex(R"(\.(npz|npy|safetensors|idx|gz)$|ubyte$|idx[1-9])"));
}

Tensor load_samples(const fs::path& file) {
  const std::string extension = lowercase(file.extension().string());
  if (extension == ".npy") return as_samples(load_npy(file));
  if (extension != ".npz" && extension != ".safetensors") return as_samples(data::read_idx(file));
  const StateDict arrays = load(file);
  const Tensor x =
      arrays.size() == 1
          ? arrays.begin()->second
          : array_named(arrays, {"x", "x_test", "features", "images", "data", "inputs", "arr_0"});
  if (!x.defined()) fail(file, " needs one array, or one named x");
  return as_samples(x);
}

Dataset load_dataset(Recipe& recipe, char decimal_mark) {
  Raw raw = read_raw(recipe, decimal_mark);
  for (Batch* part : {&raw.train, &raw.test}) {
    part->x = as_samples(part->x);
    if (!part->x.defined()) continue;
    if (part->y.is_scalar() || part->y.size(0) != part->x.size(0) ||
        part->x[0].shape() != raw.train.x[0].shape()) {
      fail("samples of shape ", part->x.shape(), " do not go with targets of shape ",
           part->y.shape(), " and training samples of shape ", raw.train.x.shape());
    }
    for (const Tensor* each : {&part->x, &part->y}) {
      if (is_floating(each->dtype()) && !all(isfinite(*each)))
        fail(recipe.data, " holds a NaN or an infinity");
    }
  }
  const bool classifies =
      recipe.task == "auto" ? !is_floating(raw.train.y.dtype()) : recipe.task == "classification";
  if (classifies && raw.class_names.empty()) {
    const auto has_floats = [](const Tensor& y) { return y.defined() && is_floating(y.dtype()); };
    // As doubles, long ids would run together.
    has_floats(raw.train.y) || has_floats(raw.test.y) ? number_classes<double>(raw)
                                                      : number_classes<int64_t>(raw);
  }
  if (classifies && raw.class_names.size() < 2) fail("classification needs at least two classes");
  if (!raw.test.x.defined()) split_off_test(raw, recipe);

  const Shape shape = raw.train.x[0].shape();
  Dataset set{raw.train,
              raw.test,
              {raw.feature_names, raw.class_names, {shape.begin(), shape.end()}, {}},
              {}};
  set.encoding.scaling = with_prefix("input_", standardization(set.train.x));
  if (!classifies) {
    for (Batch* part : {&set.train, &set.test}) part->y = flatten(unsqueeze(part->y.to(f64), 1), 1);
    set.encoding.scaling.merge(with_prefix("target_", standardization(set.train.y)));
  }
  set.description = text(recipe.data, ": ", set.train.x.size(0), " training and ",
                         set.test.x.size(0), " test samples of shape ", shape, "\nTask: ",
                         classifies ? text("classification into ", raw.class_names.size(),
                                           " classes", note_on_lone_classes(raw))
                                    : "regression");
  return set;
}

}  // namespace train
