// Lets an exporter see an op whole, where other observers see only the primitives that it is made
// of.
#pragma once

#include <reel/detail/observer.h>

#include <vector>

namespace reel::detail {

/// Each with its inputs, its numbers and its outputs. An input may be undefined.
enum class Composite : uint8_t {
  batch_norm,  // x, weight, bias, running mean and variance; eps -> y
  attention,   // query, key, value, mask; scale, is_causal -> y
  variance,    // x; the mask of axes, keepdim, correction -> y
  // One direction of one layer. x, the two weights, the two biases, lengths, the parts of the first
  // state; is_reversed -> the output, the parts of the last state
  recurrence,
};

/// An observer that follows a function at several sizes. It needs the same ops at each.
class CompositeListener {
 public:
  /// Comes after the call.
  virtual void on_composite(Composite kind, const Tensors& inputs,
                            const std::vector<double>& numbers, const Tensors& outputs) = 0;

 protected:
  ~CompositeListener() = default;
};

/// The innermost observer, if it is one.
inline CompositeListener* composite_listener() {
  return dynamic_cast<CompositeListener*>(modes.observer);
}

}  // namespace reel::detail
