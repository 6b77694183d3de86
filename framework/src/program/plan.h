// The form that the passes work on: kernels over buffers. Views have become strides and offsets.
#pragma once

#include <reel/detail/program.h>

#include <vector>

#include "kernels/launch.h"
#include "kernels/loops.h"

namespace reel::detail {

/// Memory that one step writes, or that is there from the start.
struct Buffer {
  enum class Kind : uint8_t {
    temporary,  // in the workspace
    part,       // of another buffer
    unstored,   // lives only inside a chain
    input,
    constant,
    result,
  };

  Kind kind;
  Layout layout;       // dense, unless it is an input or a constant
  Tensor constant;     // of a constant
  int input = -1;      // of an input, its position; of a result, the input that it may overwrite
  int64_t offset = 0;  // of a temporary, in its device's workspace; of a part, in its host
  int host = -1;       // of a part
  size_t segment = 0;  // of an input, the one that reads this copy of it

  [[nodiscard]] int64_t bytes() const {
    return layout.numel * static_cast<int64_t>(size_of(layout.dtype));
  }
};

/// An operand. Its `data` is not set.
struct Place : Layout {
  int buffer = -1;
  int64_t offset = 0;  // in bytes
};

/// From this size on, a CPU's chain takes an input to come from beyond its own caches.
inline constexpr int64_t least_streamed_bytes = int64_t{2} << 20;

/// Of a chain, so that its tiles fit the cache, or its addresses a GPU kernel's arguments.
inline constexpr size_t most_members = 40;

/// A chain's elements, in the order of memory, are slabs of `rows` by `columns`. Its reductions
/// fold the rows of each slab into `pieces` partial rows.
struct Folding {
  int64_t rows = 0, columns = 0, pieces = 0;
  bool operator==(const Folding&) const = default;
};

/// A kernel, a scan, a chain of elementwise steps and reductions that runs as one, or a product
/// followed by such a chain. A block is a chain of small steps of any shapes, on the CPU.
struct PlanStep {
  Prim prim = Prim::convert;
  StoredAttributes attributes;
  std::vector<Place> inputs, outputs;  // none for a chain alone
  std::vector<PlanStep> chain;
  Folding folding;
  size_t segment = 0;
  bool joins_pieces = false;  // it finishes a reduction of the chain before it
  bool is_block = false;
  bool packs_weights = false;  // its second input, which may then have any strides
  /// Its outputs are followed by a spare one for each carry. It lacks the rows that nobody reads.
  std::shared_ptr<const Scan> scan = {};
  std::vector<Graph::Result> body_results = {};  // of the outputs that it has

  [[nodiscard]] bool is_chain() const { return outputs.empty(); }
  [[nodiscard]] int device() const { return is_chain() ? chain[0].device() : outputs[0].device; }
  /// How many elements it computes, if it is elementwise, a reduction or a chain.
  [[nodiscard]] int64_t count() const {
    if (is_block) return 1;
    return is_chain() ? chain[0].count() : (prim == Prim::reduce ? inputs : outputs)[0].numel;
  }
};

/// Calls `f` with each input, or each output, of a step and of its chain.
template <class S>
void each_input(S& step, const auto& f) {
  for (auto& place : step.inputs) f(place);
  for (auto& member : step.chain) each_input(member, f);
}
template <class S>
void each_output(S& step, const auto& f) {
  for (auto& place : step.outputs) f(place);
  for (auto& member : step.chain) each_output(member, f);
}

struct Plan {
  struct Result {
    Place place;  // of no buffer, if it is undefined
    size_t segment;
    std::optional<int> replaces;  // the position of an input
  };

  /// One of the graph, or a part of one: on a GPU, each scan runs apart from the steps around it.
  struct Segment {
    size_t origin = 0;  // in the graph
    size_t parent = 0;
    size_t subtree_end = 0;  // it leads to all segments between itself and this
    bool repeats = false;    // it may run again without its parent
    Place condition = {};    // of no buffer, if it goes on to `next[0]` or ends
    std::array<std::optional<size_t>, 2> next = {};
  };

  std::vector<Buffer> buffers;
  std::vector<PlanStep> steps;
  std::vector<Result> results;
  std::vector<Segment> segments;
  int gpu = -1;                           // the one that it uses, if any
  int64_t workspace_bytes[2] = {};        // on the CPU and on that GPU
  size_t first_lasting_input = SIZE_MAX;  // as in the graph

