// Pooling, one output an index, for images in any layout. Gradients gather, so they are repeatable.
#pragma once

#include <algorithm>

#include "kernels/loops.h"
#include "kernels/scalar_functions.h"

namespace reel::detail {

/// Indices begin, begin + step, ... below end.
struct Span {
  int64_t begin, end;
};

/// The inputs that output `o` pools, without padding. They lie `dilation` apart.
REEL_HD inline Span window_of(const Slide& s, bool adaptive, int64_t o) {
  if (adaptive) return {o * s.in / s.out, ceil_div((o + 1) * s.in, s.out)};
  const int64_t first = o * s.stride - s.padding;
  return {first >= 0 ? first : first + ceil_div(-first, s.dilation) * s.dilation,
          std::min(first + (s.kernel - 1) * s.dilation + 1, s.in)};
}

/// The outputs whose windows reach across input `i`.
REEL_HD inline Span windows_over(const Slide& s, bool adaptive, int64_t i) {
  if (adaptive) return {i * s.out / s.in, ceil_div((i + 1) * s.out, s.in)};
  const int64_t past = i + s.padding - (s.kernel - 1) * s.dilation;
  return {past <= 0 ? 0 : ceil_div(past, s.stride),
          std::min((i + s.padding) / s.stride + 1, s.out)};
}

/// One axis's factor in the divisor of the average at output `o`.
REEL_HD inline int64_t window_size(const Slide& s, const PoolAttrs& attrs, int64_t o) {
  if (attrs.counts_padding) return std::min(s.kernel, s.in + 2 * s.padding - o * s.stride);
  const Span window = window_of(s, attrs.adaptive, o);
  return window.end - window.begin;
}

/// A batch of images that is dense, with its channels first or last.
struct Images {
  int64_t channels, height, width;
  bool channels_last;

  struct Point {
    int64_t n, c, h, w;
  };

  [[nodiscard]] REEL_HD Point point(int64_t i) const {
    const auto take = [&](int64_t size) {
      const int64_t outer = Loops<1>::divide(i, size), index = i - outer * size;
      i = outer;
      return index;
    };
    Point p{};
    if (channels_last) p.c = take(channels);
    p.w = take(width);
    p.h = take(height);
    if (!channels_last) p.c = take(channels);
    p.n = i;
    return p;
  }

  /// The offset of another pixel in the plane of `p`.
  [[nodiscard]] REEL_HD int64_t offset(const Point& p, int64_t h, int64_t w) const {
    return channels_last ? ((p.n * height + h) * width + w) * channels + p.c
                         : ((p.n * channels + p.c) * height + h) * width + w;
  }
};

template <Prim P, class T>
struct Pool {
  const T* from;
  T* to;
  int32_t* positions;  // of the maxima
  PoolAttrs attrs;
  Images large, small;

  REEL_HD void operator()(int64_t i) const {
    if constexpr (P == Prim::max_pool || P == Prim::avg_pool) {
      pool(i);
    } else {
      spread(i);
    }
  }

  [[nodiscard]] REEL_HD T divisor(int64_t h, int64_t w) const {
    return T(window_size(attrs.rows, attrs, h) * window_size(attrs.columns, attrs, w));
  }

  REEL_HD void pool(int64_t i) const {
    const Images::Point p = small.point(i);
    const Span rows = window_of(attrs.rows, attrs.adaptive, p.h);
    const Span columns = window_of(attrs.columns, attrs.adaptive, p.w);
    [[maybe_unused]] double total = 0;
    [[maybe_unused]] T best = -infinity<T>;
    [[maybe_unused]] int64_t position = -1;
    for (int64_t h = rows.begin; h < rows.end; h += attrs.rows.dilation) {
      for (int64_t w = columns.begin; w < columns.end; w += attrs.columns.dilation) {
        const T value = from[large.offset(p, h, w)];
        if constexpr (P == Prim::avg_pool) {
          total += value;
        } else if (position < 0 || value > best || value != value) {
          best = value;
          position = h * large.width + w;
        }
      }
    }
    if constexpr (P == Prim::avg_pool) {
      to[i] = T(total / divisor(p.h, p.w));
    } else {
      to[i] = best;
      positions[i] = static_cast<int32_t>(position);
    }
  }

  REEL_HD void spread(int64_t i) const {
    const Images::Point p = large.point(i);
    const Span rows = windows_over(attrs.rows, attrs.adaptive, p.h);
    const Span columns = windows_over(attrs.columns, attrs.adaptive, p.w);
    T total = 0;
    for (int64_t h = rows.begin; h < rows.end; ++h) {
      for (int64_t w = columns.begin; w < columns.end; ++w) {
        const int64_t at = small.offset(p, h, w);
        if constexpr (P == Prim::avg_pool_grad) {
          total += from[at] / divisor(h, w);
        } else if (positions[at] == p.h * large.width + p.w) {
          total += from[at];
        }
      }
    }
    to[i] = total;
  }
};

template <Prim P>
void run_pool(const Launch& launch, bool channels_last, auto run) {
  const auto& attrs = launch.attrs<PoolAttrs>();
  const int64_t channels = launch.out().sizes[1];
  int32_t* positions = P == Prim::max_pool        ? launch.out(1).as<int32_t>()
                       : P == Prim::max_pool_grad ? launch.in(1).as<int32_t>()
                                                  : nullptr;
  with_real(launch.out().dtype, [&]<class T>(T) {
    run(launch.out().numel,
        Pool<P, T>{launch.in(0).as<T>(), launch.out().as<T>(), positions, attrs,
                   Images{channels, attrs.rows.in, attrs.columns.in, channels_last},
                   Images{channels, attrs.rows.out, attrs.columns.out, channels_last}});
  });
}

}  // namespace reel::detail
