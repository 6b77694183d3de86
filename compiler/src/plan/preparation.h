// Takes the work that depends on the weights alone out of a standalone function.
//
// For a batch norm in eval mode, that is `weight / sqrt(variance + eps)`. For a product, it is a
// copy of the weights in the order that the kernel reads best. A header holds the results as
// constants, and `realtime` computes them again at each refresh.
#pragma once

#include <reel/internal/standalone.h>

namespace reel::detail::compiler {

/// Gives the inputs that take the place of the weights.
class Preparation {
 public:
  /// Changes the function's graph. With `is_for_source`, the weights of convolutions and of
  /// recurrent layers get the orders below, which the library's kernels do not take.
  Preparation(Standalone& function, bool is_for_source);

  /// Each has memory of its own, in the layout of its input.
  [[nodiscard]] Tensors run(const Tensors& weights) const;

 private:
  Graph graph_;
  std::vector<Layout> layouts_;  // by result
};

/// Axes, from the outermost in memory to the innermost.
using AxisOrder = std::vector<int>;
inline AxisOrder transposed_order() { return {1, 0}; }
inline AxisOrder order_of_taps() { return {2, 3, 1, 0}; }

/// The dense layout with the sizes of x, and its axes in that order. By default it is row-major.
Layout in_order(const Layout& x, AxisOrder order = {});

/// The same elements under the same strides, in new memory that has zeros in its gaps.
Tensor copy_with_gaps(const Tensor& x);

}  // namespace reel::detail::compiler
