// How well a model does, beside a predictor that always says the same.
#pragma once

#include "encoding.h"

namespace train {

class Scores {
 public:
  /// From logits or values in the target's units, on the CPU. A class of -1 is one that the model
  /// lacks.
  Scores(const Encoding& encoding, const reel::Tensor& outputs, const reel::Tensor& targets);

  /// A small table, and a verdict if the model is no better.
  [[nodiscard]] std::string beside_constant(const std::string& title) const;
  /// Empty for a regression.
  [[nodiscard]] std::string confusion_matrix() const;

 private:
  struct Row {
    std::string name, model, constant;
  };

  void score_classes(const reel::Tensor& logits, const reel::Tensor& targets);
  void score_amounts(const reel::Tensor& outputs, const reel::Tensor& targets);

  const Encoding& encoding_;
  int64_t count_;
  std::vector<Row> rows_;
  std::string verdict_;
  std::vector<int64_t> truths_, guesses_;
};

}  // namespace train
