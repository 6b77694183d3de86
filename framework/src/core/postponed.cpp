#include <reel/detail/postponed.h>

#include "core/evaluate.h"

namespace reel::detail {

Postponed::Postponed() {
  if (outer_) outer_->settle();  // a read asks the innermost alone
  modes.postponed = this;
}

bool Postponed::take(const Call& call, std::span<const Tensor> outputs) {
  if (modes.observer != observer_) return false;
  Taken taken{call.prim, call.attributes, {}, {outputs.begin(), outputs.end()}};
  for (const Tensor* input : call.inputs) taken.inputs.push_back(*input);
  taken_.push_back(std::move(taken));
  for (const Tensor& output : outputs) {
    if (output.defined()) owed_.insert(Access::array(output));
  }
  return true;
}

// None takes another's output, which would have been read from its cell.
void Postponed::settle() {
  for (; !taken_.empty(); taken_.pop_back()) {
    const auto& [prim, attributes, inputs, outputs] = taken_.back();
    Launch launch{prim, static_cast<int>(inputs.size()), attributes.words().data(), {}, {}};
    for (size_t i = 0; i < inputs.size(); ++i) launch.inputs[i] = Access::array(inputs[i]);
    for (size_t k = 0; k < outputs.size(); ++k) launch.outputs[k] = Access::array(outputs[k]);
    launch_on(launch.out().device, launch);
  }
  owed_.clear();
}

}  // namespace reel::detail
