// Compiled and eager runs agree: on seeded random programs, and on each kind of fused kernel.
#include <reel/internal/building_blocks.h>

#include "support/random_program.h"

namespace reel::test {
namespace {

using Program = std::function<Tensors(const Tensors&)>;

/// The results, the gradients of some mix of them, and a draw from the generator after it.
Tensors outcome_of(const Program& f, const Tensors& inputs, uint64_t seed) {
  const std::vector<Variable> variables(inputs.begin(), inputs.end());
  manual_seed(seed);
  Tensors all = f({variables.begin(), variables.end()});
  Tensor total = scalar(0.0);
  for (const Tensor& result : all) {
    // Not periodic, which would turn the rounding of a large result into a large error.
    if (is_floating(result.dtype())) total += sum(atan(result)).to(f64);
  }
  all.push_back(scalar(total.requires_grad()));
  for (const Variable& each : variables) {
    if (each.requires_grad())
      all.push_back(grad(total, each, {.retain_graph = true, .allow_unused = true}));
  }
  all.push_back(rand({}));
  return all;
}

/// `f` is compiled, unless there is an `other` to compare it with as it is.
void expect_agreement(const Program& f, const std::function<Tensors()>& make_inputs,
                      double tolerance, const Program& other = {}) {
  const auto checked = compile(f, {.strict = true}),
             fixed = compile(f, {.strict = true, .fixed = true});
  for (uint64_t call = 0; call < (other ? 1 : 5); ++call) {
    const Tensors inputs = make_inputs();
    const Tensors got =
                      outcome_of(other ? other : Program(call < 3 ? checked : fixed), inputs, call),
                  wanted = outcome_of(f, inputs, call);
    for (size_t k = 0; k < wanted.size(); ++k) {
      ASSERT_EQ(got[k].dtype(), wanted[k].dtype());
      const auto soft = [](const Tensor& x) {
        return where(isnan(x), 12345, abs(x.to(f64)) + x + 1);
      };
      ASSERT_TRUE(close(soft(got[k]) - got[k].to(f64) / 2, soft(wanted[k]) - wanted[k].to(f64) / 2,
                        tolerance))
          << "call " << call << ", tensor " << k << "\n"
          << (call < 3 ? checked : fixed).explain();
    }
  }
}

uint32_t program_count(uint32_t on_gpu, uint32_t on_cpu) {
  const char* wanted = std::getenv("REEL_RANDOM_PROGRAMS");
  return wanted ? static_cast<uint32_t>(std::stoi(wanted)) : device().is_gpu() ? on_gpu : on_cpu;
}

TEST(RandomPrograms, AgreeWithBranchesLoopsAndAllTransforms) {
  const std::vector<Shape> shapes{{}, {4}, {2, 3}, {30}, {5, 11}};
  for (uint32_t seed = 0; seed < program_count(3, 300) && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Shape& shape = shapes[seed % shapes.size()];
    const auto inputs = [&] {
      return Tensors{randn({}, f64, device()), randn(shape, f64, device())};
    };
    const auto program = [=](bool is_plain, bool parts_ways = false) -> Program {
      return [=](const Tensors& xs) {
        return RandomProgram(seed, xs, {2, is_plain, false, parts_ways}, 12).results;
      };
    };
    expect_agreement(program(true), inputs, 1e-8, program(false));
    expect_agreement(program(true, true), inputs, 1e-8, program(false, true));
    ASSERT_NO_THROW(expect_agreement(program(false), inputs, 1e-8));
  }
}

TEST(RandomPrograms, AgreeCompiledAndEagerWithTheirGradients) {
  const std::vector<Shape> shapes{{},       {1},         {7},           {3, 5},    {2, 3, 4},
                                  {33, 70}, {5, 1, 130}, {4, 6, 9, 11}, {2100, 35}};
  for (uint32_t seed = 0; seed < program_count(8, 400) && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Shape& shape = shapes[seed % shapes.size()];
    const auto inputs = [&] {
      return Tensors{randn({}, f64, device()), randn(shape, f64, device()),
                     randn(shape, f64, device())};
    };
    const Program outside = [=](const Tensors& xs) { return RandomProgram(seed, xs).results; };
    const Program inside = [=](const Tensors& xs) {
      Tensors results = outside(xs);
      const Tensors gradients =
          grad(sum(square(results[0])), xs, {.create_graph = seed % 4 == 1, .allow_unused = true});
      return seed % 4 == 1 ? gradients : Tensors{results[0].detach(), gradients[1] + gradients[2]};
    };
    expect_agreement(seed % 2 == 0 ? outside : inside, inputs, 1e-9);
  }
}

Tensors untaped(const Tensors& xs, const auto& f) {
  Tensors results;
  for (const Tensor& x : xs) f(x.detach(), results);
  return results;
}

TEST(FusedKernels, HaveEveryElementwisePrimitiveAndConversionInEveryDtype) {
  const Program all = [](const Tensors& xs) {
    return untaped(xs, [](const Tensor& x, Tensors& results) {
      const Tensor y = maximum(x, 1).to(x.dtype());
      Tensor total = scalar(0.0);
      for (size_t k = 0; k < detail::primitive_count; ++k) {
        const auto prim = static_cast<detail::Prim>(k);
        const auto& about = detail::about(prim);
        if (!is_elementwise(prim)) continue;
        if (about.signature == detail::Signature::real && !is_floating(x.dtype())) continue;
        if (about.signature == detail::Signature::integer &&
            (is_floating(x.dtype()) || x.dtype() == boolean))
          continue;
        const Tensor z = about.arity == 1              ? detail::apply(prim, {}, x)
                         : about.arity == 2            ? detail::apply(prim, {}, x, y)
                         : prim == detail::Prim::where ? where(x < y, x, y)
                                                       : detail::apply(prim, {}, x, y, y);
        total = total * 0.9 + atan(where(isnan(z), 3, z).to(f64));
      }
      for (const DType dtype : {boolean, u8, i32, i64, f32, f64}) total += x.to(dtype).to(f64);
      results.push_back(total);
    });
  };
  const auto inputs = [] {
    Tensors xs;
    for (const DType dtype : {u8, i32, i64, f32, f64}) {
      for (const Shape& shape : {Shape{}, Shape{1500}})
        xs.push_back((2.5 * rand(shape, f64, device())).to(dtype));
    }
    return xs;
  };
  expect_agreement(all, inputs, 1e-6);
}

TEST(FusedKernels, FoldOverAnyAxesWithEveryReducer) {
  const Program all = [](const Tensors& xs) {
    return untaped(xs, [](const Tensor& x, Tensors& results) {
      for (int mask = 1; mask < 1 << x.ndim(); ++mask) {
        std::vector<int> axes;
        for (int axis = 0; axis < x.ndim(); ++axis) {
          if (mask >> axis & 1) axes.push_back(axis);
        }
        const Tensor y = transpose(x, 0, mask % x.ndim()) * (mask * 1e-4);
        results.insert(results.end(),
                       {mean(y, axes), prod(1 + y, axes), amax(y, axes), amin(y, axes),
                        vector_norm(y, 2, axes), sum(y > 0, axes), any(y > 2e-4, axes)});
      }
    });
  };
  const auto inputs = [] {
    Tensors xs{randn({70, 3, 5}, f32, device())};
    if (!device().is_gpu()) xs.insert(xs.end(), {randn({3, 70'001}), randn({301, 2, 1300}, f64)});
    return xs;
  };
  expect_agreement(all, inputs, 1e-6);
}

TEST(FusedKernels, FollowProductsAndConvolutionsOfAnySize) {
  const Program all = [](const Tensors& xs) {
    const Tensor product = matmul(xs[0], xs[1]),
                 images = nn::conv2d(xs[2], xs[3], {}, {.groups = 2});
    return Tensors{tanh(product + xs[1][0]), nn::gelu(matmul(xs[0][0], xs[1])),
                   images * nn::relu(images), nn::relu(nn::linear(xs[0], xs[0]))};
  };
  for (const int64_t k : {3, 300}) {
    const auto inputs = [&] {
      Tensors xs;
      for (const Shape& shape :
           {Shape{150, k}, Shape{k, k == 3 ? 1100 : 37}, Shape{3, 4, 15, 14}, Shape{6, 2, 3, 3}}) {
        xs.push_back(randn(shape, f64, device()) / 8);
      }
      return xs;
    };
    expect_agreement(all, inputs, 1e-11);
  }
}

TEST(FusedKernels, SumAsPreciselyAndToTheSameBitsOnAnyThreadCount) {
  const auto f = compile([](const Tensor& x) { return sum(abs(x)); });
  const Tensor x = full({1 << 22}, 0.1F, f32, device());
  const int threads = num_threads();
  set_num_threads(1);
  const Tensor alone = f(x);
  set_num_threads(3);
  EXPECT_SAME(f(x), alone);
  set_num_threads(threads);
  EXPECT_NEAR(alone.item(), 0x1p22 * 0.1F, 0x1p22 * 0.1 * 2.4e-7);
}

}  // namespace
}  // namespace reel::test
