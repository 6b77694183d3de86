// Nested loops over N strided operands, with as few levels as their strides allow.
#pragma once

#include <array>
#include <cstdlib>
#include <utility>

#include "kernels/launch.h"

namespace reel::detail {

template <int N>
struct Loops {
  int depth = 0;
  int64_t sizes[max_rank];  // outermost first
  int64_t strides[N][max_rank];

  /// Adds an innermost loop, merging it into the one around it where all operands allow.
  void nest(int64_t size, const std::array<int64_t, N>& steps) {
    if (size == 1) return;
    bool merges = depth > 0;
    for (int k = 0; merges && k < N; ++k) merges = strides[k][depth - 1] == steps[k] * size;
    if (merges) {
      sizes[depth - 1] *= size;
    } else {
      sizes[depth++] = size;
    }
    for (int k = 0; k < N; ++k) strides[k][depth - 1] = steps[k];
  }

  /// Makes sure that there is an innermost loop.
  void close() {
    if (depth > 0) return;
    sizes[depth++] = 1;
    for (int k = 0; k < N; ++k) strides[k][0] = 0;
  }

  [[nodiscard]] int64_t count() const {
    int64_t total = 1;
    for (int level = 0; level < depth; ++level) total *= sizes[level];
    return total;
  }
  [[nodiscard]] REEL_HD int64_t inner_size() const { return sizes[depth - 1]; }
  [[nodiscard]] REEL_HD int64_t inner_stride(int k) const { return strides[k][depth - 1]; }

  /// Each operand's offset at iteration `i` of the outermost `levels` loops.
  REEL_HD void locate(int64_t i, int levels, int64_t (&offsets)[N]) const {
    for (int k = 0; k < N; ++k) offsets[k] = 0;
    for (int level = levels - 1; level >= 0; --level) {
      const int64_t outer = level == 0 ? 0 : divide(i, sizes[level]);
      for (int k = 0; k < N; ++k) offsets[k] += (i - outer * sizes[level]) * strides[k][level];
      i = outer;
    }
  }

  /// 64-bit division is several times slower, above all on a GPU.
  static REEL_HD int64_t divide(int64_t a, int64_t b) {
    return (a | b) >> 32 ? a / b : static_cast<uint32_t>(a) / static_cast<uint32_t>(b);
  }
};

/// The axes of x from the largest stride to the smallest; equal ones keep their order.
inline std::array<int, max_rank> axes_by_stride(const Layout& x) {
  std::array<int, max_rank> axes{};
  for (int i = 0; i < x.rank; ++i) {
    int at = i;
    for (; at > 0 && std::abs(x.strides[axes[at - 1]]) < std::abs(x.strides[i]); --at) {
      axes[at] = axes[at - 1];
    }
    axes[at] = i;
  }
  return axes;
}

/// Loops in the memory order of the first operand. The others have its shape, or rank 0.
template <int N>
Loops<N> loops_over(const std::array<const Layout*, N>& operands) {
  const Layout& lead = *operands[0];
  const auto axes = axes_by_stride(lead);
  Loops<N> loops;
  for (int i = 0; i < lead.rank; ++i) {
    std::array<int64_t, N> steps;
    for (int k = 0; k < N; ++k) steps[k] = operands[k]->rank ? operands[k]->strides[axes[i]] : 0;
    loops.nest(lead.sizes[axes[i]], steps);
  }
  loops.close();
  return loops;
}

/// How `input`, which has the shape of `out` or rank 0, is read in the order of out's dense memory.
inline Loops<1> loops_in_order_of(const Layout& out, const Layout& input) {
  Loops<1> loops;
  if (input.rank == 0 || same_order(input, out)) {
    loops.nest(out.numel, {input.rank == 0 ? 0 : 1});
  } else if (input.rank == 1) {
    loops.nest(out.numel, {input.strides[0]});
  } else {
    const auto axes = axes_by_stride(out);
    for (int i = 0; i < out.rank; ++i) loops.nest(out.sizes[axes[i]], {input.strides[axes[i]]});
  }
  loops.close();
  return loops;
}

/// A reduction as two nests: size-1 axes are dropped, and neighbours in memory merged.
struct ReduceLoops {
  Loops<2> kept;     // input, output
  Loops<1> reduced;  // input
  int64_t outputs;
  int64_t terms;    // of each output
  bool along_rows;  // the input's closest elements belong to one output

  ReduceLoops(const Layout& x, uint32_t axes) {
    int64_t output_strides[max_rank];
    outputs = 1;
    for (int axis = x.rank - 1; axis >= 0; --axis) {
      output_strides[axis] = outputs;
      if (!(axes >> axis & 1)) outputs *= x.sizes[axis];
    }
    const auto order = axes_by_stride(x);
    along_rows = true;
    for (int i = 0; i < x.rank; ++i) {
      const int axis = order[i];
      if (x.sizes[axis] == 1) continue;
      along_rows = axes >> axis & 1;
      if (along_rows) {
        reduced.nest(x.sizes[axis], {x.strides[axis]});
      } else {
        kept.nest(x.sizes[axis], {x.strides[axis], output_strides[axis]});
      }
    }
    kept.close();
    reduced.close();
    terms = reduced.count();
  }
};

}  // namespace reel::detail
