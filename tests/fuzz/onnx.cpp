// ONNX files. One that loads is run too, and must give its outputs or an Error.
#include <reel/onnx.h>

#include <algorithm>

#include "target.h"

namespace reel::fuzz {
namespace {

void run_onnx(std::string_view input) {
  const auto model = unless_refused([&] { return reel::onnx::load(written("in.onnx", input)); });
  // A Loop may rightly ask for 2^63 rounds, which the fuzzer could not tell from a hang.
  if (!model || input.find("Loop") != std::string_view::npos) return;
  unless_refused([&] {
    StateDict inputs;
    for (const std::string& name : model->input_names()) {
      Shape shape = model->input_shape(name).value_or(Shape(2));
      for (int axis = 0; axis < std::ssize(shape); ++axis)
        shape.set(axis, shape[axis] < 0 ? 2 : shape[axis]);
      inputs[name] = ones(shape, model->input_dtype(name));
    }
    const StateDict outputs = model->run(inputs);
    require(std::ranges::all_of(model->output_names(),
                                [&](const auto& name) { return outputs.at(name).defined(); }),
            "each output is there");
    return true;
  });
}

std::string exported(const Function& f, const Shape& shape) {
  reel::onnx::save(scratch("seed.onnx"), f, {ones(shape)});
  return contents_of(scratch("seed.onnx"));
}

std::vector<std::string> onnx_seeds() {
  manual_seed(0);
  nn::Sequential net(nn::Conv2d(1, 2, 2), nn::BatchNorm2d(2), nn::GELU(), nn::MaxPool2d(2),
                     nn::ConvTranspose2d(2, 1, 2), nn::AvgPool2d(2), nn::Flatten(),
                     nn::Linear(1, 2), nn::LayerNorm(2));
  net.eval();
  const nn::LSTM lstm(2, 1);
  const auto step = [](const Tensor& carry, const Tensor& row) {
    return std::pair(carry + row, tanh(carry));
  };
  return {
      exported(std::ref(net), {2, 1, 3, 3}),
      exported([&](const Tensor& x) { return lstm(x).output; }, {3, 1, 2}),
      exported([&](const Tensor& x) { return scan(step, zeros({2}), x).second; }, {3, 2}),
      exported(
          [](const Tensor& x) { return cumsum(sort(pad(flip(x, 0), {1, 1})).values, 0) / sum(x); },
          {3, 2})};
}

}  // namespace

const Target onnx{run_onnx, onnx_seeds};

}  // namespace reel::fuzz
