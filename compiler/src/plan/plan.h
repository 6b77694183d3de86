// The form that the passes work on: kernels over buffers. Views have become strides and offsets.
//
// The graph of `sum(exp(transpose(x)))` has three ops. Its plan starts with two steps, the first of
// which reads the buffer of x with swapped strides. The passes then join both into one chain.
#pragma once

#include <reel/internal/program.h>

#include <vector>

#include "kernels/launch.h"
#include "kernels/loops.h"

namespace reel::detail::compiler {

inline int64_t bytes_of(const Layout& x) {
  return x.numel * static_cast<int64_t>(size_of(x.dtype));
}

/// The first and the last byte of a layout that has elements, from its element at index 0, 0, ...
std::pair<int64_t, int64_t> extent_of(const Layout& layout);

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
  Layout layout;    // dense, unless it is an input or a constant
  Tensor constant;  // of a constant
  /// Of an input, this is its position. Of a result, it is the input that it may overwrite.
  std::optional<int> input = {};
  int64_t offset = 0;  // of a temporary, in its device's workspace; of a part, in its host
  std::optional<int> host = {};  // of a part
  size_t segment = 0;            // of an input, the one that reads this copy of it
  bool is_kept = false;          // a temporary that keeps its contents from one call to the next

  [[nodiscard]] int64_t bytes() const { return bytes_of(layout); }
};

/// An operand. Its `data` is not set.
struct BufferView : Layout {
  int buffer = 0;
  int64_t offset = 0;  // in bytes
};

/// Of a chain, so that its tiles fit the cache, or its addresses a GPU kernel's arguments.
inline constexpr size_t most_members = 40;

/// A chain's elements, in the order of memory, are slabs of `rows` by `columns`. Its reductions
/// fold the rows of each slab into `pieces` partial rows.
struct Folding {
  int64_t rows = 0, columns = 0, pieces = 0;
  bool operator==(const Folding&) const = default;
};

struct Bands;

struct PlanStep {
  enum class Kind : uint8_t {
    kernel,                 // that of its primitive
    copy,                   // which may also convert
    chain,                  // elementwise steps and reductions that run as one loop
    block,                  // small steps of any shapes on the CPU, which run as straight-line code
    product_with_epilogue,  // a product, whose tiles go through a chain
    scan,
    call,   // of a callee that is no loop
    bands,  // steps that take a few samples at a time
  };
  static constexpr Kind kind_of(Prim prim) {
    return prim == Prim::convert ? Kind::copy : Kind::kernel;
  }

  Kind kind = Kind::kernel;
  Prim prim = {};
  StoredAttributes attributes = {};
  std::vector<BufferView> inputs = {}, outputs = {};  // a chain or a block has none of its own
  std::vector<PlanStep> chain = {};                   // the members
  Folding folding = {};
  size_t segment = 0;
  bool joins_pieces = false;   // it finishes a reduction of the chain before it
  bool packs_weights = false;  // its second input, which may then have any strides
  bool hides_product = false;  // nothing but its epilogue reads that
  bool rounds_to_bf16 = false;
  bool is_update = false;    // part of an optimizer's, which must stay after all that may fail
  bool is_captured = false;  // a scan whose iterations are all part of a GPU's graph
  /// On a GPU, it runs in one kernel with the step before it: after that if both have the same
  /// track, and else beside it.
  bool shares_launch = false;
  int track = -1;
  /// A scan's outputs are followed by a spare one for each carry. It lacks the rows that nobody
  /// reads.
  std::shared_ptr<const Callee> callee = {};
  std::vector<Graph::Result> body_results = {};  // of the outputs that it has
  std::shared_ptr<const Bands> bands = {};

  /// Whether it runs a program or a callee, on any number of operands.
  [[nodiscard]] bool has_body() const { return prim == Prim::nested; }
  [[nodiscard]] const Scan& scan() const { return *callee->as_scan(); }
  [[nodiscard]] bool is_block() const { return kind == Kind::block; }
  /// Whether it consists of its members alone.
  [[nodiscard]] bool is_fused() const { return kind == Kind::chain || is_block(); }
  [[nodiscard]] int device() const { return is_fused() ? chain[0].device() : outputs[0].device; }
  /// How many elements it computes, if it is elementwise, a reduction or a chain.
  [[nodiscard]] int64_t count() const {
    if (is_block()) return 1;
    return is_fused() ? chain[0].count() : (prim == Prim::reduce ? inputs : outputs)[0].numel;
  }
};

