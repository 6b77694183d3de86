// Code that works on tensors out of the transforms' sight, as a custom op's two functions do.
#pragma once

#include "tape/tape_observer.h"

namespace reel::detail {

class LoopedOp;

/// vmap cannot batch such a call, and so makes it once for each sample, unless it takes batches.
struct HostCall {
  const Tensors& inputs;
  /// The tape entries beside those of the inputs that its outputs may depend on.
  std::span<const Tensor> links;
  /// `sample` is its number in the batch of `owner`.
  std::function<Tensors(const Tensors& inputs, size_t sample)> run;
  /// The looped call that this is a derivative of, if any.
  const LoopedOp* owner = nullptr;
  /// It may be made once for a whole batch, as sample 0.
  bool takes_batches = false;
};

Tensors call_on_host(const HostCall& call);

}  // namespace reel::detail
