// 3x3 convolutions with a quarter to a half of the multiplications.
//
// An image is cut into tiles. A transform takes each tile to 16 or 36 points, at which convolving
// is multiplying, so each point is one matrix product over the channels. Another transform leads
// back. The first one would spread a NaN or an infinity over its tile, so tiles whose results are
// not finite are computed again, directly.
#include <reel/internal/scratch.h>

#include "core/thread_pool.h"
#include "cpu/conv.h"
#include "cpu/products.h"

namespace reel::detail::host {
namespace {

int64_t point_count(int side) { return int64_t{side + 2} * (side + 2); }
const WinogradLoops& loops_for(int side) { return simd().winograd[side == 4 ? 1 : 0]; }

/// The stride between matrices of that size. A power of 2 would crowd a few sets of the cache.
int64_t spaced(int64_t elements) { return ceil_div(elements, 32) * 32 + 16; }

/// The points of one tile, where each point has a matrix of its own.
Grid points_at(float* first, int side, int64_t stride) {
  return {first, (side + 2) * stride, stride};
}

/// The tiles of all images, as rows of tiles. Some of those rows make a band, which goes through
/// the products at once.
class Tiling {
 public:
  Tiling(const ConvSizes& s, int side)
      : across(ceil_div(s.attrs.columns.out, side)),
        down(ceil_div(s.attrs.rows.out, side)),
        s_(s),
        side_(side) {
    // The points of a band stay in the cache, unless the weights do not: then those count more.
    constexpr int64_t cached_floats = 48 << 10, most_cached_weights = 160 << 10;
    const int64_t points = point_count(side);
    const int64_t wanted = points * s.in * s.out > most_cached_weights
                               ? 64
                               : std::max<int64_t>(cached_floats / (points * (s.in + s.out)), 24);
    bands = ceil_div(s.images * down, std::max<int64_t>(wanted / across, 1));
    most_tiles = ceil_div(s.images * down, bands) * across;
  }

  [[nodiscard]] int64_t first_row(int64_t band) const { return s_.images * down * band / bands; }

  /// Transforms the inputs of each tile of a band, or its outputs, to a row of each point's matrix.
  void to_points(int64_t band, bool are_inputs, const float* images, float* points,
                 int64_t stride) const {
    const auto transform =
        are_inputs ? loops_for(side_).from_inputs : loops_for(side_).from_outputs;
    const int64_t channels = are_inputs ? s_.in : s_.out;
    for (int64_t row = first_row(band), end = first_row(band + 1); row < end; ++row) {
      each_tile(row, are_inputs, const_cast<float*>(images), [&](const Grid& pixels) {
        transform(points_at(points, side_, stride), pixels, channels, nullptr);
        points += channels;
      });
    }
  }

  /// Calls `visit` with the pixels that each tile of a row reads, or with those that it writes.
  void each_tile(int64_t row, bool are_inputs, float* images, const auto& visit) const {
    const Slide &rows = s_.attrs.rows, &columns = s_.attrs.columns;
    const int64_t height = are_inputs ? rows.in : rows.out,
                  width = are_inputs ? columns.in : columns.out,
                  channels = are_inputs ? s_.in : s_.out;
    const int64_t top = row % down * side_ - (are_inputs ? rows.padding : 0);
    float* const line =
        images + (row / down * height + std::clamp<int64_t>(top, 0, height - 1)) * width * channels;
    for (int64_t k = 0, left = are_inputs ? -columns.padding : 0; k < across; ++k, left += side_) {
      visit(Grid{line + std::clamp<int64_t>(left, 0, width - 1) * channels, width * channels,
                 channels, std::max<int64_t>(-top, 0), height - top, std::max<int64_t>(-left, 0),
                 width - left});
    }
  }

  const int64_t across, down;
  int64_t bands, most_tiles;

