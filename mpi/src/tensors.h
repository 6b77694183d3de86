// What the data-parallel closure needs of the exchanges of tensors.
#pragma once

#include <reel/tensor.h>

#include <functional>

namespace reel::detail {

/// The sum over all ranks of what `make` returns, on the CPU. If it throws on one, all throw.
Tensor sum_over_ranks(const char* op, const std::function<Tensor()>& make);

}  // namespace reel::detail
