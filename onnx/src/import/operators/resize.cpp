// Resize, one axis after the other: each new element is a weighted sum of a few old ones.
#include <algorithm>
#include <cmath>

#include "import/operator.h"

namespace reel::detail::onnx {
namespace {

enum class Mode : uint8_t { nearest, linear, cubic };
enum class Coordinates : uint8_t {
  half_pixel,
  symmetric,
  pytorch,
  align_corners,
  asymmetric,
  crop,
  pixel_centres
};

constexpr double longest_axis = 1 << 24;

/// The change of one axis.
struct Stretch {
  /// Where new element i lies among the old ones.
  [[nodiscard]] double source_of(double i, Coordinates coordinates) const {
    const double exact = scale * from;  // the new size, before it is rounded
    switch (coordinates) {
      case Coordinates::symmetric:
        return from / 2 * (1 - to / exact) + (i + 0.5) / scale - 0.5;
      case Coordinates::pytorch:
        return to == 1 ? 0 : (i + 0.5) / scale - 0.5;
      case Coordinates::align_corners:
        return to == 1 ? 0 : i * (from - 1) / (to - 1);
      case Coordinates::asymmetric:
        return i / scale;
      case Coordinates::crop:
        return (from - 1) * (to == 1 ? (start + end) / 2 : start + i * (end - start) / (to - 1));
      case Coordinates::pixel_centres:
        return (i + 0.5) / scale;
      default:
        return (i + 0.5) / scale - 0.5;
    }
  }

  int axis;
  double from, to = 0, scale = 0;
  double start = 0, end = 1;  // of the region, as shares of the axis
};

std::vector<Stretch> stretches_of(const Invocation& node, const Tensor& x) {
  std::vector<int> axes = wrapped_axes(node.list("axes"), x.ndim());
  for (int axis = axes.empty() ? 0 : x.ndim(); axis < x.ndim(); ++axis) axes.push_back(axis);
  const std::vector<double> region = node.reals(1), scales = node.reals(2), sizes = node.reals(3);
  if ((sizes.empty() ? scales : sizes).size() != axes.size())
    refuse("needs a scale or a size for each of ", axes.size(), " axes");
  std::vector<Stretch> all;
  double least = HUGE_VAL, most = 0;
  for (size_t k = 0; k < axes.size(); ++k) {
    Stretch& each = all.emplace_back(Stretch{axes[k], static_cast<double>(x.size(axes[k]))});
    // In f32, as the scale is: 10 times 0.7f is 7 there, and just under it in f64.
    each.to = sizes.empty() ? std::floor(static_cast<float>(scales[k] * each.from)) : sizes[k];
    each.scale = sizes.empty() ? scales[k] : each.to / each.from;
    least = std::min(least, each.scale);
    most = std::max(most, each.scale);
    if (region.size() != 2 * axes.size()) continue;
    each.start = region[k];
    each.end = region[axes.size() + k];
  }
  const size_t policy = node.choice("keep_aspect_ratio_policy", "stretch not_larger not_smaller");
  for (Stretch& each : all) {
    if (policy == 0 || sizes.empty()) break;
    each.scale = policy == 1 ? least : most;
    each.to = std::round(each.scale * each.from);
  }
  return all;
}

class Resampler {
 public:
  explicit Resampler(const Invocation& node)
      : node_(node),
        mode_(static_cast<Mode>(node.choice("mode", "nearest linear cubic"))),
        coordinates_(static_cast<Coordinates>(
            node.choice("coordinate_transformation_mode",
                        "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners "
                        "asymmetric tf_crop_and_resize tf_half_pixel_for_nn"))),
        rounding_(node.choice("nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil")),
        a_(node.real("cubic_coeff_a", -0.75)),
        excludes_outside_(node.flag("exclude_outside")) {}

  [[nodiscard]] Tensor operator()(const Tensor& x, const Stretch& stretch) const {
    const bool crops = coordinates_ == Coordinates::crop;
    if (stretch.to == stretch.from && (stretch.scale == 1 || x.size(stretch.axis) == 0) &&
        (!crops || (stretch.start == 0 && stretch.end == 1)))
      return x;
    if (!(stretch.to >= 1 && stretch.to <= longest_axis && stretch.from >= 1))
      refuse("needs sizes from 1 to 2^24, got ", stretch.from, " to ", stretch.to);
    std::vector<double> sources(static_cast<size_t>(stretch.to));
    for (size_t i = 0; i < sources.size(); ++i) {
      sources[i] = stretch.source_of(static_cast<double>(i), coordinates_);
      if (!(std::abs(sources[i]) < 0x1p40)) refuse("its region is not finite");
    }
    Tensor y = mode_ == Mode::nearest ? nearest(x, stretch, sources) : blended(x, stretch, sources);
    if (!crops) return y;
    const Tensor at = along(tensor(sources), stretch.axis, x.ndim()).to(x.device());
    return where((at < 0) | (at > stretch.from - 1), node_.real("extrapolation_value", 0), y);
  }

