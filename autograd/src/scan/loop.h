// The scan as an op: how it is traced, taped and derived. A checkpoint is a scan of one iteration.
#pragma once

#include <reel/internal/graph.h>
#include <reel/scan.h>

#include <atomic>

namespace reel::detail {

/// Goes up as each vmap begins. A vmap gives each sample draws of its own only where they were
/// first made in its epoch or later, so the derivative of an older loop repeats that loop's draws.
inline constinit std::atomic<uint64_t> current_epoch = 0;

class Loop;

/// The iterations of a loop that is about to be traced.
struct LoopSpec {
  enum class Kind : uint8_t { scan, checkpoint };

  [[nodiscard]] const char* op() const { return kind == Kind::scan ? "scan" : "checkpoint"; }

  Kind kind;
  int64_t length;
  bool reverse = false;
  const Loop* origin = nullptr;  // if it is derived from another
};

/// Runs the step for each row, as one op where that can be done. Undefined tensors stay so.
Carried run_loop(const LoopSpec& spec, const Step& step, Carried start);

/// Its last results, if it `keeps_history`, are the carries that each iteration starts from. The
/// backward pass runs each iteration again from those.
class Loop final : public Scan, public std::enable_shared_from_this<Loop> {
 public:
  [[nodiscard]] Tensors apply(Tensors operands) const override;
  /// Puts its outputs on the tape, and tells the observers.
  [[nodiscard]] Tensors conclude(const Tensors& operands, Tensors outputs) const;

  [[nodiscard]] LoopSpec derived_spec() const { return {kind, shape.length, shape.reverse, this}; }
  [[nodiscard]] bool is_taped_on(const Tensors& operands) const;
  [[nodiscard]] size_t first_shared() const { return shape.carry_count + shape.row_count; }
  /// Another loop over these operands, whose step takes the inputs of the body and gives its
  /// results.
  [[nodiscard]] Tensors rerun(const Tensors& operands,
                              const std::function<Tensors(const Tensors&)>& step) const;

  LoopSpec::Kind kind = LoopSpec::Kind::scan;
  uint64_t epoch = 0;
  bool keeps_history = false;
};

inline const Loop& loop_of(const Graph::Op& op) { return static_cast<const Loop&>(*op.scan); }

/// How a mark passes from the operands of an op to its outputs.
struct DependenceRule {
  bool follows_tape;                        // through taped uses alone
  std::optional<uint64_t> draws_from = {};  // random draws of that epoch or later have it too
};
using Dependence = std::vector<bool>;

/// By value, from those of the inputs. The graph's own draws are of that epoch.
Dependence dependence_in(const Graph& graph, const Dependence& inputs, DependenceRule rule,
                         uint64_t epoch = UINT64_MAX);

/// A carry has the mark if it does in any iteration.
struct LoopDependence {
  LoopDependence(const Loop& loop, Dependence operands, DependenceRule rule);
  Dependence inputs, values, outputs;  // of its body, its body and itself
};

/// The inputs of its body that the gradients of those outputs reach, in any iteration.
Dependence inputs_behind(const Loop& loop, Dependence outputs);

inline Tensors joined(Tensors first, std::span<const Tensor> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline Tensors part_of(const Tensors& list, size_t first, size_t count) {
  const std::span<const Tensor> part = std::span(list).subspan(first, count);
  return {part.begin(), part.end()};
}

}  // namespace reel::detail
