// The ways in which a step falls into independent parts, along one axis of its operands.
#pragma once

#include "plan/plan.h"

namespace reel::detail::compiler {

struct Cut {
  static constexpr int whole = -1;  // each part reads all of that input

  std::vector<int> inputs, outputs;  // the axis of each
  /// The output is the sum of those of the parts, and of an addend that follows the listed inputs.
  [[nodiscard]] bool is_total() const { return outputs.empty(); }
};

/// For `matmul(x, w)` they are along the rows of x, and along the steps of the sums. The cut along
/// the samples of a product comes first.
std::vector<Cut> cuts_of(const PlanStep& step);

/// Makes the attributes of a step agree with its operands, once those have been cut.
void fit_attributes(PlanStep& part);

}  // namespace reel::detail::compiler
