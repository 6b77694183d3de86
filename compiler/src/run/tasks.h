// Runs the steps of a program that have no code of their own, such as a softmax or a large product.
//
// A frame makes one task for each such step. The task holds the step's layouts, and the frame keeps
// the addresses in those up to date.
#pragma once

#include "run/program.h"

namespace reel::detail::compiler {

/// The addresses that it is given are those of the operands of the step's code.
using Task = host::PreparedKernel;

/// Copies the elements of a row-major layout between two addresses on its device.
void copy_row_major(const Layout& layout, void* to, const void* from);

/// `launch` has the layouts of the step's inputs and outputs.
std::unique_ptr<Task> task_for(const PlanStep& step, const Program::Code& code,
                               const Launch& launch, Frame& frame);

}  // namespace reel::detail::compiler
