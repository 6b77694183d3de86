// Finds out which axes of a function's inputs can change their size, and traces it at several.
#pragma once

#include <reel/detail/pure_trace.h>
#include <reel/onnx.h>

namespace reel::detail::onnx {

/// One trace if no axis is dynamic. Otherwise each dynamic size takes three values among them.
std::vector<PureTrace> traces_of(const ListFunction& f, const Tensors& examples,
                                 const std::vector<int>& dynamic_axes);

}  // namespace reel::detail::onnx
