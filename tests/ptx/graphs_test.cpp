// What compiled functions ask of the card: submissions, graphs and their nodes.
#include <iostream>

#include "execution.h"
#include "support/helpers.h"

namespace reel::test {
namespace {

ptx::Counts counts_of(const std::function<void()>& work, int calls = 1) {
  synchronize(gpu());
  ptx::counts() = {};
  for (int call = 0; call < calls; ++call) work();
  const ptx::Counts counts = ptx::counts();
  synchronize(gpu());
  return counts;
}

Tensor noise(const Shape& shape) { return randn(shape).to(gpu()); }
Tensor classes(const Shape& shape, int64_t count) {
  return randint(0, count, shape, i64).to(gpu());
}

/// The step is one submission, whose graph has at most so many nodes.
void expect_nodes(const char* name, int64_t most, nn::Module& net, const Closure& loss) {
  net.to(gpu());
  optim::Adam adam(net.parameters());
  const auto step = compile([&] { return adam.step(loss); }, {.strict = true, .fixed = true});
  counts_of(step);
  const ptx::Counts counts = counts_of(step);
  std::cout << name << ": " << counts.graph_nodes << " nodes\n";
  EXPECT_EQ(counts.submissions, 1) << step.explain();
  EXPECT_TRUE(counts.graph_nodes > 0 && counts.graph_nodes <= most) << step.explain();
}

TEST(PtxNodes, SmallPerceptrons) {
  using namespace nn;
  Sequential tiny(Linear(2, 32), Tanh(), Linear(32, 32), Tanh(), Linear(32, 1));
  const Tensor x = noise({32, 2}), y = noise({32, 1});
  expect_nodes("mlp_tiny", 13, tiny, [&] { return mse_loss(tiny(x), y); });
  Sequential digits(Linear(784, 128), ReLU(), Linear(128, 10));
  const Tensor images = noise({64, 784}), labels = classes({64}, 10);
  expect_nodes("mlp_mnist", 11, digits, [&] { return cross_entropy(digits(images), labels); });
}

TEST(PtxNodes, ConvolutionalNetwork) {
  using namespace nn;
  Sequential net(Conv2d(1, 16, 3, {.padding = 1}), ReLU(), MaxPool2d(2),
                 Conv2d(16, 32, 3, {.padding = 1}), ReLU(), MaxPool2d(2), Flatten(),
                 Linear(1568, 10));
  const Tensor images = noise({4, 1, 28, 28}), labels = classes({4}, 10);
  expect_nodes("cnn", 22, net, [&] { return cross_entropy(net(images), labels); });
}

struct TransformerBlock : nn::Module {
  nn::LayerNorm norm1 = add("norm1", nn::LayerNorm(64)), norm2 = add("norm2", nn::LayerNorm(64));
  nn::Linear qkv = add("qkv", nn::Linear(64, 192)), proj = add("proj", nn::Linear(64, 64));
  nn::Linear up = add("up", nn::Linear(64, 256)), down = add("down", nn::Linear(256, 64));

