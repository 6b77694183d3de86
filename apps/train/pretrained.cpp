#include "pretrained.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "json.h"

namespace train {
namespace {

using namespace reel;

Tensor bytes_in(const fs::path& file) {
  std::vector<uint8_t> bytes(fs::file_size(file));
  if (!std::ifstream(file, std::ios::binary)
           .read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes)))
    fail(file, " cannot be read");
  return tensor(bytes);
}

onnx::Model model_in(const Tensor& bytes) {
  return onnx::load(std::as_bytes(bytes.data<uint8_t>()));
}

/// The shape of its one input.
Shape declared_shape(const onnx::Model& model) {
  if (model.input_names().size() != 1)
    fail("the model must have one input, and has ",
         Json(model.input_names()).dump(-1, ' ', true, Json::error_handler_t::replace));
  const Shape shape = model.input_shape(model.input_names()[0]).value_or(Shape());
  if (shape.size() > 0 && shape[0] >= 0)
    fail("the model takes only batches of ", shape[0], "; export it with a dynamic first axis");
  return shape;
}

/// With its external data inside.
Tensor saved_again(const onnx::Model& model) {
  Shape shape = declared_shape(model);
  onnx::SaveOptions options{
      .dynamic_axes = {}, .input_names = model.input_names(), .metadata = model.metadata()};
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] >= 0) continue;
    options.dynamic_axes.push_back(axis);
    shape.set(axis, axis == 0 ? 2 : 32);
  }
  std::string folder = fs::temp_directory_path() / "reel-train-XXXXXX";
  if (!mkdtemp(folder.data())) fail("cannot make a folder in ", fs::temp_directory_path());
  const std::unique_ptr<char, void (*)(char*)> removal(folder.data(),
                                                       [](char* path) { fs::remove_all(path); });
  onnx::save(folder + "/model.onnx", model,
             {zeros(shape, model.input_dtype(model.input_names()[0]))}, options);
  return bytes_in(folder + "/model.onnx");
}

Encoding with_scaling(Encoding encoding, const std::string& inputs, bool scales_targets) {
  if (inputs != "standard") {
    encoding.passes_values = true;
    const DType dtype = encoding.scaling.at("input_shift").dtype();
    encoding.scaling["input_shift"] = scalar(0, dtype);
    encoding.scaling["input_scale"] = scalar(inputs == "unit" ? 255 : 1, dtype);
  }
  if (!scales_targets && !encoding.has_classes()) {
    encoding.scaling["target_shift"] = zeros_like(encoding.constant);
    encoding.scaling["target_scale"] = ones_like(encoding.constant);
  }
  return encoding;
}

/// On the first rows of the training part, in the target's own units.
double first_loss(const Tensor& onnx, const Encoding& encoding, const data::Batch& train) {
  manual_seed(0);
  nn::Sequential net(Pretrained(onnx, encoding));
  net.to(f32);
  net.eval();
  const Tensor outputs = encoding.applied(net, train.x[slice(0, 256)]),
               targets = train.y[slice(0, 256)];
  return (encoding.has_classes() ? nn::cross_entropy(outputs, targets)
                                 : nn::mse_loss(outputs.to(f64), targets))
      .item();
}

}  // namespace

Tensor onnx_bytes_of(const fs::path& file) {
  const onnx::Model model = onnx::load(file);
  declared_shape(model);
  Tensor bytes = bytes_in(file);
  try {
    static_cast<void>(model_in(bytes));
    return bytes;
  } catch (const Error&) {  // all that the bytes can lack is external data
    return saved_again(model);
  }
}

Settled settled_by(const Tensor& bytes) {
  const Metadata notes = model_in(bytes).metadata();
  Settled settled;
  if (notes.contains(table_key)) settled.table = data::TableEncoder::from_json(notes.at(table_key));
  if (notes.contains(classes_key))
    settled.class_names = parse_json(classes_key, notes.at(classes_key));
  return settled;
}

Pretrained::Pretrained(const Tensor& bytes, const Encoding& encoding)
    : graph(add("onnx", model_in(bytes))) {
  if (graph.parameters().empty()) fail("the model has no weights to train");
  const NoGrad no_grad;
  const Tensor blank = zeros(encoding.input_shape(),
                             encoding.keeps_f64 ? f64 : graph.parameters()[0].dtype()),
               x = stack({blank, blank});
  const StateDict outputs = outputs_for(x);
  // A classifier of scikit-learn gives its labels first.
  const auto first = std::ranges::find_if(graph.output_names(), [&](const auto& name) {
    return is_floating(outputs.at(name).dtype());
  });
  if (first == graph.output_names().end() || outputs.at(*first).is_scalar() ||
      outputs.at(*first).size(0) != 2)
    fail("the model needs an output of floats with a row for each sample");
  output_ = *first;
  const Tensor y = features_of(x);
  gives_probabilities_ =
      encoding.has_classes() && y.size(1) > 1 && all(y >= 0) && all(abs(sum(y, 1) - 1) < 1e-4);
  if (y.size(1) != encoding.outputs()) add_head(y.size(1), encoding);
}

