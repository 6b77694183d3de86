// A loaded model as a module. tests/programs/test_onnx_import.py checks the operators.
#include <reel/onnx.h>

#include "support/helpers.h"

namespace reel::test {
namespace {

class OnnxModel : public testing::Test {
 protected:
  static nn::Sequential seeded_net() {
    manual_seed(0);
    return {nn::Conv2d(1, 3, 3), nn::BatchNorm2d(3), nn::Tanh(), nn::Flatten(), nn::Linear(12, 2)};
  }

  onnx::Model exported() {
    net.eval();
    onnx::save(scratch / "net.onnx", net, {zeros({2, 1, 4, 4})});
    onnx::Model loaded = onnx::load(scratch / "net.onnx");
    loaded.to(device());
    net.to(device());
    return loaded;
  }

  Scratch scratch;
  nn::Sequential net = seeded_net();
  onnx::Model model = exported();
  Tensor x = randn({6, 1, 4, 4}, f32, device()), labels = randint(0, 2, {6}, i64, device());
};

TEST_F(OnnxModel, TrainsCompiledAsTheModuleThatItCameFrom) {
  EXPECT_FALSE(model.training());
  model.train();
  net.train();
  optim::SGD own(model.parameters(), {.lr = 0.1}), original(net.parameters(), {.lr = 0.1});
  const auto step = compile(
      [&](const Tensor& input) {
        return own.step([&] { return nn::cross_entropy(model(input), labels); });
      },
      {.strict = true});
  for (int k = 0; k < 3; ++k)
    EXPECT_CLOSE(step(x), original.step([&] { return nn::cross_entropy(net(x), labels); }), 1e-5);
  for (const char* name : {"0.weight", "1.bias", "1.running_mean", "4.weight"})
    EXPECT_CLOSE(model.state_dict().at(name), net.state_dict().at(name), 1e-4);
  EXPECT_EQ(model.named_buffers().size(), 2);
}

TEST_F(OnnxModel, ConvertsChecksItsGradientsAndMaps) {
  EXPECT_TRUE(passes(gradcheck([&] { return sum(square(model(x))); }, model.parameters())));
  const Tensor before = model(x);
  EXPECT_CLOSE(vmap([&](const Tensor& image) { return model(unsqueeze(image, 0))[0]; })(x), before,
               1e-5);
  model.to(f64);
  EXPECT_CLOSE(model(x.to(f64)), before.to(f64), 1e-5);
  EXPECT_ERROR("needs f64, got f32", model(x));
}

TEST_F(OnnxModel, KeepsItsStateInAFile) {
  for (const Variable& each : model.parameters()) each *= 2;
  save(scratch / "state.safetensors", model.state_dict());
  const std::string bytes = scratch.read("net.onnx");
  onnx::Model other = onnx::load(std::as_bytes(std::span(bytes)));
  other.load_state_dict(load(scratch / "state.safetensors"));
  EXPECT_CLOSE(other(x.to(cpu)), model(x), 1e-5);
}

TEST_F(OnnxModel, CutsOutAPartThatSharesItsState) {
  const auto both = [&](const Tensor& images, const Tensor& shift) {
    return Tensors{net(images), net(images) + shift * 2};
  };
  onnx::save(scratch / "two.onnx", both, {x, draw({6, 2}, f32)}, {.module = &net});
  onnx::Model whole = onnx::load(scratch / "two.onnx");
  whole.to(device());
  whole.train();
  onnx::Model part = whole.until("output0");
  EXPECT_EQ(part.input_names(), std::vector<std::string>{"input0"});
  net.train();
  EXPECT_CLOSE(part(x), net(x), 1e-4);
  EXPECT_CLOSE(whole.state_dict().at("1.running_mean"), net.state_dict().at("1.running_mean"),
               1e-4);
  optim::SGD(part.parameters(), {.lr = 0.1}).step([&] { return sum(part(x)); });
  EXPECT_SAME(whole.state_dict().at("4.bias"), part.state_dict().at("4.bias"));
  EXPECT_FALSE(equal(whole.state_dict().at("4.bias"), net.state_dict().at("4.bias")));
  EXPECT_TRUE(whole.until("input1").parameters().empty());
  EXPECT_ERROR("has no value \"output1\"", part.until("output1"));
}

TEST_F(OnnxModel, NamesAnInputThatIsWrong) {
  EXPECT_ERROR("\"input0\" needs shape [batch, 1, 4, 4], got [1, 4, 4]", model(x[0]));
  EXPECT_ERROR("\"input0\" is missing", model.run({}));
  EXPECT_ERROR("no input \"image\"; the inputs are \"input0\"", model.run({{"image", x}}));
  EXPECT_ERROR("is undefined", model(Tensor()));
}

TEST_F(OnnxModel, IsRefusedAtEachTruncation) {
  const std::string bytes = scratch.read("net.onnx");
  for (size_t size = 0; size < bytes.size(); ++size)
    EXPECT_ERROR("onnx::load: the buffer: ",
                 onnx::load(std::as_bytes(std::span(bytes).first(size))))
        << size;
  EXPECT_ERROR("no ONNX file", onnx::load(scratch.write("text.onnx", "name,age\nAda,36\n")));
}

}  // namespace
}  // namespace reel::test
