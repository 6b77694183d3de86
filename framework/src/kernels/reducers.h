// How each reducer combines elements, on any device. Float sums, products and norms gather in f64.
#pragma once

#include "kernels/scalar_functions.h"

namespace reel::detail {

/// All that the kernels, the fused routines and the CUDA writer need to know of a reducer.
struct ReducerFacts {
  const char* name;
  Prim combiner;       // joins two totals
  double identity;     // the total of no floats
  bool totals_in_f64;  // for floats; such a total is also scaled at the end
  bool is_norm;        // it squares each term, and takes the root of the total
};

constexpr ReducerFacts facts_of(Reducer reducer) {
  constexpr double endless = std::numeric_limits<double>::infinity();
  constexpr ReducerFacts table[] = {{"sum", Prim::add, 0, true, false},
                                    {"prod", Prim::mul, 1, true, false},
                                    {"max", Prim::maximum, -endless, false, false},
                                    {"min", Prim::minimum, endless, false, false},
                                    {"norm", Prim::add, 0, true, true}};
  return table[static_cast<size_t>(reducer)];
}

/// The dtype in which a reduction of such elements keeps its total.
constexpr DType total_dtype(Reducer reducer, DType dtype) {
  return facts_of(reducer).totals_in_f64 && is_floating(dtype) ? f64 : dtype;
}

template <Reducer R, class T>
struct Reduction {
  static constexpr Reducer reducer = R;
  static constexpr bool is_extreme = !facts_of(R).totals_in_f64, is_norm = facts_of(R).is_norm;
  static constexpr double float_identity = facts_of(R).identity;
  using Element = T;
  using Total = std::conditional_t<is_extreme || std::is_integral_v<T>, T, double>;

  static REEL_HD Total identity() {
    using Limits = std::numeric_limits<T>;
    if constexpr (is_extreme && !Limits::has_infinity) {
      return float_identity < 0 ? Limits::lowest() : Limits::max();
    } else {
      return Total(float_identity);
    }
  }

  static REEL_HD Total term(T x) { return is_norm ? Total(Total(x) * x) : Total(x); }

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
    if constexpr (std::is_floating_point_v<T> && !is_extreme) {
      using Other = std::conditional_t<std::is_same_v<T, float>, double, float>;
      if (has_other_output)
        return finish(at, total, reinterpret_cast<const Other*>(addend),
                      reinterpret_cast<Other*>(out));
    }
    finish(at, total, addend, out);
  }

  template <class Output>
  REEL_HD void finish(int64_t at, Total total, const Output* addends, Output* outputs) const {
    if constexpr (is_norm) {
      total = std::sqrt(total * scale);
    } else if constexpr (R == Reducer::sum && !std::is_integral_v<T>) {
      total = addends ? total * scale + addends[at] : total * scale;
    }
    outputs[at] = static_cast<Output>(total);
  }

  const T* x;
  const T* addend;
  T* out;
  double scale;
  /// The output and the addend are floats of the other width. A program keeps the pieces of an f32
  /// reduction in f64, as a kernel does.
  bool has_other_output = false;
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
    const bool differs = launch.out().dtype != launch.in(0).dtype;
    if (r == Reducer::max) f(Reduction<Reducer::max, T>{x, addend, out, attrs.scale, differs});
    if (r == Reducer::min) f(Reduction<Reducer::min, T>{x, addend, out, attrs.scale, differs});
    if constexpr (sizeof(T) == 8 || !std::is_integral_v<T>) {
      if (r == Reducer::sum) f(Reduction<Reducer::sum, T>{x, addend, out, attrs.scale, differs});
      if (r == Reducer::prod) f(Reduction<Reducer::prod, T>{x, addend, out, attrs.scale, differs});
    }
    if constexpr (!std::is_integral_v<T>) {
      if (r == Reducer::norm) f(Reduction<Reducer::norm, T>{x, addend, out, attrs.scale, differs});
    }
  });
}

}  // namespace reel::detail