 private:
  const ConvSizes& s_;
  int side_;
};

int64_t padded_columns(int64_t columns, int64_t width) { return ceil_div(columns, width) * width; }

/// Computes rows of tiles directly. It packs the taps when it is first needed.
class DirectRows {
 public:
  explicit DirectRows(const WinogradCall& call) : call_(call) {}

  void compute(int64_t image, int64_t top, int64_t height, float* y) {
    const ConvSizes& s = call_.sizes;
    const int64_t width = tile_panel_width(s.out, f32);
    if (!room_.data())
      pack_panels(call_.taps, width, room_.take(padded_columns(s.out, width) * s.patch()));
    ConvSizes part{s.attrs, 1, s.in, s.out};
    part.attrs.rows.out = height;
    part.attrs.rows.padding -= top;
    const Panels panels{room_.data(), {width}};
    DirectConv<float>::forward(part, call_.x + image * s.in_pixels() * s.in, nullptr, call_.bias, y,
                               nullptr, &panels);
  }

 private:
  const WinogradCall& call_;
  Scratch<float> room_;
};

/// Calls `multiply(q)` for each point. Threads share those where there are too few bands.
void each_point(const ConvSizes& s, int side, int64_t tiles, const auto& multiply) {
  parallel_for(point_count(side), 0.03 * static_cast<double>(tiles * s.in * s.out),
               [&](int64_t begin, int64_t end) {
                 for (int64_t q = begin; q < end; ++q) multiply(q);
               });
}

}  // namespace

double winograd_cost(const ConvSizes& s, int side, bool has_lasting_weights) {
  // Each in multiplications: to transform an element, to fetch a weight, and to prepare one.
  constexpr double transforming = 8, fetching = 6, preparing = 24;
  const auto weights = static_cast<double>(s.in * s.out);
  if (side == 0)
    return static_cast<double>(s.taps()) * weights *
           (static_cast<double>(s.images * s.out_pixels()) + fetching);
  const auto tiles = static_cast<double>(s.images * ceil_div(s.attrs.rows.out, side) *
                                         ceil_div(s.attrs.columns.out, side));
  return static_cast<double>(point_count(side)) *
         (tiles * (weights + transforming * static_cast<double>(s.in + s.out)) +
          weights * (fetching + (has_lasting_weights ? 0 : preparing)));
}

int winograd_side(const ConvSizes& s, bool has_lasting_weights) {
  const auto suits = [](const Slide& f) {
    return f.kernel == 3 && f.stride == 1 && f.dilation == 1 && f.in > 0;
  };
  const int64_t lanes = std::max(simd().vector_bytes / 4, 8);
  if (s.attrs.groups != 1 || !suits(s.attrs.rows) || !suits(s.attrs.columns) ||
      std::min(s.in, s.out) < 16 || s.in % lanes != 0 || s.out % lanes != 0)
    return 0;
  return std::ranges::min({0, 2, 4}, {}, [&](int side) {
    // The direct form rounds less, so it wins a close race.
    return winograd_cost(s, side, has_lasting_weights) * (side == 0 ? 0.85 : 1);
  });
}

int64_t winograd_elements(const ConvSizes& s, const Packing& packing) {
  return point_count(packing.winograd) * spaced(padded_columns(s.out, packing.width) * s.in);
}

// A panel has the same form before and after, so the transform takes all of it as channels.
void pack_for_winograd(const Layout& taps, const Packing& packing, float* room) {
  const int64_t out = taps.sizes[0], in = taps.sizes[3], width = packing.width, panel = in * width;
  const int64_t stride = spaced(padded_columns(out, width) * in);
  parallel_for(ceil_div(out, width), 10 * static_cast<double>(panel),
               [&](int64_t begin, int64_t end) {
                 const Scratch<float> plain(9 * panel);
                 for (int64_t k = begin; k < end; ++k) {
                   Layout part = taps;
                   part.data = taps.as<float>() + k * width * taps.strides[0];
                   part.sizes[0] = std::min(width, out - k * width);
                   part.numel = 9 * in * part.sizes[0];
                   pack_panels(part, width, plain.data());
                   loops_for(packing.winograd)
                       .from_taps(points_at(room + k * panel, packing.winograd, stride),
                                  {plain.data(), 3 * panel, panel}, panel, nullptr);
                 }
               });
}

void convolve_by_winograd(const WinogradCall& call) {
  const auto& s = call.sizes;
  const int side = call.side;
  const Packing packing =
      call.panels ? call.panels->packing : Packing{tile_panel_width(s.out, f32), false, side};
  const Scratch<float> own(call.panels ? 0 : winograd_elements(s, packing));
  if (!call.panels) pack_for_winograd(call.taps, packing, own.data());
  const float* const weights =
      call.panels ? static_cast<const float*>(call.panels->first) : own.data();

  const Tiling tiling(s, side);
  const int64_t points = point_count(side), weight_stride = winograd_elements(s, packing) / points,
                in_stride = spaced(tiling.most_tiles * s.in),
                out_stride = spaced(tiling.most_tiles * s.out), line = s.attrs.columns.out * s.out;
  const double nanoseconds =
      0.03 * winograd_cost(s, side, true) / static_cast<double>(tiling.bands);
  parallel_for(tiling.bands, nanoseconds, [&](int64_t begin, int64_t end) {
    const Scratch<float> inputs(points * in_stride), outputs(points * out_stride);
    DirectRows direct(call);
    for (int64_t band = begin; band < end; ++band) {
      const int64_t first = tiling.first_row(band), last = tiling.first_row(band + 1),
                    tiles = (last - first) * tiling.across;
      tiling.to_points(band, true, call.x, inputs.data(), in_stride);
      each_point(s, side, tiles, [&](int64_t q) {
        Product<float> p{tiles,   s.out, s.in, &inputs[q * in_stride],   s.in, 1,
                         nullptr, 0,     0,    &outputs[q * out_stride], s.out};
        p.use({weights + q * weight_stride, packing});
        simd().floats.multiply(p);
      });
      float* from = outputs.data();
      for (int64_t row = first; row < last; ++row) {
        bool is_finite = true;
        tiling.each_tile(row, false, call.y, [&](const Grid& pixels) {
          is_finite &= loops_for(side).to_outputs(pixels, points_at(from, side, out_stride), s.out,
                                                  call.bias);
          from += s.out;
        });
        const int64_t image = row / tiling.down, top = row % tiling.down * side,
                      height = std::min<int64_t>(side, s.attrs.rows.out - top);
        float* const y = call.y + (image * s.attrs.rows.out + top) * line;
        if (!is_finite) direct.compute(image, top, height, y);
        if (call.epilogue) (*call.epilogue)(y, height* line);
      }
    }
  });
}

bool weight_grad_by_winograd(const ConvSizes& s, int side, const float* x, const float* dy,
                             float* sums) {
  const Tiling tiling(s, side);
  const int64_t points = point_count(side), size = s.in * s.out, stride = spaced(size),
                in_stride = spaced(tiling.most_tiles * s.in),
                out_stride = spaced(tiling.most_tiles * s.out);
  const Scratch<float> inputs(points * in_stride), terms(points * out_stride),
      totals(points * stride);
  for (int64_t band = 0; band < tiling.bands; ++band) {
    const int64_t tiles = (tiling.first_row(band + 1) - tiling.first_row(band)) * tiling.across;
    tiling.to_points(band, true, x, inputs.data(), in_stride);
    tiling.to_points(band, false, dy, terms.data(), out_stride);
    each_point(s, side, tiles, [&](int64_t q) {
      float* const total = &totals[q * stride];
      simd().floats.multiply({s.in, s.out, tiles, &inputs[q * in_stride], 1, s.in,
                              &terms[q * out_stride], s.out, 1, total, s.out,
                              band == 0 ? nullptr : total, s.out});
    });
  }
  return loops_for(side).to_taps({sums, 3 * size, size}, points_at(totals.data(), side, stride),
                                 size, nullptr);
}

}  // namespace reel::detail::host
