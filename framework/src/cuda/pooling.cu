// Pooling. A thread takes one pixel of several planes, which share the work of finding its windows.
// Gradients gather, so they are repeatable.
#include <stdexcept>

#include "cuda/common.h"
#include "kernels/pooling.h"

namespace reel::detail::cuda {
namespace {

struct Range {
  int begin, end;
};

/// A Slide in 32 bits. Adaptive windows take the general formulas, whose products may need 64.
template <bool Adaptive>
struct Axis {
  Slide slide;
  int in, out, padding, dilation, reach;
  int margin;  // the padding that counts in an average
  Divisor stride;

  Axis(const Slide& s, bool counts_padding)
      : slide(s),
        in(static_cast<int>(s.in)),
        out(static_cast<int>(s.out)),
        padding(static_cast<int>(s.padding)),
        dilation(static_cast<int>(s.dilation)),
        reach(static_cast<int>((s.kernel - 1) * s.dilation)),
        margin(counts_padding ? padding : 0),
        stride(std::clamp<int64_t>(s.stride, 1, s.in + 2 * s.padding + 1)) {}

  static __device__ Range narrowed(Span span) {
    return {static_cast<int>(span.begin), static_cast<int>(span.end)};
  }

  [[nodiscard]] __device__ Range window(int o) const {
    return narrowed(window_of(slide, Adaptive, o));
  }

  [[nodiscard]] __device__ Range windows(int i) const {
    if (Adaptive) return narrowed(windows_over(slide, true, i));
    const int past = i + padding - reach;
    return {past <= 0 ? 0 : static_cast<int>(stride.quotient_of(past - 1)) + 1,
            std::min(static_cast<int>(stride.quotient_of(i + padding)) + 1, out)};
  }

  /// This axis's factor in the divisor of an average.
  [[nodiscard]] __device__ int terms(int o) const {
    if (Adaptive) return window(o).end - window(o).begin;
    const int first = o * static_cast<int>(stride.size) - padding;
    return std::min(first + reach + 1, in + margin) - std::max(first, -margin);
  }
};

template <Prim P, class T, int Planes, bool Adaptive>
struct Pool {
  const T* from;
  T* to;
  int32_t* positions;  // of the maxima, in their planes
  Axis<Adaptive> rows, columns;
  Divisor pixels, width;  // of a plane of `to`
  size_t source_pixels;

  __device__ void operator()(int64_t index) const {
    const auto i = static_cast<uint32_t>(index);
    const uint32_t group = pixels.quotient_of(i), pixel = i - group * pixels.size;
    const uint32_t h = width.quotient_of(pixel), w = pixel - h * width.size;
    const size_t source = group * Planes * source_pixels,
                 target = group * Planes * pixels.size + pixel;
    T values[Planes] = {};
    [[maybe_unused]] int32_t found[Planes];
    if constexpr (P == Prim::max_pool) {
      take_maxima(source, h, w, values, found);
      scatter(found, positions + target);
    } else if constexpr (P == Prim::avg_pool) {
      take_means(source, h, w, values);
    } else {
      collect_gradients(source, h, w, values);
    }
    scatter(values, to + target);
  }

  template <class U>
  __device__ void scatter(const U* values, U* first) const {
    for (int k = 0; k < Planes; ++k, first += pixels.size) *first = values[k];
  }

  __device__ void each_input(int row, int column, const auto& visit) const {
    const Range down = rows.window(row), across = columns.window(column);
    REEL_UNROLL(1)
    for (int h = down.begin; h < down.end; h += rows.dilation) {
      REEL_UNROLL(1)
      for (int w = across.begin; w < across.end; w += columns.dilation) visit(h * columns.in + w);
    }
  }

  __device__ void take_maxima(size_t source, int h, int w, T* best, int32_t* found) const {
    for (int k = 0; k < Planes; ++k) best[k] = -infinity<T>, found[k] = -1;
    each_input(h, w, [&](int pixel) {
      const T* x = from + source + pixel;
      for (int k = 0; k < Planes; ++k, x += source_pixels) {
        const T value = *x;
        if (found[k] < 0 || value > best[k] || value != value) best[k] = value, found[k] = pixel;
      }
    });
  }

