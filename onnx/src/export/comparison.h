// Holds a finished graph against its function. Traces at a few sizes cannot show all that it does.
#pragma once

#include "export/probes.h"
#include "format/messages.h"

namespace reel::detail::onnx {

/// Runs both on the examples, and with each dynamic size at 1, at 2 and large. It refuses if they
/// differ, and opens the declared sizes of outputs that turn out to change.
void compare(ModelProto& model, const ListFunction& f, const Tensors& examples,
             const Probes& probes);

}  // namespace reel::detail::onnx
