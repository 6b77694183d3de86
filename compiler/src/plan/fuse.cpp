// Joins steps into chains and blocks, each of which becomes one kernel.
//
// `sum(square(a - b))` becomes one chain that stores nothing but the sum. A chain goes through the
// dense memory of its results, so a reshape does not break it. Steps on a few numbers form blocks.
#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "core/array.h"
#include "kernels/reducers.h"
#include "plan/plan.h"

namespace reel::detail::compiler {
namespace {

using Kind = Buffer::Kind;

/// From so many elements on, a series or a call of libm is faster on a whole pack.
constexpr int64_t least_packed_series = 5;

bool is_small(const BufferView& x) {
  constexpr int64_t most_on_an_axis = 8, most_elements = 36;
  return x.device < 0 && x.numel > 0 && x.numel <= most_elements &&
         std::all_of(x.sizes, x.sizes + x.rank,
                     [](int64_t size) { return size <= most_on_an_axis; });
}

/// Whether a step has so few elements that it is best computed number by number, in a block.
bool is_small(const PlanStep& step) {
  constexpr Prim spelled_out[] = {Prim::convert, Prim::reduce, Prim::matmul, Prim::cat,
                                  Prim::overwrite};
  if (is_elementwise(step.prim)) {
    if (about(step.prim).cost != Cost::simple && step.count() >= least_packed_series) return false;
  } else if (std::ranges::count(spelled_out, step.prim) == 0) {
    return false;
  }
  return is_small(step.outputs[0]) &&
         std::ranges::all_of(step.inputs, [](const BufferView& x) { return is_small(x); });
}

/// A copy into another order is left to its own kernel, which moves squares.
bool is_mappable(const PlanStep& step) {
  if (step.kind != PlanStep::Kind::copy) return is_elementwise(step.prim);
  const Loops<1> access = access_of(step, step.inputs[0]);
  return step.inputs[0].dtype != step.outputs[0].dtype || step.device() >= 0 ||
         (access.depth == 1 && (access.inner_stride(0) == 0 || access.inner_stride(0) == 1));
}

/// A reduction as a fold inside a chain, and a plain reduction of the pieces that the fold leaves.
class SplitReduction {
 public:
  explicit SplitReduction(const PlanStep& step) : step_(step) {
    const Layout& x = step.inputs[0];
    const uint32_t reduced = step.attributes.as<ReduceAttrs>().axes;
    int64_t output_strides[max_rank];
    for (int64_t axis = x.rank - 1, stride = 1; axis >= 0; --axis) {
      output_strides[axis] =
          reduced >> axis & 1 ? 0 : std::exchange(stride, stride * x.sizes[axis]);
    }
    const auto order = axes_by_stride(x);
    for (int i = 0; i < x.rank; ++i) axes_.nest(x.sizes[order[i]], {output_strides[order[i]]});
    const int last = axes_.depth - 1;
    if (last < 0) return;
    rows_axis_ = axes_.strides[0][last] == 0 ? last : last - 1;
    if (rows_axis_ < 0 || axes_.strides[0][rows_axis_] != 0) return;
    const int64_t rows = axes_.sizes[rows_axis_],
                  columns = rows_axis_ == last ? 1 : axes_.sizes[last];
    // A CPU's piece is worth a task. On a GPU each element of a piece is one thread's.
    const int64_t each = x.device < 0 ? std::max<int64_t>((1 << 16) / columns, 64)
                                      : std::clamp<int64_t>(x.numel >> 16, 4, 64);
    folding = {rows, columns, ceil_div(rows, each)};
    axes_.sizes[rows_axis_] = folding.pieces;
  }

