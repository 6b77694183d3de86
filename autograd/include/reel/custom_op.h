// Ops with hand-written derivatives.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <functional>
#include <string>

REEL_API_BEGIN

namespace reel {

/// What one call of a custom op computes.
struct Forward {
  /// The results. Those that are floats take gradients.
  Tensors outputs;
  /// From one contiguous gradient for each output to one for each input, where an undefined tensor
  /// stands for zeros. It runs later, so it captures by value whatever this call must remember.
  std::function<Tensors(const Tensors& output_grads)> pullback;
};

/// What a custom op promises.
struct CustomOpOptions {
  /// The pullback is made of tensor ops on the captured inputs, so that it can be taped in turn.
  /// Unless set, a second derivative through the op throws.
  bool differentiable_pullback = false;
};

/// Runs `forward` under NoGrad on contiguous forms of `inputs`, so it may work on raw memory, and
/// tapes it as one op called `name`. Gradients flow to `inputs` alone, so while taping it throws if
/// `forward` uses another tensor that takes one. Captured inputs stay on the tape and captured
/// outputs do not, so a differentiable pullback computes from the inputs.
[[nodiscard]] Tensors custom_op(const std::string& name, const Tensors& inputs,
                                const std::function<Forward(const Tensors&)>& forward,
                                CustomOpOptions options = {});

}  // namespace reel

REEL_API_END
