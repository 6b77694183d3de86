// Joins the paths that a function has taken into one tree.
#include <reel/detail/from_ranges.h>
#include <reel/detail/graph.h>
#include <reel/detail/thread_state.h>

#include <algorithm>
#include <bit>
#include <cassert>

#include "core/outputs.h"

namespace reel::detail {
namespace {

bool have_same_form(const Layout& a, const Layout& b) {
  return a.dtype == b.dtype && a.device == b.device && same_sizes(a, b) &&
         std::equal(a.strides, a.strides + a.rank, b.strides);
}

std::vector<char> bytes_of(const Tensor& x) {
  const Scoped unobserved(modes.observer, nullptr);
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
    return have_same_form(layout_of(a), layout_of(b)) && bytes_of(a) == bytes_of(b);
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
    if (a.scan) return are_same(*a.scan, *b.scan);
    return is_elementwise(a.prim) || structure_of(a.prim).are_equal(a.attributes, b.attributes);
  }

  static bool are_same(const Scan& a, const Scan& b) {
    Matcher bodies(a.body, b.body);
    const auto same = [&](const Graph::Result& x, const Graph::Result& y) {
      return bodies.is_same(x.use->value, y.use->value);
    };
    return a.course == b.course && bodies.match(a.body.ops, b.body.ops) &&
           std::ranges::equal(a.body.results, b.body.results, same);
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
    if (op.prim != Prim::view && op.prim != Prim::reshape) continue;
    // A view is placed by its distance from its base, which the tree may have traced elsewhere.
    const auto address = [](const Graph& graph, size_t value) {
      return reinterpret_cast<uintptr_t>(graph.values[value].layout.data);
    };
    tree.values[added.outputs[0]].layout.data =
        std::bit_cast<void*>(address(tree, added.inputs[0].value) + address(path, op.outputs[0]) -
                             address(path, op.inputs[0].value));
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
