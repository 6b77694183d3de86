// Convolution on channels-last images. The matrix product's tile reads each patch in place from a
// padded copy of one image, so no matrix of patches is built.
#include <reel/detail/blocks.h>

#include <algorithm>

#include "core/thread_pool.h"
#include "cpu/kernels.h"
#include "cpu/simd/table.h"

namespace reel::detail::host {
namespace {

/// One image with its padding, which may be negative, and the offsets of its patches.
template <class T>
class PaddedImage {
 public:
  PaddedImage(const ConvAttrs& attrs, int64_t channels)
      : rows_(attrs.rows),
        columns_(attrs.columns),
        channels_(channels),
        height_(reach(rows_)),
        width_(reach(columns_)),
        elements_(height_ * width_ * channels) {
    std::fill_n(elements_.data(), height_ * width_ * channels, T(0));
  }

  const T* load(const T* image) const {
    const int64_t first = std::max<int64_t>(columns_.padding, 0);
    const int64_t count = std::min(width_, columns_.in + columns_.padding) - first;
    const int64_t end = std::min(height_, rows_.in + rows_.padding);
    for (int64_t h = std::max<int64_t>(rows_.padding, 0); h < end && count > 0; ++h) {
      std::copy_n(
          image + ((h - rows_.padding) * columns_.in + first - columns_.padding) * channels_,
          count * channels_, &elements_[(h * width_ + first) * channels_]);
    }
    return elements_.data();
  }

  /// Where the patch of an output pixel starts.
  [[nodiscard]] int64_t patch(int64_t h, int64_t w) const {
    return (h * rows_.stride * width_ + w * columns_.stride) * channels_;
  }
  /// Where a tap of the kernel lies within a patch.
  [[nodiscard]] int64_t tap(int64_t h, int64_t w) const {
    return (h * rows_.dilation * width_ + w * columns_.dilation) * channels_;
  }

 private:
  static int64_t reach(const Slide& s) {
    return (s.out - 1) * s.stride + (s.kernel - 1) * s.dilation + 1;
  }

  Slide rows_, columns_;
  int64_t channels_, height_, width_;
  Scratch<T> elements_;
};

/// The sizes of a convolution from `in` channels to `out`, both counted within one group.
struct Sizes {
  ConvAttrs attrs;
  int64_t images, in, out;