  /// The step that folds. Adds the step that joins its pieces to `joins`, if one is needed.
  PlanStep fold(Plan& plan, std::vector<PlanStep>& joins) const {
    PlanStep fold = step_, join = step_;
    fold.inputs.resize(1);
    ReduceAttrs attrs = step_.attributes.as<ReduceAttrs>();
    // The kept axes go in the order of the output, and the reduced ones after them.
    std::vector<int> order(static_cast<size_t>(axes_.depth));
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {},
                      [&](int axis) { return std::pair(-axes_.strides[0][axis], axis); });
    Layout pieces = step_.outputs[0];
    pieces.rank = static_cast<uint8_t>(axes_.depth);
    attrs.axes = 0;
    for (int k = 0; k < axes_.depth; ++k) {
      pieces.sizes[k] = axes_.sizes[order[k]];
      pieces.strides[k] = std::accumulate(axes_.sizes + order[k] + 1, axes_.sizes + axes_.depth,
                                          int64_t{1}, std::multiplies());
      attrs.axes |= uint32_t{axes_.strides[0][order[k]] == 0} << k;
    }
    classify(pieces);
    if (step_.inputs.size() == 1 && pieces.contiguous && pieces.numel == step_.outputs[0].numel) {
      return fold;
    }
    if (pieces.dtype == f32 && facts_of(attrs.reducer).totals_in_f64 &&
        pieces.numel > step_.outputs[0].numel)
      pieces.dtype = f64;  // a piece may overflow f32, or cancel another
    join.inputs[0] = fold.outputs[0] = plan.add(Kind::temporary, pieces);
    attrs.scale = 1;
    join.attributes = Attributes(attrs);
    join.joins_pieces = true;
    joins.push_back(std::move(join));
    return fold;
  }

  Folding folding;  // with no rows if the reduction does not suit a chain

 private:
  const PlanStep& step_;
  Loops<1> axes_;  // in the order of memory, with their strides in the output
  int rows_axis_ = -1;
};

/// A chain is open until a step outside reads from it. Open chains do not depend on each other, so
/// any two can merge, and each can run where its last member stood.
class Fuser {
 public:
  explicit Fuser(Plan& plan) : plan_(plan), chain_of_(plan.buffers.size(), -1) {
    for (PlanStep& step : std::exchange(plan.steps, {})) {
      if (is_small(step)) {
        add_small(std::move(step));
        continue;
      }
      if (step.prim == Prim::reduce && plan.folds_in_chains && add_reduction(step)) continue;
      if (is_mappable(step)) {
        add_map(std::move(step));
        continue;
      }
      for (const BufferView& input : step.inputs) close(input);
      groups_.push_back({std::move(step), {}, turns_++, false});
    }
    std::ranges::sort(groups_, {}, &Group::turn);
    for (Group& group : groups_) {
      if (group.step.is_fused() && group.step.chain.empty()) continue;
      plan.steps.push_back(std::move(group.step));
      std::ranges::move(group.joins, std::back_inserter(plan.steps));
    }
  }

 private:
  struct Group {
    PlanStep step;
    std::vector<PlanStep> joins;
    int turn;
    bool is_open;
  };

  void close(const BufferView& input) {
    if (chain_of_[input.buffer] >= 0) groups_[chain_of_[input.buffer]].is_open = false;
  }

  /// The open chain that `step` could join by reading `input`, or -1. Closes one that it cannot.
  int joinable(const PlanStep& step, const BufferView& input) {
    const int index = chain_of_[input.buffer];
    if (index < 0 || !groups_[index].is_open) return -1;
    const PlanStep& chain = groups_[index].step;
    if (!chain.is_block() && chain.count() == step.count() && chain.segment == step.segment &&
        chain.chain.size() < most_members && chain.device() == step.device() &&
        plan_.reads_in_order(step, input) && !is_folded_.contains(input.buffer)) {
      return index;
    }
    close(input);
    return -1;
  }

  void add_map(PlanStep step) {
    for (const BufferView& input : step.inputs) joinable(step, input);
    int chosen = -1;
    for (const BufferView& input : step.inputs) {
      const int index = joinable(step, input);
      if (index >= 0 && index != chosen) chosen = chosen < 0 ? index : merge(chosen, index);
    }
    if (chosen < 0) chosen = open_chain(step.segment);
    append(chosen, std::move(step));
  }

