// char_transformer FILE [STEPS]: a small transformer learns to predict the next byte of a text. It
// succeeds if, on the last tenth of the text, it beats the counts of byte pairs.
#include <reel/reel.h>

#include <cstdlib>
#include <fstream>
#include <iostream>
#include <iterator>

using namespace reel;

constexpr int64_t context = 32, width = 64, bytes = 256;

struct Transformer : nn::Module {
  nn::Embedding tokens = add("tokens", nn::Embedding(bytes, width));
  const Variable positions = add("positions", Variable(randn({context, width})));
  nn::ModuleList<nn::TransformerEncoderLayer> blocks =
      add("blocks", nn::ModuleList<nn::TransformerEncoderLayer>(
                        2, width, 4,
                        nn::TransformerEncoderLayerOptions{.dim_feedforward = 4 * width,
                                                           .dropout = 0,
                                                           .batch_first = true,
                                                           .norm_first = true}));
  nn::LayerNorm norm = add("norm", nn::LayerNorm(width));
  nn::Linear head = add("head", nn::Linear(width, bytes));

  Tensor operator()(const Tensor& x) const {
    Tensor h = tokens(x) + positions[slice(0, x.size(1))];
    for (const auto& block : blocks) h = block(h, {.is_causal = true});
    return head(norm(h));
  }

  /// Over the windows of `text` that begin at `starts`.
  [[nodiscard]] Tensor loss(const Tensor& text, const Tensor& starts) const {
    const Tensor places = unsqueeze(starts, 1) + arange(context);
    return nn::cross_entropy(flatten((*this)(text[places]), 0, 1), flatten(text[places + 1]));
  }
};

static double bigram_loss(const Tensor& training, const Tensor& validation) {
  const auto pairs = [](const Tensor& text) { return text[slice(0, -1)] * bytes + text[slice(1)]; };
  const Tensor counts =
      scatter_add(full({bytes * bytes}, 0.02), 0, pairs(training), ones({training.numel() - 1}));
  return -mean(flatten(log_softmax(log(reshape(counts, {bytes, bytes})), 1))[pairs(validation)])
              .item();
}

int main(int argc, char** argv) {
  std::ifstream file(argc > 1 ? argv[1] : "", std::ios::binary);
  const std::vector<unsigned char> raw(std::istreambuf_iterator<char>(file), {});
  const int64_t steps = argc > 2 ? std::atol(argv[2]) : 1000;
  if (std::ssize(raw) < 100 * context || steps < 1) {
    std::cerr << "usage: char_transformer FILE [STEPS], with a text of at least " << 100 * context
              << " bytes\n";
    return 2;
  }
  const Tensor text = tensor(raw, i64), training = text[slice(0, text.numel() * 9 / 10)];
  const Tensor validation = text[slice(training.numel())];

  manual_seed(0);
  const Transformer net;
  optim::AdamW optimizer(net.parameters(), {.weight_decay = 0.1});
  optim::OneCycleLR schedule(optimizer, 5e-3, steps, {.pct_start = 0.1});
  for (int64_t step = 1; step <= steps; ++step, schedule.step()) {
    const Tensor loss = optimizer.step(
        [&] { return net.loss(training, randint(0, training.numel() - context, {16})); });
    if (step % 100 == 0) std::cout << "step " << step << ": loss " << loss << '\n';
  }

  const NoGrad no_grad;
  const Tensor starts = arange(0, validation.numel() - context, context);
  double loss = 0;
  for (const Tensor& some : split(starts, 64))
    loss += (net.loss(validation, some) * some.numel() / starts.numel()).item();
  const double baseline = bigram_loss(training, validation);
  Tensor sample = validation[slice(0, context)];
  while (sample.numel() < 300)
    sample =
        cat({sample, multinomial(softmax(net(sample(newaxis, slice(-context)))(0, -1), 0), 1)});
  for (const int byte : sample.to_vector<int>())
    std::cout << static_cast<char>(byte >= ' ' || byte == '\n' ? byte : ' ');
  std::cout << "\n\nvalidation loss " << loss << ", bigram baseline " << baseline << '\n';
  return loss < baseline ? 0 : 1;
}
