// Models that are loaded under published names, and then changed.
#include <algorithm>
#include <cmath>

#include "models/gpt2.h"
#include "support/helpers.h"

namespace reel::test {
namespace {

struct Net : nn::Module {
  using Module::add;
  nn::Linear query = add("attention.self.query", nn::Linear(4, 4));
  nn::Sequential head =
      add("head", nn::Sequential(nn::BatchNorm1d(4), nn::relu, nn::Linear(4, 10)));
  Tensor operator()(const Tensor& x) const { return head(query(x)); }
};

TEST(Changing, DottedNamesMayShareABeginningButNotAnEntry) {
  Net net;
  net.add("attention.self.key", nn::Linear(4, 4));
  net.add("head.scale", Variable(ones({1})));
  EXPECT_TRUE(net.state_dict().contains("attention.self.key.bias"));
  EXPECT_EQ(net.named_buffers().begin()->first, "head.0.num_batches_tracked");
  EXPECT_EQ(net.named_buffers().size(), 3);
  EXPECT_ERROR("\"head.2.weight\" already", net.add("head.2", nn::Linear(4, 4)));
  EXPECT_ERROR("\"attention.self.query.bias\" already",
               net.add("attention.self.query.bias", Variable(ones({1}))));
  EXPECT_ERROR("must not be empty", net.add("a..b", nn::ReLU()));
}

TEST(Changing, ReplaceKeepsTheNameAndTheModeAndEndsRecordings) {
  Net net;
  net.eval();
  const Tensor x = randn({5, 4});
  const auto predict = compile([&](const Tensor& input) { return net(input); }, {.strict = true});
  predict(x);
  nn::replace(net.head[-1].as<nn::Linear>(), nn::Linear(4, 3, {.bias = false}));
  EXPECT_EQ(net.state_dict().at("head.2.weight").shape(), Shape(3, 4));
  EXPECT_FALSE(net.state_dict().contains("head.2.bias"));
  EXPECT_CLOSE(predict(x), net(x), 1e-5);
  nn::replace(net.head, nn::Sequential(nn::Dropout()));
  EXPECT_CLOSE(predict(x), net.query(x), 1e-5);
  EXPECT_EQ(net.parameters().size(), 2);
  EXPECT_ERROR("own type", nn::replace<nn::Module>(net.query, nn::Module()));
}

TEST(Changing, ReplacingAModuleWithNoVariablesEndsRecordingsToo) {
  nn::LeakyReLU activation(0.1);
  nn::LayerNorm norm(4, {.elementwise_affine = false});
  const Tensor x = randn({5, 4});
  const auto f = [&](const Tensor& input) { return norm(activation(input)); };
  const auto compiled = compile(f, {.strict = true});
  compiled(x);
  nn::replace(activation, nn::LeakyReLU(0.9));
  EXPECT_CLOSE(compiled(x), f(x), 1e-5);
  nn::replace(norm, nn::LayerNorm(4, {.eps = 1, .elementwise_affine = false}));
  EXPECT_CLOSE(compiled(x), f(x), 1e-5);
}

TEST(Changing, ALayerOfASequentialIsAModuleOfItsOwn) {
  Net net;
  net.head[2].set_requires_grad(false);
  EXPECT_FALSE(net.named_parameters().at("head.2.bias").requires_grad());
  EXPECT_SAME(net.head[1](tensor({-1.0, 2.0})), tensor({0.0, 2.0}));
  EXPECT_ERROR("it is Linear(4, 10)", net.head[2].as<nn::Conv2d>());
  EXPECT_ERROR("out of range", net.head[3]);
  EXPECT_ERROR("net[0].as<Linear>()", nn::replace(net.head[0], std::move(net.head[1])));
}

TEST(Changing, SkipMismatchedLeavesOtherShapesAsMissing) {
  Net net;
  const StateDict published = net.state_dict();
  nn::replace(net.head[2].as<nn::Linear>(), nn::Linear(4, 3));
  EXPECT_ERROR("has shape [3, 4]", net.load_state_dict(published, {.strict = false}));
  EXPECT_ERROR("missing: \"head.2.weight\"",
               net.load_state_dict(published, {.skip_mismatched = true}));
  EXPECT_EQ(
      net.load_state_dict(published, {.strict = false, .skip_mismatched = true}).missing.size(), 2);
}

TEST(NoInit, DrawsNothingAndTakesNoMemoryButItsZerosCanBeTrained) {
  const Tensor generator = rng_state();
  const int64_t live = stats().live_bytes;
  std::optional<nn::NoInit> no_init(std::in_place);
  const nn::TransformerDecoderLayer large(512, 8);
  const nn::LSTM lstm(512, 512);
  const nn::Embedding table(10'000, 512, {.padding_idx = 0});
  const nn::Linear small(3, 2);
  no_init.reset();
  EXPECT_LT(stats().live_bytes - live, 100'000);
  EXPECT_SAME(rng_state(), generator);

  optim::Adam(small.parameters(), {.lr = 1}).step([&] { return sum(small(ones({3}))); });
  EXPECT_CLOSE(small.weight, -ones({2, 3}), 1e-6);
  table.weight.set({1}, 1);
  EXPECT_EQ(sum(table.weight).item(), 512);
}

TEST(Changing, AStateLoadsFromMemoryAsFromItsFile) {
  const Scratch folder;
  const StateDict state = Net().state_dict();
  save(folder / "net.safetensors", state);
  const std::string text = folder.read("net.safetensors");
  const std::span bytes = std::as_bytes(std::span(text));
  EXPECT_SAME(load(bytes), state);
  for (const size_t size : {size_t{0}, size_t{20}, text.size() - 1})
    EXPECT_ERROR("load: the buffer", load(bytes.first(size)));
}

TEST(CpuGpt2, GeneratesWithItsCacheAsWithoutAndTrainsOnlyItsAdapters) {
  manual_seed(0);
  models::Gpt2 net({.layers = 2, .width = 16, .heads = 2, .vocabulary = 30, .context = 20});
  for (const Variable& each : net.parameters()) each.assign(randn_like(each));
  const Tensor ids = net.generate(tensor({3, 1, 4}), 12);
  EXPECT_SAME(argmax(net(ids, arange(15)), 1)[slice(2, -1)], ids[slice(3)]);

  const std::vector<Variable> adapters = net.add_adapters(2);
  net.loss(ids).backward();
  EXPECT_EQ(std::ranges::count_if(net.parameters(),
                                  [](const Variable& each) { return each.grad().defined(); }),
            4);
  EXPECT_TRUE(any(adapters[1].grad() != 0));
}

TEST(Lengths, GiveEachSequenceWhatItGetsAlone) {
  nn::GRU gru(3, 4, {.num_layers = 2, .batch_first = true, .bidirectional = true});
  gru.to(device());
  Tensor padded = randn({2, 5, 3}, f32, device());
  padded.set({1, slice(2)}, NAN);
  const auto [output, state] =
      compile([&](const Tensor& x, const Tensor& n) { return gru(x, {}, n); }, {.strict = true})(
          padded, tensor({5, 2}));
  const nn::GRUOutput alone = gru(padded(1, slice(0, 2)));
  EXPECT_CLOSE(output[1], pad(alone.output, {0, 0, 0, 3}), 1e-5);
  EXPECT_CLOSE(state(slice(), 1), alone.state, 1e-5);
  EXPECT_ERROR("each length must be from 1", gru(padded, {}, tensor({6, 2})));
  EXPECT_ERROR("the lengths", gru(padded, {}, tensor({5})));
}

TEST(Layers, SamePaddingKeepsTheSizeAndStatelessLayersAreTheirFunctions) {
  const Tensor x = randn({2, 4, 7, 6});
  EXPECT_EQ(nn::Conv2d(4, 3, {2, 3}, {.padding = "same", .dilation = 3})(x).shape(),
            Shape(2, 3, 7, 6));
  EXPECT_ERROR("stride of 1", nn::Conv2d(4, 3, 3, {.stride = 2, .padding = "same"})(x));
  EXPECT_ERROR("\"full\"", nn::Conv2d(4, 3, 3, {.padding = "full"}));
  EXPECT_SAME(nn::ReplicationPad2d(1)(x)(ellipsis, 0, 0), x(ellipsis, 0, 0));
  EXPECT_SAME(nn::Upsample({.scale_factor = {2}})(x)(ellipsis, slice(1, {}, 2), slice(1, {}, 2)),
              x);
  EXPECT_SAME(nn::Sequential(nn::Mish(), nn::GLU(1), nn::Hardswish())(x),
              nn::hardswish(nn::glu(nn::mish(x), 1)));
  const Tensor planes = nn::Dropout2d()(ones({20, 20, 3, 3}));
  EXPECT_SAME(amin(planes, {2, 3}), amax(planes, {2, 3}));
  EXPECT_CLOSE(mean(planes), scalar(1.0F), 0.25);
}

TEST(CpuChannelNorm, AgreesWithF64InBothOrdersAndFarFromZero) {
  manual_seed(0);
  const std::function<Tensor(const Tensors&)> norms[] = {
      [](const Tensors& x) { return nn::batch_norm(x[0], {}, {}, x[1], x[2], {.training = true}); },
      [](const Tensors& x) { return nn::group_norm(x[0], 3, x[1], x[2]); }};
  for (const Shape& shape : {Shape{5, 15, 1, 1}, Shape{3, 21, 5, 7}, Shape{9, 6, 60, 50}}) {
    const Tensor plain = 1e4 + randn(shape), g = randn(shape);
    for (const Tensor& x :
         {plain, permute(contiguous(permute(plain, {0, 2, 3, 1})), {0, 3, 1, 2}), 1e25F * plain}) {
      const Tensors inputs{x, randn({shape[1]}), randn({shape[1]})};
      for (const auto& norm : norms) {
        const auto results = [&](DType dtype, bool create_graph) {
          const Tensors leaves{Variable(inputs[0].to(dtype)), Variable(inputs[1].to(dtype)),
                               Variable(inputs[2].to(dtype))};
          const Tensor y = norm(leaves);
          Tensors all = grad(sum(y * g), leaves, {.create_graph = create_graph});
          all.push_back(y);
          return all;
        };
        const Tensors wanted = results(f64, false), fused = results(f32, false),
                      taped = results(f32, true);
        for (size_t k = 0; k < wanted.size(); ++k) {
          EXPECT_CLOSE(fused[k], wanted[k], 1e-4) << shape << " " << k;
          EXPECT_CLOSE(taped[k], wanted[k], 1e-4) << shape << " " << k;
        }
      }
    }
  }
}

}  // namespace
}  // namespace reel::test
