// Where the gradient of each tape entry goes, as a graph writes that down in a `Graph::Use`.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/internal/address_map.h>
#include <reel/internal/graph.h>

#include <utility>

#include "tape/entry.h"

REEL_INTERNAL_BEGIN

namespace reel::detail {

struct Route {
  [[nodiscard]] Graph::Use use_of(size_t value) const {
    return {value, leads_out, entry < 0 ? std::nullopt : std::optional<size_t>(entry)};
  }
  [[nodiscard]] bool is_that_of(const Graph::Use& use) const {
    return leads_out == use.is_taped && (use.entry ? std::cmp_equal(*use.entry, entry) : entry < 0);
  }

  bool leads_out;      // gradients flow on to an entry from before the trace
  int32_t entry = -1;  // they go straight to that one, and not to the value's op
};

/// Knows the entries that were made during a trace, and numbers the outer ones that it meets.
class Routes {
 public:
  /// An entry from inside the trace. It is not held, so the tape is freed as it is in eager mode.
  struct Inner {
    uint64_t sequence;
    const Entry* entry;  // with the sequence, this tells it from a later entry at its address
    Route route;
    size_t op;  // that made it
  };
  /// Stands for the op of a root.
  static constexpr size_t no_op = SIZE_MAX;

  /// Notes a new entry, which may be the leaf of a new Variable.
  void add(const Tensor& x, Route route, size_t op) {
    const Entry* const entry = entry_of(x);
    if (inner_.empty() || inner_.back().sequence >= entry->sequence) [[unlikely]]
      return insert(entry_of(x), route, op);
    Inner& added = inner_.emplace_back();
    added = {entry->sequence, entry, route, op};
  }
  /// Null for an outer entry and for a leaf.
  [[nodiscard]] const Inner* find(const Entry* entry) const;
  [[nodiscard]] bool is_inner(const Entry* entry) const;
  /// An outer entry that is met for the first time is appended to `outer_entries`.
  Route route_of(const Entry* entry, Tensors& outer_entries) {
    const Inner* const recent = by_age(entry);
    return recent ? recent->route : search(entry, outer_entries);
  }
  /// Whether those tensors alone keep their inner entries alive, and none of these is released.
  /// One compound op can then take the place of their tape, and nobody can tell the difference.
  [[nodiscard]] bool is_private_tape(std::span<const Tensor* const> tensors) const;

 private:
  /// Sequence numbers mostly have no gaps, and then they give the position.
  [[nodiscard]] const Inner* by_age(const Entry* entry) const {
    const uint64_t age = inner_.empty() ? 0 : inner_.back().sequence - entry->sequence;
    const Inner* const guess = age < inner_.size() ? &inner_.back() - age : nullptr;
    return guess && guess->entry == entry && guess->sequence == entry->sequence ? guess : nullptr;
  }
  void insert(Entry* entry, Route route, size_t op);
  Route search(const Entry* entry, Tensors& outer_entries);

  PooledList<Inner> inner_;   // by their sequence
  AddressMap<Route> others_;  // outer entries and inner leaves, which are all held
  Tensors inner_leaves_;
};

}  // namespace reel::detail

REEL_INTERNAL_END
