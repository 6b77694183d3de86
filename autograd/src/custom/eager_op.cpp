#include "custom/eager_op.h"

#include <reel/grad.h>
#include <reel/internal/checks.h>
#include <reel/internal/observer.h>
#include <reel/internal/subtape.h>
#include <reel/ops.h>

#include <algorithm>
#include <unordered_set>

#include "nested/host_call.h"
#include "tape/compound_op.h"

namespace reel {
namespace detail {
namespace {

struct CustomOp final : CompoundOp, std::enable_shared_from_this<CustomOp> {
  [[nodiscard]] std::string name() const override { return label; }
  [[nodiscard]] Transparency transparency() const override {
    if (differentiable) return Transparency::host_code;
    return rules.pushforward ? Transparency::first_order : Transparency::opaque;
  }
  Tensors pull_back(Entry& entry, Tensors gradients, const std::vector<bool>& needed) override;
  Tensors push_forward(Entry& entry, const Tensors& tangents) override;

  std::string label;
  Forward rules;  // with no outputs
  bool differentiable = false;
  std::vector<Blank> inputs, outputs;
  size_t sealed_inputs = 0;  // so many, from the first, have no derivative
};
using SharedCustomOp = std::shared_ptr<CustomOp>;

Tensor zeros_of(const Blank& blank) { return zeros(blank.shape, blank.dtype, blank.device); }

/// Puts the float `outputs` on the tape, as the results of `op` on `inputs`.
void tape(SharedCustomOp op, const Tensors& inputs, Tensors& outputs) {
  const Tensor whole = tape_compound(std::move(op), inputs);
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (is_floating(outputs[k].dtype())) project(whole, k, outputs[k]);
  }
}

/// Checks the result of a user's pullback or pushforward, and fills in its zeros.
Tensors fitted(const std::string& name, std::string_view rule, Tensors results,
               const std::vector<Blank>& models) {
  const char* const model_name = rule == "pullback" ? "input" : "output";
  if (results.size() != models.size()) {
    fail(name, "the ", rule, " must return one ", rule == "pullback" ? "gradient" : "tangent",
         " for each of ", models.size(), " ", model_name, "s, got ", results.size());
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const Blank& model = models[i];
    Tensor& result = results[i];
    if (!result.defined() || !is_floating(model.dtype)) result = zeros_of(model);
    if (result.shape() != model.shape) {
      fail(name, "the ", rule, " must return shape ", model.shape, " for ", model_name, " ", i,
           ", got ", result.shape());
    }
    if (result.device() != model.device || result.dtype() != model.dtype)
      result = result.to(model.device).to(model.dtype);
  }
  return results;
}

/// A pullback that cannot be taped, as an op of its own on `inputs` and then `gradients`.
Tensors opaque_pullback(const SharedCustomOp& op, Tensors inputs, const Tensors& gradients);

/// A pullback is linear in the output gradients, so unit vectors reveal its derivative in those:
/// this is how `jvp` passes an op that has only a pullback.
Tensors transposed(const SharedCustomOp& op, const Tensors& inputs, const Tensors& directions) {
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

Tensors opaque_pullback(const SharedCustomOp& op, Tensors inputs, const Tensors& gradients) {
  Tensors results;
  {
    const NoGrad no_grad;
    results = checked_pullback(op->label, op->rules, op->inputs, gradients);
  }
  for (Tensor& result : results) result = result.detach();
  if (!modes.taping) return results;
  auto derived = std::make_shared<CustomOp>(*op);
  derived->rules = {{}, [op, inputs](const Tensors& g) { return transposed(op, inputs, g); }};
  derived->differentiable = true;
  derived->sealed_inputs = inputs.size();
  derived->outputs = op->inputs;
  derived->inputs.insert(derived->inputs.end(), op->outputs.begin(), op->outputs.end());
  inputs.insert(inputs.end(), gradients.begin(), gradients.end());
  tape(std::move(derived), inputs, results);
  return results;
}

/// Calls the user's pushforward, as an op of its own on `inputs` and then `tangents`. It is linear
/// in those, and its pullback there is the op's own.
Tensors opaque_pushforward(const SharedCustomOp& op, Tensors inputs, const Tensors& tangents) {
  Tensors results;
  {
    const NoGrad no_grad;
    results = fitted(op->label, "pushforward", op->rules.pushforward(tangents), op->outputs);
  }
  for (Tensor& result : results) result = result.detach();
  if (!modes.taping) return results;
  auto derived = std::make_shared<CustomOp>(*op);
  derived->rules = {{}, [op, inputs](const Tensors& g) {
                      Tensors all(inputs.size());
                      std::ranges::move(opaque_pullback(op, inputs, g), std::back_inserter(all));
                      return all;
                    }};
  derived->differentiable = true;
  derived->sealed_inputs = inputs.size();
  derived->inputs.insert(derived->inputs.end(), op->inputs.begin(), op->inputs.end());
  inputs.insert(inputs.end(), tangents.begin(), tangents.end());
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
    if (!gradients[k].defined()) gradients[k] = zeros_of(outputs[k]);
  }
  const Tensors links(entry.inputs(), entry.inputs() + entry.input_count);
  return call_on_host({gradients, links, [&](const Tensors& given, size_t /*sample*/) {
                         const Tensors packed = all_contiguous(given);
                         return differentiable ? checked_pullback(label, rules, inputs, packed)
                                               : opaque_pullback(shared_from_this(), links, packed);
                       }});
}

Tensors CustomOp::push_forward(Entry& entry, const Tensors& tangents) {
  if (rules.pushforward && !(differentiable && modes.taping)) {
    Tensors all = tangents;
    for (size_t k = 0; k < all.size(); ++k) {
      if (!all[k].defined()) all[k] = zeros_of(inputs[k]);
    }
    const Tensors links(entry.inputs(), entry.inputs() + entry.input_count);
    return call_on_host({all, links, [&](const Tensors& given, size_t /*sample*/) {
                           return opaque_pushforward(shared_from_this(), links,
                                                     all_contiguous(given));
                         }});
  }
  // The pullback is linear in its gradients, and its derivative in those is the pushforward.
  std::vector<bool> needed;
  for (const Tensor& tangent : tangents) needed.push_back(tangent.defined());
  InnerTape pullback_tape;
  {
    const Scoped taping(modes.taping, true);
    for (const Blank& output : outputs) {
      pullback_tape.sources.push_back(is_floating(output.dtype) ? fresh_root(zeros_of(output))
                                                                : Tensor());
    }
    pullback_tape.outputs = pull_back(entry, pullback_tape.sources, needed);
  }
  return pullback_tape.pull_back(tangents, std::vector(outputs.size(), true), true);
}

/// Hides a forward function from the observers, but for the tensors that it uses. It also notices a
/// use of a taped tensor that is no input, whose gradient the op would lose.
class Fence final : public TapeObserver {
 public:
  Fence(Observer* hidden, std::span<const Tensor> inputs) : hidden_(hidden) {
    for (const Tensor& input : inputs) allowed_.insert(entry_of(input));
  }

