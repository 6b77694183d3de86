// One run of a function whose conditions have the outcomes that it is told.
#pragma once

#include <reel/detail/call_with.h>

#include "trace/function_tracer.h"

namespace reel::detail {

/// A call that meets more conditions fails.
inline constexpr size_t most_branches = 128;

/// What one run has done.
struct ForcedPath {
  /// Off the tape. Its inputs are the arguments, and then the cells. Its results are the function's
  /// own, and then the values that it has written; it has none if the call fails.
  Graph graph;
  std::vector<bool> outcomes;
  std::vector<std::pair<Cell, Tensor>> cells;  // with their values
  std::vector<Cell> written;
  std::optional<Obstacle> obstacle;
  std::exception_ptr error;
};

struct PathRequest {
  const ListFunction& f;
  const Tensors& arguments;
  std::span<const std::pair<Cell, Tensor>> known_cells;  // which become its first inputs
  /// Those of the first conditions; all later ones are false. With none, the values decide.
  std::optional<std::vector<bool>> outcomes;
};

/// The run has no effect on cells or modes.
ForcedPath trace_path(const PathRequest& request);

}  // namespace reel::detail
