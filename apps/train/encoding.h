// How raw data becomes what the network sees. It is stored with the model.
#pragma once

#include <optional>

#include "settings.h"

namespace train {

struct Encoding {
  std::vector<std::string> feature_names;  // none for arrays
  std::vector<std::string> class_names;    // none for regression
  std::vector<int64_t> sample_shape;
  reel::StateDict scaling;  // input_shift, input_scale and, for regression, the same of the target
  std::optional<reel::data::TableEncoder> table = {};  // whose values are the raw data
  bool passes_values =
      false;  // a table's values go to the network without the encoder's second step
  bool keeps_f64 =
      false;  // the network is an ONNX model that rounds them only once it has scaled them
  reel::Tensor constant = {};  // the training part's shares of the classes, or its mean target

  [[nodiscard]] bool has_classes() const { return !class_names.empty(); }
  [[nodiscard]] int64_t outputs() const;
  /// Of one sample, as the network sees it.
  [[nodiscard]] reel::Shape input_shape() const;
  [[nodiscard]] reel::Tensor inputs(const reel::Tensor& raw, reel::DType dtype) const;
  /// The same for many rows, with little memory beside the result.
  [[nodiscard]] reel::Tensor inputs_in_pieces(const reel::Tensor& raw, reel::DType dtype) const;
  /// Whether the inputs of so many rows of a table may be kept. Categories can make a table many
  /// times wider.
  [[nodiscard]] bool inputs_fit_in_memory(int64_t rows) const;
  [[nodiscard]] reel::Tensor targets(const reel::Tensor& raw, reel::DType dtype) const;
  /// A regression's outputs in the target's own units. Logits stay as they are.
  [[nodiscard]] reel::Tensor decoded(const reel::Tensor& outputs) const;
  /// The decoded outputs of a network in eval mode, on the CPU.
  [[nodiscard]] reel::Tensor applied(const reel::nn::Sequential& net,
                                     const reel::Tensor& raw) const;
  void require_samples(const reel::Tensor& raw, const fs::path& file) const;
};

}  // namespace train
