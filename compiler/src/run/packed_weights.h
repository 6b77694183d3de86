// The weights of a product in a program, packed once for as long as they stay the same.
#pragma once

#include <reel/tensor.h>

#include <memory>
#include <mutex>

#include "cpu/kernels.h"

namespace reel::detail::compiler {

/// It holds the tensor that it has packed. Shared elements are never written in place, so new
/// weights are always another array.
class PackedWeights {
 public:
  /// `source` is the tensor that the call's second input shows. Threads may share this.
  std::shared_ptr<const host::Panels> panels_for(const Launch& launch, const Tensor& source);

 private:
  struct Packed;

  std::mutex mutex_;
  std::shared_ptr<const Packed> latest_;
};

}  // namespace reel::detail::compiler
