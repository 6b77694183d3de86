// Checks each op of the table: values, dtypes, layouts, odd shapes, derivatives and errors.
#include "table.h"

#include "cpu/kernels.h"
#include "support/helpers.h"

namespace reel::test {

double Dense::at(const Shape& index) const {
  int64_t offset = 0;
  for (int axis = -static_cast<int>(shape.size()); axis < 0; ++axis) {
    const int64_t i = shape[axis] == 1 ? 0 : index[axis];
    if (i < 0 || i >= shape[axis]) return 0;
    offset = offset * shape[axis] + i;
  }
  return values[offset];
}

std::ostream& operator<<(std::ostream& out, const OpCase& op) { return out << op.name; }

namespace {

class Ops : public testing::TestWithParam<OpCase> {
 protected:
  /// Values that f32 holds exactly.
  static Tensors inputs_of(const std::vector<Shape>& shapes, DType dtype = f64) {
    manual_seed(1);
    Tensors inputs;
    for (const Shape& shape : shapes) {
      inputs.push_back(
          nn::init::uniform(shape, GetParam().low, GetParam().high).to(dtype).to(device()));
    }
    return inputs;
  }

  static void expect_reference(const Tensors& inputs, const Shape& shape) {
    std::vector<Dense> dense;
    for (const Tensor& input : inputs) dense.push_back({input.shape(), input.to_vector<double>()});
    std::vector<double> wanted;
    for (const auto& index : nonzero(ones(shape)).to_nested<int64_t, 2>())
      wanted.push_back(GetParam().reference(dense, index));
    const Tensor result = GetParam().op(inputs);
    EXPECT_CLOSE(result, tensor(wanted, shape), inputs[0].dtype() == f32 ? 2e-6 : 1e-13);
    EXPECT_EQ(result.device(), device());
    EXPECT_TRUE(!is_floating(result.dtype()) || result.dtype() == inputs[0].dtype());
  }

