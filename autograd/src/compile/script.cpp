#include "compile/script.h"

#include <reel/internal/subtape.h>

#include <algorithm>

namespace reel::detail::replay {
namespace {

bool same_value(const Script& a, const Script& b, size_t value) {
  const Graph::Value &x = a.graph.values[value], &y = b.graph.values[value];
  if (a.is_input[value] != b.is_input[value] || x.constant.defined() != y.constant.defined())
    return false;
  return x.constant.defined() ? are_same_constants(x.constant, y.constant)
                              : same_layout(*x.layout, *y.layout);
}

/// Compares all but the values of the operands.
bool same_op(const Graph::Op& a, const Graph::Op& b) {
  if (a.prim != b.prim || a.segment != b.segment || a.inputs != b.inputs || a.outputs != b.outputs)
    return false;
  return a.callee ? a.callee->is_same(*b.callee)
                  : same_attributes(a.prim, a.attributes, b.attributes);
}

bool same_guard(const Graph::Guard& a, const Graph::Guard& b) {
  return a.condition == b.condition && outcome_of(a) == outcome_of(b);
}

}  // namespace

bool same_event(const Script& a, const Script& b, Position at) {
  const Script::Event event = a.event_at(at);
  if (event != b.event_at(at) || event == Script::Event::end) return false;
  if (event == Script::Event::guard) {
    const Graph::Guard& guard = a.graph.guards[at.segment];
    return same_guard(guard, b.graph.guards[at.segment]) && same_value(a, b, guard.condition);
  }
  const Graph::Op& op = a.graph.ops[at.op];
  return same_op(op, b.graph.ops[at.op]) &&
         std::ranges::all_of(op.inputs,
                             [&](const Graph::Use& use) { return same_value(a, b, use.value); });
}

Changes changes_between(const Script& old, const Graph& graph) {
  Changes changes;
  const auto is_comparable = [&](const Graph::Use& use) {
    const Graph::Value &before = old.graph.values[use.value], &now = graph.values[use.value];
    if (!same_layout(*before.layout, *now.layout)) return false;
    if (now.constant.defined() &&
        (!before.constant.defined() || !are_same_constants(before.constant, now.constant)))
      changes.values.push_back(use.value);
    return true;
  };
  const auto same = [&](const Graph::Op& before, const Graph::Op& now) {
    return same_op(before, now) && std::ranges::all_of(now.inputs, is_comparable);
  };
  const auto same_result = [&](const Graph::Result& before, const Graph::Result& now) {
    return before.use == now.use && (!now.use || is_comparable(*now.use));
  };
  const auto [old_end, end] = std::ranges::mismatch(old.graph.ops, graph.ops, same);
  changes.covers_old = old_end == old.graph.ops.end() && end == graph.ops.end() &&
                       std::ranges::equal(old.graph.guards, graph.guards, same_guard) &&
                       std::ranges::equal(old.graph.results, graph.results, same_result);
  return changes;
}

PooledList<int64_t> signature_of(const BackwardPass& pass, const Routes& routes) {
  if (pass.tape.has_inner_targets()) return {};
  const std::span<const Subtape::Slot> slots = pass.tape.slots();
  const std::span<const int32_t> edges = pass.tape.edges();
  PooledList<int64_t> words(1 + slots.size() + edges.size());
  auto word = words.begin();
  *word++ = static_cast<int64_t>(2 * slots.size()) + (pass.retains ? 1 : 0);
  for (const auto& [entry, first_edge, wanted, runs] : slots) {
    int64_t origin = 0;
    if (runs) {
      const Routes::Inner* const inner = routes.find(entry);
      if (!inner || entry->released) return {};
      // Two bits hold the flags, and the next 22 which output of its op the entry stands for.
      const size_t output =
          entry->kind == Entry::Kind::projection ? entry->payload<size_t>() + 1 : 0;
      origin = static_cast<int64_t>((inner->op + 1) << 24 | output << 2);
    }
    *word++ = origin | (runs ? 2 : 0) | (wanted ? 1 : 0);
  }
  std::ranges::copy(edges, word);
  return words;
}

}  // namespace reel::detail::replay
