// The inner loops of float reductions. An f32 sum takes 8 terms, as a tree, before it goes to f64.
// Where such a tree overflows, its terms are added again in f64.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/reductions.cpp"
#include <hwy/foreach_target.h>

#include <numeric>

#include "cpu/simd/pack-inl.h"
#include "kernels/reducers.h"

HWY_BEFORE_NAMESPACE();
namespace reel::detail::host::HWY_NAMESPACE {
namespace {

/// The lanes in f64; those of f32 are added in pairs to fit.
template <class T>
HWY_INLINE Pack<double> widen(Pack<T> x) {
#if HWY_TARGET == HWY_SCALAR
  return Pack<double>(hn::GetLane(x.raw));
#else
  if constexpr (sizeof(T) == 8) {
    return x;
  } else {
    const hn::Half<typename Pack<T>::Tag> half;
    const Pack<double>::Tag wide;
    return hn::Add(hn::PromoteTo(wide, hn::LowerHalf(half, x.raw)),
                   hn::PromoteTo(wide, hn::UpperHalf(half, x.raw)));
  }
#endif
}

template <class T>
double sum_of_trees(const T* x, int64_t n) {
  using V = Pack<T>;
  Pack<double> total(0);
  // A row is read in order. Only the quarters of a long one are streams that the memory's
  // prefetcher can follow, and then four of them keep it busier than one does.
  constexpr int64_t least_quartered = 32768;
  const int64_t trees = n / (8 * V::lanes), pair_size = 2 * V::lanes;
  const int64_t apart = n >= least_quartered ? trees * pair_size : pair_size,
                step = n >= least_quartered ? pair_size : 4 * pair_size;
  for (int64_t i = 0; i < trees * step; i += step) {
    const auto pair = [&](int k) HWY_ATTR {
      return V::load(x + i + k * apart) + V::load(x + i + k * apart + V::lanes);
    };
    total = total + widen((pair(0) + pair(1)) + (pair(2) + pair(3)));
  }
  x += 4 * trees * pair_size;
  n -= 4 * trees * pair_size;
  for (; n >= V::lanes; n -= V::lanes, x += V::lanes) total = total + widen(V::load(x));
  return (n > 0 ? total + widen(V::load(x, n)) : total).sum();
}

template <class T>
double sum_row(const T* x, int64_t n) {
  const double total = sum_of_trees(x, n);
  return sizeof(T) == 8 || std::isfinite(total) ? total : std::accumulate(x, x + n, 0.0);
}

/// Adds 8 rows to the totals.
template <class T>
HWY_INLINE void add_eight_rows(double* HWY_RESTRICT totals, const T* x, int64_t stride,
                               int64_t width) {
  const auto tree = [&](int64_t j) HWY_ATTR {
    const auto pair = [&](int k) HWY_ATTR { return x[k * stride + j] + x[(k + 1) * stride + j]; };
    return (pair(0) + pair(2)) + (pair(4) + pair(6));
  };
  const auto fits = [](T sum) HWY_ATTR { return sizeof(T) == 8 || std::fabs(sum) < infinity<T>; };
  int overflows = 0;
  for (int64_t j = 0; j < width; ++j) {
    const T sum = tree(j);
    overflows |= fits(sum) ? 0 : 1;
    totals[j] += fits(sum) ? sum : T(0);
  }
  for (int64_t j = 0; overflows && j < width; ++j) {
    for (int k = 0; k < 8 && !fits(tree(j)); ++k) totals[j] += x[k * stride + j];
  }
}

template <class T>
HWY_INLINE Pack<double> load_wide(const T* from) {
  if constexpr (sizeof(T) == 8) {
    return Pack<double>::load(from);
  } else {
    const Pack<double>::Tag wide;
    return hn::PromoteTo(wide, hn::LoadU(hn::Rebind<T, Pack<double>::Tag>(), from));
  }
}

/// Reduction R on packs of its totals.
template <class R>
struct PackedReduction {
  using V = Pack<typename R::Total>;

  static HWY_INLINE V term(const typename R::Element* from) {
    if constexpr (R::is_extreme) {
      return V::load(from);
    } else {
      return R::reducer == Reducer::norm ? load_wide(from) * load_wide(from) : load_wide(from);
    }
  }

  static HWY_INLINE V combine(V a, V b) {
    if constexpr (R::is_extreme) {
      return pick((R::reducer == Reducer::max ? b < a : a < b) || a != a, a, b);
    } else {
      return R::reducer == Reducer::prod ? a * b : a + b;
    }
  }

