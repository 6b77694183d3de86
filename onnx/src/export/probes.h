// Finds out which axes of a function's inputs can change their size, and traces it at several.
#pragma once

#include <reel/onnx.h>
#include "export/pure_trace.h"

namespace reel::detail::onnx {

/// The largest size at which a dynamic axis is tried.
inline constexpr int64_t largest_size = 4096;

/// An axis of an input.
struct Place {
  size_t input;
  int axis;
};

/// Axes that change their size together, and the sizes that they are traced at.
struct Group {
  std::vector<Place> places;
  std::array<int64_t, 3> sizes;
};

struct Probes {
  std::vector<Group> groups;
  /// The first has each group at its first size. Two more for each group have its other sizes.
  std::vector<PureTrace> traces;
};

Probes probe(const ListFunction& f, const Tensors& examples, const std::vector<int>& dynamic_axes);

/// The arguments with their rows along these axes repeated or dropped.
Tensors resized(Tensors arguments, const std::vector<Place>& places, int64_t size);

}  // namespace reel::detail::onnx
