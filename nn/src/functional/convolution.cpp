// Convolution and pooling. A sequence is an image of one row, and a volume is a stack of images.
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/nn/functional.h>
#include <reel/ops.h>

#include <array>

namespace reel::nn {
namespace {

using namespace detail;
using Pair = std::array<int64_t, 2>;  // rows, columns

void require_sizes(const char* op, const char* what, const Shape& given, int axes, int64_t least) {
  if (given.size() != 1 && rank_of(given) != axes)
    fail(op, what, " needs one size, or one for each of ", axes, " axes, got ", given);
  for (const int64_t size : given) {
    if (size < least || size > INT32_MAX)
      fail(op, what, " must be from ", least, " to 2^31 - 1, got ", given);
  }
}

/// The slide with its number of windows.
Slide counted(Slide s, bool ceil_mode) {
  const int64_t reach = (s.kernel - 1) * s.dilation + 1;
  const int64_t room = s.in + 2 * s.padding - reach + (ceil_mode ? s.stride - 1 : 0);
  s.out = room < 0 ? 0 : room / s.stride + 1;
  if (ceil_mode && (s.out - 1) * s.stride >= s.in + s.padding) --s.out;
  return s;
}

void require_window(const char* op, const Slide& s, int64_t samples) {
  if (s.out > 0 && (s.in > 0 || samples == 0)) return;
  fail(op, "a kernel of size ", s.kernel, " with dilation ", s.dilation, " does not fit into ",
       s.in, " elements with padding ", s.padding);
}

/// An op's input as a batch of images, and the way back.
class ImageBatch {
 public:
  ImageBatch(const char* op, const Tensor& x, int spatial) : op_(op), spatial_(spatial) {
    require_rank(op, "the input", x, spatial + 1, spatial + 2);
    require_floating(op, x);
    batched_ = x.ndim() == spatial + 2;
    images = lifted(batched_ ? x : unsqueeze(x, 0));
  }

  [[nodiscard]] Tensor lifted(const Tensor& x) const { return spatial_ == 1 ? unsqueeze(x, 2) : x; }

  [[nodiscard]] Tensor restored(const Tensor& y) const {
    const Tensor flat = spatial_ == 1 ? squeeze(y, 2) : y;
    return batched_ ? flat : squeeze(flat, 0);
  }

  /// An option for both axes. `least` is also the value that does nothing along a missing one.
  [[nodiscard]] Pair pair(const char* what, const Shape& given, int64_t least) const {
    require_sizes(op_, what, given, spatial_, least);
    return {spatial_ == 1 ? least : given[0], given[-1]};
  }

  [[nodiscard]] std::array<Slide, 2> slides(Pair kernel, const Shape& stride, const Shape& padding,
                                            const Shape& dilation, bool ceil_mode = false) const {
    const Pair strides = pair("the stride", stride, 1), pads = pair("the padding", padding, 0);
    const Pair gaps = pair("the dilation", dilation, 1);
    const auto along = [&](int k) {
      return counted({images.size(2 + k), 0, kernel[k], strides[k], pads[k], gaps[k]}, ceil_mode);
    };
    return {along(0), along(1)};
  }

  /// Gives the padding for both sides, and adds an odd zero at the end itself.
  Shape pad_to_keep_size(Pair kernel, const ConvOptions& options) {
    if (pair("the stride", options.stride, 1) != Pair{1, 1})
      fail(op_, "\"same\" padding needs a stride of 1, got ", options.stride);
    const Pair gaps = pair("the dilation", options.dilation, 1);
    const Pair total{(kernel[0] - 1) * gaps[0], (kernel[1] - 1) * gaps[1]};
    if (total[0] % 2 + total[1] % 2 > 0)
      images = reel::pad(images, {0, total[1] % 2, 0, total[0] % 2});
    return spatial_ == 1 ? Shape{total[1] / 2} : Shape{total[0] / 2, total[1] / 2};
  }

