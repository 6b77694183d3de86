// The files of a run. Each is replaced whole, and the checkpoint is the only one ever read back.
#pragma once

#include "dataset.h"
#include "json.h"

namespace train {

/// How far a run has come.
struct Position {
  int64_t epoch = 0, batch = 0;  // done, and done within the next epoch
  double loss_sum = 0;           // of those batches, times their rows
  int64_t rows = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Position, epoch, batch, loss_sum, rows)

/// All that is needed to go on, or to predict. docs/reel-train.md describes the file.
struct Checkpoint {
  Recipe recipe;
  Json layers = Json::array();
  Encoding encoding;
  Position position;
  Json history = Json::array();  // the lines of metrics.jsonl
  std::string fingerprint;       // of the data
  reel::StateDict model, optimizer, schedule;
  reel::Tensor generator;
  reel::StateDict best = {};  // the model at its lowest validation loss, if there is one
  reel::Tensor onnx = {};     // the bytes of the file that the model came from, in place of layers

  /// The network of the layers or the file, with weights that are yet to be loaded.
  [[nodiscard]] reel::nn::Sequential network(reel::Device device) const;
  /// The same in eval mode, with the best weights.
  [[nodiscard]] reel::nn::Sequential trained_network(reel::Device device) const;

  /// From the file, or from a run's folder.
  static Checkpoint read(const fs::path& path);

  /// What the file holds.
  struct Contents {
    reel::StateDict tensors;
    reel::Metadata texts;
  };
  static Checkpoint from(const Contents& contents);
  [[nodiscard]] Contents contents() const;
};

/// Holds the folder against other runs while it lives. One that it has made goes again if it is
/// empty.
class RunFolder {
 public:
  explicit RunFolder(const Settings& settings);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder();

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] bool has_checkpoint() const;
  /// The checkpoint first, so that the metrics never run ahead of it.
  void write(const Checkpoint& checkpoint) const;

 private:
  fs::path path_;
  std::vector<fs::path> made_;  // the innermost first
  int lock_ = -1;
};

/// Throws if a command's output would replace a file unasked.
void require_free(const Settings& settings);

}  // namespace train