  [[nodiscard]] int64_t taps() const { return attrs.rows.kernel * attrs.columns.kernel; }
  [[nodiscard]] int64_t patch() const { return taps() * in; }
  [[nodiscard]] int64_t all_in() const { return in * attrs.groups; }
  [[nodiscard]] int64_t all_out() const { return out * attrs.groups; }
  [[nodiscard]] int64_t in_pixels() const { return attrs.rows.in * attrs.columns.in; }
  [[nodiscard]] int64_t out_pixels() const { return attrs.rows.out * attrs.columns.out; }
  [[nodiscard]] double image_nanoseconds() const {
    return 0.03 * static_cast<double>(out_pixels() * all_out()) * static_cast<double>(patch() + 4);
  }
};

/// `weights` is [groups, taps, in, out].
template <class T>
void correlate(const Sizes& s, const T* x, const T* weights, const T* bias, T* y,
               const Epilogue* epilogue = nullptr) {
  const Slide &rows = s.attrs.rows, &columns = s.attrs.columns;
  // A row of the kernel is one run of memory, unless groups or dilation leave gaps in it.
  const int64_t run = s.attrs.groups == 1 && columns.dilation == 1 ? columns.kernel : 1;
  parallel_for(s.images, s.image_nanoseconds(), [&](int64_t begin, int64_t end) {
    const PaddedImage<T> image(s.attrs, s.all_in());
    const Scratch<int64_t> patches(s.out_pixels()), runs(s.taps() / run);
    for (int64_t h = 0; h < rows.out; ++h) {
      for (int64_t w = 0; w < columns.out; ++w) patches[h * columns.out + w] = image.patch(h, w);
    }
    for (int64_t t = 0; t < s.taps(); t += run)
      runs[t / run] = image.tap(t / columns.kernel, t % columns.kernel);
    for (int64_t n = begin; n < end; ++n) {
      const T* padded = image.load(x + n * s.in_pixels() * s.all_in());
      for (int64_t g = 0; g < s.attrs.groups; ++g) {
        real_loops<T>(simd()).multiply({s.out_pixels(), s.out, run * s.in, padded + g * s.in, 0, 1,
                                        weights + g * s.patch() * s.out, s.out, 1,
                                        y + n * s.out_pixels() * s.all_out() + g * s.out,
                                        s.all_out(), bias ? bias + g * s.out : nullptr, 0,
                                        patches.data(), runs.data(), s.taps() / run, epilogue});
      }
    }
  });
}

template <class T>
void forward(const Sizes& s, const T* x, const T* weight, const T* bias, T* y,
             const Epilogue* epilogue) {
  const int64_t size = s.patch() * s.out;
  const Scratch<T> weights(s.attrs.groups * size);
  for (int64_t g = 0; g < s.attrs.groups; ++g) {
    real_loops<T>(simd()).transpose(&weights[g * size], s.out, weight + g * size, s.patch(), s.out,
                                    s.patch());
  }
  correlate(s, x, weights.data(), bias, y, epilogue);
}

/// At stride 1, dx is the convolution of dy with the kernel turned around.
template <class T>
void input_grad_by_convolution(const Sizes& s, const T* dy, const T* weight, T* dx) {
  const auto reversed = [](const Slide& f) {
    return Slide{f.out, f.in, f.kernel, 1, (f.kernel - 1) * f.dilation - f.padding, f.dilation};
  };
  const Scratch<T> weights(s.all_out() * s.patch());
  for (int64_t channel = 0; channel < s.all_out(); ++channel) {
    for (int64_t t = 0; t < s.taps(); ++t) {
      const int64_t row = (channel / s.out * s.taps() + s.taps() - 1 - t) * s.out + channel % s.out;
      std::copy_n(weight + (channel * s.taps() + t) * s.in, s.in, &weights[row * s.in]);
    }
  }
  const ConvAttrs back{reversed(s.attrs.rows), reversed(s.attrs.columns), s.attrs.groups};
  correlate<T>({back, s.images, s.out, s.in}, dy, weights.data(), nullptr, dx);
}

/// Adds the gradients of one output row's patches to one group of an image.
template <class T>
void add_patches(const Sizes& s, int64_t out_row, const T* patches, T* dx) {
  const Slide &rows = s.attrs.rows, &columns = s.attrs.columns;
  for (int64_t out_column = 0; out_column < columns.out; ++out_column) {
    for (int64_t i = 0; i < rows.kernel; ++i) {
      const int64_t h = out_row * rows.stride - rows.padding + i * rows.dilation;
      for (int64_t j = 0; j < columns.kernel; ++j, patches += s.in) {
        const int64_t w = out_column * columns.stride - columns.padding + j * columns.dilation;
        if (h < 0 || h >= rows.in || w < 0 || w >= columns.in) continue;
        T* pixel = dx + (h * columns.in + w) * s.all_in();
        for (int64_t c = 0; c < s.in; ++c) pixel[c] += patches[c];
      }
    }
  }
}

/// At any stride: the gradient of each patch by a product, added back to its place (col2im).
template <class T>
void input_grad_by_patches(const Sizes& s, const T* dy, const T* weight, T* dx) {
  const int64_t width = s.attrs.columns.out;
  parallel_for(s.images, s.image_nanoseconds(), [&](int64_t begin, int64_t end) {
    const Scratch<T> patches(width * s.patch());
    for (int64_t n = begin; n < end; ++n) {
      T* image = dx + n * s.in_pixels() * s.all_in();
      std::fill_n(image, s.in_pixels() * s.all_in(), T(0));
      for (int64_t h = 0; h < s.attrs.rows.out; ++h) {
        const T* row = dy + (n * s.out_pixels() + h * width) * s.all_out();
        for (int64_t g = 0; g < s.attrs.groups; ++g) {
          real_loops<T>(simd()).multiply({width, s.patch(), s.out, row + g * s.out, s.all_out(), 1,
                                          weight + g * s.out * s.patch(), s.patch(), 1,
                                          patches.data(), s.patch()});
          add_patches(s, h, patches.data(), image + g * s.in);
        }
      }
    }
  });
}

/// Adds the weight gradient of images [begin, end) to `sums`, which is [groups, taps, in, out].
template <class T>
void add_weight_grad(const Sizes& s, const T* x, const T* dy, int64_t begin, int64_t end, T* sums) {
  const Slide &rows = s.attrs.rows, &columns = s.attrs.columns;
  const PaddedImage<T> image(s.attrs, s.all_in());
  const Scratch<int64_t> taps(s.patch()), out_rows(rows.out);
  for (int64_t t = 0; t < s.taps(); ++t) {
    const int64_t offset = image.tap(t / columns.kernel, t % columns.kernel);
    for (int64_t c = 0; c < s.in; ++c) taps[t * s.in + c] = offset + c;
  }
  for (int64_t h = 0; h < rows.out; ++h) out_rows[h] = image.patch(h, 0);
  for (int64_t n = begin; n < end; ++n) {
    const T* padded = image.load(x + n * s.in_pixels() * s.all_in());
    for (int64_t g = 0; g < s.attrs.groups; ++g) {
      T* sum = sums + g * s.patch() * s.out;
      real_loops<T>(simd()).multiply(
          {s.patch(), s.out, columns.out, padded + g * s.in, 0, image.patch(0, 1),
           dy + n * s.out_pixels() * s.all_out() + g * s.out, s.all_out(), 1, sum, s.out, sum,
           s.out, taps.data(), out_rows.data(), rows.out});
    }
  }
}

template <class T>
void weight_grad(const Sizes& s, const T* x, const T* dy, T* dw) {
  // The batch is cut by its size alone, so that the thread count changes no bit.
  const int64_t parts = std::clamp<int64_t>(s.images / 4, 1, 16), size = s.all_out() * s.patch();
  const Scratch<T> sums(parts * size);
  const double nanoseconds =
      s.image_nanoseconds() * static_cast<double>(s.images) / static_cast<double>(parts);
  parallel_for(parts, nanoseconds, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      std::fill_n(&sums[part * size], size, T(0));
      add_weight_grad(s, x, dy, s.images * part / parts, s.images * (part + 1) / parts,
                      &sums[part * size]);
    }
  });
  for (int64_t part = 1; part < parts; ++part) {
    for (int64_t i = 0; i < size; ++i) sums[i] += sums[part * size + i];
  }
  for (int64_t at = 0; at < size; at += s.patch() * s.out) {
    real_loops<T>(simd()).transpose(dw + at, s.patch(), &sums[at], s.out, s.patch(), s.out);
  }
}

