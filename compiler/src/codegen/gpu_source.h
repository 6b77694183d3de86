// On a GPU, chains, small products and small sums are generated kernels. Those of one program are
// compiled together.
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

  /// Writes the source of the steps that share a launch, and lists the operands that it takes.
  /// Equal launches share a kernel.
  Kernel add(const Plan& plan, std::span<const PlanStep> steps, std::vector<BufferView>& operands);
  /// Compiles all that have been added.
  void compile(int device);
  void launch(Kernel kernel, void* const* addresses) const;

 private:
  /// The name of the function with that body.
  std::string function_of(const std::string& body);

  std::map<std::string, int> bodies_, numbers_;  // of the functions and the kernels, by their text
  std::string source_;
  int device_ = -1;
  void* handle_ = nullptr;
};

}  // namespace reel::detail::compiler
