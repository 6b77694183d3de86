// The middle of `apply`, where ops can inline it. With the number of inputs known, its loops fold
// away, and those are most of the cost of a small op.
#pragma once

#include <reel/detail/thread_state.h>
#include <reel/internal/pending.h>

#include "core/evaluate.h"

namespace reel::detail {

/// Computes a call whose inputs suit its kernel, and tapes it if one is `tracked`.
template <bool Elementwise>
[[gnu::always_inline]] inline void run_and_tape(const Call& call, int device, Node* tracked,
                                                Tensor* outputs) {
  // Recorded first: an input that the entry saves is then shared, and so is not written over.
  Tensor entry;
  if (tracked && modes.taping && about(call.prim).signature != Signature::comparison) {
    Access::node(entry) = tracked->record(Call(call));  // a copy, so that `call` stays in registers
  }
  if constexpr (Elementwise) {
    evaluate_elementwise(call, device, *outputs);
  } else {
    evaluate_structured(call, device, outputs);
  }
  if (Access::node(entry) && is_floating(layout_of(*outputs).dtype)) {
    Access::node(entry)->save_outputs(outputs);
    std::swap(Access::node(entry), Access::node(*outputs));
  }
}

/// `apply` for an elementwise primitive.
template <size_t N>
[[gnu::always_inline]] inline Tensor apply_elementwise(Prim prim, const Tensor* const (&inputs)[N],
                                                       uint32_t donated) {
  Node* tracked = nullptr;
  bool is_plain = !is_inspected() && !modes.timings;
  for (const Tensor* input : inputs) {
    if (Access::node(*input)) tracked = Access::node(*input);
    is_plain &= layout_of(*input).device < 0 && !is_pending(layout_of(*input));
  }
  Tensor output;
  if (is_plain) [[likely]] {
    run_and_tape<true>({prim, {}, inputs, donated}, cpu.index, tracked, &output);
  } else {
    apply({prim, {}, inputs, donated}, &output);
  }
  return output;
}

}  // namespace reel::detail
