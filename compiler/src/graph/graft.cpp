// Joins the paths that a function has taken into one tree.
#include <reel/detail/from_ranges.h>
#include <reel/detail/thread_state.h>
#include <reel/internal/graph.h>
#include <reel/internal/observer.h>
#include <reel/internal/pending.h>

#include <algorithm>
#include <cassert>
#include <cstring>

namespace reel::detail {
namespace {

std::vector<char> bytes_of(const Tensor& x) {
  const Unobserved unobserved;
  std::vector<char> bytes(static_cast<size_t>(x.numel()) * size_of(x.dtype()));
  read_bytes("compile", x, bytes.data());
  return bytes;
}

/// Learns which of the tree's values those of the path are, for as long as both do the same.
class Matcher {
 public:
  Matcher(const Graph& tree, const Graph& path)
      : places(path.values.size()), tree_(tree), path_(path) {
    for (size_t k = 0; k < std::min(tree.inputs.size(), path.inputs.size()); ++k) {
      if (path.inputs[k]) places[*path.inputs[k]] = tree.inputs[k];
    }
  }

  [[nodiscard]] bool is_same(size_t in_tree, size_t in_path) const {
    const Tensor &a = tree_.values[in_tree].constant, &b = path_.values[in_path].constant;
    if (!a.defined() || !b.defined()) return places[in_path] == in_tree;
    return are_same_constants(a, b);
  }

  bool match(std::span<const Graph::Op> of_tree, std::span<const Graph::Op> of_path) {
    return std::ranges::equal(of_tree, of_path,
                              [&](const Graph::Op& a, const Graph::Op& b) { return match(a, b); });
  }

  std::vector<std::optional<size_t>> places;  // by the path's value

 private:
  bool match(const Graph::Op& a, const Graph::Op& b) {
    const auto same = [&](size_t x, size_t y) { return is_same(x, y); };
    if (a.prim != b.prim || a.outputs.size() != b.outputs.size() ||
        !std::ranges::equal(a.inputs, b.inputs, same, &Graph::Use::value, &Graph::Use::value)) {
      return false;
    }
    for (size_t k = 0; k < a.outputs.size(); ++k) places[b.outputs[k]] = a.outputs[k];
    if (a.callee) return a.callee->is_same(*b.callee);
    return same_attributes(a.prim, a.attributes, b.attributes);
  }

  const Graph &tree_, &path_;
};

std::span<const Graph::Op> ops_of(const Graph& graph, size_t segment) {
  return std::ranges::equal_range(graph.ops, segment, {}, &Graph::Op::segment);
}

/// Appends the path's segments from `first` on, as the tree's from `start` on.
void append(Graph& tree, const Graph& path, std::vector<std::optional<size_t>>& places,
            size_t first, size_t start) {
  const auto placed = [&](size_t value) {
    if (!places[value]) {
      places[value] = tree.values.size();
      tree.values.push_back(path.values[value]);
    }
    return *places[value];
  };
  tree.inputs.resize(path.inputs.size());
  for (size_t k = 0; k < path.inputs.size(); ++k) {
    if (path.inputs[k]) tree.inputs[k] = placed(*path.inputs[k]);
  }
  for (const Graph::Op& op : path.ops) {
    if (op.segment < first) continue;
    Graph::Op& added = tree.ops.emplace_back(op);
    added.segment += start - first;
    for (Graph::Use& input : added.inputs) input = {placed(input.value), false};
    for (size_t& output : added.outputs) output = placed(output);
  }
  for (Graph::Guard guard : path.guards | std::views::drop(first)) {
    guard.segment += start - first;
    guard.condition = placed(guard.condition);
    guard.next[guard.next[1] ? 1 : 0] = guard.segment + 1;
    tree.guards.push_back(guard);
  }
  for (Graph::Result result : path.results) {
    result.segment += start - first;
    if (result.use) result.use = {placed(result.use->value), false};
    tree.results.push_back(result);
  }
}

}  // namespace

bool are_same_constants(const Tensor& a, const Tensor& b) {
  const Array &x = layout_of(a), &y = layout_of(b);
  if (!same_layout(x, y)) return false;
  if (&x == &y || x.numel == 0) return true;
  if (x.device >= 0 || !x.dense || is_pending(x) || is_pending(y))
    return bytes_of(a) == bytes_of(b);
  return std::memcmp(x.data, y.data, static_cast<size_t>(x.numel) * size_of(x.dtype)) == 0;
}

bool are_same(const Graph& a, const Graph& b) {
  const auto same_route = [&](const Graph::Use& x, const Graph::Use& y) {
    return x.is_taped == y.is_taped && x.entry == y.entry &&
           (!x.entry || Access::node(a.entries[*x.entry]) == Access::node(b.entries[*y.entry]));
  };
  const auto same_routes = [&](const Graph::Op& x, const Graph::Op& y) {
    return std::ranges::equal(x.inputs, y.inputs, same_route);
  };
  Matcher matcher(a, b);
  const auto same_result = [&](const Graph::Result& x, const Graph::Result& y) {
    return matcher.is_same(x.use->value, y.use->value) && same_route(*x.use, *y.use);
  };
  return a.inputs.size() == b.inputs.size() && matcher.match(a.ops, b.ops) &&
         std::ranges::equal(a.ops, b.ops, same_routes) &&
         std::ranges::equal(a.results, b.results, same_result);
}

bool are_same(const Scan& a, const Scan& b) {
  return a.shape == b.shape && are_same(a.body, b.body);
}

Graft graft(Graph& tree, const Graph& path) {
  assert(tree.inputs.size() <= path.inputs.size());
  Matcher matcher(tree, path);
  size_t segment = 0;
  for (const Graph::Guard& step : path.guards) {
    const auto guard = std::ranges::find(tree.guards, segment, &Graph::Guard::segment);
    if (guard == tree.guards.end() ||
        !matcher.match(ops_of(tree, segment), ops_of(path, step.segment)) ||
        !matcher.is_same(guard->condition, step.condition)) {
      return Graft::differs;
    }
    std::optional<size_t>& next = guard->next[step.next[1] ? 1 : 0];
    if (next) {
      segment = *next;
      continue;
    }
    const size_t start = segment_count(tree);
    next = start;
    append(tree, path, matcher.places, step.segment + 1, start);
    return Graft::grown;
  }
  const bool is_leaf = std::ranges::count(tree.guards, segment, &Graph::Guard::segment) == 0;
  return is_leaf ? Graft::known : Graft::differs;
}

}  // namespace reel::detail
