// Fourier transforms by Cooley and Tukey's method. Each lane of a pack works on a line of its own,
// so the butterflies need no shuffles, and no line's rounding or NaN reaches another.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/fourier.cpp"
#include <hwy/foreach_target.h>
#include <reel/internal/scratch.h>

#include <array>
#include <bit>

#include "core/thread_pool.h"
#include "cpu/simd/pack-inl.h"
#include "cpu/simd/transpose-inl.h"
#include "kernels/fourier.h"

HWY_BEFORE_NAMESPACE();
namespace reel::detail::host::HWY_NAMESPACE {
namespace {

/// One complex element of each line.
template <class T>
struct Point {
  HWY_INLINE Point operator+(const Point& b) const { return {re + b.re, im + b.im}; }
  HWY_INLINE Point operator-(const Point& b) const { return {re - b.re, im - b.im}; }
  HWY_INLINE Point operator*(Pack<T> factor) const { return {re * factor, im * factor}; }
  HWY_INLINE Point operator*(const Point& b) const {
    return {hn::NegMulAdd(im.raw, b.im.raw, (re * b.re).raw), fma(im, b.re, re * b.im)};
  }
  [[nodiscard]] HWY_INLINE Point conjugate() const { return {re, -im}; }
  [[nodiscard]] HWY_INLINE Point swapped() const { return {im, re}; }
  /// This minus i b, and this plus i b.
  [[nodiscard]] HWY_INLINE Point less_turned(const Point& b) const {
    return {re + b.im, im - b.re};
  }
  [[nodiscard]] HWY_INLINE Point plus_turned(const Point& b) const {
    return {re - b.im, im + b.re};
  }

  Pack<T> re, im;
};

/// The forward transform of `n` points, where n divides the number of roots.
template <class T>
class Butterflies {
 public:
  using P = Point<T>;

  /// `spare` has room for as many points as the largest prime factor.
  Butterflies(const T* roots, int64_t root_count, P* spare)
      : roots_(roots), root_count_(root_count), spare_(spare) {}

  /// exp(-2 pi i k / root_count).
  [[nodiscard]] HWY_INLINE P root(int64_t k) const {
    const typename Pack<T>::Tag tag;
    return {hn::Set(tag, roots_[k]), hn::Set(tag, roots_[root_count_ + k])};
  }

  void transform(P* out, const P* in, int64_t n) const { descend(out, in, 1, n, root_count_ / n); }

 private:
  /// The points lie `stride` apart, and `step` leads to the first n-th root.
  void descend(P* out, const P* in, int64_t stride, int64_t n, int64_t step) const {
    const int64_t radix = radix_of(n), m = n / radix;
    if (m > 1) {
      for (int64_t j = 0; j < radix; ++j)
        descend(out + j * m, in + j * stride, stride * radix, m, step * radix);
      in = out;
      stride = m;
    }
    switch (radix) {
      case 1:
        *out = *in;
        return;
      case 2:
        return join<2>(out, in, stride, m, step);
      case 3:
        return join<3>(out, in, stride, m, step);
      case 4:
        return join<4>(out, in, stride, m, step);
      case 5:
        return join<5>(out, in, stride, m, step);
      case 8:
        return join<8>(out, in, stride, m, step);
      default:
        return join_any(out, in, stride, m, step, radix);
    }
  }

  /// The eights come last, where they make the most numerous transforms the largest.
  static int64_t radix_of(int64_t n) {
    const int twos = std::countr_zero(static_cast<uint64_t>(n));
    const int64_t odd = n >> twos;
    if (odd > 1) return smallest_factor(odd);
    return twos == 0 ? 1 : twos == 1 ? 2 : twos % 3 == 0 ? 8 : 4;
  }