  /// All small steps go into one block, for as long as that stays open.
  void add_small(PlanStep step) {
    constexpr size_t most_in_a_block = 2048;
    const bool goes_on = block_ >= 0 && groups_[block_].is_open &&
                         groups_[block_].step.segment == step.segment &&
                         groups_[block_].step.chain.size() < most_in_a_block;
    if (!goes_on) {
      block_ = open_chain(step.segment);
      groups_[block_].step.kind = PlanStep::Kind::block;
    }
    for (const BufferView& input : step.inputs) {
      if (chain_of_[input.buffer] != block_) close(input);
    }
    append(block_, std::move(step));
  }

  int open_chain(size_t segment) {
    groups_.push_back({{.kind = PlanStep::Kind::chain, .segment = segment}, {}, 0, true});
    return static_cast<int>(groups_.size()) - 1;
  }

  bool add_reduction(const PlanStep& step) {
    if (step.inputs.size() > 1) close(step.inputs[1]);
    const BufferView& x = step.inputs[0];
    const SplitReduction split(step);
    // Machine code cannot fold columns, and gains more on a short chain than that would.
    if (x.device < 0 && split.folding.columns >= 8 && x.numel <= 4096) return false;
    int index = joinable(step, x);
    // Alone, a short one gains from machine code. A long one is faster in the library's kernel.
    const bool is_short = split.folding.rows == x.numel && x.numel <= 1024 &&
                          is_floating(x.dtype) && step.inputs.size() == 1;
    if (index < 0 && x.device < 0 && x.dense && is_short && split.folding.rows > 0)
      index = open_chain(step.segment);
    if (index < 0 || split.folding.rows == 0) return false;
    Group& group = groups_[index];
    if (group.step.folding.rows != 0 && group.step.folding != split.folding) return false;
    group.step.folding = split.folding;
    PlanStep fold = split.fold(plan_, group.joins);
    chain_of_.resize(plan_.buffers.size(), -1);
    chain_of_[step.outputs[0].buffer] = index;
    is_folded_.insert(step.outputs[0].buffer);
    append(index, std::move(fold));
    return true;
  }

  /// The chain that holds both, or else `a` with `b` closed.
  int merge(int a, int b) {
    const PlanStep &first = groups_[a].step, &second = groups_[b].step;
    if ((first.folding.rows != 0 && second.folding.rows != 0 && first.folding != second.folding) ||
        first.chain.size() + second.chain.size() >= most_members) {
      groups_[b].is_open = false;
      return a;
    }
    if (first.chain.size() < second.chain.size()) std::swap(a, b);
    if (groups_[b].step.folding.rows != 0) groups_[a].step.folding = groups_[b].step.folding;
    for (PlanStep& member : std::exchange(groups_[b].step.chain, {})) append(a, std::move(member));
    for (PlanStep& join : std::exchange(groups_[b].joins, {})) {
      chain_of_[join.outputs[0].buffer] = a;
      groups_[a].joins.push_back(std::move(join));
    }
    return a;
  }

  void append(int index, PlanStep member) {
    chain_of_[member.outputs[0].buffer] = index;
    groups_[index].step.chain.push_back(std::move(member));
    groups_[index].turn = turns_++;
  }

  Plan& plan_;
  std::vector<Group> groups_;
  std::vector<int> chain_of_;  // by buffer
  std::unordered_set<int> is_folded_;
  int turns_ = 0;
  int block_ = -1;  // the latest
};

}  // namespace

void fuse_chains(Plan& plan) {
  const Fuser fuser(plan);
  const std::vector<int> writers = writers_of(plan);
  std::vector<bool> leaves(plan.buffers.size());
  each_outward_view(plan, [&](const BufferView& view) { leaves[view.buffer] = true; });
  for (int at = 0; at < std::ssize(plan.steps); ++at) {
    each_input(plan.steps[at], [&](const BufferView& input) {
      if (writers[input.buffer] != at) leaves[input.buffer] = true;
    });
  }
  for (const PlanStep& step : plan.steps) {
    for (const PlanStep& member : step.chain) {
      Kind& kind = plan.buffers[member.outputs[0].buffer].kind;
      if (kind == Kind::temporary && !leaves[member.outputs[0].buffer]) kind = Kind::unstored;
    }
  }
}

}  // namespace reel::detail::compiler
