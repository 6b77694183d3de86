// Each export is loaded back, and run at another size. With REEL_KEEP_ONNX set, the file and that
// run stay in that folder, for tests/programs/test_onnx_export.py.
#include <reel/onnx.h>

#include <cmath>
#include <map>

#include "ops/table.h"
#include "support/helpers.h"

namespace reel::test {
namespace {

using ListFunction = detail::ListFunction;

/// The examples with other rows along each axis that the file leaves open.
Tensors at_other_sizes(const onnx::Model& model, Tensors examples) {
  for (size_t k = 0; k < examples.size(); ++k) {
    const Shape declared = *model.input_shape(model.input_names()[k]);
    for (int axis = 0; axis < examples[k].ndim(); ++axis) {
      const int64_t size = examples[k].size(axis);
      if (declared[axis] >= 0) continue;
      examples[k] =
          index_select(examples[k], axis, remainder(arange(1, 7 * size + 1, i64, device()), size));
    }
  }
  return examples;
}

onnx::Model round_trip(const std::string& name, const ListFunction& f, const Tensors& examples,
                       const onnx::SaveOptions& options = {}) {
  SCOPED_TRACE(name);
  const Scratch scratch;
  const char* kept = std::getenv("REEL_KEEP_ONNX");
  const std::filesystem::path path =
      kept ? std::filesystem::path(kept) / (name + ".onnx") : scratch / "f.onnx";
  onnx::save(path, f, examples, options);
  onnx::Model model = onnx::load(path);
  model.to(device());
  const Tensors inputs = at_other_sizes(model, examples), wanted = f(inputs);
  const Tensors got = detail::call_with("test", model, inputs);
  StateDict run;
  for (size_t k = 0; k < inputs.size(); ++k) run[model.input_names()[k]] = inputs[k];
  EXPECT_EQ(got.size(), wanted.size());
  for (size_t k = 0; k < got.size(); ++k) {
    EXPECT_EQ(got[k].dtype(), wanted.at(k).dtype());
    EXPECT_CLOSE(got[k], wanted[k], is_floating(got[k].dtype()) ? 2e-5 : 0);
    run[model.output_names()[k]] = wanted[k];
  }
  if (kept) save(std::filesystem::path(path).replace_extension(".safetensors"), run);
  return model;
}

Tensor drawn(const Shape& shape) { return randn(shape, f32, device()); }

bool has_dynamic_batch(const onnx::Model& model) { return (*model.input_shape("input0"))[0] == -1; }

/// For a function whose first input has a batch axis.
template <class F>
void expect_export(const std::string& name, const F& f, const Tensors& examples,
                   const onnx::SaveOptions& options = {}) {
  const auto on_list = [&](const Tensors& x) { return detail::call_with("test", f, x); };
  EXPECT_TRUE(has_dynamic_batch(round_trip(name, on_list, examples, options))) << name;
}

void expect_module(const std::string& name, nn::Module& module, const ListFunction& f,
                   const Tensors& examples) {
  module.to(device());
  f(examples);  // so that running statistics move
  module.eval();
  const onnx::Model model = round_trip(name, f, examples, {.module = &module});
  EXPECT_TRUE(has_dynamic_batch(model)) << name;
  EXPECT_EQ(model.parameters().size(), module.parameters().size()) << name;
  const StateDict state = module.state_dict();
  for (const auto& [key, value] : model.state_dict()) EXPECT_SAME(value, state.at(key));
}

template <class M>
void expect_layer(const std::string& name, M layer, const Shape& shape) {
  expect_module(name, layer, [&](const Tensors& x) { return Tensors{layer(x[0])}; },
                {drawn(shape)});
}

class OnnxExportOfOps : public testing::TestWithParam<OpCase> {};

TEST_P(OnnxExportOfOps, GivesTheSameOrIsRefusedByName) {
  const OpCase& op = GetParam();
  manual_seed(1);
  Tensors examples;
  for (const Shape& shape : op.shapes)
    examples.push_back(nn::init::uniform(shape, op.low, op.high).to(device()));
  const auto f = [&](const Tensors& x) { return Tensors{op.op(x)}; };
  const auto exported = [&] { return round_trip("op_" + op.name, f, examples); };
  if (op.reads_values) {
    EXPECT_ERROR("reads a value on the host", exported());
    return;
  }
  // By the start of a case's name, with the op that the refusal names.
  const std::map<std::string, std::string> inexpressible{{"cholesky", "cholesky"},
                                                         {"digamma", "digamma"},
                                                         {"eigh", "eigh"},
                                                         {"erfinv", "erfinv"},
                                                         {"inv", "inv"},
                                                         {"lgamma", "lgamma"},
                                                         {"log_ndtr", "log_ndtr"},
                                                         {"lstsq", "lstsq"},
                                                         {"matrix_exp", "matrix_exp"},
                                                         {"qr", "qr"},
                                                         {"solve", "solve"},
                                                         {"svd", "svd"}};
  for (const auto& [start, named] : inexpressible) {
    if (!op.name.starts_with(start)) continue;
    EXPECT_ERROR("ONNX cannot express", exported());
    EXPECT_ERROR(named, exported());
    return;
  }
  if (op.factorizes() && device().is_gpu()) {
    EXPECT_ERROR(op.name + " copies its matrices from the GPU", exported());
    return;
  }
  if (op.name == "diagonal" || op.name == "trace") {  // no formula gives min(rows, columns)
    EXPECT_ERROR("{.dynamic_axes = {}}", exported());
    round_trip("op_" + op.name, f, examples, {.dynamic_axes = {}});
    return;
  }
  const onnx::Model model = exported();
  EXPECT_TRUE(op.batched == 0 || has_dynamic_batch(model));
}

std::string name_of(const testing::TestParamInfo<OpCase>& info) { return info.param.name; }
INSTANTIATE_TEST_SUITE_P(Elementwise, OnnxExportOfOps, testing::ValuesIn(elementwise_cases()),
                         name_of);
INSTANTIATE_TEST_SUITE_P(Structure, OnnxExportOfOps, testing::ValuesIn(structure_cases()), name_of);
INSTANTIATE_TEST_SUITE_P(Layers, OnnxExportOfOps, testing::ValuesIn(layer_cases()), name_of);

TEST(OnnxExport, LayersWithWeights) {
  using namespace nn;
  manual_seed(0);
  expect_layer("Linear", Linear(4, 3), {1, 2, 4});
  expect_layer("Conv1d", Conv1d(4, 6, 2, {.padding = "same", .groups = 2}), {2, 4, 7});
  expect_layer("Conv2d", Conv2d(2, 3, {3, 2}, {.stride = 2, .padding = 1, .dilation = {1, 2}}),
               {2, 2, 7, 6});
  expect_layer("ConvTranspose1d", ConvTranspose1d(2, 3, 3, {.stride = 2}), {2, 2, 5});
  expect_layer("ConvTranspose2d",
               ConvTranspose2d(2, 4, 3, {.stride = 2, .padding = 1, .output_padding = 1}),
               {2, 2, 3, 4});
  expect_layer("BatchNorm1d", BatchNorm1d(3), {4, 3});
  expect_layer("BatchNorm2d", BatchNorm2d(3, {.affine = false}), {2, 3, 4, 2});
  expect_layer("LayerNorm", LayerNorm({2, 4}), {3, 2, 4});
  expect_layer("GroupNorm", GroupNorm(2, 4), {3, 4, 5});
  expect_layer("InstanceNorm1d", InstanceNorm1d(3, {.affine = true}), {2, 3, 5});
  expect_layer("InstanceNorm2d", InstanceNorm2d(3), {2, 3, 4, 5});
  expect_layer("RMSNorm", RMSNorm(4), {3, 4});
  expect_layer("PReLU", PReLU(4), {3, 4, 2});
  Embedding table(9, 4, {.padding_idx = 0});
  expect_module("Embedding", table, [&](const Tensors& x) { return Tensors{table(x[0])}; },
                {randint(0, 9, {2, 5}, i64, device())});
}

TEST(OnnxExport, LayersWithNone) {
  using namespace nn;
  manual_seed(0);
  const Shape image{2, 2, 7, 6}, sequence{2, 3, 7};
  const auto activations = [](const std::string& name, auto... layers) {
    int count = 0;
    (expect_layer(name + std::to_string(count++), Sequential(std::move(layers)), {2, 3, 4}), ...);
  };
  activations("activation", Identity(), ReLU(), Tanh(), Sigmoid(), SiLU(), LeakyReLU(), ELU(),
              GELU(), GELU({Approximation::tanh}), Softplus(), ReLU6(), Hardsigmoid(), Hardswish(),
              Mish(), LogSigmoid(), GLU(), Softmax(0), LogSoftmax(1), Flatten(), Flatten(0),
              Dropout(), Dropout2d(), ReflectionPad1d(2), ReplicationPad1d(2), CircularPad1d(2));
  expect_layer("MaxPool1d", Sequential(MaxPool1d(2, {.ceil_mode = true})), sequence);
  expect_layer("MaxPool2d", Sequential(MaxPool2d(3, {2, 1, {2, 1}, true})), image);
  expect_layer("AvgPool1d", Sequential(AvgPool1d(3, {2, 1, false, false})), sequence);
  expect_layer("AvgPool2d", Sequential(AvgPool2d(3, {2, 1, true})), image);
  expect_layer("AdaptiveAvgPool2d", Sequential(AdaptiveAvgPool2d({3, 4})), image);
  expect_layer("Pad2d", Sequential(ReflectionPad2d(1), ReplicationPad2d(2), CircularPad2d(1)),
               image);
  expect_layer("Upsample",
               Sequential(Upsample({.scale_factor = {1.5}, .mode = Interpolation::bicubic})),
               image);
}

TEST(OnnxExport, RecurrentLayersTakeAnyLengthOrBatch) {
  manual_seed(0);
  nn::LSTM lstm(3, 4, {.num_layers = 2, .bidirectional = true});
  expect_module("LSTM", lstm, [&](const Tensors& x) { return detail::call_with("test", lstm, x); },
                {drawn({5, 2, 3})});
  expect_export("LSTM_unbatched", lstm, {drawn({5, 3})});
  expect_export("LSTM_both_axes", lstm, {drawn({5, 2, 3})}, {.dynamic_axes = {0, 1}});
  nn::GRU gru(3, 4, {.bias = false, .batch_first = true, .bidirectional = true});
  expect_module("GRU", gru, [&](const Tensors& x) { return detail::call_with("test", gru, x); },
                {drawn({6, 5, 3}), drawn({2, 6, 4}), randint(1, 6, {6}, i64, device())});
}

TEST(OnnxExport, AttentionAndTransformers) {
  manual_seed(0);
  const Tensor x = drawn({3, 5, 8}), memory = drawn({3, 6, 8}), is_padding = drawn({3, 5}) > 1;
  nn::MultiheadAttention attention(8, 2, {.batch_first = true});
  expect_module("MultiheadAttention", attention,
                [&](const Tensors& t) {
                  const auto [output, weights] =
                      attention(t[0], t[1], t[1], {.need_weights = true});
                  return Tensors{output, weights};
                },
                {x, memory});
  nn::TransformerEncoderLayer encoder(8, 2, {.dim_feedforward = 12, .batch_first = true});
  expect_module("TransformerEncoderLayer", encoder,
                [&](const Tensors& t) {
                  return Tensors{encoder(t[0], {.src_key_padding_mask = t[1], .is_causal = true})};
                },
                {x, is_padding});
  nn::TransformerDecoderLayer decoder(
      8, 2, {.dim_feedforward = 12, .activation = nn::gelu, .norm_first = true});
  expect_module(
      "TransformerDecoderLayer", decoder,
      [&](const Tensors& t) { return Tensors{decoder(t[0], t[1], {.tgt_is_causal = true})}; },
      {x, drawn({4, 5, 8})});
}

TEST(OnnxExport, FollowsWhatAFunctionDoesWithTheBatchSize) {
  manual_seed(0);
  const Tensor x = drawn({4, 3});
  expect_export("counts",
                [](const Tensor& t) {
                  const int64_t n = t.size(0);
                  return Tensors{sum(t, 0) / n, t / std::sqrt(n),
                                 var(t, 0),     var(t.to(f64), 0),
                                 stddev(t),     full({n + 1, 2}, n, i64, t.device()),
                                 sum(t > 0)};
                },
                {x});
  expect_export("ranges",
                [](const Tensor& t) {
                  return Tensors{t[-1],         t[slice(1)],    t[slice({}, {}, 2)], flip(t, 0),
                                 roll(t, 1, 0), chunk(t, 2)[1], repeat(t, {2, 1})};
                },
                {x});
  expect_export("pairs",
                [](const Tensor& t) {
                  const Tensor products = matmul(t, transpose(t));
                  return Tensors{flatten(products), mean(products), diagonal(products),
                                 tril(products) + eye(t.size(0), f32, t.device())};
                },
                {x});
  expect_export("two_batches",
                [](const Tensor& a, const Tensor& b) { return softmax(cat({a, b}), 0); },
                {x, drawn({2, 3})});
}

TEST(OnnxExport, IntegersAndBools) {
  manual_seed(0);
  for (const DType dtype : {u8, i32, i64}) {
    const Tensor x = randint(dtype == u8 ? 0 : -9, 10, {4, 3}, dtype, device());
    expect_export("integers_" + printed(dtype),
                  [](const Tensor& t) {
                    const Tensor odd = remainder(t, 2) != 0;
                    return Tensors{t * t - t,
                                   floor_divide(t, 4),
                                   (t & 6) | (~t ^ 3),
                                   clamp(t, 1, 5),
                                   abs(t),
                                   pow(t, 2),
                                   nn::relu(t),
                                   where(odd, t, 1),
                                   odd & (t > 2),
                                   odd | ~(t <= 2),
                                   any(odd, 1),
                                   all(odd, 0),
                                   amax(t, 0),
                                   sum(t),
                                   cumsum(t, 1),
                                   argmin(t, 1),
                                   sort(t).indices,
                                   pad(odd, {1, 0}),
                                   one_hot(abs(t).to(i64), 10),
                                   t / 2};
                  },
                  {x});
  }
}

TEST(OnnxExport, SignalsAndImagesOfAnySize) {
  const auto expect_open = [](const std::string& name, const Function& f, const Shape& shape,
                              const std::vector<int>& axes) {
    const onnx::Model model = round_trip(name, [&](const Tensors& x) { return Tensors{f(x[0])}; },
                                         {drawn(shape)}, {.dynamic_axes = axes});
    for (const int axis : axes) EXPECT_EQ((*model.input_shape("input0"))[axis], -1) << name;
  };
  const auto filtered = [](const Tensor& x) {
    const Complex y = rfft(x);
    return irfft({y.imag, y.real}, x.size(-1));
  };
  expect_open("filtered", filtered, {2, 6}, {0, 1});
  const StftOptions frames{6, hann_window(16, f32, device())};
  expect_open("spectrogram", [&](const Tensor& x) { return stft(x, 16, frames).imag; }, {2, 40},
              {0, 1});
  expect_open("resynthesis",
              [&](const Tensor& x) { return istft(stft(x, 16, frames), 16, frames); }, {2, 40},
              {0});
  using enum nn::Interpolation;
  const nn::InterpolateOptions resizes[] = {
      {.scale_factor = {2}},
      {.scale_factor = {1.5, 0.7}, .mode = nearest_exact},
      {.size = {7, 5}},
      {.scale_factor = {2}, .mode = bilinear},
      {.size = {5, 9}, .mode = bilinear, .align_corners = true},
      {.scale_factor = {3}, .mode = bicubic}};
  for (int k = 0; const nn::InterpolateOptions& options : resizes) {
    expect_open("resize" + std::to_string(k++),
                [&](const Tensor& x) { return nn::interpolate(x, options); }, {2, 1, 4, 6},
                {0, 2, 3});
  }
}

TEST(OnnxExport, TransformsAndScans) {
  manual_seed(0);
  nn::Sequential net(nn::Linear(3, 4), nn::Tanh(), nn::Linear(4, 4), nn::GELU(), nn::Softmax(-1),
                     nn::Linear(4, 1));
  net.to(device());
  const Tensor x = drawn({4, 3});
  expect_export("gradient",
                [&](const Tensor& t) {
                  return value_and_grad([&](const Tensor& u) { return sum(net(u)); }, t);
                },
                {x});
  expect_export("vmap", vmap([&](const Tensor& row) { return outer(row, row) * net(row); }), {x});
  expect_export("compiled", compile(checkpoint(std::ref(net))), {x});
  expect_export("scan",
                [&](const Tensor& t) {
                  const auto step = [&](const Tensor& h, const Tensor& row) {
                    return std::pair(tanh(h + row) * net(row), h);
                  };
                  return std::pair(
                      scan(step, zeros({3}, f32, device()), t, {.reverse = true}),
                      scan([](const Tensor& h,
                              const Tensor& column) { return std::pair(h * column, Tensor()); },
                           t(slice(), 0), transpose(t))
                          .first);
                },
                {x});
}

TEST(OnnxExport, ALoadedModelGoesOutAgain) {
  manual_seed(0);
  nn::TransformerEncoderLayer encoder(8, 2, {.dim_feedforward = 12, .batch_first = true});
  encoder.to(device());
  encoder.eval();
  const onnx::SaveOptions options{.module = &encoder, .dynamic_axes = {0, 1}};
  const Tensors examples{drawn({2, 5, 8})};
  const onnx::Model model = round_trip(
      "once", [&](const Tensors& x) { return Tensors{encoder(x[0], {.is_causal = true})}; },
      examples, options);
  const onnx::Model again =
      round_trip("twice", [&](const Tensors& x) { return Tensors{model(x[0])}; }, examples,
                 {.module = &model, .dynamic_axes = {0, 1}});
  EXPECT_EQ(again.input_shape("input0"), Shape(-1, -1, 8));
  EXPECT_SAME(again.state_dict(), encoder.state_dict());
}

TEST(OnnxExport, RefusesWhatAFileCannotHoldAndChangesNothing) {
  const Scratch scratch;
  const std::filesystem::path path = scratch / "f.onnx";
  const Tensors x{randn({4, 3})};
  nn::BatchNorm1d norm(3);
  const StateDict before = norm.state_dict();
  EXPECT_ERROR("until eval() is called", onnx::save(path, norm, x));
  EXPECT_SAME(norm.state_dict(), before);
  EXPECT_ERROR("call eval() first", onnx::save(path, nn::Dropout(), x));
  EXPECT_ERROR("an if or a while",
               onnx::save(path, [](const Tensor& t) { return sum(t) > 0 ? t : -t; }, x));
  EXPECT_ERROR("does not take 2 tensors", onnx::save(path, norm, {x[0], x[0]}));
  const auto by_rows = [](const Tensor& t) { return stack(Tensors(t.begin(), t.end()), 1); };
  EXPECT_ERROR("{.dynamic_axes = {}}", onnx::save(path, by_rows, x));
  const auto by_groups = [](const Tensor& t) {
    return nn::conv1d(t, unsqueeze(t, 1), {}, {.groups = static_cast<int>(t.size(0))});
  };
  EXPECT_ERROR("{.dynamic_axes = {}}", onnx::save(path, by_groups, x));
  EXPECT_FALSE(std::filesystem::exists(path));
  onnx::save(path, by_rows, x, {.dynamic_axes = {}, .input_names = {"rows"}});
  EXPECT_SAME(onnx::load(path).run({{"rows", x[0]}}).at("output0"), transpose(x[0]));
}

TEST(OnnxExport, DrawsStayDraws) {
  const Scratch scratch;
  const auto f = [](const Tensor& t) {
    return Tensors{t + randn_like(t), rand_like(t), randint(2, 5, t.shape())};
  };
  onnx::save(scratch / "f.onnx", f, {zeros({2})});
  const StateDict draws = onnx::load(scratch / "f.onnx").run({{"input0", zeros({20'000})}});
  EXPECT_NEAR(stddev(draws.at("output0")).item(), 1, 0.05);
  EXPECT_NEAR(mean(draws.at("output1")).item(), 0.5, 0.02);
  EXPECT_EQ(amin(draws.at("output2")).item(), 2);
  EXPECT_EQ(amax(draws.at("output2")).item(), 4);
}

}  // namespace
}  // namespace reel::test
