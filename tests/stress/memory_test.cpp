// Long runs take no more memory than short ones.
#include <malloc.h>

#include "support/helpers.h"

namespace reel::test {
namespace {

double heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd);
}

/// Compares the most that the heap holds in the last and in the first three tenths of a run.
void expect_flat(int steps, bool compiled, bool shapes_change, double slack_bytes) {
  manual_seed(0);
  const nn::Sequential net(nn::Linear(4, 16), nn::Tanh(), nn::Dropout(0.1), nn::Linear(16, 1));
  optim::Adam adam(net.parameters());
  const std::function<Tensor(const Tensor&)> eager = [&](const Tensor& x) {
    return adam.step([&] { return mean(square(net(x) - 1)); });
  };
  const auto step = compiled ? compile(eager, {.strict = true}) : eager;
  const Tensor x = randn({500, 4});
  double early = 0, late = 0;
  for (int64_t k = 0; k < steps; ++k) {
    step(narrow(x, 0, 0, shapes_change ? 1 + k * 7919 % 500 : 8));
    if (k % 100 != 0) continue;
    if (k < steps / 10 * int64_t{3}) early = std::max(early, heap_bytes());
    if (k >= steps / 10 * int64_t{7}) late = std::max(late, heap_bytes());
  }
  std::cout << "heap: " << early << " bytes early, " << late << " late\n";
  EXPECT_GT(early, 0);
  EXPECT_LE(late, early + slack_bytes);
}

// A leak of one malloc a step would add 22 MB to the first two runs, and 0.6 MB or more to the
// others.
TEST(FlatMemory, OverAMillionEagerSteps) { expect_flat(1'000'000, false, false, 1e4); }
TEST(FlatMemory, OverAMillionCompiledSteps) { expect_flat(1'000'000, true, false, 1e4); }
TEST(FlatMemory, OverChangingShapes) { expect_flat(100'000, false, true, 5e5); }
TEST(FlatMemory, OverChangingCompiledShapes) { expect_flat(30'000, true, true, 5e5); }

}  // namespace
}  // namespace reel::test
