// A program with the flags of a game engine: no RTTI, and hidden symbols.
#include <reel/onnx.h>
#include <reel/reel.h>

#include <sstream>

#include "expect.h"

using namespace reel;

namespace {

struct Block : nn::Module {
  nn::Linear layer = add("layer", nn::Linear(4, 4));
  Tensor operator()(const Tensor& x) const { return x + tanh(layer(x)); }
};

struct Downhill {
  Tensor operator()(const optim::Iterate& at) const { return -at.gradient; }
};

bool refuses(const auto& action, std::string_view words) {
  try {
    action();
  } catch (const Error& error) {
    return std::string_view(error.what()).find(words) != std::string_view::npos;
  }
  return false;
}

void share_the_modes_with_the_library() {
  const Variable w(ones({2}));
  {
    const NoGrad off;
    EXPECT(!(w * 2).requires_grad());
  }
  EXPECT((w * 2).requires_grad());
}

void use_modules() {
  nn::Sequential net(nn::Linear(2, 4), Block(), nn::Linear(4, 1));
  nn::replace(net[1].as<Block>(), Block());
  nn::replace(net[1].as<Block>().layer, nn::Linear(4, 4, {.bias = false}));
  EXPECT(refuses([&] { (void)net[1].as<nn::Linear>(); }, "it is Block"));
  EXPECT(refuses([&] { nn::replace<nn::Module>(net[1].as<Block>(), nn::Module()); }, "own type"));

  std::ostringstream text;
  text << net << '\n' << Block();
  EXPECT(text.str().find("\n  (1) Block: 16 parameters") != std::string::npos);
  EXPECT(text.str().find("\nBlock: 20 parameters") != std::string::npos);

  optim::Adam adam(net.parameters(), {.lr = 0.02});
  const Tensor x = randn({32, 2}), y = matmul(x, ones({2, 1}));
  const auto step = compile([&] { return adam.step([&] { return nn::mse_loss(net(x), y); }); });
  for (int k = 0; k < 300; ++k) step();
  EXPECT(step().item() < 0.05);
}

void use_rules_of_its_own() {
  const Function bowl = [](const Tensor& x) { return sum(square(x - 1)); };
  const optim::Result result = optim::minimize(bowl, zeros({2}, f64), {.direction = Downhill{}});
  EXPECT(allclose(result.x, ones({2}, f64), 1e-6));
}

}  // namespace

int main() {
  manual_seed(0);
  share_the_modes_with_the_library();
  use_modules();
  use_rules_of_its_own();
}
