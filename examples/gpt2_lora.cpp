// gpt2_lora WEIGHTS [ID...]: distilbert/distilgpt2 continues some token ids, and then takes LoRA
// steps on them. WEIGHTS is the published model.safetensors.
#include <cstdlib>
#include <iostream>

#include "models/gpt2.h"

using namespace reel;

int main(int argc, char** argv) try {
  if (argc < 2 || argc == 3) {
    std::cerr << "usage: gpt2_lora model.safetensors [two or more token ids]\n";
    return 2;
  }
  std::vector<int64_t> ids;
  for (int k = 2; k < argc; ++k) ids.push_back(std::atol(argv[k]));
  if (ids.empty()) ids = {464, 3139, 286, 4881, 318};  // "The capital of France is"
  const Tensor prompt = tensor(ids);

  models::Gpt2 net = models::load_distilgpt2(argv[1]);
  for (const int64_t id : net.generate(prompt, 20).to_vector<int64_t>()) std::cout << id << ' ';

  manual_seed(0);
  optim::Adam optimizer(net.add_adapters(8), {.lr = 1e-3});
  const auto step = compile([&] { return optimizer.step([&] { return net.loss(prompt); }); });
  const Tensor before = step();
  for (int k = 0; k < 4; ++k) step();
  const Tensor after = net.loss(prompt);
  std::cout << "\nfive LoRA steps take the loss from " << before << " to " << after << '\n';
  return after < before ? 0 : 1;
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
