// Pooling, depthwise products and norms, which treat each channel of an image on its own.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/images.cpp"
#include <hwy/foreach_target.h>

#include <utility>

#include "core/thread_pool.h"
#include "cpu/simd/lanes-inl.h"
#include "kernels/pooling.h"

HWY_BEFORE_NAMESPACE();
namespace reel::detail::host::HWY_NAMESPACE {
namespace {

/// Max pooling and its gradient on one channels-last f32 image. Positions ride in float lanes.
struct MaxPoolImage {
  using V = Pack<float>;

  PoolAttrs attrs;
  int64_t channels;

  static HWY_INLINE V position(int64_t pixel) {
    return hn::BitCast(V::Tag(),
                       hn::Set(hn::RebindToSigned<V::Tag>(), static_cast<int32_t>(pixel)));
  }
  static HWY_INLINE Choice<float> same_bits(V a, V b) {
    const hn::RebindToSigned<V::Tag> bits;
    return {hn::RebindMask(V::Tag(), hn::Eq(hn::BitCast(bits, a.raw), hn::BitCast(bits, b.raw)))};
  }

  /// Whether the windows are squares of four that tile the image, as they most often are.
  [[nodiscard]] bool is_halved() const {
    const auto halves = [](const Slide& s) { return s == Slide{2 * s.out, s.out, 2, 2, 0, 1}; };
    return halves(attrs.rows) && halves(attrs.columns);
  }

  /// For those: calls body(at, offset of the output, the four pixels).
  HWY_INLINE void each_square(const auto& body) const {
    const int64_t width = attrs.columns.in;
    for (int64_t h = 0, offset = 0; h < attrs.rows.out; ++h) {
      for (int64_t first = 2 * h * width; first < (2 * h + 1) * width;
           first += 2, offset += channels) {
        const int64_t pixels[] = {first, first + 1, first + width, first + width + 1};
        Lanes<float>::each(channels, [&](auto at) HWY_ATTR { body(at, offset, pixels); });
      }
    }
  }

  /// Calls body(at, offset of the output, rows, columns) for each pack of each output pixel.
  HWY_INLINE void each_window(const auto& body) const {
    for (int64_t h = 0, offset = 0; h < attrs.rows.out; ++h) {
      const Span rows = window_of(attrs.rows, false, h);
      for (int64_t w = 0; w < attrs.columns.out; ++w, offset += channels) {
        const Span columns = window_of(attrs.columns, false, w);
        Lanes<float>::each(channels, [&](auto at) HWY_ATTR { body(at, offset, rows, columns); });
      }
    }
  }

