// reel-memory JOB MODEL: the peak resident size of the whole process, in MB, for a job on an ONNX
// model with one input, on one thread. memory.py makes the models and runs the jobs.
//
//   load                      only loads it
//   head, head-compiled       three steps of SGD on the parameters named "classifier", at batch 8
//   train, train-compiled     the same on all parameters, at batch 1
#include <reel/onnx.h>
#include <reel/reel.h>

#include <fstream>
#include <iostream>

using namespace reel;

namespace {

void train(onnx::Model& model, bool is_head, bool compiles) {
  Shape shape = *model.input_shape(model.input_names()[0]);
  shape.set(0, is_head ? 8 : 1);
  std::vector<Variable> trained;
  for (const auto& [name, variable] : model.named_parameters()) {
    variable.set_requires_grad(!is_head || name.starts_with("classifier"));
    if (variable.requires_grad()) trained.push_back(variable);
  }
  optim::SGD sgd(trained, {.lr = 1e-3});
  const auto step = [&](const Tensor& x) {
    return sgd.step([&] { return mean(square(model(x))); });
  };
  const auto compiled = compile(step);
  const Tensor x = randn(shape);
  for (int k = 0; k < 3; ++k) compiles ? compiled(x) : step(x);
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) throw Error("usage: reel-memory JOB MODEL.onnx");
  set_num_threads(1);
  const std::string job = argv[1];
  onnx::Model model = onnx::load(argv[2]);
  if (job != "load") train(model, job.starts_with("head"), job.ends_with("compiled"));
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (double kib = 0; word == "VmHWM:" && status >> kib) std::cout << kib * 1024 / 1e6 << '\n';
  }
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
