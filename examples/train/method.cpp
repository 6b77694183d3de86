#include "method.h"

#include <cmath>

namespace train {

using namespace reel;
using namespace reel::optim;

Method::Method(const Recipe& recipe, const std::vector<Variable>& parameters, int64_t batches) {
  const double lr = recipe.lr, decay = recipe.weight_decay;
  if (searches_its_step(recipe)) {
    if (lr != 0 || recipe.schedule != "none")
      fail(recipe.optimizer, " finds its own steps, and takes no --lr or --schedule");
    penalty_ = decay / 2;
  }
  if (recipe.optimizer == "lbfgs") optimizer_ = std::make_unique<Descent>(parameters);
  if (recipe.optimizer == "sls")
    optimizer_ = std::make_unique<SLS>(parameters, SLSOptions{static_cast<int>(batches)});
  if (recipe.optimizer == "adam")
    optimizer_ = std::make_unique<Adam>(parameters, AdamOptions{.lr = lr, .weight_decay = decay});
  if (recipe.optimizer == "adamw")
    optimizer_ = std::make_unique<AdamW>(parameters, AdamWOptions{.lr = lr, .weight_decay = decay});
  if (recipe.optimizer == "sgd")
    optimizer_ = std::make_unique<SGD>(
        parameters, SGDOptions{.lr = lr, .momentum = 0.9, .weight_decay = decay});
  if (!optimizer_) fail("unknown optimizer ", recipe.optimizer);
  if (auto* rated = dynamic_cast<GradientOptimizer*>(optimizer_.get())) {
    std::vector<Variable> biases = parameters;
    std::erase_if(biases, [](const Variable& each) { return each.ndim() > 1; });
    rated->set_group(biases, {.weight_decay = 0});
    add_schedule(recipe.schedule, *rated, batches * recipe.epochs);
  }
}

void Method::add_schedule(const std::string& name, GradientOptimizer& optimizer, int64_t steps) {
  if (name == "step") schedule_ = StepLR(optimizer, (steps + 2) / 3, 0.1);
  if (name == "exponential")
    schedule_ = ExponentialLR(optimizer, std::pow(0.01, 1 / static_cast<double>(steps)));
  if (name == "cosine") schedule_ = CosineAnnealingLR(optimizer, steps);
  if (name == "linear") schedule_ = LinearLR(optimizer, {1, 0, steps});
  if (name == "onecycle") schedule_ = OneCycleLR(optimizer, optimizer.lr(), steps);
  if (name == "plateau") plateau_.emplace(optimizer, PlateauOptions{.factor = 0.5, .patience = 2});
}

double Method::step(const Closure& loss) {
  const Closure penalized = [&] {
    Tensor total = loss();
    for (const Variable& each : optimizer_->parameters()) {
      if (each.ndim() > 1) total += penalty_ * sum(square(each));
    }
    return total;
  };
  const Closure& objective = penalty_ > 0 ? penalized : loss;
  double value = optimizer_->step(objective).item();
  // L-BFGS learns curvature from steps on one batch, so it stays a while.
  const auto* descent = dynamic_cast<const Descent*>(optimizer_.get());
  for (int k = 1; descent && k < 20 && descent->status() == Status::running; ++k)
    value = optimizer_->step(objective).item();
  if (schedule_) schedule_->step();
  return value;
}

void Method::end_epoch(double loss) {
  if (plateau_) plateau_->step(loss);
}

std::optional<double> Method::lr() const {
  const auto* rated = dynamic_cast<const GradientOptimizer*>(optimizer_.get());
  return rated ? rated->lr() : std::optional<double>();
}

StateDict Method::schedule_state() const {
  return schedule_ ? schedule_->state_dict() : plateau_ ? plateau_->state_dict() : StateDict();
}

void Method::load(const StateDict& optimizer, const StateDict& schedule) {
  optimizer_->load_state_dict(optimizer);
  if (schedule_) schedule_->load_state_dict(schedule);
  if (plateau_) plateau_->load_state_dict(schedule);
}

}  // namespace train