  /// Of four terms that lie `stride` apart.
  static HWY_INLINE V tree(const typename R::Element* x, int64_t stride) {
    return combine(combine(term(x), term(x + stride)),
                   combine(term(x + 2 * stride), term(x + 3 * stride)));
  }
};

/// The greatest or the least of at least a pack of elements. The processor's own maximum drops a
/// NaN, so a sum of sizes looks out for one.
template <bool IsGreatest, class T>
double extreme_of_row(const T* x, int64_t n) {
  using V = Pack<T>;
  const auto better = [](V a, V b) HWY_ATTR -> V {
    return IsGreatest ? hn::Max(a.raw, b.raw) : hn::Min(a.raw, b.raw);
  };
  V best = V::load(x + n - V::lanes), sizes = fabs(best);
  int64_t i = 0;
  for (; i + 4 * V::lanes <= n; i += 4 * V::lanes) {
    const V a = V::load(x + i), b = V::load(x + i + V::lanes), c = V::load(x + i + 2 * V::lanes),
            d = V::load(x + i + 3 * V::lanes);
    best = better(best, better(better(a, b), better(c, d)));
    sizes = sizes + ((fabs(a) + fabs(b)) + (fabs(c) + fabs(d)));
  }
  for (; i + V::lanes <= n; i += V::lanes) {
    best = better(best, V::load(x + i));
    sizes = sizes + fabs(V::load(x + i));
  }
  if (!everywhere(sizes == sizes)) return NAN;
  return IsGreatest ? best.max() : -(-best).max();
}

template <class R>
double fold_row(const typename R::Element* x, int64_t n) {
  using P = PackedReduction<R>;
  if constexpr (R::is_extreme) {
    if (n >= P::V::lanes) return extreme_of_row < R::reducer == Reducer::max > (x, n);
  }
  constexpr int64_t lanes = P::V::lanes;
  typename R::Total total = R::identity(), parts[lanes];
  int64_t i = 0;
  if (n >= 2 * lanes) {
    typename P::V even(total), odd(total);
    for (; i + 8 * lanes <= n; i += 8 * lanes) {
      even = P::combine(even, P::tree(x + i, lanes));
      odd = P::combine(odd, P::tree(x + i + 4 * lanes, lanes));
    }
    for (; i + lanes <= n; i += lanes) even = P::combine(even, P::term(x + i));
    P::combine(even, odd).store(parts);
    for (const auto part : parts) total = R::combine(total, part);
  }
  for (; i < n; ++i) total = R::combine(total, R::term(x[i]));
  return total;
}

template <class R>
void fold_columns(void* memory, const typename R::Element* x, int64_t rows, int64_t stride,
                  int64_t width) {
  using P = PackedReduction<R>;
  auto* HWY_RESTRICT totals = static_cast<typename R::Total*>(memory);
  if constexpr (R::reducer == Reducer::sum) {
    for (; rows >= 8; rows -= 8, x += 8 * stride) add_eight_rows(totals, x, stride, width);
    for (; rows > 0; --rows, x += stride) {
      for (int64_t j = 0; j < width; ++j) totals[j] += x[j];
    }
  } else {
    const int64_t packed = width / P::V::lanes * P::V::lanes;
    for (int64_t i = 0; i < rows; i += i + 4 <= rows ? 4 : 1) {
      for (int64_t j = 0; j < packed; j += P::V::lanes) {
        const auto* first = x + i * stride + j;
        P::combine(P::V::load(totals + j), i + 4 <= rows ? P::tree(first, stride) : P::term(first))
            .store(totals + j);
      }
    }
    for (int64_t j = packed; j < width; ++j) {
      for (int64_t i = 0; i < rows; ++i)
        totals[j] = R::combine(totals[j], R::term(x[i * stride + j]));
    }
  }
}

template <class T>
double inner_product(const T* a, const T* b, int64_t n) {
  using V = Pack<double>;
  double total = 0;
  int64_t i = 0;
  if (n >= 4 * V::lanes) {
    V sums[] = {V(0), V(0), V(0), V(0)};
    for (; i + 4 * V::lanes <= n; i += 4 * V::lanes) {
#pragma GCC unroll 4
      for (int k = 0; k < 4; ++k)
        sums[k] = fma(load_wide(a + i + k * V::lanes), load_wide(b + i + k * V::lanes), sums[k]);
    }
    for (; i + V::lanes <= n; i += V::lanes)
      sums[0] = fma(load_wide(a + i), load_wide(b + i), sums[0]);
    total = ((sums[0] + sums[1]) + (sums[2] + sums[3])).sum();
  }
  for (; i < n; ++i) total += double{a[i]} * b[i];
  return total;
}

template <class T>
double largest_size(const T* x, int64_t n) {
  using V = Pack<T>;
  V even(0), odd(0), sizes(0);  // their sum is NaN only if one of them is
  int64_t i = 0;
  for (; i + 2 * V::lanes <= n; i += 2 * V::lanes) {
    const V a = fabs(V::load(x + i)), b = fabs(V::load(x + i + V::lanes));
    even = hn::Max(even.raw, a.raw);
    odd = hn::Max(odd.raw, b.raw);
    sizes = sizes + (a + b);
  }
  T largest = i > 0 ? V(hn::Max(even.raw, odd.raw)).max() : 0, total = i > 0 ? sizes.sum() : 0;
  for (; i < n; ++i) {
    largest = std::max(largest, std::abs(x[i]));
    total += std::abs(x[i]);
  }
  return std::isnan(total) ? total : largest;
}

template <class T>
void add_scaled(T* to, const T* y, T factor, const T* x, int64_t n) {
  using V = Pack<T>;
  int64_t i = 0;
  for (; i + V::lanes <= n; i += V::lanes)
    (V::load(y + i) + rounded(V(factor) * V::load(x + i))).store(to + i);
  for (; i < n; ++i) {
    const volatile T product = factor * x[i];  // rounded, as the two ops would
    to[i] = y[i] + product;
  }
}

template <class T, Reducer... R>
void add_loops(RealLoops<T>& loops) {
  ((loops.fold_columns[static_cast<size_t>(R)] = fold_columns<Reduction<R, T>>), ...);
  ((loops.fold_row[static_cast<size_t>(R)] = fold_row<Reduction<R, T>>), ...);
  loops.fold_columns[static_cast<size_t>(Reducer::sum)] = fold_columns<Reduction<Reducer::sum, T>>;
  loops.fold_row[static_cast<size_t>(Reducer::sum)] = sum_row<T>;
  loops.inner_product = inner_product<T>;
  loops.largest_size = largest_size<T>;
  loops.add_scaled = add_scaled<T>;
}

}  // namespace

void add_reductions(SimdTable& table) {
  using enum Reducer;
  add_loops<float, prod, max, min, norm>(table.floats);
  add_loops<double, prod, max, min, norm>(table.doubles);
}

}  // namespace reel::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
