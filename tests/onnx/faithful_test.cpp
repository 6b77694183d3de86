// A file that reel writes computes what its function does, at every size, or it is not written.
#include <reel/onnx.h>

#include "support/helpers.h"

namespace reel::test {
namespace {

using X = const Tensor&;

class CpuExport : public testing::Test {
 protected:
  onnx::Model exported(const Function& f, const Tensor& example, onnx::SaveOptions options = {}) {
    onnx::save(path, f, {example}, std::move(options));
    return onnx::load(path);
  }
  void expect_right_at(const Function& f, const Tensor& example, const Tensor& x) {
    EXPECT_CLOSE(exported(f, example)(x), f(x), 1e-5);
  }

  Scratch scratch;
  std::filesystem::path path = scratch / "f.onnx";
};

TEST_F(CpuExport, ASliceKeepsItsBoundAtAnySize) {
  for (const Function& f : std::initializer_list<Function>{
           [](X x) { return sum(x[slice(0, 100)], 0); }, [](X x) { return x[slice(-64, {})]; },
           [](X x) { return sum(x[slice(-4, {})], 0); }, [](X x) { return x[slice(0, -3)]; }}) {
    const onnx::Model model = exported(f, ones({8, 2}));
    for (const int64_t rows : {1, 2, 8, 70, 200}) {
      const Tensor x = randn({rows, 2});
      EXPECT_CLOSE(model(x), f(x), 1e-5) << rows;
    }
  }
}

TEST_F(CpuExport, AFunctionThatChangesWithTheSizeIsRefused) {
  for (const Function& f :
       std::initializer_list<Function>{[](X x) { return x.size(0) > 1 ? x - mean(x, 0) : 1 * x; },
                                       [](X x) { return x.size(0) == 2 ? 2 * x : 3 * x; },
                                       [](X x) { return x.size(0) > 1000 ? 2 * x : 3 * x; },
                                       [](X x) { return x / std::min<int64_t>(5, x.size(0)); }}) {
    EXPECT_ERROR("{.dynamic_axes = {}}", exported(f, zeros({4, 3})));
    EXPECT_FALSE(std::filesystem::exists(path));
    const Tensor x = randn({4, 3});
    EXPECT_CLOSE(exported(f, zeros({4, 3}), {.dynamic_axes = {}})(x), f(x), 1e-6);
    std::filesystem::remove(path);
  }
}

TEST_F(CpuExport, ANumberMayBeWrittenToAPart) {
  const Function clears = [](Tensor x) {
    x.set({slice(), 0}, 0);
    return x;
  };
  expect_right_at(clears, randn({2, 3}), randn({5, 3}));
}

TEST_F(CpuExport, FormulasHoldInTheTailsAndAtSignedZeros) {
  expect_right_at([](X x) { return log(erfc(x)); }, ones({3}), tensor({-1.0F, 1.0F, 4.0F, 8.0F}));
  const Tensor edges = tensor({-0.0F, 0.0F, 1.0F, -1.0F});
  expect_right_at([](X x) { return atan2(x, -ones_like(x)); }, ones({3}), edges);
  expect_right_at([](X x) { return atan2(ones_like(x), x); }, ones({3}), edges);
  const Tensor image = reshape(cat({tensor({-INFINITY}), ones({15})}), {1, 1, 4, 4});
  const Function pool = [](X x) { return nn::adaptive_avg_pool2d(x, {2, 2}); };
  EXPECT_SAME(exported(pool, ones_like(image))(image), pool(image));
}

TEST_F(CpuExport, ALoadedModelKeepsItsInterface) {
  const Tensor example = zeros({2, 10, 4});
  onnx::save(path, nn::Linear(4, 2), {example},
             {.dynamic_axes = {0, 1},
              .input_names = {"frames"},
              .output_names = {"gains"},
              .metadata = {{"rate", "48000"}}});
  onnx::save(path, onnx::load(path), {example});
  const onnx::Model again = onnx::load(path);
  EXPECT_EQ(again.run({{"frames", zeros({1, 25, 4})}}).at("gains").shape(), Shape({1, 25, 2}));
  EXPECT_EQ(again.metadata().at("rate"), "48000");
}

}  // namespace
}  // namespace reel::test