  Tensor operator()(const Tensor& x) const {
    const Tensor heads = permute(reshape(qkv(norm1(x)), {16, 64, 3, 4, 16}), {2, 0, 3, 1, 4});
    const Tensor mixed =
        nn::scaled_dot_product_attention(heads[0], heads[1], heads[2], {.is_causal = true});
    const Tensor h = x + proj(flatten(transpose(mixed, 1, 2), 2));
    return h + down(nn::gelu(up(norm2(h))));
  }
};

// At the benchmark's own sizes, which decide what goes to cuBLAS.
TEST(PtxNodes, Transformer) {
  struct Transformer : nn::Module {
    nn::Embedding tokens = add("tokens", nn::Embedding(64, 64)),
                  positions = add("positions", nn::Embedding(64, 64));
    nn::Sequential body = add("body", nn::Sequential(TransformerBlock(), TransformerBlock(),
                                                     nn::LayerNorm(64), nn::Linear(64, 64)));
  } net;
  const Tensor x = classes({16, 64}, 64), y = classes({1024}, 64);
  expect_nodes("transformer", 110, net, [&] {
    return nn::cross_entropy(flatten(net.body(net.tokens(x) + net.positions.weight), 0, 1), y);
  });
}

TEST(PtxNodes, Lstm) {
  nn::LSTM net(4, 8);
  const Tensor x = noise({200, 2, 4}), y = noise({200, 2, 8});
  expect_nodes("LSTM over 200 steps", 1000, net, [&] { return nn::mse_loss(net(x).output, y); });
}

TEST(PtxNodes, AttentionIsFused) {
  const Variable x(noise({2, 3, 20, 8}));
  const auto both_ways = [&] {
    const Tensor y = nn::scaled_dot_product_attention(x, x, x, {.is_causal = true});
    EXPECT_EQ(ptx::counts().submissions, 1);
    static_cast<void>(grad(sum(y), x));
  };
  EXPECT_LE(counts_of(both_ways).submissions, 8);
}

TEST(PtxNodes, ALargeProductAddsItsBiasAndMayRound) {
  const Tensor x = randn({130, 256}), weight = randn({256, 256}), bias = randn({256});
  const Tensors there{x.to(gpu()), weight.to(gpu()), bias.to(gpu())};
  const auto layer = [](const Tensors& t) { return nn::linear(t[0], t[1], t[2]); };
  Tensor y;
  EXPECT_EQ(counts_of([&] { y = layer(there); }).submissions, 1);
  const Tensor exact = layer({x, weight, bias});
  EXPECT_LT(amax(abs(y.to(cpu) - exact)).item(), 1e-3);
  const auto rounded = compile(layer, {.precision = Precision::bf16});
  const double error = amax(abs(rounded(there).to(cpu) - exact)).item();
  EXPECT_TRUE(error > 1e-2 && error < 0.5) << error;
}

TEST(PtxNodes, GeneratedKernelsMoveBundles) {
  const auto f = compile([](const Tensor& a, const Tensor& b) { return nn::relu(a + b) * a; });
  const Tensor x = noise({64, 256}), bias = noise({256});
  counts_of([&] { f(x, bias); });
  counts_of([&] { f(x, bias); });
  const ptx::Counts counts = ptx::counts();
  EXPECT_GT(counts.loads, 0);
  EXPECT_EQ(counts.loaded_bytes, 16 * counts.loads);
  EXPECT_EQ(counts.stored_bytes, 16 * counts.stores);
  // Neither a short last bundle nor an odd address may be moved whole.
  const Tensor odd = noise({5003})[slice(1, {})];
  EXPECT_SAME(f(odd, odd), nn::relu(odd + odd) * odd);
}

struct Trained {
  Trained() { net.to(gpu()); }
  auto step() {
    return compile(
        [this](const Tensor& x) { return adam.step([&] { return mean(square(net(x))); }); },
        {.strict = true, .fixed = true});
  }

