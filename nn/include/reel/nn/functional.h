// What PyTorch keeps in torch.nn.functional, but for the losses. Images are [N, C, H, W] and
// sequences [N, C, L]; the batch axis may be left out. A window's size is one number or one an
// axis.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/elementwise.h>
#include <reel/indexing.h>
#include <reel/reductions.h>
#include <reel/shaping.h>
#include <reel/variable.h>

#include <optional>
#include <string_view>
#include <vector>

REEL_API_BEGIN

namespace reel::nn {

using reel::log_softmax;
using reel::one_hot;
using reel::pad;
using reel::sigmoid;
using reel::softmax;
using reel::tanh;

/// A parameter that takes a tensor, a Variable, an optional one, or `{}` for none.
struct OptionalTensor {
  /// None.
  OptionalTensor() = default;
  /// None.
  OptionalTensor(std::nullopt_t /*none*/) {}
  /// That value; an undefined tensor is none.
  OptionalTensor(const std::convertible_to<Tensor> auto& given) : value(given) {}
  /// That value, if there is one.
  template <std::convertible_to<Tensor> T>
  OptionalTensor(const std::optional<T>& given) : value(given ? Tensor(*given) : Tensor()) {}
  /// Whether there is one.
  explicit operator bool() const { return value.defined(); }

  Tensor value;  ///< undefined for none
};

/// max(x, 0). Its gradient at 0 is 0.
[[nodiscard]] Tensor relu(const Tensor& x);
/// x where it is positive, else `negative_slope * x`.
[[nodiscard]] Tensor leaky_relu(const Tensor& x, double negative_slope = 0.01);
/// x where it is positive, else `alpha * (exp(x) - 1)`.
[[nodiscard]] Tensor elu(const Tensor& x, double alpha = 1);
/// x * sigmoid(x).
[[nodiscard]] Tensor silu(const Tensor& x);
/// x held between 0 and 6. Its gradient at both is 0.
[[nodiscard]] Tensor relu6(const Tensor& x);
/// relu6(x + 3) / 6.
[[nodiscard]] Tensor hardsigmoid(const Tensor& x);
/// x * hardsigmoid(x).
[[nodiscard]] Tensor hardswish(const Tensor& x);
/// x * tanh(log(1 + exp(x))).
[[nodiscard]] Tensor mish(const Tensor& x);
/// log(sigmoid(x)), precise in both tails.
[[nodiscard]] Tensor log_sigmoid(const Tensor& x);
/// The first half of `axis` times the sigmoid of the second.
[[nodiscard]] Tensor glu(const Tensor& x, Axis axis = -1);
/// As `leaky_relu`, with one slope or one for each channel (axis 1).
[[nodiscard]] Tensor prelu(const Tensor& x, const Tensor& weight);

/// How `gelu` computes the normal distribution function.
enum class Approximation { none, tanh };
/// The form of `gelu`.
struct GeluOptions {
  Approximation approximate = Approximation::none;  ///< by `erf`, or by a `tanh` of a cubic
};

/// The form of `softplus`.
struct SoftplusOptions {
  double beta = 1;        ///< the sharpness
  double threshold = 20;  ///< where `beta * x` is above this, the result is x
};

}  // namespace reel::nn

namespace reel::detail {

// Objects, so that with their options they still pass for functions of one tensor, as `relu` does.
struct Gelu {
  [[nodiscard]] Tensor operator()(const Tensor& x, nn::GeluOptions options = {}) const;
};
struct Softplus {
  [[nodiscard]] Tensor operator()(const Tensor& x, nn::SoftplusOptions options = {}) const;
};

}  // namespace reel::detail

namespace reel::nn {

/// `gelu(x, GeluOptions)`: x times the standard normal distribution function of x.
inline constexpr detail::Gelu gelu;
/// `softplus(x, SoftplusOptions)`: log(1 + exp(beta * x)) / beta.
inline constexpr detail::Softplus softplus;

/// While training, zeroes each element with probability `p` and scales the rest by 1 / (1 - p).
[[nodiscard]] Tensor dropout(const Tensor& x, double p = 0.5, bool training = true);
/// The same for whole planes of an image.
[[nodiscard]] Tensor dropout2d(const Tensor& x, double p = 0.5, bool training = true);

/// x W' + b over the last axis, for a weight of shape [out, in].
[[nodiscard]] Tensor linear(const Tensor& x, const Tensor& weight, const OptionalTensor& bias = {});

/// What `embedding` trains.
struct EmbeddingOptions {
  std::optional<int64_t> padding_idx = {};  ///< a row that gets no gradient
};
/// The rows of `weight` that `indices` name, along a new last axis.
[[nodiscard]] Tensor embedding(const Tensor& indices, const Tensor& weight,
                               EmbeddingOptions options = {});

/// What `scaled_dot_product_attention` attends to.
struct AttentionOptions {
  Tensor attn_mask = {};             ///< true attends; a float mask is added to the scores
  double dropout_p = 0;              ///< dropout on the attention weights
  bool is_causal = false;            ///< query i attends to keys 0 to i
  std::optional<double> scale = {};  ///< of the scores; by default 1 / sqrt(E)
};
/// softmax(q k' * scale) v, for [..., L, E] queries and [..., S, E] keys. A query that may attend
/// to nothing gives zeros. A key or value that is masked out does not count, even if it is NaN.
[[nodiscard]] Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key,
                                                  const Tensor& value,
                                                  const AttentionOptions& options = {});