 private:
  static Tensor picked(const Tensor& x, const Stretch& stretch, const std::vector<double>& places) {
    Integers index;
    for (const double place : places)
      index.push_back(static_cast<int64_t>(std::clamp(place, 0.0, stretch.from - 1)));
    return index_select(x, stretch.axis, tensor(index).to(x.device()));
  }

  [[nodiscard]] Tensor nearest(const Tensor& x, const Stretch& stretch,
                               std::vector<double> places) const {
    for (double& place : places) {
      place = static_cast<float>(place);  // so that a place on the edge between two stays there
      const double choices[] = {std::ceil(place - 0.5), std::floor(place + 0.5), std::floor(place),
                                std::ceil(place)};
      place = choices[rounding_];
    }
    return picked(x, stretch, places);
  }

  /// The cubic is that of Keys, "Cubic convolution interpolation for digital image processing".
  [[nodiscard]] double filter(double distance) const {
    const double d = std::abs(distance);
    if (mode_ == Mode::linear) return std::max(1 - d, 0.0);
    if (d <= 1) return ((a_ + 2) * d - (a_ + 3)) * d * d + 1;
    return d < 2 ? (((d - 5) * d + 8) * d - 4) * a_ : 0;
  }

  [[nodiscard]] Tensor blended(const Tensor& x, const Stretch& stretch,
                               const std::vector<double>& sources) const {
    // Against aliasing, the filter widens by as much as the axis shrinks.
    const double sharpness = node_.flag("antialias") ? std::min(stretch.scale, 1.0) : 1;
    const auto reach = static_cast<int64_t>(std::ceil((mode_ == Mode::linear ? 1 : 2) / sharpness));
    const auto weight_of = [&](double source, int64_t tap) {
      const double place = std::floor(source) + static_cast<double>(tap);
      const bool is_outside = place < 0 || place >= stretch.from;
      return excludes_outside_ && is_outside ? 0 : filter((place - source) * sharpness);
    };
    std::vector<double> totals(sources.size()), places = totals, weights = totals;
    for (size_t i = 0; i < sources.size(); ++i) {
      for (int64_t tap = 1 - reach; tap <= reach; ++tap) totals[i] += weight_of(sources[i], tap);
    }
    Tensor y;
    for (int64_t tap = 1 - reach; tap <= reach; ++tap) {
      for (size_t i = 0; i < sources.size(); ++i) {
        places[i] = std::floor(sources[i]) + static_cast<double>(tap);
        weights[i] = totals[i] == 0 ? 0 : weight_of(sources[i], tap) / totals[i];
      }
      Tensor term =
          picked(x, stretch, places) *
          along(tensor(weights, promoted(x.dtype(), f32)), stretch.axis, x.ndim()).to(x.device());
      y = y.defined() ? std::move(y) + std::move(term) : std::move(term);
    }
    return y;
  }

  const Invocation& node_;
  Mode mode_;
  Coordinates coordinates_;
  size_t rounding_;
  double a_;
  bool excludes_outside_;
};

Results resized(const Invocation& node) {
  const Tensor x = node[0];
  const Resampler resample(node);
  std::vector<Stretch> stretches = stretches_of(node, x);
  // Picking along the last axis is the slowest, so it meets the tensor where that is smallest.
  if (!stretches.empty() && stretches.back().scale > 1) std::ranges::reverse(stretches);
  Tensor y = x;
  for (const Stretch& stretch : stretches) y = resample(y, stretch);
  if (y.dtype() == x.dtype()) return y;
  return (x.dtype() == u8 ? clamp(round(y), 0, 255) : round(y)).to(x.dtype());
}

constexpr Operator resize_rows[] = {
    {"Resize antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy mode nearest_mode",
     resized, after_first},
};

}  // namespace

Operators resize_operators() { return resize_rows; }

}  // namespace reel::detail::onnx
