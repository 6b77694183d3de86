// A reduction inside a tiled chain. It takes each tile of its input as the chain computes that.
#pragma once

#include "codegen/routine.h"

namespace reel::detail::compiler {

struct Fold {
  Fold(const Routine& chain, const Routine::Instruction& fold);

  /// Takes elements [at, at + n) from x. Those of one piece come in order, with the same `totals`:
  /// room for a double in each column. A finished piece goes to its place in `out`.
  void (*absorb)(const Fold& fold, void* totals, const void* x, int64_t at, int64_t n, void* out);
  Folding folding;
  int64_t piece_rows;
  double scale;
  bool widens;  // its output is pieces in f64, of elements in f32
};

}  // namespace reel::detail::compiler
