// An LSTM or a GRU over a whole sequence. Each step is one product and one pass over its gates.
#include <reel/internal/scratch.h>

#include <algorithm>

#include "core/array.h"
#include "core/thread_pool.h"
#include "cpu/products.h"

namespace reel::detail::host {
namespace {

/// The hidden weights, or their transpose, for the products of all steps.
template <class T>
class HiddenWeights {
 public:
  /// Each product has `samples` rows in all. The layer's own has a column for each row of
  /// `weights`.
  HiddenWeights(Layout weights, bool is_transposed, int64_t length, int64_t samples)
      : is_one_row_(samples == 1) {
    constexpr int64_t least_packed_rows = 8;
    if (is_transposed) {
      for (int64_t* each : {weights.sizes, weights.strides}) std::swap(each[0], each[1]);
      classify(weights);
    }
    const int64_t n = weights.sizes[0], k = weights.sizes[1];
    product_ = {
        0,       n, k,       nullptr, k, 1, weights.as<T>(), weights.strides[1], weights.strides[0],
        nullptr, n, nullptr, n};
    const int64_t width =
        is_one_row_ ? row_panel_width(weights.dtype) : tile_panel_width(n, weights.dtype);
    if (is_one_row_ && (length < least_packed_rows || 2 * n <= width)) return;
    pack_panels(weights, width, panels_.take(ceil_div(n, width) * k * width));
    product_.use({panels_.data(), {width}});
  }

  void multiply_rows(int64_t rows, const T* a, T* c, const T* addend) const {
    Product<T> p = product_;
    p.m = rows;
    p.a = a;
    p.c = c;
    p.addend = addend;
    is_one_row_ ? multiply(p) : real_loops<T>(simd()).multiply(p);
  }

 private:
  bool is_one_row_;
  Product<T> product_;
  Scratch<T> panels_;
};

/// Calls body(first sample, count). Samples never meet, so a thread takes some through all steps.
void for_each_group(const Layout& states, const Layout& weights, const auto& body) {
  constexpr int64_t group = 8, most_together = 96;
  const int64_t samples = states.sizes[2];
  const double nanoseconds = 0.03 * static_cast<double>(group * states.sizes[1] * weights.numel);
  parallel_for(ceil_div(samples, group), nanoseconds, [&](int64_t begin, int64_t end) {
    const int64_t last = std::min(end * group, samples);
    for (int64_t first = begin * group; first < last; first += most_together)
      body(first, std::min(most_together, last - first));
  });
}

template <class T>
void unroll(const Launch& launch) {
  const auto& cell = launch.attrs<RecurrentAttrs>();
  const Layout& states = launch.out();
  const int64_t length = states.sizes[1], samples = states.sizes[2], units = states.sizes[3];
  const HiddenWeights<T> weights(launch.in(1), false, length, samples);
  for_each_group(states, launch.in(1), [&](int64_t first, int64_t count) {
    const Scratch<T> from_hidden(count * cell.gates() * units);
    for (int64_t t = 0; t < length; ++t) {
      const RecurrentStep<T> step = step_at(launch, t, first, count, from_hidden.data());
      weights.multiply_rows(count, step.h, from_hidden.data(), nullptr);
      real_loops<T>(simd()).recurrent_step[cell.is_lstm](step);
    }
  });
}

template <class T>
void roll_back(const Launch& launch) {
  const auto& cell = launch.attrs<RecurrentAttrs>();
  const Layout& given = launch.in(0);
  const int64_t length = given.sizes[1], samples = given.sizes[2];
  const HiddenWeights<T> weights(launch.in(2), true, length, samples);
  std::fill_n(launch.out(1).as<T>(), launch.out(1).numel, T(0));
  for_each_group(given, launch.in(2), [&](int64_t first, int64_t count) {
    for (int64_t t = length - 1; t >= 0; --t) {
      const RecurrentStepBack<T> step = step_back_at<T>(launch, t, first, count);
      real_loops<T>(simd()).recurrent_step_back[cell.is_lstm](step);
      weights.multiply_rows(count, step.dhidden, step.dh, step.dh);
    }
  });
}

}  // namespace

void recurrent(const Launch& launch) {
  with_real(launch.out().dtype, [&]<class T>(T) { unroll<T>(launch); });
}

void recurrent_grad(const Launch& launch) {
  with_real(launch.out().dtype, [&]<class T>(T) { roll_back<T>(launch); });
}

}  // namespace reel::detail::host