  /// Joins R transforms of m points each.
  template <size_t R>
  HWY_INLINE void join(P* out, const P* in, int64_t stride, int64_t m, int64_t step) const {
    for (int64_t k = 0; k < m; ++k) {
      std::array<P, R> x;
      each<R>([&](int64_t j) HWY_ATTR { x[j] = in[k + j * stride]; });
      if (k > 0)
        each<R - 1>([&](int64_t j) HWY_ATTR { x[j + 1] = x[j + 1] * root((j + 1) * k * step); });
      x = butterfly(x);
      each<R>([&](int64_t j) HWY_ATTR { out[k + j * m] = x[j]; });
    }
  }

  template <size_t Count>
  static HWY_INLINE void each(const auto& body) {
    if constexpr (Count > 0) {
      each<Count - 1>(body);
      body(Count - 1);
    }
  }

  /// The same for any odd radix. Points that mirror each other share their products.
  void join_any(P* out, const P* in, int64_t stride, int64_t m, int64_t step, int64_t radix) const {
    for (int64_t k = 0; k < m; ++k) {
      const P first = in[k];
      P total = first;
      for (int64_t j = 1, mirror = radix - 1; j < mirror; ++j, --mirror) {
        const P a = in[k + j * stride] * root(j * k * step);
        const P b = in[k + mirror * stride] * root(mirror * k * step);
        total = total + (spare_[j] = a + b);
        spare_[mirror] = a - b;
      }
      out[k] = total;
      for (int64_t i = 1; 2 * i < radix; ++i) {
        P even = first, odd{Pack<T>(0), Pack<T>(0)};
        for (int64_t j = 1, turn = i; 2 * j < radix; ++j) {
          const P w = root(turn * m * step), sum = spare_[j], gap = spare_[radix - j];
          even = {fma(sum.re, w.re, even.re), fma(sum.im, w.re, even.im)};
          odd = {fma(gap.re, w.im, odd.re), fma(gap.im, w.im, odd.im)};
          turn += turn + i < radix ? i : i - radix;
        }
        out[k + i * m] = even.plus_turned(odd);
        out[k + (radix - i) * m] = even.less_turned(odd);
      }
    }
  }

  static HWY_INLINE std::array<P, 2> butterfly(const std::array<P, 2>& x) {
    return {x[0] + x[1], x[0] - x[1]};
  }
  static HWY_INLINE std::array<P, 3> butterfly(const std::array<P, 3>& x) {
    const P sum = x[1] + x[2], even = x[0] - sum * Pack<T>(0.5);
    const P odd = (x[1] - x[2]) * Pack<T>(0.86602540378443864676);
    return {x[0] + sum, even.less_turned(odd), even.plus_turned(odd)};
  }
  static HWY_INLINE std::array<P, 4> butterfly(const std::array<P, 4>& x) {
    const P a = x[0] + x[2], b = x[0] - x[2], c = x[1] + x[3], d = x[1] - x[3];
    return {a + c, b.less_turned(d), a - c, b.plus_turned(d)};
  }
  static HWY_INLINE std::array<P, 5> butterfly(const std::array<P, 5>& x) {
    const Pack<T> cos1(0.30901699437494742410), cos2(-0.80901699437494742410);
    const Pack<T> sin1(0.95105651629515357212), sin2(0.58778525229247312917);
    const P a = x[1] + x[4], b = x[2] + x[3], c = x[1] - x[4], d = x[2] - x[3];
    const P even1 = x[0] + a * cos1 + b * cos2, odd1 = c * sin1 + d * sin2;
    const P even2 = x[0] + a * cos2 + b * cos1, odd2 = c * sin2 - d * sin1;
    return {x[0] + a + b, even1.less_turned(odd1), even2.less_turned(odd2), even2.plus_turned(odd2),
            even1.plus_turned(odd1)};
  }
  static HWY_INLINE std::array<P, 8> butterfly(const std::array<P, 8>& x) {
    const auto e = butterfly(std::array{x[0], x[2], x[4], x[6]});
    const auto o = butterfly(std::array{x[1], x[3], x[5], x[7]});
    const Pack<T> half_root(0.70710678118654752440);
    const P o1 = o[1].less_turned(o[1]) * half_root, o3 = o[3].plus_turned(o[3]) * half_root;
    return {e[0] + o[0], e[1] + o1, e[2].less_turned(o[2]), e[3] - o3,
            e[0] - o[0], e[1] - o1, e[2].plus_turned(o[2]), e[3] + o3};
  }

