// The CPU's kernel transforms many short lines side by side, in steps of small prime factors. Long
// lines, lone ones, and those with a large prime factor are brought to that form here.
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/internal/observer.h>
#include <reel/ops.h>

#include <cmath>
#include <map>
#include <numbers>

#include "core/array.h"
#include "core/process_lock.h"

namespace reel {
namespace detail {
namespace {

using Transform = FourierAttrs::Kind;

/// Past this, a step of the kernel costs more than Bluestein's method does.
constexpr int64_t largest_radix = 127;

Complex transformed(FourierAttrs attrs, const Complex& x);

// The constants of a transform, which take longer to compute than the transform itself.

enum class Constant : uint8_t { roots, twiddles, chirp, chirp_spectrum };

/// exp(-2 pi i turns(k) / period) for each k below `count`, as f64 [2, count].
Tensor points_on_circle(int64_t count, int64_t period, const auto& turns) {
  Tensor points = allocate("fft", {2, count}, f64, cpu.index);
  auto* const parts = static_cast<double*>(layout_of(points).data);
  for (int64_t k = 0; k < count; ++k) {
    // The angle from the nearest quarter turn is small and accurate, and 0 where it should be.
    const int64_t at = turns(k), quarter = (4 * at + period / 2) / period;
    const double angle = std::numbers::pi / 2 * static_cast<double>(4 * at - quarter * period) /
                         static_cast<double>(period);
    const double cosines[] = {std::cos(angle), -std::sin(angle), -std::cos(angle), std::sin(angle)};
    parts[k] = cosines[quarter % 4];
    parts[count + k] = cosines[(quarter + 1) % 4];
  }
  return points;
}

/// The greatest factor of n up to its square root.
int64_t shorter_side(int64_t n) {
  auto side = static_cast<int64_t>(std::sqrt(static_cast<double>(n)));
  while (n % side != 0) --side;
  return side;
}

/// A quick size for a circular convolution of n elements that must not wrap around.
int64_t convolved_size(int64_t n) {
  const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(2 * n - 1)));
  for (const int64_t size : {power / 8 * 5, power / 4 * 3}) {
    if (size >= 2 * n - 1) return size;
  }
  return power;
}

Complex parts_of(const Tensor& stacked) { return {select(stacked, 0, 0), select(stacked, 0, 1)}; }

Tensor computed(Constant kind, int64_t n) {
  if (kind == Constant::roots) return points_on_circle(n, n, [](int64_t k) { return k; });
  if (kind == Constant::twiddles) {
    const int64_t columns = n / shorter_side(n);
    const auto turns = [&](int64_t k) { return k / columns * (k % columns); };
    return reshape(points_on_circle(n, n, turns), {2, -1, columns});
  }
  Tensor chirp = points_on_circle(n, 2 * n, [&](int64_t k) { return k * k % (2 * n); });
  if (kind == Constant::chirp) return chirp;
  const int64_t size = convolved_size(n);
  const Complex filter =
      parts_of(cat({pad(chirp, {0, size - 2 * n + 1}), flip(narrow(chirp, 1, 1, n - 1), 1)}, 1));
  const Complex spectrum = fft({filter.real, -filter.imag});
  return stack({spectrum.real, spectrum.imag});
}

class Constants {
 public:
  static Tensor get(Constant kind, int64_t n, DType dtype) {
    const Key key{kind, n, dtype};
    std::unique_lock lock(process_mutex<Constants>());
    if (const auto found = all().kept_.find(key); found != all().kept_.end()) return found->second;
    lock.unlock();
    const Unobserved unobserved;
    Tensor value = computed(kind, n).to(dtype);
    lock.lock();
    if (all().elements_ > most_elements) all() = {};
    all().elements_ += value.numel() + 1024;
    return all().kept_[key] = value;
  }

 private:
  using Key = std::tuple<Constant, int64_t, DType>;
  static constexpr int64_t most_elements = 1 << 22;

  static Constants& all() {
    static NeverDestroyed<Constants> storage;
    [[maybe_unused]] static const bool is_registered =
        (at_unload(forget), release_constants = forget, true);
    return storage.value;
  }
  static void forget() {
    const std::lock_guard lock(process_mutex<Constants>());
    all() = {};
  }

