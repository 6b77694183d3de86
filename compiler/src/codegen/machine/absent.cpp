// Takes the place of this folder's other files in a build without asmjit, or for another CPU.
#include "codegen/fused_kernel.h"

namespace reel::detail::compiler {

std::unique_ptr<FusedKernel> as_machine_code(const Routine& /*routine*/) { return nullptr; }
int machine_vector_bytes() { return 0; }

}  // namespace reel::detail::compiler