  HWY_INLINE void each_pixel(Span rows, Span columns, const auto& body) const {
    for (int64_t h = rows.begin; h < rows.end; h += attrs.rows.dilation) {
      for (int64_t w = columns.begin; w < columns.end; w += attrs.columns.dilation) {
        body(h * attrs.columns.in + w);
      }
    }
  }
};

HWY_FLATTEN void pool_image(const MaxPoolImage image, const float* x, float* y, float* positions) {
  using V = Pack<float>;
  const auto pool = [&](auto at, int64_t offset, int64_t first, const auto& each_pixel) HWY_ATTR {
    V best(-infinity<float>), found = MaxPoolImage::position(first);
    each_pixel([&](int64_t pixel) HWY_ATTR {
      const V value = at.load(x + pixel * image.channels);
      const Choice<float> wins = best < value || value != value;
      best = pick(wins, value, best);
      found = pick(wins, MaxPoolImage::position(pixel), found);
    });
    at.store(y + offset, best);
    at.store(positions + offset, found);
  };
  if (image.is_halved()) {
    return image.each_square([&](auto at, int64_t offset, const int64_t(&pixels)[4]) HWY_ATTR {
      pool(at, offset, pixels[0], [&](const auto& visit) HWY_ATTR {
        for (const int64_t pixel : pixels) visit(pixel);
      });
    });
  }
  image.each_window([&](auto at, int64_t offset, Span rows, Span columns) HWY_ATTR {
    pool(at, offset, rows.begin * image.attrs.columns.in + columns.begin,
         [&](const auto& visit) HWY_ATTR { image.each_pixel(rows, columns, visit); });
  });
}

HWY_FLATTEN void unpool_image(const MaxPoolImage image, const float* dy, float* dx,
                              const float* positions) {
  using V = Pack<float>;
  if (image.is_halved()) {
    return image.each_square([&](auto at, int64_t offset, const int64_t(&pixels)[4]) HWY_ATTR {
      const V g = at.load(dy + offset), found = at.load(positions + offset);
      for (const int64_t pixel : pixels)
        at.store(dx + pixel * image.channels,
                 pick(MaxPoolImage::same_bits(found, MaxPoolImage::position(pixel)), g, V(0)));
    });
  }
  std::fill_n(dx, image.attrs.rows.in * image.attrs.columns.in * image.channels, 0.0F);
  image.each_window([&](auto at, int64_t offset, Span rows, Span columns) HWY_ATTR {
    const V g = at.load(dy + offset), found = at.load(positions + offset);
    image.each_pixel(rows, columns, [&](int64_t pixel) HWY_ATTR {
      float* to = dx + pixel * image.channels;
      const Choice<float> won = MaxPoolImage::same_bits(found, MaxPoolImage::position(pixel));
      at.store(to, at.load(to) + pick(won, g, V(0)));
    });
  });
}

template <bool Forward>
void max_pool_f32(const Launch& launch) {
  const Layout &from = launch.in(0), &to = launch.out();
  const Layout& positions = Forward ? launch.out(1) : launch.in(1);
  const int64_t images = from.sizes[0], from_size = from.numel / images,
                to_size = to.numel / images;
  const MaxPoolImage image{launch.attrs<PoolAttrs>(), from.sizes[1]};
  parallel_for(
      images, 0.2 * static_cast<double>(from_size + to_size), [&](int64_t begin, int64_t end) {
        for (int64_t n = begin; n < end; ++n) {
          const float* in = from.as<float>() + n * from_size;
          float* out = to.as<float>() + n * to_size;
          float* found = positions.as<float>() + n * (Forward ? to_size : from_size);
          Forward ? pool_image(image, in, out, found) : unpool_image(image, in, out, found);
        }
      });
}

/// The average of each window of one image, or that spread back from `small` over `large`.
template <bool Forward, class T>
HWY_FLATTEN HWY_NOINLINE void average_image(const PoolAttrs attrs, int64_t channels, T* large,
                                            T* small) {
  using V = Pack<T>;
  constexpr int64_t most_terms = 64;  // that a sum takes one after the other
  const int64_t line = attrs.columns.in * channels;
  if (!Forward) std::fill_n(large, attrs.rows.in * line, T(0));
  for (int64_t h = 0; h < attrs.rows.out; ++h) {
    const Span rows = window_of(attrs.rows, attrs.adaptive, h);
    const int64_t height = window_size(attrs.rows, attrs, h);
    for (int64_t w = 0; w < attrs.columns.out; ++w, small += channels) {
      const Span columns = window_of(attrs.columns, attrs.adaptive, w);
      const V divisor(static_cast<double>(height * window_size(attrs.columns, attrs, w)));
      Lanes<T>::each(channels, [&](auto at) HWY_ATTR {
        V total(0), part = Forward ? V(0) : at.load(small) / divisor;
        for (int64_t i = rows.begin, terms = 0; i < rows.end; ++i) {
          for (int64_t j = columns.begin; j < columns.end; ++j) {
            T* const pixel = large + i * line + j * channels;
            if constexpr (Forward) {
              part = part + at.load(pixel);
              if (++terms % most_terms == 0) total = total + std::exchange(part, V(0));
            } else {
              at.store(pixel, at.load(pixel) + part);
            }
          }
        }
        if (Forward) at.store(small, (total + part) / divisor);
      });
    }
  }
}

template <bool Forward>
void avg_pool(const Launch& launch) {
  const Layout &large = Forward ? launch.in(0) : launch.out(),
               &small = Forward ? launch.out() : launch.in(0);
  const int64_t images = large.sizes[0], large_size = large.numel / images,
                small_size = small.numel / images;
  with_real(large.dtype, [&]<class T>(T) {
    parallel_for(images, 0.2 * static_cast<double>(large_size), [&](int64_t begin, int64_t end) {
      for (int64_t n = begin; n < end; ++n) {
        average_image<Forward>(launch.attrs<PoolAttrs>(), large.sizes[1],
                               large.as<T>() + n * large_size, small.as<T>() + n * small_size);
      }
    });
  });
}

template <class T>
HWY_FLATTEN void multiply_channels(const Product<T>& product) {
  using V = Pack<T>;
  const Product<T> p = product;  // which no store can change
  // Four rows at once share their loads of B. Those past the end repeat the last one.
  for (int64_t row = 0; row < p.m; row += 4) {
    int64_t rows[4];
    for (int r = 0; r < 4; ++r) rows[r] = std::min(row + r, p.m - 1);
    const T* const a[] = {p.a + p.rows[rows[0]], p.a + p.rows[rows[1]], p.a + p.rows[rows[2]],
                          p.a + p.rows[rows[3]]};
    Lanes<T>::each(p.n, [&](auto at) HWY_ATTR {
      V sums[] = {V(0), V(0), V(0), V(0)};
      for (int64_t s = 0; s < p.segment_count; ++s) {
        const V b = at.load(p.b + s * p.b_step);
        for (int r = 0; r < 4; ++r) sums[r] = fma(at.load(a[r] + p.segments[s]), b, sums[r]);
      }
      for (int r = 0; r < 4 && p.addend; ++r)
        sums[r] = sums[r] + at.load(p.addend + rows[r] * p.addend_row);
      for (int r = 0; r < 4; ++r) at.store(p.c + rows[r] * p.c_row, sums[r]);
    });
  }
}

/// In f64, where neither the range nor the precision of f32 squares is a worry.
template <bool HasGradient>
HWY_FLATTEN void sum_channels(const Channels c, double* HWY_RESTRICT sums,
                              double* HWY_RESTRICT products) {
  constexpr int64_t width = 2 * Pack<double>::lanes;
  const auto add = [&](int64_t at, double origin, double& sum, double& product) HWY_ATTR {
    const double gap = c.x[at] - origin, u = HasGradient ? c.dy[at] : gap;
    sum += u;
    product += u * gap;
  };
  for (int64_t row = 0, at = 0; row < c.rows; ++row) {
    if (c.inner == 1) {
      for (int64_t k = 0; k < c.count; ++k) add(at + k, c.origins[k], sums[k], products[k]);
      at += c.count;
      continue;
    }
    for (int64_t k = 0; k < c.count; ++k) {
      double lane_sums[width] = {}, lane_products[width] = {};
      const int64_t end = at + c.inner;
      for (; at + width <= end; at += width) {
#pragma GCC unroll 1
        for (int64_t j = 0; j < width; ++j)
          add(at + j, c.origins[k], lane_sums[j], lane_products[j]);
      }
      const auto total_of = [](const double* lanes) HWY_ATTR {
        return (Pack<double>::load(lanes) + Pack<double>::load(lanes + width / 2)).sum();
      };
      double sum = total_of(lane_sums), product = total_of(lane_products);
#pragma GCC unroll 1
      for (; at < end; ++at) add(at, c.origins[k], sum, product);
      sums[k] += sum;
      products[k] += product;
    }
  }
}

template <bool HasGradient>
HWY_FLATTEN void map_channels(const Channels c, const float* factors, float* out) {
  using V = Pack<float>;
  const auto map = [&](int64_t start, int64_t n, const auto& of_channel) HWY_ATTR {
    Lanes<float>::each(n, [&](auto at) HWY_ATTR {
      const auto factor = [&](int which)
                              HWY_ATTR { return of_channel(at, factors + which * c.count); };
      const V gap = at.load(c.x + start) - of_channel(at, c.origins);
      at.store(out + start, HasGradient ? fma(at.load(c.dy + start), factor(3),
                                              fma(gap * factor(0), factor(2), factor(1)))
                                        : fma(gap, factor(0), factor(1)));
    });
  };
  for (int64_t row = 0; row < c.rows; ++row) {
    if (c.inner == 1) {
      map(row * c.count, c.count, [](auto at, const float* all) HWY_ATTR { return at.load(all); });
      continue;
    }
    for (int64_t k = 0; k < c.count; ++k) {
      map((row * c.count + k) * c.inner, c.inner,
          [k](auto /*at*/, const float* all) HWY_ATTR { return V(all[k]); });
    }
  }
}

}  // namespace

void add_images(SimdTable& table) {
  table.sum_channels = [](const Channels& channels, double* sums, double* products) {
    (channels.dy ? sum_channels<true> : sum_channels<false>)(channels, sums, products);
  };
  table.map_channels = [](const Channels& channels, const float* factors, float* out) {
    (channels.dy ? map_channels<true> : map_channels<false>)(channels, factors, out);
  };
  table.max_pool_f32 = max_pool_f32<true>;
  table.max_pool_grad_f32 = max_pool_f32<false>;
  table.avg_pool = avg_pool<true>;
  table.avg_pool_grad = avg_pool<false>;
  table.floats.multiply_channels = multiply_channels<float>;
  table.doubles.multiply_channels = multiply_channels<double>;
}

}  // namespace reel::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