/// It starts as the graph's own outputs, where the classes tell which those are.
void Pretrained::add_head(int64_t width, const Encoding& encoding) {
  head_.emplace(add("head", nn::Linear(width, encoding.outputs())));
  head_->to(graph.parameters()[0].dtype());
  std::vector<int64_t> picked;
  for (const std::string& name : encoding.class_names) {
    const Json label = Json::parse(name, nullptr, false);
    if (label.is_number_unsigned() && label < width) picked.push_back(label);
  }
  const bool is_one_logit = width == 1 && encoding.class_names.size() == 2;
  if (!is_one_logit && std::ssize(picked) != encoding.outputs()) return;
  head_->weight.assign(is_one_logit ? tensor({{0}, {1}}) : one_hot(tensor(picked), width));
  head_->bias->assign(zeros({encoding.outputs()}));
}

StateDict Pretrained::outputs_for(Tensor x) const {
  const Shape declared = declared_shape(graph);
  const bool has_channels_last =
      x.ndim() == 4 && declared.size() == 4 && declared[1] != x.size(1) && declared[3] == x.size(1);
  if (has_channels_last) x = permute(x, {0, 2, 3, 1});
  int64_t count = declared.size() > 0 ? 1 : 0;  // of a sample's elements; 0 if that is open
  for (int axis = 1; axis < std::ssize(declared); ++axis)
    count *= std::max<int64_t>(declared[axis], 0);
  if (count * x.size(0) == x.numel()) x = reshape(x, declared);
  if (x.ndim() > std::ssize(declared) && declared.size() > 1)
    x = squeeze(x, 1);  // a channel that reel-train has added
  const std::string& name = graph.input_names()[0];
  return graph.run(
      {{name, is_floating(graph.input_dtype(name)) ? x : x.to(graph.input_dtype(name))}});
}

Tensor Pretrained::features_of(const Tensor& x) const {
  const Tensor y = flatten(unsqueeze(outputs_for(x).at(output_), 1), 1);
  return gives_probabilities_ ? log(y + 1e-30) : y;
}

Tensor Pretrained::operator()(const Tensor& x) const {
  return head_ ? (*head_)(features_of(x).to(head_->weight.dtype())) : features_of(x);
}

Encoding scaled_encoding(Dataset& set, Recipe& recipe, const Tensor& onnx) {
  if (!onnx.defined()) {
    if (recipe.scaling == "auto") recipe.scaling = "standard";
    return with_scaling(set.encoding, recipe.scaling, true);
  }
  const onnx::Model model = model_in(onnx);
  const bool takes_f64 = model.input_dtype(model.input_names()[0]) == f64 &&
                         !model.parameters().empty() && model.parameters()[0].dtype() == f32;
  std::vector<std::string> choices{recipe.scaling};
  if (recipe.scaling == "auto") {
    choices = {"standard", "none"};
    if (set.train.x.ndim() > 2 || set.train.x.dtype() == u8) choices.emplace_back("unit");
    if (model.metadata().contains(classes_key) ||
        !is_floating(model.input_dtype(model.input_names()[0])))
      choices = {"none"};
  }
  std::optional<Encoding> best;
  std::string failure;
  double lowest = HUGE_VAL;
  for (const std::string& choice : choices) {
    for (const bool scales_targets : {true, false}) {
      Encoding each = with_scaling(set.encoding, choice, scales_targets);
      each.keeps_f64 = takes_f64;
      try {
        const double loss =
            scales_targets || !each.has_classes() ? first_loss(onnx, each, set.train) : lowest;
        if (!(loss < lowest)) continue;
        lowest = loss;
        best = each;
        recipe.scaling = choice;
      } catch (const Error& error) {
        if (failure.empty()) failure = error.what();
      }
    }
  }
  if (!best)
    fail(recipe.model,
         " does not take this data: ", failure.empty() ? "its loss is not finite" : failure);
  set.description +=
      text("\nScaling: ", recipe.scaling,
           choices.size() > 1 ? ", under which the model fits best; --scaling sets another" : "");
  return *best;
}

}  // namespace train
