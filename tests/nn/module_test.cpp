#include <cmath>

#include "support/helpers.h"

namespace reel::test {
namespace {

using namespace nn;

struct Tied : Module {
  Embedding table = add("table", Embedding(5, 3));
  BatchNorm1d norm = add("norm", BatchNorm1d(3));
  Linear head = add("head", Linear(table.weight));
  const Variable scale = add("scale", Variable(scalar(1.0F)));

  Tensor operator()(const Tensor& x) const { return scale * head(norm(table(x))); }
};

std::string names_of(const Module& module) {
  std::string names;
  for (const auto& [name, value] : module.state_dict())
    names += name + printed(value.shape()) + " ";
  return names;
}

TEST(Module, CountsATiedWeightOnceAndPrintsItsTree) {
  const Tied net;
  EXPECT_EQ(net.parameters().size(), 4U);
  EXPECT_EQ(net.state_dict().size(), 8U);
  EXPECT_EQ(printed(net),
            "Tied: 22 parameters\n  (table) Embedding(5, 3): 15 parameters\n"
            "  (norm) BatchNorm1d(3): 6 parameters\n  (head) Linear(3, 5): 15 parameters");
}

TEST(Module, HasPyTorchsStateNamesAndLayouts) {
  EXPECT_EQ(names_of(Sequential(Conv1d(4, 6, 3, {.groups = 2}), relu,
                                ConvTranspose2d(2, 3, {4, 5}, {.bias = false}), GroupNorm(1, 2),
                                RMSNorm(7))),
            "0.bias[6] 0.weight[6, 2, 3] 2.weight[2, 3, 4, 5] 3.bias[2] 3.weight[2] 4.weight[7] ");
  EXPECT_EQ(names_of(BatchNorm2d(2, {.affine = false})),
            "num_batches_tracked[] running_mean[2] running_var[2] ");
  EXPECT_TRUE(holds(names_of(LSTM(2, 3, {.num_layers = 2, .bidirectional = true})),
                    "weight_ih_l1_reverse[12, 6]"));
  EXPECT_TRUE(holds(names_of(ModuleList<TransformerEncoderLayer>(2, 4, 2)),
                    "1.self_attn.in_proj_weight[12, 4]"));
}

TEST(Module, LoadsEverythingOrNothing) {
  Tied net;
  const StateDict before = net.state_dict();
  StateDict other = Tied().state_dict();
  other.at("scale") = zeros({1});
  EXPECT_ERROR("\"scale\": the variable has shape [], got [1]", net.load_state_dict(other));
  other.erase("scale");
  other.emplace("extra", ones({1}));
  EXPECT_ERROR("missing: \"scale\"; unexpected: \"extra\"", net.load_state_dict(other));
  EXPECT_SAME(net.state_dict(), before);
  EXPECT_EQ(net.load_state_dict(other, {.strict = false}).missing,
            std::vector<std::string>{"scale"});
  EXPECT_SAME(net.head.weight, other.at("table.weight"));
}

TEST(Module, LoadsATiedWeightFromEitherOfItsNames) {
  const StateDict whole = Tied().state_dict();
  for (const char* dropped : {"table.weight", "head.weight"}) {
    for (const bool strict : {true, false}) {
      StateDict state = whole;
      state.erase(dropped);
      Tied net;
      EXPECT_TRUE(net.load_state_dict(state, {strict}).missing.empty());
      EXPECT_SAME(net.state_dict(), whole);
    }
  }
  StateDict neither = whole;
  neither.erase("table.weight");
  neither.erase("head.weight");
  EXPECT_ERROR("missing: \"table.weight\", \"head.weight\"", Tied().load_state_dict(neither));
}

TEST(Module, LoadsATiedBufferFromEitherOfItsNames) {
  struct Shared : Module {
    const Variable mask = add_buffer("mask", zeros({1, 1}));
    Linear fixed = add("fixed", Linear(mask));
  };
  for (const char* name : {"mask", "fixed.weight"}) {
    Shared net;
    net.load_state_dict({{name, ones({1, 1})}});
    EXPECT_SAME(net.mask, ones({1, 1}));
  }
}

TEST(Module, KeepsABatchNormsCountIfTheStateHasNone) {
  Tied net;
  net(tensor({0, 1, 4}));
  StateDict state = Tied().state_dict();
  state.erase("norm.num_batches_tracked");
  EXPECT_TRUE(net.load_state_dict(state).missing.empty());
  EXPECT_SAME(*net.norm.num_batches_tracked, scalar(int64_t{1}));
  EXPECT_SAME(*net.norm.running_mean, zeros({3}));
  state.erase("norm.running_mean");
  EXPECT_ERROR("missing: \"norm.running_mean\";", net.load_state_dict(state));

  struct Own : Module {
    const Variable count = add_buffer("num_batches_tracked", scalar(0));
  };
  EXPECT_ERROR("missing: \"num_batches_tracked\"", Own().load_state_dict({}));
}

TEST(Module, ModesAndConversionsReachEveryPartAfterAMove) {
  Tied first;
  Tied net = std::move(first);
  net.to(f64);
  net.to(device());
  const Tensor x = tensor({0, 1, 4}).to(device());
  sum(sin(net(x))).backward();
  EXPECT_EQ(net.scale.grad().dtype(), f64);
  EXPECT_CLOSE(*net.norm.running_mean, mean(net.table(x), 0) / 10);
  net.eval();
  EXPECT_SAME(net(x[slice(0, 1)])[0], net(x)[0]);
  EXPECT_SAME(*net.norm.num_batches_tracked, scalar(int64_t{1}));
  net.zero_grad();
  net.set_requires_grad(false);
  EXPECT_FALSE(net.scale.grad().defined() || net(x).requires_grad());
}

TEST(Module, RefusesBadNamesAndSizes) {
  struct Twice : Module {
    Linear a = add("a", Linear(1, 1)), b = add("a", Linear(1, 1));
  };
  EXPECT_ERROR("has a member \"a\" already", Twice());
  EXPECT_ERROR("Linear: needs sizes of at least 0", Linear(-1, 2));
  EXPECT_ERROR("Conv2d: needs positive channel counts that 2 groups divide",
               Conv2d(3, 4, 1, {.groups = 2}));
  EXPECT_ERROR("MultiheadAttention: 5 features do not divide into 2 heads",
               MultiheadAttention(5, 2));
  EXPECT_ERROR("Dropout", Dropout(1.5));
  EXPECT_ERROR("dropout probability", MultiheadAttention(4, 2, {.dropout = -1}));
  EXPECT_ERROR("ModuleList: index 0", ModuleList<Linear>()[0]);
}

TEST(Layers, TakeOneSizeInBraces) {
  const Tensor x = randn({2, 4, 4});
  const size_t size = 2;
  EXPECT_EQ(names_of(LayerNorm({4})), "bias[4] weight[4] ");
  EXPECT_EQ(names_of(LayerNorm({x.size(0), 4})), "bias[2, 4] weight[2, 4] ");
  EXPECT_EQ(names_of(LayerNorm({4}, {.bias = false})), "weight[4] ");
  EXPECT_EQ(names_of(RMSNorm({size})), "weight[2] ");
  EXPECT_SAME(MaxPool1d({size})(x), max_pool1d(x, 2));
  EXPECT_SAME(MaxPool2d({2})(x), max_pool2d(x, 2));
  EXPECT_SAME(AvgPool1d({2})(x), avg_pool1d(x, 2));
  EXPECT_SAME(AvgPool2d({2})(x), avg_pool2d(x, 2));
  EXPECT_SAME(AdaptiveAvgPool2d({1})(x), adaptive_avg_pool2d(x, 1));
}

TEST(Layers, TakeNoFloatForAnAxis) {
  static_assert(std::constructible_from<Softmax, size_t>);
  static_assert(!std::constructible_from<Softmax, double>);
  static_assert(!std::constructible_from<LogSoftmax, float>);
  static_assert(std::constructible_from<Flatten, int64_t, int>);
  static_assert(!std::constructible_from<Flatten, double>);
  static_assert(!std::constructible_from<Flatten, int, double>);
}

TEST(Layers, TakeAFloatForACountOnlyIfItIsWhole) {
  EXPECT_EQ(names_of(Linear(1e1, 1.5 * 2, {.bias = false})), "weight[3, 10] ");
  EXPECT_EQ(names_of(Conv1d(2, 4.0F, 3)), "bias[4] weight[4, 2, 3] ");
  EXPECT_EQ(ModuleList<Dropout>(2.0, 0.5).size(), 2U);
  EXPECT_ERROR("Linear: out must be a whole number, got 0.5", Linear(4, 0.5));
  EXPECT_ERROR("Linear: in must be a whole number", Linear(NAN, 1));
  EXPECT_ERROR("Linear: in must be a whole number", Linear(1e30, 1));
  EXPECT_ERROR("Conv2d: in must be a whole", Conv2d(1.5, 2, 3));
  EXPECT_ERROR("ConvTranspose2d: out must be a whole", ConvTranspose2d(1, 2.5, 3));
  EXPECT_ERROR("BatchNorm2d: features must be a whole", BatchNorm2d(0.1));
  EXPECT_ERROR("GroupNorm: channels must be a whole", GroupNorm(4, 1e-5));
  EXPECT_ERROR("Embedding: size must be a whole", Embedding(4, 2.5));
  EXPECT_ERROR("LSTM: hidden_size must be a whole", LSTM(4, 2.5));
  EXPECT_ERROR("GRU: input_size must be a whole", GRU(2.5, 4));
  EXPECT_ERROR("MultiheadAttention: num_heads must be a whole", MultiheadAttention(4, 2.5));
  EXPECT_ERROR("TransformerEncoderLayer: nhead must be a whole", TransformerEncoderLayer(4, 2.5));
  EXPECT_ERROR("ModuleList: the count must be a whole", ModuleList<Dropout>(0.5));
  EXPECT_ERROR("ModuleList: the count must be at least 0, got -1", ModuleList<Dropout>(-1));
}

TEST(Layers, DropoutKeepsTheMeanAndOnlyActsInTraining) {
  manual_seed(0);
  Dropout dropout(0.25);
  const Tensor x = ones({20'000}, f32, device()), y = dropout(x);
  EXPECT_NEAR(mean(y == 0).item(), 0.25, 0.01);
  EXPECT_NEAR(mean(y).item(), 1, 0.02);
  dropout.eval();
  EXPECT_SAME(dropout(x), x);
}

TEST(Layers, PaddingRowsStayZeroAndMaskedQueriesGiveZeros) {
  const Embedding table(3, 2, {.padding_idx = -1});
  const Tensor rows = table(tensor({2, 0, 2}));
  EXPECT_SAME(rows[0], zeros({2}));
  EXPECT_SAME(grad(sum(rows), table.weight), tensor({{1.0F, 1.0F}, {0.0F, 0.0F}, {0.0F, 0.0F}}));
  const Variable x(randn({2, 3}));
  const Tensor y =
      scaled_dot_product_attention(x, x, x, {.attn_mask = tensor({{false, false}, {true, false}})});
  EXPECT_SAME(y, stack({zeros({3}), x[0]}));
  EXPECT_TRUE(all(isfinite(grad(sum(y), x))));
}

TEST(Layers, RecurrentCellsFollowTheirFormulas) {
  const Tensor x = randn({1, 2}), h = randn({1, 3}), c = randn({1, 3});
  const auto halves = [&](const Module& cell) {
    const StateDict w = cell.state_dict();
    return std::pair(split(linear(x, w.at("weight_ih_l0"), w.at("bias_ih_l0")), 3, 1),
                     split(linear(h, w.at("weight_hh_l0"), w.at("bias_hh_l0")), 3, 1));
  };
  const LSTM lstm(2, 3);
  const auto [a, b] = halves(lstm);
  EXPECT_CLOSE(lstm(x, {h, c}).output,
               sigmoid(a[3] + b[3]) *
                   tanh(sigmoid(a[1] + b[1]) * c + sigmoid(a[0] + b[0]) * tanh(a[2] + b[2])),
               1e-5);
  const GRU gru(2, 3);
  const auto [p, q] = halves(gru);
  const Tensor kept = sigmoid(p[1] + q[1]);
  EXPECT_CLOSE(gru(x, h).state, (1 - kept) * tanh(p[2] + sigmoid(p[0] + q[0]) * q[2]) + kept * h,
               1e-5);
}

TEST(Layers, StackedBidirectionalNetworksEndWhereTheirOutputsDo) {
  manual_seed(0);
  LSTM lstm(2, 3, {.num_layers = 2, .batch_first = true, .dropout = 0.2, .bidirectional = true});
  lstm.to(device());
  const Tensor x = randn({4, 5, 2}, f32, device());
  const auto [output, state] = lstm(x);
  EXPECT_SAME(state.h[2], output(slice(), -1, slice(0, 3)));
  EXPECT_SAME(state.h[3], output(slice(), 0, slice(3)));
  EXPECT_TRUE(passes(gradcheck([&] { return lstm(x).output; }, lstm.parameters(), {.fast = true})));
}

TEST(Layers, AttentionHonoursItsMasksInEveryLayout) {
  manual_seed(0);
  TransformerEncoderLayer layer(4, 2, {.dim_feedforward = 6, .dropout = 0});
  layer.to(device());
  const Tensor x = randn({5, 3, 4}, f32, device()), causal = layer(x, {.is_causal = true});
  EXPECT_CLOSE(causal[slice(0, 2)], layer(x[slice(0, 2)], {.is_causal = true}), 1e-5);
  EXPECT_CLOSE(causal, layer(x, {.src_mask = triu(ones({5, 5}, boolean, device()), 1)}), 1e-5);
  const Tensor one = select(x, 1, 1), padding = arange(5, i64, device()) >= 3;
  EXPECT_CLOSE(layer(one, {.src_key_padding_mask = padding})[slice(0, 3)],
               select(layer(x[slice(0, 3)]), 1, 1), 1e-5);
  EXPECT_CLOSE(sum(layer.self_attn(x, x, x).weights, -1), ones({3, 5}), 1e-6);
  EXPECT_TRUE(passes(gradcheck([&] { return layer(x); }, layer.parameters(), {.fast = true})));
}

TEST(Initializers, HaveTheirVariancesAndOrthogonality) {
  manual_seed(0);
  const Shape shape{100, 50, 4};
  for (const Tensor& w : {init::xavier_uniform(shape), init::xavier_normal(shape)})
    EXPECT_CLOSE(var(w), scalar(2.0 / 600), 0.03);
  for (const Tensor& w : {init::kaiming_uniform(shape), init::kaiming_normal(shape)})
    EXPECT_CLOSE(var(w), scalar(2.0 / 200), 0.03);
  EXPECT_CLOSE(amax(abs(Linear(100, 100).weight)), scalar(0.1), 0.01);
  const Tensor wide = flatten(init::orthogonal({6, 4, 2}, 2), 1), tall = init::orthogonal({9, 9});
  EXPECT_CLOSE(matmul(wide, transpose(wide)), 4 * eye(6), 1e-6);
  EXPECT_CLOSE(matmul(transpose(tall), tall), eye(9), 1e-6);
}

TEST(StatelessLayers, AreTheirFunctionsWithTheirOptions) {
  const Tensor x = randn({2, 5, 5}, f32, device());
  EXPECT_SAME(Identity()(x), x);
  EXPECT_SAME(Sigmoid()(x), sigmoid(x));
  EXPECT_SAME(SiLU()(x), silu(x));
  EXPECT_SAME(LeakyReLU(0.3)(x), leaky_relu(x, 0.3));
  EXPECT_SAME(ELU(2)(x), elu(x, 2));
  EXPECT_SAME(GELU({Approximation::tanh})(x), gelu(x, {Approximation::tanh}));
  EXPECT_SAME(Softplus({.beta = 3})(x), softplus(x, {.beta = 3}));
  EXPECT_SAME(Softmax(1)(x), softmax(x, 1));
  EXPECT_SAME(LogSoftmax(0)(x), log_softmax(x, 0));
  EXPECT_SAME(MaxPool1d(2, {.stride = 1})(x), max_pool1d(x, 2, {.stride = 1}));
  EXPECT_SAME(AvgPool1d(2, {.ceil_mode = true})(x), avg_pool1d(x, 2, {.ceil_mode = true}));
  EXPECT_SAME(AvgPool2d(3, {.padding = 1})(x), avg_pool2d(x, 3, {.padding = 1}));
  EXPECT_SAME(AdaptiveAvgPool2d({2, 3})(x), adaptive_avg_pool2d(x, {2, 3}));
}

TEST(Batches, CoverEachRowOnceAndResumeMidEpoch) {
  const Tensor x = arange(10, i64, device()), draws = rng_state();
  const data::BatchOptions options{.size = 4, .shuffle = true, .seed = 3};
  Tensors seen;
  for (const auto& [rows, doubled] : data::batches(x, 2 * x, options)) {
    EXPECT_SAME(doubled, 2 * rows);
    seen.push_back(rows);
  }
  EXPECT_SAME(sort(cat(seen)).values, x);
  EXPECT_FALSE(equal(cat(seen), x));
  EXPECT_SAME(rng_state(), draws);
  const Tensors rest = data::batch_indices(
      10, {.size = 4, .shuffle = true, .drop_last = true, .seed = 3, .skip = 1});
  ASSERT_EQ(rest.size(), 1U);
  EXPECT_SAME(rest[0], seen[1]);
  EXPECT_ERROR("the numbers of rows differ", data::batches(x, ones({9})));
}

}  // namespace
}  // namespace reel::test
