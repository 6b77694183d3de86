#include "run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "curves.h"
#include "json.h"

namespace train {
namespace {

using namespace reel;

constexpr const char* checkpoint_name = "checkpoint.safetensors";
constexpr const char* format_name = "reel-train";
constexpr const char* format_version = "1";

/// The last of runs/1, runs/2 and so on, or the next.
fs::path numbered_folder(bool last) {
  int number = 1;
  while (fs::exists(text("runs/", number))) ++number;
  return text("runs/", last && number > 1 ? number - 1 : number);
}

}  // namespace

Checkpoint Checkpoint::read(const fs::path& path) {
  const fs::path file = fs::is_directory(path) ? path / checkpoint_name : path;
  if (fs::is_fifo(file))
    fail(file, " is a pipe, and a checkpoint is read twice; copy it to a file");
  Metadata texts = load_metadata(file);
  if (texts["format"] != format_name) fail(file, " is not a checkpoint of reel-train");
  if (texts["version"] != format_version) {
    fail(file, " has format version ", texts["version"], ", and this reel-train reads ",
         format_version);
  }
  const StateDict tensors = load(file);
  try {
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
  return {field("recipe"),
          ordered("layers"),
          {field("feature_names"), field("class_names"), field("sample_shape"),
           without_prefix("scaling.", tensors)},
          field("position"),
          ordered("history"),
          texts.at("fingerprint"),
          without_prefix("model.", tensors),
          without_prefix("optimizer.", tensors),
          without_prefix("schedule.", tensors),
          tensors.at("generator")};
}

Checkpoint::Contents Checkpoint::contents() const {
  StateDict tensors = with_prefix("model.", model);
  tensors.merge(with_prefix("optimizer.", optimizer));
  tensors.merge(with_prefix("schedule.", schedule));
  tensors.merge(with_prefix("scaling.", encoding.scaling));
  tensors.emplace("generator", generator);
  const auto dump = [](const nlohmann::json& value) {
    try {
      return value.dump();
    } catch (const nlohmann::json::type_error&) {
      fail("a column's name, a class or a path is not UTF-8; save the table as CSV in UTF-8");
    }
  };
  return {tensors,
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
}

RunFolder::RunFolder(const Settings& settings)
    : path_(settings.out.empty() ? numbered_folder(settings.resume) : settings.out) {
  const bool has_run = has_checkpoint() || fs::exists(path_ / "metrics.jsonl");
  if (has_run && !settings.resume && !settings.overwrite) {
    fail(path_, " holds a run already; pass --resume, --overwrite or another --out");
  }
  fs::create_directories(path_);
  lock_ = open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    fail("another run is using ", path_);
  for (const fs::path& file : fs::directory_iterator(path_)) {  // what a kill left half written
    if (file.filename().string().starts_with(".reel-") && file.extension() == ".tmp")
      fs::remove(file);
  }
}

RunFolder::~RunFolder() { close(lock_); }

bool RunFolder::has_checkpoint() const { return fs::exists(path_ / checkpoint_name); }

void RunFolder::write(const Checkpoint& checkpoint) const {
  const auto [tensors, texts] = checkpoint.contents();
  save(path_ / checkpoint_name, tensors, texts);
  std::string lines;
  for (const Json& line : checkpoint.history) lines += line.dump() + "\n";
  save_bytes(path_ / "metrics.jsonl", lines);
  save_bytes(path_ / "curves.svg", curves_svg(checkpoint.history));
}

}  // namespace train
