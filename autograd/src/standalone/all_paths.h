// Records every path of a function, for `save_source` and `realtime`.
//
// `compile` learns a path when a call takes it. These two cannot record later, so they force each
// outcome of each `if` and `while` in turn, and join the paths into one tree.
#pragma once

#include <reel/detail/call_with.h>
#include <reel/internal/cell.h>
#include <reel/internal/standalone.h>

namespace reel::detail {

struct AllPaths {
  compiler::Standalone function;
  std::vector<Cell> weights;  // the cells of the function's weights
};

/// It changes no cell and no mode. What a graph would miss is refused under the name `op`.
AllPaths record_all_paths(const char* op, const ListFunction& f, const Tensors& examples);

}  // namespace reel::detail