  void require_windows(const std::array<Slide, 2>& both) const {
    for (const Slide& s : both) require_window(op_, s, images.size(0));
  }

  Tensor images;

 private:
  const char* op_;
  int spatial_;
  bool batched_;
};

/// Throws unless the weight and the bias suit the batch.
void require_weight(const char* op, const Tensor& batch, const Tensor& weight, int spatial,
                    const OptionalTensor& bias, int64_t groups, bool transposed) {
  require_rank(op, "the weight", weight, spatial + 2, spatial + 2);
  require_same_dtype(op, batch, weight);
  require_same_device(op, batch, weight);
  if (groups < 1 || weight.size(0) % groups != 0 || weight.empty()) {
    fail(op, "a weight of shape ", weight.shape(), " does not divide into ", groups,
         " groups that are not empty");
  }
  const Pair channels{weight.size(0), weight.size(1) * groups};
  if (batch.size(1) != channels[transposed ? 0 : 1]) {
    fail(op, "a weight of shape ", weight.shape(), " in ", groups, " groups takes ",
         channels[transposed ? 0 : 1], " channels, got ", batch.size(1));
  }
  if (bias) {
    require_shape(op, "the bias", bias.value, {channels[transposed ? 1 : 0]});
    require_same_dtype(op, weight, bias.value);
    require_same_device(op, weight, bias.value);
  }
}

Tensor convolved(const char* op, int spatial, const Tensor& x, const Tensor& weight,
                 const OptionalTensor& bias, const ConvOptions& options) {
  ImageBatch batch(op, x, spatial);
  require_weight(op, batch.images, weight, spatial, bias, options.groups, false);
  const Tensor w = batch.lifted(weight);
  const Pair kernel{w.size(2), w.size(3)};
  const Shape padding =
      options.padding.is_same() ? batch.pad_to_keep_size(kernel, options) : options.padding.sizes();
  const auto both = batch.slides(kernel, options.stride, padding, options.dilation);
  batch.require_windows(both);
  const ConvAttrs attrs{both[0], both[1], options.groups};
  return batch.restored(bias ? apply(Prim::conv, attrs, batch.images, w, bias.value)
                             : apply(Prim::conv, attrs, batch.images, w));
}

Tensor deconvolved(const char* op, int spatial, const Tensor& x, const Tensor& weight,
                   const OptionalTensor& bias, const ConvTransposeOptions& options) {
  const ImageBatch batch(op, x, spatial);
  require_weight(op, batch.images, weight, spatial, bias, options.groups, true);
  const Tensor w = batch.lifted(weight);
  auto both =
      batch.slides({w.size(2), w.size(3)}, options.stride, options.padding, options.dilation);
  const Pair extra = batch.pair("the output padding", options.output_padding, 0);
  for (int k = 0; k < 2; ++k) {
    Slide& s = both[k];
    if (extra[k] >= std::max(s.stride, s.dilation)) {
      fail(op, "the output padding must be less than the stride or the dilation, got ",
           options.output_padding);
    }
    s.out = s.in;
    s.in = count_of(op, {std::max<int64_t>(s.out - 1, 0), s.stride}) - 2 * s.padding +
           (s.kernel - 1) * s.dilation + extra[k] + 1;
    if (s.in < (batch.images.size(0) == 0 ? 0 : 1) || s.out < 1) {
      fail(op, "an input of shape ", x.shape(), " with padding ", options.padding,
           " leaves no output");
    }
  }
  Tensor y =
      apply(Prim::conv_input_grad, ConvAttrs{both[0], both[1], options.groups}, batch.images, w);
  if (bias) y += reshape(bias.value, {-1, 1, 1});
  return batch.restored(y);
}

void require_pixels(const char* op, const Tensor& x, const Tensor& images) {
  const int64_t pixels = images.size(2) * images.size(3);
  if (pixels == 0 || pixels > INT32_MAX) {
    fail(op, "needs planes of 1 to 2^31 - 1 elements, got shape ", x.shape());
  }
}

Tensor pooled(const char* op, Prim prim, int spatial, const Tensor& x, const Shape& kernel,
              const MaxPoolOptions& options, bool counts_padding) {
  const ImageBatch batch(op, x, spatial);
  require_pixels(op, x, batch.images);
  if (batch.images.size(1) == 0) fail(op, "needs at least one channel, got shape ", x.shape());
  const auto both = batch.slides(batch.pair("the kernel", kernel, 1),
                                 options.stride.size() == 0 ? kernel : options.stride,
                                 options.padding, options.dilation, options.ceil_mode);
  if (both[0].padding > both[0].kernel / 2 || both[1].padding > both[1].kernel / 2) {
    fail(op, "the padding must be at most half the kernel, got ", options.padding, " and ", kernel);
  }
  batch.require_windows(both);
  const PoolAttrs attrs{both[0], both[1], false, counts_padding};
  return batch.restored(apply_all(prim, attrs, batch.images)[0]);
}

/// The kernels take floats, so integers go through one that orders them exactly.
Tensor maxima(const char* op, int spatial, const Tensor& x, const Shape& kernel,
              const MaxPoolOptions& options) {
  const auto pool = [&](const Tensor& floats) {
    return pooled(op, Prim::max_pool, spatial, floats, kernel, options, false);
  };
  const DType dtype = layout_of(op, x).dtype;
  if (is_floating(dtype) || dtype == boolean) return pool(x);
  if (dtype != i64) return pool(x.to(dtype == u8 ? f32 : f64)).to(dtype);
  // No float holds each i64, but f64 holds their ranks.
  const auto [sorted, order] = sort(flatten(x));
  const Tensor ranks = reshape(sort(order).indices, x.shape());
  return pick_slices(op, sorted, 0, pool(ranks.to(f64)).to(i64));
}

Tensor averaged(const char* op, int spatial, const Tensor& x, const Shape& kernel,
                const AvgPoolOptions& options) {
  return pooled(op, Prim::avg_pool, spatial, x, kernel,
                {options.stride, options.padding, 1, options.ceil_mode}, options.count_include_pad);
}

/// An option of an op on volumes.
struct VolumeSizes {
  VolumeSizes(const char* op, const char* what, const Shape& given, int64_t least) {
    require_sizes(op, what, given, 3, least);
    depth = given[0];
    plane = given.size() == 1 ? given : sub_shape(given, 1, 3);
  }

