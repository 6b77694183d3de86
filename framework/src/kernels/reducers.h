// How each reducer combines elements, on any device. Float sums, products and norms gather in f64.
#pragma once

#include "kernels/scalar_functions.h"

namespace reel::detail {

/// The primitive that joins two totals.
constexpr Prim combiner_of(Reducer reducer) {
  return reducer == Reducer::max    ? Prim::maximum
         : reducer == Reducer::min  ? Prim::minimum
         : reducer == Reducer::prod ? Prim::mul
                                    : Prim::add;
}

template <Reducer R, class T>
struct Reduction {
  static constexpr Reducer reducer = R;
  static constexpr bool is_extreme = R == Reducer::max || R == Reducer::min;
  using Element = T;
  using Total = std::conditional_t<is_extreme || std::is_integral_v<T>, T, double>;

  static REEL_HD Total identity() {
    using Limits = std::numeric_limits<T>;
    if constexpr (R == Reducer::max) {
      return Limits::has_infinity ? T(-Limits::infinity()) : Limits::lowest();
    } else if constexpr (R == Reducer::min) {
      return Limits::has_infinity ? Limits::infinity() : Limits::max();
    } else {
      return R == Reducer::prod ? 1 : 0;
    }
  }

  static REEL_HD Total term(T x) { return R == Reducer::norm ? Total(Total(x) * x) : Total(x); }

  static REEL_HD Total combine(Total a, Total b) {
    if constexpr (is_extreme) {
      const Total extreme = (R == Reducer::max ? b < a : a < b) ? a : b;  // needs no branch
      return a != a ? a : extreme;
    } else {
      return R == Reducer::prod ? scalar_math::mul(a, b) : scalar_math::add(a, b);
    }
  }

  /// Writes output `at`: the scale is applied once, and the addend added before rounding.
  REEL_HD void finish(int64_t at, Total total) const {
    if constexpr (R == Reducer::norm) {
      total = std::sqrt(total * scale);
    } else if constexpr (R == Reducer::sum && !std::is_integral_v<T>) {
      total = addend ? total * scale + addend[at] : total * scale;
    }
    out[at] = static_cast<T>(total);
  }

  const T* x;
  const T* addend;
  T* out;
  double scale;
};

/// Calls `f` with the Reduction of a launch of the `reduce` primitive.
template <class F>
void with_reduction(const Launch& launch, F f) {
  const auto& attrs = launch.attrs<ReduceAttrs>();
  with_type(launch.in(0).dtype, [&]<class T>(T) {
    const T* x = launch.in(0).as<T>();
    const T* addend = launch.input_count > 1 ? launch.in(1).as<T>() : nullptr;
    T* out = launch.out().as<T>();
    const Reducer r = attrs.reducer;
    if (r == Reducer::max) f(Reduction<Reducer::max, T>{x, addend, out, attrs.scale});
    if (r == Reducer::min) f(Reduction<Reducer::min, T>{x, addend, out, attrs.scale});
    if constexpr (sizeof(T) == 8 || !std::is_integral_v<T>) {
      if (r == Reducer::sum) f(Reduction<Reducer::sum, T>{x, addend, out, attrs.scale});
      if (r == Reducer::prod) f(Reduction<Reducer::prod, T>{x, addend, out, attrs.scale});
    }
    if constexpr (!std::is_integral_v<T>) {
      if (r == Reducer::norm) f(Reduction<Reducer::norm, T>{x, addend, out, attrs.scale});
    }
  });
}

}  // namespace reel::detail
