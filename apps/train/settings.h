// What the command line says about a run.
#pragma once

#include <reel/reel.h>

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "team.h"

namespace train {

/// Text from a file as a terminal may get it: with its control characters spelled out, as in an
/// error.
inline std::string plain(const std::string& words) { return reel::Error(words).what(); }

using Json = nlohmann::ordered_json;
namespace fs = std::filesystem;

/// All that decides a run's result. It is stored in the checkpoint. "auto", 0 and a negative
/// weight decay ask for a default that suits the data.
struct Recipe {
  std::string data = "fashion-mnist", target, task = "auto";
  std::vector<std::string> ignore;
  double test_fraction = -1;  // by the size of the data
  std::string model = "auto", dtype = "f32", optimizer = "auto", schedule = "auto";
  double lr = 0, weight_decay = -1;
  int64_t epochs = 0, batch_size = 0;
  uint64_t seed = 0;
  // Format version 1 has none of the rest.
  std::vector<std::string> categorical, numeric, log;
  int64_t min_count = 3, patience = 0;
  double val_fraction = 0;
  std::string class_weight = "none", scaling = "auto";
  // Format version 2 has none of the rest.
  std::string encoding = "UTF-8";
  std::vector<std::string> missing, not_missing;
  bool no_header = false, all_rows = false, exact_classes = false;
  std::vector<int64_t> image_size;
};

/// Whether a recipe has a field of that name.
bool is_recipe_field(const std::string& name);

struct Settings {
  Recipe recipe;
  std::vector<std::string> given;  // the fields of the recipe that the command line named
  fs::path out, checkpoint;
  std::string device = "cpu";
  // How a table is written.
  char decimal_mark = 0;
  std::string date_order;
  int64_t header_line = 0;
  int first_year = 0;
  int local_rank = 0;                   // the ranks of one machine take its GPUs in turn
  std::vector<std::string> files;       // that predict reads
  std::vector<std::string> keys;        // the columns that predict copies
  std::optional<fs::path> tensorboard;  // empty for the run's folder
  double checkpoint_seconds = 60;
  bool resume = false, overwrite = false, gradcheck = false, distributed = false;

  [[nodiscard]] reel::Device where() const {
    return device == "cpu" ? reel::cpu : reel::gpu(local_rank % std::max(reel::gpu_count(), 1));
  }
};

std::string text(const auto&... parts) {
  std::ostringstream out;
  out.precision(4);
  (out << ... << parts);
  return out.str();
}

[[noreturn]] void fail(const auto&... parts) { throw reel::Error(text(parts...)); }

inline std::string lowercase(std::string name) {
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return name;
}

inline bool is_onnx(const fs::path& model) {
  return lowercase(model.extension().string()) == ".onnx";
}

/// The commands. Each returns the exit status.
int run_training(Settings settings, const Team& team);
int run_prediction(const Settings& settings);
int run_evaluation(const Settings& settings);
int run_export(const Settings& settings);

}  // namespace train