  void note(const Tensor& value) {
    const Entry* const entry = entry_of(value);
    if (entry && entry->sequence <= start_ && !allowed_.contains(entry) && !captured)
      captured = value.shape();
  }

  std::optional<Shape> captured;
  bool uses_cells = false;

 private:
  void on_apply(const Call& call, std::span<const Tensor> /*outputs*/) override {
    for (const Tensor* input : call.inputs) report(*input);
  }
  void on_host_read(const char* /*op*/, const Tensor& value) override { report(value); }
  void on_cell_read(const Cell& /*cell*/) override { uses_cells = true; }
  void on_flag_read(const Flag& /*flag*/, bool /*value*/) override { uses_cells = true; }
  void on_root(const Tensor& root, const Tensor* /*source*/) override {
    allowed_.insert(entry_of(root));
  }

  void report(const Tensor& value) {
    note(value);
    const ObservedBy observed(hidden_);
    notify(&TapeObserver::on_hidden_use, value);
  }

  Observer* hidden_;
  uint64_t start_ = modes.sequence;
  std::unordered_set<const Entry*> allowed_;  // the inputs, and the Variables that it makes itself
};

Tensors run_and_tape(const std::string& name, const Tensors& inputs, const Tensors& originals,
                     const std::function<Forward(const Tensors&)>& forward,
                     CustomOpOptions options) {
  Forward result = run_hidden(name, forward, inputs, originals).result;
  if (modes.taping && std::ranges::any_of(inputs, &Tensor::requires_grad)) {
    auto op = std::make_shared<CustomOp>();
    op->label = name;
    op->rules = {{}, std::move(result.pullback), std::move(result.pushforward)};
    op->differentiable = options.differentiable_pullback;
    op->inputs = blanks_of(inputs);
    op->outputs = blanks_of(result.outputs);
    tape(std::move(op), inputs, result.outputs);
  }
  Observer::notify(&TapeObserver::on_custom_op,
                   CustomCall{name, inputs, result.outputs, forward, options});
  return std::move(result.outputs);
}

}  // namespace

std::vector<Blank> blanks_of(const Tensors& tensors) {
  std::vector<Blank> blanks;
  blanks.reserve(tensors.size());
  for (const Tensor& each : tensors) blanks.push_back({each.shape(), each.dtype(), each.device()});
  return blanks;
}

Tensors all_contiguous(Tensors tensors) {
  for (Tensor& each : tensors) {
    if (!each.is_contiguous()) each = contiguous(each);
  }
  return tensors;
}

Tensors checked_pullback(const std::string& name, const Forward& result,
                         const std::vector<Blank>& inputs, const Tensors& gradients) {
  if (!result.pullback) fail(name, "a gradient is needed, but the op has no pullback");
  return fitted(name, "pullback", result.pullback(gradients), inputs);
}

HiddenRun run_hidden(const std::string& name, const ForwardFunction& forward, const Tensors& inputs,
                     const Tensors& originals) {
  const bool is_taping = modes.taping;
  HiddenRun run;
  if (Observer* const observer = modes.observer; observer || is_taping) {
    const NoGrad no_grad;
    const Unobserved unobserved;
    Tensors allowed = inputs;
    allowed.insert(allowed.end(), originals.begin(), originals.end());
    Fence fence(observer, allowed);
    run.result = forward(inputs);
    run.uses_cells = fence.uses_cells;
    for (const Tensor& output : run.result.outputs) fence.note(output);
    if (is_taping && fence.captured) {
      fail(name, "the forward function uses a tensor of shape ", *fence.captured,
           " that takes a gradient and is not among the inputs; pass it as an input, or detach() "
           "it");
    }
  } else {
    run.result = forward(inputs);
  }
  for (Tensor& output : run.result.outputs) {
    if (!output.defined()) fail(name, "the forward function returned an undefined tensor");
    Observer::notify(&TapeObserver::on_hidden_use, output);
    if (output.requires_grad()) output = output.detach();
  }
  return run;
}

Tensors call_on_host(const HostCall& call) {
  Tensors outputs;
  if (Observer::notify(&TapeObserver::on_host_call, call, &outputs)) return outputs;
  if (call.owner) fail("vmap", "a tensor from inside it has been used after it ended");
  return call.run(call.inputs, 0);
}

}  // namespace detail

Tensors custom_op(const std::string& name, const Tensors& inputs,
                  const std::function<Forward(const Tensors&)>& forward, CustomOpOptions options) {
  using namespace detail;
  if (!forward) fail(name, "the forward function is empty");
  for (const Tensor& input : inputs) require_defined(name.c_str(), input);
  return call_on_host({inputs,
                       {},
                       [&](const Tensors& given, size_t /*sample*/) {
                         return run_and_tape(name, all_contiguous(given), inputs, forward, options);
                       },
                       nullptr,
                       options.takes_batches});
}

}  // namespace reel
