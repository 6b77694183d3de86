// What the command line says about a run.
#pragma once

#include <reel/reel.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "team.h"

namespace train {

using Json = nlohmann::ordered_json;
namespace fs = std::filesystem;

/// All that decides a run's result. It is stored in the checkpoint. "auto" and 0 ask for a default
/// that suits the data.
struct Recipe {
  std::string data = "fashion-mnist", target, task = "auto";
  std::vector<std::string> ignore;
  double test_fraction = 0.2;
  std::string model = "mlp", dtype = "f32", optimizer = "adam", schedule = "none";
  double lr = 0, weight_decay = 0;
  int64_t epochs = 0, batch_size = 0;
  uint64_t seed = 0;
  // Format version 1 has none of the rest.
  std::vector<std::string> categorical, numeric, log;
  int64_t min_count = 3, patience = 0;
  double val_fraction = 0;
  std::string class_weight = "none", scaling = "auto";
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Recipe, data, target, task, ignore, test_fraction,
                                                model, dtype, optimizer, schedule, lr, weight_decay,
                                                epochs, batch_size, seed, categorical, numeric, log,
                                                min_count, patience, val_fraction, class_weight,
                                                scaling)

struct Settings {
  Recipe recipe;
  std::vector<std::string> given;  // the fields of the recipe that the command line named
  fs::path out, checkpoint;
  std::string device = "cpu";
  // How a table is written.
  char decimal_mark = 0;
  std::string date_order;
  int64_t header_line = 0;
  std::vector<std::string> keys;        // the columns that predict copies
  std::optional<fs::path> tensorboard;  // empty for the run's folder
  double checkpoint_seconds = 60;
  bool resume = false, overwrite = false, gradcheck = false, distributed = false;

  [[nodiscard]] reel::Device where() const { return device == "cpu" ? reel::cpu : reel::gpu(); }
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
