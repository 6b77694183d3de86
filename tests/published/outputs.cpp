// reel-published resnet|gpt2 WEIGHTS INPUTS OUTPUTS: what the examples' models give, for
// test_published.py to compare with PyTorch.
#include <iostream>

#include "models/gpt2.h"
#include "models/resnet.h"

using namespace reel;

static StateDict gradients_of(const nn::Module& net, const Tensor& loss) {
  loss.backward();
  StateDict all{{"loss", loss.detach()}};
  for (const auto& [name, parameter] : net.named_parameters()) {
    if (parameter.grad().defined()) all[name] = parameter.grad();
  }
  return all;
}

static StateDict resnet(const char* weights, const StateDict& in) {
  models::ResNet18 net = models::load_resnet18(weights);
  StateDict out{{"peak_bytes", scalar(stats().peak_bytes)}};
  net.eval();
  {
    const NoGrad no_grad;
    out["logits"] = net(in.at("images"));
    out["compiled_logits"] =
        compile([&](const Tensor& x) { return net(x); }, {.strict = true})(in.at("images"));
  }
  nn::replace(net.fc, nn::Linear(512, 10));
  net.fc.load_state_dict(without_prefix("fc.", in));
  net.train();
  net.to(f64);  // in f32, a ReLU near 0 may fall on either side
  out.merge(gradients_of(net, nn::cross_entropy(net(in.at("images").to(f64)), in.at("labels"))));
  return out;
}

static StateDict gpt2(const char* weights, const StateDict& in) {
  models::Gpt2 net = models::load_distilgpt2(weights);
  StateDict out{{"peak_bytes", scalar(stats().peak_bytes)}};
  const Tensor& ids = in.at("ids");
  out["logits"] = net(ids, arange(ids.numel())).detach();
  net.add_adapters(4);
  net.load_state_dict(in, {.strict = false});
  out.merge(gradients_of(net, net.loss(ids)));
  return out;
}

int main(int argc, char** argv) try {
  if (argc != 5) return 2;
  save(argv[4], (std::string_view(argv[1]) == "resnet" ? resnet : gpt2)(argv[2], load(argv[3])));
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
