// The attributes of the `update` primitive. They stand apart from attributes.h, since the public
// optimizers hold them.
#pragma once

#include <reel/detail/visibility.h>

#include <cstdint>

REEL_API_BEGIN

namespace reel::detail {

/// update: parameter, gradient, step, lr, [up to three states] -> parameter, [those states].
/// Step (counted from 1) and lr are rank-0 f64 tensors, placed like those. kernels/updates.inc
/// gives the states of each rule.
struct UpdateAttrs {
  enum class Rule : uint8_t { sgd, adam, rmsprop, adagrad };
  Rule rule;
  double weight_decay = 0;
  double momentum = 0;   // Adam's beta1
  double smoothing = 0;  // of the squares: Adam's beta2, RMSprop's alpha
  double eps = 0;
  double dampening = 0;  // SGD's of the gradient, Adagrad's of the rate
  bool nesterov = false;
  bool decoupled = false;  // AdamW's decay
  bool operator==(const UpdateAttrs&) const = default;
};

}  // namespace reel::detail

REEL_API_END
