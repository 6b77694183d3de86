// What the transforms need to know of a callee: which outputs depend on which operands, and how it
// runs on a batch. Every callee in a graph is such an op.
#pragma once

#include <reel/internal/procedures.h>

#include <algorithm>
#include <atomic>

namespace reel::detail {

/// Goes up as each vmap begins. A vmap gives each sample draws of its own only where they were
/// first made in its epoch or later, so the derivative of an older loop repeats that loop's draws.
inline constinit std::atomic<uint64_t> current_epoch = 0;

/// A step is being traced on values that its loop would never give it. They may be nonsense, and so
/// no loop inside runs, since it might not end.
inline constinit thread_local bool is_dry_run = false;

/// How a mark passes from the operands of an op to its outputs.
struct DependenceRule {
  [[nodiscard]] bool marks_draws_of(uint64_t epoch) const {
    return draws_from && epoch >= *draws_from;
  }

  bool follows_tape;                        // through taped uses alone
  std::optional<uint64_t> draws_from = {};  // random draws of that epoch or later have it too
};
using Dependence = std::vector<bool>;

inline bool has_any(const Dependence& marks) { return std::ranges::count(marks, true) > 0; }

inline Dependence which_defined(const Tensors& list) {
  Dependence marks;
  for (const Tensor& each : list) marks.push_back(each.defined());
  return marks;
}

inline Tensors only_defined(Tensors list) {
  std::erase_if(list, [](const Tensor& each) { return !each.defined(); });
  return list;
}

/// Undoes `only_defined`.
inline Tensors with_gaps(std::span<const Tensor> defined, const Dependence& marks) {
  Tensors list;
  for (size_t k = 0; const bool is_defined : marks)
    list.push_back(is_defined ? defined[k++] : Tensor());
  return list;
}

/// Some of the samples of a vmap.
struct Chunk {
  uint64_t epoch;  // of the vmap
  int64_t first;
  std::optional<int64_t> size;  // with none, all that differs between samples is left undefined

  [[nodiscard]] DependenceRule dependence_rule() const {
    return {.follows_tape = false, .draws_from = epoch};
  }
};

class NestedOp : public Callee {
 public:
  /// Whether anything that it computes has the mark, if those operands do.
  [[nodiscard]] virtual bool takes_mark(const Dependence& operands, DependenceRule rule) const = 0;
  /// Which of its outputs, of which it has `count`.
  [[nodiscard]] virtual Dependence marked_outputs(const Dependence& operands, DependenceRule rule,
                                                  size_t count) const = 0;
  /// Which of its `count` operands the gradients of those outputs reach.
  [[nodiscard]] virtual Dependence operands_behind(Dependence outputs, size_t count) const = 0;
  /// Runs it on operands of which the `mapped` ones have the batch as their first axis. So do the
  /// marked outputs. The list may end before outputs that are left undefined.
  [[nodiscard]] virtual Tensors apply_batched(Tensors operands, const Dependence& mapped,
                                              const Chunk& chunk) const = 0;

  /// Which of the first operands are states of the generator that it draws from.
  Dependence generators;
  uint64_t epoch = 0;  // of those draws
};

inline const NestedOp& nested_op_of(const Graph::Op& op) {
  return static_cast<const NestedOp&>(*op.callee);
}

/// By value, from those of the inputs. The graph's own draws are of that epoch.
Dependence dependence_in(const Graph& graph, const Dependence& inputs, DependenceRule rule,
                         uint64_t epoch = UINT64_MAX);
inline bool has_mark(const Dependence& values, const Graph::Use& use, DependenceRule rule) {
  return values[use.value] && (use.is_taped || !rule.follows_tape);
}
/// By input: whether it is a state of the generator that some op draws from.
Dependence generators_of(const Graph& graph);

}  // namespace reel::detail
