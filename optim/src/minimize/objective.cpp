#include "minimize/objective.h"

#include <reel/detail/thread_state.h>
#include <reel/internal/checks.h>
#include <reel/internal/jacobians.h>
#include <reel/internal/subtape.h>
#include <reel/internal/variable_state.h>
#include <reel/ops.h>

#include <cfloat>

namespace reel::detail {

Objective::Objective(const char* op, Function f)
    : shared_(std::make_shared<Shared>(Shared{op, std::move(f), {}})) {
  if (!shared_->f) fail(op, "the function is empty");
}

Objective::Objective(const char* op, Closure loss, std::vector<Variable> variables)
    : Objective(op, loss ? [loss = std::move(loss)](const Tensor& /*x*/) { return loss(); }
                         : Function()) {
  keep_distinct(variables);
  shared_->variables = trainable(variables);
  if (shared_->variables.empty()) fail(op, "needs a variable that takes a gradient");
  for (const Variable& variable : shared_->variables) note_precision(variable.dtype());
}

void Objective::note_precision(DType dtype) const {
  shared_->epsilon = std::max(epsilon(), dtype == f32 ? FLT_EPSILON : DBL_EPSILON);
}

Sample Objective::evaluate(const Tensor& x, bool keeps_tape,
                           const std::function<void(const Tensor&)>& beside) const {
  require_floating(op(), x);
  note_precision(x.dtype());
  Sample sample;
  sample.x = x.detach();
  sample.root = fresh_root(keeps_tape ? x : sample.x);
  const Scoped taping(modes.taping, true);
  Substitution substitution;
  if (!variables().empty()) substitution.add_packed(op(), variables(), sample.root);
  ++shared_->evaluations;
  try {
    sample.output = shared_->f(sample.root);
    if (beside) beside(sample.root);
  } catch (const NumericalError&) {
    sample.output = full({}, NAN, x.dtype(), x.device());
    return sample;
  }
  if (!sample.output.defined() || sample.output.numel() != 1 ||
      !is_floating(sample.output.dtype())) {
    fail(op(), "the objective must return one f32 or f64 element, got ",
         sample.output.defined() ? join(sample.output.dtype(), " of shape ", sample.output.shape())
                                 : "an undefined tensor");
  }
  note_precision(sample.output.dtype());
  if (std::exchange(shared_->checks_use, false)) {
    if (!Subtape(op(), sample.output, {&sample.root, 1}).reached_targets()[0])
      refuse_unrelated_loss(op());
    if (shared_->refuses_orphans) refuse_orphans(op(), variables_behind(sample.output));
  }
  sample.effects = substitution.effects();
  return sample;
}

void Objective::differentiate(Sample& sample) const {
  if (sample.gradient.defined()) return;
  ++shared_->gradient_evaluations;
  try {
    sample.gradient = last_gradient(op(), sample.output, sample.root);
  } catch (const NumericalError&) {
    sample.gradient = full_like(sample.x, NAN);
  }
  sample.output = sample.output.detach();
}

Sample Objective::complete(const Tensor& x) const {
  Sample sample = evaluate(x);
  differentiate(sample);
  sample.value = sample.output.item();
  return sample;
}

Function Objective::hvp_at(const Tensor& x) const {
  return [objective = *this, x, taped = std::shared_ptr<Sample>()](const Tensor& v) mutable {
    require_shape("hvp", "v", v, x.shape());
    if (!taped) taped = std::make_shared<Sample>();
    if (!taped->gradient.defined()) {
      *taped = objective.evaluate(x);
      taped->gradient = Subtape("hvp", taped->output, {&taped->root, 1})
                            .gradients(ones_like(taped->output), {.create_graph = true})[0];
    }
    ++objective.shared_->gradient_evaluations;
    return Subtape("hvp", taped->gradient, {&taped->root, 1})
        .gradients(v.to(x.dtype()), {.retain_graph = true})[0];
  };
}

}  // namespace reel::detail
