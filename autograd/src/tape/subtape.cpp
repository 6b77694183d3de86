// Finds the entries that a pass has to run. backward.cpp and forward.cpp run them.
#include <reel/detail/fail.h>
#include <reel/internal/builtins.h>
#include <reel/internal/subtape.h>

#include <algorithm>

#include "tape/compound_op.h"
#include "tape/hidden_zeros.h"
#include "tape/tape_observer.h"

namespace reel::detail {
namespace {

/// An edge to an entry that has no slot yet. Edges to one entry are neighbours in this order.
struct OpenEdge {
  uint64_t sequence;
  Entry* entry;
  uint32_t edge;

  bool operator<(const OpenEdge& other) const {
    return sequence != other.sequence ? sequence < other.sequence : std::less()(entry, other.entry);
  }
};

}  // namespace

Subtape::Subtape(const char* op, std::span<const Tensor> outputs, std::span<const Tensor> targets,
                 Reach reach)
    : op_(op), output_count_(outputs.size()), targets_(targets), reach_(reach) {
  Observer::notify(&TapeObserver::on_pass, targets);
  if (reach == Reach::through_targets) find_inner_targets();
  discover(outputs);
  prune();
}

void Subtape::find_inner_targets() {
  for (size_t k = 0; k < targets_.size(); ++k) {
    Entry* entry = entry_of(targets_[k]);
    const bool is_reshaped =
        entry && entry->kind == Entry::Kind::primitive && entry->prim == Prim::reshape;
    if (is_reshaped) entry = entry_of(entry->inputs()[0]);
    if (!entry || entry->kind != Entry::Kind::projection) continue;
    const Entry* whole = entry_of(entry->inputs()[0]);
    if (!whole->released && whole->payload<SharedOp>()->hides_outputs() == is_reshaped)
      inner_targets_.push_back({k, entry->payload<size_t>(), whole});
  }
}

// Taking the newest entry first visits each one after all its uses, with no recursion and no map.
void Subtape::discover(std::span<const Tensor> outputs) {
  uint64_t oldest = targets_.empty() ? 0 : UINT64_MAX;
  for (const Tensor& target : targets_) {
    if (target.requires_grad()) oldest = std::min(oldest, entry_of(target)->sequence);
  }
  for (const InnerTarget& each : inner_targets_) oldest = std::min(oldest, each.whole->sequence);
  // The newest open edge waits outside the heap, so a chain of ops never touches that.
  PooledList<OpenEdge> heap;
  OpenEdge newest{};
  slots_.reserve(32);
  edges_.reserve(64);
  const auto open_edge = [&](const Tensor& tensor) REEL_INLINED {
    const auto edge = static_cast<uint32_t>(edges_.size());
    edges_.push_back(no_slot);
    Entry* entry = entry_of(tensor);
    if (!entry) return;
    if (entry->sequence < oldest) {
      depends_on_others_ = true;
      return;
    }
    OpenEdge found{entry->sequence, entry, edge};
    if (newest.entry ? newest < found : heap.empty() || heap.front() < found)
      std::swap(found, newest);
    if (!found.entry) return;
    heap.push_back(found);
    std::push_heap(heap.begin(), heap.end());
  };
  std::ranges::for_each(outputs, open_edge);
  std::ranges::for_each(targets_, open_edge);
  while (newest.entry || !heap.empty()) {
    Entry* entry = newest.entry ? newest.entry : heap.front().entry;
    bool wanted = targets_.empty() && entry->kind == Entry::Kind::leaf;
    const auto close_edge = [&](uint32_t edge) {
      edges_[edge] = static_cast<int32_t>(slots_.size());
      wanted |= edge >= output_count_ && edge < output_count_ + targets_.size();
    };
    if (std::exchange(newest.entry, nullptr)) close_edge(newest.edge);
    for (; !heap.empty() && heap.front().entry == entry; heap.pop_back()) {
      close_edge(heap.front().edge);
      std::pop_heap(heap.begin(), heap.end());
    }
    Slot& added = slots_.emplace_back();
    added = {entry, static_cast<uint32_t>(edges_.size()), wanted, false};
    if (wanted && reach_ == Reach::up_to_targets) {
      edges_.resize(edges_.size() + entry->input_count, no_slot);
      continue;
    }
    for (const Tensor& input : std::span(entry->inputs(), entry->input_count)) open_edge(input);
  }
}

// Cuts each edge that leads to no wanted slot.
void Subtape::prune() {
  for (Slot& slot : slots_ | std::views::reverse) {
    for (int32_t& edge : std::span(edges_).subspan(slot.first_edge, slot.entry->input_count)) {
      if (edge != no_slot && !slots_[edge].wanted && !slots_[edge].runs) edge = no_slot;
      slot.runs = slot.runs || edge != no_slot;
    }
    for (const InnerTarget& each : inner_targets_)
      slot.runs = slot.runs || each.whole == slot.entry;
    if (slot.entry->kind == Entry::Kind::leaf && !slot.wanted) depends_on_others_ = true;
    has_poles_ |= HiddenZeros::has_pole(*slot.entry);
  }
}

std::span<const int32_t> Subtape::edges_of(const Slot& slot) const {
  return std::span(edges_).subspan(slot.first_edge, slot.entry->input_count);
}

void Subtape::refuse_released(const Entry& entry) const {
  fail(op_, "an earlier backward pass released the values that ", entry.name(),
       " saved; give that pass {.retain_graph = true}");
}

std::vector<bool> Subtape::reached_targets() const {
  std::vector<bool> is_reached(slots_.size()), results;
  const auto reach = [&](std::span<const int32_t> edges) {
    for (const int32_t edge : edges) {
      if (edge != no_slot) is_reached[edge] = true;
    }
  };
  reach(std::span(edges_).first(output_count_));
  for (size_t at = 0; at < slots_.size(); ++at) {
    if (!is_reached[at]) continue;
    reach(edges_of(slots_[at]));
    for (const InnerTarget& each : inner_targets_) {
      if (each.whole == slots_[at].entry) is_reached[slot_of_target(each.target)] = true;
    }
  }
  for (size_t k = 0; k < targets_.size(); ++k)
    results.push_back(slot_of_target(k) != no_slot && is_reached[slot_of_target(k)]);
  return results;
}

Transparency Subtape::transparency() const {
  Transparency least = Transparency::primitives;
  for (const Slot& slot : slots_) {
    const Entry& entry = *slot.entry;
    if (slot.runs && entry.kind == Entry::Kind::compound && !entry.released)
      least = std::max(least, entry.payload<SharedOp>()->transparency());
  }
  return least;
}

}  // namespace reel::detail