/// Calls `f` with each input, or each output, of a step and of its chain.
template <class S>
void each_input(S& step, const auto& f) {
  for (auto& view : step.inputs) f(view);
  for (auto& member : step.chain) each_input(member, f);
}
template <class S>
void each_output(S& step, const auto& f) {
  for (auto& view : step.outputs) f(view);
  for (auto& member : step.chain) each_output(member, f);
}

struct Plan {
  struct Result {
    std::optional<BufferView> view;  // none for an undefined tensor
    size_t segment;
    std::optional<int> replaces;  // the position of an input
  };

  /// One of the graph, or a part of one: on a GPU, a callee that the host drives runs apart.
  struct Segment {
    size_t origin = 0;  // in the graph
    size_t parent = 0;
    size_t subtree_end = 0;                    // it leads to all segments between itself and this
    bool repeats = false;                      // it may run again without its parent
    std::optional<BufferView> condition = {};  // none if it goes on to `next[0]` or ends
    std::array<std::optional<size_t>, 2> next = {};
  };

  std::vector<Buffer> buffers;
  std::vector<PlanStep> steps;
  std::vector<Result> results;
  std::vector<Segment> segments;
  int gpu = cpu.index;                    // the one that it uses, if any
  int64_t workspace_bytes[2] = {};        // on the CPU and on that GPU
  bool has_offsets = false;               // its temporaries have been placed in those
  size_t first_lasting_input = SIZE_MAX;  // as in the graph
  bool rounds_to_bf16 = false;            // likewise
  bool is_standalone = false;             // it has all its memory, so only values can make it fail
  bool folds_in_chains = true;            // or else each reduction stays a step of its own

  /// All of a new buffer.
  BufferView add(Buffer::Kind kind, const Layout& layout, Tensor constant = {});
  [[nodiscard]] BufferView whole(int buffer) const { return {buffers[buffer].layout, buffer}; }
  /// The same elements, in a buffer that is no part.
  [[nodiscard]] BufferView outermost(BufferView view) const;
  /// Whether `view` shows each element of its dense buffer once.
  [[nodiscard]] bool covers(const BufferView& view) const;
  /// Whether a member of a chain reads `input` element by element, as its buffer lies in memory.
  [[nodiscard]] bool reads_in_order(const PlanStep& member, const BufferView& input) const;
};

/// The inputs and results of the body are a band of each input and output of its step, in their
/// order. The last results are terms, which the step adds up over all bands.
struct Bands {
  Plan body;
  int64_t count;
  std::vector<int64_t> strides;  // in bytes, of the inputs and of the outputs that are no totals
};

/// Whether it runs before its segment's GPU steps, and outside of their graph.
inline bool is_for_the_host(const PlanStep& step) {
  return step.device() < 0 || step.prim == Prim::transfer || (step.callee && !step.is_captured);
}

/// The threads of a GPU's step that is generated from source.
struct Teams {
  int64_t count;
  int size;
};
/// Nothing for a step that has a kernel of its own.
std::optional<Teams> teams_of(const PlanStep& step);
/// How many neighbouring elements a thread of a GPU's chain takes.
int bundle_width(const PlanStep& chain);

/// How a member of a chain reads one of its inputs, as the chain goes through its elements.
inline Loops<1> access_of(const PlanStep& member, const BufferView& input) {
  return loops_in_order_of(member.prim == Prim::reduce ? input : member.outputs[0], input);
}

/// Calls `f` with the view of each defined result and of each condition.
template <class P>
void each_outward_view(P& plan, const auto& f) {
  for (auto& result : plan.results) {
    if (result.view) f(*result.view);
  }
  for (auto& segment : plan.segments) {
    if (segment.condition) f(*segment.condition);
  }
}