  const T* roots_;
  int64_t root_count_;
  P* spare_;
};

/// Up to a pack of lines of one part of an operand.
template <class T>
struct Lines {
  static constexpr int64_t lanes = Pack<T>::lanes;

  /// Element j of each line goes to the pack at `packs + j * spacing`.
  void load(Pack<T>* packs, int64_t spacing, int64_t length) const {
    if (line_stride <= 1 && line_stride >= 0) {
      for (int64_t j = 0; j < length; ++j) {
        const T* from = first + j * stride;
        packs[j * spacing] = line_stride == 0 ? Pack<T>(*from) : Pack<T>::load(from, count);
      }
      return;
    }
    for (int64_t j = 0; j < length && count < lanes; ++j) packs[j * spacing] = Pack<T>(0);
    T* to = reinterpret_cast<T*>(packs);
    if (stride == 1) return transpose(to, spacing * lanes, first, line_stride, count, length);
    for (int64_t j = 0; j < length; ++j) {
      for (int64_t i = 0; i < count; ++i)
        to[j * spacing * lanes + i] = first[j * stride + i * line_stride];
    }
  }

  void store(const Pack<T>* packs, int64_t spacing, int64_t length) const {
    const T* from = reinterpret_cast<const T*>(packs);
    if (stride == 1) return transpose(first, line_stride, from, spacing * lanes, length, count);
    for (int64_t j = 0; j < length; ++j) {
      if (line_stride == 1) packs[j * spacing].store(first + j * stride, count);
      for (int64_t i = 0; i < count && line_stride != 1; ++i)
        first[j * stride + i * line_stride] = from[j * spacing * lanes + i];
    }
  }

  T* first;
  int64_t stride, line_stride, count;
};

/// The transform of one pack of lines after another, with its scratch space.
template <class T>
class Transformer {
 public:
  using P = Point<T>;
  using Parts = std::array<Lines<T>, 2>;

  Transformer(const FourierAttrs& attrs, const T* roots)
      : n_(attrs.size),
        points_(attrs.is_real() && n_ % 2 == 0 ? n_ / 2 : n_),
        room_(2 * (points_ + 1) + largest_factor(n_)),
        a_(room_.data()),
        b_(a_ + points_ + 1),
        butterflies_(roots, n_, b_ + points_ + 1),
        edge_(attrs.edge_scale),
        middle_(attrs.middle_scale) {}

  void complex(const Parts& y, const Parts& x, bool is_scaled) const {
    x[0].load(&a_->re, 2, n_);
    x[1].load(&a_->im, 2, n_);
    butterflies_.transform(b_, a_, n_);
    for (int64_t k = 0; k < n_ && is_scaled; ++k) b_[k] = b_[k] * middle_;
    y[0].store(&b_->re, 2, n_);
    y[1].store(&b_->im, 2, n_);
  }

  /// An even number of reals are transformed as half as many complex numbers, and then untangled.
  void from_real(const Parts& y, const Lines<T>& x) const {
    const int64_t half = n_ / 2;
    x.load(&a_->re, n_ % 2 + 1, n_);
    for (int64_t j = 0; j < n_ && n_ % 2 == 1; ++j) a_[j].im = zero_;
    butterflies_.transform(b_, a_, points_);
    if (n_ % 2 == 1) {
      for (int64_t k = 1; k <= half; ++k) b_[k] = b_[k] * middle_;
      b_[0] = {b_->re * edge_, zero_};
    } else {
      const Pack<T> scale = middle_ * Pack<T>(0.5);
      for (int64_t k = 1; 2 * k <= half; ++k) {
        const P z = b_[k] * scale, mirror = b_[half - k].conjugate() * scale;
        const P even = z + mirror, odd = (z - mirror) * butterflies_.root(k);
        b_[k] = even.less_turned(odd);
        b_[half - k] = even.plus_turned(odd).conjugate();
      }
      b_[half] = {(b_->re - b_->im) * edge_, zero_};
      b_[0] = {(b_->re + b_->im) * edge_, zero_};
    }
    y[0].store(&b_->re, 2, half + 1);
    y[1].store(&b_->im, 2, half + 1);
  }

