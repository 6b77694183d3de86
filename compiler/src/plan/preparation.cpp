#include "plan/preparation.h"

#include <reel/internal/observer.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "core/evaluate.h"
#include "plan/plan.h"

namespace reel::detail::compiler {
namespace {

int64_t distinct_elements(const Layout& x) {
  int64_t count = 1;
  for (int axis = 0; axis < x.rank; ++axis) count *= x.strides[axis] == 0 ? 1 : x.sizes[axis];
  return count;
}

/// The order in which a product reads that operand best, if it matters.
std::optional<AxisOrder> best_order(const Graph& graph, const Graph::Op& op, size_t operand,
                                    bool is_for_source) {
  constexpr int64_t least_wide = 8, least_tall = 4;
  if (is_for_source && operand == 1 && op.prim == Prim::conv) return order_of_taps();
  if (is_for_source && operand == 1 && op.prim == Prim::recurrent) return transposed_order();
  const Layout& out = *graph.values[op.outputs[0]].layout;
  if (op.prim != Prim::matmul || out.rank != 2) return {};
  const auto& attrs = op.attributes.as<MatmulAttrs>();
  const int64_t m = out.sizes[0], n = out.sizes[1];
  if (operand == 1 && (n >= least_wide || (n > 1 && m >= least_tall)))
    return attrs.transpose_b ? transposed_order() : AxisOrder();
  if (operand == 0 && n == 1 && m >= least_wide)
    return attrs.transpose_a ? AxisOrder() : transposed_order();
  return {};
}

/// A recurrent layer that has been traced on the tape keeps all its gates, which a function with no
/// backward pass has no use for.
void drop_kept_gates(Graph& graph) {
  std::vector<bool> is_read(graph.values.size());
  for (const Graph::Op& op : graph.ops) {
    for (const Graph::Use& input : op.inputs) is_read[input.value] = true;
  }
  for (Graph::Op& op : graph.ops) {
    if (op.prim != Prim::recurrent || is_read[op.outputs[1]]) continue;
    op.attributes = Attributes(RecurrentAttrs{op.attributes.as<RecurrentAttrs>().is_lstm, false});
    Layout kept = *graph.values[op.outputs[1]].layout;
    kept.sizes[0] = 0;
    classify(kept);
    graph.values[op.outputs[1]].layout = std::make_shared<Layout>(kept);
  }
}

class Splitter {
 public:
  Splitter(Graph& graph, size_t first_weight, bool is_for_source)
      : graph_(graph), is_for_source_(is_for_source), is_lasting_(graph.values.size()) {
    preparation.values = graph.values;
    preparation.inputs.assign(graph.inputs.begin() + static_cast<ptrdiff_t>(first_weight),
                              graph.inputs.end());
    graph.inputs.resize(first_weight);
    for (const std::optional<size_t>& weight : preparation.inputs) is_lasting_[*weight] = true;
    for (size_t k = 0; k < is_lasting_.size(); ++k)
      is_lasting_[k] = is_lasting_[k] || graph.values[k].constant.defined();
    for (Graph::Op& op : std::exchange(graph.ops, {})) {
      if (!may_move(op)) {
        keep(std::move(op));
        continue;
      }
      for (const size_t output : op.outputs) is_lasting_[output] = true;
      if (op.prim == Prim::view || op.prim == Prim::reshape)
        views_[op.outputs[0]] = preparation.ops.size();
      op.segment = 0;
      preparation.ops.push_back(std::move(op));
    }
    for (const Graph::Guard& guard : graph.guards) need(guard.condition);
    for (const Graph::Result& result : graph.results) need(result.use->value);
    graph.ops.insert(graph.ops.begin(), kept_views_.begin(), kept_views_.end());
  }

  Graph preparation;
  std::vector<Layout> layouts;

 private:
  [[nodiscard]] const Layout& layout_of_value(size_t value) const {
    return *graph_.values[value].layout;
  }

  /// A check stays on its path, and a result that is larger than its inputs is not worth keeping.
  [[nodiscard]] bool may_move(const Graph::Op& op) const {
    if (op.callee || checks_values(op)) return false;
    int64_t elements = 64;
    for (const Graph::Use& input : op.inputs) {
      if (!is_lasting_[input.value]) return false;
      elements += distinct_elements(layout_of_value(input.value));
    }
    return distinct_elements(layout_of_value(op.outputs[0])) <= elements;
  }

