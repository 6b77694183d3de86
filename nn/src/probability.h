// The check that each user of dropout makes.
#pragma once

#include <reel/detail/fail.h>

namespace reel::detail {

inline void require_probability(const char* op, double p) {
  if (!(p >= 0 && p <= 1)) fail(op, "needs a dropout probability from 0 to 1, got ", p);
}

}  // namespace reel::detail
