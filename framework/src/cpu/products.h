// What the kernels that are made of matrix products have in common.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/internal/scratch.h>

#include "cpu/simd/table.h"

REEL_INTERNAL_BEGIN

namespace reel::detail::host {

/// By the loop that suits its shape, and on several threads if that pays. `rounds` is as in Launch.
template <class T>
void multiply(const Product<T>& product, bool rounds = false);

/// Whether the call asks for bf16, and the instruction set at hand has it.
inline bool is_rounded(const Launch& launch) { return launch.rounds_to_bf16 && simd().pair_up; }
/// Whether a product of f32 with these sizes is faster in bf16 on this CPU.
bool gains_from_bf16(int64_t m, int64_t n, int64_t k);

/// An operand of products, rounded to bf16. Steps p and p + half of the sums share the room of one
/// f32, so the product's loops and its packing go through half as many steps of the same size.
class PairedSteps {
 public:
  /// Of elements [outer, steps, inner], whose last axis has a stride of 1.
  PairedSteps(const float* x, int64_t outer, int64_t outer_stride, int64_t steps,
              int64_t step_stride, int64_t inner);
  /// Of contiguous ones.
  PairedSteps(const float* x, int64_t outer, int64_t steps, int64_t inner)
      : PairedSteps(x, outer, steps * inner, steps, inner, inner) {}

  /// Contiguous [outer, half, inner].
  [[nodiscard]] const float* data() const { return pairs_.data(); }

  const int64_t half;

 private:
  Scratch<float> pairs_;
};

/// Of a pack on this CPU.
int64_t lanes_of(DType dtype);
/// Of the panels that a tile reads, for a product with that many columns.
int64_t tile_panel_width(int64_t columns, DType dtype);
/// The same for a product with one row.
int64_t row_panel_width(DType dtype);

/// Packs `weights`, whose first axis is the product's columns and whose others are its steps.
void pack_panels(const Layout& weights, int64_t width, void* room);

}  // namespace reel::detail::host

REEL_INTERNAL_END
