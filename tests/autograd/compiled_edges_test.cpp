// Compiled code at the edges of the number types, and of the thread that runs it.
#include <pthread.h>

#include <cfenv>

#include "support/helpers.h"

namespace reel::test {
namespace {

using X = const Tensor&;

void expect_same_replay(const Function& f, const Tensor& x) {
  const auto compiled = compile(f, {.strict = true});
  for (int call = 0; call < 2; ++call) EXPECT_SAME(compiled(here(x)), f(here(x)));
}

TEST(CompiledEdges, AConversionInPlaceKeepsLargeIntegers) {
  const Tensor stamps = arange(12, f64) + 3e9;
  expect_same_replay([](X x) { return sort(cumsum(x, 0).to(i64)).values; }, stamps);
  expect_same_replay([](X x) { return flip(cat({x, x}).to(i64), 0) + 1; }, stamps);
  expect_same_replay([](X x) { return flip(cat({x, x}).to(i32), 0) + 1; },
                     cat({arange(19, f32), tensor({NAN})}));
}

TEST(CompiledEdges, AZeroKeepsItsSign) {
  expect_same_replay([](X x) { return 1 / (x + 0.0); }, scalar(-0.0));
  expect_same_replay([](X x) { return sign(atan2(x + 0, -1)); }, tensor({-0.0, 1.0}));
  expect_same_replay([](X x) { return 1 / sum(x); }, tensor({-0.0, -0.0}));
  expect_same_replay([](X x) { return 1 / matmul(x, ones_like(x)); }, full({2, 2}, -0.0));
}

TEST(CpuCompiledEdges, ThePiecesOfASumDoNotOverflow) {
  const auto f = compile([](X x) { return sum(-x); }, {.strict = true});
  const Tensor x = cat({full({40'000}, 0x1p127), full({40'000}, -0x1p127)});
  for (int call = 0; call < 2; ++call) EXPECT_EQ(f(x).item(), 0);
}

#ifdef FE_INVALID  // WebAssembly has no such flags
TEST(CpuCompiledEdges, SpareLanesRaiseNoException) {
  for (const DType dtype : {f32, f64}) {
    for (const int64_t size : {3, 17, 37}) {
      const auto inverse = compile([](X x) { return 1 / x + x / x; }, {.strict = true});
      const Tensor twos = full({size}, 2, dtype);
      inverse(twos);
      std::feclearexcept(FE_ALL_EXCEPT);
      inverse(twos);
      EXPECT_EQ(std::fetestexcept(FE_INVALID | FE_DIVBYZERO), 0) << dtype << size;
    }
  }
}
#endif

// The gradient of this product keeps 570 kB of values that have no register.
TEST(CpuCompiledEdges, ALongRoutineRunsOnASmallStack) {
  const Function power = [](X p) {
    Tensor y = p;
    for (int k = 0; k < 1000; ++k) y = y * p;
    return y;
  };
  const auto slope = compile([&](X x) { return gradient_at(power, x); }, {.strict = true});
  Tensor result;
  std::function<void()> call = [&] { result = slope(ones({6, 6}, f64) * 1.0); };
  call();
  result = {};
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, size_t{256} << 10);
  const auto start = [](void* action) -> void* {
    (*static_cast<std::function<void()>*>(action))();
    return nullptr;
  };
  pthread_t thread;
  ASSERT_EQ(pthread_create(&thread, &attributes, start, &call), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  EXPECT_SAME(result, full({6, 6}, 1001, f64));
}

}  // namespace
}  // namespace reel::test
