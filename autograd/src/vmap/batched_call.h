// vmap on flat lists, for the library's own use.
#pragma once

#include <reel/scan.h>

#include <optional>

namespace reel::detail {

/// Calls `f`, written for one sample, on arguments whose first axis is a batch. Some argument is
/// defined, and all those have one batch size. It takes `chunk` samples at a time, or with none
/// given as many as keep each intermediate value to a few megabytes.
Tensors call_batched(const ListFunction& f, const Tensors& arguments, std::optional<int64_t> chunk);

}  // namespace reel::detail