  std::map<Key, Tensor> kept_;
  int64_t elements_ = 0;
};

// Transforms as smaller or smoother ones. Each of these runs forwards along the last axis.

/// x times one of those constants. x may lack its imaginary part.
Complex times(const Complex& x, Constant kind, int64_t n) {
  const Complex w = parts_of(Constants::get(kind, n, x.real.dtype()));
  if (!x.imag.defined()) return {x.real * w.real, x.real * w.imag};
  return {x.real * w.real - x.imag * w.imag, x.real * w.imag + x.imag * w.real};
}

Complex each_part(const Complex& x, const auto& f) {
  return {f(x.real), x.imag.defined() ? f(x.imag) : Tensor()};
}

Complex swapped(const Complex& x) { return {x.imag, x.real}; }

Complex forwards(const Complex& x, int axis, double scale = 1) {
  const Tensor imag = x.imag.defined() ? x.imag : expand(scalar(0, x.real.dtype()), x.real.shape());
  return transformed({Transform::forward, axis, x.real.size(axis), scale, scale}, {x.real, imag});
}

/// Each line as a matrix: its columns are transformed, turned by twiddles, and then its rows.
Complex by_four_steps(const Complex& x, double scale) {
  const int64_t lines = x.real.size(0), n = x.real.size(1), rows = shorter_side(n);
  const auto as_matrix = [&](const Tensor& part) { return reshape(part, {lines, rows, n / rows}); };
  const Complex turned = times(forwards(each_part(x, as_matrix), -2), Constant::twiddles, n);
  const auto as_columns = [](const Tensor& part) { return transpose(part); };
  return each_part(forwards(each_part(turned, as_columns), -2, scale),
                   [](const Tensor& part) { return flatten(part, 1); });
}

/// Bluestein's method: the transform is a convolution with a chirp, which any longer size can do.
Complex by_convolution(const Complex& x, double scale) {
  const int64_t n = x.real.size(1), size = convolved_size(n);
  const auto lengthened = [&](const Tensor& part) { return pad(part, {0, size - n}); };
  const Complex spectrum = forwards(each_part(times(x, Constant::chirp, n), lengthened), -1);
  const Complex convolved = swapped(forwards(swapped(times(spectrum, Constant::chirp_spectrum, n)),
                                             -1, scale / static_cast<double>(size)));
  const auto shortened = [&](const Tensor& part) { return narrow(part, 1, 0, n); };
  return times(each_part(convolved, shortened), Constant::chirp, n);
}

/// Any kind of transform, by one of those two methods.
Complex rewritten(const FourierAttrs& attrs, const Complex& x, auto* method) {
  const int64_t n = attrs.size;
  Shape shape = transpose(x.real, attrs.axis, -1).shape();
  Complex lines = each_part(x, [&](const Tensor& part) {
    return reshape(transpose(part, attrs.axis, -1), {-1, shape[-1]});
  });
  if (attrs.kind == Transform::to_real) {
    const int64_t inner = (n - 1) / 2;
    const Tensor real = narrow(lines.real, 1, 1, inner), imag = narrow(lines.imag, 1, 1, inner);
    lines = {cat({lines.real, flip(real, 1)}, 1),
             cat({pad(imag, {1, 1 - n % 2}), -flip(imag, 1)}, 1)};
  }
  // To exchange the two parts before and after a transform reverses its direction.
  const bool is_inverse = attrs.kind == Transform::inverse || attrs.kind == Transform::to_real;
  Complex y = is_inverse ? swapped(method(swapped(lines), attrs.edge_scale))
                         : method(lines, attrs.edge_scale);
  if (attrs.kind == Transform::to_real) y.imag = {};
  shape.set(-1, attrs.output_size());
  return each_part(y, [&](const Tensor& part) {
    return transpose(reshape(narrow(part, 1, 0, shape[-1]), shape), attrs.axis, -1);
  });
}

bool has_large_factor(int64_t n) {
  for (int64_t factor = 2; factor <= largest_radix && n > largest_radix; ++factor) {
    while (n % factor == 0) n /= factor;
  }
  return n > largest_radix;
}

Complex transformed(FourierAttrs attrs, const Complex& x) {
  if (x.real.ndim() == max_rank) {  // which leaves no room for the axis of the parts
    Shape shape = x.real.shape();
    const int axis = max_rank + std::exchange(attrs.axis, -2);
    const Shape folded{count_of("fft", sub_shape(shape, 0, axis)), shape[axis],
                       count_of("fft", sub_shape(shape, axis + 1, max_rank))};
    const Complex y =
        transformed(attrs, each_part(x, [&](const Tensor& part) { return reshape(part, folded); }));
    shape.set(axis, attrs.output_size());
    return each_part(y, [&](const Tensor& part) { return reshape(part, shape); });
  }
  const int64_t n = attrs.size, lines = x.real.numel() / x.real.size(attrs.axis);
  if (lines > 0 && !x.real.device().is_gpu() && !is_exporting()) {
    if (has_large_factor(n)) return rewritten(attrs, x, by_convolution);
    // Otherwise a pack of lines would leave the cache, or most of its lanes empty.
    if (n > 16384 || (n > 2048 && lines < 4)) return rewritten(attrs, x, by_four_steps);
  }
  const Tensor y = fourier(attrs, x.real, x.imag);
  return attrs.kind == Transform::to_real ? Complex{y, {}} : parts_of(y);
}

Complex checked_parts(const char* op, const Complex& x) {
  Complex parts{as_floating(op, x.real), as_floating(op, x.imag)};
  require_same_dtype(op, parts.real, parts.imag);
  require_same_device(op, parts.real, parts.imag);
  require_shape(op, "the imaginary part", parts.imag, parts.real.shape());
  return parts;
}

/// The axes counted from the end, the highest first.
std::vector<int> transformed_axes(const char* op, const Axes& axes, const Tensor& x) {
  require_rank(op, "the input", x, 1, max_rank);
  const uint32_t mask = axis_mask(op, axes, x.ndim());
  std::vector<int> listed;
  for (int axis = x.ndim() - 1; axis >= 0; --axis) {
    if (!(mask >> axis & 1)) continue;
    if (x.size(axis) < 1 || x.size(axis) > INT32_MAX)
      fail(op, "needs from 1 to 2^31 - 1 elements along axis ", axis, ", got shape ", x.shape());
    listed.push_back(axis - x.ndim());
  }
  if (listed.empty()) fail(op, "needs at least one axis");
  return listed;
}

Complex along_each(Transform kind, Complex x, std::span<const int> axes) {
  for (const int axis : axes) {
    const int64_t n = x.real.size(axis);
    const double scale = kind == Transform::inverse ? 1 / static_cast<double>(n) : 1;
    x = transformed({kind, axis, n, scale, scale}, x);
  }
  return x;
}

}  // namespace

