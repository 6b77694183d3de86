// A reduction inside a chain on the CPU.
#pragma once

#include "program/plan.h"

namespace reel::detail {

struct Fold {
  Fold(const PlanStep& member, const Folding& shape);

  /// Takes elements [at, at + n) from x. Those of one piece come in order, with the same `totals`:
  /// room for a double in each column. A finished piece goes to its place in `out`.
  void (*absorb)(const Fold& fold, void* totals, const void* x, int64_t at, int64_t n, void* out);
  Folding folding;
  int64_t piece_rows;
  double scale;
};

}  // namespace reel::detail