  __device__ void take_means(size_t source, int h, int w, T* means) const {
    double totals[Planes] = {};
    each_input(h, w, [&](int pixel) {
      const T* x = from + source + pixel;
      for (int k = 0; k < Planes; ++k, x += source_pixels) totals[k] += *x;
    });
    const double count = double(rows.terms(h)) * columns.terms(w);
    for (int k = 0; k < Planes; ++k) means[k] = T(totals[k] / count);
  }

  __device__ void collect_gradients(size_t source, int row, int column, T* totals) const {
    const Range down = rows.windows(row), across = columns.windows(column);
    REEL_UNROLL(1)
    for (int h = down.begin; h < down.end; ++h) {
      REEL_UNROLL(1)
      for (int w = across.begin; w < across.end; ++w) {
        const size_t at = source + static_cast<uint32_t>(h * columns.out + w);
        const T* g = from + at;
        if constexpr (P == Prim::avg_pool_grad) {
          const T share = 1 / (T(rows.terms(h)) * T(columns.terms(w)));
          for (int k = 0; k < Planes; ++k, g += source_pixels)
            totals[k] = std::fma(*g, share, totals[k]);
        } else {
          const int32_t* found = positions + at;
          for (int k = 0; k < Planes; ++k, g += source_pixels, found += source_pixels) {
            const T term = *g;
            totals[k] += *found == row * columns.in + column ? term : 0;
          }
        }
      }
    }
  }
};

/// Pools planes from `first` on for as long as `Planes` are left, and gives the next one.
template <Prim P, class T, int Planes, bool Adaptive>
int64_t pool_planes(const Launch& launch, int64_t first) {
  constexpr int64_t most = int64_t{1} << 30;  // elements in one launch
  const auto& attrs = launch.attrs<PoolAttrs>();
  const Layout &from = launch.in(0), &to = launch.out();
  const int64_t planes = to.sizes[0] * to.sizes[1], pixels = to.numel / planes,
                source_pixels = from.numel / planes;
  const int64_t largest = std::max({pixels, source_pixels, attrs.rows.in + 2 * attrs.rows.padding,
                                    attrs.columns.in + 2 * attrs.columns.padding});
  if (largest > most) throw std::runtime_error("a GPU pools images of at most 2^30 pixels");
  while (const int64_t groups = std::min(planes - first, most / largest) / Planes) {
    int32_t* positions = P == Prim::max_pool ? launch.out(1).as<int32_t>() + first * pixels
                         : P == Prim::max_pool_grad
                             ? launch.in(1).as<int32_t>() + first * source_pixels
                             : nullptr;
    each_index(groups * pixels, Pool<P, T, Planes, Adaptive>{from.as<T>() + first * source_pixels,
                                                             to.as<T>() + first * pixels,
                                                             positions,
                                                             {attrs.rows, attrs.counts_padding},
                                                             {attrs.columns, attrs.counts_padding},
                                                             Divisor(pixels),
                                                             Divisor(to.sizes[3]),
                                                             static_cast<size_t>(source_pixels)});
    first += groups * Planes;
  }
  return first;
}

template <Prim P, bool Adaptive = false>
void pool(const Launch& launch) {
  if constexpr (!Adaptive && (P == Prim::avg_pool || P == Prim::avg_pool_grad)) {
    if (launch.attrs<PoolAttrs>().adaptive) return pool<P, true>(launch);
  }
  with_real(launch.out().dtype, [&]<class T>(T) {
    pool_planes<P, T, 1, Adaptive>(launch, pool_planes<P, T, 8, Adaptive>(launch, 0));
  });
}

}  // namespace

void max_pool(const Launch& launch) { pool<Prim::max_pool>(launch); }
void max_pool_grad(const Launch& launch) { pool<Prim::max_pool_grad>(launch); }
void avg_pool(const Launch& launch) { pool<Prim::avg_pool>(launch); }
void avg_pool_grad(const Launch& launch) { pool<Prim::avg_pool_grad>(launch); }

}  // namespace reel::detail::cuda
