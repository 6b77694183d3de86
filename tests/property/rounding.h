// Tells a wrong result from one that is only rounded in another way.
#pragma once

#include "program.h"

namespace reel::property {

/// A tensor's elements, in memory that reel does not own.
struct Values {
  explicit Values(const Tensor& x);
  /// Whether all bits are the same.
  bool operator==(const Values& other) const;

  Shape shape;
  DType dtype;
  std::vector<double> numbers;
};

/// Runs the eager side again, with noise of a few units in the last place on each op that rounds.
using NoisyRun = std::function<std::vector<Values>(int trial)>;

/// What differs, or nothing. An element may differ by a multiple of what the noise moves it.
std::string difference(const std::vector<Values>& got, const std::vector<Values>& wanted,
                       const NoisyRun& noisy, bool has_f32);

}  // namespace reel::property
