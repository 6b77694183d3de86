// Compiled and eager runs agree: on seeded random programs, and on each kind of fused kernel.
#include <reel/detail/building_blocks.h>

#include <numeric>
#include <random>

#include "support/helpers.h"

namespace reel::test {
namespace {

using Program = std::function<Tensors(const Tensors&)>;

/// Grows a list of tensors by ops that a seed picks. All are smooth or have kinks of measure 0.
class RandomProgram {
 public:
  RandomProgram(uint32_t seed, Tensors inputs) : random_(seed), values_(std::move(inputs)) {
    for (int count = 3 + below(40); count > 0; --count) {
      const Tensor next = grow(any_value());
      if (next.numel() < 300'000 && next.ndim() < 6) values_.push_back(next);
    }
    for (int count = 1 + below(4); count > 0; --count) results.push_back(any_value());
  }

  Tensors results;

 private:
  int below(int64_t count) { return static_cast<int>(random_() % static_cast<uint32_t>(count)); }

  Tensor any_value() {
    const int64_t count = std::ssize(values_);
    return values_[count - 1 - below(below(3) == 0 ? count : std::min<int64_t>(count, 3))];
  }

  /// Some tensor that broadcasts against x.
  Tensor partner(const Tensor& x) {
    for (int tries = 0; tries < 4; ++tries) {
      const Tensor y = any_value();
      bool fits = y.ndim() <= x.ndim();
      for (int axis = -1; fits && axis >= -y.ndim(); --axis)
        fits = y.size(axis) == x.size(axis) || y.size(axis) == 1;
      if (fits) return y;
    }
    return randn(x.shape(), x.dtype(), x.device());
  }

  Tensor grow(const Tensor& x) {
    const int kind = below(x.is_scalar() ? 12 : 28);
    if (kind >= 12) return rearrange(kind, x, below(x.ndim()));
    const Tensor y = kind >= 5 ? partner(x) : x;
    switch (kind) {
      case 0:
        return tanh(x);
      case 1:
        return sin(x) * 1.5;
      case 2:
        return nn::gelu(x).detach();
      case 3:
        return nn::dropout(x, 0.25);
      case 4:
        return sigmoid(x) + ones_like(x);
      case 5:
      case 6:
        return x + y;
      case 7:
      case 8:
        return x * tanh(y);
      case 9:
        return x / (2 + square(y));
      case 10:
        return where(x > y + 0.1234567, x, -y);
      default:
        return unsqueeze(y - x, 0);
    }
  }

  Tensor rearrange(int kind, const Tensor& x, int axis) {
    std::vector<int> axes;
    for (int each = 0; each < x.ndim(); ++each) {
      if (below(2) == 0) axes.push_back(each);
    }
    const int64_t size = x.size(axis);
    const Tensor weight = randn({x.size(-1), 1 + below(40)}, x.dtype(), x.device()) / x.size(-1);
    Tensor copy = x;
    switch (kind) {
      case 12:
      case 13:
        return mean(x, axes, {.keepdim = below(2) == 0});
      case 14:
        return amax(x + randn_like(x), axes);
      case 15:
        return vector_norm(x, 2, axis) / size;
      case 16:
      case 17:
        return transpose(x, axis, below(x.ndim()));
      case 18:
        return flatten(x, axis);
      case 19:
        return flip(narrow(x, axis, size / 3, size - size / 3), axis);
      case 20:
        return cat({x, cos(x)}, axis);
      case 21:
        return matmul(x, weight) + weight[0];
      case 22:
        return softmax(x, axis);
      case 23:
        return index_select(x, axis, randint(0, size, {3}, i64, x.device()));
      case 24:
        return cumsum(x, axis) / size;
      case 25:
        return x.ndim() == 2 && x.size(1) < 500 ? tanh(matmul(transpose(x), x) / x.size(0))
                                                : contiguous(x);
      case 26:
        return nn::layer_norm(x, {x.size(-1)}, {}, {}, 0.1);
      default:
        copy.set({0}, square(x[-1]));
        return copy;
    }
  }

  std::mt19937 random_;
  Tensors values_;
};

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
    if (each.requires_grad()) all.push_back(grad(total, each, {.retain_graph = true}));
  }
  all.push_back(rand({}));
  return all;
}

void expect_agreement(const Program& f, const std::function<Tensors()>& make_inputs,
                      double tolerance) {
  const auto compiled = compile(f, {.strict = true});
  for (uint64_t call = 0; call < 3; ++call) {
    const Tensors inputs = make_inputs();
    const Tensors got = outcome_of(compiled, inputs, call), wanted = outcome_of(f, inputs, call);
    for (size_t k = 0; k < wanted.size(); ++k) {
      ASSERT_EQ(got[k].dtype(), wanted[k].dtype());
      const auto soft = [](const Tensor& x) {
        return where(isnan(x), 12345, abs(x.to(f64)) + x + 1);
      };
      ASSERT_TRUE(close(soft(got[k]) - got[k].to(f64) / 2, soft(wanted[k]) - wanted[k].to(f64) / 2,
                        tolerance))
          << "call " << call << ", tensor " << k << "\n"
          << compiled.explain();
    }
  }
}

TEST(RandomPrograms, AgreeCompiledAndEagerWithTheirGradients) {
  const char* wanted = std::getenv("REEL_RANDOM_PROGRAMS");
  const int count = wanted ? std::stoi(wanted) : device().is_gpu() ? 8 : 400;
  const std::vector<Shape> shapes{{},       {1},         {7},           {3, 5},    {2, 3, 4},
                                  {33, 70}, {5, 1, 130}, {4, 6, 9, 11}, {2100, 35}};
  for (uint32_t seed = 0; seed < static_cast<uint32_t>(count) && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Shape& shape = shapes[seed % shapes.size()];
    const auto inputs = [&] {
      return Tensors{randn({}, f64, device()), randn(shape, f64, device()),
                     randn(shape, f64, device())};
    };
    const Program outside = [=](const Tensors& xs) { return RandomProgram(seed, xs).results; };
    const Program inside = [=](const Tensors& xs) {
      Tensors results = outside(xs);
      const Tensors gradients = grad(sum(square(results[0])), xs, {.create_graph = seed % 4 == 1});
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
        const Tensor z = about.arity == 1   ? detail::apply(prim, {}, x)
                         : about.arity == 2 ? detail::apply(prim, {}, x, y)
                                            : where(x < y, x, y);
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
