// Products with one row or one column, which are bound by reading their matrix.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/vector_products.cpp"
#include <reel/internal/builtins.h>

#include <hwy/foreach_target.h>

#include <algorithm>

#include "cpu/simd/products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reel::detail::host::HWY_NAMESPACE {
namespace {

#if HWY_TARGET != HWY_SCALAR
/// Adds the halves of a vector until 128 bits are left.
template <class D>
HWY_INLINE auto narrowed(D /*d*/, hn::Vec<D> x) {
  if constexpr (sizeof x == 16) {
    return x;
  } else {
    const hn::Half<D> half;
    return narrowed(half, hn::Add(hn::LowerHalf(half, x), hn::UpperHalf(half, x)));
  }
}
#endif

/// to[r] = the sum of the lanes of x[r], plus addend[r] if there is one. Transposing four vectors
/// at once takes a third of the steps that summing each does.
template <class T>
HWY_INLINE void store_four_sums(const Pack<T>* x, const T* addend, T* to) {
#if HWY_TARGET == HWY_SCALAR
  for (int r = 0; r < 4; ++r) to[r] = x[r].sum() + (addend ? addend[r] : 0);
#else
  const hn::Full128<T> d;
  const auto at = [&](int r) HWY_ATTR { return narrowed(typename Pack<T>::Tag(), x[r].raw); };
  const auto paired = [&](auto a, auto b) HWY_ATTR {
    return hn::Add(hn::InterleaveLower(d, a, b), hn::InterleaveUpper(d, a, b));
  };
  const auto store = [&](auto sums, int r) HWY_ATTR {
    hn::StoreU(addend ? hn::Add(sums, hn::LoadU(d, addend + r)) : sums, d, to + r);
  };
  if constexpr (sizeof(T) == 8) {
    store(paired(at(0), at(1)), 0);
    store(paired(at(2), at(3)), 2);
  } else {
    store(paired(paired(at(0), at(2)), paired(at(1), at(3))), 0);
  }
#endif
}

/// The inner products of b with `Rows` rows of A, over k steps.
template <class T, int Rows>
HWY_INLINE void inner_products(const T* const (&a)[Rows], const T* b, int64_t k, const T* addend,
                               T* to) {
  using V = Pack<T>;
  V sums[Rows];
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) sums[r] = V(0);
  int64_t i = 0;
  for (; i + V::lanes <= k; i += V::lanes) {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) sums[r] = fma(V::load(a[r] + i), V::load(b + i), sums[r]);
  }
  if (i < k) {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r)
      sums[r] = fma(V::load(a[r] + i, k - i), V::load(b + i, k - i), sums[r]);
  }
#pragma GCC unroll 2
  for (int r = 0; r < Rows; r += 4)
    store_four_sums(sums + r, addend ? addend + r : nullptr, to + r);
}

/// For any rows, depth and strides. A long product is summed block by block, in f64.
template <class T>
HWY_NOINLINE void multiply_rows_by_vector(const Product<T>& p, int64_t row) {
  constexpr int64_t depth = block_depth * Pack<T>::lanes;
  for (; row < p.m; row += 4) {
    double totals[4] = {};
    for (int64_t start = 0; start < p.k; start += depth) {
      const T* a[4];
      for (int r = 0; r < 4; ++r) a[r] = p.a + std::min(row + r, p.m - 1) * p.a_row + start;
      T sums[4];
      inner_products<T, 4>(a, p.b + start, std::min(depth, p.k - start), nullptr, sums);
      for (int r = 0; r < 4; ++r) totals[r] += sums[r];
    }
    for (int64_t i = row; i < std::min(row + 4, p.m); ++i)
      p.c[i * p.c_row] = T(totals[i - row] + (p.addend ? p.addend[i * p.addend_row] : T(0)));
  }
}

template <class T>
HWY_FLATTEN void multiply_by_vector(const Product<T>& product) {
  const Product<T> p = product;  // which no store can change
  int64_t row = 0;
  const auto take = [&]<int Rows>() HWY_ATTR {
    for (; row + Rows <= p.m; row += Rows) {
      const T* a[Rows];
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) a[r] = p.a + (row + r) * p.a_row;
      inner_products<T, Rows>(a, p.b, p.k, p.addend ? p.addend + row : nullptr, p.c + row);
    }
  };
  if (p.k <= block_depth * Pack<T>::lanes && p.c_row == 1 && (!p.addend || p.addend_row == 1)) {
    take.template operator()<8>();
    take.template operator()<4>();
  }
  if (row < p.m) multiply_rows_by_vector(product, row);
}

