// Only on Linux does reel load other libraries as it runs.
#include <reel/internal/system.h>

namespace reel::detail::system {

void* symbol_of_gpu_module(const char* /*name*/, std::string& why_none) {
  why_none = "reel has its CUDA back end on Linux alone";
  return nullptr;
}

void* symbol_of_lapack(const char* /*name*/) { return nullptr; }

}  // namespace reel::detail::system
