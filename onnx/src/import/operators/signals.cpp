// Fourier transforms and their windows. ONNX has the parts of a complex number along a last axis.
#include <numbers>

#include "import/operator.h"

namespace reel::detail::onnx {
namespace {

Complex complex_of(const Tensor& x) {
  if (x.size(-1) != 1 && x.size(-1) != 2)
    refuse("needs a last axis of 1 or 2 elements, got shape ", x.shape());
  const Tensor real = select(x, -1, 0);
  return {real, x.size(-1) == 2 ? select(x, -1, 1) : zeros_like(real)};
}

/// Along an axis of x's parts, with those joined again.
Tensor spectrum_of(const Tensor& x, int axis, bool is_inverse, bool is_half) {
  const bool is_real = x.size(-1) == 1 && is_half && !is_inverse;
  const Complex y = is_real      ? rfft(select(x, -1, 0), axis)
                    : is_inverse ? ifft(complex_of(x), axis)
                                 : fft(complex_of(x), axis);
  const Tensor joined = stack({y.real, y.imag}, -1);
  return is_half ? narrow(joined, axis, 0, x.size(axis) / 2 + 1) : joined;
}

Results transform(const Invocation& node) {
  const Tensor x = node[0];
  require_rank("DFT", "the input", x, 2, max_rank);
  const int axis = node.has(2) ? wrap_axis("axis", node.whole_number(2), x.ndim())
                               : node.axis(x.ndim(), node.operation.opset < 20 ? 1 : -2);
  if (axis == x.ndim() - 1) refuse("the last axis holds the parts, and cannot be transformed");
  const bool is_half = node.flag("onesided"), is_inverse = node.flag("inverse");
  const bool gives_reals = is_half && is_inverse;
  const int64_t length = node.has(1)   ? node.whole_number(1)
                         : gives_reals ? 2 * (x.size(axis) - 1)
                                       : x.size(axis);
  if (length < 1 || length > INT32_MAX) refuse("has a length of ", length);
  const Tensor fitted = padded(x, axis, 0, (gives_reals ? length / 2 + 1 : length) - x.size(axis));
  if (gives_reals) return unsqueeze(irfft(complex_of(fitted), length, axis), -1);
  return spectrum_of(fitted, axis, is_inverse, is_half);
}

Results short_time_transform(const Invocation& node) {
  const Tensor x = node[0].ndim() == 2 ? unsqueeze(node[0], -1) : node[0],
               window = node.optional(2);
  require_rank("STFT", "the signal", x, 3, 3);
  const int64_t hop = node.whole_number(1);
  const int64_t length = node.has(3) ? node.whole_number(3) : node[2].numel();
  if (hop < 1 || length < 1 || length > x.size(1))
    refuse("frames of ", length, " samples at a step of ", hop, " do not fit shape ", x.shape());
  const bool is_half = node.flag("onesided", true);
  if (is_half && x.size(-1) == 1) {
    const Complex y = stft(select(x, -1, 0), length, {hop, window, false});
    return stack({transpose(y.real), transpose(y.imag)}, -1);
  }
  const Tensor starts = arange((x.size(1) - length) / hop + 1, i64, x.device()) * hop;
  Tensor frames = x(slice(), unsqueeze(starts, 1) + arange(length, i64, x.device()));
  if (window.defined()) frames = frames * reshape(window, {length, 1});
  return spectrum_of(frames, 2, false, is_half);
}

Results hann(const Invocation& node) {
  const int64_t size = node.whole_number(0);
  if (size < 0) refuse("has a size of ", size);
  const Tensor turns =
      arange(size, f64, node.device) / (node.flag("periodic", true) ? size : size - 1);
  return square(sin(turns * std::numbers::pi)).to(node.dtype(node.integer("output_datatype", 1)));
}

constexpr Operator signal_rows[] = {
    {"DFT axis inverse onesided", transform, after_first},
    {"STFT onesided", short_time_transform, after_first},
    {"HannWindow output_datatype periodic", hann, all_inputs},
};

}  // namespace

Operators signal_operators() { return signal_rows; }

}  // namespace reel::detail::onnx
