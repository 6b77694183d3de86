#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/internal/image_sampling.h>
#include <reel/internal/observer.h>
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
  Tensor places = ternary("grid_sample", Prim::multiply_add, coordinates + 1, span / 2, start);
  if (options.padding_mode == GridPadding::zeros) return places;
  if (options.padding_mode == GridPadding::reflection && span > 0) {
    const Tensor offset = places - start;
    places = abs(offset - 2 * span * round(offset / (2 * span))) + start;
  }
  return clamp(places, 0, last);
}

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

  const Tensor points = flatten(grid, 1, 2);
  const Tensor across = pixel_places(select(points, -1, 0), width, options);
  const Tensor down = pixel_places(select(points, -1, 1), height, options);
  const SampleAttrs attrs{options.mode == Interpolation::nearest};
  const bool suits_kernel = !x.device().is_gpu() && !grid.empty() && !modes.writes_source &&
                            !is_exporting() && (x.dtype() == f64 || height * width <= 1 << 24);
  return reshape(suits_kernel ? apply(Prim::sample_image, attrs, x, across, down)
                              : sampled_by_gathers(attrs, x, across, down),
                 {x.size(0), x.size(1), grid.size(1), grid.size(2)});
}

}  // namespace reel::nn