  void keep(Graph::Op op) {
    for (size_t k = 0; k < op.inputs.size(); ++k) {
      size_t& value = op.inputs[k].value;
      const Layout layout = layout_of_value(value);
      const auto order = is_lasting_[value] && distinct_elements(layout) == layout.numel
                             ? best_order(graph_, op, k, is_for_source_)
                             : std::nullopt;
      if (!order || same_order(layout, in_order(layout, *order))) {
        need(value);
        continue;
      }
      const auto [found, is_new] =
          reordered_.emplace(std::pair(value, *order), graph_.values.size());
      if (is_new) {
        graph_.values.push_back({std::make_shared<Layout>(in_order(layout, *order))});
        add_input(found->second, value);
      }
      value = found->second;
    }
    graph_.ops.push_back(std::move(op));
  }

  /// Views stay in the function, so that several views of one weight share its memory.
  void need(size_t value) {
    if (!is_lasting_[value] || graph_.values[value].constant.defined() ||
        !needed_.insert(value).second)
      return;
    const auto view = views_.find(value);
    if (view == views_.end()) return add_input(value, value);
    need(preparation.ops[view->second].inputs[0].value);
    kept_views_.push_back(preparation.ops[view->second]);
  }

  void add_input(size_t value, size_t source) {
    graph_.inputs.emplace_back(value);
    preparation.results.push_back({Graph::Use{source, false}});
    layouts.push_back(layout_of_value(value));
  }

  Graph& graph_;
  bool is_for_source_;
  std::vector<bool> is_lasting_;    // by value
  std::map<size_t, size_t> views_;  // the ops of the preparation, by their outputs
  std::vector<Graph::Op> kept_views_;
  std::set<size_t> needed_;
  std::map<std::pair<size_t, AxisOrder>, size_t> reordered_;
};

}  // namespace

Preparation::Preparation(Standalone& function, bool is_for_source) {
  precompute_constants(function.graph);
  drop_kept_gates(function.graph);
  Splitter splitter(function.graph, function.arguments.size() + function.states.size(),
                    is_for_source);
  graph_ = std::move(splitter.preparation);
  layouts_ = std::move(splitter.layouts);
}

Tensors Preparation::run(const Tensors& weights) const {
  const Unobserved unobserved;
  Tensors results = interpret(graph_, weights, graph_.results);
  for (size_t k = 0; k < results.size(); ++k) {
    Tensor copy = allocate_like(layouts_[k], layouts_[k].dtype, cpu.index);
    copy_elements(layout_of(copy), layout_of(results[k]));
    results[k] = std::move(copy);
  }
  return results;
}

Layout in_order(const Layout& x, AxisOrder order) {
  if (order.empty()) {
    order.resize(x.rank);
    std::iota(order.begin(), order.end(), 0);
  }
  Layout layout = x;
  for (int64_t k = x.rank - 1, stride = 1; k >= 0; --k)
    layout.strides[order[k]] = std::exchange(stride, stride * x.sizes[order[k]]);
  classify(layout);
  return layout;
}

Tensor copy_with_gaps(const Tensor& x) {
  Layout layout = layout_of(x);
  if (layout.numel == 0) return allocate_like(layout, layout.dtype, cpu.index);
  const auto [first, last] = extent_of(layout);
  const int64_t bytes = last + 1 - first;
  const Tensor room = allocate("compile", {bytes / static_cast<int64_t>(size_of(layout.dtype))},
                               layout.dtype, cpu.index);
  std::fill_n(layout_of(room).as<char>(), bytes, 0);
  layout.data = layout_of(room).as<char>() - first;
  Layout to = layout, from = layout_of(x);
  for (int axis = 0; axis < layout.rank; ++axis) {
    if (layout.strides[axis] == 0) to.sizes[axis] = from.sizes[axis] = 1;
  }
  classify(to);
  classify(from);
  copy_elements(to, from);
  return share_elements(room, layout);
}

}  // namespace reel::detail::compiler
