// reel-run-onnx FOLDER...: runs each folder's model.onnx on its inputs.safetensors, for the Python
// tests to judge. It writes eager.safetensors and compiled.safetensors there, or error.txt.
#include <reel/onnx.h>
#include <reel/reel.h>

using namespace reel;

namespace {

void run_in(const std::filesystem::path& folder) {
  const onnx::Model model = onnx::load(folder / "model.onnx");
  const StateDict inputs = load(folder / "inputs.safetensors");
  Metadata roles;
  for (const auto& [name, variable] : model.named_parameters()) roles[name] = "parameter";
  for (const auto& [name, variable] : model.named_buffers()) roles[name] = "buffer";
  save(folder / "eager.safetensors", model.run(inputs), roles);

  Tensors arguments;
  for (const std::string& name : model.input_names()) arguments.push_back(inputs.at(name));
  const auto compiled =
      compile([&](const Tensors& list) { return detail::call_with("test", model, list); });
  compiled(arguments);
  StateDict outputs;
  for (size_t k = 0; const Tensor& output : compiled(arguments))
    outputs[model.output_names()[k++]] = output;
  save(folder / "compiled.safetensors", outputs, {{"explain", compiled.explain()}});
}

}  // namespace

int main(int argc, char** argv) {
  for (const std::filesystem::path folder : std::span(argv + 1, argv + argc)) {
    try {
      run_in(folder);
    } catch (const Error& error) {
      save_bytes(folder / "error.txt", error.what());
    }
  }
}
