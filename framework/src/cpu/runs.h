// Walks strided operands in runs of their innermost loop.
#pragma once

#include <reel/detail/visibility.h>

#include <algorithm>
#include <cstring>

#include "kernels/loops.h"

REEL_INTERNAL_BEGIN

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

/// Copies rows of at least 16 bytes with no call for each. A row's `stride` is 1 or 0.
template <class T>
void copy_short_rows(T* to, int64_t to_step, const T* from, int64_t from_step, int64_t stride,
                     int64_t width, int64_t rows) {
  constexpr int64_t piece = 16 / sizeof(T);
  for (; rows > 0; --rows, to += to_step, from += from_step) {
    T copies[piece];
    std::fill_n(copies, piece, *from);
#pragma GCC unroll 1
    for (int64_t next = 0; next < width; next += piece) {
      const int64_t start = std::min(next, width - piece);  // the last piece may overlap
      stride == 0 ? std::memcpy(to + start, copies, 16) : std::memcpy(to + start, from + start, 16);
    }
  }
}

/// Packs elements [begin, begin + n), in the order of `loops`, into `tile`.
void gather_range(void* tile, const void* first, DType dtype, const Loops<1>& loops, int64_t begin,
                  int64_t n);

}  // namespace reel::detail::host

REEL_INTERNAL_END
