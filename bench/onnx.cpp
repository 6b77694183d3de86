// reel-onnx-bench MODEL INPUTS: the median microseconds of one compiled call on one thread, off the
// tape. minilm.py runs it in turn with ONNX Runtime. A third argument prints the program too.
#include <reel/onnx.h>
#include <reel/reel.h>

#include <algorithm>
#include <chrono>
#include <iostream>

using namespace reel;

int main(int argc, char** argv) try {
  if (argc < 3) throw Error("usage: reel-onnx-bench MODEL.onnx INPUTS.safetensors [--explain]");
  set_num_threads(1);
  const NoGrad no_grad;
  const onnx::Model model = onnx::load(argv[1]);
  Tensors inputs;
  const StateDict named = load(argv[2]);
  for (const auto& [name, value] : named) inputs.push_back(value);
  const auto call = compile(
      [&](const Tensors& list) {
        StateDict given;
        for (size_t k = 0; const auto& [name, value] : named) given[name] = list[k++];
        return model.run(given).at(model.output_names()[0]);
      },
      {.strict = true, .fixed = true});

  using Clock = std::chrono::steady_clock;
  for (int k = 0; k < 3; ++k) call(inputs);
  std::vector<double> times;
  for (const auto end = Clock::now() + std::chrono::seconds(1); Clock::now() < end;) {
    const auto start = Clock::now();
    call(inputs);
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  std::cout << times[times.size() / 2] << '\n';
  if (argc == 3) return 0;
  const Profiler profiler;
  call(inputs);
  std::cerr << call.explain() << '\n' << profiler << '\n';
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