  static Tensors gradients_of(const Tensors& inputs) {
    Tensors gradients;
    for (size_t k = 0; k < inputs.size(); ++k) {
      const auto f = [&](const Tensor& x) {
        Tensors all = inputs;
        all[k] = x;
        return sum(sin(GetParam().op(all)));
      };
      gradients.push_back(value_and_grad(f, inputs[k]).derivative);
    }
    return gradients;
  }
};

TEST_P(Ops, MatchesItsReferenceOnEachInstructionSet) {
  const std::vector<std::string> targets = detail::host::supported_targets();
  for (const std::string& target : targets | std::views::reverse) {
    SCOPED_TRACE(target);
    detail::host::use_target(target);
    for (const DType dtype : {f32, f64}) {
      expect_reference(inputs_of(GetParam().shapes, dtype), GetParam().result);
      if (GetParam().batched < 0)
        expect_reference(inputs_of(std::vector(GetParam().shapes.size(), Shape{131}), dtype),
                         {131});
    }
    const Tensors single = gradients_of(inputs_of(GetParam().shapes, f32)),
                  exact = gradients_of(inputs_of(GetParam().shapes));
    EXPECT_CLOSE(1 + abs(single[0]), 1 + abs(exact[0]), 1e-4);
  }
}

TEST_P(Ops, TakesStridedInputsAndLeavesThemAlone) {
  const Tensors packed = inputs_of(GetParam().shapes);
  Tensors views;
  for (const Tensor& input : packed) views.push_back(strided(input));
  expect_reference(views, GetParam().result);
  const Tensors got = gradients_of(views), wanted = gradients_of(packed);
  for (size_t k = 0; k < packed.size(); ++k) {
    EXPECT_CLOSE(1 + got[k], 1 + wanted[k]);
    EXPECT_SAME(views[k], packed[k]);
  }
}

TEST_P(Ops, TakesRankZeroOrRefusesIt) {
  const Tensors scalars = inputs_of(std::vector(GetParam().shapes.size(), Shape{}));
  if (GetParam().batched < 0) return expect_reference(scalars, {});
  try {
    EXPECT_LE(GetParam().op(scalars).numel(), 24);
  } catch (const Error& error) {
    EXPECT_TRUE(holds(error.what(), ": "));
  }
}

TEST_P(Ops, TakesEmptyInputs) {
  std::vector<Shape> shapes = GetParam().shapes;
  if (GetParam().batched < 0) shapes.assign(shapes.size(), {2, 0});
  for (int k = 0; k < GetParam().batched; ++k) shapes[k].set(0, 0);
  const Tensors inputs = inputs_of(shapes), gradients = gradients_of(inputs);
  EXPECT_EQ(GetParam().op(inputs).empty(), GetParam().batched != 0);
  for (size_t k = 0; k < inputs.size() && GetParam().batched != 0; ++k)
    EXPECT_SAME(gradients[k], zeros_like(inputs[k]));
}

TEST_P(Ops, PassesGradcheckToSecondOrder) {
  std::vector<Variable> variables;
  for (const Tensor& input : inputs_of(GetParam().shapes)) variables.emplace_back(input);
  const auto result = [&] { return GetParam().op({variables.begin(), variables.end()}).to(f64); };
  EXPECT_TRUE(passes(gradcheck(result, variables, {.order = 2, .fast = device().is_gpu()})));
}

TEST_P(Ops, RefusesAnUndefinedInput) {
  for (size_t k = 0; k < std::min<size_t>(GetParam().shapes.size(), 2); ++k) {
    if (k == 1 && GetParam().name.ends_with("norm")) continue;  // an optional weight
    Tensors inputs = inputs_of(GetParam().shapes);
    inputs[k] = Tensor();
    EXPECT_ERROR("undefined", GetParam().op(inputs));
  }
}

const auto name_of = [](const testing::TestParamInfo<OpCase>& each) { return each.param.name; };
INSTANTIATE_TEST_SUITE_P(Elementwise, Ops, testing::ValuesIn(elementwise_cases()), name_of);
INSTANTIATE_TEST_SUITE_P(Structure, Ops, testing::ValuesIn(structure_cases()), name_of);
INSTANTIATE_TEST_SUITE_P(Layers, Ops, testing::ValuesIn(layer_cases()), name_of);

TEST(OpErrors, NameTheOpAndTheCause) {
  const Tensor m = ones({2, 3}, f32, device()), image = ones({1, 2, 4, 4}, f32, device());
  const Tensor index = tensor({3}).to(device());
  EXPECT_ERROR("add: shapes [2, 3] and [3, 2] do not broadcast", m + transpose(m));
  EXPECT_ERROR("matmul: inner sizes differ: [2, 3] and [2, 3]", matmul(m, m));
  EXPECT_ERROR("matmul: dtypes differ: f32 and f64", matmul(m, transpose(m).to(f64)));
  EXPECT_ERROR("sum: axis 2 is out of range", sum(m, 2));
  EXPECT_ERROR("mean: axis 1 is named twice", mean(m, {1, -1}));
  EXPECT_ERROR("amax: has no result over an empty axis", amax(zeros({0})));
  EXPECT_ERROR("reshape: the 6 elements of shape [2, 3] do not fill shape [4]", reshape(m, {4}));
  EXPECT_ERROR("zeros: shape [4294967296, 4294967296] has too many", zeros({1L << 32, 1L << 32}));
  EXPECT_ERROR("cat: shapes [2, 3] and [3, 2] differ", cat({m, transpose(m)}));
  EXPECT_ERROR("floor_divide: integer division by zero", floor_divide(index, 0));
  EXPECT_ERROR("where: the condition must be bool", where(m, 1, 2));
  EXPECT_ERROR("index 3 is out of range for size 3", index_select(m, 1, index));
  EXPECT_ERROR("einsum", einsum("ij,jk->iz", m, transpose(m)));
  EXPECT_ERROR("solve: the matrix is singular", solve(ones({2, 2}), ones({2})));
  EXPECT_THROW((void)cholesky(-eye(2)), NumericalError);
  EXPECT_ERROR("linear: a weight of shape [3, 2] takes 2 features", nn::linear(m, transpose(m)));
  EXPECT_ERROR("conv2d: a kernel of size 5", nn::conv2d(image, ones({1, 2, 5, 5}, f32, device())));
  EXPECT_ERROR("max_pool2d: the stride must be from 1", nn::max_pool2d(image, 2, {.stride = 0}));
  EXPECT_ERROR("mse_loss: input and target differ in shape: [2, 3] and [3]", nn::mse_loss(m, m[0]));
  EXPECT_ERROR("index 3 is out of range for size 3", nn::cross_entropy(m[slice(0, 1)], index));
}

}  // namespace
}  // namespace reel::test
