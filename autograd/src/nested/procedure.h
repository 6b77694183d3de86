// A callee that is no loop. A program calls its `evaluate`, and its derivatives and its batches are
// further ops.
#pragma once

#include "nested/nested_op.h"
#include "tape/compound_op.h"

namespace reel::detail {

/// Each output may depend on each operand.
class Procedure : public NestedOp, public std::enable_shared_from_this<Procedure> {
 public:
  explicit Procedure(Identity own) : identity(std::move(own)) {}

  [[nodiscard]] std::string name() const final { return identity.name; }
  [[nodiscard]] Tensors apply(Tensors operands) const final;
  /// The outputs from an observer that has them, for operands that are row-major.
  [[nodiscard]] std::optional<Tensors> intercepted(const Tensors& operands) const;
  /// Puts its outputs on the tape, and tells the observers.
  [[nodiscard]] Tensors conclude(const Tensors& operands, Tensors outputs) const;

  [[nodiscard]] bool is_same(const Callee& other) const final;
  [[nodiscard]] bool checks_values() const override {
    return identity.source && identity.source->checks_values();
  }
  [[nodiscard]] bool takes_mark(const Dependence& operands, DependenceRule rule) const final {
    return has_any(operands) || (has_any(generators) && rule.marks_draws_of(epoch));
  }
  [[nodiscard]] Dependence marked_outputs(const Dependence& operands, DependenceRule rule,
                                          size_t count) const final {
    return Dependence(count, takes_mark(operands, rule));
  }
  [[nodiscard]] Dependence operands_behind(Dependence outputs, size_t count) const final {
    return Dependence(count, has_any(outputs));
  }
  [[nodiscard]] Tensors apply_batched(Tensors operands, const Dependence& mapped,
                                      const Chunk& chunk) const final;

  /// As those of a `CompoundOp`. The operands are on the tape if the caller is taping.
  [[nodiscard]] virtual Tensors pull_back(const Tensors& operands, const Tensors& gradients,
                                          const Dependence& needed) const = 0;
  [[nodiscard]] virtual Tensors push_forward(const Tensors& operands,
                                             const Tensors& tangents) const = 0;

  const Identity identity;

 protected:
  /// For at least one sample. All outputs are mapped.
  [[nodiscard]] virtual Tensors on_batch(Tensors operands, const Dependence& mapped,
                                         const Chunk& chunk) const = 0;
};

/// The ways in which one procedure is made from another, as words of an `Identity`.
namespace derivation {
inline constexpr int64_t pulled = -1, pushed = -2, batched = -3, linearized = -4;
}

/// One whose outputs are those of a function that can be taped. Its derivatives are procedures of
/// the same kind, around the derivatives of that function.
class FunctionProcedure : public Procedure {
 public:
  using Procedure::Procedure;
  [[nodiscard]] Tensors pull_back(const Tensors& operands, const Tensors& gradients,
                                  const Dependence& needed) const override;
  [[nodiscard]] Tensors push_forward(const Tensors& operands,
                                     const Tensors& tangents) const override;

 protected:
  using Transform = std::function<ListFunction(ListFunction)>;
  /// Applies one of its own kind, around the transformed function.
  [[nodiscard]] virtual Tensors apply_transformed(Identity own, const Transform& transform,
                                                  Tensors operands) const = 0;
};

/// Runs `f` on the tape, with the `live` operands as the sources.
InnerTape tape_of(const ListFunction& f, Tensors operands, const Dependence& live);

/// From the operands and then the seeds, to the needed gradients and then the outputs that are no
/// floats.
ListFunction pulled_back(ListFunction f, Dependence needed, Dependence seeded);

/// `f` on a batch, by tracing it on the first sample. All results are mapped.
ListFunction batched(ListFunction f, Dependence mapped, const Chunk& chunk);

/// Row-major copies off the tape, which no observer knows.
Tensors hidden_copies(Tensors list);

}  // namespace reel::detail
