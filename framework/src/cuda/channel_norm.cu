// Batch, group and instance norm in three launches: sum each channel in pieces, settle each group,
// and map. The formulas are those of cpu/channel_norm.cpp.
#include "cuda/common.h"

namespace reel::detail::cuda {
namespace {

struct Statistics {
  float mean, rest_of_mean, scale, deviation;
};

struct Sums {
  double sum, products;
};

/// A channel's result is (x - origin) * scale * slope + shift, plus dy * gain in the gradient.
struct Factors {
  float origin, scale, slope, shift, gain;
};

/// x is [slabs, rows, channels, inner]. A plane is one channel of one slab.
struct Planes {
  int64_t count, rows, channels, inner, group, pieces;
  const float* x;
  const float* dy;  // null in the forward pass
  const float* weight;
  Statistics* statistics;
  Sums* sums;  // [count, pieces]
  Factors* factors;

  [[nodiscard]] __device__ int64_t start_of(int64_t plane) const {
    return (plane + Loops<1>::divide(plane, channels) * (rows - 1) * channels) * inner;
  }

  /// Counting from a group's first element keeps a large mean from costing precision.
  [[nodiscard]] __device__ double origin_of(int64_t plane) const {
    return dy ? statistics[plane].mean : x[start_of(Loops<1>::divide(plane, group) * group)];
  }

  [[nodiscard]] __device__ double group_size() const { return double(rows * group * inner); }
};

__device__ Sums summed(const Team& team, const Sums& own) {
  const auto add = [](double a, double b) { return a + b; };
  return {team.fold(own.sum, add), team.fold(own.products, add)};
}

struct SumPieces {
  Planes p;

  __device__ void operator()(const Team& team, int64_t i) const {
    const int64_t piece = Loops<1>::divide(i, p.count), plane = i - piece * p.count;
    const int64_t start = p.start_of(plane);
    const double origin = p.origin_of(plane);
    Sums own{};
    for (int64_t k = piece * team.size + team.lane; k < p.rows * p.inner;
         k += p.pieces * team.size) {
      const int64_t at = start + k + Loops<1>::divide(k, p.inner) * (p.channels - 1) * p.inner;
      const double gap = p.x[at] - origin, term = p.dy ? p.dy[at] : gap;
      own = {own.sum + term, std::fma(term, gap, own.products)};
    }
    const Sums total = summed(team, own);
    if (team.lane == 0) p.sums[plane * p.pieces + piece] = total;
  }
};

struct SettleGroup {
  Planes p;
  const float* bias;
  double eps;

  __device__ void operator()(const Team& team, int64_t i) const {
    const int64_t first = i * p.group;
    Sums own{};
    for (int64_t k = first * p.pieces + team.lane; k < (first + p.group) * p.pieces; k += team.size)
      own = {own.sum + p.sums[k].sum, own.products + p.sums[k].products};
    const Sums total = summed(team, own);
    const double gap = total.sum / p.group_size(), origin = p.origin_of(first);
    const double variance = scalar_math::maximum(total.products / p.group_size() - gap * gap, 0.0);
    const auto mean = float(origin + gap);
    const double rest = origin - mean + gap, scale = 1 / std::sqrt(variance + eps);
    for (int64_t c = first + team.lane; c < first + p.group; c += team.size) {
      p.statistics[c] = {mean, float(rest), float(scale), float(std::sqrt(variance))};
      p.factors[c] = {mean, float(scale * p.weight[c]), 1,
                      float(bias[c] - rest * scale * p.weight[c]), 0};
    }
  }
};

struct SettleGradient {
  Planes p;
  float* dparameters;

