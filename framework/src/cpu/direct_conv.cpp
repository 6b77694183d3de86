// Convolution on channels-last images. The matrix product's tile reads each patch in place from a
// padded copy of the image, so no matrix of patches is built.
#include <reel/internal/scratch.h>

#include <algorithm>

#include "core/thread_pool.h"
#include "cpu/conv.h"
#include "cpu/products.h"

namespace reel::detail::host {
namespace {

/// Some images with their padding, which may be negative, and the offsets of their patches.
template <class T>
class PaddedImages {
 public:
  PaddedImages(const ConvAttrs& attrs, int64_t channels, int64_t most)
      : rows_(attrs.rows),
        columns_(attrs.columns),
        channels_(channels),
        height_(reach(rows_)),
        width_(reach(columns_)),
        elements_(most * height_ * width_ * channels) {
    for (int64_t line = 0; line < most * height_; ++line) {
      const int64_t h = line % height_ - rows_.padding;
      const auto [first, count] =
          h < 0 || h >= rows_.in ? std::pair<int64_t, int64_t>() : loaded_columns();
      T* const row = &elements_[line * width_ * channels];
      std::fill(row, row + first * channels, T(0));
      std::fill(row + (first + count) * channels, row + width_ * channels, T(0));
    }
  }

  const T* load(const T* image, int64_t images) const {
    const auto [first, count] = loaded_columns();
    const int64_t end = std::min(height_, rows_.in + rows_.padding);
    for (int64_t n = 0; n < images; ++n, image += rows_.in * columns_.in * channels_) {
      for (int64_t h = std::max<int64_t>(rows_.padding, 0); h < end && count > 0; ++h) {
        std::copy_n(
            image + ((h - rows_.padding) * columns_.in + first - columns_.padding) * channels_,
            count * channels_, &elements_[((n * height_ + h) * width_ + first) * channels_]);
      }
    }
    return elements_.data();
  }

  /// Where the patch of an output pixel starts.
  [[nodiscard]] int64_t patch(int64_t n, int64_t h, int64_t w) const {
    return ((n * height_ + h * rows_.stride) * width_ + w * columns_.stride) * channels_;
  }
  /// Where a tap of the kernel lies within a patch.
  [[nodiscard]] int64_t tap(int64_t h, int64_t w) const {
    return (h * rows_.dilation * width_ + w * columns_.dilation) * channels_;
  }

 private:
  /// The first of them in a padded row, and their number.
  [[nodiscard]] std::pair<int64_t, int64_t> loaded_columns() const {
    const int64_t first = std::clamp<int64_t>(columns_.padding, 0, width_);
    return {first, std::clamp(columns_.in + columns_.padding, first, width_) - first};
  }

  static int64_t reach(const Slide& s) {
    return (s.out - 1) * s.stride + (s.kernel - 1) * s.dilation + 1;
  }

