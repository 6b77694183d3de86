#include <cmath>
#include <numbers>

#include "support/helpers.h"

namespace reel::test {
namespace {

/// The definition as a product with a matrix, in f64, for the first `count` elements of each row.
Complex by_definition(const Complex& x, int64_t count) {
  const int64_t n = x.real.size(-1);
  const Tensor turns = remainder(outer(arange(n, i64), arange(count, i64)), n).to(f64);
  const Tensor angles = turns * (-2 * std::numbers::pi / static_cast<double>(n));
  const Tensor c = cos(angles), s = sin(angles);
  const Tensor real = x.real.to(cpu).to(f64), imag = x.imag.to(cpu).to(f64);
  return {matmul(real, c) - matmul(imag, s), matmul(real, s) + matmul(imag, c)};
}

/// Rounding is relative to the whole spectrum, and not to each element.
double distance(const Tensor& got, const Tensor& want) {
  const Tensor exact = want.to(cpu).to(f64);
  return amax(abs(got.to(cpu).to(f64) - exact)).item() / std::max(amax(abs(exact)).item(), 1.0);
}

void expect_transforms(int64_t lines, int64_t n, DType dtype) {
  SCOPED_TRACE(testing::Message() << lines << " lines of " << n << " in " << dtype);
  const double tolerance = dtype == f32 ? 3e-6 : 1e-13;
  const Complex x{randn({lines, n}, dtype, device()), randn({lines, n}, dtype, device())};
  const int64_t count = n > 600 ? 24 : n;
  const Complex y = fft(x), want = by_definition(x, count), back = ifft(y);
  EXPECT_LT(distance(narrow(y.real, 1, 0, count), want.real), tolerance);
  EXPECT_LT(distance(narrow(y.imag, 1, 0, count), want.imag), tolerance);
  EXPECT_LT(distance(back.real, x.real) + distance(back.imag, x.imag), 2 * tolerance);
  const Complex half = rfft(x.real), whole = fft({x.real, zeros_like(x.real)});
  EXPECT_LT(distance(half.real, narrow(whole.real, 1, 0, n / 2 + 1)), tolerance);
  EXPECT_LT(distance(half.imag, narrow(whole.imag, 1, 0, n / 2 + 1)), tolerance);
  EXPECT_LT(distance(irfft(half, n), x.real), tolerance);
}

TEST(Fourier, SmallSizesMatchTheDefinition) {
  for (int64_t n = 1; n <= 36; ++n) expect_transforms(n % 2 == 0 ? 19 : 3, n, n % 3 ? f32 : f64);
}

TEST(CpuFourier, EachMethodMatchesTheDefinition) {
  for (const int64_t n : {49, 64, 127, 131, 242, 262, 400, 512, 1009, 4096, 6000, 20011, 32768}) {
    for (const DType dtype : {f32, f64})
      expect_transforms(n < 5000 && dtype == f32 ? 17 : 2, n, dtype);
  }
}

TEST(Fourier, TakesAnyAxesAndStrides) {
  const Tensor x = randn({4, 18, 6}, f64, device());
  for (const Tensor& view :
       {x, flip(x, {1, 2}), permute(x, {2, 0, 1}), x(ellipsis, slice({}, {}, 2)),
        expand(narrow(x, 1, 0, 1), {4, 5, 6})}) {
    for (int axis = 0; axis < 3; ++axis) {
      const Tensor rows = contiguous(transpose(view, axis, 2));
      EXPECT_CLOSE(transpose(fft({view, 2 * view}, axis).imag, axis, 2),
                   fft({rows, 2 * rows}).imag);
    }
  }
  EXPECT_CLOSE(rfft(x, {2, 0}).imag, fft(rfft(x), 0).imag);
  EXPECT_CLOSE(irfft(rfft(x, all_axes), 6, all_axes), x);
  EXPECT_CLOSE(flatten(rfft(reshape(x, {1, 1, 1, 1, 2, 2, 18, 6}), 6).real),
               flatten(rfft(x, 1).real));
  EXPECT_EQ(rfft(zeros({0, 8}, f32, device())).real.shape(), Shape({0, 5}));
}

TEST(CpuFourier, ANanStaysInItsLine) {
  Tensor x = ones({3, 8});
  x.set({1, 2}, NAN);
  EXPECT_SAME(any(isnan(rfft(x).real), 1), tensor({false, true, false}));
}

TEST(CpuFourier, RewrittenTransformsCompileAndDifferentiate) {
  for (const int64_t n : {131, 4096}) {
    const Function energy = [](const Tensor& x) {
      const Complex y = fft({x, zeros_like(x)});
      return mean(square(y.real) + square(y.imag));
    };
    const auto slope =
        compile([&](const Tensor& x) { return value_and_grad(energy, x); }, {.strict = true});
    for (int call = 0; call < 3; ++call) {
      const Tensor x = randn({n}, f64);
      const auto [value, gradient] = slope(x);
      EXPECT_CLOSE(value, sum(square(x)), 1e-10);  // by Parseval's theorem
      EXPECT_LT(distance(gradient, 2 * x), 1e-12);
    }
  }
}

TEST(Fourier, FramesAreCutAndJoined) {
  const Tensor x = randn({2, 45}, f64, device()), window = hann_window(12, f64, device()) + 0.1;
  for (const int64_t hop : {1, 5, 12}) {
    const Complex frames = stft(x, 12, {hop, window, false});
    EXPECT_CLOSE(select(frames.imag, 2, 2), rfft(narrow(x, 1, 2 * hop, 12) * window).imag);
    const Tensor back = istft(frames, 12, {hop, window, false});
    EXPECT_CLOSE(back, narrow(x, 1, 0, 12 + (45 - 12) / hop * hop));
  }
  EXPECT_CLOSE(istft(stft(x, 12), 12), x);
}

TEST(CpuFourier, RefusesWhatHasNoTransform) {
  const Tensor x = ones({2, 8});
  EXPECT_ERROR("fft: the imaginary part", fft({x, ones({8})}));
  EXPECT_ERROR("rfft: needs from 1", rfft(zeros({2, 0})));
  EXPECT_ERROR("a size of 10 needs 6 elements", irfft(rfft(x), 10));
  EXPECT_ERROR("needs 9 samples, got 8", stft(x, 16));
  EXPECT_ERROR("the hop length", stft(x, 2));
  EXPECT_ERROR("no weight", istft(stft(x, 4), 4, {.hop_length = 5}));
  EXPECT_ERROR("hann_window: needs f32 or f64", hann_window(4, i32));
}

TEST(CpuFourier, KeepsNoConstantsPastARelease) {
  release_cached_memory();
  const int64_t before = stats().live_bytes;
  static_cast<void>(rfft(ones({1009})));
  EXPECT_GT(stats().live_bytes, before);
  release_cached_memory();
  EXPECT_EQ(stats().live_bytes, before);
}

}  // namespace
}  // namespace reel::test
