// One attempt to run a function on a group of samples together.
#pragma once

#include "vmap/guards.h"

namespace reel::detail {

/// What has become of the samples of a group. Each of them is in one of the lists.
struct BatchOutcome {
  std::optional<Tensors> results;  // of the samples that are `done`, in their order
  Samples done, alone;
  std::vector<Samples> groups;  // that are yet to be tried
};

/// Traces `f` on the first sample, and runs that graph on all samples that take the same path. The
/// arguments and `chunk` are as for `call_batched`. It has no effects unless it has results.
BatchOutcome run_together(const ListFunction& f, const Tensors& arguments, int64_t size,
                          std::optional<int64_t> chunk);

[[noreturn]] void refuse_mapped_write();

}  // namespace reel::detail