  nn::Sequential net{nn::Linear(4, 8), nn::Tanh(), nn::Linear(8, 1)};
  optim::Adam adam{net.parameters()};
};

TEST(PtxGraphs, SnapshotsCostNoCopiesAndNoPlainSteps) {
  Trained trained;
  const auto step = trained.step();
  const Tensor x = noise({8, 4});
  StateDict best;
  Tensors losses;
  const auto round = [&] {
    for (int k = 0; k < 4; ++k) step(x);
    losses.push_back(step(x));
    best = trained.net.state_dict();
  };
  counts_of(round, 4);
  const ptx::Counts counts = counts_of(round, 4);
  EXPECT_EQ(counts.submissions, 20);
  EXPECT_EQ(counts.instantiations, 0);
}

TEST(PtxGraphs, MovingBatchesAreCopiedInOneKernelUntilTheyStay) {
  const Tensor table = noise({400, 6});
  const auto f =
      compile([](const Tensor& a, const Tensor& b) { return matmul(transpose(a), tanh(b)); });
  int64_t row = 0;
  const auto next = [&] {
    const Tensor rows = narrow(table, 0, row, 8), a = narrow(rows, 1, 0, 4), b = flip(rows, 0);
    return std::pair(a, b);
  };
  const auto call = [&] { std::apply(f, next()); };
  const auto moved = [&] { row += 8, call(); };
  counts_of(moved, 10);
  const ptx::Counts moving = counts_of(moved, 10);
  EXPECT_EQ(moving.submissions, 20);
  EXPECT_EQ(moving.captures, 0);
  row += 8;
  EXPECT_CLOSE(std::apply(f, next()), matmul(transpose(next().first), tanh(next().second)), 1e-5);
  counts_of(call, 8);
  EXPECT_EQ(counts_of(call, 5).submissions, 5);
}

TEST(PtxGraphs, ANewLearningRateIsSentOnce) {
  Trained trained;
  const auto step = trained.step();
  const Tensor x = noise({8, 4});
  counts_of([&] { step(x); }, 3);
  trained.adam.set_lr(0);
  const Tensor before = trained.net.parameters()[0].value() + 0;
  EXPECT_EQ(counts_of([&] { step(x); }, 3).submissions, 4);
  EXPECT_SAME(trained.net.parameters()[0].value(), before);
  EXPECT_EQ(trained.adam.state_dict().at("0.step").item(), 6);
}

TEST(PtxGraphs, AScanIsOneGraphOrPlainLaunches) {
  const Tensor rows = noise({200, 3}), weight = noise({3, 3});
  const auto run = [&](const Tensor& x) {
    const auto step = [&](const Tensor& h, const Tensor& row) {
      return std::pair(tanh(matmul(weight, h) + row), Tensor());
    };
    return scan(step, x[0], x).first;
  };
  const ptx::Counts eager = counts_of([&] { run(rows); });
  EXPECT_LE(eager.submissions, 410);
  EXPECT_EQ(eager.captures, 0);
  const auto compiled = compile(run, {.strict = true, .fixed = true});
  counts_of([&] { compiled(rows); }, 3);
  EXPECT_EQ(counts_of([&] { compiled(rows); }).submissions, 1);
  EXPECT_CLOSE(compiled(rows), run(rows));
}

TEST(PtxGraphs, ALostGraphIsExplainedAndTriedAgain) {
  const auto f = compile([](const Tensor& x) { return softmax(softmax(x, 0), 1); });
  const Tensor x = noise({4, 4});
  ptx::machine().failing_captures = 1;
  counts_of([&] { f(x); }, 3);
  EXPECT_NE(f.explain().find("lost: CUDA: the capture was invalidated"), std::string::npos);
  counts_of([&] { f(x); }, 5);
  EXPECT_EQ(counts_of([&] { f(x); }).submissions, 1);
  EXPECT_EQ(f.explain().find("lost"), std::string::npos);
}

TEST(PtxGraphs, ScratchMemoryIsReusedWithinAGraph) {
  const Tensor x = noise({1, 4, 24, 24}), weight = noise({4, 4, 1, 1});
  const auto deep = compile([&](Tensor y) {
    for (int layer = 0; layer < 20; ++layer) y = nn::conv2d(y, weight);
    return y;
  });
  deep(x);
  release_cached_memory(gpu());
  const int64_t workspace = 2 * x.numel() * 4;
  EXPECT_LT(counts_of([&] { deep(x); }, 3).allocated_bytes, 4 * workspace);
}

TEST(PtxMachines, ABrokenCudnnIsAnError) {
  const Tensor x = noise({1, 2, 5, 11}), weight = noise({3, 2, 2, 2});
  const int64_t plain = stats(gpu()).plain_convolutions;
  ptx::machine().has_broken_cudnn = true;
  EXPECT_ERROR("SUBLIBRARY_UNAVAILABLE", nn::conv2d(x, weight));
  ptx::machine().has_broken_cudnn = false;
  EXPECT_EQ(nn::conv2d(x, weight).size(1), 3);
  EXPECT_EQ(stats(gpu()).plain_convolutions, plain);
}

TEST(PtxMachines, ACardThatIsNewerThanNvrtcGetsPtx) {
  const Tensor x = noise({7});
  ptx::machine().architecture = 990;
  EXPECT_CLOSE(compile([](const Tensor& t) { return t * 0.991 + t; })(x), x * 1.991, 1e-6);
  ptx::machine().architecture = 90;
}

TEST(PtxMachines, ACardThatIsTooOldDoesNotCount) {
  const auto is_refused = [] {
    ptx::machine().architecture = 61;
    try {
      static_cast<void>(gpu());
    } catch (const Error& error) {
      std::cerr << error.what();
    }
    std::_Exit(gpu_count());
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(is_refused(), testing::ExitedWithCode(0), "GPU 0 is sm_61");
}

}  // namespace
}  // namespace reel::test
