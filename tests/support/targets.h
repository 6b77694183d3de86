// For tests that run once on each instruction set of the CPU.
#pragma once

#include "cpu/kernels.h"
#include "support/helpers.h"

namespace reel::test {

class OnEachTarget : public testing::TestWithParam<std::string> {
  void SetUp() override {
    manual_seed(0);
    detail::host::use_target(GetParam());
  }
  void TearDown() override { detail::host::use_target(detail::host::supported_targets()[0]); }
};

#define REEL_ON_EACH_TARGET(suite)                                                           \
  INSTANTIATE_TEST_SUITE_P(Cpu, suite, testing::ValuesIn(detail::host::supported_targets()), \
                           [](const auto& each) { return each.param; })

/// Whether `compute` gives the same bits with one thread as with three.
inline testing::AssertionResult is_alike_on_threads(const std::function<Tensors()>& compute) {
  const int before = num_threads();
  set_num_threads(1);
  const Tensors alone = compute();
  set_num_threads(3);
  const Tensors shared = compute();
  set_num_threads(before);
  for (size_t k = 0; k < alone.size(); ++k) {
    if (!equal(alone[k], shared[k]))
      return testing::AssertionFailure() << "tensor " << k << " differs";
  }
  return testing::AssertionSuccess();
}

}  // namespace reel::test
