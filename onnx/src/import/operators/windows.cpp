// Convolution and pooling. Unlike reel's, ONNX's have any number of axes, and two widths of padding
// for each.
#include <algorithm>
#include <cmath>

#include "import/operator.h"

namespace reel::detail::onnx {
namespace {

enum class AutoPad : uint8_t { given, valid, same_upper, same_lower };

/// How a window slides along one axis.
struct Window {
  [[nodiscard]] int64_t reach() const { return (kernel - 1) * dilation + 1; }

  /// Shares out padding. An odd one goes to the end only for `same_upper`.
  void pad_by(int64_t total, AutoPad mode) {
    total = std::max<int64_t>(total, 0);
    before = mode == AutoPad::same_upper ? total / 2 : total - total / 2;
    after = total - before;
  }

  [[nodiscard]] int64_t count(int64_t size, bool rounds_up = false) const {
    const int64_t room = size + before + after - reach() + (rounds_up ? stride - 1 : 0);
    if (room < 0) refuse("a window of ", reach(), " does not fit into ", size, " elements");
    const int64_t last = room / stride;
    return rounds_up && last * stride >= size + before ? last : last + 1;
  }

  /// The elements of padded x that one tap meets.
  [[nodiscard]] Tensor tap(const Tensor& x, int axis, int64_t k, int64_t count) const {
    return sliced(x, axis, slice(k * dilation, k * dilation + (count - 1) * stride + 1, stride));
  }

