// Linear systems and Cholesky factors. Each halves its problem until plain loops suit it, so that
// nearly all the work is in matrix products: Gustavson, "Recursion leads to automatic variable
// blocking for dense linear-algebra algorithms" (1997).
#include <reel/detail/blocks.h>
#include <reel/detail/fail.h>

#include <algorithm>
#include <cmath>

#include "cpu/kernels.h"
#include "cpu/simd/table.h"

namespace reel::detail::host {
namespace {

constexpr int64_t plain_size = 8;  // up to which loops beat a product

/// A part of a matrix. All work is in f64, so that an f32 factor fails only for its matrix's sake.
struct Block {
  double* first;
  int64_t rows, columns, row_stride, column_stride = 1;

  double& operator()(int64_t i, int64_t j) const {
    return first[i * row_stride + j * column_stride];
  }
  [[nodiscard]] double* row(int64_t i) const { return first + i * row_stride; }
  [[nodiscard]] Block part(int64_t i, int64_t j, int64_t height, int64_t width) const {
    return {&(*this)(i, j), height, width, row_stride, column_stride};
  }
  [[nodiscard]] Block transposed() const {
    return {first, columns, rows, column_stride, row_stride};
  }
};

/// Where a size is split: at a whole number of vectors.
int64_t half_of(int64_t n) { return ceil_div(n, 2 * plain_size) * plain_size; }

void subtract_row(double* __restrict to, double factor, const double* from, int64_t n) {
  for (int64_t j = 0; j < n; ++j) to[j] -= factor * from[j];
}

/// c -= a b, where the rows of b and c have no gaps.
void subtract_product(const Block& c, const Block& a, const Block& b) {
  const Scratch<double> negated(b.rows * b.columns);
  for (int64_t i = 0; i < b.rows; ++i) {
    for (int64_t j = 0; j < b.columns; ++j) negated[i * b.columns + j] = -b.row(i)[j];
  }
  const RealLoops<double>& loops = simd().doubles;
  (c.columns == 1 && a.column_stride == 1 ? loops.multiply_by_vector : loops.multiply)(
      {c.rows, c.columns, a.columns, a.first, a.row_stride, a.column_stride, negated.data(),
       b.columns, 1, c.first, c.row_stride, c.first, c.row_stride});
}

/// x = a^-1 x, reading one triangle of a.
void substitute(const Block& a, const Block& x, TriangularAttrs attrs) {
  const int64_t n = a.rows;
  if (n > plain_size) {
    const int64_t early = half_of(n), late = n - early;
    const int64_t i = attrs.upper ? late : 0, k = attrs.upper ? 0 : early;
    const Block known = x.part(i, 0, early, x.columns), rest = x.part(k, 0, late, x.columns);
    substitute(a.part(i, i, early, early), known, attrs);
    subtract_product(rest, a.part(k, i, late, early), known);
    return substitute(a.part(k, k, late, late), rest, attrs);
  }
  for (int64_t step = 0; step < n; ++step) {
    const int64_t i = attrs.upper ? n - 1 - step : step, first = attrs.upper ? i + 1 : 0;
    double* const row = x.row(i);
    for (int64_t k = first; k < first + step; ++k) subtract_row(row, a(i, k), x.row(k), x.columns);
    if (attrs.unit_diagonal) continue;
    const double diagonal = a(i, i);
    for (int64_t j = 0; j < x.columns; ++j) row[j] /= diagonal;
  }
}

/// Factors columns [begin, end) of a as L U, with partial pivoting. The rows of x are exchanged
/// with those of a. False at a pivot of 0.
bool eliminate(const Block& a, const Block& x, int64_t begin, int64_t end) {
  const int64_t n = a.rows;
  if (end - begin > plain_size) {
    const int64_t early = half_of(end - begin), middle = begin + early;
    if (!eliminate(a, x, begin, middle)) return false;
    const Block beside = a.part(begin, middle, early, end - middle);
    substitute(a.part(begin, begin, early, early), beside, {.upper = false, .unit_diagonal = true});
    subtract_product(a.part(middle, middle, n - middle, end - middle),
                     a.part(middle, begin, n - middle, early), beside);
    return eliminate(a, x, middle, end);
  }
  for (int64_t k = begin; k < end; ++k) {
    int64_t pivot = k;
    double largest = std::abs(a(k, k));
    for (int64_t i = k + 1; i < n; ++i) {
      if (!(std::abs(a(i, k)) > largest)) continue;
      largest = std::abs(a(i, k));
      pivot = i;
    }
    if (largest == 0) return false;
    if (pivot != k) {
      for (const Block* each : {&a, &x})
        std::swap_ranges(each->row(k), each->row(k) + each->columns, each->row(pivot));
    }
    for (int64_t i = k + 1; i < n; ++i)
      subtract_row(a.row(i) + k + 1, a(i, k) /= a(k, k), a.row(k) + k + 1, end - k - 1);
  }
  return true;
}

/// c -= a' a, at least in the upper triangle.
void subtract_gram(const Block& c, const Block& a) {
  const int64_t n = c.rows;
  if (n <= 8 * plain_size) return subtract_product(c, a.transposed(), a);
  const int64_t early = half_of(n), late = n - early;
  const Block left = a.part(0, 0, a.rows, early), right = a.part(0, early, a.rows, late);
  subtract_gram(c.part(0, 0, early, early), left);
  subtract_product(c.part(0, early, early, late), left.transposed(), right);
  subtract_gram(c.part(early, early, late, late), right);
}

/// Makes the upper triangle of a the U of a = U' U, and spoils the rest. False if there is none.
bool factor(const Block& a) {
  const int64_t n = a.rows;
  if (n > plain_size) {
    const int64_t early = half_of(n), late = n - early;
    const Block corner = a.part(0, 0, early, early), beside = a.part(0, early, early, late),
                rest = a.part(early, early, late, late);
    if (!factor(corner)) return false;
    substitute(corner.transposed(), beside, {.upper = false, .unit_diagonal = false});
    subtract_gram(rest, beside);
    return factor(rest);
  }
  for (int64_t k = 0; k < n; ++k) {
    if (!(a(k, k) > 0)) return false;
    const double root = a(k, k) = std::sqrt(a(k, k));
    for (int64_t j = k + 1; j < n; ++j) a(k, j) /= root;
    for (int64_t i = k + 1; i < n; ++i) subtract_row(a.row(i) + i, a(k, i), a.row(k) + i, n - i);
  }
  return true;
}

/// Calls `solve(a, x)` for each matrix of the batch, on copies of the first and the last input, and
/// stores x. If that gives false, the matrix has the `flaw`.
void for_each_system(const Launch& launch, const char* flaw, const auto& solve) {
  const Layout &out = launch.out(), &left = launch.in(0),
               &right = launch.in(launch.input_count - 1);
  const int64_t n = out.sizes[out.rank - 2], columns = out.sizes[out.rank - 1], size = n * columns;
  const Scratch<double> a(n * n), x(size);
  for (int64_t index = 0; index * size < out.numel; ++index) {
    with_real(out.dtype, [&]<class T>(T) {
      std::copy_n(left.as<T>() + index * n * n, n * n, a.data());
      if (launch.input_count > 1) std::copy_n(right.as<T>() + index * size, size, x.data());
    });
    if (!solve(Block{a.data(), n, n, n}, Block{x.data(), n, columns, columns})) {
      fail<NumericalError>(
          about(launch.prim).name,
          out.numel == size ? join("the matrix") : join("matrix ", index, " of the batch"), " is ",
          flaw);
    }
    with_real(out.dtype,
              [&]<class T>(T) { std::copy_n(x.data(), size, out.as<T>() + index * size); });
  }
}

/// x = a^-1 b for one column, which is too little work to pay for a copy of a.
template <class T>
void substitute_column(const T* a, const T* b, T* x, int64_t n, TriangularAttrs attrs) {
  const auto inner_product = real_loops<T>(simd()).inner_product;
  for (int64_t step = 0; step < n; ++step) {
    const int64_t i = attrs.upper ? n - 1 - step : step, first = attrs.upper ? i + 1 : 0;
    const double rest = b[i] - inner_product(a + i * n + first, x + first, step);
    x[i] = static_cast<T>(attrs.unit_diagonal ? rest : rest / a[i * n + i]);
  }
}

}  // namespace

void solve(const Launch& launch) {
  for_each_system(launch, "singular", [](const Block& a, const Block& x) {
    if (!eliminate(a, x, 0, a.rows)) return false;
    substitute(a, x, {.upper = false, .unit_diagonal = true});
    substitute(a, x, {.upper = true, .unit_diagonal = false});
    return true;
  });
}

void cholesky(const Launch& launch) {
  for_each_system(launch, "not positive definite", [](const Block& a, const Block& x) {
    const int64_t n = a.rows;
    const auto transpose = simd().doubles.transpose;
    transpose(x.first, n, a.first, n, n, n);
    if (!factor(x)) return false;
    transpose(a.first, n, x.first, n, n, n);
    for (int64_t i = 0; i < n; ++i) {
      for (int64_t j = 0; j < n; ++j) x.row(i)[j] = j <= i ? a.row(i)[j] : 0;
    }
    return true;
  });
}

void solve_triangular(const Launch& launch) {
  const Layout& out = launch.out();
  if (const int64_t n = out.sizes[out.rank - 2]; row_length(out) == 1 && n > 2 * plain_size) {
    return with_real(out.dtype, [&]<class T>(T) {
      for (int64_t at = 0; at < out.numel; at += n)
        substitute_column(launch.in(0).as<T>() + at * n, launch.in(1).as<T>() + at,
                          out.as<T>() + at, n, launch.attrs<TriangularAttrs>());
    });
  }
  for_each_system(launch, "", [&](const Block& a, const Block& x) {
    substitute(a, x, launch.attrs<TriangularAttrs>());
    return true;
  });
}

}  // namespace reel::detail::host