template <class T>
HWY_FLATTEN void multiply_by_row(const Product<T>& product) {
  using V = Pack<T>;
  constexpr int64_t width = 2048, rows = 4;
  const Product<T> p = product;
  alignas(64) T sums[width];
  for (int64_t column = 0; column < p.n; column += width) {
    const int64_t n = std::min(width, p.n - column), whole = n / V::lanes * V::lanes;
    T* const c = p.c + column;
    const T* addend = p.addend ? p.addend + column : nullptr;
    for (int64_t start = 0; start < p.k; start += block_depth, addend = c) {
      std::fill_n(sums, ceil_div(n, V::lanes) * V::lanes, T(0));
      const auto take = [&]<int Rows>(int64_t step) HWY_ATTR {
        const T* const b = p.b + step * p.b_step + column;
        V down[Rows];
        for (int r = 0; r < Rows; ++r)
          down[r] = hn::Set(typename V::Tag(), p.a[(step + r) * p.a_step]);
        const auto add = [&](int64_t j, auto... count) HWY_ATTR {
          V sum = V::load(sums + j);
          for (int r = 0; r < Rows; ++r)
            sum = fma(down[r], V::load(b + r * p.b_step + j, count...), sum);
          sum.store(sums + j);
        };
        for (int64_t j = 0; j < whole; j += V::lanes) add(j);
        if (whole < n) add(whole, n - whole);
      };
      int64_t step = start;
      const int64_t end = std::min(start + block_depth, p.k);
      for (; step + rows <= end; step += rows) take.template operator()<rows>(step);
      for (; step < end; ++step) take.template operator()<1>(step);
      for (int64_t j = 0; j < n; ++j) c[j] = addend ? sums[j] + addend[j] : sums[j];
    }
  }
}

/// All of B is one stream from memory, which is asked for a page ahead.
template <class T, bool Paired = false>
HWY_FLATTEN void multiply_by_packed_row(const Product<T>& product) {
  using V = Pack<T>;
  constexpr int64_t width = row_panel_vectors * V::lanes, ahead = 4096;
  if constexpr (may_be_paired<T> && !Paired) {
    if (product.is_paired) return multiply_by_packed_row<T, true>(product);
  }
  const Product<T> p = product;
  const T* b = p.b;
  for (int64_t column = 0; column < p.n; column += width) {
    const int64_t n = std::min(width, p.n - column);
    const T* addend = p.addend ? p.addend + column : nullptr;
    for (int64_t start = 0; start < p.k; start += block_depth, addend = p.c + column) {
      V sums[row_panel_vectors];
      std::fill_n(sums, row_panel_vectors, V(0));
      for (int64_t step = start; step < std::min(start + block_depth, p.k); ++step, b += width) {
        const V down = hn::Set(typename V::Tag(), p.a[step * p.a_step]);
#pragma GCC unroll 8
        for (size_t at = 0; at < sizeof sums; at += 64) {
          // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie past the panels
          REEL_PREFETCH(reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(b) + ahead + at));
        }
#pragma GCC unroll 8
        for (int v = 0; v < row_panel_vectors; ++v)
          sums[v] = add_product<Paired>(down, V::load(b + v * V::lanes), sums[v]);
      }
#pragma GCC unroll 8
      for (int v = 0; v < row_panel_vectors; ++v) {
        const int64_t j = v * V::lanes, count = std::min(n - j, V::lanes);
        if (count > 0)
          (addend ? sums[v] + V::load(addend + j, count) : sums[v]).store(p.c + column + j, count);
      }
    }
  }
}

template <class T>
void add_loops(RealLoops<T>& loops) {
  loops.multiply_by_vector = multiply_by_vector<T>;
  loops.multiply_by_row = multiply_by_row<T>;
  loops.multiply_by_packed_row = multiply_by_packed_row<T>;
}

}  // namespace

void add_vector_products(SimdTable& table) {
  add_loops(table.floats);
  add_loops(table.doubles);
}

}  // namespace reel::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
