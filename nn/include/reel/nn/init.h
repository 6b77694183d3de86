// Initial weights, as torch.nn.init draws them. A shape is [out, in, kernel...], and the result is
// f32: `layer.weight.assign(init::orthogonal(layer.weight.shape()))`.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <numbers>

REEL_API_BEGIN

namespace reel::nn {

/// While it lives, this thread's new modules get no random initial values, for a load to follow.
/// The functions below then draw nothing, and give zeros that take no memory.
class [[nodiscard]] NoInit {
 public:
  /// Starts.
  NoInit();
  NoInit(const NoInit&) = delete;
  NoInit& operator=(const NoInit&) = delete;
  /// Goes back to what held before.
  ~NoInit();

 private:
  bool before_;
};

}  // namespace reel::nn

namespace reel::nn::init {

/// Uniform from `low` to `high`.
[[nodiscard]] Tensor uniform(const Shape& shape, double low, double high);
/// Normal, with that mean and standard deviation.
[[nodiscard]] Tensor normal(const Shape& shape, double mean = 0, double deviation = 1);
/// Glorot and Bengio (2010): uniform, with variance 2 gain^2 / (fan in + fan out).
[[nodiscard]] Tensor xavier_uniform(const Shape& shape, double gain = 1);
/// Normal, with the same variance.
[[nodiscard]] Tensor xavier_normal(const Shape& shape, double gain = 1);

/// Which variance Kaiming's initializers keep.
enum class Fan { in, out };
/// The variance of Kaiming's initializers: gain^2 / fan.
struct KaimingOptions {
  double gain = std::numbers::sqrt2;  ///< for ReLU; sqrt(2 / (1 + slope^2)) for a leaky one
  Fan mode = Fan::in;                 ///< of the activations, or of their gradients
};
/// He et al. (2015), uniform.
[[nodiscard]] Tensor kaiming_uniform(const Shape& shape, KaimingOptions options = {});
/// He et al. (2015), normal.
[[nodiscard]] Tensor kaiming_normal(const Shape& shape, KaimingOptions options = {});

/// `gain` times a random matrix of `shape[0]` rows whose rows, or else columns, are orthonormal.
[[nodiscard]] Tensor orthogonal(const Shape& shape, double gain = 1);

}  // namespace reel::nn::init

REEL_API_END
