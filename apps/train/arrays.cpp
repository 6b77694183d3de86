#include "arrays.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <regex>
#include <set>

#include "json.h"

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

Arrays read_archive(const fs::path& file, const ArrayOptions& options) {
  const std::string& target = options.target;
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
  if (!target.empty() && raw.test.x.defined() && has_parts) {
    const std::string twin = std::regex_replace(lowercase(target), std::regex("train"), "test");
    const Tensor own = twin != lowercase(target)
                           ? archive.named({twin})
                           : archive.named({target + "_test", "test_" + target});
    // A stored run goes on with the test part that it has had.
    if (!options.is_resumed && !own.defined() && raw.train.y.defined())
      fail(file, " has a test part, and no \"", target, "_test\" to score it against");
    if (own.defined()) raw.test.y = own;
  }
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
  return raw;
}

/// Its subfolders are the classes, or else the parts "train" and "test", which hold those.
Arrays read_image_set(const fs::path& folder, data::ImageOptions options) {
  constexpr int64_t longest_side = 128;
  options.longest_side = longest_side;
  const auto part = [&](std::initializer_list<const char*> names) {
    for (const char* name : names) {
      for (const fs::path& each : fs::directory_iterator(folder)) {
        if (lowercase(each.filename().string()) == name && fs::is_directory(each)) return each;
      }
    }
    return fs::path();
  };
  const fs::path training = part({"train", "training"}),
                 testing = part({"test", "testing", "val", "valid", "validation"});
  const bool has_parts = !training.empty() && !testing.empty();
  if (!has_parts && data::image_files(folder).empty())
    fail(folder,
         " holds no folders of PNG or JPEG images, and no IDX files named like "
         "train-images-idx3-ubyte and train-labels-idx1-ubyte");
  const data::ImageFolder first = data::read_image_folder(has_parts ? training : folder, options);
  Arrays raw{{first.images, first.labels}, {}, first.class_names};
  if (!has_parts) return raw;
  const data::ImageFolder second = data::read_image_folder(
      testing,
      image_options_for({first.images.size(1), first.images.size(2), first.images.size(3)}));
  std::vector<int64_t> places;
  for (const std::string& name : second.class_names) {
    places.push_back(std::ranges::find(raw.names, name) - raw.names.begin());
    if (places.back() == std::ssize(raw.names)) raw.names.push_back(name);
  }
  raw.test = {second.images, tensor(places)[second.labels]};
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

Arrays read_fashion_mnist() {
  const char* chosen = std::getenv("REEL_FASHION_MNIST");
  const fs::path folder = chosen ? chosen : "/usr/share/datasets/fashion-mnist";
  Arrays raw = fs::is_directory(folder) ? read_idx_folder(folder) : Arrays();
  if (!raw.train.x.defined()) {
    fail("Fashion-MNIST is not in ", folder.string(),
         "; install Debian's package dataset-fashion-mnist, set REEL_FASHION_MNIST to a folder "
         "with its IDX files, or pass --data");
  }
  return raw;
}

Arrays read_arrays(const std::string& data, const ArrayOptions& options) {
  if (data == "fashion-mnist") return read_fashion_mnist();
  if (data == "generated") return generate();
  if (!fs::exists(data)) fail("there is no file or folder ", data);
  if (is_image(data))
    fail(data, " is one image; pass a folder that has a folder of images for each class");
  if (!fs::is_directory(data)) return read_archive(data, options);
  Arrays raw = read_idx_folder(data);
  return raw.train.x.defined() ? raw : read_image_set(data, options.images);
}

/// A model that has learned Fashion-MNIST by numbers keeps those, and one that has its names takes
/// them for any numbers.
void name_fashion_classes(Arrays& raw, const std::string& data,
                          const std::vector<std::string>& known) {
  const std::vector<std::string> names{"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
                                       "Sandal",      "Shirt",   "Sneaker",  "Bag",   "Ankle boot"};
  const auto is_name = [&](const std::string& name) { return std::ranges::count(names, name) > 0; };
  if (raw.names.empty() &&
      (known.empty() ? data == "fashion-mnist" : std::ranges::all_of(known, is_name)))
    raw.names = names;
}

std::string class_name(int64_t label) { return text(label); }

std::string class_name(double label) {
  return label == std::round(label) && std::abs(label) < 1e15 ? text(std::llround(label))
                                                              : Json(label).dump();
}

template <class Label>
std::vector<std::string> spelled(const Tensor& labels, const std::vector<std::string>& names) {
  std::vector<std::string> all;
  for (const Label label : labels.to_vector<Label>()) {
    const bool has_name = label >= 0 && label < static_cast<Label>(names.size()) &&
                          static_cast<Label>(static_cast<size_t>(label)) == label;
    all.push_back(has_name ? names[static_cast<size_t>(label)] : class_name(label));
  }
  return all;
}

}  // namespace

// As doubles, long ids would run together.
std::vector<std::string> Arrays::names_of(const Tensor& labels) const {
  return is_floating(labels.dtype()) ? spelled<double>(labels, names)
                                     : spelled<int64_t>(labels, names);
}

bool is_image(const fs::path& file) {
  const std::string extension = lowercase(file.extension().string());
  return extension == ".png" || extension == ".jpg" || extension == ".jpeg" || extension == ".jfif";
}

data::ImageOptions image_options_for(const std::vector<int64_t>& sample_shape) {
  const Shape shape = sample_shape;
  if (shape.size() != 3 || (shape[0] != 1 && shape[0] != 3))
    fail("the model takes samples of shape ", shape, ", which are no images");
  return {static_cast<int>(shape[0]), {shape[1], shape[2]}};
}

bool is_table(const fs::path& data) {
  if (data == "fashion-mnist" || data == "generated" || fs::is_directory(data) || is_image(data))
    return false;
  const std::string name = lowercase(data.filename().string());
  if (std::regex_search(name, std::regex(R"(\.[ct]sv\.gz$)")))
    fail(data, " is compressed; unpack it first");
  return std::regex_search(name, std::regex(R"(\.(csv|tsv|tab|txt)$)")) ||
         !std::regex_search(name, std::regex(R"(\.(npz|npy|safetensors|idx|gz)$|ubyte$|idx[1-9])"));
}

Arrays load_arrays(const std::string& data, const ArrayOptions& options) {
  Arrays raw = read_arrays(data, options);
  name_fashion_classes(raw, data, options.class_names);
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
  std::vector<std::string> names = arrays.names_of(sort(cat(parts)).values);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

Tensor Arrays::classes_of(const Tensor& labels, const std::vector<std::string>& classes) const {
  if (labels.numel() != labels.size(0))
    fail("classes need one label a sample, got shape ", labels.shape());
  std::map<std::string, int64_t> places;
  for (const std::string& name : classes) places.emplace(name, std::ssize(places));
  std::vector<int64_t> found;
  for (const std::string& name : names_of(labels))
    found.push_back(places.contains(name) ? places.at(name) : -1);
  return tensor(found);
}

}  // namespace train
