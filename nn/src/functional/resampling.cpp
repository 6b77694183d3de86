// Ops that read a tensor at other places: beyond its edges, or between its elements.
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/internal/observer.h>
#include <reel/nn/functional.h>
#include <reel/ops.h>

#include <algorithm>
#include <cmath>

namespace reel::nn {
namespace {

using namespace detail;

/// What lies `width` places before or after x along the axis.
Tensor border(const Tensor& x, int axis, int64_t width, bool is_after, PadMode mode) {
  const int64_t size = x.size(axis);
  if (mode == PadMode::circular) return narrow(x, axis, is_after ? 0 : size - width, width);
  if (mode == PadMode::reflect)
    return flip(narrow(x, axis, is_after ? size - 1 - width : 1, width), axis);
  Shape shape = x.shape();
  shape.set(axis, width);
  return expand(narrow(x, axis, is_after ? size - 1 : 0, 1), shape);
}

constexpr const char* op = "interpolate";

/// Keys, "Cubic convolution interpolation for digital image processing" (1981), with a = -0.75.
double cubic_weight(double distance) {
  constexpr double a = -0.75;
  const double d = std::abs(distance);
  return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : ((d - 5) * d + 8) * d * a - 4 * a;
}

/// The resizing of one axis.
struct Resize {
  /// Where element i of the result lies in the input.
  [[nodiscard]] double source_of(int64_t i, const InterpolateOptions& options) const {
    const auto at = static_cast<double>(i);
    if (options.align_corners)
      return to == 1 ? 0 : at * static_cast<double>(from - 1) / static_cast<double>(to - 1);
    const auto scaled = [&](double x) {
      return factor > 0 ? x / factor : x * static_cast<double>(from) / static_cast<double>(to);
    };
    if (options.mode == Interpolation::nearest) return scaled(at);
    if (options.mode == Interpolation::nearest_exact) return scaled(at + 0.5);
    const double centre = scaled(at + 0.5) - 0.5;
    return options.mode == Interpolation::bicubic ? centre : std::max(centre, 0.0);
  }

  /// A weighted sum of a few copies of x, each picked along the axis.
  [[nodiscard]] Tensor operator()(const Tensor& x, int taps,
                                  const InterpolateOptions& options) const {
    Tensor total;
    for (int tap = 0; tap < taps; ++tap) {
      std::vector<int64_t> index(static_cast<size_t>(to));
      std::vector<double> weights(index.size());
      for (int64_t i = 0; i < to; ++i) {
        const double source = source_of(i, options),
                     place = std::floor(source) + tap - (taps == 4 ? 1 : 0);
        index[i] = std::clamp<int64_t>(static_cast<int64_t>(place), 0, from - 1);
        weights[i] = taps == 4 ? cubic_weight(source - place) : 1 - std::abs(source - place);
      }
      Tensor picked = pick_slices(op, x, axis, tensor(index).to(x.device()));
      if (taps == 1) return picked;
      const Tensor weight =
          spread_index(tensor(weights).to(x.dtype()).to(x.device()), axis, picked.shape());
      total = tap == 0
                  ? std::move(picked) * weight
                  : ternary(op, Prim::multiply_add, std::move(picked), weight, std::move(total));
    }
    return total;
  }

  int axis;
  int64_t from, to;
  double factor;  // 0 if the size was given
};

Resize resize_of(const Tensor& x, int axis, const InterpolateOptions& options) {
  Resize resize{axis, x.size(axis), 0, 0};
  if (options.scale_factor.empty()) {
    resize.to = options.size[options.size.size() == 1 ? 0 : axis - 2];
  } else {
    resize.factor = options.scale_factor[options.scale_factor.size() == 1 ? 0 : axis - 2];
    const double size = resize.factor * static_cast<double>(resize.from);
    resize.to = size >= 1 ? static_cast<int64_t>(std::min(size, 0x1p62)) : 0;
  }
  if (resize.from < 1 || resize.to < 1 || resize.to > 1 << 24)
    fail(op, "needs sizes from 1 to 2^24, got ", resize.from, " to ", resize.to, " along axis ",
         axis);
  return resize;
}

}  // namespace

Tensor pad(const Tensor& x, const std::vector<int64_t>& widths, PadMode mode) {
  const int rank = layout_of("pad", x).rank, pairs = static_cast<int>(widths.size() / 2);
  if (widths.size() % 2 != 0 || pairs > rank)
    fail("pad", "needs two widths for each of up to ", rank, " axes, got ", widths.size());
  Tensor y = x;
  for (int k = 0; k < pairs; ++k) {
    const int axis = rank - 1 - k;
    const int64_t before = widths[2 * k], after = widths[2 * k + 1], size = x.size(axis);
    if (before == 0 && after == 0) continue;
    const int64_t most = mode == PadMode::reflect                 ? std::max<int64_t>(size - 1, 0)
                         : mode == PadMode::circular || size == 0 ? size
                                                                  : INT32_MAX;
    if (std::min(before, after) < 0 || std::max(before, after) > most)
      fail("pad", "axis ", axis, " of shape ", x.shape(), " takes widths from 0 to ", most,
           " in this mode, got ", before, " and ", after);
    y = cat({border(y, axis, before, false, mode), y, border(y, axis, after, true, mode)}, axis);
  }
  return y;
}

Tensor interpolate(const Tensor& x, const InterpolateOptions& options) {
  using enum Interpolation;
  const bool is_nearest = options.mode == nearest || options.mode == nearest_exact;
  const int rank = options.mode == linear ? 3 : 4;
  require_rank(op, "the input, for this mode,", x, is_nearest ? 3 : rank,
               is_nearest ? max_rank : rank);
  if (!is_nearest) require_floating(op, x);
  if (is_nearest && options.align_corners)
    fail(op, "align_corners is for the linear and cubic modes");
  const size_t count = options.size.size() + options.scale_factor.size(),
               axes = x.shape().size() - 2;
  if ((options.size.size() == 0) == options.scale_factor.empty() || (count != 1 && count != axes))
    fail(op, "needs a size or else a scale_factor, with one number or one for each of ", axes,
         " axes");
  std::vector<Resize> resizes;
  for (int axis = 2; axis < x.ndim(); ++axis) resizes.push_back(resize_of(x, axis, options));
  // Picking along the last axis is the slowest, so it meets the tensor where that is smallest.
  if (resizes[0].to > resizes[0].from) std::ranges::reverse(resizes);
  const int taps = is_nearest ? 1 : options.mode == bicubic ? 4 : 2;
  Tensor y = x;
  for (const Resize& resize : resizes) {
    // As in PyTorch, the linear modes leave an axis alone whose size stays, whatever the factor.
    if (resize.from == resize.to && !is_nearest && options.mode != bicubic) continue;
    y = resize(y, taps, options);
  }
  // The runtimes have no Resize between elements of f64.
  if (is_exporting() && (is_nearest || x.dtype() == f32) && Access::array(y) != Access::array(x)) {
    std::vector<double> numbers{static_cast<double>(taps), options.mode == nearest_exact ? 0.5 : 0,
                                options.align_corners ? 1.0 : 0};
    for (int axis = 2; axis < x.ndim(); ++axis)
      numbers.push_back(resize_of(x, axis, options).factor);
    note_composite(Composite::resize, {x}, numbers, {y});
  }
  return y;
}

}  // namespace reel::nn
