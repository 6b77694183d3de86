// The transforms of Lavin and Gray, "Fast algorithms for convolutional neural networks" (2016).
// cpu/winograd.cpp puts the products between them.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include <array>

#include "cpu/simd/pack-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reel::detail::host::HWY_NAMESPACE {
namespace {

using V = Pack<float>;
template <size_t N>
using Line = std::array<V, N>;

/// F(2, 3), at the points 0, 1, -1 and infinity.
struct TwoOutputs {
  static HWY_INLINE Line<4> from_inputs(const Line<4>& d) {
    return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]};
  }
  static HWY_INLINE Line<4> from_taps(const Line<3>& g) {
    const V even = V(0.5) * (g[0] + g[2]), odd = V(0.5) * g[1];
    return {g[0], even + odd, even - odd, g[2]};
  }
  static HWY_INLINE Line<4> from_outputs(const Line<2>& y) {
    return {y[0], y[0] + y[1], y[0] - y[1], y[1]};
  }
  static HWY_INLINE Line<2> to_outputs(const Line<4>& m) {
    return {m[0] + (m[1] + m[2]), (m[1] - m[2]) + m[3]};
  }
  static HWY_INLINE Line<3> to_taps(const Line<4>& u) {
    const V even = V(0.5) * (u[1] + u[2]);
    return {u[0] + even, V(0.5) * (u[1] - u[2]), even + u[3]};
  }
};

/// F(4, 3), at the points 0, a, -a, b, -b and infinity. Near reciprocals round less than the usual
/// 1 and 2 do, and the powers of these two are exact.
struct FourOutputs {
  static constexpr double a = 0.625, b = 1.5, aa = a * a, bb = b * b;
  static constexpr double at_0 = 1 / (aa * bb), at_a = 1 / (2 * aa * (aa - bb)),
                          at_b = 1 / (2 * bb * (bb - aa));

  static HWY_INLINE Line<6> from_inputs(const Line<6>& d) {
    const V even_a = fma(V(-bb), d[2], d[4]), odd_a = fma(V(-bb), d[1], d[3]);
    const V even_b = fma(V(-aa), d[2], d[4]), odd_b = fma(V(-aa), d[1], d[3]);
    return {fma(V(-aa), fma(V(-bb), d[0], d[2]), even_a),
            fma(V(a), odd_a, even_a),
            fma(V(-a), odd_a, even_a),
            fma(V(b), odd_b, even_b),
            fma(V(-b), odd_b, even_b),
            fma(V(-aa), odd_a, fma(V(-bb), d[3], d[5]))};
  }
  static HWY_INLINE Line<6> from_taps(const Line<3>& g) {
    const V even_a = V(at_a) * fma(V(aa), g[2], g[0]), even_b = V(at_b) * fma(V(bb), g[2], g[0]);
    return {V(at_0) * g[0],
            fma(V(at_a * a), g[1], even_a),
            fma(V(-at_a * a), g[1], even_a),
            fma(V(at_b * b), g[1], even_b),
            fma(V(-at_b * b), g[1], even_b),
            g[2]};
  }
  static HWY_INLINE Line<6> from_outputs(const Line<4>& y) {
    const V even_a = fma(V(aa), y[2], y[0]), odd_a = fma(V(aa), y[3], y[1]);
    const V even_b = fma(V(bb), y[2], y[0]), odd_b = fma(V(bb), y[3], y[1]);
    return {y[0],
            fma(V(a), odd_a, even_a),
            fma(V(-a), odd_a, even_a),
            fma(V(b), odd_b, even_b),
            fma(V(-b), odd_b, even_b),
            y[3]};
  }
  static HWY_INLINE Line<4> to_outputs(const Line<6>& m) {
    const V even_a = m[1] + m[2], odd_a = m[1] - m[2], even_b = m[3] + m[4], odd_b = m[3] - m[4];
    return {m[0] + even_a + even_b, fma(V(a), odd_a, V(b) * odd_b),
            fma(V(aa), even_a, V(bb) * even_b), fma(V(aa * a), odd_a, fma(V(bb * b), odd_b, m[5]))};
  }
  static HWY_INLINE Line<3> to_taps(const Line<6>& u) {
    const V even_a = V(at_a) * (u[1] + u[2]), even_b = V(at_b) * (u[3] + u[4]);
    return {fma(V(at_0), u[0], even_a + even_b),
            fma(V(at_a * a), u[1] - u[2], V(at_b * b) * (u[3] - u[4])),
            fma(V(aa), even_a, fma(V(bb), even_b, u[5]))};
  }
};

