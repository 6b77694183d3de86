#include <reel/custom_op.h>
#include <reel/detail/checks.h>
#include <reel/detail/observer.h>
#include <reel/grad.h>
#include <reel/ops.h>

#include <algorithm>

#include "entry.h"

namespace reel {
namespace detail {
namespace {

struct CustomOp final : WholeOp, std::enable_shared_from_this<CustomOp> {
  [[nodiscard]] std::string name() const override { return label; }
  [[nodiscard]] bool can_tape_pullback() const override { return differentiable; }
  Tensors pull_back(Entry& entry, Tensors gradients, const std::vector<bool>& needed) override;

  std::string label;
  std::function<Tensors(const Tensors&)> pullback;
  bool differentiable = false;
  std::vector<Blank> inputs, outputs;
  size_t sealed_inputs = 0;  // so many, from the first, have no derivative
};
using SharedOp = std::shared_ptr<CustomOp>;

std::vector<Blank> blanks_of(const Tensors& tensors) {
  std::vector<Blank> blanks;
  for (const Tensor& each : tensors) blanks.push_back({each.shape(), each.dtype(), each.device()});
  return blanks;
}

Tensor zeros_of(const Blank& blank) { return zeros(blank.shape, blank.dtype, blank.device); }

/// Puts the float `outputs` on the tape, as the results of `op` on `inputs`.
void tape(SharedOp op, const Tensors& inputs, Tensors& outputs) {
  std::vector<const Tensor*> links;
  for (const Tensor& input : inputs) links.push_back(&input);
  const Tensor whole = tape_whole(std::move(op), links);
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (is_floating(outputs[k].dtype())) project(whole, k, outputs[k]);
  }
}

/// Calls the user's pullback, and checks what it returns.
Tensors checked_pullback(const CustomOp& op, const Tensors& gradients) {
  if (!op.pullback) fail(op.label, "a gradient is needed, but the op has no pullback");
  Tensors results = op.pullback(gradients);
  if (results.size() != op.inputs.size()) {
    fail(op.label, "the pullback must return one gradient for each of ", op.inputs.size(),
         " inputs, got ", results.size());
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const Blank& input = op.inputs[i];
    if (!results[i].defined() || !is_floating(input.dtype)) results[i] = zeros_of(input);
    if (results[i].shape() != input.shape) {
      fail(op.label, "the pullback must return shape ", input.shape, " for input ", i, ", got ",
           results[i].shape());
    }
    results[i] = results[i].to(input.device).to(input.dtype);
  }
  return results;
}

/// A pullback that cannot be taped, as an op of its own on `inputs` and then `gradients`.
Tensors opaque_pullback(const SharedOp& op, Tensors inputs, const Tensors& gradients);

/// A pullback is linear in the output gradients, so unit vectors reveal its derivative in those:
/// this is how `jvp` passes an op that has only a pullback.
Tensors transposed(const SharedOp& op, const Tensors& inputs, const Tensors& directions) {
  Tensors results(inputs.size()), probe;
  std::ranges::transform(op->outputs, std::back_inserter(probe), zeros_of);
  for (size_t k = 0; k < probe.size(); ++k) {
    const Tensor nothing = probe[k];
    Tensor column = flatten(nothing);
    for (int64_t at = 0; is_floating(nothing.dtype()) && at < nothing.numel(); ++at) {
      Tensor unit = flatten(nothing);
      unit.set({at}, 1);
      probe[k] = reshape(unit, nothing.shape());
      const Tensors row = opaque_pullback(op, inputs, probe);
      Tensor total = scalar(0.0);
      for (size_t i = 0; i < row.size(); ++i) total += sum(row[i] * directions[i]);
      column.set({at}, total.to(column.device()));
    }
    probe[k] = nothing;
    results.push_back(reshape(column, nothing.shape()));
  }
  return results;
}

Tensors opaque_pullback(const SharedOp& op, Tensors inputs, const Tensors& gradients) {
  Tensors results;
  {
    const NoGrad no_grad;
    results = checked_pullback(*op, gradients);
  }
  for (Tensor& result : results) result = result.detach();
  if (!modes.recording) return results;
  auto derived = std::make_shared<CustomOp>(*op);
  derived->pullback = [op, inputs](const Tensors& g) { return transposed(op, inputs, g); };
  derived->differentiable = true;
  derived->sealed_inputs = inputs.size();
  derived->outputs = op->inputs;
  derived->inputs.insert(derived->inputs.end(), op->outputs.begin(), op->outputs.end());
  inputs.insert(inputs.end(), gradients.begin(), gradients.end());
  tape(std::move(derived), inputs, results);
  return results;
}

Tensors CustomOp::pull_back(Entry& entry, Tensors gradients, const std::vector<bool>& needed) {
  for (size_t i = 0; i < sealed_inputs; ++i) {
    if (!needed[i]) continue;
    fail(label, "a second derivative needs a pullback made of tensor ops on the inputs, ",
         "declared with {.differentiable_pullback = true}");
  }
  gradients.resize(outputs.size());
  for (size_t k = 0; k < gradients.size(); ++k) {
    gradients[k] = gradients[k].defined() ? contiguous(gradients[k]) : zeros_of(outputs[k]);
  }
  if (differentiable) return checked_pullback(*this, gradients);
  return opaque_pullback(shared_from_this(), {entry.inputs(), entry.inputs() + entry.input_count},
                         gradients);
}

}  // namespace
}  // namespace detail

Tensors custom_op(const std::string& name, const Tensors& inputs,
                  const std::function<Forward(const Tensors&)>& forward, CustomOpOptions options) {
  using namespace detail;
  if (!forward) fail(name, "the forward function is empty");
  Tensors packed;
  for (const Tensor& input : inputs) {
    layout_of(name.c_str(), input);
    packed.push_back(contiguous(input));
  }
  Forward result = [&] {
    const NoGrad no_grad;
    const Scoped unobserved(modes.observer, nullptr);
    return forward(packed);
  }();
  for (Tensor& output : result.outputs) {
    if (!output.defined()) fail(name, "the forward function returned an undefined tensor");
    output = output.detach();
  }
  if (modes.recording && std::ranges::any_of(packed, &Tensor::requires_grad)) {
    auto op = std::make_shared<CustomOp>();
    op->label = name;
    op->pullback = std::move(result.pullback);
    op->differentiable = options.differentiable_pullback;
    op->inputs = blanks_of(packed);
    op->outputs = blanks_of(result.outputs);
    tape(std::move(op), packed, result.outputs);
  }
  Observer::notify(&Observer::on_custom_op,
                   CustomCall{name, packed, result.outputs, forward, options});
  return std::move(result.outputs);
}

}  // namespace reel
