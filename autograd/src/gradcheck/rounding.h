// How much rounding error a function's tape can hold.
#pragma once

#include <reel/grad.h>
#include <reel/ops.h>

#include <cfloat>
#include <unordered_map>
#include <unordered_set>

#include "tape/tape_observer.h"

namespace reel::detail {

inline double epsilon_of(DType dtype) { return dtype == f32 ? FLT_EPSILON : DBL_EPSILON; }

/// Bounds the rounding error of an output by the sum of |value * gradient| * epsilon over the
/// tape, which sees the cancellations that the output's own size does not.
class RoundingWatcher final : public TapeObserver {
 public:
  void remember(const Tensor& value) {
    if (!value.requires_grad()) return;
    values_.emplace(entry_of(value), value);
    arrays_.insert(Access::array(value));
  }

  void forget_pass() { gradients_.clear(); }

  /// Of the pass that has just run.
  double take_bound() {
    const NoGrad no_grad;
    const Unobserved unobserved;
    double total = 0;
    for (const auto& [entry, gradient] : std::exchange(gradients_, {})) {
      const auto found = values_.find(entry);
      if (found == values_.end()) continue;
      const Tensor terms = abs(gradient.to(f64) * found->second);
      total += epsilon_of(gradient.dtype()) * sum(where(isfinite(terms), terms, 0)).item();
    }
    return total;
  }

  bool saw_f32 = false, saw_cut = false;

 private:
  void on_apply(const Call& call, std::span<const Tensor> outputs) override {
    // Comparisons and indices carry no gradient in any case.
    for (const Tensor* input : call.inputs) {
      const bool is_taped = input->requires_grad() && outputs[0].requires_grad();
      saw_cut = saw_cut || (!running_entry && !is_taped && is_floating(outputs[0].dtype()) &&
                            is_remembered(*input));
    }
    remember(outputs[0]);
  }
  void on_custom_op(const CustomCall& call) override {
    for (const Tensor& input : call.inputs) {
      saw_cut = saw_cut || (!running_entry && !input.requires_grad() && is_remembered(input));
    }
    for (const Tensor& output : call.outputs) remember(output);
  }
  void on_host_read(const char* /*op*/, const Tensor& value) override {
    saw_cut = saw_cut || (!running_entry && is_remembered(value));
  }
  void on_gradient(const RuleResult& result) override {
    gradients_[&result.input] = result.gradient;
    saw_f32 = saw_f32 || result.gradient.dtype() == f32;
  }

  [[nodiscard]] bool is_remembered(const Tensor& x) const {
    return arrays_.contains(Access::array(x));
  }

  std::unordered_map<const Entry*, Tensor> values_, gradients_;
  std::unordered_set<const Array*> arrays_;
};

}  // namespace reel::detail
