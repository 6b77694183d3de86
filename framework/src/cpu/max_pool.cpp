// Max pooling of images with their channels last. f32 has vector kernels.
#include <cmath>

#include "core/thread_pool.h"
#include "cpu/kernels.h"
#include "cpu/simd/table.h"
#include "kernels/pooling.h"

namespace reel::detail::host {
namespace {

/// Calls `visit(h, w, large, small)` for each pixel and channel of the output, with the offsets of
/// that channel's first pixel in the input and of this one in the output. An image has one thread.
void for_each_output(const PoolAttrs& attrs, const Layout& out, const auto& visit) {
  const int64_t channels = out.sizes[1], pixels = attrs.rows.out * attrs.columns.out;
  const int64_t image = attrs.rows.in * attrs.columns.in * channels;
  parallel_for(out.sizes[0], 4 * static_cast<double>(image), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin * pixels; i < end * pixels; ++i) {
      const int64_t h = i % pixels / attrs.columns.out, w = i % attrs.columns.out;
      for (int64_t c = 0, first = i / pixels * image; c < channels; ++c)
        visit(h, w, first + c, i * channels + c);
    }
  });
}

}  // namespace

void max_pool(const Launch& launch) {
  if (launch.out().dtype == f32) return simd().max_pool_f32(launch);
  const auto& attrs = launch.attrs<PoolAttrs>();
  const int64_t channels = launch.out().sizes[1];
  for_each_output(
      attrs, launch.out(), [&](int64_t row, int64_t column, int64_t large, int64_t small) {
        const Span rows = window_of(attrs.rows, false, row),
                   columns = window_of(attrs.columns, false, column);
        double best = -HUGE_VAL;
        int64_t position = -1;
        for (int64_t h = rows.begin; h < rows.end; h += attrs.rows.dilation) {
          for (int64_t w = columns.begin; w < columns.end; w += attrs.columns.dilation) {
            const int64_t pixel = h * attrs.columns.in + w;
            const double value = launch.in(0).as<double>()[large + pixel * channels];
            if (position < 0 || value > best || value != value) {
              best = value;
              position = pixel;
            }
          }
        }
        launch.out().as<double>()[small] = best;
        launch.out(1).as<int32_t>()[small] = static_cast<int32_t>(position);
      });
}

void max_pool_grad(const Launch& launch) {
  if (launch.out().dtype == f32) return simd().max_pool_grad_f32(launch);
  double* const dx = launch.out().as<double>();
  const Layout& dy = launch.in(0);
  std::fill_n(dx, launch.out().numel, 0.0);
  for_each_output(launch.attrs<PoolAttrs>(), dy,
                  [&](int64_t /*h*/, int64_t /*w*/, int64_t large, int64_t small) {
                    const int64_t position = launch.in(1).as<int32_t>()[small];
                    if (position >= 0) dx[large + position * dy.sizes[1]] += dy.as<double>()[small];
                  });
}

}  // namespace reel::detail::host
