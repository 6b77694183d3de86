// Spells out an optimizer's update as elementwise steps, by the formulas of kernels/updates.inc.
//
// They then fuse into one routine, with the numbers that follow from the step count in a block.
#include <reel/factories.h>
#include <reel/internal/building_blocks.h>

#include <cmath>

#include "core/array.h"
#include "plan/plan.h"

namespace reel::detail::compiler {
namespace {

/// A view, on which arithmetic adds steps to the plan.
class Term {
 public:
  Term(Plan& plan, size_t segment, const BufferView& view)
      : view(view), plan_(&plan), segment_(segment) {}

  [[nodiscard]] Term number(double value) const {
    const Tensor constant = scalar_tensor(value, view.dtype);
    return {*plan_, segment_, plan_->add(Buffer::Kind::constant, layout_of(constant), constant)};
  }
  /// Applies a primitive to this and to the others.
  [[nodiscard]] Term with(Prim prim, std::initializer_list<Term> others = {},
                          std::optional<DType> dtype = {}) const {
    PlanStep step{.kind = PlanStep::kind_of(prim),
                  .prim = prim,
                  .inputs = {view},
                  .segment = segment_,
                  .is_update = true};
    Layout layout = view;
    for (const Term& other : others) {
      step.inputs.push_back(other.view);
      if (other.view.rank >= layout.rank) layout = other.view;
    }
    for (const BufferView& input : step.inputs)
      layout.device = std::max(layout.device, input.device);
    layout.dtype = dtype.value_or(layout.dtype);
    step.outputs = {plan_->add(Buffer::Kind::temporary, layout)};
    plan_->steps.push_back(std::move(step));
    return {*plan_, segment_, plan_->steps.back().outputs[0]};
  }
  /// Has the latest step, which gave this, write that buffer in place of its own.
  Term as(const BufferView& output) const {
    plan_->steps.back().outputs[0] = output;
    return {*plan_, segment_, output};
  }

  Term operator+(const Term& other) const { return with(Prim::add, {other}); }
  Term operator-(const Term& other) const { return with(Prim::sub, {other}); }
  Term operator*(const Term& other) const { return with(Prim::mul, {other}); }
  Term operator/(const Term& other) const { return with(Prim::div, {other}); }
  Term operator+(double other) const { return *this + number(other); }
  Term operator*(double other) const { return *this * number(other); }

  BufferView view;

 private:
  Plan* plan_;
  size_t segment_;
};

void spell_out(Plan& plan, const PlanStep& update) {
  const auto& attrs = update.attributes.as<UpdateAttrs>();
  const auto input = [&](size_t k) { return Term(plan, update.segment, update.inputs[k]); };
  const Term p = input(0), count = input(2), lr = input(3);
  const size_t state_count = update.inputs.size() - 4;
  const auto rounded = [&](const Term& x) {
    return p.view.dtype == f64 ? x : x.with(Prim::convert, {}, p.view.dtype);
  };
  const auto gradient = [&] {
    return attrs.decoupled || attrs.weight_decay == 0 ? input(1)
                                                      : input(1) + p * attrs.weight_decay;
  };
  const auto blend = [&](size_t k, double kept, const Term& added) {
    return (input(4 + k) * kept + added).as(update.outputs[1 + k]);
  };
  const auto finish = [&](const Term& kept, const Term& move) {
    (kept - move).as(update.outputs[0]);
  };
  const double rest = 1 - attrs.smoothing;
  if (attrs.rule == UpdateAttrs::Rule::sgd) {
    const Term rate = rounded(lr);
    const Term share =
        rounded(count.with(Prim::eq, {count.number(1)}, boolean)
                    .with(Prim::where, {count.number(1), count.number(1 - attrs.dampening)}));
    Term g = gradient();
    if (state_count > 0) {
      const Term velocity = blend(0, attrs.momentum, share * g);
      g = attrs.nesterov ? g + velocity * attrs.momentum : velocity;
    }
    finish(p, rate * g);
  } else if (attrs.rule == UpdateAttrs::Rule::adam) {
    const auto lost = [&](double decay) {
      return (count * std::log(decay)).with(Prim::expm1).with(Prim::neg);
    };
    const Term root = lost(attrs.smoothing).with(Prim::sqrt);
    const Term rate = rounded(lr * root / lost(attrs.momentum)), eps = rounded(root * attrs.eps);
    const Term shrink = rounded(lr * -attrs.weight_decay + 1), g = gradient();
    const Term mean = blend(0, attrs.momentum, g * (1 - attrs.momentum));
    Term power = blend(1, attrs.smoothing, g * rest * g);
    if (state_count > 2) power = power.with(Prim::maximum, {input(6)}).as(update.outputs[3]);
    const Term move = rate * mean / (power.with(Prim::sqrt) + eps);
    finish(attrs.decoupled ? shrink * p : p, move);
  } else if (attrs.rule == UpdateAttrs::Rule::rmsprop) {
    const bool has_momentum = attrs.momentum != 0;
    const Term rate = rounded(lr), g = gradient();
    Term power = blend(0, attrs.smoothing, g * rest * g);
    if (state_count > (has_momentum ? 2 : 1))
      power = (power - blend(state_count - 1, attrs.smoothing, g * rest).with(Prim::square))
                  .with(Prim::relu);
    const Term move = g / (power.with(Prim::sqrt) + attrs.eps);
    finish(p, rate * (has_momentum ? blend(1, attrs.momentum, move) : move));
  } else {
    const Term rate = rounded(lr / ((count + -1) * attrs.dampening + 1)), g = gradient();
    const Term root = blend(0, 1, g * g).with(Prim::sqrt) + attrs.eps;
    finish(p, rate * g / root);
  }
}

}  // namespace

void spell_out_updates(Plan& plan, int64_t most_elements) {
  const auto is_chosen = [&](const PlanStep& step) {
    return step.prim == Prim::update && (step.device() >= 0 || step.count() <= most_elements);
  };
  if (std::ranges::none_of(plan.steps, is_chosen)) return;
  for (PlanStep& step : std::exchange(plan.steps, {}))
    is_chosen(step) ? spell_out(plan, step) : plan.steps.push_back(std::move(step));
  drop_dead_steps(plan);
}

}  // namespace reel::detail::compiler
