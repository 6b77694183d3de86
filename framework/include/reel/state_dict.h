// Named tensors: the state of a model or an optimizer.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <map>
#include <string>

REEL_API_BEGIN

namespace reel {

/// Tensors by name.
using StateDict = std::map<std::string, Tensor>;

/// The same entries with `prefix` before each name, to keep several states in one file.
[[nodiscard]] StateDict with_prefix(const std::string& prefix, const StateDict& state);
/// The entries whose names start with `prefix`, without it.
[[nodiscard]] StateDict without_prefix(const std::string& prefix, const StateDict& state);

}  // namespace reel

REEL_API_END
