// The layers that have no state. Each one's call is the function of the same name in functional.h.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/nn/functional.h>
#include <reel/nn/module.h>

REEL_API_BEGIN

namespace reel::nn {

/// A layer with no state: a function under a name.
class Stateless : public Module {
 public:
  /// Prints as `label`.
  Stateless(std::string label, Function function)
      : Module(std::move(label)), function_(std::move(function)) {}
  /// Calls the function that this module stands for, with the options that it was built with.
  Tensor operator()(const Tensor& x) const;

 private:
  Function function_;
};

// clang-format off
struct Identity : Stateless { Identity(); };                                 ///< x itself
struct ReLU : Stateless { ReLU(); };                                         ///< as `relu`
struct Tanh : Stateless { Tanh(); };                                         ///< as `tanh`
struct Sigmoid : Stateless { Sigmoid(); };                                   ///< as `sigmoid`
struct SiLU : Stateless { SiLU(); };                                         ///< as `silu`
struct LeakyReLU : Stateless { LeakyReLU(double negative_slope = 0.01); };   ///< as `leaky_relu`
struct ELU : Stateless { ELU(double alpha = 1); };                           ///< as `elu`
struct GELU : Stateless { GELU(GeluOptions options = {}); };                 ///< as `gelu`
struct Softplus : Stateless { Softplus(SoftplusOptions options = {}); };     ///< as `softplus`
struct ReLU6 : Stateless { ReLU6(); };                                       ///< as `relu6`
struct Hardsigmoid : Stateless { Hardsigmoid(); };                           ///< as `hardsigmoid`
struct Hardswish : Stateless { Hardswish(); };                               ///< as `hardswish`
struct Mish : Stateless { Mish(); };                                         ///< as `mish`
struct LogSigmoid : Stateless { LogSigmoid(); };                             ///< as `log_sigmoid`
struct GLU : Stateless { GLU(Axis axis = -1); };                              ///< as `glu`
struct Upsample : Stateless { Upsample(const InterpolateOptions& options); };  ///< as `interpolate`
// clang-format on

/// As `softmax`.
struct Softmax : Stateless {
  /// Along that axis.
  explicit Softmax(Axis axis);
};
/// As `log_softmax`.
struct LogSoftmax : Stateless {
  /// Along that axis.
  explicit LogSoftmax(Axis axis);
};
/// As `flatten`, but by default it keeps the batch axis.
struct Flatten : Stateless {
  /// Merges the axes from `start` to `end`.
  Flatten(Axis start = 1, Axis end = -1);
};

/// As `max_pool1d`.
struct MaxPool1d : Stateless {
  /// With windows of that size.
  explicit MaxPool1d(const Shape& kernel, const MaxPoolOptions& options = {});
  /// For one size in braces.
  template <Integer T>
  explicit MaxPool1d(const T (&size)[1]) : MaxPool1d(Shape(size[0])) {}
};
/// As `max_pool2d`.
struct MaxPool2d : Stateless {
  /// With windows of that size.
  explicit MaxPool2d(const Shape& kernel, const MaxPoolOptions& options = {});
  /// For one size in braces.
  template <Integer T>
  explicit MaxPool2d(const T (&size)[1]) : MaxPool2d(Shape(size[0])) {}
};
/// As `avg_pool1d`.
struct AvgPool1d : Stateless {
  /// With windows of that size.
  explicit AvgPool1d(const Shape& kernel, const AvgPoolOptions& options = {});
  /// For one size in braces.
  template <Integer T>
  explicit AvgPool1d(const T (&size)[1]) : AvgPool1d(Shape(size[0])) {}
};
/// As `avg_pool2d`.
struct AvgPool2d : Stateless {
  /// With windows of that size.
  explicit AvgPool2d(const Shape& kernel, const AvgPoolOptions& options = {});
  /// For one size in braces.
  template <Integer T>
  explicit AvgPool2d(const T (&size)[1]) : AvgPool2d(Shape(size[0])) {}
};
/// As `adaptive_avg_pool2d`.
struct AdaptiveAvgPool2d : Stateless {
  /// For results of that size.
  explicit AdaptiveAvgPool2d(const Shape& output_size);
  /// For one size in braces.
  template <Integer T>
  explicit AdaptiveAvgPool2d(const T (&size)[1]) : AdaptiveAvgPool2d(Shape(size[0])) {}
};

/// As `pad` with that mode, over the last `Rank` axes.
template <PadMode Mode, int Rank>
struct Pad : Stateless {
  /// One width for all sides, or (before, after) pairs from the last axis.
  explicit Pad(const Shape& widths);
  /// For one width in braces.
  template <Integer T>
  explicit Pad(const T (&width)[1]) : Pad(Shape(width[0])) {}
};
using ReflectionPad1d = Pad<PadMode::reflect, 1>;     ///< of a sequence
using ReflectionPad2d = Pad<PadMode::reflect, 2>;     ///< of an image
using ReplicationPad1d = Pad<PadMode::replicate, 1>;  ///< of a sequence
using ReplicationPad2d = Pad<PadMode::replicate, 2>;  ///< of an image
using CircularPad1d = Pad<PadMode::circular, 1>;      ///< of a sequence
using CircularPad2d = Pad<PadMode::circular, 2>;      ///< of an image

}  // namespace reel::nn

REEL_API_END