  Slide rows_, columns_;
  int64_t channels_, height_, width_;
  Scratch<T> elements_;
};

/// How many elements of a patch the product takes as one segment. A row of the kernel is one run of
/// memory, unless groups or dilation leave gaps in it. A long run is halved to fit the cache.
int64_t segment_length(const ConvSizes& s) {
  const Slide& columns = s.attrs.columns;
  const int64_t run = s.attrs.groups == 1 && columns.dilation == 1 ? columns.kernel * s.in : s.in;
  int64_t length = run > 512 ? s.in : run;
  while (length > 256 && length % 2 == 0) length /= 2;
  return length;
}

/// `weights` is [groups, taps, in, out], or else [groups, out, taps, in]. If the convolution is
/// depthwise, it is [taps, groups]. Panels take its place.
template <class T>
void correlate(const ConvSizes& s, const T* x, const T* weights, bool is_out_last, const T* bias,
               T* y, const Epilogue* epilogue = nullptr, const Panels* panels = nullptr) {
  const Slide &rows = s.attrs.rows, &columns = s.attrs.columns;
  const int64_t length = segment_length(s), together = s.together(), pixels = s.out_pixels();
  const int64_t segments = length == 0 ? 1 : s.patch() / length;
  const double nanoseconds = s.image_nanoseconds() * static_cast<double>(together);
  parallel_for(ceil_div(s.images, together), nanoseconds, [&](int64_t begin, int64_t end) {
    const PaddedImages<T> images(s.attrs, s.all_in(), together);
    const Scratch<int64_t> patches(together * pixels), starts(segments);
    for (int64_t n = 0, at = 0; n < together; ++n) {
      for (int64_t h = 0; h < rows.out; ++h) {
        for (int64_t w = 0; w < columns.out; ++w) patches[at++] = images.patch(n, h, w);
      }
    }
    starts[0] = 0;
    for (int64_t k = 1; k < segments; ++k) {
      const int64_t tap = k * length / s.in;
      starts[k] = images.tap(tap / columns.kernel, tap % columns.kernel) + k * length % s.in;
    }
    for (int64_t n = begin * together; n < std::min(end * together, s.images); n += together) {
      const int64_t count = std::min(together, s.images - n);
      Product<T> p{count * pixels,
                   s.out,
                   length,
                   images.load(x + n * s.in_pixels() * s.all_in(), count),
                   0,
                   1,
                   weights,
                   is_out_last ? s.out : 1,
                   is_out_last ? 1 : s.patch(),
                   y + n * pixels * s.all_out(),
                   s.all_out(),
                   bias,
                   0,
                   patches.data(),
                   starts.data(),
                   segments,
                   epilogue};
      if (panels) p.use(*panels);
      p.is_paired = s.is_paired;
      if (s.is_depthwise()) {
        p.n = p.b_step = s.attrs.groups;
        real_loops<T>(simd()).multiply_channels(p);
        if (epilogue) (*epilogue)(p.c, p.m* p.n);
        continue;
      }
      for (int64_t g = 0; g < s.attrs.groups;
           ++g, p.a += s.in, p.b += s.patch() * s.out, p.c += s.out) {
        if (bias) p.addend = bias + g * s.out;
        // Threads share the pixels of one image too.
        constexpr int64_t band = 48;
        parallel_for(ceil_div(p.m, band), s.images > together ? 0 : nanoseconds * band / p.m,
                     [&](int64_t first, int64_t last) {
                       real_loops<T>(simd()).multiply(p.rows_from(first * band, last * band));
                     });
      }
    }
  });
}

template <class T>
void input_grad_by_convolution(const ConvSizes& s, const T* dy, const T* weight, T* dx) {
  const Scratch<T> weights(s.all_out() * s.patch());
  for (int64_t channel = 0; channel < s.all_out(); ++channel) {
    for (int64_t t = 0; t < s.taps(); ++t) {
      const int64_t tap = s.taps() - 1 - t;
      const int64_t row = s.is_depthwise()
                              ? tap * s.all_out() + channel
                              : (channel / s.out * s.taps() + tap) * s.out + channel % s.out;
      std::copy_n(weight + (channel * s.taps() + t) * s.in, s.in, &weights[row * s.in]);
    }
  }
  ConvSizes back = s.reversed();
  back.is_paired = s.is_paired;
  correlate<T>(back, dy, weights.data(), true, nullptr, dx);
}

/// Calls add(pixel of dx, output column, tap) for each tap of each patch of one output row.
template <class T>
void for_each_tap(const ConvSizes& s, int64_t out_row, T* dx, const auto& add) {
  const Slide &rows = s.attrs.rows, &columns = s.attrs.columns;
  for (int64_t out_column = 0; out_column < columns.out; ++out_column) {
    for (int64_t i = 0; i < rows.kernel; ++i) {
      const int64_t h = out_row * rows.stride - rows.padding + i * rows.dilation;
      for (int64_t j = 0; j < columns.kernel; ++j) {
        const int64_t w = out_column * columns.stride - columns.padding + j * columns.dilation;
        if (h < 0 || h >= rows.in || w < 0 || w >= columns.in) continue;
        add(dx + (h * columns.in + w) * s.all_in(), out_column, i * columns.kernel + j);
      }
    }
  }
}

template <class T>
void depthwise_input_grad(const ConvSizes& s, const T* dy, const T* weight, T* dx) {
  const int64_t channels = s.attrs.groups;
  const Scratch<T> weights(s.taps() * channels);
  real_loops<T>(simd()).transpose(weights.data(), channels, weight, s.taps(), channels, s.taps());
  parallel_for(s.images, s.image_nanoseconds(), [&](int64_t begin, int64_t end) {
    for (int64_t n = begin; n < end; ++n) {
      T* image = dx + n * s.in_pixels() * channels;
      std::fill_n(image, s.in_pixels() * channels, T(0));
      for (int64_t h = 0; h < s.attrs.rows.out; ++h) {
        const T* row = dy + (n * s.out_pixels() + h * s.attrs.columns.out) * channels;
        for_each_tap(s, h, image, [&](T* __restrict pixel, int64_t column, int64_t tap) {
          const T *g = row + column * channels, *w = &weights[tap * channels];
          for (int64_t c = 0, count = channels; c < count; ++c) pixel[c] += g[c] * w[c];
        });
      }
    }
  });
}

/// At any stride: the gradient of each patch by a product, added back to its place (col2im).
template <class T>
void input_grad_by_patches(const ConvSizes& s, const T* dy, const T* weight, T* dx) {
  const int64_t width = s.attrs.columns.out, height = s.attrs.rows.out;
  const int64_t band = std::min(ceil_div(128, width), height);  // rows that fill a product
  parallel_for(s.images, s.image_nanoseconds(), [&](int64_t begin, int64_t end) {
    const Scratch<T> patches(band * width * s.patch());
    for (int64_t n = begin; n < end; ++n) {
      T* image = dx + n * s.in_pixels() * s.all_in();
      std::fill_n(image, s.in_pixels() * s.all_in(), T(0));
      for (int64_t first = 0; first < height; first += band) {
        const int64_t count = std::min(band, height - first);
        const T* rows = dy + (n * s.out_pixels() + first * width) * s.all_out();
        for (int64_t g = 0; g < s.attrs.groups; ++g) {
          Product<T> p{count * width,
                       s.patch(),
                       s.out,
                       rows + g * s.out,
                       s.all_out(),
                       1,
                       weight + g * s.out * s.patch(),
                       s.patch(),
                       1,
                       patches.data(),
                       s.patch()};
          p.is_paired = s.is_paired;
          real_loops<T>(simd()).multiply(p);
          for (int64_t h = 0; h < count; ++h) {
            for_each_tap(s, first + h, image + g * s.in,
                         [&](T* __restrict pixel, int64_t column, int64_t tap) {
                           const T* terms = &patches[(h * width + column) * s.patch() + tap * s.in];
                           for (int64_t c = 0, channels = s.in; c < channels; ++c)
                             pixel[c] += terms[c];
                         });
          }
        }
      }
    }
  });
}

}  // namespace

template <class T>
void DirectConv<T>::forward(const ConvSizes& s, const T* x, const T* weight, const T* bias, T* y,
                            const Epilogue* epilogue, const Panels* panels) {
  // Weights that few products read are transposed as those pack them.
  if (panels || (!s.is_depthwise() && s.images <= 4 * s.together()))
    return correlate(s, x, weight, false, bias, y, epilogue, panels);
  const int64_t out = s.is_depthwise() ? s.attrs.groups : s.out, size = s.patch() * out;
  const Scratch<T> weights(s.all_out() * s.patch());
  for (int64_t at = 0; at < s.all_out() * s.patch(); at += size)
    real_loops<T>(simd()).transpose(&weights[at], out, weight + at, s.patch(), out, s.patch());
  correlate(s, x, weights.data(), true, bias, y, epilogue);
}

template <class T>
void DirectConv<T>::input_grad(const ConvSizes& s, const T* dy, const T* weight, T* dx) {
  const auto method = s.has_unit_strides() ? input_grad_by_convolution<T>
                      : s.is_depthwise()   ? depthwise_input_grad<T>
                                           : input_grad_by_patches<T>;
  method(s, dy, weight, dx);
}

template <class T>
void DirectConv<T>::add_weight_grad(const ConvSizes& s, const T* x, const T* dy, int64_t begin,
                                    int64_t end, T* sums) {
  const Slide &rows = s.attrs.rows, &columns = s.attrs.columns;
  const int64_t together = s.together(), channels = s.all_out();
  const PaddedImages<T> images(s.attrs, s.all_in(), together);
  const Scratch<int64_t> taps(s.patch()), out_rows(together * rows.out), out_columns(columns.out);
  for (int64_t t = 0; t < s.taps(); ++t) {
    const int64_t offset = images.tap(t / columns.kernel, t % columns.kernel);
    for (int64_t c = 0; c < s.in; ++c) taps[t * s.in + c] = offset + c;
  }
  for (int64_t h = 0; h < together * rows.out; ++h)
    out_rows[h] = images.patch(h / rows.out, h % rows.out, 0);
  for (int64_t w = 0; w < columns.out; ++w) out_columns[w] = images.patch(0, 0, w);
  const RealLoops<T>& loops = real_loops<T>(simd());
  for (int64_t n = begin; n < end; n += together) {
    const int64_t count = std::min(together, end - n);
    const T* padded = images.load(x + n * s.in_pixels() * s.all_in(), count);
    const T* terms = dy + n * s.out_pixels() * channels;
    if (s.is_depthwise()) {
      for (int64_t h = 0; h < count * rows.out; ++h) {
        loops.multiply_channels({s.taps(), channels, 1, padded + out_rows[h], 0, 0,
                                 terms + h * columns.out * channels, channels, 1, sums, channels,
                                 sums, channels, taps.data(), out_columns.data(), columns.out});
      }
      continue;
    }
    for (int64_t g = 0; g < s.attrs.groups; ++g) {
      T* sum = sums + g * s.patch() * s.out;
      Product<T> p{s.patch(),
                   s.out,
                   columns.out,
                   padded + g * s.in,
                   0,
                   images.patch(0, 0, 1),
                   terms + g * s.out,
                   channels,
                   1,
                   sum,
                   s.out,
                   sum,
                   s.out,
                   taps.data(),
                   out_rows.data(),
                   count * rows.out};
      p.is_paired = s.is_paired;
      loops.multiply(p);
    }
  }
}

template struct DirectConv<float>;
template struct DirectConv<double>;

}  // namespace reel::detail::host