/// Maps the columns of a square, and then its rows. The side with fewer places may be cut short,
/// or the first if they have as many.
template <size_t In, size_t Out, Line<Out> (*Map)(const Line<In>&), bool IsWhole>
HWY_INLINE bool transform_square(const Grid to, const Grid from, int64_t channels,
                                 const float* bias) {
  constexpr auto in = static_cast<int64_t>(In), out = static_cast<int64_t>(Out);
  constexpr bool leaves_points = Out < In;
  const auto has = [](const Grid& grid, int64_t i, int64_t j) {
    return IsWhole || (i >= grid.row_begin && i < grid.row_end && j >= grid.column_begin &&
                       j < grid.column_end);
  };
  V flaws(0);  // NaN once a result is not finite
  for (int64_t c = 0; c < channels; c += V::lanes) {
    Line<Out> columns[In];
#pragma GCC unroll 6
    for (int64_t j = 0; j < in; ++j) {
      Line<In> column;
#pragma GCC unroll 6
      for (int64_t i = 0; i < in; ++i) {
        column[i] = leaves_points || has(from, i, j)
                        ? V::load(from.first + ((i - from.row_begin) * from.row_stride +
                                                (j - from.column_begin) * from.column_stride + c))
                        : V(0);
      }
      columns[j] = Map(column);
    }
    const V added = leaves_points && bias ? V::load(bias + c) : V(0);
#pragma GCC unroll 6
    for (int64_t i = 0; i < out; ++i) {
      Line<In> row;
#pragma GCC unroll 6
      for (int64_t j = 0; j < in; ++j) row[j] = columns[j][i];
      const Line<Out> results = Map(row);
#pragma GCC unroll 6
      for (int64_t j = 0; j < out; ++j) {
        if (leaves_points && !has(to, i, j)) continue;
        if (leaves_points) flaws = flaws + (results[j] - results[j]);
        (leaves_points ? results[j] + added : results[j])
            .store(to.first + i * to.row_stride + j * to.column_stride + c);
      }
    }
  }
  return everywhere(flaws == V(0));
}

template <size_t In, size_t Out, Line<Out> (*Map)(const Line<In>&)>
HWY_FLATTEN bool transform(const Grid& to, const Grid& from, int64_t channels, const float* bias) {
  constexpr auto side = static_cast<int64_t>(std::min(In, Out));
  const Grid& cut = Out < In ? to : from;
  if constexpr (side != 3) {  // the taps of a kernel are all there
    if (cut.row_begin > 0 || cut.column_begin > 0 || cut.row_end < side || cut.column_end < side)
      return transform_square<In, Out, Map, false>(to, from, channels, bias);
  }
  return transform_square<In, Out, Map, true>(to, from, channels, bias);
}

template <class F, size_t M>
constexpr WinogradLoops loops_of() {
  constexpr size_t points = M + 2;
  return {transform<points, points, F::from_inputs>, transform<3, points, F::from_taps>,
          transform<M, points, F::from_outputs>, transform<points, M, F::to_outputs>,
          transform<points, 3, F::to_taps>};
}

}  // namespace

void add_winograd(SimdTable& table) {
  table.winograd[0] = loops_of<TwoOutputs, 2>();
  table.winograd[1] = loops_of<FourOutputs, 4>();
}

}  // namespace reel::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
