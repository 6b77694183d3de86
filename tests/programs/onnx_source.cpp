// reel-onnx-source FOLDER: takes each NAME.onnx through save_source and the C compiler. It must
// give the outputs in NAME.safetensors from the inputs there.
#include <reel/onnx.h>

#include <iostream>

#include "support/c_function.h"

using namespace reel;

namespace {

bool agrees(const std::filesystem::path& path) {
  const onnx::Model model = onnx::load(path);
  const StateDict stored = load(std::filesystem::path(path).replace_extension("safetensors"));
  Tensors inputs, examples, wanted;
  for (const std::string& name : model.input_names()) {
    inputs.push_back(stored.at("input." + name));
    examples.push_back(zeros_like(inputs.back()));
  }
  for (const std::string& name : model.output_names())
    wanted.push_back(stored.at("output." + name));
  const std::optional<Tensors> got = test::CFunction(model, examples, wanted)(inputs);
  return got && std::ranges::equal(*got, wanted, [](const Tensor& a, const Tensor& b) {
           return allclose(a, b, 0, 1e-4 * std::max(1.0, amax(abs(b)).item()));
         });
}

}  // namespace

int main(int argc, char** argv) try {
  int passed = 0, failed = 0;
  for (const auto& entry : std::filesystem::directory_iterator(argc == 2 ? argv[1] : "")) {
    if (entry.path().extension() != ".onnx") continue;
    const bool is_right = agrees(entry.path());
    ++(is_right ? passed : failed);
    std::cout << entry.path().filename().string() << (is_right ? " agrees\n" : " differs\n");
  }
  return passed > 0 && failed == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
