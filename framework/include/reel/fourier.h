// Fourier transforms, with the conventions of torch.fft. They take O(n log n) steps at any size,
// and have derivatives of any order. Integers and bools count as f32.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

REEL_API_BEGIN

namespace reel {

/// A complex tensor as two real ones, of one shape, dtype and device.
struct Complex {
  Tensor real;  ///< the real parts
  Tensor imag;  ///< the imaginary parts
};

/// The discrete Fourier transform over `axes`, with no factor in front.
[[nodiscard]] Complex fft(const Complex& x, const Axes& axes = -1);
/// Undoes `fft`, so it divides by the number of elements that it transforms.
[[nodiscard]] Complex ifft(const Complex& x, const Axes& axes = -1);
/// The `fft` of a real tensor. Along the highest of the axes it keeps the first n / 2 + 1 elements,
/// since the others mirror those.
[[nodiscard]] Complex rfft(const Tensor& x, const Axes& axes = -1);
/// Undoes `rfft` for a tensor that had `last_size` elements along the highest of the axes. There it
/// ignores the imaginary parts that are 0 for any real tensor.
[[nodiscard]] Tensor irfft(const Complex& x, int64_t last_size, const Axes& axes = -1);

/// How `stft` cuts a signal into frames.
struct StftOptions {
  int64_t hop_length = 0;  ///< samples from one frame to the next; by default a quarter of `n_fft`
  Tensor window = {};      ///< of `n_fft` elements; by default all ones
  bool center = true;      ///< reflect `n_fft` / 2 samples at each end
};

/// The `rfft` of each frame of `n_fft` samples: [..., n_fft / 2 + 1, frames] from [..., samples].
[[nodiscard]] Complex stft(const Tensor& x, int64_t n_fft, const StftOptions& options = {});
/// Undoes `stft` with the same options, up to the samples that fill no last frame. It throws if the
/// windows leave a sample with no weight.
[[nodiscard]] Tensor istft(const Complex& x, int64_t n_fft, const StftOptions& options = {});
/// The periodic Hann window, which suits `stft`.
[[nodiscard]] Tensor hann_window(int64_t n, DType dtype = f32, Device device = cpu);

}  // namespace reel

REEL_API_END
