// Reads images between their pixels, a pack of points at a time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/sampling.cpp"
#include <hwy/foreach_target.h>

#include "core/thread_pool.h"
#include "cpu/simd/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reel::detail::host::HWY_NAMESPACE {
namespace {

/// The pixels around each of a pack of points: one, or two rows of two.
template <class T, int Count>
class Neighbours {
 public:
  using V = Pack<T>;
  using Tag = typename V::Tag;
  using IndexTag = hn::RebindToSigned<Tag>;

  HWY_INLINE Neighbours(V x, V y, int64_t height, int64_t width) {
    const V left = Count == 1 ? hn::Round(x.raw) : hn::Floor(x.raw);
    const V top = Count == 1 ? hn::Round(y.raw) : hn::Floor(y.raw);
    across = Count == 1 ? left + top : x - left;
    down = y - top;
    const V zero(0), columns(static_cast<double>(width)), rows(static_cast<double>(height));
    for (int k = 0; k < Count; ++k) {
      const V column = left + V(k % 2), row = top + V(k < 2 ? 0 : 1);
      is_inside_[k] = (zero <= column && column < columns && zero <= row && row < rows).raw;
      // The op has seen to it that T holds each position exactly.
      index_[k] = hn::ConvertTo(IndexTag(), if_inside(k, fma(row, columns, column)).raw);
    }
  }

  [[nodiscard]] HWY_INLINE V read(const T* plane, int k) const {
    return if_inside(k, V(hn::GatherIndex(Tag(), plane, index_[k])));
  }

  /// Lane by lane, since several points may share a pixel.
  HWY_INLINE void add(T* plane, int k, V terms) const {
    hn::TFromD<IndexTag> index[V::lanes];
    T values[V::lanes];
    hn::StoreU(index_[k], IndexTag(), index);
    if_inside(k, terms).store(values);
    for (int64_t lane = 0; lane < V::lanes; ++lane) plane[index[lane]] += values[lane];
  }

  V across, down;  // within the square; for one pixel, the first is NaN if the point is

 private:
  [[nodiscard]] HWY_INLINE V if_inside(int k, V x) const {
    return pick(Choice<T>{is_inside_[k]}, x, V(0));
  }

  hn::Mask<Tag> is_inside_[Count];
  hn::Vec<IndexTag> index_[Count];
};

template <class V>
HWY_INLINE V blend(V a, V b, V share) {
  return fma(share, b, (V(1) - share) * a);
}

/// A gradient of 0 stays 0, as in every other rule.
template <class V>
HWY_INLINE V weighed(V g, V slope) {
  return pick(g == V(0), V(0), g * slope);
}

struct Sizes {
  explicit Sizes(const Launch& launch)
      : channels(launch.in(0).sizes[1]),
        height(launch.in(0).sizes[2]),
        width(launch.in(0).sizes[3]),
        points(launch.in(1).sizes[1]) {}

  int64_t channels, height, width, points;
};

/// So many planes are read together, which then stay in the cache.
constexpr int64_t plane_group = 4;

template <class T, int Count>
void sample(const Launch& launch) {
  const Sizes s(launch);
  const int64_t groups = ceil_div(s.channels, plane_group), area = s.height * s.width;
  const auto some_groups = [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t group = begin; group < end; ++group) {
      const int64_t image = group / groups,
                    first = image * s.channels + group % groups * plane_group;
      const int64_t last = std::min(first + plane_group, (image + 1) * s.channels);
      const T *x = launch.in(1).as<T>() + image * s.points,
              *y = launch.in(2).as<T>() + image * s.points;
      const T* const planes = launch.in(0).as<T>();
      T* const out = launch.out().as<T>();
      Lanes<T>::each(s.points, [&](const auto& at) HWY_ATTR {
        const Neighbours<T, Count> near(at.load(x), at.load(y), s.height, s.width);
        for (int64_t c = first; c < last; ++c) {
          const auto pixel = [&](int k) HWY_ATTR { return near.read(planes + c * area, k); };
          if constexpr (Count == 1) {
            at.store(out + c * s.points, pick(near.across != near.across, near.across, pixel(0)));
          } else {
            at.store(out + c * s.points, blend(blend(pixel(0), pixel(1), near.across),
                                               blend(pixel(2), pixel(3), near.across), near.down));
          }
        }
      });
    }
  };
  parallel_for(launch.in(0).sizes[0] * groups, static_cast<double>(s.points * Count), some_groups);
}

/// Adds what the planes from `first` to `last` of one image give.
template <class T, int Count>
void pull_planes(const Launch& launch, int64_t image, int64_t first, int64_t last) {
  using V = Pack<T>;
  const Sizes s(launch);
  const int64_t area = s.height * s.width, row = image * s.points;
  const T *planes = launch.in(0).as<T>(), *dy = launch.in(3).as<T>();
  T *dplanes = launch.out(2).as<T>(), *dacross = launch.out(0).as<T>() + row,
    *ddown = launch.out(1).as<T>() + row;
  const bool wants_images = launch.attrs<SampleAttrs>().wants_images;
  Lanes<T>::each(s.points, [&](const auto& at) HWY_ATTR {
    const Neighbours<T, Count> near(at.load(launch.in(1).as<T>() + row),
                                    at.load(launch.in(2).as<T>() + row), s.height, s.width);
    V by_across = at.load(dacross), by_down = at.load(ddown);
    for (int64_t c = first; c < last; ++c) {
      const V g = at.load(dy + c * s.points);
      if constexpr (Count == 1) {
        if (wants_images) near.add(dplanes + c * area, 0, g);
      } else {
        const V p[] = {near.read(planes + c * area, 0), near.read(planes + c * area, 1),
                       near.read(planes + c * area, 2), near.read(planes + c * area, 3)};
        by_across = by_across + weighed(g, blend(p[1] - p[0], p[3] - p[2], near.down));
        by_down = by_down + weighed(g, blend(p[2] - p[0], p[3] - p[1], near.across));
        for (int k = 0; k < Count && wants_images; ++k) {
          const V share = (k % 2 == 0 ? V(1) - near.across : near.across) *
                          (k < 2 ? V(1) - near.down : near.down);
          near.add(dplanes + c * area, k, weighed(g, share));
        }
      }
    }
    at.store(dacross, by_across);
    at.store(ddown, by_down);
  });
}

template <class T, int Count>
void sample_back(const Launch& launch) {
  const Sizes s(launch);
  for (int k = 0; k < 3; ++k) std::fill_n(launch.out(k).as<T>(), launch.out(k).numel, T(0));
  parallel_for(launch.in(0).sizes[0], static_cast<double>(s.channels * s.points * Count),
               [&](int64_t begin, int64_t end) HWY_ATTR {
                 for (int64_t image = begin; image < end; ++image) {
                   const int64_t last = (image + 1) * s.channels;
                   for (int64_t c = image * s.channels; c < last; c += plane_group)
                     pull_planes<T, Count>(launch, image, c, std::min(c + plane_group, last));
                 }
               });
}

template <class T>
void sample_either_way(const Launch& launch) {
  const bool is_nearest = launch.attrs<SampleAttrs>().is_nearest;
  if (launch.prim == Prim::sample_image) return (is_nearest ? sample<T, 1> : sample<T, 4>)(launch);
  (is_nearest ? sample_back<T, 1> : sample_back<T, 4>)(launch);
}

}  // namespace

void add_sampling(SimdTable& table) {
  table.floats.sample_image = sample_either_way<float>;
  table.doubles.sample_image = sample_either_way<double>;
}

}  // namespace reel::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
