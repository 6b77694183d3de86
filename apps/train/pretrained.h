// A model from an ONNX file, fitted to the data of a run.
#pragma once

#include <reel/onnx.h>

#include "dataset.h"

namespace train {

/// The keys of what `export` writes into a file's metadata.
inline constexpr const char* table_key = "reel-train.table";
inline constexpr const char* classes_key = "reel-train.classes";
inline constexpr const char* columns_key = "reel-train.columns";

/// The model as a file that needs no other, for the checkpoint to keep.
reel::Tensor onnx_bytes_of(const fs::path& file);
/// What a file from `export` says of its columns and classes.
Settled settled_by(const reel::Tensor& bytes);

/// Takes samples as a run has them, and gives one logit for each class, or the targets.
class Pretrained : public reel::nn::Module {
 public:
  Pretrained(const reel::Tensor& bytes, const Encoding& encoding);
  reel::Tensor operator()(const reel::Tensor& x) const;

  reel::onnx::Model graph;

 private:
  [[nodiscard]] reel::StateDict outputs_for(reel::Tensor x) const;
  [[nodiscard]] reel::Tensor features_of(const reel::Tensor& x) const;
  void add_head(int64_t width, const Encoding& encoding);

  std::string output_;
  bool gives_probabilities_ = false;
  std::optional<reel::nn::Linear> head_;  // where the graph has another number of outputs
};

/// The data's encoding under `recipe.scaling`. For "auto", it sets that to "standard" or, for an
/// ONNX model, to the one under which the model's loss is lowest.
Encoding scaled_encoding(Dataset& set, Recipe& recipe, const reel::Tensor& onnx);

}  // namespace train
