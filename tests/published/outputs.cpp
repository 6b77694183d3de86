// reel-published resnet|gpt2|onnx WEIGHTS INPUTS OUTPUTS: what the examples' models or an ONNX file
// give, for the tests here to compare with PyTorch and ONNX Runtime.
#include <reel/onnx.h>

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

/// Its outputs, eager and compiled; the gradients of their mean square; and that after a step. The
/// model is then saved again beside the outputs.
static StateDict onnx_model(const char* file, const StateDict& in, const std::string& again) {
  const onnx::Model model = onnx::load(file);
  Tensors arguments;
  for (const std::string& name : model.input_names()) arguments.push_back(in.at(name));
  onnx::save(again, model, arguments);
  const auto first = [&](const Tensors& list) { return detail::call_with("test", model, list)[0]; };
  const auto compiled = compile(first, {.strict = true});
  compiled(arguments);
  StateDict out{{"eager", first(arguments).detach()}, {"compiled", compiled(arguments).detach()}};
  const auto loss = [&] { return mean(square(first(arguments))); };
  out.merge(gradients_of(model, loss()));
  optim::SGD sgd(model.parameters(), {.lr = 1e-3});
  compile([&] { return sgd.step(loss); }, {.strict = true})();
  out["next_loss"] = loss().detach();
  return out;
}

int main(int argc, char** argv) try {
  if (argc != 5) return 2;
  const std::string kind = argv[1], out = argv[4];
  const StateDict in = load(argv[3]);
  save(out, kind == "onnx" ? onnx_model(argv[2], in, out + ".onnx")
                           : (kind == "resnet" ? resnet : gpt2)(argv[2], in));
} catch (const Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
