// The steps of an LSTM and of a GRU as compositions. They serve where the `recurrent` primitive
// does not: for a few steps, and for its own higher derivatives.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

REEL_INTERNAL_BEGIN

namespace reel::detail {

/// From both halves of the gates' sums and the state, to the next state, whose first part is h.
Tensors lstm_step(const Tensor& from_input, const Tensor& from_hidden, const Tensors& state);
Tensors gru_step(const Tensor& from_input, const Tensor& from_hidden, const Tensors& state);

}  // namespace reel::detail

REEL_INTERNAL_END