  /// The same backwards. The butterflies run forwards, so they take the points in reverse order.
  void to_real(const Lines<T>& y, const Parts& x) const {
    const int64_t half = n_ / 2;
    x[0].load(&a_->re, 2, half + 1);
    x[1].load(&a_->im, 2, half + 1);
    const Pack<T> scale = middle_ * Pack<T>(0.5);
    if (n_ % 2 == 1) {
      a_[0] = {a_->re * edge_, zero_};
      for (int64_t k = 1; k <= half; ++k) a_[k] = (a_[n_ - k] = a_[k] * scale).conjugate();
    } else {
      a_[0] = P{a_->re + a_[half].re, a_->re - a_[half].re} * edge_;
      for (int64_t k = 1; 2 * k <= half; ++k) {
        const P z = a_[k] * scale, mirror = a_[half - k].conjugate() * scale;
        const P even = z + mirror, odd = (z - mirror) * butterflies_.root(k).conjugate();
        a_[half - k] = even.plus_turned(odd);
        a_[k] = even.less_turned(odd).conjugate();
      }
    }
    butterflies_.transform(b_, a_, points_);
    y.store(&b_->re, n_ % 2 + 1, n_);
  }

 private:
  int64_t n_, points_;
  Scratch<P> room_;
  P *a_, *b_;
  Butterflies<T> butterflies_;
  Pack<T> edge_, middle_, zero_{0.0};
};

template <class T>
void transform_lines(const Launch& launch) {
  using Kind = FourierAttrs::Kind;
  constexpr int64_t lanes = Pack<T>::lanes;
  const auto& attrs = launch.attrs<FourierAttrs>();
  const FourierLines lines(attrs, launch.in(0), launch.in(attrs.input_parts() - 1), launch.out());
  const Loops<3>& loops = lines.loops;
  const int64_t width = loops.inner_size(), packs = ceil_div(width, lanes);
  T* const data[] = {launch.in(0).as<T>(), launch.in(attrs.input_parts() - 1).as<T>(),
                     launch.out().as<T>()};
  const auto some_packs = [&](int64_t begin, int64_t end) HWY_ATTR {
    const Transformer<T> transformer(attrs, launch.in(attrs.input_parts()).as<T>());
    for (int64_t pack = begin; pack < end; ++pack) {
      const int64_t line = pack % packs * lanes;
      int64_t at[3];
      loops.locate(pack / packs * width + line, loops.depth, at);
      const auto part = [&](int k, int64_t offset = 0) {
        return Lines<T>{data[k] + at[k] + offset, lines.strides[k], loops.inner_stride(k),
                        std::min(lanes, width - line)};
      };
      const Lines<T> real = part(2), imag = part(2, lines.part_stride);
      const bool is_scaled = attrs.middle_scale != 1;
      if (attrs.kind == Kind::from_real) transformer.from_real({real, imag}, part(0));
      if (attrs.kind == Kind::to_real) transformer.to_real(real, {part(0), part(1)});
      if (attrs.kind == Kind::forward)
        transformer.complex({real, imag}, {part(0), part(1)}, is_scaled);
      // To exchange the two parts before and after a transform reverses its direction.
      if (attrs.kind == Kind::inverse)
        transformer.complex({imag, real}, {part(1), part(0)}, is_scaled);
    }
  };
  parallel_for(loops.count() / width * packs, 8.0 * static_cast<double>(attrs.size), some_packs);
}

}  // namespace

void add_fourier(SimdTable& table) {
  table.floats.fourier = transform_lines<float>;
  table.doubles.fourier = transform_lines<double>;
}

}  // namespace reel::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
