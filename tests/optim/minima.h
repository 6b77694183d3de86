// What the tests of the minimizers share.
#pragma once

#include "support/helpers.h"

namespace reel::test {

inline void expect_minimum(const optim::Result& result, const Tensor& x, double tolerance = 1e-7) {
  EXPECT_EQ(result.status, optim::Status::converged) << result;
  EXPECT_CLOSE(result.x, x, tolerance) << result;
}

}  // namespace reel::test
