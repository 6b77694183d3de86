// Optimizer trajectories, gradient clipping and learning-rate schedules.
#include <cmath>
#include <memory>

#include "case.h"

namespace conformance {
namespace {

using namespace optim;

std::unique_ptr<GradientOptimizer> optimizer_of(const std::string& op, const json& a,
                                                const std::vector<Variable>& p) {
  const double lr = a.at("lr"), decay = a.at("weight_decay");
  if (op == "SGD")
    return std::make_unique<SGD>(
        p, SGDOptions{lr, a.at("momentum"), a.at("dampening"), decay, a.at("nesterov")});
  const double eps = a.at("eps");
  if (op == "Muon")
    return std::make_unique<Muon>(
        p, MuonOptions{lr, decay, a.at("momentum"), a.at("nesterov"), a.at("ns_coefficients"), eps,
                       a.at("ns_steps"),
                       a.at("adjust_lr_fn") == "match_rms_adamw" ? MuonScaling::match_rms_adamw
                                                                 : MuonScaling::original});
  if (op == "Adam")
    return std::make_unique<Adam>(
        p, AdamOptions{lr, a.at("betas")[0], a.at("betas")[1], eps, decay, a.at("amsgrad")});
  if (op == "AdamW")
    return std::make_unique<AdamW>(
        p, AdamWOptions{lr, a.at("betas")[0], a.at("betas")[1], eps, decay, a.at("amsgrad")});
  if (op == "RMSprop")
    return std::make_unique<RMSprop>(
        p, RMSpropOptions{lr, a.at("alpha"), eps, decay, a.at("momentum"), a.at("centered")});
  if (op == "Adagrad")
    return std::make_unique<Adagrad>(
        p, AdagradOptions{lr, a.at("lr_decay"), decay, a.at("initial_accumulator_value"), eps});
  throw Mismatch("no such optimizer");
}

void follow_trajectory(const json& test, const Run& run) {
  std::vector<Variable> parameters;
  for (const json& each : test.at("params")) parameters.emplace_back(run.tensor_of(each));
  const auto optimizer = optimizer_of(test.at("op"), test.at("args"), parameters);
  for (const json& step : test.at("steps")) {
    for (size_t k = 0; k < parameters.size(); ++k)
      parameters[k].set_grad(run.tensor_of(step.at("grads")[k]));
    optimizer->step();
    for (size_t k = 0; k < parameters.size(); ++k)
      run.compare("a parameter", parameters[k], step.at("params")[k]);
  }
}

void clip(const json& test, const Run& run) {
  std::vector<Variable> parameters;
  for (const json& each : test.at("grads")) {
    const Tensor gradient = run.tensor_of(each);
    parameters.emplace_back(gradient.defined() ? zeros_like(gradient) : zeros({2}))
        .set_grad(gradient);
  }
  run.compare("the norm", clip_grad_norm(parameters, run.real("max_norm"), run.real("norm_type")),
              test.at("total_norm"));
  for (size_t k = 0; k < parameters.size(); ++k) {
    const json& want = test.at("clipped")[k];
    if (want.is_null() == parameters[k].grad().defined()) throw Mismatch("a gradient came or went");
    if (!want.is_null()) run.compare("a clipped gradient", parameters[k].grad(), want);
  }
}

Schedule schedule_of(const std::string& op, const json& a, GradientOptimizer& optimizer) {
  if (op == "StepLR") return StepLR(optimizer, a.at("step_size"), a.at("gamma"));
  if (op == "ExponentialLR") return ExponentialLR(optimizer, a.at("gamma"));
  if (op == "CosineAnnealingLR")
    return CosineAnnealingLR(optimizer, a.at("T_max"), a.at("eta_min"));
  if (op == "LinearLR")
    return LinearLR(optimizer, {a.at("start_factor"), a.at("end_factor"), a.at("total_iters")});
  if (op != "OneCycleLR" || a.at("cycle_momentum") == true) throw Mismatch("no such schedule");
  return OneCycleLR(
      optimizer, a.at("max_lr"), a.at("total_steps"),
      {a.at("pct_start"), a.at("anneal_strategy") == "cos" ? Annealing::cos : Annealing::linear,
       a.at("div_factor"), a.at("final_div_factor")});
}

void follow_schedule(const json& test) {
  SGD optimizer({Variable(zeros({1}))}, {.lr = test.at("lr")});
  const json& a = test.at("args");
  const auto follow = [&](const auto& step) {
    for (size_t k = 0; k < test.at("lrs").size(); ++k) {
      if (k > 0) step(k - 1);
      const double want = test["lrs"][k];
      if (std::abs(optimizer.lr() - want) <= 1e-9 * std::abs(want) + 1e-15) continue;
      throw Mismatch("the rate after " + std::to_string(k) + " steps is " +
                     json(optimizer.lr()).dump());
    }
  };
  if (test.at("op") != "ReduceLROnPlateau") {
    Schedule schedule = schedule_of(test["op"], a, optimizer);
    return follow([&](size_t /*k*/) { schedule.step(); });
  }
  using Options = PlateauOptions;
  ReduceLROnPlateau plateau(
      optimizer,
      {a.at("mode") == "min" ? Options::Mode::min : Options::Mode::max, a.at("factor"),
       a.at("patience"), a.at("threshold"),
       a.at("threshold_mode") == "rel" ? Options::ThresholdMode::rel : Options::ThresholdMode::abs,
       a.at("cooldown"), a.at("min_lr"), a.at("eps")});
  follow([&](size_t k) { plateau.step(number_of(test.at("metrics")[k])); });
}

}  // namespace

void run_optimizer_case(const json& test, Variant variant) {
  const Run run(test, variant);
  if (test.at("kind") == "optimizer") return follow_trajectory(test, run);
  if (test["kind"] == "clip") return clip(test, run);
  follow_schedule(test);
}

}  // namespace conformance
