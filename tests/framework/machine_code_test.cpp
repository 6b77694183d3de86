// Short loops and blocks against eager ops, on each instruction set. CTest runs them as machine
// code and interpreted.
#include <reel/internal/building_blocks.h>

#include <cmath>

#include "codegen/fused_kernel.h"
#include "support/targets.h"

namespace reel::test {
namespace {

using detail::Prim;
using Program = std::function<Tensors(const Tensors&)>;

using CpuRoutines = OnEachTarget;

/// Every remainder of a pack, and loops of one, several and unrolled rounds.
constexpr int64_t counts[] = {1, 2, 4, 9, 10, 11, 12, 13, 14, 15, 16, 17, 23, 31, 32, 70, 149};

/// Ordinary numbers, with a special one in about every third place.
Tensor awkward(int64_t count, DType dtype) {
  const Tensor special = tensor<double>({0.0, -0.0, 1.0, -1.0, HUGE_VAL, -HUGE_VAL, std::nan(""),
                                         1e-40, 1e-310, 100.0, -100.0, 720.0, -720.0, 3e7, 1e30});
  const Tensor chosen = special[randint(0, special.numel(), {count})];
  return where(rand({count}) < 0.3, chosen, 3 * randn({count}, f64)).to(dtype);
}

void expect_as_eager(const Program& f, const Tensors& inputs, double rtol = 0,
                     const Tensor& least_size = scalar(1e-30)) {
  const auto compiled = compile(f, {.strict = true});
  const Tensors got = compiled(inputs), wanted = f(inputs);
  for (size_t k = 0; k < wanted.size(); ++k) {
    ASSERT_EQ(got[k].dtype(), wanted[k].dtype());
    const Tensor a = got[k].to(f64), b = wanted[k].to(f64);
    const Tensor agrees =
        where(isnan(b), isnan(a), maximum(a == b, abs(a - b) <= rtol * (abs(b) + least_size)));
    const Tensor differs = logical_not(agrees);
    ASSERT_FALSE(any(differs)) << "result " << k << " has " << a[differs] << " for " << b[differs]
                               << "\n"
                               << compiled.explain();
  }
}

double a_few_roundings(DType dtype) { return dtype == f32 ? 2e-6 : 4e-15; }

TEST_P(CpuRoutines, AreMachineCodeWhereThereCanBeAny) {
  const auto f = compile([](const Tensor& x) { return sum(where(x > 0, tanh(x), x)); });
  f(randn({100}));
  const bool is_available = detail::compiler::as_machine_code({}) != nullptr;
  EXPECT_EQ(is_available, bool(holds(f.explain(), "as machine code")));
#ifdef REEL_HAS_MACHINE_CODE
  EXPECT_EQ(is_available, GetParam().starts_with("avx") && !std::getenv("REEL_MACHINE_CODE"));
#endif
}

TEST_P(CpuRoutines, ComputeEveryPrimitiveOnEveryKindOfNumber) {
  for (size_t k = 0; k < detail::primitive_count; ++k) {
    const auto prim = static_cast<Prim>(k);
    if (!is_elementwise(prim) || prim == Prim::where) continue;
    if (about(prim).signature == detail::Signature::integer) continue;  // it takes no floats
    const Program f = [&](const Tensors& x) {
      return Tensors{about(prim).arity == 1   ? detail::apply(prim, {}, x[0])
                     : about(prim).arity == 2 ? detail::apply(prim, {}, x[0], x[1])
                                              : detail::apply(prim, {}, x[0], x[1], x[0] * 0)};
    };
    // 1 + erf(x) and 1 - y * y cancel, and the interpreter has another erf and no multiply-add.
    // The error is then that of the terms, which a gradient multiplies.
    const bool is_gradient = prim == Prim::gelu_grad || prim == Prim::tanh_grad;
    const auto least_size = [&](const Tensor& first) {
      if (is_gradient) return where(isfinite(first), abs(first.to(f64)), 0) + 1e-30;
      return scalar(prim == Prim::gelu ? 1 : 1e-30);
    };
    for (const DType dtype : {f32, f64}) {
      SCOPED_TRACE(testing::Message() << about(prim).name << " in " << dtype);
      for (const int64_t count : {1, 3, 4, 4, 4, 4, 11, 203}) {
        Tensors inputs{awkward(count, dtype), awkward(count, dtype)};
        // Its order counts the derivatives that have been taken, and is never a user's number.
        if (prim == Prim::polygamma) inputs[1] = randint(0, 4, {count}).to(dtype);
        expect_as_eager(f, inputs, a_few_roundings(dtype), least_size(inputs[0]));
      }
    }
  }
}

TEST_P(CpuRoutines, ReadAndWriteNumbersAndMasksOfAnyLengthAndStride) {
  const Program f = [](const Tensors& x) {
    const Tensor even = x[0][slice(0, {}, 2)], odd = x[0][slice(1, {}, 2)];
    const Tensor mask = minimum(even < odd, x[1]), y = where(mask, even * x[2], odd - 1);
    return Tensors{mask, y, where(x[3], y, even) + mask.to(y.dtype()), maximum(y != y, x[1])};
  };
  for (const DType dtype : {f32, f64}) {
    for (const int64_t count : counts)
      expect_as_eager(f, {awkward(2 * count, dtype), rand({count}) < 0.7, randn({}, dtype),
                          scalar(count % 2 == 0)});
  }
}

TEST_P(CpuRoutines, FoldWithEveryReducer) {
  const Program f = [](const Tensors& x) {
    const Tensor y = abs(x[0]) / 64 + 1;
    return Tensors{sum(y),   mean(y),           prod(y),    amax(y),
                   amin(-y), vector_norm(x[0]), amax(x[1]), amin(x[1] * 2)};
  };
  for (const DType dtype : {f32, f64}) {
    for (const int64_t count : counts)
      expect_as_eager(f, {randn({count}, dtype), awkward(count, dtype)}, a_few_roundings(dtype));
  }
}

TEST_P(CpuRoutines, KeepMoreValuesThanThereAreRegisters) {
  const Program f = [](const Tensors& x) {
    Tensors terms{x[0]};
    while (std::ssize(terms) < (x[0].numel() > 8 ? 19 : 60))
      terms.push_back(terms.size() % 5 == 0 ? atan(terms.back()) : exp(-square(terms.back())));
    Tensor total = terms.back();
    for (const Tensor& term : terms | std::views::reverse) total += term;
    return Tensors{total};
  };
  for (const int64_t count : {3, 50}) expect_as_eager(f, {awkward(count, f64)}, 1e-13);
}

TEST_P(CpuRoutines, SpellOutSmallProductsJoinsAndConversions) {
  const Program f = [](const Tensors& x) {
    Tensor m = matmul(x[0], transpose(x[1])) + x[0][0][1];
    m.set({1}, stack({x[1][2][0], sum(x[0]), amax(x[1])}));
    const Tensor whole = (10 * m).to(i32);
    return Tensors{cat({m, flip(m, 0)}, 1), sum(whole * 3 - 1, 0), whole > 5, mean(m.to(f32), 1),
                   prod(remainder(whole.to(i64), 3) + 1)};
  };
  for (const DType dtype : {f32, f64})
    expect_as_eager(f, {rand({3, 4}, dtype), rand({3, 4}, dtype)}, 2e-6);
}

TEST_P(CpuRoutines, MultiplyAVectorByAnyNumberOfRows) {
  for (const DType dtype : {f32, f64}) {
    for (const auto [rows, depth] : {std::array<int64_t, 2>{4, 16}, {13, 9}, {23, 70}, {9, 5000}}) {
      const Tensor w = rand({rows, depth}, dtype), x = rand({1, depth}, dtype),
                   b = rand({rows}, dtype);
      const auto layer = [&](const Tensor& row) { return nn::linear(row, w, b); };
      EXPECT_CLOSE(layer(x)[0], sum(w * x, 1) + b, a_few_roundings(dtype));
      EXPECT_SAME(compile(layer)(x), layer(x));
    }
  }
}

REEL_ON_EACH_TARGET(CpuRoutines);

}  // namespace
}  // namespace reel::test
