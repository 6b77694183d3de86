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

std::vector<Blank> blanks_of(const Tensors& tensors) {
  std::vector<Blank> blanks;
  for (const Tensor& each : tensors) blanks.push_back({each.shape(), each.dtype(), each.device()});
  return blanks;
}

Tensor zeros_of(const Blank& blank) { return zeros(blank.shape, blank.dtype, blank.device); }

/// Puts the float `outputs` on the tape, as the results of `op` on `inputs`.
void tape(CustomPayload op, const Tensors& inputs, Tensors& outputs) {
  std::vector<const Tensor*> links;
  for (const Tensor& input : inputs) links.push_back(&input);
  Entry* entry = Entry::make(Entry::Kind::custom, links, sizeof op);
  new (&entry->payload<CustomPayload>()) CustomPayload(std::move(op));
  const Tensor holder = with_entry({}, entry);
  const Tensor* const link = &holder;
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (!is_floating(outputs[k].dtype())) continue;
    Entry* projection = Entry::make(Entry::Kind::projection, {&link, 1}, sizeof k);
    projection->payload<size_t>() = k;
    outputs[k] = with_entry(outputs[k], projection);
  }
}

/// Calls the user's pullback, and checks what it returns.
Tensors checked_pullback(const CustomOp& op, const Tensors& gradients) {
  if (!op.pullback) fail(op.name, "a gradient is needed, but the op has no pullback");
  Tensors results = op.pullback(gradients);
  if (results.size() != op.inputs.size()) {
    fail(op.name, "the pullback must return one gradient for each of ", op.inputs.size(),
         " inputs, got ", results.size());
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const Blank& input = op.inputs[i];
    if (!results[i].defined() || !is_floating(input.dtype)) results[i] = zeros_of(input);
    if (results[i].shape() != input.shape) {
      fail(op.name, "the pullback must return shape ", input.shape, " for input ", i, ", got ",
           results[i].shape());
    }
    results[i] = results[i].to(input.device).to(input.dtype);
  }
  return results;
}

/// A pullback that cannot be taped, as an op of its own on `inputs` and then `gradients`.
Tensors opaque_pullback(const CustomPayload& op, Tensors inputs, const Tensors& gradients);

/// A pullback is linear in the output gradients, so unit vectors reveal its derivative in those:
/// this is how `jvp` passes an op that has only a pullback.
Tensors transposed(const CustomPayload& op, const Tensors& inputs, const Tensors& directions) {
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

Tensors opaque_pullback(const CustomPayload& op, Tensors inputs, const Tensors& gradients) {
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

}  // namespace

Tensors pull_back(Entry& entry, Tensors gradients, const std::vector<bool>& needed) {
  const CustomPayload op = entry.payload<CustomPayload>();
  for (size_t i = 0; i < op->sealed_inputs; ++i) {
    if (!needed[i]) continue;
    fail(op->name, "a second derivative needs a pullback made of tensor ops on the inputs, ",
         "declared with {.differentiable_pullback = true}");
  }
  gradients.resize(op->outputs.size());
  for (size_t k = 0; k < gradients.size(); ++k) {
    gradients[k] = gradients[k].defined() ? contiguous(gradients[k]) : zeros_of(op->outputs[k]);
  }
  if (op->differentiable) return checked_pullback(*op, gradients);
  return opaque_pullback(op, {entry.inputs(), entry.inputs() + entry.input_count}, gradients);
}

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
    tape(std::make_shared<CustomOp>(CustomOp{name, std::move(result.pullback),
                                             options.differentiable_pullback, blanks_of(packed),
                                             blanks_of(result.outputs)}),
         packed, result.outputs);
  }
  Observer::notify(&Observer::on_custom_op,
                   CustomCall{name, packed, result.outputs, forward, options});
  return std::move(result.outputs);
}

}  // namespace reel
