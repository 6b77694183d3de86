#include "tape/entry.h"

#include <reel/internal/blocks.h>
#include <reel/internal/subtape.h>

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "tape/compound_op.h"
#include "tape/rule.h"
#include "tape/tape_observer.h"

namespace reel::detail {
namespace {

/// Whether it shows so little of its elements' owner that a copy is better saved. The view would
/// keep the owner from being written in place, as by a loop that fills a tensor from its own rows.
bool is_sliver(const Array& x) {
  constexpr int64_t most_elements = 1024;
  return x.base && x.numel <= most_elements && x.device < 0 &&
         x.base->numel >= 64 * std::max<int64_t>(x.numel, 1) &&
         !is_observed();  // which knows a tensor by its array
}

}  // namespace

Entry* Entry::make(Kind kind, std::span<const Tensor* const> inputs, size_t payload_bytes,
                   int saved_outputs) {
  const size_t tensors = inputs.size() + static_cast<size_t>(saved_outputs);
  const size_t bytes = sizeof(Entry) + tensors * sizeof(Tensor) + payload_bytes;
  const int size_class = size_class_of(bytes);
  auto* entry = new (take_block(size_class, bytes)) Entry;
  entry->kind = kind;
  entry->input_count = static_cast<uint32_t>(inputs.size());
  entry->output_count = static_cast<uint8_t>(saved_outputs);
  entry->released = entry->keeps_shape = false;
  entry->size_class = static_cast<uint8_t>(size_class);  // enough for an entry of 256 GiB
  entry->is_target = 0;
  uint64_t newest = modes.sequence;
  Tensor* place = entry->inputs();
  for (const Tensor* input : inputs) {
    Entry* source = entry_of(*input);
    new (place++) Tensor(Access::share(nullptr, source));
    if (source) newest = std::max(newest, source->sequence);
  }
  for (int k = 0; k < saved_outputs; ++k) new (place++) Tensor;
  entry->sequence = kind == Kind::leaf ? 0 : modes.sequence = newest + 1;
  return entry;
}

Node* Entry::record(const Call& call) {
  const Rule& rule = rule_for(call.prim);
  const size_t described = std::min(call.inputs.size(), std::size(rule.saves));
  unsigned saves = 0, taped = 0, scalars = 0;
  for (size_t i = 0; i < described; ++i) {
    if (call.input(i).requires_grad()) saves |= rule.saves[i], taped |= 1U << i;
    scalars |= static_cast<unsigned>(layout_of(call.input(i)).rank == 0) << i;
  }
  // A scalar among larger operands, or a bias.
  const bool keeps_shape = is_elementwise(call.prim)
                               ? (taped & scalars) && scalars + 1 != 1U << described
                               : (taped & 4) != 0;
  if (call.prim == Prim::reduce && call.attributes.as<ReduceAttrs>().reducer == Reducer::sum) {
    saves = none;  // the one rule whose needs depend on its attributes
  }
  const int saved_outputs = (saves & out1) ? 2 : (saves & out0) ? 1 : 0;
  Entry* entry = make(Kind::primitive, call.inputs,
                      call.attributes.size + (keeps_shape ? sizeof(Shape) : 0), saved_outputs);
  entry->keeps_shape = keeps_shape;
  entry->prim = call.prim;
  const bool derived = running_entry && running_entry->kind == Kind::primitive;
  entry->origin = derived ? running_entry->origin : call.prim;
  entry->scalar_inputs = static_cast<uint8_t>(scalars);
  const size_t savable = std::min<size_t>(call.inputs.size(), 4);
  for (size_t i = 0; i < savable; ++i) {
    if (!(saves >> i & 1)) continue;
    Array* const array = Access::array(call.input(i));
    if (is_sliver(*array)) [[unlikely]] {
      entry->save_copy(i, call.input(i));
    } else {
      (Access::array(entry->inputs()[i]) = array)->refs.retain();
    }
  }
  if (call.attributes.size > 0) {
    std::memcpy(&entry->payload<char>(), call.attributes.bytes, call.attributes.size);
  }
  return entry;
}

void Entry::save_copy(size_t i, const Tensor& input) try {
  Tensor copy =
      apply(Prim::convert, ConvertAttrs{input.dtype(), input.dtype(), Order::any}, input.detach());
  std::swap(Access::array(inputs()[i]), Access::array(copy));
} catch (...) {
  destroy();
  throw;
}

// No rule needs two outputs, so the last place alone is filled.
void Entry::save_outputs(const Tensor* results) noexcept {
  if (keeps_shape) new (&output_shape()) Shape(shape_of(layout_of(results[0])));
  if (output_count == 0) return;
  const int last = output_count - 1;
  (Access::array(outputs()[last]) = Access::array(results[last]))->refs.retain_privately();
}

void Entry::backward(const Tensor& output, const BackwardOptions& options) {
  Subtape("backward", output, {}).accumulate(unit_seed("backward", output), options);
}

void Entry::release() noexcept {
  if (kind == Kind::compound && !released && payload<SharedOp>()->release()) {
    payload<SharedOp>().reset();
    released = true;
  }
  for (Tensor& held : std::span(inputs(), input_count + output_count)) {
    if (!held.defined()) continue;
    Array* const array = std::exchange(Access::array(held), nullptr);
    if (array->refs.release()) detail::destroy(array);
    released = true;
  }
}

// Entries that die meanwhile wait in a list, so a tape of any depth is freed by a loop.
void Entry::destroy() noexcept {
  static constinit thread_local Entry* dead = nullptr;
  static constinit thread_local bool freeing = false;
  next_dead = std::exchange(dead, this);
  if (std::exchange(freeing, true)) return;
  while (Entry* entry = dead) {
    dead = entry->next_dead;
    if (entry->kind == Kind::leaf) std::destroy_at(&entry->payload<LeafOwner>());
    if (entry->kind == Kind::compound) std::destroy_at(&entry->payload<SharedOp>());
    std::destroy_n(entry->inputs(), entry->input_count + entry->output_count);
    return_block(entry, entry->size_class);
  }
  freeing = false;
}

std::string Entry::name() const {
  switch (kind) {
    case Kind::primitive:
      return about(origin).name;
    case Kind::leaf:
      return "Variable";
    case Kind::root:
      return "argument";
    case Kind::compound:
      return released ? "a custom op, a compiled call, a scan, a checkpoint or a Jacobian"
                      : payload<SharedOp>()->name();
    default:
      return "output " + std::to_string(payload<size_t>());
  }
}

std::vector<Entry*> entries_behind(const Tensor& tensor, uint64_t oldest) {
  std::vector<Entry*> found;
  std::unordered_set<const Entry*> seen{nullptr};
  const auto visit = [&](const Tensor& each) {
    if (seen.insert(entry_of(each)).second) found.push_back(entry_of(each));
  };
  visit(tensor);
  for (size_t next = 0; next != found.size();) {
    Entry* entry = found[next++];
    if (entry->sequence > oldest) std::for_each_n(entry->inputs(), entry->input_count, visit);
  }
  return found;
}

Tensor logits_behind(const Tensor& x) {
  Entry* const entry = entry_of(x);
  if (!entry || entry->kind != Entry::Kind::primitive || entry->released) return {};
  if (entry->prim == Prim::sigmoid) return entry->inputs()[0];
  if (entry->prim != Prim::view && entry->prim != Prim::reshape) return {};
  const Tensor whole = logits_behind(entry->inputs()[0]);
  if (!whole.defined()) return {};
  return entry->prim == Prim::view ? apply(Prim::view, entry->payload<ViewAttrs>(), whole)
                                   : reshape(whole, entry->payload<ReshapeAttrs>().to);
}

Tensor fresh_root(const Tensor& x) {
  const Tensor* const input = &x;
  const size_t links = modes.taping && x.requires_grad() ? 1 : 0;
  Tensor root = with_entry(x, Entry::make(Entry::Kind::root, {&input, links}, 0));
  Observer::notify(&TapeObserver::on_root, root, links > 0 ? input : nullptr);
  return root;
}

}  // namespace reel::detail
