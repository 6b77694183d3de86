// A table of a network's layers.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/nn/module.h>

#include <functional>
#include <string>

REEL_API_BEGIN

namespace reel::detail {
std::string summary_of(const nn::Module& module, std::string_view type,
                       const std::function<Tensors()>& call);
}

namespace reel::nn {

/// Calls the module on the inputs, and gives a table of the layers that have run, in order: each
/// one's name, type, output shape and number of parameters. The last line has those of the whole.
/// The call leaves no trace in running statistics or in the random generator.
///
/// An `onnx::Model` has a line for each node, and takes one tensor or a `StateDict`. A module of
/// your own has a line if it is a layer of a `Sequential`, or uses `as_layer`.
template <std::derived_from<Module> M, class... Inputs>
[[nodiscard]] std::string summary(const M& module, const Inputs&... inputs) {
  return detail::summary_of(module, detail::type_name<M>(), [&] {
    if constexpr (std::invocable<const M&, const Inputs&...>) {
      return detail::layer_outputs(module(inputs...));
    } else {
      return detail::layer_outputs(module.run(inputs...));
    }
  });
}

}  // namespace reel::nn

REEL_API_END
