#include <reel/internal/apply.h>
#include <reel/internal/variable_state.h>
#include <reel/optim/gradient_optimizers.h>

#include "settings.h"

namespace reel {

using namespace detail;
using Rule = UpdateAttrs::Rule;

FusedOptimizer::FusedOptimizer(const char* name, std::vector<Variable> parameters, double lr,
                               const UpdateAttrs& rule)
    : GradientOptimizer(std::move(parameters), lr >= 0 && std::isfinite(lr) ? lr : 0,
                        rule.weight_decay),
      rule_(rule) {
  const bool is_adam = rule.rule == Rule::adam;
  require_at_least_zero(name, "lr", lr);
  require_at_least_zero(name, "weight_decay", rule.weight_decay);
  require_at_least_zero(name, "eps", rule.eps);
  require_at_least_zero(name, is_adam ? "beta1" : "momentum", rule.momentum);
  require_at_least_zero(name, is_adam ? "beta2" : "alpha", rule.smoothing);
  require_at_least_zero(name, rule.rule == Rule::sgd ? "dampening" : "lr_decay", rule.dampening);
  if (is_adam && (rule.momentum >= 1 || rule.smoothing >= 1)) {
    fail(name, "beta1 and beta2 must be below 1, got ", rule.momentum, " and ", rule.smoothing);
  }
  if (is_adam) {
    add_slot("exp_avg");
    add_slot("exp_avg_sq");
  }
}

void FusedOptimizer::update(const Update& update) {
  const Cell* cells[max_outputs] = {&VariableState::of(update.parameter).value};
  const size_t count = update.slots.size();
  for (size_t k = 1; k <= count; ++k) cells[k] = &VariableState::of(update.slots[k - 1]).value;
  const CellUpdate access({cells, 1 + count});
  const Tensor* inputs[3 + max_outputs] = {&cells[0]->read(), &update.gradient, &update.step,
                                           &update.lr};
  uint32_t donated = access.may_donate(*cells[0]) ? 1 : 0;
  for (size_t k = 1; k <= count; ++k) {
    inputs[3 + k] = &cells[k]->read();
    donated |= static_cast<uint32_t>(access.may_donate(*cells[k])) << (3 + k);
  }
  UpdateAttrs rule = rule_;
  rule.weight_decay = update.weight_decay;
  Outputs outputs;
  apply({Prim::update, rule, {inputs, 4 + count}, donated, true}, outputs.data());
  for (size_t k = 0; k <= count; ++k) access.write(*cells[k], std::move(outputs[k]));
}

namespace optim {

SGD::SGD(std::vector<Variable> parameters, SGDOptions options)
    : FusedOptimizer("SGD", std::move(parameters), options.lr,
                     {.rule = Rule::sgd,
                      .weight_decay = options.weight_decay,
                      .momentum = options.momentum,
                      .dampening = options.dampening,
                      .nesterov = options.nesterov}) {
  if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
    fail("SGD", "nesterov needs a momentum and no dampening");
  }
  if (options.momentum != 0) add_slot("momentum_buffer");
}

Adam::Adam(std::vector<Variable> parameters, AdamOptions options)
    : FusedOptimizer(
          "Adam", std::move(parameters), options.lr,
          {Rule::adam, options.weight_decay, options.beta1, options.beta2, options.eps}) {
  if (options.amsgrad) add_slot("max_exp_avg_sq");
}

AdamW::AdamW(std::vector<Variable> parameters, AdamWOptions options)
    : FusedOptimizer("AdamW", std::move(parameters), options.lr,
                     {.rule = Rule::adam,
                      .weight_decay = options.weight_decay,
                      .momentum = options.beta1,
                      .smoothing = options.beta2,
                      .eps = options.eps,
                      .decoupled = true}) {
  if (options.amsgrad) add_slot("max_exp_avg_sq");
}

RMSprop::RMSprop(std::vector<Variable> parameters, RMSpropOptions options)
    : FusedOptimizer(
          "RMSprop", std::move(parameters), options.lr,
          {Rule::rmsprop, options.weight_decay, options.momentum, options.alpha, options.eps}) {
  add_slot("square_avg");
  if (options.momentum != 0) add_slot("momentum_buffer");
  if (options.centered) add_slot("grad_avg");
}

Adagrad::Adagrad(std::vector<Variable> parameters, AdagradOptions options)
    : FusedOptimizer("Adagrad", std::move(parameters), options.lr,
                     {.rule = Rule::adagrad,
                      .weight_decay = options.weight_decay,
                      .eps = options.eps,
                      .dampening = options.lr_decay}) {
  require_at_least_zero("Adagrad", "initial_accumulator_value", options.initial_accumulator_value);
  add_slot("sum", options.initial_accumulator_value);
}

}  // namespace optim
}  // namespace reel