/// The zeros on both sides of a convolution's input: sizes, "valid" for none, or "same" for as many
/// as keep its size at stride 1. An odd one then goes to the end.
class Padding {
 public:
  /// One size for all axes, or one for each.
  Padding(Integer auto... sizes) : sizes_(sizes...) {}
  /// The same from a Shape.
  Padding(const Shape& sizes) : sizes_(sizes) {}
  /// By name.
  template <std::convertible_to<std::string_view> Text>
  Padding(const Text& name) : Padding(named(name)) {}

  /// Whether it is "same", which has no sizes of its own.
  [[nodiscard]] bool is_same() const { return is_same_; }
  /// Its sizes.
  [[nodiscard]] const Shape& sizes() const { return sizes_; }

 private:
  static Padding named(std::string_view name);

  Shape sizes_;
  bool is_same_ = false;
};

/// How a kernel slides.
struct ConvOptions {
  Shape stride = 1;     ///< the step between windows
  Padding padding = 0;  ///< zeros on both sides
  Shape dilation = 1;   ///< the step between a window's taps
  int groups = 1;       ///< blocks of channels that do not mix
};
/// Cross-correlation with a weight of shape [out, in / groups, k].
[[nodiscard]] Tensor conv1d(const Tensor& x, const Tensor& weight, const OptionalTensor& bias = {},
                            const ConvOptions& options = {});
/// Cross-correlation with a weight of shape [out, in / groups, kH, kW].
[[nodiscard]] Tensor conv2d(const Tensor& x, const Tensor& weight, const OptionalTensor& bias = {},
                            const ConvOptions& options = {});
/// Cross-correlation of volumes [N, C, D, H, W] with a weight of shape [out, in / groups, kD, kH,
/// kW].
[[nodiscard]] Tensor conv3d(const Tensor& x, const Tensor& weight, const OptionalTensor& bias = {},
                            const ConvOptions& options = {});

/// The convolution that is transposed.
struct ConvTransposeOptions {
  Shape stride = 1;          ///< as in ConvOptions
  Shape padding = 0;         ///< cropped from both sides of the result
  Shape output_padding = 0;  ///< added to one side; less than the stride or the dilation
  int groups = 1;            ///< as in ConvOptions
  Shape dilation = 1;        ///< as in ConvOptions
};
/// The gradient of `conv1d` in its input, for a weight of shape [in, out / groups, k].
[[nodiscard]] Tensor conv_transpose1d(const Tensor& x, const Tensor& weight,
                                      const OptionalTensor& bias = {},
                                      const ConvTransposeOptions& options = {});
/// The gradient of `conv2d` in its input, for a weight of shape [in, out / groups, kH, kW].
[[nodiscard]] Tensor conv_transpose2d(const Tensor& x, const Tensor& weight,
                                      const OptionalTensor& bias = {},
                                      const ConvTransposeOptions& options = {});

/// How the window of a maximum slides.
struct MaxPoolOptions {
  Shape stride = {};       ///< by default the kernel's size
  Shape padding = 0;       ///< at most half the kernel
  Shape dilation = 1;      ///< the step between a window's taps
  bool ceil_mode = false;  ///< keep a last window that sticks out
};
/// The maximum of each window of a sequence of floats or integers.
[[nodiscard]] Tensor max_pool1d(const Tensor& x, const Shape& kernel,
                                const MaxPoolOptions& options = {});
/// The maximum of each window of an image of floats or integers. The first of ties takes the
/// gradient.
[[nodiscard]] Tensor max_pool2d(const Tensor& x, const Shape& kernel,
                                const MaxPoolOptions& options = {});
/// The same for a volume.
[[nodiscard]] Tensor max_pool3d(const Tensor& x, const Shape& kernel,
                                const MaxPoolOptions& options = {});

