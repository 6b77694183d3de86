// Walks strided operands in runs of their innermost loop.
#pragma once

#include <algorithm>
#include <cstring>

#include "kernels/loops.h"

namespace reel::detail::host {

template <class T>
void copy_run(T* to, int64_t to_stride, const T* from, int64_t from_stride, int64_t n) {
  if (to_stride == 1 && from_stride == 1) {
    std::memcpy(to, from, sizeof(T) * n);
  } else if (to_stride == 1 && from_stride == 0) {
    std::fill_n(to, n, *from);
  } else if (to_stride == 1 && from_stride == -1) {
    std::reverse_copy(from - n + 1, from + 1, to);
  } else if (to_stride == 1) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < n; ++i) to[i] = from[i * from_stride];
  } else {
    for (int64_t i = 0; i < n; ++i) to[i * to_stride] = from[i * from_stride];
  }
}

/// Calls body(offsets, done, n) for each stretch of the innermost loop in [begin, end).
template <int N>
void for_each_run(const Loops<N>& loops, int64_t begin, int64_t end, const auto& body) {
  const int inner = loops.depth - 1;
  int64_t index[max_rank], offsets[N] = {};
  int64_t rest = begin;
  for (int level = inner; level >= 0; --level) {
    const int64_t outer =
        rest < loops.sizes[level] ? 0 : Loops<N>::divide(rest, loops.sizes[level]);
    index[level] = rest - outer * loops.sizes[level];
    for (int k = 0; k < N; ++k) offsets[k] += index[level] * loops.strides[k][level];
    rest = outer;
  }
  for (int64_t at = begin;;) {
    const int64_t n = std::min(end - at, loops.sizes[inner] - index[inner]);
    body(offsets, at - begin, n);
    at += n;
    if (at == end) return;
    for (int level = inner;; --level) {
      if (level < inner && ++index[level] < loops.sizes[level]) {
        for (int k = 0; k < N; ++k) offsets[k] += loops.strides[k][level];
        break;
      }
      const int64_t reached = level < inner ? index[level] - 1 : index[level];
      for (int k = 0; k < N; ++k) offsets[k] -= reached * loops.strides[k][level];
      index[level] = 0;
    }
  }
}

/// Packs elements [begin, begin + n), in the order of `loops`, into `tile`.
inline void gather_range(void* tile, const void* first, DType dtype, const Loops<1>& loops,
                         int64_t begin, int64_t n) {
  with_bits(dtype, [&]<class T>(T) {
    const T* from = static_cast<const T*>(first);
    const int64_t stride = loops.inner_stride(0);
    if (loops.depth == 1)
      return copy_run(static_cast<T*>(tile), 1, from + begin * stride, stride, n);
    if (const int64_t width = loops.inner_size();
        width < 8 && begin % width == 0 && n % width == 0) {
      Loops<1> rows = loops;  // short ones go column by column
      --rows.depth;
      return for_each_run(rows, begin / width, (begin + n) / width,
                          [&](const int64_t* offset, int64_t done, int64_t count) {
                            for (int64_t j = 0; j < width; ++j)
                              copy_run(static_cast<T*>(tile) + done * width + j, width,
                                       from + *offset + j * stride, rows.inner_stride(0), count);
                          });
    }
    for_each_run(loops, begin, begin + n, [&](const int64_t* offset, int64_t done, int64_t count) {
      copy_run(static_cast<T*>(tile) + done, 1, from + *offset, stride, count);
    });
  });
}

}  // namespace reel::detail::host
