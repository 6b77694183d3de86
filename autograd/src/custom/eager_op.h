// A custom op that runs at once, and keeps the functions of its derivatives on the tape.
#pragma once

#include <reel/custom_op.h>
#include <reel/internal/apply.h>

namespace reel::detail {

using ForwardFunction = std::function<Forward(const Tensors&)>;

/// What a forward function has given, when it ran out of the observers' sight.
struct HiddenRun {
  Forward result;           // whose outputs are defined, and off the tape
  bool uses_cells = false;  // such as a Variable or the generator
};
/// `originals` are the inputs as the caller has them, which the function may capture too.
HiddenRun run_hidden(const std::string& name, const ForwardFunction& forward, const Tensors& inputs,
                     const Tensors& originals);

/// Calls a user's pullback on contiguous gradients, and checks what it returns. Each of the inputs
/// gets a gradient.
Tensors checked_pullback(const std::string& name, const Forward& result,
                         const std::vector<Blank>& inputs, const Tensors& gradients);

std::vector<Blank> blanks_of(const Tensors& tensors);
Tensors all_contiguous(Tensors tensors);

}  // namespace reel::detail