Sizes sizes_of(const Launch& launch, const Layout& weight) {
  const auto& attrs = launch.attrs<ConvAttrs>();
  return {attrs, launch.in(0).sizes[0], weight.sizes[1], weight.sizes[0] / attrs.groups};
}

}  // namespace

void conv(const Launch& launch) { conv(launch, nullptr); }

void conv(const Launch& launch, const Epilogue* epilogue) {
  with_real(launch.out().dtype, [&]<class T>(T) {
    forward(sizes_of(launch, launch.in(1)), launch.in(0).as<T>(), launch.in(1).as<T>(),
            launch.input_count > 2 ? launch.in(2).as<T>() : nullptr, launch.out().as<T>(),
            epilogue);
  });
}

void conv_input_grad(const Launch& launch) {
  const Sizes s = sizes_of(launch, launch.in(1));
  const bool direct = s.attrs.rows.stride == 1 && s.attrs.columns.stride == 1;
  with_real(launch.out().dtype, [&]<class T>(T) {
    (direct ? input_grad_by_convolution<T> : input_grad_by_patches<T>)(s, launch.in(0).as<T>(),
                                                                       launch.in(1).as<T>(),
                                                                       launch.out().as<T>());
  });
}

void conv_weight_grad(const Launch& launch) {
  with_real(launch.out().dtype, [&]<class T>(T) {
    weight_grad(sizes_of(launch, launch.out()), launch.in(0).as<T>(), launch.in(1).as<T>(),
                launch.out().as<T>());
  });
}

}  // namespace reel::detail::host