  int64_t kernel, stride, dilation, before, after;
};
using Windows = std::span<const Window>;

Integers sizes_of(const Invocation& node, const char* name, size_t count, int64_t least) {
  Integers sizes = node.list(name);
  if (sizes.empty()) sizes.assign(count, least);
  if (sizes.size() != count) refuse("needs ", count, " numbers as ", name, ", got ", sizes.size());
  for (const int64_t size : sizes) {
    if (size < least || size > INT32_MAX) refuse("has ", size, " among its ", name);
  }
  return sizes;
}

AutoPad auto_pad_of(const Invocation& node) {
  return static_cast<AutoPad>(node.choice("auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER"));
}

std::vector<Window> windows_of(const Invocation& node, const Tensor& x, const Tensor& weight = {}) {
  require_rank("a window", "the input", x, 3, max_rank - 1);
  if (weight.defined()) require_rank("a window", "the weight", weight, x.ndim(), x.ndim());
  const auto axes = static_cast<size_t>(x.ndim() - 2);
  const Integers kernel = sizes_of(node, "kernel_shape", axes, 1),
                 strides = sizes_of(node, "strides", axes, 1),
                 dilations = sizes_of(node, "dilations", axes, 1),
                 pads = sizes_of(node, "pads", 2 * axes, 0);
  const AutoPad mode = auto_pad_of(node);
  std::vector<Window> windows;
  for (size_t k = 0; k < axes; ++k) {
    const int axis = static_cast<int>(k) + 2;
    Window window{weight.defined() ? weight.size(axis) : kernel[k], strides[k], dilations[k],
                  pads[k], pads[axes + k]};
    if (window.kernel < 1 || window.kernel > INT32_MAX)
      refuse("has a kernel of size ", window.kernel);
    const int64_t size = x.size(axis), last = (size - 1) / window.stride * window.stride;
    if (mode != AutoPad::given)
      window.pad_by(mode == AutoPad::valid ? 0 : last + window.reach() - size, mode);
    windows.push_back(window);
  }
  return windows;
}

Shape each_of(Windows windows, int64_t Window::* member) {
  Shape sizes;
  for (const Window& window : windows) sizes.push_back(window.*member);
  return sizes;
}

int groups_of(const Invocation& node) {
  return static_cast<int>(std::clamp<int64_t>(node.integer("group", 1), 0, INT32_MAX));
}

/// Applies `f` to each slice along the first spatial axis, with all of them as one batch.
Tensor by_slice(const Tensor& x, const std::function<Tensor(const Tensor&)>& f) {
  const Tensor y = f(flatten(transpose(x, 1, 2), 0, 1));
  return transpose(
      reshape(y, sub_shape({x.size(0), x.size(2)}, 0, 2, sub_shape(y.shape(), 1, y.ndim()))), 1, 2);
}

Tensor convolved(Tensor x, const Tensor& weight, const Tensor& bias, Windows windows, int groups) {
  const Window& first = windows[0];
  if (windows.size() > 2) {
    const int64_t count = first.count(x.size(2));
    x = padded(x, 2, first.before, first.after);
    Tensor total;
    for (int64_t k = 0; k < first.kernel; ++k) {
      const Tensor term = by_slice(first.tap(x, 2, k, count), [&](const Tensor& slices) {
        return convolved(slices, select(weight, 2, k), k == 0 ? bias : Tensor(), windows.subspan(1),
                         groups);
      });
      total = k == 0 ? term : total + term;
    }
    return total;
  }
  Shape both_sides;
  for (int axis = 2; const Window& window : windows) {
    const int64_t common = std::min(window.before, window.after);
    both_sides.push_back(common);
    x = padded(x, axis++, window.before - common, window.after - common);
  }
  return (windows.size() == 1 ? nn::conv1d : nn::conv2d)(
      x, weight, bias,
      {each_of(windows, &Window::stride), both_sides, each_of(windows, &Window::dilation), groups});
}

/// The transposed convolution with nothing cropped.
Tensor spread(const Tensor& x, const Tensor& weight, Windows windows, int groups) {
  if (windows.size() <= 2) {
    return (windows.size() == 1 ? nn::conv_transpose1d : nn::conv_transpose2d)(
        x, weight, {},
        {each_of(windows, &Window::stride), 0, 0, groups, each_of(windows, &Window::dilation)});
  }
  const Window& first = windows[0];
  const Tensor places = arange(x.size(2), i64, x.device()) * first.stride;
  Tensor total;
  for (int64_t k = 0; k < first.kernel; ++k) {
    const Tensor term = by_slice(x, [&](const Tensor& slices) {
      return spread(slices, select(weight, 2, k), windows.subspan(1), groups);
    });
    Shape shape = term.shape();
    shape.set(2, count_of("ConvTranspose", {x.size(2) - 1, first.stride}) + first.reach());
    total = index_add(k == 0 ? zeros(shape, x.dtype(), x.device()) : total, 2,
                      places + k * first.dilation, term);
  }
  return total;
}

Results transposed_convolution(const Invocation& node) {
  const Tensor x = node[0], weight = node[1];
  std::vector<Window> windows = windows_of(node, x, weight);
  const Integers extra = sizes_of(node, "output_padding", windows.size(), 0);
  const Integers wanted =
      node.list("output_shape");  // which may start with the batch and the channels
  if (!wanted.empty() && wanted.size() < windows.size()) refuse("has too short an output_shape");
  const AutoPad mode = auto_pad_of(node);
  Tensor y = spread(x, weight, windows, groups_of(node));
  for (size_t k = 0; k < windows.size(); ++k) {
    Window& window = windows[k];
    const int axis = static_cast<int>(k) + 2;
    const int64_t whole = y.size(axis) + extra[k];
    int64_t size = whole - window.before - window.after;
    if (!wanted.empty() || mode >= AutoPad::same_upper) {
      size = wanted.empty()
                 ? x.size(axis) * window.stride
                 : count_of("output_shape", {wanted[wanted.size() - windows.size() + k]});
      window.pad_by(whole - size, mode);
    }
    y = padded(y, axis, -window.before, size + window.before - y.size(axis));
  }
  return node.has(2) ? y + along(node[2], 1, y.ndim()) : y;
}

/// A pooling node. Where reel's kernels do not serve, it pools one axis after the other.
struct Pooling {
  explicit Pooling(const Invocation& node)
      : x(node[0]),
        windows(windows_of(node, x)),
        rounds_up(node.flag("ceil_mode") && auto_pad_of(node) < AutoPad::same_upper) {}

  [[nodiscard]] bool suits_kernels() const {
    return windows.size() <= 2 && std::ranges::all_of(windows, [](const Window& window) {
             return window.before == window.after && window.before <= window.kernel / 2;
           });
  }

