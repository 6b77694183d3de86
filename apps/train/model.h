// Builds a network from a JSON list of layers.
#pragma once

#include "encoding.h"

namespace train {

/// The layers of a built-in model, or of a JSON file.
Json layers_of(const std::string& model);

/// Each layer's input size follows from the samples and the layers before it.
reel::nn::Sequential build_model(const Json& layers, const Encoding& encoding);

}  // namespace train
