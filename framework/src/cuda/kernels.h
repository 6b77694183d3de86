// The GPU's kernels. Each is made of functors that grid.h runs.
#pragma once

#include <reel/internal/transaction.h>
#include "cuda/context.h"
#include "kernels/gpu_module.h"
#include "kernels/matrices.h"

namespace reel::detail::cuda {

void elementwise(const Launch& launch);
#define REEL_DECLARE(name, ...) void name(const Launch& launch);
REEL_KERNEL_PRIMITIVES(REEL_DECLARE)
#undef REEL_DECLARE

/// Copies `from`, of the shape of `to` or rank 0, into the elements of `to`.
inline void copy(const Layout& to, const Layout& from) {
  convert({Prim::convert, 1, nullptr, {&from}, {&to}});
}

/// Row-major memory with the sizes and the dtype of `model`.
inline Layout packed_like(Layout model, void* memory) {
  model.data = memory;
  model.contiguous = model.dense = true;
  int64_t stride = 1;
  for (int axis = model.rank - 1; axis >= 0; stride *= model.sizes[axis--])
    model.strides[axis] = stride;
  return model;
}

/// Fills `to` with a vector that runs along `axis`.
inline void copy_along(const Layout& to, const Layout& vector, int axis) {
  Layout spread = to;
  spread.data = vector.data;
  spread.contiguous = spread.dense = false;
  for (int each = 0; each < to.rank; ++each)
    spread.strides[each] = each == axis ? vector.strides[0] : 0;
  copy(to, spread);
}

void copy_all(const GpuCopy* copies, size_t count);

/// The stable, rising order of each row of `length` among `count` keys.
void sort_keys(const int64_t* keys, int64_t* order, int64_t count, int64_t length);

/// Copies a few bytes to the mailbox, and then sets its ticket.
void post(const void* from, size_t bytes, uint64_t ticket);

/// The three tensors of a convolution, of which a primitive takes two and makes the third.
struct ConvOperands {
  Layout x, weight, y;
};
inline ConvOperands conv_operands(const Launch& launch) {
  if (launch.prim == Prim::conv) return {launch.in(0), launch.in(1), launch.out()};
  if (launch.prim == Prim::conv_input_grad) return {launch.out(), launch.in(1), launch.in(0)};
  return {launch.in(0), launch.out(), launch.in(1)};
}

/// Writes the address of each matrix of `stacks`, whose strides `batch` has: those of the first
/// stack, then the second's, then the third's.
void list_matrices(const Loops<3>& batch, const std::array<const Layout*, 3>& stacks,
                   void** addresses);

void multiply_by_cublas(const Launch& launch);
/// False if cuDNN has no repeatable way to do it. It throws if cuDNN cannot work at all.
bool convolve_by_cudnn(const Launch& launch);

}  // namespace reel::detail::cuda
