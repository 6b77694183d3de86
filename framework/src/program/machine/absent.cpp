// Takes the place of this folder's other files in a build without asmjit, or for another CPU.
#include "program/routine.h"

namespace reel::detail {

std::unique_ptr<ChainKernel> as_machine_code(const Routine& /*routine*/) { return nullptr; }

}  // namespace reel::detail
