#include "run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "curves.h"
#include "json.h"
#include "model.h"
#include "pretrained.h"

namespace train {
namespace {

using namespace reel;

constexpr const char* checkpoint_name = "checkpoint.safetensors";
constexpr const char* format_name = "reel-train";
constexpr const char* format_version = "3";

/// Of runs/1, runs/2 and so on, the last with a checkpoint, or else a new one after the last.
fs::path numbered_folder(bool resumes, std::vector<fs::path>& made) {
  int64_t last = 0, last_run = 0;
  std::error_code ignored;
  for (const fs::path& each : fs::directory_iterator("runs", ignored)) {
    const std::string name = each.filename().string();
    if (name.size() > 15 || name[0] == '0' ||
        name.find_first_not_of("0123456789") != std::string::npos)
      continue;
    const int64_t number = std::stoll(name);
    last = std::max(last, number);
    if (fs::exists(each / checkpoint_name)) last_run = std::max(last_run, number);
  }
  if (resumes && last_run > 0) return text("runs/", last_run);
  // Runs that start together see the same last one. Only one of them can make each folder.
  for (bool has_made_parent = false;;) {
    has_made_parent = fs::create_directory("runs") || has_made_parent;
    fs::path folder = text("runs/", ++last);
    if (mkdir(folder.c_str(), 0777) == 0) {
      made.push_back(folder);
      if (has_made_parent) made.emplace_back("runs");
      return folder;
    }
    if (errno != EEXIST && errno != ENOENT)
      fail("cannot make ", folder, ": ", std::strerror(errno));
  }
}

}  // namespace

Checkpoint Checkpoint::read(const fs::path& path) {
  const fs::path file = fs::is_directory(path) ? path / checkpoint_name : path;
  if (fs::is_fifo(file))
    fail(file, " is a pipe, and a checkpoint is read twice; copy it to a file");
  Metadata texts = load_metadata(file);
  if (texts["format"] != format_name) fail(file, " is not a checkpoint of reel-train");
  if (texts["version"] != "1" && texts["version"] != "2" && texts["version"] != format_version) {
    fail(file, " has format version ", texts["version"], ", and this reel-train reads up to ",
         format_version);
  }
  const StateDict tensors = load(file);
  try {
    if (texts["version"] == "1" && texts["feature_names"] != "[]")
      texts["table"] = data::load_encoder(file).to_json();
    return from({tensors, texts});
  } catch (const std::exception& error) {
    fail(file, " is damaged: ", error.what());
  }
}

Checkpoint Checkpoint::from(const Contents& contents) {
  const StateDict& tensors = contents.tensors;
  const Metadata& texts = contents.texts;
  const auto ordered = [&](const char* name) { return parse_json(name, texts.at(name)); };
  const auto field = [&](const char* name) { return nlohmann::json(ordered(name)); };
  // Member by member: GCC 12 destroys a nested aggregate twice if a later initializer throws.
  Checkpoint saved;
  saved.recipe = field("recipe");
  // A run that has no such option was trained on every line.
  if (!field("recipe").contains("all_rows")) saved.recipe.all_rows = true;
  saved.layers = ordered("layers");
  field("feature_names").get_to(saved.encoding.feature_names);
  field("class_names").get_to(saved.encoding.class_names);
  field("sample_shape").get_to(saved.encoding.sample_shape);
  saved.encoding.scaling = without_prefix("scaling.", tensors);
  saved.position = field("position");
  saved.history = ordered("history");
  saved.fingerprint = texts.at("fingerprint");
  saved.model = without_prefix("model.", tensors);
  saved.optimizer = without_prefix("optimizer.", tensors);
  saved.schedule = without_prefix("schedule.", tensors);
  saved.generator = tensors.at("generator");
  if (texts.contains("table"))
    saved.encoding.table = data::TableEncoder::from_json(texts.at("table"));
  saved.encoding.passes_values = saved.recipe.scaling == "none" || saved.recipe.scaling == "unit";
  if (tensors.contains("constant")) saved.encoding.constant = tensors.at("constant");
  if (tensors.contains("onnx")) saved.onnx = tensors.at("onnx");
  saved.encoding.keeps_f64 = texts.contains("keeps_f64");
  if (StateDict last = without_prefix("last.", tensors); !last.empty())
    saved.best = std::exchange(saved.model, std::move(last));
  return saved;
}

Checkpoint::Contents Checkpoint::contents() const {
  StateDict tensors = with_prefix("model.", best.empty() ? model : best);
  if (!best.empty()) tensors.merge(with_prefix("last.", model));
  if (encoding.constant.defined()) tensors.emplace("constant", encoding.constant);
  if (onnx.defined()) tensors.emplace("onnx", onnx);
  tensors.merge(with_prefix("optimizer.", optimizer));
  tensors.merge(with_prefix("schedule.", schedule));
  tensors.merge(with_prefix("scaling.", encoding.scaling));
  tensors.emplace("generator", generator);
  const auto dump = [](const nlohmann::json& value) {
    try {
      return value.dump();
    } catch (const nlohmann::json::type_error&) {
      fail("a column's name, a class or a path is not UTF-8");
    }
  };
  Contents all{tensors,
               {{"format", format_name},
                {"version", format_version},
                {"recipe", dump(recipe)},
                {"layers", layers.dump()},
                {"feature_names", dump(encoding.feature_names)},
                {"class_names", dump(encoding.class_names)},
                {"sample_shape", dump(encoding.sample_shape)},
                {"position", dump(position)},
                {"history", history.dump()},
                {"fingerprint", fingerprint}}};
  if (encoding.table) all.texts["table"] = encoding.table->to_json();
  if (encoding.keeps_f64) all.texts["keeps_f64"] = "true";
  return all;
}

nn::Sequential Checkpoint::network(Device device) const {
  nn::Sequential net =
      onnx.defined() ? nn::Sequential(Pretrained(onnx, encoding)) : build_model(layers, encoding);
  net.to(recipe.dtype == "f64" ? f64 : f32);
  net.to(device);
  net.train();
  return net;
}

nn::Sequential Checkpoint::trained_network(Device device) const {
  nn::Sequential net = network(device);
  net.load_state_dict(best.empty() ? model : best);
  net.eval();
  return net;
}

RunFolder::RunFolder(const Settings& settings) {
  path_ = settings.out.empty() ? numbered_folder(settings.resume, made_) : settings.out;
  if (has_checkpoint() && !settings.resume && !settings.overwrite)
    fail(path_, " holds a run already; pass --resume, --overwrite or another --out");
  for (const char* name : {"metrics.jsonl", "curves.svg"}) {
    if (!has_checkpoint() && fs::exists(path_ / name) && !settings.overwrite)
      fail(path_, " holds ", name,
           " and no checkpoint to resume from; pass --overwrite or another --out");
  }
  for (fs::path each = path_; !each.empty() && !fs::exists(each); each = each.parent_path())
    made_.push_back(each);
  fs::create_directories(path_);
  lock_ = open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    fail("another run is using ", path_);
  for (const fs::path& file : fs::directory_iterator(path_)) {  // what a kill left half written
    if (file.filename().string().starts_with(".reel-") && file.extension() == ".tmp")
      fs::remove(file);
  }
}

RunFolder::~RunFolder() {
  for (const fs::path& each : made_) rmdir(each.c_str());
  close(lock_);
}

bool RunFolder::has_checkpoint() const { return fs::exists(path_ / checkpoint_name); }

void RunFolder::write(const Checkpoint& checkpoint) const {
  const auto [tensors, texts] = checkpoint.contents();
  save(path_ / checkpoint_name, tensors, texts);
  std::string lines;
  for (const Json& line : checkpoint.history) lines += line.dump() + "\n";
  save_bytes(path_ / "metrics.jsonl", lines);
  save_bytes(path_ / "curves.svg", curves_svg(checkpoint.history));
}

// Writing to a pipe, a device or the standard output replaces nothing.
void require_free(const Settings& settings) {
  std::error_code ignored;
  const fs::path& out = settings.out;
  if (!settings.overwrite && fs::is_regular_file(out) &&
      !fs::equivalent(out, "/dev/stdout", ignored) && !fs::equivalent(out, "/dev/stderr", ignored))
    fail(out, " exists; pass --overwrite or another --out");
}

}  // namespace train
