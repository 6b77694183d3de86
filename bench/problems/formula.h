// Evaluates the formulas of the reference problems, which are Python expressions, on tensors.
#pragma once

#include <reel/reel.h>

#include <map>
#include <string>
#include <string_view>

namespace bench {

/// What the names of a formula stand for. `name[k]` counts from 1, and is 0 just past either end.
struct Scope {
  std::map<std::string, reel::Tensor, std::less<>> values;
  std::map<std::string, std::string, std::less<>> formulas;
  reel::DType dtype = reel::f64;
};

reel::Tensor evaluate(std::string_view formula, const Scope& scope);

}  // namespace bench
