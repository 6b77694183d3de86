// On a GPU, each chain becomes a generated kernel. Those of one program are compiled together.
#pragma once

#include <map>
#include <string>

#include <reel/internal/transaction.h>
#include "codegen/routine.h"

namespace reel::detail::compiler {

/// The generated kernels of one program.
class GpuLibrary {
 public:
  struct Kernel {
    int number = -1;
    int64_t threads = 0;
  };

  GpuLibrary() = default;
  GpuLibrary(const GpuLibrary&) = delete;
  GpuLibrary& operator=(const GpuLibrary&) = delete;
  ~GpuLibrary();

  /// Writes the source of a chain. Equal chains share a kernel.
  Kernel add(const Routine& chain);
  /// Compiles all that have been added.
  void compile(int device);
  void launch(Kernel kernel, void* const* addresses) const;

 private:
  std::map<std::string, int> numbers_;  // by body
  std::string source_;
  int device_ = -1;
  void* handle_ = nullptr;
};

}  // namespace reel::detail::compiler
