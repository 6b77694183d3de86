#include <reel/detail/fail.h>
#include <reel/grad.h>
#include <reel/ops.h>

#include <algorithm>

#include "tape/tape_observer.h"

namespace reel {
namespace {

using namespace detail;

bool has_nan(const Tensor& x) { return is_floating(x.dtype()) && any(isnan(x)); }

class NanWatcher final : public TapeObserver {
  // Within a rule a NaN may yet be masked, so there only the finished gradient counts.
  void on_apply(const Call& call, std::span<const Tensor> outputs) override {
    if (running_entry || call.inputs.empty() || !has_nan(outputs[0])) return;
    Tensors inputs;
    for (const Tensor* input : call.inputs) inputs.push_back(*input);
    report(about(call.prim).name, inputs, outputs[0]);
  }

  void on_custom_op(const CustomCall& call) override {
    const auto found = std::ranges::find_if(call.outputs, has_nan);
    if (!running_entry && found != call.outputs.end()) report(call.name, call.inputs, *found);
  }

  void on_gradient(const RuleResult& result) override {
    if (!has_nan(result.gradient)) return;
    auto& entry = const_cast<Entry&>(result.entry);
    const std::span saved(entry.inputs(), entry.input_count + entry.output_count);
    if (std::ranges::any_of(saved, [](const Tensor& x) { return x.defined() && has_nan(x); })) {
      fail<NumericalError>("backward", "a NaN that no op made has reached ", entry.name(),
                           " in the forward pass, so it was in the data or in a Variable",
                           first_use_);
    }
    fail<NumericalError>("backward", "the gradient of ", result.entry.name(), " has a NaN at ",
                         place_of_nan(result.gradient));
  }

  static std::string place_of_nan(const Tensor& x) {
    return join(Shape(nonzero(isnan(x))[0].to_vector<int64_t>()), " of shape ", x.shape());
  }

  void report(std::string_view op, const Tensors& inputs, const Tensor& output) {
    const auto found = std::ranges::find_if(inputs, has_nan);
    if (found == inputs.end())
      fail<NumericalError>(op, "made a NaN at ", place_of_nan(output),
                           " from inputs that have none");
    if (first_use_.empty())
      first_use_ = join("; ", op, " was the first to pass one on, from ", place_of_nan(*found));
  }

  std::string first_use_;  // of a NaN from outside, in words
};

}  // namespace

DetectAnomaly::DetectAnomaly() : watcher_(std::make_unique<NanWatcher>()) {
  note_host_state("DetectAnomaly");
}
DetectAnomaly::~DetectAnomaly() = default;

}  // namespace reel
