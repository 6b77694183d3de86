// The scan as an op: how it is traced, taped and derived. A checkpoint is a scan of one iteration,
// and a `while_loop` is one with no rows, which ends on a condition.
#pragma once

#include "nested/nested_op.h"

namespace reel::detail {

class Loop;

/// The iterations of a loop that is about to be traced.
struct LoopSpec {
  enum class Kind : uint8_t { scan, checkpoint, while_loop };
  using End = ScanShape::End;

  [[nodiscard]] const char* op() const {
    constexpr const char* names[] = {"scan", "checkpoint", "while_loop"};
    return names[static_cast<size_t>(kind)];
  }

  Kind kind;
  int64_t length;  // the most that it has room for; 2 if it ends on a condition
  bool reverse = false;
  const Loop* origin = nullptr;  // if it is derived from another
  End end = End::length;
  Tensor count = {};           // for `End::count`
  bool is_repeatable = false;  // the step does the same on each call, as a derived one does
  /// Its history has what large products and series give, as far as that takes little memory.
  bool keeps_costly_values = false;
};

/// Runs the step for each row, as one op where that can be done. Undefined tensors stay so.
Carried run_loop(const LoopSpec& spec, const Step& step, Carried start);

/// Of a loop that ends on a condition, the first two carries: whether it goes on, and the number
/// of its iterations so far, as an f64.
inline constexpr size_t goes_on_carry = 0, count_carry = 1, first_own_carry = 2;

/// Runs such a loop on the other carries. The spec gives all but its end and its length.
Tensors run_while(LoopSpec spec, const ListCondition& condition, const ListFunction& step,
                  Tensors start, int64_t max_iterations = INT64_MAX);

/// Its last results are its history: the carries that each iteration starts from, and then what
/// some ops give, such as the count of a `while_loop`. The backward pass runs each iteration again
/// from those.
class Loop final : public NestedOp, public Scan, public std::enable_shared_from_this<Loop> {
 public:
  [[nodiscard]] std::string name() const override { return LoopSpec{kind, 0}.op(); }
  [[nodiscard]] Tensors apply(Tensors operands) const override {
    return apply_with_count(std::move(operands), {});
  }
  /// With the count that a `while_loop` is known to reach, so that its gradient does not need it to
  /// run.
  [[nodiscard]] Tensors apply_with_count(Tensors operands, const Tensor& count) const;
  /// Puts its outputs on the tape, and tells the observers.
  [[nodiscard]] Tensors conclude(const Tensors& operands, Tensors outputs,
                                 const Tensor& count = {}) const;
  [[nodiscard]] Tensors evaluate(const Tensors& operands) const override;
  [[nodiscard]] bool is_same(const Callee& other) const override {
    return other.as_scan() && are_same(*this, *other.as_scan());
  }
  [[nodiscard]] const Scan* as_scan() const override { return this; }
  [[nodiscard]] bool checks_values() const override { return detail::checks_values(body); }

  [[nodiscard]] bool takes_mark(const Dependence& operands, DependenceRule rule) const override;
  [[nodiscard]] Dependence marked_outputs(const Dependence& operands, DependenceRule rule,
                                          size_t count) const override;
  [[nodiscard]] Dependence operands_behind(Dependence outputs, size_t count) const override;
  [[nodiscard]] Tensors apply_batched(Tensors operands, const Dependence& mapped,
                                      const Chunk& chunk) const override;

  [[nodiscard]] LoopSpec derived_spec(const Tensors& operands) const {
    const bool is_counted = shape.end == ScanShape::End::count;
    return {kind, shape.length, shape.reverse,
            this, shape.end,    is_counted ? operands.back() : Tensor(),
            true};
  }
  [[nodiscard]] bool is_while() const { return shape.end == ScanShape::End::condition; }
  [[nodiscard]] bool is_taped_on(const Tensors& operands) const;
  [[nodiscard]] size_t first_shared() const { return shape.carry_count + shape.row_count; }
  /// Another loop over these operands, whose step takes the inputs of the body and gives its
  /// results.
  [[nodiscard]] Tensors rerun(const Tensors& operands, const ListFunction& step) const;

  LoopSpec::Kind kind = LoopSpec::Kind::scan;
  bool is_differentiable = false;  // it was traced with an operand on the tape
  size_t history_count = 0;
  std::vector<size_t> saved_ops;  // the positions of those ops in the body
  /// Of the loop that it is derived from, with those inside. It is larger than that of each of
  /// them.
  size_t op_count = 0;
};

/// The loop that an op runs, if it ends on a condition.
inline const Loop* while_loop_of(const Graph::Op& op) {
  const auto* const loop = static_cast<const Loop*>(scan_of(op));
  return loop && loop->is_while() ? loop : nullptr;
}

inline constexpr DependenceRule along_the_tape{.follows_tape = true};

/// A carry has the mark if it does in any iteration. If the condition has a mark that is not the
/// tape's, so does each carry but the generator.
struct LoopDependence {
  LoopDependence(const Loop& loop, Dependence operands, DependenceRule rule);
  Dependence inputs, values, outputs;  // of its body, its body and itself
};

/// One iteration of a `while_loop` for samples that may have stopped. `carries` has the loop's own,
/// and then those that the last real iteration started from. A sample that has stopped repeats that
/// iteration, so it meets no new values, and no NaN or error that it would not meet alone.
Tensors masked_iteration(const Loop& loop, const Tensors& carries, const ListFunction& iterate);

/// The gradients of a `while_loop`'s operands, as from `CompoundOp::pull_back`.
Tensors pull_back_while(const std::shared_ptr<const Loop>& loop, const Tensors& operands,
                        const Tensor& count, const Tensors& gradients, const Dependence& needed);

/// The op that stands for a loop on the tape. `taped` marks its outputs.
std::shared_ptr<class CompoundOp> taped_loop(std::shared_ptr<const Loop> loop,
                                             const Tensors& operands, Tensors history,
                                             Dependence taped);

}  // namespace reel::detail