  /// All of a new buffer.
  Place add(Buffer::Kind kind, const Layout& layout, Tensor constant = {});
  [[nodiscard]] Place whole(int buffer) const { return {buffers[buffer].layout, buffer}; }
  /// The same elements, in a buffer that is no part.
  [[nodiscard]] Place outermost(Place place) const;
  /// Whether `place` shows each element of its dense buffer once.
  [[nodiscard]] bool covers(const Place& place) const;
  /// Whether a member of a chain reads `input` element by element, as its buffer lies in memory.
  [[nodiscard]] bool reads_in_order(const PlanStep& member, const Place& input) const;
};

/// Whether it runs before its segment's GPU steps, and outside of their graph.
inline bool is_for_the_host(const PlanStep& step) {
  return step.device() < 0 || step.prim == Prim::transfer || step.scan;
}

/// How a member of a chain reads one of its inputs, as the chain goes through its elements.
inline Loops<1> access_of(const PlanStep& member, const Place& input) {
  return loops_in_order_of(member.prim == Prim::reduce ? input : member.outputs[0], input);
}

/// Calls `f` with each result and each condition that is of some buffer.
template <class P>
void each_outward_place(P& plan, const auto& f) {
  for (auto& result : plan.results) {
    if (result.place.buffer >= 0) f(result.place);
  }
  for (auto& segment : plan.segments) {
    if (segment.condition.buffer >= 0) f(segment.condition);
  }
}

/// What a `cat` or an `overwrite` comes to, as pairs of a target and a source.
std::vector<std::pair<Place, Place>> copies_of(const PlanStep& step);
void sort_by_segment(std::vector<PlanStep>& steps);

/// Whether both are the same elements of one buffer, in the same shape.
bool same_place(const Place& a, const Place& b);
/// By buffer: how many inputs of steps, results and conditions show it.
std::vector<int> use_counts(const Plan& plan);
/// With its operands, which have no addresses.
Launch launch_of(const PlanStep& step);
/// Such as "sub+square+sum".
std::string name_of(const PlanStep& step);

// The passes, in the order in which they run.

/// Computes once what depends on constants alone, as far as that is small.
void precompute_constants(Graph& graph);
Plan lower(const Graph& graph);
/// Numbers the segments depth first, with the smaller subtree first. `lower` does this itself.
void order_segments(Plan& plan);
/// Leaves out factors of 1, and the care for zeros where a factor is a constant.
void simplify_products(Plan& plan);
/// Computes once what is computed twice.
void merge_common_steps(Plan& plan);
/// Takes norms and sums over a batch of outer products from their factors.
void contract_outer_products(Plan& plan);
/// Drops the steps that no result needs and that cannot throw.
void drop_dead_steps(Plan& plan);
/// Makes `matmul(a, b) + c` one step.
void absorb_addends(Plan& plan);
/// Makes a sum of products with few terms each into one product.
void merge_thin_products(Plan& plan);
/// Marks the CPU's products whose weights are inputs that last, and spares them their copies.
void choose_packed_weights(Plan& plan);
/// Gives each result a buffer that its own segment writes.
void settle_results(Plan& plan);
/// The same for the body of a scan, where each is all of a row-major buffer of its own.
void settle_rows(Plan& plan);
/// Joins elementwise steps to each other and to the reductions that follow them, and small steps
/// into blocks.
void fuse_chains(Plan& plan);
/// Runs a chain inside the CPU product that feeds it.
void attach_epilogues(Plan& plan);
/// Puts the host's steps first, and sends the numbers that a GPU needs from them in one upload.
void stage_host_values(Plan& plan);
/// Gives each segment buffers of its own for the inputs.
void separate_inputs(Plan& plan);
/// Has the pieces of a `cat` or an `overwrite` computed where they belong, which spares their
/// copies.
void nest_buffers(Plan& plan);
/// Has the `put`s that lead to a result all write into that, where nobody reads an earlier state.
void join_puts(Plan& plan);
/// Lets buffers share memory where their lifetimes allow, and results take over their inputs.
void plan_memory(Plan& plan);
/// Spells out the steps that are made of copies.
void expand_copies(Plan& plan);

}  // namespace reel::detail
