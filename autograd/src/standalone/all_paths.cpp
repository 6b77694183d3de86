#include "standalone/all_paths.h"

#include <reel/ops.h>

#include <algorithm>

#include "standalone/path_tracer.h"

namespace reel::detail {
namespace {

constexpr size_t most_paths = 1024, most_ops_of_all_paths = 1'000'000;

bool have_same_form(const Layout& a, const Layout& b) {
  return a.dtype == b.dtype && same_sizes(a, b);
}

/// Goes through the paths depth first. `settle` and `explore_once` return false where all must
/// start again, with another first value for a cell.
class PathExplorer {
 public:
  PathExplorer(const char* op, const ListFunction& f, const Tensors& examples) : op_(op), f_(f) {
    for (const Tensor& example : examples) {
      require_on_cpu(layout_of(op, example));
      arguments_.push_back(contiguous(example.detach()));
    }
  }

  AllPaths explore() {
    // The first run is on the examples' own values. It reports their errors, and builds whatever
    // the function keeps for later calls.
    const ForcedPath first = trace({});
    if (first.obstacle && !first.obstacle->may_pass()) refuse(*first.obstacle);
    if (first.error) std::rethrow_exception(first.error);
    settle(first);
    while (!explore_once()) {
    }
    return finish();
  }

 private:
  void require_on_cpu(const Layout& x) const {
    if (x.device >= 0) fail(op_, "needs all tensors on the CPU, got one on ", Device{x.device});
  }

  [[noreturn]] void refuse(const Obstacle& obstacle) const {
    fail(op_, "cannot record the function, because ", obstacle.text());
  }

  [[nodiscard]] ForcedPath trace(std::optional<std::vector<bool>> outcomes) const {
    return trace_path({f_, arguments_, cells_, std::move(outcomes)});
  }

  /// Makes each cell row-major, and gives zeros to a gradient that a later call would add to.
  bool settle(const ForcedPath& path) {
    bool is_settled = true;
    const size_t first_write = path.graph.results.size() - path.written.size();
    for (const auto& [cell, value] : path.cells) {
      const auto write = std::ranges::find(path.written, cell.id(), &Cell::id);
      if (value.defined() && !value.is_contiguous()) {
        cell.write(contiguous(value));
      } else if (!value.defined() && write != path.written.end()) {
        if (cell.role() != Cell::Role::gradient)
          refuse(unsupported("gives some state its first value; call it once before"));
        const Graph::Result& result =
            path.graph.results[first_write + (write - path.written.begin())];
        const Layout& next = *path.graph.values[result.use->value].layout;
        cell.write(zeros(shape_of(next), next.dtype));
      } else {
        continue;
      }
      is_settled = false;
    }
    return is_settled;
  }

  bool explore_once() {
    cells_.clear();
    written_.clear();
    outputs_.reset();
    std::vector<bool> outcomes;
    for (size_t count = 0;; ++count) {
      if (count == most_paths || (count > 0 && tree_.ops.size() > most_ops_of_all_paths)) {
        fail(op_,
             "the function has too many paths; write where or while_loop in place of some "
             "of its if and while");
      }
      ForcedPath path = trace(outcomes);
      if (path.obstacle) refuse(*path.obstacle);
      if (!settle(path)) return false;
      outcomes = path.outcomes;
      add_path(std::move(path), count == 0);
      while (!outcomes.empty() && outcomes.back()) outcomes.pop_back();
      if (outcomes.empty()) return true;
      outcomes.back() = true;
    }
  }

  void add_path(ForcedPath path, bool is_first) {
    for (const Graph::Value& value : path.graph.values) require_on_cpu(*value.layout);
    cells_ = std::move(path.cells);
    if (!path.graph.results.empty()) note_results(path);
    const bool repeats = is_first ? are_same(path.graph, trace(path.outcomes).graph)
                                  : graft(tree_, path.graph) == Graft::grown;
    if (!repeats) refuse(unsupported("computes something else on each call"));
    if (is_first) tree_ = std::move(path.graph);
  }

  void note_results(const ForcedPath& path) {
    std::vector<Layout> outputs;
    outputs.reserve(path.graph.results.size());
    for (size_t k = 0; k < path.graph.results.size() - path.written.size(); ++k)
      outputs.push_back(*path.graph.values[path.graph.results[k].use->value].layout);
    if (outputs_ && !std::ranges::equal(*outputs_, outputs, have_same_form))
      refuse(unsupported("returns other shapes or dtypes on another path"));
    written_.resize(written_.size() + outputs.size());
    for (const Cell& cell : path.written) written_.emplace_back(cell);
    outputs_ = std::move(outputs);
  }

  /// The cell of a result, among those that some path reads.
  [[nodiscard]] std::optional<size_t> place_of(const std::optional<Cell>& cell) const {
    for (size_t k = 0; cell && k < cells_.size(); ++k) {
      if (cells_[k].first.id() == cell->id() && cells_[k].second.defined()) return k;
    }
    return {};
  }

  /// A write that no path reads, such as that of a gradient, is left out.
  AllPaths finish() {
    AllPaths all;
    compiler::Standalone& function = all.function;
    const std::vector<std::optional<size_t>> inputs = tree_.inputs;
    const auto add_input = [&](size_t cell) {
      tree_.inputs.push_back(inputs[arguments_.size() + cell]);
    };
    tree_.inputs.resize(arguments_.size());
    std::vector<std::optional<size_t>> positions(cells_.size());  // of the states
    for (size_t k = 0; Graph::Result result : std::exchange(tree_.results, {})) {
      const std::optional<Cell>& cell = written_[k++];
      if (const std::optional<size_t> place = place_of(cell)) {
        const Tensor& first = cells_[*place].second;
        if (!have_same_form(layout_of(first), *tree_.values[result.use->value].layout))
          refuse(unsupported("changes the shape or the dtype of a Variable"));
        if (!positions[*place]) {
          positions[*place] = tree_.inputs.size();
          add_input(*place);
          function.states.push_back(first);
        }
        result.replaces = positions[*place];
      }
      if (!cell || result.replaces) tree_.results.push_back(result);
    }
    for (size_t k = 0; k < cells_.size(); ++k) {
      if (positions[k] || !cells_[k].second.defined()) continue;
      add_input(k);
      function.weights.push_back(cells_[k].second);
      all.weights.push_back(cells_[k].first);
    }
    if (tree_.results.empty())
      fail(op_, "the function neither returns a tensor nor changes a Variable that it reads");
    for (const Tensor& argument : arguments_) function.arguments.push_back(layout_of(argument));
    function.outputs = std::move(*outputs_);
    function.graph = std::move(tree_);
    return all;
  }

  const char* op_;
  const ListFunction& f_;
  Tensors arguments_;
  Graph tree_;
  std::vector<std::pair<Cell, Tensor>> cells_;  // the inputs after the arguments
  std::vector<std::optional<Cell>> written_;    // by result of the tree
  std::optional<std::vector<Layout>> outputs_;
};

}  // namespace

AllPaths record_all_paths(const char* op, const ListFunction& f, const Tensors& examples) {
  const Unobserved unobserved;
  const Transaction dropped;
  return PathExplorer(op, f, examples).explore();
}

}  // namespace reel::detail
