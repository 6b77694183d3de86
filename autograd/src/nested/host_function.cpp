#include "nested/host_function.h"

#include <reel/internal/checks.h>
#include <reel/ops.h>

#include "nested/batched_graph.h"

namespace reel::detail {
namespace {

ListFunction one_by_one(ListFunction f, Dependence mapped, int64_t size) {
  return [f = std::move(f), mapped = std::move(mapped), size](const Tensors& operands) {
    std::vector<Tensors> parts;
    for (int64_t at = 0; at < size; ++at) {
      Tensors sample = operands;
      for (size_t k = 0; k < sample.size(); ++k) {
        if (mapped[k]) sample[k] = operands[k][at];
      }
      const Tensors outputs = f(sample);
      if (at == 0) parts.resize(outputs.size());
      if (outputs.size() != parts.size())
        fail("vmap", "a custom op must give each sample the same number of outputs");
      for (size_t k = 0; k < parts.size(); ++k) {
        parts[k].push_back(outputs[k]);
        require_shape("vmap", "each sample's output of a custom op", outputs[k],
                      parts[k][0].shape());
      }
    }
    Tensors batches;
    for (const Tensors& each : parts) batches.push_back(stack(each));
    return batches;
  };
}

}  // namespace

Tensors HostFunction::evaluate(const Tensors& operands) const {
  Tensors outputs = detached(f_(operands));
  for (Tensor& output : outputs) output = contiguous(output);
  return outputs;
}

Tensors HostFunction::on_batch(Tensors operands, const Dependence& mapped,
                               const Chunk& chunk) const {
  if (!takes_batches_) {
    const auto transform = [&](ListFunction f) {
      return one_by_one(std::move(f), mapped, *chunk.size);
    };
    return apply_transformed(identity.with({derivation::batched}, mapped), transform,
                             std::move(operands));
  }
  for (size_t k = 0; k < operands.size(); ++k) {
    if (!mapped[k]) operands[k] = repeated(operands[k], chunk);
  }
  Tensors outputs = apply(std::move(operands));
  require_batches(name(), outputs, *chunk.size);
  return outputs;
}

Tensors HostFunction::apply_transformed(Identity own, const Transform& transform,
                                        Tensors operands) const {
  return std::make_shared<HostFunction>(std::move(own), transform(f_), takes_batches_)
      ->apply(std::move(operands));
}

void require_batches(const std::string& name, const Tensors& outputs, int64_t size) {
  for (const Tensor& output : outputs) {
    if (!output.defined() || (!output.is_scalar() && output.size(0) == size)) continue;
    fail(name, "with takes_batches, each output must start with the axis of the ", size,
         " samples, got shape ", output.shape());
  }
}

Tensors call_host_function(Identity identity, ListFunction f, Tensors operands) {
  return std::make_shared<HostFunction>(std::move(identity), std::move(f), false)
      ->apply(detached(std::move(operands)));
}

}  // namespace reel::detail
