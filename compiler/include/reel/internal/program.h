// A graph made fast: fused kernels over planned memory. plan/plan.h lists the passes.
//
//     const auto program = program_of(graph);
//     run_segment(*borrow_frame(*program), 0, inputs, results, false);
#pragma once

#include <reel/detail/visibility.h>
#include <reel/internal/graph.h>

#include <memory>

REEL_INTERNAL_BEGIN

namespace reel::detail::compiler {

/// It does not change, so threads may share it.
struct Program;
/// The memory of one call of a program, for all of its segments.
class Frame;

std::shared_ptr<const Program> program_of(Graph graph);
/// Its kernels and its memory.
std::string describe(const Program& program);

/// Gives a frame back to its program, which must outlive it.
struct ReturnFrame {
  void operator()(Frame* frame) const noexcept;
};
using BorrowedFrame = std::unique_ptr<Frame, ReturnFrame>;
BorrowedFrame borrow_frame(const Program& program);

/// Runs the first segments for as long as they end in guards, and gives the one that follows; or
/// nothing, at an outcome that the program has not seen. The inputs have the traced layouts.
std::optional<size_t> follow_guards(Frame& frame, const Tensor* const* inputs);

/// Runs one segment that ends in a guard, after those that lead to it, and returns the outcome. It
/// reads only the inputs that this segment uses.
bool run_to_guard(Frame& frame, size_t segment, const Tensor* const* inputs);

/// Runs a segment with no guard, after those that lead to it. It puts its own results in `results`,
/// which were undefined.
///
/// With `in_place`, a result may be written over the input that it replaces, and then stays
/// undefined; nothing is written over unless the run succeeds. The inputs and results of a run must
/// outlive the runs of later segments.
void run_segment(Frame& frame, size_t segment, const Tensor* const* inputs, Tensor* results,
                 bool in_place);

/// Runs a program of one segment, which has so many results.
Tensors run_program(const Program& program, const Tensors& inputs, size_t result_count);

}  // namespace reel::detail::compiler

REEL_INTERNAL_END
