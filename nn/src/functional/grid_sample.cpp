#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/nn/functional.h>
#include <reel/ops.h>

#include <algorithm>

namespace reel::nn {
namespace {

using namespace detail;

/// Coordinates from -1 to 1 as places along an axis of `size` pixels, whose centres are whole.
Tensor pixel_places(const Tensor& coordinates, int64_t size, const GridSampleOptions& options) {
  const auto last = static_cast<double>(size - 1);
  const double start = options.align_corners ? 0 : -0.5, span = last - 2 * start;
  Tensor places = (coordinates + 1) * (span / 2) + start;
  if (options.padding_mode == GridPadding::zeros) return places;
  if (options.padding_mode == GridPadding::reflection && span > 0) {
    const Tensor offset = places - start;
    places = abs(offset - 2 * span * round(offset / (2 * span))) + start;
  }
  return clamp(places, 0, last);
}

/// Whole places along an axis.
struct Pixels {
  Pixels(const Tensor& places, int64_t size)
      : is_inside((places >= 0) & (places < size)), index(where(is_inside, places, 0).to(i64)) {}

  Tensor is_inside, index;
};

}  // namespace

Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options) {
  const char* op = "grid_sample";
  require_rank(op, "the input", x, 4, 4);
  require_rank(op, "the grid", grid, 4, 4);
  require_floating(op, x);
  require_same_dtype(op, x, grid);
  require_same_device(op, x, grid);
  require_shape(op, "the grid", grid, {x.size(0), grid.size(1), grid.size(2), 2});
  if (options.mode != Interpolation::bilinear && options.mode != Interpolation::nearest)
    fail(op, "the mode must be bilinear or nearest");
  const int64_t height = x.size(2), width = x.size(3);
  if (std::min(height, width) < 1 || std::max(height, width) > 1 << 24)
    fail(op, "needs images with sides from 1 to 2^24, got shape ", x.shape());

  const Tensor planes = flatten(x, 2), points = unsqueeze(flatten(grid, 1, 2), 1);
  const Tensor across = pixel_places(select(points, -1, 0), width, options);
  const Tensor down = pixel_places(select(points, -1, 1), height, options);
  const auto read = [&](const Pixels& rows, const Pixels& columns) {
    const Tensor index = broadcast_to(op, rows.index * width + columns.index,
                                      {x.size(0), x.size(1), points.size(2)});
    return where(rows.is_inside & columns.is_inside, pick(op, planes, 2, index), 0);
  };
  const Shape shape{x.size(0), x.size(1), grid.size(1), grid.size(2)};
  if (options.mode == Interpolation::nearest) {
    // The rounded places have no gradient, but they hand on a NaN.
    const Tensor row = round(down), column = round(across), both = row + column;
    return reshape(where(isnan(both), both, read({row, height}, {column, width})), shape);
  }

  const Tensor top = floor(down.detach()), left = floor(across.detach());
  const Pixels first(left, width), second(left + 1, width);
  const auto blend = [](const Tensor& a, const Tensor& b, const Tensor& share) {
    return (1 - share) * a + share * b;
  };
  const auto read_row = [&](const Pixels& rows) {
    return blend(read(rows, first), read(rows, second), across - left);
  };
  return reshape(blend(read_row({top, height}), read_row({top + 1, height}), down - top), shape);
}

}  // namespace reel::nn
