// What a checked function did on one call, in a form that a later call can be compared with.
//
// A script names no Variable and no captured tensor. Whatever comes from outside is an input, which
// each call binds where it first uses it. So `[&] { return beta * w; }` has the literal `beta`, the
// input `w`, and one op, and a later call with another `w` follows the same script. Once `beta` has
// had a second value, it is an input too.
#pragma once

#include "compile/path.h"
#include "tape/tape_observer.h"
#include "trace/routes.h"

namespace reel::detail::replay {

/// A place in a script. An event is an op, a guard or the end.
struct Position {
  [[nodiscard]] size_t event() const { return op + segment; }

  size_t op = 0, segment = 0;
};

struct Script {
  explicit Script(Graph recorded)
      : shared_graph(std::make_shared<const Graph>(std::move(recorded))) {}

  enum class Event : uint8_t { op, guard, end };

  /// A backward pass. Its ops follow from the tape, so a call with the same tape can skip them all.
  struct Pass {
    size_t first_op, end_op;
    size_t value_count;             // of the values that the script has met by its end
    PooledList<int64_t> signature;  // as from `signature_of`
    std::vector<std::optional<size_t>> seeds = {};
    std::vector<std::pair<size_t, size_t>> gradients = {};  // each a slot of the tape, and a value
    std::vector<size_t> released = {};                      // slots
  };

  [[nodiscard]] Event event_at(Position at) const {
    if (at.op < graph.ops.size() && graph.ops[at.op].segment == at.segment) return Event::op;
    return at.segment < graph.guards.size() ? Event::guard : Event::end;
  }
  /// The graph's results after those of the function and those that go to cells.
  [[nodiscard]] std::span<const Graph::Result> escapes() const {
    return std::span(graph.results).subspan(result_count + write_count);
  }

  /// Its values are numbered in the order of their first use, so two scripts that begin alike
  /// have the same numbers that far. Its constants are the literals, which are compared by value.
  std::shared_ptr<const Graph> shared_graph;
  const Graph& graph = *shared_graph;
  std::vector<bool> is_input;  // by value
  size_t argument_count = 0;   // of the inputs, which come first
  size_t result_count = 0, write_count = 0;
  std::vector<Pass> passes;                // by their first op
  std::shared_ptr<const TapedPath> taped;  // null unless one entry stands for the results' tape
  std::string signature;                   // of the call that it was recorded on
};

inline bool outcome_of(const Graph::Guard& guard) { return guard.next[1].has_value(); }

/// Whether both have the same op or the same guard there, given that they are alike before it.
bool same_event(const Script& a, const Script& b, Position at);

/// What a comparison of a new graph with the script that it departed from has found.
struct Changes {
  std::vector<size_t> values;  // that the old script has as inputs, or as other literals
  bool covers_old = false;  // the new graph differs in nothing else, and so can replace the old one
};
/// `graph` still has all that comes from outside as constants.
Changes changes_between(const Script& old, const Graph& graph);

/// Tells which rules a pass runs on which ops. It is empty if the pass runs an entry from before
/// the call, or does something else that the ops so far do not settle.
PooledList<int64_t> signature_of(const BackwardPass& pass, const Routes& routes);

}  // namespace reel::detail::replay
