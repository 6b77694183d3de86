// The operands of the `matmul` primitive as strided matrices, on any device.
#pragma once

#include "kernels/loops.h"

namespace reel::detail {

/// For each step of `batch`: C[m, n] = A[m, k] B[k, n] + addend, with C row-major.
struct Matrices {
  int64_t m, n, k;
  int64_t a_row, a_step, b_step, b_column;
  int64_t addend_row;  // 0 for one row, else n
  Loops<2> batch;      // a, b

  explicit Matrices(const Launch& launch) {
    const auto& attrs = launch.attrs<MatmulAttrs>();
    const Layout &a = launch.in(0), &b = launch.in(1);
    const int rows = a.rank - 2, columns = a.rank - 1;
    m = launch.out().sizes[rows];
    n = launch.out().sizes[columns];
    k = a.sizes[attrs.transpose_a ? rows : columns];
    a_row = a.strides[attrs.transpose_a ? columns : rows];
    a_step = a.strides[attrs.transpose_a ? rows : columns];
    b_step = b.strides[attrs.transpose_b ? columns : rows];
    b_column = b.strides[attrs.transpose_b ? rows : columns];
    addend_row = attrs.row_addend ? 0 : n;
    for (int axis = 0; axis < rows; ++axis)
      batch.nest(a.sizes[axis], {a.strides[axis], b.strides[axis]});
    batch.close();
  }
};

}  // namespace reel::detail
