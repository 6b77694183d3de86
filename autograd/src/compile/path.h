// One way through a compiled function, and how its results join the tape.
//
// In `compile(f)(x).backward()`, the call is one entry on the tape. Its inputs are the path's
// sources: the entries of the arguments and of the Variables that `f` uses.
#pragma once

#include <reel/detail/flat_call.h>
#include <reel/internal/program.h>

#include <mutex>

#include "tape/compound_op.h"
#include "trace/obstacle.h"

namespace reel::detail::replay {

using compiler::BorrowedFrame;
using compiler::Frame;
using compiler::Program;

/// The tensors that a graph or a program takes, in its order.
using Inputs = PooledList<const Tensor*>;

/// A tape entry that the gradients of a call may go to.
struct Source {
  bool is_input;    // it is that of an input, or else one of the graph's entries
  size_t position;  // among the inputs or the entries
};

/// A program whose second segment gives some gradients from some cotangents.
struct GradientProgram {
  std::vector<bool> pattern;  // the results that have a cotangent, then the sources that need one
  std::shared_ptr<const Program> program;
  Tensor unit;  // a cotangent of 1, if just one result has a cotangent and that has one element
};

/// A program for products with the Jacobian or a Hessian.
struct ProductProgram {
  std::vector<int64_t> wanted;  // tells it from the others
  std::shared_ptr<const Program> program;
};

/// A path whose results are on the tape. Its derivatives are compiled when they are first needed.
struct TapedPath {
  /// The program that tells most of how the path runs, if a gradient has been taken.
  [[nodiscard]] std::shared_ptr<const Program> latest_gradient_program() const;

  /// Its entries are undefined, since each call has its own.
  std::shared_ptr<const Graph> graph;
  std::vector<Source> sources;
  std::vector<size_t> taped_results;
  int64_t small_op_count = 0;

  mutable std::mutex mutex;                                                 // of what follows
  mutable std::vector<std::shared_ptr<const GradientProgram>> both_passes;  // the latest used first
  mutable std::vector<ProductProgram> products;
};

std::shared_ptr<const TapedPath> taped_path(std::shared_ptr<const Graph> graph,
                                            std::vector<Source> sources,
                                            std::vector<size_t> taped_results);

/// The last segment of a path, in a frame that has run the segments before it.
struct LastSegment {
  Frame& frame;
  size_t number;
  const Inputs& inputs;
};

/// Computes the path's results, and puts the taped ones on the tape. `inputs` are in the order of
/// the path's own graph, and `links` have the tape entries of its sources.
void run_taped(const std::shared_ptr<const TapedPath>& path, LastSegment last, const Inputs& inputs,
               const Inputs& links, Tensor* results);

/// Puts the chosen results on the tape, as the outputs of an op on `links`.
void tape_results(SharedOp op, const Inputs& links, const std::vector<size_t>& chosen,
                  Tensor* results);

/// A call's arguments and taping mode, for `explain`.
std::string signature_of(const FlatCall& call);
/// Throws for a strict function that cannot be replayed.
[[noreturn]] void refuse_to_run_eagerly(std::string_view reason);
/// What no program can hold, of all that a graph can.
std::optional<Obstacle> obstacle_in(const Graph& graph);

/// A path has at most so many guards.
inline constexpr size_t most_guards = 4096;
/// The obstacle that a further condition would be, after those in the graph.
std::optional<Obstacle> obstacle_to_guard(size_t guard_count, bool takes_branches);

}  // namespace reel::detail::replay