/// What a `cat` or an `overwrite` comes to, as pairs of a target and a source.
std::vector<std::pair<BufferView, BufferView>> copies_of(const PlanStep& step);
void sort_by_segment(std::vector<PlanStep>& steps);

/// All of a new row-major temporary, with the dtype and the device of `model`.
BufferView dense_like(Plan& plan, const Layout& model, const Shape& shape);
BufferView with_last_axes_swapped(BufferView x);
/// Whether both are the same elements of one buffer, in the same shape.
bool same_view(const BufferView& a, const BufferView& b);
/// By buffer: how many inputs of steps, results and conditions show it.
std::vector<int> use_counts(const Plan& plan);
/// By buffer: the step that writes it, or -1.
std::vector<int> writers_of(const Plan& plan);
PlanStep copy_step(const BufferView& to, const BufferView& from, size_t segment);
/// With its operands, which have no addresses.
Launch launch_of(const PlanStep& step);
/// Such as "sub+square+sum".
std::string name_of(const PlanStep& step);

/// A line for each buffer, step and result.
std::string to_text(const Plan& plan);
/// The first invariant that does not hold, if any: buffers are written before they are read, views
/// lie within their buffers, and temporaries that are in use do not overlap.
std::optional<std::string> flaw_of(const Plan& plan);

/// Runs the passes in turn.
Plan after_passes(Plan plan, std::initializer_list<void (*)(Plan&)> passes);
/// The plan of a graph, after the passes up to `choose_rounded_products`.
Plan simplified(Graph graph);
/// The plan of the body of a scan in that plan, with its results settled.
Plan body_of(const Plan& plan, const PlanStep& scan);

// The passes, in the order in which they run.

/// Runs the small ops that depend on constants alone, and makes constants of their results.
void precompute_constants(Graph& graph);
Plan lower(Graph graph);
/// Numbers the segments depth first, with the smaller subtree first. `lower` does this itself.
void order_segments(Plan& plan);
/// Removes `x * 1`, and turns `strong_mul` by a constant into `mul`.
void simplify_products(Plan& plan);
/// Merges steps that apply the same primitive to the same inputs.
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
/// Marks the products that gain from bf16, if the plan allows that.
void choose_rounded_products(Plan& plan);
/// Makes steps that treat each sample of a large batch on its own into a loop over bands of
/// samples. Its body goes through the passes that follow.
void cut_into_bands(Plan& plan);
/// Makes the bias of a GPU's convolution a step of its own, which can join the chain that follows.
void split_off_biases(Plan& plan);
/// Replaces a GPU's updates, and the CPU's of up to so many elements, by elementwise steps.
void spell_out_updates(Plan& plan, int64_t most_elements);
/// Gives each result a buffer that its own segment writes.
void settle_results(Plan& plan);
/// The same for the body of a scan, or a standalone function, where each is all of a row-major
/// buffer of its own.
void settle_rows(Plan& plan);
// `lay_out_small_products`, in codegen/routine.h, comes here.
/// Joins elementwise steps to each other and to the reductions that follow them, and small steps
/// into blocks.
void fuse_chains(Plan& plan);
// `attach_epilogues`, in codegen/routine.h, comes here.
/// Puts the host's steps first, and sends the numbers that a GPU needs from them in one upload.
void stage_host_values(Plan& plan);
/// Gives each segment buffers of its own for the inputs.
void separate_inputs(Plan& plan);
/// Has the pieces of a `cat` or an `overwrite` computed where they belong, which spares their
/// copies.
void nest_buffers(Plan& plan);
/// Has the `put`s that lead to a result all write into that, where nobody reads an earlier state.
void join_puts(Plan& plan);
/// Orders a GPU's generated steps so that several share a launch.
void join_launches(Plan& plan);
/// Lets buffers share memory where their lifetimes allow, and results take over their inputs.
void plan_memory(Plan& plan);
/// Replaces each `cat` and `overwrite` by those of its copies that are still needed.
void expand_copies(Plan& plan);

}  // namespace reel::detail::compiler
