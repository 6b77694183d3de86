#include <reel/detail/fail.h>
#include <reel/nn/stateless.h>
#include <reel/ops.h>

namespace reel::nn {
namespace {

using namespace detail;

/// `function(x, arguments...)` as a function of x.
template <class F, class... A>
Function bound(F function, A... arguments) {
  return [=](const Tensor& x) { return function(x, arguments...); };
}

constexpr const char* pad_names[] = {"ReflectionPad", "ReplicationPad", "CircularPad"};

Function padding_by(const Shape& widths, PadMode mode, int rank) {
  std::vector<int64_t> all(widths.begin(), widths.end());
  if (all.size() == 1) all.resize(2 * static_cast<size_t>(rank), widths[0]);
  if (std::ssize(all) != int64_t{2} * rank)
    fail("Pad", "needs one width or ", 2 * rank, ", got ", widths);
  return [=](const Tensor& x) { return pad(x, all, mode); };
}

}  // namespace

Identity::Identity() : Stateless("Identity", std::identity()) {}
ReLU::ReLU() : Stateless("ReLU", relu) {}
Tanh::Tanh() : Stateless("Tanh", reel::tanh) {}
Sigmoid::Sigmoid() : Stateless("Sigmoid", sigmoid) {}
SiLU::SiLU() : Stateless("SiLU", silu) {}
LeakyReLU::LeakyReLU(double negative_slope)
    : Stateless("LeakyReLU", bound(leaky_relu, negative_slope)) {}
ELU::ELU(double alpha) : Stateless("ELU", bound(elu, alpha)) {}
GELU::GELU(GeluOptions options) : Stateless("GELU", bound(gelu, options)) {}
Softplus::Softplus(SoftplusOptions options) : Stateless("Softplus", bound(softplus, options)) {}
ReLU6::ReLU6() : Stateless("ReLU6", relu6) {}
Hardsigmoid::Hardsigmoid() : Stateless("Hardsigmoid", hardsigmoid) {}
Hardswish::Hardswish() : Stateless("Hardswish", hardswish) {}
Mish::Mish() : Stateless("Mish", mish) {}
LogSigmoid::LogSigmoid() : Stateless("LogSigmoid", log_sigmoid) {}
GLU::GLU(Axis axis) : Stateless("GLU", bound(glu, axis)) {}
Upsample::Upsample(const InterpolateOptions& options)
    : Stateless("Upsample", bound(interpolate, options)) {}
Softmax::Softmax(Axis axis) : Stateless("Softmax", bound(softmax, axis)) {}
LogSoftmax::LogSoftmax(Axis axis) : Stateless("LogSoftmax", bound(log_softmax, axis)) {}
Flatten::Flatten(Axis start, Axis end) : Stateless("Flatten", bound(flatten, start, end)) {}

MaxPool1d::MaxPool1d(const Shape& kernel, const MaxPoolOptions& options)
    : Stateless(join("MaxPool1d(", kernel, ")"), bound(max_pool1d, kernel, options)) {}
MaxPool2d::MaxPool2d(const Shape& kernel, const MaxPoolOptions& options)
    : Stateless(join("MaxPool2d(", kernel, ")"), bound(max_pool2d, kernel, options)) {}
AvgPool1d::AvgPool1d(const Shape& kernel, const AvgPoolOptions& options)
    : Stateless(join("AvgPool1d(", kernel, ")"), bound(avg_pool1d, kernel, options)) {}
AvgPool2d::AvgPool2d(const Shape& kernel, const AvgPoolOptions& options)
    : Stateless(join("AvgPool2d(", kernel, ")"), bound(avg_pool2d, kernel, options)) {}
AdaptiveAvgPool2d::AdaptiveAvgPool2d(const Shape& output_size)
    : Stateless(join("AdaptiveAvgPool2d(", output_size, ")"),
                bound(adaptive_avg_pool2d, output_size)) {}

template <PadMode Mode, int Rank>
Pad<Mode, Rank>::Pad(const Shape& widths)
    : Stateless(join(pad_names[static_cast<size_t>(Mode)], Rank, "d(", widths, ")"),
                padding_by(widths, Mode, Rank)) {}

template struct Pad<PadMode::reflect, 1>;
template struct Pad<PadMode::reflect, 2>;
template struct Pad<PadMode::replicate, 1>;
template struct Pad<PadMode::replicate, 2>;
template struct Pad<PadMode::circular, 1>;
template struct Pad<PadMode::circular, 2>;

Tensor Stateless::operator()(const Tensor& x) const {
  return as_layer([&] { return function_(x); });
}

}  // namespace reel::nn