Tensor fourier(const FourierAttrs& attrs, const Tensor& real, const Tensor& imag) {
  std::array<const Tensor*, 3> inputs{&real, &imag};
  size_t count = attrs.input_parts();
  Tensor roots, y;
  if (!real.device().is_gpu()) {
    roots = Constants::get(Constant::roots, real.empty() ? 1 : attrs.size, real.dtype());
    inputs[count++] = &roots;
  }
  apply(Call{Prim::fourier, attrs, {inputs.data(), count}}, &y);
  return y;
}

}  // namespace detail

using detail::Transform;

Complex fft(const Complex& x, const Axes& axes) {
  const Complex parts = detail::checked_parts("fft", x);
  return detail::along_each(Transform::forward, parts,
                            detail::transformed_axes("fft", axes, x.real));
}

Complex ifft(const Complex& x, const Axes& axes) {
  const Complex parts = detail::checked_parts("ifft", x);
  return detail::along_each(Transform::inverse, parts,
                            detail::transformed_axes("ifft", axes, x.real));
}

Complex rfft(const Tensor& x, const Axes& axes) {
  const Tensor real = detail::as_floating("rfft", x);
  const std::vector<int> listed = detail::transformed_axes("rfft", axes, x);
  const Complex half =
      detail::transformed({Transform::from_real, listed[0], x.size(listed[0]), 1, 1}, {real, {}});
  return detail::along_each(Transform::forward, half, std::span(listed).subspan(1));
}

Tensor irfft(const Complex& x, int64_t last_size, const Axes& axes) {
  const Complex parts = detail::checked_parts("irfft", x);
  const std::vector<int> listed = detail::transformed_axes("irfft", axes, x.real);
  if (last_size < 1 || last_size > INT32_MAX)
    detail::fail("irfft", "the size must be from 1 to 2^31 - 1, got ", last_size);
  if (x.real.size(listed[0]) != last_size / 2 + 1) {
    detail::fail("irfft", "a size of ", last_size, " needs ", last_size / 2 + 1,
                 " elements along axis ", x.real.ndim() + listed[0], ", got shape ",
                 x.real.shape());
  }
  const double scale = 1 / static_cast<double>(last_size);
  return detail::transformed(
             {Transform::to_real, listed[0], last_size, scale, 2 * scale},
             detail::along_each(Transform::inverse, parts, std::span(listed).subspan(1)))
      .real;
}

}  // namespace reel
