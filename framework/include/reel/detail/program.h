// A graph made fast: fused kernels over planned memory. program/plan.h lists the passes.
#pragma once

#include <reel/detail/graph.h>

#include <memory>

namespace reel::detail {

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

/// Sets the segment's `results`, which are undefined, from inputs that have the traced layouts.
/// With `in_place`, a result may be written over the input that it replaces, and then stays
/// undefined; nothing is written over unless the segment succeeds. The inputs and results of a
/// segment must outlive those that follow it.
void run_segment(Frame& frame, size_t segment, const Tensor* const* inputs, Tensor* results,
                 bool in_place);

}  // namespace reel::detail
