#include <reel/detail/thread_state.h>
#include <reel/internal/observer.h>
#include <reel/internal/read_file.h>
#include <reel/internal/system.h>

#include <algorithm>

#include "import/network.h"

namespace reel {

using detail::fail;
using detail::onnx::Network;
using detail::onnx::StoredValue;

namespace {

constexpr const char* op = "onnx::Model";

/// A name that a module takes: one with no empty part between dots, and not yet taken.
std::string member_name(std::string name, std::set<std::string>& taken) {
  for (size_t at = 0; at < name.size(); ++at) {
    if (name[at] == '.' && (at == 0 || at + 1 == name.size() || name[at + 1] == '.'))
      name[at] = '_';
  }
  while (!taken.insert(name).second) name += detail::join("_", taken.size());
  return name;
}

std::string listed(const std::vector<std::string>& names) {
  std::string text;
  for (const std::string& name : names)
    text += detail::join(text.empty() ? "\"" : ", \"", name, "\"");
  return text.empty() ? "none" : text;
}

const detail::onnx::ValueInfoProto& input_of(const Network& network, const std::string& name) {
  for (const auto& info : network.inputs) {
    if (info.name == name) return info;
  }
  if (network.optional_inputs.contains(name)) return network.optional_inputs.at(name);
  fail(op, "there is no input \"", name, "\"; the inputs are ", listed(network.input_names));
}

onnx::Model loaded(const std::string& source, auto&&... input) {
  const detail::Unobserved unobserved;
  try {
    return Network::model_of(detail::onnx::parse_model(input...));
  } catch (const Error& error) {
    fail("onnx::load", source, ": ", error.what());
  }
}

}  // namespace

reel::onnx::Model Network::model_of(const ModelProto& model) {
  Network network = link(model);
  assign_roles(network, model);
  fuse(network);
  network.notes = model.notes;
  return reel::onnx::Model(std::move(network));
}

namespace onnx {

Model::Model(Network network) : Module("onnx::Model") {
  std::set<std::string> taken;
  for (auto& [slot, stored] : network.stored) {
    if (stored.role == StoredValue::Role::constant) continue;
    const bool is_buffer = stored.role == StoredValue::Role::buffer;
    if (!stored.variable) {
      stored.member = member_name(stored.tensor.name, taken);
      const Tensor value = std::move(stored.tensor.value);
      stored.dtype = value.dtype();
      stored.variable.emplace(value, !is_buffer);
    }
    is_buffer ? share_buffer(stored.member, *stored.variable)
              : add(stored.member, *stored.variable);
  }
  network_ = std::make_shared<Network>(std::move(network));
  eval();
  static_cast<void>(parameters());  // a loaded model may serve as it is, with no optimizer
}

const std::vector<std::string>& Model::input_names() const { return network_->input_names; }
const std::vector<std::string>& Model::output_names() const { return network_->output_names; }
const Metadata& Model::metadata() const { return network_->notes; }

std::optional<Shape> Model::input_shape(const std::string& name) const {
  const auto& declared = input_of(*network_, name).shape;
  if (!declared) return {};
  Shape shape;
  for (const auto& each : *declared) shape.push_back(std::max<int64_t>(each.size, -1));
  return shape;
}

DType Model::input_dtype(const std::string& name) const {
  return *detail::onnx::dtype_of_code(input_of(*network_, name).type);
}

StateDict Model::run(const StateDict& inputs) const {
  for (const auto& [name, value] : inputs) input_of(*network_, name);
  Tensors ordered;
  for (const std::string& name : input_names()) {
    const auto found = inputs.find(name);
    if (found == inputs.end())
      fail(op, "input \"", name, "\" is missing; the inputs are ", listed(input_names()));
    ordered.push_back(found->second);
  }
  const Tensors outputs =
      as_layer([&] { return detail::onnx::run(*network_, ordered, training(), inputs); });
  StateDict named;
  for (size_t k = 0; k < outputs.size(); ++k) named[output_names()[k]] = outputs[k];
  return named;
}

Tensor Model::operator()(const Tensor& input) const {
  if (input_names().size() != 1)
    fail(op, "a call needs a graph with one input, but the inputs are ", listed(input_names()),
         "; use run()");
  return as_layer([&] { return detail::onnx::run(*network_, {input}, training())[0]; });
}

Model Model::until(const std::string& value) const {
  if (!network_->named_slots.contains(value))
    fail("onnx::Model::until", "the graph has no value \"", value, "\"");
  const detail::Unobserved unobserved;
  Model part(cut_at(*network_, value));
  if (training()) part.train();
  return part;
}

Model load(const std::filesystem::path& path) {
  return detail::within_memory("onnx::load", path, [](const std::filesystem::path& file) {
    return loaded(detail::utf8_of(file), detail::FileSource("onnx::load", file),
                  file.has_parent_path() ? file.parent_path() : ".");
  });
}

Model load(std::span<const std::byte> bytes) {
  return detail::within_memory("onnx::load", "the buffer", [&](const std::filesystem::path& name) {
    return loaded(detail::utf8_of(name),
                  std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
  });
}

Tensors Model::run_in_order(const char* op, const Tensors& list) const {
  const std::vector<std::string>& names = input_names();
  if (list.size() != names.size())
    fail(op, "the model takes ", listed(names), ", got ", list.size(), " examples");
  StateDict inputs;
  for (size_t k = 0; k < list.size(); ++k) inputs[names[k]] = list[k];
  const StateDict named = run(inputs);
  Tensors outputs;
  for (const std::string& name : output_names()) outputs.push_back(named.at(name));
  return outputs;
}

}  // namespace onnx
}  // namespace reel