  int64_t depth;
  Shape plane;
};

}  // namespace

Padding Padding::named(std::string_view name) {
  if (name == "valid") return {0};
  if (name != "same") fail("Padding", "needs sizes, \"same\" or \"valid\", got \"", name, "\"");
  Padding same = Shape();
  same.is_same_ = true;
  return same;
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
              const ConvOptions& options) {
  return convolved("conv1d", 1, x, weight, bias, options);
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
              const ConvOptions& options) {
  return convolved("conv2d", 2, x, weight, bias, options);
}

// The planes that the kernel meets become channels of one image for each plane of the result.
Tensor conv3d(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
              const ConvOptions& options) {
  const char* op = "conv3d";
  require_rank(op, "the input", x, 4, 5);
  if (x.ndim() == 4) return squeeze(conv3d(unsqueeze(x, 0), weight, bias, options), 0);
  require_weight(op, x, weight, 3, bias, options.groups, false);
  const bool is_same = options.padding.is_same();
  const VolumeSizes stride(op, "the stride", options.stride, 1);
  const VolumeSizes dilation(op, "the dilation", options.dilation, 1);
  const VolumeSizes padding(op, "the padding", is_same ? Shape(0) : options.padding.sizes(), 0);
  if (is_same && stride.depth != 1)
    fail(op, "\"same\" padding needs a stride of 1, got ", options.stride);
  const int64_t total = is_same ? (weight.size(2) - 1) * dilation.depth : 2 * padding.depth;
  const Slide depth = counted(
      {x.size(2) + total % 2, 0, weight.size(2), stride.depth, total / 2, dilation.depth}, false);
  require_window(op, depth, x.size(0));

  const Tensor planes = transpose(reel::pad(x, {0, 0, 0, 0, total / 2, total - total / 2}), 1, 2);
  Tensors taps;
  for (int64_t k = 0; k < depth.kernel; ++k) {
    const int64_t first = k * depth.dilation, last = first + (depth.out - 1) * depth.stride;
    taps.push_back(planes(slice(), slice(first, last + 1, depth.stride)));
  }
  const Tensor images = flatten(flatten(stack(taps, 3), 2, 3), 0, 1);
  const Tensor y = convolved(
      op, 2, images, flatten(weight, 1, 2), bias,
      {stride.plane, is_same ? options.padding : padding.plane, dilation.plane, options.groups});
  return transpose(reshape(y, {x.size(0), depth.out, y.size(1), y.size(2), y.size(3)}), 1, 2);
}

Tensor conv_transpose1d(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                        const ConvTransposeOptions& options) {
  return deconvolved("conv_transpose1d", 1, x, weight, bias, options);
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const OptionalTensor& bias,
                        const ConvTransposeOptions& options) {
  return deconvolved("conv_transpose2d", 2, x, weight, bias, options);
}

Tensor max_pool1d(const Tensor& x, const Shape& kernel, const MaxPoolOptions& options) {
  return maxima("max_pool1d", 1, x, kernel, options);
}

Tensor max_pool2d(const Tensor& x, const Shape& kernel, const MaxPoolOptions& options) {
  return maxima("max_pool2d", 2, x, kernel, options);
}

// Within each plane first, and then across the planes, so that the first of ties still wins.
Tensor max_pool3d(const Tensor& x, const Shape& kernel, const MaxPoolOptions& options) {
  const char* op = "max_pool3d";
  require_rank(op, "the input", x, 4, 5);
  const VolumeSizes window(op, "the kernel", kernel, 1);
  const VolumeSizes stride(op, "the stride", options.stride.size() == 0 ? kernel : options.stride,
                           1);
  const VolumeSizes padding(op, "the padding", options.padding, 0);
  const VolumeSizes dilation(op, "the dilation", options.dilation, 1);
  if (count_of(op, sub_shape(x.shape(), x.ndim() - 4, x.ndim())) == 0)
    fail(op, "needs volumes that are not empty, got shape ", x.shape());
  const Tensor planes = maxima(op, 2, flatten(x, 0, -4), window.plane,
                               {stride.plane, padding.plane, dilation.plane, options.ceil_mode});
  const Tensor y =
      maxima(op, 2, unsqueeze(flatten(planes, 2), 1), {window.depth, 1},
             {{stride.depth, 1}, {padding.depth, 0}, {dilation.depth, 1}, options.ceil_mode});
  return reshape(
      y, sub_shape(x.shape(), 0, x.ndim() - 3, {y.size(2), planes.size(2), planes.size(3)}));
}

Tensor avg_pool1d(const Tensor& x, const Shape& kernel, const AvgPoolOptions& options) {
  return averaged("avg_pool1d", 1, x, kernel, options);
}

Tensor avg_pool2d(const Tensor& x, const Shape& kernel, const AvgPoolOptions& options) {
  return averaged("avg_pool2d", 2, x, kernel, options);
}

Tensor adaptive_avg_pool2d(const Tensor& x, const Shape& output_size) {
  const char* op = "adaptive_avg_pool2d";
  const ImageBatch batch(op, x, 2);
  require_pixels(op, x, batch.images);
  const Pair out = batch.pair("the output size", output_size, 0);
  if (out == Pair{1, 1}) return mean(x, {-2, -1}, {.keepdim = true});
  const PoolAttrs attrs{
      {x.size(-2), out[0], 1, 1, 0, 1}, {x.size(-1), out[1], 1, 1, 0, 1}, true, false};
  return batch.restored(apply(Prim::avg_pool, attrs, batch.images));
}

}  // namespace reel::nn
