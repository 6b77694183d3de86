// The fused kernels of kernels/rows.inc on SIMD packs, and max pooling across channels.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/fused.cpp"
#include <hwy/foreach_target.h>

#include "core/thread_pool.h"
#include "cpu/simd/math-inl.h"
#include "kernels/pooling.h"

HWY_BEFORE_NAMESPACE();
namespace reel::detail::host::HWY_NAMESPACE {
namespace {

#define REEL_FN HWY_INLINE
#define REEL_LAMBDA HWY_ATTR
#include "kernels/rows.inc"
#include "kernels/updates.inc"
#undef REEL_FN
#undef REEL_LAMBDA

struct WholePack {
  int64_t i;
  template <class T>
  HWY_INLINE Pack<T> load(const T* row) const {
    return Pack<T>::load(row + i);
  }
  template <class T>
  HWY_INLINE void store(T* row, Pack<T> value) const {
    value.store(row + i);
  }
  /// `value` in the lanes before position `end`, and `rest` in the others.
  template <class T>
  HWY_INLINE Pack<T> if_before(int64_t end, Pack<T> value, Pack<T> rest) const {
    return value.first(std::clamp<int64_t>(end - i, 0, Pack<T>::lanes), rest);
  }
};

struct LastPack {
  int64_t i, count;
  template <class T>
  HWY_INLINE Pack<T> load(const T* row) const {
    return Pack<T>::load(row + i, count);
  }
  template <class T>
  HWY_INLINE void store(T* row, Pack<T> value) const {
    value.store(row + i, count);
  }
  template <class T>
  HWY_INLINE Pack<T> if_before(int64_t end, Pack<T> value, Pack<T> rest) const {
    return WholePack{i}.if_before(end, value, rest);
  }
};

template <class T>
struct Lanes {
  using Value = Pack<T>;
  static constexpr int64_t lanes = Value::lanes;

  static bool leads() { return true; }
  static bool owns(int64_t /*position*/) { return true; }

  static HWY_INLINE void each(int64_t n, const auto& body, int64_t i = 0) {
    for (; i + lanes <= n; i += lanes) body(WholePack{i});
    if (i < n) body(LastPack{i, n - i});
  }

  static HWY_INLINE T sum(int64_t n, const auto& body) {
    double total = 0;
    for (int64_t i = 0; i < n;) {
      const int64_t end = std::min(n, i + 16 * lanes);  // of what an f32 lane may take
      Value part(0);
      for (; i + lanes <= end; i += lanes) part = part + body(WholePack{i});
      if (i < end) part = part + body(LastPack{i, end - i}).first(end - i, Value(0));
      total += part.sum();
      i = end;
    }
    return static_cast<T>(total);
  }

  /// May overlook a NaN, which the sum that follows does not.
  static HWY_INLINE T max(int64_t n, const auto& body) {
    Value peak(-infinity<T>);
    int64_t i = 0;
    for (; i + lanes <= n; i += lanes) peak = hn::Max(body(WholePack{i}).raw, peak.raw);
    if (i < n) peak = hn::Max(body(LastPack{i, n - i}).first(n - i, peak).raw, peak.raw);
    return peak.max();
  }
};

// The kernels come by value: what is behind a reference would be read again after every store.
template <class T, class K>
HWY_FLATTEN HWY_NOINLINE void run_rows(const K kernel, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) kernel(Lanes<T>(), row);
}

template <class T, class K>
HWY_FLATTEN HWY_NOINLINE void run_elements(const K step, int64_t begin, int64_t end) {
  Lanes<T>::each(end, step, begin);
}

template <class T>
void rows_of(const Launch& launch) {
  with_row_kernel<T>(launch, [](const auto& kernel, int64_t rows, int64_t length) {
    parallel_for(rows, 20 + static_cast<double>(length),
                 [&](int64_t begin, int64_t end) { run_rows<T>(kernel, begin, end); });
  });
}

template <class T, class K>
void update_with(const K& step, int64_t count) {
  constexpr int64_t chunk = 64;  // whole packs, so that no element's code depends on the split
  parallel_for(ceil_div(count, chunk), 0.4 * chunk, [&](int64_t begin, int64_t end) {
    run_elements<T>(step, begin * chunk, std::min(end * chunk, count));
  });
}

template <class T>
void update_of(const Launch& launch) {
  with_update_step<T>(launch, [&](auto step) {
    step.schedule(launch.attrs<UpdateAttrs>(), *launch.in(2).as<double>(),
                  *launch.in(3).as<double>());
    update_with<T>(step, launch.out().numel);
  });
}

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
  image.each_window([&](auto at, int64_t offset, Span rows, Span columns) HWY_ATTR {
    V best(-infinity<float>);
    V found = MaxPoolImage::position(rows.begin * image.attrs.columns.in + columns.begin);
    image.each_pixel(rows, columns, [&](int64_t pixel) HWY_ATTR {
      const V value = at.load(x + pixel * image.channels);
      const Choice<float> wins = best < value || value != value;
      best = pick(wins, value, best);
      found = pick(wins, MaxPoolImage::position(pixel), found);
    });
    at.store(y + offset, best);
    at.store(positions + offset, found);
  });
}

HWY_FLATTEN void unpool_image(const MaxPoolImage image, const float* dy, float* dx,
                              const float* positions) {
  using V = Pack<float>;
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

}  // namespace

void add_fused(SimdTable& table) {
  table.rows = [](const Launch& launch) {
    launch.out().dtype == f32 ? rows_of<float>(launch) : rows_of<double>(launch);
  };
  table.update = [](const Launch& launch) {
    launch.out().dtype == f32 ? update_of<float>(launch) : update_of<double>(launch);
  };
  table.max_pool_f32 = max_pool_f32<true>;
  table.max_pool_grad_f32 = max_pool_f32<false>;
}

}  // namespace reel::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