  __device__ void operator()(const Team& team, int64_t i) const {
    const int64_t first = i * p.group;
    const Statistics known = p.statistics[first];
    const double scale = known.scale, rest = known.rest_of_mean;
    double mean_h = 0, mean_hz = 0;
    for (int64_t c = first; c < first + p.group; ++c) {
      Sums own{};
      for (int64_t k = c * p.pieces + team.lane; k < (c + 1) * p.pieces; k += team.size)
        own = {own.sum + p.sums[k].sum, own.products + p.sums[k].products};
      const auto [dbias, products] = summed(team, own);
      const double dweight = (products - rest * dbias) * scale;
      if (team.lane == 0)
        dparameters[2 * c] = float(dweight), dparameters[2 * c + 1] = float(dbias);
      mean_h += dbias * p.weight[c] / p.group_size();
      mean_hz += dweight * p.weight[c] / p.group_size();
    }
    for (int64_t c = first + team.lane; c < first + p.group; c += team.size) {
      p.factors[c] = {known.mean, known.scale, float(-mean_hz * scale),
                      float((rest * scale * mean_hz - mean_h) * scale), float(p.weight[c] * scale)};
    }
  }
};

template <int Width>
struct MapChannels {
  Planes p;
  float* out;

  __device__ void operator()(int64_t i) const {
    using Floats = Bundle<float, Width>;
    const int64_t line = Loops<1>::divide(i * Width, p.inner),
                  row = Loops<1>::divide(line, p.channels);
    const Factors f = p.factors[line + (Loops<1>::divide(row, p.rows) - row) * p.channels];
    Floats values = reinterpret_cast<const Floats*>(p.x)[i];
    for (float& x : values.items) x = std::fma((x - f.origin) * f.scale, f.slope, f.shift);
    if (p.dy) {
      const Floats dy = reinterpret_cast<const Floats*>(p.dy)[i];
      for (int k = 0; k < Width; ++k)
        values.items[k] = std::fma(dy.items[k], f.gain, values.items[k]);
    }
    reinterpret_cast<Floats*>(out)[i] = values;
  }
};

/// `settle` makes the functor of the second launch from the planes.
void normalize(const Launch& launch, const Layout& x, const float* dy, const Layout& weight,
               const Layout& statistics, const auto& settle) {
  const int64_t rows = x.sizes[1], inner = x.sizes[3], count = x.sizes[0] * x.sizes[2];
  const int64_t group = launch.attrs<ChannelNormAttrs>().group;
  // With channels last, a team is one thread, and neighbouring threads take neighbouring channels.
  const int size = team_size(std::min(inner, rows * inner / 4));
  const int64_t pieces =
      std::clamp<int64_t>(rows * inner / (16 * size), 1, ceil_div(busy_threads, count * size));
  const Temporary<Sums> sums(count * pieces);
  const Temporary<Factors> factors(count);
  const Planes planes{count,
                      rows,
                      x.sizes[2],
                      inner,
                      group,
                      pieces,
                      x.as<float>(),
                      dy,
                      weight.as<float>(),
                      statistics.as<Statistics>(),
                      sums.data(),
                      factors.data()};
  each_team(count * pieces, size, SumPieces{planes});
  each_team(count / group, team_size(std::max(group, pieces)), settle(planes));
  float* const out = launch.out().as<float>();
  if (inner % 4 == 0 && is_aligned<4>(planes.x) && is_aligned<4>(dy) && is_aligned<4>(out))
    return each_index(x.numel / 4, MapChannels<4>{planes, out});
  each_index(x.numel, MapChannels<1>{planes, out});
}

}  // namespace

void channel_norm(const Launch& launch) {
  normalize(launch, launch.in(0), nullptr, launch.in(1), launch.out(1), [&](const Planes& planes) {
    return SettleGroup{planes, launch.in(2).as<float>(), launch.attrs<ChannelNormAttrs>().eps};
  });
}

void channel_norm_grad(const Launch& launch) {
  normalize(
      launch, launch.in(1), launch.in(0).as<float>(), launch.in(2), launch.in(3),
      [&](const Planes& planes) { return SettleGradient{planes, launch.out(1).as<float>()}; });
}

}  // namespace reel::detail::cuda
