// The standard layers, with PyTorch's names, layouts and initial values. Each one's call is the
// function of the same name in functional.h.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/elementwise.h>
#include <reel/nn/functional.h>
#include <reel/nn/module.h>
#include <reel/nn/stateless.h>

#include <optional>

REEL_API_BEGIN

namespace reel::nn {

/// What a Linear has.
struct LinearOptions {
  bool bias = true;  ///< a bias beside the weight
};
/// An affine map of the last axis.
struct Linear : Module {
  /// With new parameters, uniform within 1 / sqrt(in).
  Linear(Count in, Count out, LinearOptions options = {});
  /// On existing parameters, which ties them.
  explicit Linear(const Variable& tied_weight, const std::optional<Variable>& tied_bias = {});
  /// x times the transposed weight, plus the bias: [..., out] from [..., in].
  Tensor operator()(const Tensor& x) const;

  const Variable weight;               ///< [out, in]
  const std::optional<Variable> bias;  ///< [out]
};

/// How a Conv2d slides, as in ConvOptions.
struct Conv2dOptions {
  Shape stride = 1;     ///< the step between windows
  Padding padding = 0;  ///< zeros on both sides, or "same"
  Shape dilation = 1;   ///< the step between a window's taps
  int groups = 1;       ///< blocks of channels that do not mix
  bool bias = true;     ///< a bias beside the weight
};
/// The same for a Conv1d.
using Conv1dOptions = Conv2dOptions;
/// The same for a Conv3d.
using Conv3dOptions = Conv2dOptions;

/// A convolution over one, two or three axes.
template <int Rank>
class Conv : public Module {
 public:
  /// From `in` channels to `out`.
  Conv(Count in, Count out, const Shape& kernel, Conv2dOptions options = {});
  /// Gives [N, out, sizes...] from [N, in, sizes...]. The batch axis may be absent.
  Tensor operator()(const Tensor& x) const;

  const Variable weight;               ///< [out, in / groups, kernel...]
  const std::optional<Variable> bias;  ///< [out]

 private:
  static constexpr const char* name_ = Rank == 1 ? "Conv1d" : Rank == 2 ? "Conv2d" : "Conv3d";
  ConvOptions options_;
};
using Conv1d = Conv<1>;  ///< over [N, C, L]
using Conv2d = Conv<2>;  ///< over [N, C, H, W]
using Conv3d = Conv<3>;  ///< over [N, C, D, H, W]

/// The convolution that a ConvTranspose2d transposes, as in ConvTransposeOptions.
struct ConvTranspose2dOptions {
  Shape stride = 1;          ///< the step between windows
  Shape padding = 0;         ///< cropped from both sides of the result
  Shape output_padding = 0;  ///< added to one side
  int groups = 1;            ///< blocks of channels that do not mix
  bool bias = true;          ///< a bias beside the weight
  Shape dilation = 1;        ///< the step between a window's taps
};
/// The same for a ConvTranspose1d.
using ConvTranspose1dOptions = ConvTranspose2dOptions;

/// A transposed convolution, which enlarges sequences or images.
template <int Rank>
class ConvTranspose : public Module {
 public:
  /// From `in` channels to `out`.
  ConvTranspose(Count in, Count out, const Shape& kernel, ConvTranspose2dOptions options = {});
  /// Gives [N, out, sizes...] from [N, in, sizes...]. The batch axis may be absent.
  Tensor operator()(const Tensor& x) const;

  const Variable weight;               ///< [in, out / groups, kernel...]
  const std::optional<Variable> bias;  ///< [out]

 private:
  static constexpr const char* name_ = Rank == 1 ? "ConvTranspose1d" : "ConvTranspose2d";
  ConvTransposeOptions options_;
};
/// Over [N, C, L].
using ConvTranspose1d = ConvTranspose<1>;
/// Over [N, C, H, W].
using ConvTranspose2d = ConvTranspose<2>;

/// What a batch norm keeps.
struct BatchNormOptions {
  double eps = 1e-5;                ///< added to the variance
  double momentum = 0.1;            ///< each batch's share in the running statistics
  bool affine = true;               ///< a weight and a bias
  bool track_running_stats = true;  ///< else the batch's statistics serve in eval mode too
};
/// Batch normalization of inputs with `Rank` axes after the channels.
template <int Rank>
class BatchNorm : public Module {
 public:
  /// For that many channels.
  explicit BatchNorm(Count features, BatchNormOptions options = {});
  /// Normalizes each channel of [N, C, ...]. In training mode, it moves the running statistics too.
  Tensor operator()(const Tensor& x) const;

  const std::optional<Variable> weight;               ///< ones at first
  const std::optional<Variable> bias;                 ///< zeros at first
  const std::optional<Variable> running_mean;         ///< a buffer
  const std::optional<Variable> running_var;          ///< a buffer
  const std::optional<Variable> num_batches_tracked;  ///< a rank-0 i64 buffer

