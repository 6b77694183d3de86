#include "arrays.h"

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

Tensor as_samples(const Tensor& x) {
  if (!x.defined()) return x;
  if (x.is_scalar() || x.empty()) fail("the data holds no samples: it has shape ", x.shape());
  if (x.ndim() == 1 || x.ndim() == 3) return unsqueeze(x, 1);
  const bool has_channels_last = x.ndim() == 4 && x.size(3) <= 4 && x.size(1) > 4;
  return has_channels_last ? contiguous(permute(x, {0, 3, 1, 2})) : x;
}

/// Reads an array only when it is asked for, so that the others may hold anything, such as text.
struct Archive {
  explicit Archive(fs::path path) : file(std::move(path)) {
    const bool reads_all = fs::is_fifo(file) || lowercase(file.extension().string()) != ".npz";
    at_hand = load(file, [&](const std::string& name) {
      names.push_back(name);
      return reads_all;
    });
    std::ranges::sort(names);
  }

  /// The first array that has one of the names, in any letter case.
  [[nodiscard]] Tensor named(const std::vector<std::string>& wanted) const {
    for (const std::string& each : wanted) {
      for (const std::string& name : names) {
        if (lowercase(name) != lowercase(each)) continue;
        if (at_hand.contains(name)) return at_hand.at(name);
        return load(file, [&](const std::string& other) { return other == name; }).at(name);
      }
    }
    return {};
  }

  fs::path file;
  std::vector<std::string> names;
  StateDict at_hand;
};

Arrays read_archive(const fs::path& file, const std::string& target) {
  const Archive archive(file);
  const auto samples = [&](const std::string& part) {
    return archive.named({"x_" + part, part + "_x", part + "_images"});
  };
  const auto labels = [&](const std::string& part) {
    return archive.named({"y_" + part, part + "_y", part + "_labels"});
  };
  Arrays raw{{samples("train"), {}}, {samples("test"), labels("test")}};
  const bool has_parts = raw.train.x.defined();
  if (!has_parts)
    raw.train.x = archive.named({"x", "features", "images", "data", "inputs", "arr_0"});
  raw.train.y = !target.empty() ? archive.named({target})
                : has_parts     ? labels("train")
                                : archive.named({"y", "labels", "targets", "target", "arr_1"});
  if (!has_parts && !raw.train.x.defined()) raw = {raw.test};
  if (!raw.train.x.defined() || !raw.train.y.defined() ||
      raw.test.x.defined() != raw.test.y.defined()) {
    std::string names;
    for (const std::string& name : archive.names) names += text(" ", name);
    fail(file, " needs arrays x and ", target.empty() ? "y" : target,
         ", or x_train, y_train, x_test and y_test; it has", names);
  }
  return raw;
}

/// Images go with the labels of the same name. "t10k" or "test" in it marks the test part.
Arrays read_idx_folder(const fs::path& folder) {
  std::set<std::string> stems;
  for (const fs::path& file : fs::directory_iterator(folder))
    stems.insert((file.extension() == ".gz" ? file.stem() : file.filename()).string());
  const auto read = [&](const std::string& stem) {
    return data::read_idx(folder / (fs::exists(folder / stem) ? stem : stem + ".gz"));
  };
  Arrays raw;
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
Arrays generate() {
  manual_seed(0);
  const Tensor patterns = reshape(expand(rand({10, 7, 1, 7, 1}), {10, 7, 4, 7, 4}), {10, 28, 28});
  const auto part = [&](int64_t rows) {
    const Tensor labels = randint(0, 10, {rows});
    return Batch{clamp(96 + 64 * patterns[labels] + 80 * randn({rows, 28, 28}), 0, 255).to(u8),
                 labels};
  };
  return {part(10'000), part(2'000)};
}

Arrays read_arrays(std::string& data, const std::string& target) {
  if (data == "fashion-mnist") {
    const char* chosen = std::getenv("REEL_FASHION_MNIST");
    const fs::path folder = chosen ? chosen : "/usr/share/datasets/fashion-mnist";
    if (fs::is_directory(folder)) return read_idx_folder(folder);
    std::cout << "Fashion-MNIST is not in " << folder.string()
              << ", so this run uses a built-in generated set.\n";
    data = "generated";
  }
  if (data == "generated") return generate();
  if (!fs::exists(data)) fail("there is no file or folder ", data);
  return fs::is_directory(data) ? read_idx_folder(data) : read_archive(data, target);
}

std::string class_name(int64_t label) { return text(label); }

std::string class_name(double label) {
  return label == std::round(label) && std::abs(label) < 1e15 ? text(std::llround(label))
                                                              : Json(label).dump();
}

template <class Label>
std::vector<std::string> names_of(const Tensor& labels) {
  std::vector<std::string> names;
  for (const Label label : labels.to_vector<Label>()) names.push_back(class_name(label));
  return names;
}

/// As doubles, long ids would run together.
std::vector<std::string> names_of(const Tensor& labels) {
  return is_floating(labels.dtype()) ? names_of<double>(labels) : names_of<int64_t>(labels);
}

}  // namespace

bool is_table(const fs::path& data) {
  if (data == "fashion-mnist" || data == "generated" || fs::is_directory(data)) return false;
  const std::string name = lowercase(data.filename().string());
  if (std::regex_search(name, std::regex(R"(\.[ct]sv\.gz$)")))
    fail(data, " is compressed; unpack it first");
  return std::regex_search(name, std::regex(R"(\.(csv|tsv|tab|txt)$)")) ||
         !std::regex_search(name, std::regex(R"(\.(npz|npy|safetensors|idx|gz)$|ubyte$|idx[1-9])"));
}

Arrays load_arrays(std::string& data, const std::string& target) {
  Arrays raw = read_arrays(data, target);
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
        fail(data, " holds a NaN or an infinity");
    }
  }
  return raw;
}

Tensor load_samples(const fs::path& file) {
  const std::string extension = lowercase(file.extension().string());
  if (extension == ".npy") return as_samples(load_npy(file));
  if (extension != ".npz" && extension != ".safetensors") return as_samples(data::read_idx(file));
  const Archive archive(file);
  const Tensor x =
      archive.names.size() == 1
          ? archive.named(archive.names)
          : archive.named({"x", "x_test", "features", "images", "data", "inputs", "arr_0"});
  if (!x.defined()) fail(file, " needs one array, or one named x");
  return as_samples(x);
}

std::vector<std::string> class_names_in(const Arrays& arrays) {
  Tensors parts;
  for (const Batch* part : {&arrays.train, &arrays.test}) {
    if (part->y.defined())
      parts.push_back(flatten(part->y).to(is_floating(part->y.dtype()) ? f64 : i64));
  }
  std::vector<std::string> names = names_of(sort(cat(parts)).values);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

Tensor classes_of(const Tensor& labels, const std::vector<std::string>& names) {
  if (labels.numel() != labels.size(0))
    fail("classes need one label a sample, got shape ", labels.shape());
  std::map<std::string, int64_t> places;
  for (const std::string& name : names) places.emplace(name, std::ssize(places));
  std::vector<int64_t> classes;
  for (const std::string& name : names_of(labels))
    classes.push_back(places.contains(name) ? places.at(name) : -1);
  return tensor(classes);
}

}  // namespace train
