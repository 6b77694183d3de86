// ONNX files in and out. reel.h leaves this header out. docs/onnx.md lists the operators and
// limits.
#pragma once

#include <reel/detail/call_with.h>
#include <reel/detail/visibility.h>
#include <reel/nn/module.h>

#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

REEL_API_BEGIN

namespace reel::detail::onnx {
struct Network;
}

namespace reel::onnx {

/// An ONNX graph as a module, in eval mode at first. Its weights are its parameters, under the
/// names of their initializers; running statistics are buffers; bounds, scales and shapes are
/// constants. In training mode its batch norms use the batch's statistics, and its dropouts drop.
class Model : public nn::Module {
 public:
  /// The inputs that `run` needs, in the graph's order.
  [[nodiscard]] const std::vector<std::string>& input_names() const;
  /// The outputs that it gives, in the graph's order.
  [[nodiscard]] const std::vector<std::string>& output_names() const;
  /// The shape that the file declares for an input, with -1 for a dynamic size; nothing if it
  /// declares none.
  [[nodiscard]] std::optional<Shape> input_shape(const std::string& name) const;
  /// The dtype of an input, as the model was loaded.
  [[nodiscard]] DType input_dtype(const std::string& name) const;
  /// The text that the file holds in its `metadata_props`.
  [[nodiscard]] const std::map<std::string, std::string>& metadata() const;

  /// All outputs by name, from inputs by name. An input that has a default in the file may be given
  /// too.
  [[nodiscard]] StateDict run(const StateDict& inputs) const;
  /// The first output of a graph with one input.
  Tensor operator()(const Tensor& input) const;

  /// The part that computes the value of that name in the graph, such as a backbone. It has only
  /// the inputs and weights that it needs, and shares those weights with this model.
  [[nodiscard]] Model until(const std::string& value) const;

 private:
  friend struct detail::onnx::Network;
  /// All outputs, from the inputs in their order, for those who export the model.
  friend Tensors all_outputs_of(const char* op, const Model& model, const Tensors& list) {
    return model.run_in_order(op, list);
  }
  [[nodiscard]] Tensors run_in_order(const char* op, const Tensors& list) const;
  explicit Model(detail::onnx::Network network);

  std::shared_ptr<const detail::onnx::Network> network_;
};

/// Reads a model of opset 11 to 29, with any external data from its folder or below. One with
/// operators that reel lacks is refused with a list of them.
[[nodiscard]] Model load(const std::filesystem::path& path);
/// The same from memory, for a model with no external data.
[[nodiscard]] Model load(std::span<const std::byte> bytes);

/// What `save` writes.
struct SaveOptions {
  /// The module that a function calls, whose weights then keep their `state_dict` names.
  const nn::Module* module = nullptr;
  std::vector<int> dynamic_axes = {0};        ///< of each input that has them; `{}` fixes all sizes
  std::vector<std::string> input_names = {};  ///< in place of input0, input1, ...
  std::vector<std::string> output_names = {};        ///< in place of output0, output1, ...
  std::map<std::string, std::string> metadata = {};  ///< text for the file's `metadata_props`
};

}  // namespace reel::onnx

namespace reel::detail::onnx {

void save(const std::filesystem::path& path, const ListFunction& f, const Tensors& examples,
          const reel::onnx::SaveOptions& options);

/// Fills in what the options leave at its default from the file that the model came from.
void keep_interface(const reel::onnx::Model& model, reel::onnx::SaveOptions& options);

}  // namespace reel::detail::onnx

namespace reel::onnx {

/// Writes what `f`, a module or a function of tensors, computes for these example arguments. The
/// first axis of each stays dynamic, unless `f` takes no other size there. A module's weights keep
/// their `state_dict` names. The inputs are called input0, input1, ..., and the outputs output0,
/// output1, ...; but a `Model` keeps its names, its dynamic axes and its metadata.
///
/// `f` takes up to 12 tensors or one `Tensors`, and returns what `compile` allows. It is called
/// several times, at other sizes too. An op that ONNX cannot express is refused by name. So is a
/// graph whose results differ from those of `f`.
template <class F>
void save(const std::filesystem::path& path, const F& f, const Tensors& examples,
          SaveOptions options = {}) {
  if constexpr (std::derived_from<F, nn::Module>) options.module = &f;
  if constexpr (std::same_as<F, Model>) detail::onnx::keep_interface(f, options);
  detail::onnx::save(
      path, [&](const Tensors& list) { return detail::call_with("onnx::save", f, list); }, examples,
      options);
}

}  // namespace reel::onnx

REEL_API_END