 private:
  static constexpr const char* name_ = Rank == 1 ? "BatchNorm1d" : "BatchNorm2d";
  BatchNormOptions options_;
};
using BatchNorm1d = BatchNorm<1>;  ///< over [N, C] or [N, C, L]
using BatchNorm2d = BatchNorm<2>;  ///< over [N, C, H, W]

/// What a LayerNorm has.
struct LayerNormOptions {
  double eps = 1e-5;               ///< added to the variance
  bool elementwise_affine = true;  ///< a weight
  bool bias = true;                ///< and with it a bias
};
/// Normalizes over the last axes.
class LayerNorm : public Module {
 public:
  /// For last axes of that shape, or one of that size.
  explicit LayerNorm(const Shape& features, LayerNormOptions options = {});
  /// For `LayerNorm({size})`, which C++ could otherwise read as a move from `LayerNorm{size}`.
  template <Integer T>
  explicit LayerNorm(const T (&size)[1]) : LayerNorm(Shape(size[0])) {}
  /// Normalizes x over its last axes, which must have the shape of the features.
  Tensor operator()(const Tensor& x) const;

  const std::optional<Variable> weight;  ///< ones at first
  const std::optional<Variable> bias;    ///< zeros at first

 private:
  Shape features_;
  double eps_;
};

/// What a GroupNorm has.
struct GroupNormOptions {
  double eps = 1e-5;   ///< added to the variance
  bool affine = true;  ///< a weight and a bias
};
/// Normalizes blocks of channels within each sample.
class GroupNorm : public Module {
 public:
  /// `groups` must divide `channels`.
  GroupNorm(Count groups, Count channels, GroupNormOptions options = {});
  /// Normalizes each group of channels of each sample of [N, C, ...].
  Tensor operator()(const Tensor& x) const;

  const std::optional<Variable> weight;  ///< ones at first
  const std::optional<Variable> bias;    ///< zeros at first

 private:
  int64_t groups_;
  double eps_;
};

/// What an instance norm has. It keeps no running statistics.
struct InstanceNormOptions {
  double eps = 1e-5;    ///< added to the variance
  bool affine = false;  ///< a weight and a bias
};
/// Normalizes each channel within each sample, over `Rank` axes.
template <int Rank>
class InstanceNorm : public Module {
 public:
  /// For that many channels.
  explicit InstanceNorm(Count features, InstanceNormOptions options = {});
  /// Normalizes each channel of each sample of [N, C, sizes...]. The batch axis may be absent.
  Tensor operator()(const Tensor& x) const;

  const std::optional<Variable> weight;  ///< ones at first
  const std::optional<Variable> bias;    ///< zeros at first

 private:
  static constexpr const char* name_ = Rank == 1 ? "InstanceNorm1d" : "InstanceNorm2d";
  double eps_;
};
using InstanceNorm1d = InstanceNorm<1>;  ///< over [N, C, L] or [C, L]
using InstanceNorm2d = InstanceNorm<2>;  ///< over [N, C, H, W] or [C, H, W]

/// What an RMSNorm has.
struct RMSNormOptions {
  std::optional<double> eps = {};  ///< added to the mean square; by default the dtype's epsilon
  bool elementwise_affine = true;  ///< a weight
};
/// Divides by the root mean square of the last axes.
class RMSNorm : public Module {
 public:
  /// For last axes of that shape, or one of that size.
  explicit RMSNorm(const Shape& features, RMSNormOptions options = {});
  /// For `RMSNorm({size})`, which C++ could otherwise read as a move from `RMSNorm{size}`.
  template <Integer T>
  explicit RMSNorm(const T (&size)[1]) : RMSNorm(Shape(size[0])) {}
  /// Divides x by its root mean square over the last axes, and scales it by the weight.
  Tensor operator()(const Tensor& x) const;

  const std::optional<Variable> weight;  ///< ones at first

 private:
  Shape features_;
  std::optional<double> eps_;
};

/// A table of vectors, looked up by index.
class Embedding : public Module {
 public:
  /// `count` normal vectors of that size. The padding row starts as zeros.
  Embedding(Count count, Count size, EmbeddingOptions options = {});
  /// Looks up i32 or i64 indices.
  Tensor operator()(const Tensor& indices) const;

  const Variable weight;  ///< [count, size]

 private:
  EmbeddingOptions options_;
};

/// Zeroes random elements in training mode, and does nothing in eval mode.
class Dropout : public Module {
 public:
  /// With the probability of a zero.
  explicit Dropout(double p = 0.5);
  /// In training mode, zeroes elements at random and scales the rest up. In eval mode it gives x.
  Tensor operator()(const Tensor& x) const;

 private:
  double p_;
};

/// The same for whole planes of an image.
class Dropout2d : public Module {
 public:
  /// With the probability that a plane is zeroed.
  explicit Dropout2d(double p = 0.5);
  /// In training mode, zeroes whole channels at random and scales the rest up. Else it gives x.
  Tensor operator()(const Tensor& x) const;

 private:
  double p_;
};

/// A leaky ReLU that learns its slopes.
struct PReLU : Module {
  /// With one slope, or one for each of `count` channels.
  explicit PReLU(Count count = 1, double initial = 0.25);
  /// x where that is positive, and else x times the slope of its channel, which is axis 1.
  Tensor operator()(const Tensor& x) const;

  const Variable weight;  ///< [count]
};

}  // namespace reel::nn

REEL_API_END
