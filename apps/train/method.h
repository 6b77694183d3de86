// An optimizer with its schedule, as the recipe names them.
#pragma once

#include <memory>
#include <optional>

#include "encoding.h"

namespace train {

inline bool searches_its_step(const Recipe& recipe) {
  return recipe.optimizer == "sls" || recipe.optimizer == "adam-sls" || recipe.optimizer == "lbfgs";
}

class Method {
 public:
  using Loss = std::function<reel::Tensor(const reel::Tensor& x, const reel::Tensor& y)>;

  Method(const Recipe& recipe, const std::vector<reel::Variable>& parameters, int64_t batches,
         const Loss& loss, const Team& team);

  /// Learns from this process's shard of a batch, and returns the whole batch's loss.
  double step(const reel::data::Batch& batch);
  void end_epoch(double loss);
  /// Of an optimizer that has one.
  [[nodiscard]] std::optional<double> lr() const;

  [[nodiscard]] reel::StateDict optimizer_state() const { return optimizer_->state_dict(); }
  [[nodiscard]] reel::StateDict schedule_state() const;
  void load(const reel::StateDict& optimizer, const reel::StateDict& schedule);
  /// The same after so many steps, for a recipe whose rate is now `factor` times what it was.
  void load_at_other_rate(const reel::StateDict& optimizer, const reel::StateDict& schedule,
                          double factor, int64_t steps);

 private:
  void add_schedule(const std::string& name, reel::optim::GradientOptimizer& optimizer,
                    int64_t steps);

  std::unique_ptr<reel::optim::Optimizer> optimizer_;
  std::optional<reel::optim::Schedule> schedule_;
  std::optional<reel::optim::ReduceLROnPlateau> plateau_;
  Loss step_;
};

/// The weights that make each class count as much as any other, and a row 1 on average. They are
/// undefined unless the recipe asks for them.
reel::Tensor class_weights_of(const Recipe& recipe, const Encoding& encoding);

/// The loss of a network's outputs on encoded targets.
class Criterion {
 public:
  /// `weight` is one of the network's, which gives the dtype and the device.
  Criterion(const Recipe& recipe, const Encoding& encoding, const reel::Tensor& weight);
  [[nodiscard]] reel::Tensor operator()(const reel::Tensor& outputs,
                                        const reel::Tensor& targets) const;

 private:
  bool has_classes_;
  reel::Tensor class_weights_;
};

}  // namespace train
