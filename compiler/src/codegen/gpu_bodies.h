// The CUDA source of one step, as the body of a function. gpu_source.cpp has its prelude.
//
// A body finds its operands at `p[0]` and so on. `REEL_EACH` gives it the numbers of its threads.
#pragma once

#include <string>

#include "codegen/routine.h"

namespace reel::detail::compiler {

struct GpuBody {
  std::string text;
  std::vector<BufferView> operands;
  int64_t threads;
};

/// Of a step that has `teams_of`.
GpuBody gpu_body_of(const Plan& plan, const PlanStep& step);

}  // namespace reel::detail::compiler
