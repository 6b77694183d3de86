// What helps a user to find a fault in a network.
#include <reel/onnx.h>

#include <cmath>

#include "support/helpers.h"

namespace reel::test {
namespace {

struct Residual : nn::Module {
  nn::Linear inner = add("inner", nn::Linear(4, 3));
  Tensor operator()(const Tensor& x) const {
    return as_layer([&] { return x + inner(x); });
  }
};

struct Tower : nn::Module {
  nn::Sequential body =
      add("body", nn::Sequential(nn::Linear(2, 4), nn::BatchNorm1d(4), exp, nn::Dropout(0.5)));
  nn::GRU memory = add("memory", nn::GRU(4, 3));
  Tensor operator()(const Tensor& x) const { return memory(body(x)).output; }
};

std::string message_of(const auto& work) {
  try {
    work();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

TEST(CpuFaults, AnErrorBeginsWithItsModulesDottedName) {
  Tower tower;
  EXPECT_TRUE(message_of([&] { tower(ones({5, 3})); }).starts_with("body.0: linear: "));
  EXPECT_TRUE(message_of([&] { tower.memory(ones({5, 3})); }).starts_with("memory: GRU: "));
  EXPECT_TRUE(message_of([&] { nn::Linear(2, 2)(ones({3})); }).starts_with("linear: "));
  nn::replace(tower.body, nn::Sequential(nn::Tanh(), nn::Sequential(Residual())));
  EXPECT_TRUE(message_of([&] { tower(ones({5, 2})); }).starts_with("body.1.0.inner: linear: "));
  EXPECT_TRUE(message_of([&] { tower(ones({5, 4})); }).starts_with("body.1.0: add: "));
}

TEST(CpuFaults, ANamedErrorKeepsItsType) {
  const nn::Sequential net(nn::Tanh(), [](const Tensor& x) { return inv(x); });
  EXPECT_THROW(net(zeros({2, 2})), NumericalError);
  EXPECT_TRUE(message_of([&] { net(zeros({2, 2})); }).starts_with("1: inv: "));
}

TEST(CpuFaults, AnomaliesAreTracedToTheirOrigin) {
  const Tower tower;
  const nn::Sequential softened(nn::Identity(), exp, [](const Tensor& x) { return x / sum(x); });
  const Variable x(tensor({1.0F, 100.0F}));
  const DetectAnomaly detect;
  EXPECT_ERROR(
      "2: div: made a NaN at [1] of shape [2] from inputs that have none; an infinity led "
      "to it: exp in 1 overflowed at [1]",
      softened(x));
  EXPECT_ERROR("exp overflowed at [1]", sum(exp(x)).backward());
  EXPECT_ERROR("log gave it at [0]", log(x - 1) * 0);
  EXPECT_ERROR("it was in the data that matmul in body.0 took, at [1, 0]",
               sum(tower(tensor({{1.0F, 2.0F}, {NAN, 0.0F}}))).backward());
  tower.body[0].as<nn::Linear>().bias->assign(tensor({0.0F, 0.0F, NAN, 0.0F}));
  EXPECT_ERROR("it was in a Variable in body.0, at [2]", sum(tower(randn({3, 2}))).backward());
  EXPECT_SAME(grad(sum(sqrt(x - 1)), x)[0], scalar(HUGE_VALF));
}

TEST(CpuFaults, ASummaryListsTheLayersAndChangesNothing) {
  const Tower tower;
  const Tensor x = randn({5, 2});
  manual_seed(1);
  const Tensor draw = rand({3});
  manual_seed(1);
  EXPECT_EQ(nn::summary(tower, x), R"(layer     type            output  parameters
body      Sequential      [5, 4]          20
  body.0  Linear(2, 4)    [5, 4]          12
  body.1  BatchNorm1d(4)  [5, 4]           8
  body.2  a function      [5, 4]
  body.3  Dropout(0.5)    [5, 4]
memory    GRU(4, 3)       [5, 3]          81
all       Tower           [5, 3]         101
)");
  EXPECT_SAME(rand({3}), draw);
  EXPECT_EQ(tower.state_dict().at("body.1.num_batches_tracked").item(), 0);
}

TEST(CpuFaults, ASummaryListsTheNodesOfAnOnnxModel) {
  const Scratch scratch;
  onnx::save(scratch / "net.onnx", nn::Sequential(nn::Linear(2, 4), nn::Tanh()), {zeros({3, 2})});
  const onnx::Model model = onnx::load(scratch / "net.onnx");
  const std::string table = nn::summary(model, zeros({7, 2}));
  EXPECT_EQ(table, nn::summary(model, StateDict{{"input0", zeros({7, 2})}}));
  EXPECT_NE(table.find("Tanh         [7, 4]\n"), std::string::npos) << table;
  EXPECT_TRUE(table.ends_with("onnx::Model  [7, 4]          12\n")) << table;
}

}  // namespace
}  // namespace reel::test
