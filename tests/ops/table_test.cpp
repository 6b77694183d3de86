// Checks each op of the table: values, dtypes, layouts, odd shapes, derivatives, transforms and
// errors.
#include "table.h"

#include <algorithm>

#include "cpu/kernels.h"
#include "support/helpers.h"
#include "support/realtime_call.h"
#ifndef REEL_EMULATED
#include "support/c_function.h"
#endif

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
  static Tensors inputs_of(const std::vector<Shape>& shapes, DType dtype = f64, uint64_t seed = 1) {
    manual_seed(seed);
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
  Tensor result;
  try {
    result = GetParam().op(scalars);
  } catch (const Error& error) {
    const std::string cause = error.what();
    const auto is_named = [&](const char* word) { return cause.find(word) != std::string::npos; };
    EXPECT_TRUE(std::ranges::any_of(
        std::array{"rank", "shape", "axis", "axes", "subscript", "needs k"}, is_named))
        << cause;
    return;
  }
  if (GetParam().reads_values) return;
  // Whatever it makes of scalars, it makes the same of each one in a batch.
  Tensors batches;
  for (const Tensor& x : scalars) batches.push_back(stack({x / 2, x}));
  EXPECT_CLOSE(vmap(GetParam().op)(batches)[1], result);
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

TEST_P(Ops, GivesTheSameCompiled) {
  const CompileOptions options{.strict = !GetParam().reads_values &&
                                         !(GetParam().factorizes() && device().is_gpu())};
  const auto op = compile(GetParam().op, options);
  const Tensors inputs = inputs_of(GetParam().shapes);
  op(inputs_of(GetParam().shapes, f64, 2));  // so that the results come from a replay
  EXPECT_CLOSE(op(inputs), GetParam().op(inputs));
  const auto slopes = compile(gradients_of, options);
  slopes(inputs_of(GetParam().shapes, f64, 2));
  const Tensors wanted = gradients_of(inputs), inside = slopes(inputs);
  const Tensors through =
      value_and_grad([&](const Tensors& x) { return sum(sin(op(x))); }, inputs).derivatives;
  for (size_t k = 0; k < inputs.size(); ++k) {
    EXPECT_CLOSE(1 + inside[k], 1 + wanted[k]);
    EXPECT_CLOSE(1 + through[k], 1 + wanted[k]);
  }
}

#ifndef REEL_EMULATED
TEST_P(Ops, GivesTheSameAsSource) {
  if (device().is_gpu()) GTEST_SKIP() << "save_source is for the CPU";
  const auto in_both_dtypes = [](const Tensors& inputs) {
    Tensors narrow, results;
    for (const Tensor& input : inputs) narrow.push_back(input.to(f32));
    for (const Tensors& each : {inputs, narrow}) {
      results.push_back(GetParam().op(each));
      for (const Tensor& gradient : gradients_of(each)) results.push_back(1 + gradient);
    }
    return results;
  };
  const Tensors examples = inputs_of(GetParam().shapes, f64, 2),
                inputs = inputs_of(GetParam().shapes);
  const Tensors wanted = in_both_dtypes(inputs);
  const char* const flags = ways_to_build[GetParam().name.size() % ways_to_build.size()];
  if (GetParam().reads_values || GetParam().allocates()) {
    EXPECT_ERROR(GetParam().reads_values ? "reads a value" : "has no form in C",
                 CFunction(in_both_dtypes, examples, wanted));
    return;
  }
  const Tensors got =
      CFunction(in_both_dtypes, examples, wanted, flags)(inputs).value_or(Tensors());
  ASSERT_EQ(got.size(), wanted.size());
  for (size_t k = 0; k < got.size(); ++k)
    EXPECT_CLOSE(got[k], wanted[k], 2 * k < got.size() ? 1e-12 : 1e-5) << k;
}
#endif

TEST_P(Ops, GivesTheSameUnderADeadline) {
  if (device().is_gpu()) GTEST_SKIP() << "realtime is for the CPU";
  const Tensors inputs = inputs_of(GetParam().shapes, f32);
  const Function f = [&](const Tensor& row) {
    Tensors results = gradients_of(split_like(row, inputs));
    results.push_back(GetParam().op(split_like(row, inputs)));
    return in_one_row(results);
  };
  const Tensor example = in_one_row(inputs_of(GetParam().shapes, f32, 2)),
               wanted = f(in_one_row(inputs));
  if (GetParam().reads_values || GetParam().allocates()) {
    EXPECT_ERROR(GetParam().reads_values ? "reads a value" : "needs new memory",
                 realtime(f, {example}));
    return;
  }
  Realtime live = realtime(f, {example});
  EXPECT_CLOSE(called(live, in_one_row(inputs), wanted.shape()).value_or(zeros({})), wanted, 1e-5);
}

TEST_P(Ops, GivesTheSameBatchedWhicheverInputsAreMapped) {
  const std::vector<Shape>& shapes = GetParam().shapes;
  const std::vector samples{inputs_of(shapes, f64, 1), inputs_of(shapes, f64, 2),
                            inputs_of(shapes, f64, 3)};
  for (unsigned mapped = 1; mapped < 1U << shapes.size(); ++mapped) {
    SCOPED_TRACE(testing::Message() << "mapped inputs, as bits: " << mapped);
    const auto mixed = [&](Tensors own, const Tensors& shared) {
      for (size_t k = 0; k < own.size(); ++k) own[k] = mapped >> k & 1 ? own[k] : shared[k];
      return own;
    };
    Tensors batches;
    for (size_t k = 0; k < shapes.size(); ++k)
      batches.push_back(stack({samples[0][k], samples[1][k], samples[2][k]}));
    const auto with_gradients = [&](const Tensors& x) {
      const Tensors inputs = mixed(x, samples[0]);
      return std::pair(GetParam().op(inputs), gradients_of(inputs));
    };
    const auto [results, gradients] = vmap(with_gradients)(batches);
    for (int at = 0; at < 3; ++at) {
      const auto [result, wanted] = with_gradients(samples[at]);
      EXPECT_CLOSE(1 + results[at], 1 + result);
      for (size_t k = 0; k < wanted.size(); ++k)
        EXPECT_CLOSE(1 + gradients[k][at], 1 + wanted[k], 1e-11);
    }
    // And gradients flow back through the map, to the batches and to what the samples share.
    const auto total = [&](const Tensors& all) {
      const auto middle = all.begin() + std::ssize(shapes);
      const auto one = [&](const Tensors& x) {
        return GetParam().op(mixed(x, {middle, all.end()}));
      };
      return sum(sin(vmap(one)(Tensors(all.begin(), middle))));
    };
    batches.insert(batches.end(), samples[0].begin(), samples[0].end());
    const Tensors through = value_and_grad(total, batches).derivatives;
    for (size_t k = 0; k < shapes.size(); ++k) {
      const bool is_mapped = mapped >> k & 1;
      EXPECT_CLOSE(1 + through[is_mapped ? k : k + shapes.size()],
                   1 + (is_mapped ? gradients[k] : sum(gradients[k], 0)), 1e-11);
    }
  }
}

TEST_P(Ops, GivesTheSameInForwardMode) {
  const Tensors inputs = inputs_of(GetParam().shapes),
                tangents = inputs_of(GetParam().shapes, f64, 2);
  const auto op = [](const Tensors& x) { return GetParam().op(x).to(f64); };
  Tensor total = zeros_like(op(inputs));
  for (size_t k = 0; k < inputs.size(); ++k) {
    const Function of_one = [&](const Tensor& x) {
      Tensors all = inputs;
      all[k] = x;
      return op(all);
    };
    // Reverse mode alone: a pullback is linear in its cotangent, with the pushforward as its slope.
    const auto pulled = [&](const Tensor& cotangent) {
      return vjp(of_one, inputs[k], cotangent).derivative;
    };
    const Tensor wanted = vjp(pulled, ones_like(total), tangents[k]).derivative;
    EXPECT_CLOSE(1 + jvp(of_one, inputs[k], tangents[k]).derivative, 1 + wanted, 1e-11);
    total += wanted;
  }
  EXPECT_CLOSE(1 + jvp(op, inputs, tangents).derivative, 1 + total, 1e-11);
  // Over reverse mode, which takes it through the primitives of the backward pass.
  const Function bent = [&](const Tensor& x) {
    Tensors all = inputs;
    all[0] = x;
    return sum(sin(op(all)));
  };
  const Function slope = [&](const Tensor& x) { return value_and_grad(bent, x).derivative; };
  EXPECT_CLOSE(1 + jvp(slope, inputs[0], tangents[0]).derivative,
               1 + hvp(bent, inputs[0], tangents[0]), 1e-10);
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
  EXPECT_ERROR("zeros: shape [4294967296, 4294967296] has too many",
               zeros({int64_t{1} << 32, int64_t{1} << 32}));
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
