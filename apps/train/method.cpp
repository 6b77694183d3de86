#include "method.h"

#include <cmath>

namespace train {

using namespace reel;
using namespace reel::optim;

namespace {

/// A line search steers on the host, and ranks talk there, so in both cases the loss alone is
/// compiled.
Method::Loss steered_step(Optimizer& optimizer, const Method::Loss& loss, double decay,
                          const Team& team, CompileOptions options) {
  const auto penalized = [=, parameters = optimizer.parameters()](const Tensor& x,
                                                                  const Tensor& y) {
    Tensor total = loss(x, y);
    for (const Variable& each : parameters) {
      if (decay > 0 && each.ndim() > 1) total += decay / 2 * sum(square(each));
    }
    return total;
  };
  return [&optimizer, &team, objective = compile(penalized, options)](const Tensor& x,
                                                                      const Tensor& y) {
    return optimizer.step(
        team.shared([&] { return objective(x, y); }, optimizer.parameters(), x.size(0)));
  };
}

Method::Loss whole_step(Optimizer& optimizer, const Method::Loss& loss, CompileOptions options) {
  const auto step = [&optimizer, loss](const Tensor& x, const Tensor& y) {
    return optimizer.step([&] { return loss(x, y); });
  };
  return compile(step, options);
}

}  // namespace

Tensor class_weights_of(const Recipe& recipe, const Encoding& encoding) {
  if (recipe.class_weight == "none") return {};
  const Tensor& shares = encoding.constant;
  return where(shares > 0, 1 / (shares * sum(shares > 0)), 0);
}

Criterion::Criterion(const Recipe& recipe, const Encoding& encoding, const Tensor& weight)
    : has_classes_(encoding.has_classes()), class_weights_(class_weights_of(recipe, encoding)) {
  if (class_weights_.defined())
    class_weights_ = class_weights_.to(weight.dtype()).to(weight.device());
}

Tensor Criterion::operator()(const Tensor& outputs, const Tensor& targets) const {
  // The mean of weighted rows is a plain one, so that the losses of batches and shards add up.
  if (class_weights_.defined())
    return mean(nn::cross_entropy(outputs, targets, {.reduction = nn::Reduction::none}) *
                class_weights_[targets]);
  return has_classes_ ? nn::cross_entropy(outputs, targets) : nn::mse_loss(outputs, targets);
}

Method::Method(const Recipe& recipe, const std::vector<Variable>& parameters, int64_t batches,
               const Loss& loss, const Team& team) {
  const double lr = recipe.lr, decay = recipe.weight_decay;
  if (searches_its_step(recipe) && (lr != 0 || recipe.schedule != "none"))
    fail(recipe.optimizer, " finds its own steps, and takes no --lr or --schedule");
  if (recipe.optimizer == "lbfgs") optimizer_ = std::make_unique<Descent>(parameters);
  if (recipe.optimizer == "sls")
    optimizer_ = std::make_unique<SLS>(parameters, SLSOptions{static_cast<int>(batches)});
  if (recipe.optimizer == "adam-sls") optimizer_ = std::make_unique<AdamSLS>(parameters);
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
  const bool searches = searches_its_step(recipe);
  // An ONNX graph may read values, and then runs eagerly.
  const CompileOptions options{.strict = !is_onnx(recipe.model), .fixed = true};
  step_ = searches || team.size() > 1
              ? steered_step(*optimizer_, loss, searches ? decay : 0, team, options)
              : whole_step(*optimizer_, loss, options);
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

double Method::step(const data::Batch& batch) {
  double value = step_(batch.x, batch.y).item();
  // L-BFGS learns curvature from steps on one batch, so it stays a while.
  const auto* descent = dynamic_cast<const Descent*>(optimizer_.get());
  for (int k = 1; descent && k < 20 && descent->status() == Status::running; ++k)
    value = step_(batch.x, batch.y).item();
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

// Not all that a schedule stores follows the rate, so it goes through its steps again.
void Method::load_at_other_rate(const StateDict& optimizer, const StateDict& schedule,
                                double factor, int64_t steps) {
  auto& rated = dynamic_cast<GradientOptimizer&>(*optimizer_);
  for (int64_t k = 0; schedule_ && k < steps; ++k) schedule_->step();
  const double scheduled = rated.lr();
  rated.load_state_dict(optimizer);
  if (plateau_) plateau_->load_state_dict(schedule);
  rated.set_lr(schedule_ ? scheduled : factor * rated.lr());
}

}  // namespace train
