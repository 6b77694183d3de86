// A function on the host as an op. A program calls it, and `vmap` calls it for each sample.
#pragma once

#include "nested/procedure.h"

namespace reel::detail {

class HostFunction : public FunctionProcedure {
 public:
  /// With `takes_batches`, `f` also takes leading axes that are the same on all operands.
  HostFunction(Identity own, ListFunction f, bool takes_batches)
      : FunctionProcedure(std::move(own)), f_(std::move(f)), takes_batches_(takes_batches) {}

  [[nodiscard]] Tensors evaluate(const Tensors& operands) const override;
  [[nodiscard]] bool checks_values() const final { return true; }

 protected:
  [[nodiscard]] Tensors on_batch(Tensors operands, const Dependence& mapped,
                                 const Chunk& chunk) const final;
  [[nodiscard]] Tensors apply_transformed(Identity own, const Transform& transform,
                                          Tensors operands) const final;

  ListFunction f_;
  bool takes_batches_;
};

/// Throws unless each output of such a function starts with the axis of the batch.
void require_batches(const std::string& name, const Tensors& outputs, int64_t size);

}  // namespace reel::detail
