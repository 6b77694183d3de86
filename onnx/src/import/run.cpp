// Runs a network, node by node, through reel's ops.
#include <reel/internal/layer_watcher.h>
#include <reel/internal/observer.h>

#include <algorithm>

#include "import/operator.h"

namespace reel::detail::onnx {
namespace {

LayerCall described(const Run& run, const Operation& operation, const Tensors& outputs) {
  const std::string_view type = name_of(*operation.op);
  LayerCall call{std::string(type.substr(type.rfind('.') + 1)), outputs};
  for (const size_t slot : operation.inputs) {
    const StoredValue* stored = run.network.stored_in(slot);
    if (stored && stored->role == StoredValue::Role::parameter)
      call.parameter_count += stored->variable->numel();
  }
  call.outputs.resize(std::min(outputs.size(), operation.outputs.size()));
  return call;
}

void execute_one(Run& run, const Operation& operation) {
  using Kind = Operator::Kind;
  const Kind kind = operation.op->kind;
  const auto has_known_input = [&](size_t slot) { return run.values[slot].is_known; };
  const bool is_known =
      kind == Kind::of_shape ||
      (kind == Kind::of_first && !operation.inputs.empty() &&
       has_known_input(operation.inputs[0])) ||
      (kind == Kind::plain && std::ranges::all_of(operation.inputs, has_known_input));
  // An exporter must see how known values follow from sizes, since it leaves those open.
  const Unobserved unobserved(is_known && !is_exporting());
  const LayerScope layer(operation.name);
  Results results = operation.op->apply({run, operation, is_known ? cpu : run.device});
  if (layer.is_watched() && !is_known) layer.report(described(run, operation, results.tensors));
  if (kind == Kind::control) return;
  if (results.are_one_sequence) {
    if (operation.outputs.size() != 1 || operation.outputs[0] == no_slot)
      refuse("needs one output");
    run.values[operation.outputs[0]] = {{}, is_known, std::make_shared<Tensors>(results.tensors)};
    return;
  }
  for (size_t k = 0; k < operation.outputs.size(); ++k) {
    if (operation.outputs[k] == no_slot) continue;
    if (k >= results.tensors.size() || !results.tensors[k].defined())
      refuse("it has no output ", k);
    run.values[operation.outputs[k]] = {std::move(results.tensors[k]), is_known};
  }
}

std::string declared_shape(const ValueInfoProto& info) {
  std::string text;
  for (const Dimension& each : *info.shape) {
    text += text.empty() ? "" : ", ";
    text += each.size >= 0 ? join(each.size) : each.name.empty() ? "?" : each.name;
  }
  return join("[", text, "]");
}

Tensor checked_input(const Run& run, const ValueInfoProto& info, const Tensor& x) {
  const std::string& name = info.name;
  if (!x.defined()) refuse("input \"", name, "\" is undefined");
  DType dtype = *dtype_of_code(info.type);
  if (is_floating(dtype)) dtype = run.floats.value_or(dtype);
  const bool may_widen = (x.dtype() == i32 && dtype == i64) || widens(x.dtype(), dtype);
  if (x.dtype() != dtype && !may_widen)
    refuse("input \"", name, "\" needs ", dtype, ", got ", x.dtype(), "; convert with to()");
  if (info.shape &&
      !std::ranges::equal(*info.shape, x.shape(), [](const Dimension& wanted, int64_t size) {
        return wanted.size < 0 || wanted.size == size;
      }))
    refuse("input \"", name, "\" needs shape ", declared_shape(info), ", got ", x.shape());
  if (x.device() != run.device && !x.is_scalar())
    refuse("input \"", name, "\" needs to be on ", run.device, ", got ", x.device());
  return x.to(promoted(x.dtype(), dtype));
}

/// The weights set the run's device and floats. With no weights, the inputs do.
void start(Run& run, const Tensors& inputs) {
  bool has_weights = false;
  run.values[no_slot].is_known = true;
  for (const auto& [slot, stored] : run.network.stored) {
    const Tensor& value = (run.values[slot] = stored.variable ? Value{stored.variable->value()}
                                                              : Value{stored.tensor.value, true})
                              .tensor;
    if (!stored.variable) continue;
    has_weights = true;
    run.device = value.device();
    if (value.dtype() != stored.dtype) run.floats = value.dtype();
  }
  for (size_t k = 0; k < inputs.size() && !has_weights; ++k) {
    if (!inputs[k].defined()) continue;
    if (inputs[k].device().is_gpu()) run.device = inputs[k].device();
    if (inputs[k].dtype() == f64 && dtype_of_code(run.network.inputs[k].type) == f32)
      run.floats = f64;
  }
  for (size_t k = 0; k < inputs.size(); ++k)
    run.values[run.network.main.inputs[k]] = {checked_input(run, run.network.inputs[k], inputs[k])};
}

void replace_defaults(Run& run, const StateDict& named) {
  if (run.network.optional_inputs.empty()) return;
  for (const auto& [slot, stored] : run.network.stored) {
    if (const auto given = named.find(stored.input); given != named.end())
      run.values[slot] = {
          checked_input(run, run.network.optional_inputs.at(stored.input), given->second)};
  }
}

}  // namespace

void Run::execute(const Subgraph& graph) {
  for (const Operation& operation : graph.operations) {
    try {
      execute_one(*this, operation);
    } catch (const OutOfMemory&) {
      throw;
    } catch (Error& error) {
      prefix_error(error, join(name_of(*operation.op), " \"", operation.name, "\""));
      throw;
    }
    for (const size_t slot : operation.last_uses)
      values[slot] = {.is_known = values[slot].is_known};
  }
}

Tensors run(const Network& network, const Tensors& inputs, bool is_training,
            const StateDict& named) {
  try {
    Run run{network, std::vector<Value>(network.slot_count), is_training};
    start(run, inputs);
    replace_defaults(run, named);
    run.execute(network.main);
    const Operation all_outputs{.inputs = network.main.outputs};
    Tensors outputs = Invocation(run, all_outputs, run.device).all();
    for (Tensor& output : outputs) output = output.to(run.device);
    return outputs;
  } catch (const OutOfMemory&) {
    throw;
  } catch (Error& error) {
    prefix_error(error, "onnx::Model");
    throw;
  }
}

}  // namespace reel::detail::onnx