/// How the window of an average slides.
struct AvgPoolOptions {
  Shape stride = {};              ///< by default the kernel's size
  Shape padding = 0;              ///< zeros, at most half the kernel
  bool ceil_mode = false;         ///< keep a last window that sticks out
  bool count_include_pad = true;  ///< the padding counts in the divisor
};
/// The mean of each window of a sequence.
[[nodiscard]] Tensor avg_pool1d(const Tensor& x, const Shape& kernel,
                                const AvgPoolOptions& options = {});
/// The mean of each window of an image.
[[nodiscard]] Tensor avg_pool2d(const Tensor& x, const Shape& kernel,
                                const AvgPoolOptions& options = {});
/// Means of windows that are sized to give an image of `output_size`.
[[nodiscard]] Tensor adaptive_avg_pool2d(const Tensor& x, const Shape& output_size);

/// What `pad` puts around a tensor, in place of a number.
enum class PadMode {
  reflect,    ///< its mirror image, in which the edge is not repeated
  replicate,  ///< the edge
  circular,   ///< the other end
};
/// `widths` has (before, after) pairs from the last axis, none negative.
[[nodiscard]] Tensor pad(const Tensor& x, const std::vector<int64_t>& widths, PadMode mode);

/// How `interpolate` finds a value between elements.
enum class Interpolation {
  nearest,        ///< the element at or before the corner of the new one
  nearest_exact,  ///< the element that holds its centre
  linear,         ///< in a sequence
  bilinear,       ///< in an image
  bicubic,        ///< in an image; it may overshoot
};
/// What `interpolate` makes. Give one of the first two, with one number or one an axis.
struct InterpolateOptions {
  Shape size = {};                              ///< of the result
  std::vector<double> scale_factor = {};        ///< times the input's size, rounded down
  Interpolation mode = Interpolation::nearest;  ///< between elements
  bool align_corners =
      false;  ///< the centres of the first and last elements stay; not for `nearest`
};
/// Resizes all axes after the batch and the channels, with no smoothing beforehand.
[[nodiscard]] Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

/// What `grid_sample` finds outside of an image.
enum class GridPadding {
  zeros,       ///< 0
  border,      ///< the nearest pixel
  reflection,  ///< the image, mirrored at its edges
};
/// How `grid_sample` reads an image.
struct GridSampleOptions {
  Interpolation mode = Interpolation::bilinear;   ///< or `nearest`, where halves go to even
  GridPadding padding_mode = GridPadding::zeros;  ///< outside of the image
  bool align_corners = false;  ///< -1 and 1 are the centres of the outer pixels, not their edges
};
/// Images [N, C, H, W] read at the points of `grid` [N, h, w, 2], as [N, C, h, w]. A point has x
/// before y, and each runs from -1 to 1.
[[nodiscard]] Tensor grid_sample(const Tensor& x, const Tensor& grid,
                                 const GridSampleOptions& options = {});

/// Which statistics `batch_norm` uses.
struct BatchStatisticsOptions {
  bool training = false;  ///< use the batch's, and move the running ones towards them
  double momentum = 0.1;  ///< the batch's share in that move
  double eps = 1e-5;      ///< added to the variance
};
/// Normalizes each channel (axis 1) over all other axes.
[[nodiscard]] Tensor batch_norm(const Tensor& x, const std::optional<Variable>& running_mean,
                                const std::optional<Variable>& running_var,
                                const OptionalTensor& weight = {}, const OptionalTensor& bias = {},
                                BatchStatisticsOptions options = {});
/// Normalizes over the last axes, which must have `normalized_shape`.
[[nodiscard]] Tensor layer_norm(const Tensor& x, const Shape& normalized_shape,
                                const OptionalTensor& weight = {}, const OptionalTensor& bias = {},
                                double eps = 1e-5);
/// Normalizes each of `groups` blocks of channels within each sample.
[[nodiscard]] Tensor group_norm(const Tensor& x, int64_t groups, const OptionalTensor& weight = {},
                                const OptionalTensor& bias = {}, double eps = 1e-5);
/// Normalizes each channel within each sample of [N, C, ...].
[[nodiscard]] Tensor instance_norm(const Tensor& x, const OptionalTensor& weight = {},
                                   const OptionalTensor& bias = {}, double eps = 1e-5);
/// Divides by the root mean square over the last axes. By default `eps` is the dtype's epsilon.
[[nodiscard]] Tensor rms_norm(const Tensor& x, const Shape& normalized_shape,
                              const OptionalTensor& weight = {}, std::optional<double> eps = {});

/// The norm that `normalize` divides by.
struct NormalizeOptions {
  double p = 2;        ///< its order
  int axis = 1;        ///< that it is taken along
  double eps = 1e-12;  ///< the least divisor
};
/// x / max(norm, eps).
[[nodiscard]] Tensor normalize(const Tensor& x, NormalizeOptions options = {});

}  // namespace reel::nn

REEL_API_END