  /// What each window of y holds along one axis, as a new last axis. Elements beyond y are `inner`
  /// in the padding, and `outer` where a last window sticks out of that.
  [[nodiscard]] Tensor taps(const Tensor& y, int axis, int along_y, double inner,
                            double outer) const {
    const Window& window = windows[axis - 2];
    const int64_t count = window.count(x.size(axis), rounds_up);
    Tensor wide = padded(y, along_y, window.before, window.after, inner);
    const int64_t missing = (count - 1) * window.stride + window.reach() - wide.size(along_y);
    wide = padded(wide, along_y, 0, std::max<int64_t>(missing, 0), outer);
    Tensors each;
    for (int64_t k = 0; k < window.kernel; ++k) each.push_back(window.tap(wide, along_y, k, count));
    return stack(each, -1);
  }

  Tensor x;
  std::vector<Window> windows;
  bool rounds_up;
};

/// Each element's place in all of x. In column-major order, the spatial axes count in reverse.
Tensor positions_in(const Tensor& x, bool is_column_major) {
  std::vector<int> order{0, 1};
  for (int axis = 2; axis < x.ndim(); ++axis)
    order.push_back(is_column_major ? x.ndim() + 1 - axis : axis);
  return permute(reshape(arange(x.numel(), i64, x.device()), permute(x, order).shape()), order);
}

Results max_pooling(const Invocation& node) {
  const Pooling pool(node);
  const Windows windows = pool.windows;
  if (pool.suits_kernels() && !node.wants(1)) {
    return (windows.size() == 1 ? nn::max_pool1d : nn::max_pool2d)(
        pool.x, each_of(windows, &Window::kernel),
        {each_of(windows, &Window::stride), each_of(windows, &Window::before),
         each_of(windows, &Window::dilation), pool.rounds_up});
  }
  Tensor y = pool.x.to(promoted(pool.x.dtype(), f32));
  Tensor positions = node.wants(1) ? positions_in(y, node.flag("storage_order")) : Tensor();
  // From the last axis, so that the first of equal elements wins.
  for (int axis = y.ndim() - 1; axis >= 2; --axis) {
    const auto [values, tap] =
        max(pool.taps(y, axis, axis, -HUGE_VAL, -HUGE_VAL), -1, {.keepdim = true});
    y = squeeze(values, -1);
    if (!positions.defined()) continue;
    // Where the maximum is -inf, an element must win the tie with the padding.
    const Tensor places = pool.taps(positions, axis, axis, -1, -1);
    const Tensor first_inside = argmax((places >= 0).to(i32), -1, {.keepdim = true});
    positions = squeeze(gather(places, -1, where(values == -HUGE_VAL, first_inside, tap)), -1);
  }
  return Tensors{y.to(pool.x.dtype()), positions};
}

Results average_pooling(const Invocation& node) {
  const Pooling pool(node);
  const Windows windows = pool.windows;
  const bool counts_padding = node.flag("count_include_pad");
  if (pool.suits_kernels() && count_of("dilations", each_of(windows, &Window::dilation)) == 1) {
    return (windows.size() == 1 ? nn::avg_pool1d : nn::avg_pool2d)(
        pool.x, each_of(windows, &Window::kernel),
        {each_of(windows, &Window::stride), each_of(windows, &Window::before), pool.rounds_up,
         counts_padding});
  }
  Tensor y = pool.x;
  for (int axis = 2; axis < y.ndim(); ++axis) {
    const Tensor counted = ones({y.size(axis)}, y.dtype(), y.device());
    const Tensor counts = sum(pool.taps(counted, axis, 0, counts_padding ? 1 : 0, 0), -1);
    y = sum(pool.taps(y, axis, axis, 0, 0), -1) / along(clamp(counts, 1), axis, y.ndim());
  }
  return y;
}

constexpr Operator window_rows[] = {
    {"Conv" REEL_WINDOW "group",
     REEL_OF_NODE(convolution_of(node, node[0], node[1], node.optional(2)))},
    {"ConvTranspose" REEL_WINDOW "group output_padding output_shape", transposed_convolution},
    {"MaxPool" REEL_WINDOW "ceil_mode storage_order", max_pooling},
    {"AveragePool" REEL_WINDOW "ceil_mode count_include_pad", average_pooling},
};

}  // namespace

Tensor convolution_of(const Invocation& node, const Tensor& x, const Tensor& weight,
                      const Tensor& bias) {
  return convolved(x, weight, bias, windows_of(node, x, weight), groups_of(node));
}

Operators window_operators() { return window_rows; }

}  // namespace reel::detail::onnx
