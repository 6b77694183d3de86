// Forward mode: a sweep over the tape from the oldest entry.
#include <reel/detail/fail.h>
#include <reel/internal/subtape.h>

#include <algorithm>
#include <cassert>
#include <map>

#include "tape/compound_op.h"
#include "tape/hidden_zeros.h"
#include "tape/rule.h"

namespace reel::detail {
namespace {

using Kind = Entry::Kind;

}  // namespace

Tensor ForwardRules::through_primitive(const char* op, Entry& entry, Tensors& given) {
  const auto push = rule_for(entry.prim).push;
  if (!push) fail(op, about(entry.prim).name, " has no derivative");
  Push step(entry, given);
  Tensor result = push(step);
  if (!result.defined() || !entry.keeps_shape) return result;
  return broadcast_to(op, result, entry.output_shape());
}

Tensors ForwardRules::through_compound(Entry& entry, const Tensors& given) {
  return SharedOp(entry.payload<SharedOp>())->push_forward(entry, given);
}

Tensors Subtape::tangents(std::span<const Tensor> seeds, bool is_taped,
                          ForwardRules&& forward) const {
  assert(seeds.size() == targets_.size());
  PooledList<Tensor> all(slots_.size());
  PooledList<uint32_t> uses(slots_.size());
  for (size_t edge = 0; edge < edges_.size(); ++edge) {
    const bool is_target = edge >= output_count_ && edge < output_count_ + targets_.size();
    if (edges_[edge] == no_slot) continue;
    if (!is_target) ++uses[edges_[edge]];
    if (!is_target || all[edges_[edge]].defined()) continue;
    const Tensor& seed = seeds[edge - output_count_];
    all[edges_[edge]] = is_taped || !seed.defined() ? seed : seed.detach();
  }
  // The last use takes a tangent away, so that its rule can reuse the memory.
  const auto take = [&](int32_t slot) {
    if (slot == no_slot) return Tensor();
    return --uses[slot] == 0 ? std::move(all[slot]) : Tensor(all[slot]);
  };
  std::map<size_t, Tensors> bundles;  // for the outputs of compound ops, by slot
  const Scoped taping(modes.taping, is_taped);
  const Scoped running(running_entry, nullptr);
  const auto hidden_zeros = forward.gives_tangents() ? HiddenZeros::of(*this, false) : nullptr;
  Tensors given;
  for (size_t at = slots_.size(); at-- > 0;) {
    const Slot& slot = slots_[at];
    if (!slot.runs) continue;
    assert(!slot.wanted && "no target depends on another");
    if (slot.entry->kind == Kind::projection) {
      Tensors& bundle = bundles[static_cast<size_t>(edges_of(slot)[0])];
      const size_t position = slot.entry->payload<size_t>();
      if (position < bundle.size()) all[at] = bundle[position];
      continue;
    }
    given.clear();
    std::ranges::transform(edges_of(slot), std::back_inserter(given), take);
    if (std::ranges::none_of(given, &Tensor::defined)) continue;
    Entry& entry = *slot.entry;
    if (entry.released) refuse_released(entry);
    running_entry = &entry;
    if (entry.kind == Kind::compound) {
      bundles[at] = forward.through_compound(entry, given);
    } else {
      const Tensor steep = hidden_zeros ? hidden_zeros->tangent_to_keep(at, given) : Tensor();
      all[at] = entry.kind == Kind::root ? std::move(given[0])
                                         : forward.through_primitive(op_, entry, given);
      if (steep.defined()) all[at] = where(isinf(steep) & (all[at] == 0), steep.detach(), all[at]);
    }
  }
  Tensors results;
  std::ranges::transform(std::span(edges_).first(output_count_), std::back_inserter(results), take);
  for (Tensor& result : results) {
    if (!is_taped && result.requires_grad()) result = result.detach();
  }
  return results;
}

}  // namespace reel::detail
