// Batch, group and instance norm: one pass that sums each channel, and one that maps it.
#include <reel/internal/scratch.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/thread_pool.h"
#include "cpu/kernels.h"
#include "cpu/simd/table.h"

namespace reel::detail::host {
namespace {

struct Statistics {
  float mean, rest_of_mean, scale, deviation;
};

/// One slab of the operands, with the room that its two passes need.
class Slab {
 public:
  Slab(const Layout& x, int64_t group)
      : rows_(x.sizes[1]),
        channels_(x.sizes[2]),
        inner_(x.sizes[3]),
        group_(group),
        // By the shape alone, so that the thread count changes no bit.
        parts_(std::clamp<int64_t>(size() >> 16, 1, std::min<int64_t>(rows_, 16))),
        origins_(channels_),
        factors_(4 * channels_),
        totals_(parts_ * 2 * channels_) {}

  [[nodiscard]] int64_t size() const { return rows_ * channels_ * inner_; }
  [[nodiscard]] float& origin(int64_t channel) const { return origins_[channel]; }
  /// As `map_channels` numbers them.
  [[nodiscard]] float& factor(int which, int64_t channel) const {
    return factors_[which * channels_ + channel];
  }
  [[nodiscard]] double* sums() const { return totals_.data(); }
  [[nodiscard]] double* products() const { return totals_.data() + channels_; }
  /// Over the elements of the group that starts at that channel.
  [[nodiscard]] double mean_of(const double* totals, int64_t first) const {
    return std::accumulate(totals + first, totals + first + group_, 0.0) /
           static_cast<double>(rows_ * group_ * inner_);
  }

  void sum(const float* x, const float* dy) const {
    const int64_t each = 2 * channels_;
    std::fill_n(totals_.data(), parts_ * each, 0.0);
    for_each_part(x, dy, [&](const Channels& part, int64_t k, int64_t /*start*/) {
      simd().sum_channels(part, sums() + k * each, products() + k * each);
    });
    for (int64_t k = 1; k < parts_; ++k)
      simd().doubles.add_scaled(sums(), sums(), 1, sums() + k * each, each);
  }

  void map(const float* x, const float* dy, float* out) const {
    for_each_part(x, dy, [&](const Channels& part, int64_t /*k*/, int64_t start) {
      simd().map_channels(part, factors_.data(), out + start);
    });
  }

 private:
  void for_each_part(const float* x, const float* dy, const auto& visit) const {
    parallel_for(parts_, 0.3 * static_cast<double>(size()) / static_cast<double>(parts_),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t k = begin; k < end; ++k) {
                     const int64_t row = rows_ * k / parts_, start = row * channels_ * inner_;
                     visit(Channels{rows_ * (k + 1) / parts_ - row, channels_, inner_, x + start,
                                    dy ? dy + start : nullptr, origins_.data()},
                           k, start);
                   }
                 });
  }

  int64_t rows_, channels_, inner_, group_, parts_;
  Scratch<float> origins_, factors_;
  Scratch<double> totals_;
};

void for_each_slab(const Launch& launch, const auto& visit) {
  const Layout& x = launch.in(0);
  const int64_t size = x.numel / x.sizes[0];
  parallel_for(x.sizes[0], 0.6 * static_cast<double>(size), [&](int64_t begin, int64_t end) {
    const Slab slab(x, launch.attrs<ChannelNormAttrs>().group);
    for (int64_t n = begin; n < end; ++n) visit(slab, n * size, n * x.sizes[2]);
  });
}

}  // namespace

// Counting from a group's first element keeps a large mean from costing precision.
void channel_norm(const Launch& launch) {
  const auto& attrs = launch.attrs<ChannelNormAttrs>();
  const int64_t channels = launch.in(0).sizes[2], inner = launch.in(0).sizes[3];
  for_each_slab(launch, [&](const Slab& slab, int64_t start, int64_t first_channel) {
    const float *x = launch.in(0).as<float>() + start,
                *weight = launch.in(1).as<float>() + first_channel,
                *bias = launch.in(2).as<float>() + first_channel;
    for (int64_t first = 0; first < channels; first += attrs.group)
      std::fill_n(&slab.origin(first), attrs.group, x[first * inner]);
    slab.sum(x, nullptr);
    for (int64_t first = 0; first < channels; first += attrs.group) {
      const double gap = slab.mean_of(slab.sums(), first), origin = slab.origin(first);
      const double variance = std::max(slab.mean_of(slab.products(), first) - gap * gap, 0.0);
      const auto mean = static_cast<float>(origin + gap);
      const double rest = origin - mean + gap, scale = 1 / std::sqrt(variance + attrs.eps);
      const Statistics statistics{mean, static_cast<float>(rest), static_cast<float>(scale),
                                  static_cast<float>(std::sqrt(variance))};
      for (int64_t c = first; c < first + attrs.group; ++c) {
        launch.out(1).as<Statistics>()[first_channel + c] = statistics;
        slab.origin(c) = mean;
        slab.factor(0, c) = static_cast<float>(scale * weight[c]);
        slab.factor(1, c) = static_cast<float>(bias[c] - rest * scale * weight[c]);
      }
    }
    slab.map(x, nullptr, launch.out().as<float>() + start);
  });
}

// With h = dy * weight and z the normalized input: dx = (h - mean(h) - z mean(h z)) * scale.
void channel_norm_grad(const Launch& launch) {
  const int64_t channels = launch.in(0).sizes[2], group = launch.attrs<ChannelNormAttrs>().group;
  for_each_slab(launch, [&](const Slab& slab, int64_t start, int64_t first_channel) {
    const float *dy = launch.in(0).as<float>() + start, *x = launch.in(1).as<float>() + start,
                *weight = launch.in(2).as<float>() + first_channel;
    const Statistics* statistics = launch.in(3).as<Statistics>() + first_channel;
    float* const dparameters = launch.out(1).as<float>() + 2 * first_channel;
    for (int64_t c = 0; c < channels; ++c) slab.origin(c) = statistics[c].mean;
    slab.sum(x, dy);
    for (int64_t c = 0; c < channels; ++c) {
      const double dweight =
          (slab.products()[c] - statistics[c].rest_of_mean * slab.sums()[c]) * statistics[c].scale;
      dparameters[2 * c] = static_cast<float>(dweight);
      dparameters[2 * c + 1] = static_cast<float>(slab.sums()[c]);
      slab.products()[c] = dweight * weight[c];
      slab.sums()[c] *= weight[c];
    }
    for (int64_t first = 0; first < channels; first += group) {
      const double mean_h = slab.mean_of(slab.sums(), first),
                   mean_hz = slab.mean_of(slab.products(), first);
      const double scale = statistics[first].scale, rest = statistics[first].rest_of_mean;
      for (int64_t c = first; c < first + group; ++c) {
        slab.factor(0, c) = static_cast<float>(scale);
        slab.factor(1, c) = static_cast<float>((rest * scale * mean_hz - mean_h) * scale);
        slab.factor(2, c) = static_cast<float>(-mean_hz * scale);
        slab.factor(3, c) = static_cast<float>(weight[c] * scale);
      }
    }
    slab.map(x, dy, launch.out().as<float>() + start);
  });
}

}  // namespace reel::detail::host
