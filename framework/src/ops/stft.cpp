// Short-time Fourier transforms. The signal is cut into blocks of one hop, so that the frames are a
// few shifted views of it, side by side.
#include <reel/internal/checks.h>
#include <reel/internal/observer.h>
#include <reel/ops.h>

#include <numbers>

namespace reel {
namespace {

class Framing {
 public:
  Framing(const char* op, const Tensor& x, int64_t n_fft, const StftOptions& options)
      : length(n_fft), hop(options.hop_length == 0 ? n_fft / 4 : options.hop_length) {
    if (n_fft < 1 || n_fft > INT32_MAX)
      detail::fail(op, "n_fft must be from 1 to 2^31 - 1, got ", n_fft);
    if (hop < 1 || hop > INT32_MAX)
      detail::fail(op, "the hop length must be from 1 to 2^31 - 1, got ", hop);
    if (!options.window.defined()) return;
    detail::require_shape(op, "the window", options.window, {n_fft});
    detail::require_same_dtype(op, x, options.window);
    detail::require_same_device(op, x, options.window);
  }

  /// [..., frames, length] from [..., samples].
  [[nodiscard]] Tensor cut(const Tensor& x) const {
    const int64_t count = 1 + (x.size(-1) - length) / hop, blocks = count + reach() - 1;
    if (count == 1) return unsqueeze(narrow(x, -1, 0, length), -2);
    const Tensor rows = reshape(pad(x, {0, blocks * hop - x.size(-1)}),
                                detail::sub_shape(x.shape(), 0, x.ndim() - 1, {blocks, hop}));
    Tensors pieces;
    for (int64_t k = 0; k < reach(); ++k)
      pieces.push_back(narrow(narrow(rows, -2, k, count), -1, 0, std::min(hop, length - k * hop)));
    return cat(pieces, -1);
  }

  /// The sum of the frames, each in its place.
  [[nodiscard]] Tensor overlapped(const Tensor& frames) const {
    Tensor rows;
    for (int64_t k = 0; k < reach(); ++k) {
      const int64_t width = std::min(hop, length - k * hop);
      Tensor piece = pad(narrow(frames, -1, k * hop, width), {0, hop - width, k, reach() - 1 - k});
      rows = k == 0 ? std::move(piece) : std::move(rows) + piece;
    }
    return narrow(flatten(rows, -2), -1, 0, length + (frames.size(-2) - 1) * hop);
  }

  const int64_t length, hop;

 private:
  /// How many blocks a frame touches.
  [[nodiscard]] int64_t reach() const { return (length + hop - 1) / hop; }
};

}  // namespace

Complex stft(const Tensor& x, int64_t n_fft, const StftOptions& options) {
  detail::require_rank("stft", "the input", x, 1, max_rank - 1);
  Tensor signal = detail::as_floating("stft", x);
  const Framing framing("stft", signal, n_fft, options);
  const int64_t samples = x.size(-1), margin = options.center ? n_fft / 2 : 0;
  const int64_t least = options.center ? margin + 1 : n_fft;
  if (samples < least)
    detail::fail("stft", "an n_fft of ", n_fft, " needs ", least, " samples, got ", samples);
  if (margin > 0) {
    signal = cat({flip(narrow(signal, -1, 1, margin), -1), signal,
                  flip(narrow(signal, -1, samples - 1 - margin, margin), -1)},
                 -1);
  }
  Tensor frames = framing.cut(signal);
  if (options.window.defined()) frames = std::move(frames) * options.window;
  // With the frames along the last axis, the kernel writes whole packs.
  Complex y = rfft(transpose(frames), -2);
  if (detail::is_exporting()) {
    detail::note_composite(detail::Composite::stft, {signal, options.window},
                           {static_cast<double>(n_fft), static_cast<double>(framing.hop)},
                           {y.real, y.imag});
  }
  return y;
}

Tensor istft(const Complex& x, int64_t n_fft, const StftOptions& options) {
  const char* op = "istft";
  detail::require_rank(op, "the real part", x.real, 2, max_rank);
  const Complex parts{detail::as_floating(op, x.real), detail::as_floating(op, x.imag)};
  detail::require_shape(op, "the imaginary part", parts.imag, x.real.shape());
  const Framing framing(op, parts.real, n_fft, options);
  if (x.real.size(-2) != n_fft / 2 + 1 || x.real.size(-1) < 1) {
    detail::fail(op, "an n_fft of ", n_fft, " needs shape [..., ", n_fft / 2 + 1,
                 ", frames] with at least one frame, got ", x.real.shape());
  }
  Tensor frames = irfft({transpose(parts.real), transpose(parts.imag)}, n_fft);
  const bool has_window = options.window.defined();
  if (has_window) frames = std::move(frames) * options.window;
  const Tensor squares =
      has_window ? square(options.window) : ones({n_fft}, frames.dtype(), frames.device());
  const int64_t margin = options.center ? n_fft / 2 : 0;
  const auto joined = [&](const Tensor& each) {
    const Tensor whole = framing.overlapped(each);
    return narrow(whole, -1, margin, whole.size(-1) - 2 * margin);
  };
  const Tensor weights = joined(expand(squares, {frames.size(-2), n_fft}));
  detail::require_all_later({op, "the windows leave a sample with no weight", false},
                            weights.detach() > 1e-11 * amax(squares.detach()));
  return joined(frames) / weights;
}

Tensor hann_window(int64_t n, DType dtype, Device device) {
  if (n < 0) detail::fail("hann_window", "the length must not be negative, got ", n);
  if (!is_floating(dtype)) detail::fail("hann_window", "needs f32 or f64, got ", dtype);
  if (n <= 1) return ones({n}, dtype, device);
  return square(sin(arange(n, f64, device) * (std::numbers::pi / static_cast<double>(n))))
      .to(dtype);
}

}  // namespace reel
