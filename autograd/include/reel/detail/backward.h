// Backward passes over the tape.
#pragma once

#include <reel/detail/blocks.h>
#include <reel/tensor.h>

#include <span>
#include <vector>

namespace reel::detail {

class Entry;

/// The same value under a fresh tape entry, so that a gradient for it is told apart from one for
/// `x` itself. Gradients pass on to `x` if the caller is recording.
Tensor fresh_root(const Tensor& x);

/// The entries between one output and some targets, in the order in which to run them. Both must
/// outlive it. It writes nothing into the entries, so threads may share them.
class Backward {
 public:
  /// Towards the targets, which are on the tape, or towards all Variables if there are none.
  Backward(const char* op, const Tensor& output, std::span<const Tensor> targets);

  /// Whether the output depends on anything that takes a gradient, beside the targets.
  [[nodiscard]] bool depends_on_others() const { return depends_on_others_; }
  /// Whether the output depends on each target.
  [[nodiscard]] std::vector<bool> reached_targets() const;
  /// Whether a pass meets a custom op whose pullback cannot be taped.
  [[nodiscard]] bool is_opaque() const;

  /// One gradient for each target, given `seed` for the output.
  [[nodiscard]] Tensors gradients(Tensor seed, BackwardOptions options) const;
  /// The same, but undefined and not zeros for a target that the pass does not reach.
  [[nodiscard]] Tensors reached_gradients(Tensor seed, BackwardOptions options) const;
  /// Adds to the gradients of all Variables, once the whole pass has succeeded.
  void accumulate(Tensor seed, BackwardOptions options) const;

 private:
  struct Slot {
    Entry* entry;
    uint32_t first_edge;
    bool wanted;  // its gradient is a result
    bool runs;    // some input leads to a wanted slot
  };

  void discover();
  void prune();
  [[nodiscard]] PooledList<Tensor> run(Tensor seed, BackwardOptions options) const;

  const char* op_;
  const Tensor& output_;
  std::span<const Tensor> targets_;
  PooledList<Slot> slots_;  // newest first
  // The slot, or -1, of the output, each target, then each entry's inputs.
  PooledList<int32_t> edges_;
  bool depends_on_others_ = false;
};

/// The seed of a pass from a one-element output.
Tensor unit_seed(const char* op, const Tensor& output);

}  // namespace reel::detail
