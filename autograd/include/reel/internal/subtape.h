// Passes over the tape, backward and forward.
#pragma once

#include <reel/detail/pooled_list.h>
#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <span>
#include <vector>

REEL_INTERNAL_BEGIN

namespace reel::detail {

class Entry;
enum class Transparency : uint8_t;

/// The same value under a fresh tape entry, so that a gradient for it is told apart from one for
/// `x` itself. Gradients pass on to `x` if the caller is taping.
REEL_API Tensor fresh_root(const Tensor& x);

/// What a forward sweep does at each op, which may use up what it is given. These give tangents.
class ForwardRules {
 public:
  virtual ~ForwardRules() = default;
  /// False for rules that pass something else along, such as a pattern of sparsity.
  [[nodiscard]] virtual bool gives_tangents() const { return true; }
  virtual Tensor through_primitive(const char* op, Entry& entry, Tensors& given);
  virtual Tensors through_compound(Entry& entry, const Tensors& given);
};

/// The entries between some outputs and some targets, in the order in which to run them. The
/// targets must outlive it, and so must the outputs' tape. It writes nothing into the entries, so
/// threads may share them.
class REEL_API Subtape {
 public:
  /// Whether a target that depends on another one passes its gradient on to that. If not, and two
  /// targets have the same entry, only the first one counts.
  enum class Reach : uint8_t { through_targets, up_to_targets };

  /// Towards the targets, or towards all Variables if there are none. An output or a target that
  /// is off the tape takes no part.
  Subtape(const char* op, std::span<const Tensor> outputs, std::span<const Tensor> targets,
          Reach reach);
  Subtape(const char* op, const Tensor& output, std::span<const Tensor> targets)
      : Subtape(op, {&output, 1}, targets, Reach::through_targets) {}

  /// Whether the outputs depend on anything that takes a gradient, beside the targets.
  [[nodiscard]] bool depends_on_others() const { return depends_on_others_; }
  /// Whether the outputs depend on each target.
  [[nodiscard]] std::vector<bool> reached_targets() const;
  /// That of the least transparent op on the way.
  [[nodiscard]] Transparency transparency() const;

  /// One gradient for each target, given `seed` for the one output.
  [[nodiscard]] Tensors gradients(Tensor seed, BackwardOptions options) const;
  /// From a seed for each output, which it uses up. Undefined tensors stand for zeros, both ways.
  [[nodiscard]] Tensors reached_gradients(std::span<Tensor> seeds, BackwardOptions options) const;
  /// Adds to the gradients of all Variables, once the whole pass has succeeded.
  void accumulate(Tensor seed, BackwardOptions options) const;

  /// Forward mode: a tangent for each output, from one for each target. Undefined tensors stand
  /// for zeros, both ways. It releases nothing.
  [[nodiscard]] Tensors tangents(std::span<const Tensor> seeds, bool is_taped,
                                 ForwardRules&& forward = {}) const;

  struct Slot {
    Entry* entry;
    uint32_t first_edge;
    bool wanted;  // it is a target
    bool runs;    // some input leads to a wanted slot
  };
  [[nodiscard]] std::span<const Slot> slots() const { return slots_; }
  /// Together with the slots, these tell which rules a pass runs, and in which order.
  [[nodiscard]] std::span<const int32_t> edges() const { return edges_; }
  [[nodiscard]] bool has_inner_targets() const { return !inner_targets_.empty(); }

 private:
  friend class HiddenZeros;
  /// A target that is an output of a compound op, whose other outputs may come from it.
  struct InnerTarget {
    size_t target, output;
    const Entry* whole;
  };
  static constexpr int32_t no_slot = -1;

  void discover(std::span<const Tensor> outputs);
  void find_inner_targets();
  void prune();
  void pull_to_inner_targets(Entry& whole, const Tensors& bundle, Tensor* gradients) const;
  /// Takes the gradient of a small view of views straight to what they show, or returns false.
  bool pull_past_views(size_t at, Tensor& gradient, Tensor* gradients) const;
  [[nodiscard]] int32_t slot_of_target(size_t k) const { return edges_[output_count_ + k]; }
  [[nodiscard]] std::span<const int32_t> edges_of(const Slot& slot) const;
  /// For an entry that is to run, though its values are gone.
  [[noreturn]] void refuse_released(const Entry& entry) const;
  [[nodiscard]] PooledList<Tensor> run_backward(std::span<Tensor> seeds,
                                                BackwardOptions options) const;

  const char* op_;
  size_t output_count_;
  std::span<const Tensor> targets_;
  Reach reach_;
  PooledList<Slot> slots_;     // newest first
  PooledList<int32_t> edges_;  // the slots of the outputs, the targets, then each entry's inputs
  std::vector<InnerTarget> inner_targets_;
  bool depends_on_others_ = false, has_poles_ = false;
};

/// The argument of the `sigmoid` that gave `x`, in its shape and on the tape, if the tape shows
/// one.
Tensor logits_behind(const Tensor& x);

/// The seed of a pass from a one-element output.
Tensor unit_seed(const char* op, const Tensor& output);

}  // namespace reel::detail

REEL_INTERNAL_END
