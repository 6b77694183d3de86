#include <algorithm>

#include "export/comparison.h"
#include "export/exporter.h"

namespace reel::detail::onnx {
namespace {

WeightNames names_in(const nn::Module* module) {
  WeightNames names;
  if (!module) return names;
  for (const char* role : {"parameter", "buffer"}) {
    for (const auto& [name, variable] :
         *role == 'p' ? module->named_parameters() : module->named_buffers()) {
      const Tensor value = variable.detach();
      names.emplace(Access::array(value), TensorProto{name, value.to(cpu), role});
    }
  }
  return names;
}

Names numbered(const Names& given, const char* kind, size_t count) {
  if (!given.empty() && given.size() != count)
    refuse("needs ", count, " ", kind, " names, got ", given.size());
  Names names = given;
  while (names.size() < count) names.push_back(join(kind, names.size()));
  return names;
}

bool draws(const PureTrace& trace) {
  return std::ranges::count(trace.steps, Prim::random, &PureTrace::Step::prim) > 0;
}

GraphProto graph_of(const std::vector<PureTrace>& traces, const Tensors& examples,
                    const reel::onnx::SaveOptions& options) {
  const WeightNames weights = names_in(options.module);
  Builder builder;
  Exporter exporter(builder, SizeFormulas(builder), traces, weights);
  const PureTrace& trace = exporter.first();
  if (trace.results.empty()) refuse("the function returns no tensor");
  if (options.module && options.module->training() && draws(trace))
    refuse("the module draws random numbers in training mode, as dropout does; call eval() first");
  const Names input_names = numbered(options.input_names, "input", examples.size());
  for (size_t k = 0; k < examples.size(); ++k) {
    const size_t value = trace.inputs[k];
    for (const Size& size : exporter.shape_of(value)) {
      const size_t count = exporter.axis_names.size();
      if (!is_fixed(size))
        exporter.axis_names.emplace(size, count == 0 ? "batch" : join("size", count));
    }
    const Symbol input = builder.declare(examples[k].dtype(), input_names[k]);
    builder.graph.inputs.push_back(exporter.info_of(value, input));
    exporter.bind(value, {input});
  }
  exporter.write_steps();
  exporter.write_results(numbered(options.output_names, "output", trace.results.size()));
  return std::move(builder.graph);
}

}  // namespace

void keep_interface(const reel::onnx::Model& model, reel::onnx::SaveOptions& options) {
  if (options.input_names.empty()) options.input_names = model.input_names();
  // A graph may give out an input, a weight or one value twice. Each needs a name of its own here.
  std::set<std::string> taken(options.input_names.begin(), options.input_names.end());
  for (const auto& [name, value] : model.state_dict()) taken.insert(name);
  const auto is_new = [&](const std::string& name) { return taken.insert(name).second; };
  if (options.output_names.empty() && std::ranges::all_of(model.output_names(), is_new))
    options.output_names = model.output_names();
  options.metadata.insert(model.metadata().begin(), model.metadata().end());
  if (options.dynamic_axes != reel::onnx::SaveOptions().dynamic_axes) return;
  for (const std::string& name : model.input_names()) {
    const Shape shape = model.input_shape(name).value_or(Shape());
    for (int axis = 1; axis < rank_of(shape); ++axis) {
      if (shape[axis] < 0 && std::ranges::count(options.dynamic_axes, axis) == 0)
        options.dynamic_axes.push_back(axis);
    }
  }
}

void save(const std::filesystem::path& path, const ListFunction& f, const Tensors& examples,
          const reel::onnx::SaveOptions& options) {
  ModelProto model{.opset = written_opset, .producer = "reel", .notes = options.metadata};
  try {
    if (!std::ranges::all_of(examples, &Tensor::defined)) refuse("an example is undefined");
    const Probes probes = probe(f, examples, options.dynamic_axes);
    model.graph = graph_of(probes.traces, examples, options);
    compare(model, f, examples, probes);
  } catch (const Error& error) {
    if (std::string_view(error.what()).starts_with("onnx::save")) throw;
    fail("onnx::save", error.what());
  }
  write_model(path, model);
}

}  // namespace reel::detail::onnx
