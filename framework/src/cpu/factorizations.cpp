// Linear systems, and LU and Cholesky factors. Each halves its problem until plain loops suit it,
// so that nearly all the work is in matrix products: Gustavson, "Recursion leads to automatic
// variable blocking for dense linear-algebra algorithms" (1997).
#include <reel/detail/fail.h>
#include <reel/internal/scratch.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <numbers>
#include <utility>

#include "cpu/conditioning.h"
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
  if (n > 2 * plain_size) return simd().doubles.add_scaled(to, to, -factor, from, n);
#pragma GCC unroll 1
  for (int64_t j = 0; j < n; ++j) to[j] -= factor * from[j];
}

void divide_row(double* row, double divisor, int64_t n) {
  const void* const operands[] = {row, &divisor};
  if (n > plain_size)
    return simd().elementwise[index_of(Prim::div)][static_cast<size_t>(f64)](row, operands, 2, n);
#pragma GCC unroll 1
  for (int64_t j = 0; j < n; ++j) row[j] /= divisor;
}

/// Rows that lie a power of 2 apart would crowd a few sets of the cache.
int64_t padded(int64_t columns) { return columns <= 16 ? columns : lu_row_length(columns); }

template <class From, class To>
void copy_rows(To* to, int64_t to_stride, const From* from, int64_t from_stride, int64_t rows,
               int64_t columns) {
  if (to_stride == columns && from_stride == columns) columns *= std::exchange(rows, 1);
  const Loop convert =
      simd().convert[static_cast<size_t>(dtype_of<From>)][static_cast<size_t>(dtype_of<To>)];
  for (int64_t i = 0; i < rows; ++i) {
    const void* const row = from + i * from_stride;
    convert(to + i * to_stride, &row, 0, columns);
  }
}

/// c -= a b, where the rows of b and c have no gaps.
void subtract_product(const Block& c, const Block& a, const Block& b) {
  const bool negates_a = a.rows < b.columns;  // the smaller one
  const Block& source = negates_a ? a : b;
  const Scratch<double> negated(source.rows * source.columns);
  for (int64_t i = 0; i < source.rows; ++i) {
    for (int64_t j = 0; j < source.columns; ++j) negated[i * source.columns + j] = -source(i, j);
  }
  const Block copy{negated.data(), source.rows, source.columns, source.columns};
  const Block &left = negates_a ? copy : a, &right = negates_a ? b : copy;
  const RealLoops<double>& loops = simd().doubles;
  if (c.columns == 1 && c.row_stride == 1 && a.column_stride != 1) {  // as c' -= b' a'
    return loops.multiply_by_row({1, c.rows, a.columns, right.first, 0, 1, a.first, a.column_stride,
                                  1, c.first, 0, c.first});
  }
  (c.columns == 1 && a.column_stride == 1 ? loops.multiply_by_vector : loops.multiply)(
      {c.rows, c.columns, a.columns, left.first, left.row_stride, left.column_stride, right.first,
       right.row_stride, 1, c.first, c.row_stride, c.first, c.row_stride});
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
    if (x.columns == 1) {  // in a register
      double rest = *row;
      for (int64_t k = first; k < first + step; ++k) rest -= a(i, k) * *x.row(k);
      *row = attrs.unit_diagonal ? rest : rest / a(i, i);
      continue;
    }
    for (int64_t k = first; k < first + step; ++k) subtract_row(row, a(i, k), x.row(k), x.columns);
    if (!attrs.unit_diagonal) divide_row(row, a(i, i), x.columns);
  }
}

/// `eliminate` for a few columns, which are worked on as rows.
void eliminate_panel(const Block& a, int64_t begin, int64_t end) {
  const int64_t n = a.rows, width = end - begin, height = n - begin;
  const Scratch<double> room(width * height);
  const Block columns{room.data(), width, height, height};
  simd().doubles.transpose(columns.first, height, &a(begin, begin), a.row_stride, height, width);
  for (int64_t k = 0; k < width; ++k) {
    double* const column = columns.row(k);
    int64_t pivot = k;
    double largest = std::abs(column[k]);
    for (int64_t i = k + 1; i < height; ++i) {
      if (!(std::abs(column[i]) > largest)) continue;
      largest = std::abs(column[i]);
      pivot = i;
    }
    a(begin + k, n) = static_cast<double>(begin + pivot);
    if (largest == 0) continue;
    if (pivot != k) {
      for (int64_t j = 0; j < width; ++j) std::swap(columns(j, k), columns(j, pivot));
      if (width < n) std::swap_ranges(a.row(begin + k), a.row(begin + k) + n, a.row(begin + pivot));
    }
    divide_row(column + k + 1, column[k], height - k - 1);
    for (int64_t j = k + 1; j < width; ++j)
      subtract_row(columns.row(j) + k + 1, columns(j, k), column + k + 1, height - k - 1);
  }
  simd().doubles.transpose(&a(begin, begin), a.row_stride, columns.first, height, width, height);
}

/// `load` and `eliminate` for a matrix so small that their calls would take longer than its work.
template <int64_t n>
void eliminate_tiny(const Block& to, const auto& from) {
  double a[n][n];
  for (int64_t i = 0; i < n * n; ++i) a[i / n][i % n] = from(i / n, i % n);
  for (int64_t k = 0; k < n; ++k) {
    int64_t pivot = k;
    for (int64_t i = k + 1; i < n; ++i)
      pivot = std::abs(a[i][k]) > std::abs(a[pivot][k]) ? i : pivot;
    to(k, n) = static_cast<double>(pivot);
    if (a[pivot][k] == 0) continue;
    std::swap(a[k], a[pivot]);
    for (int64_t i = k + 1; i < n; ++i) {
      a[i][k] /= a[k][k];
      for (int64_t j = k + 1; j < n; ++j) a[i][j] -= a[k][j] * a[i][k];
    }
  }
  for (int64_t i = 0; i < n * n; ++i) to(i / n, i % n) = a[i / n][i % n];
}

/// Factors columns [begin, end) of a as L U, with partial pivoting. The place after each row takes
/// the row that it was exchanged with.
void eliminate(const Block& a, int64_t begin, int64_t end) {
  if (end - begin <= plain_size) return eliminate_panel(a, begin, end);
  const int64_t n = a.rows, early = half_of(end - begin), middle = begin + early;
  eliminate(a, begin, middle);
  const Block beside = a.part(begin, middle, early, end - middle);
  substitute(a.part(begin, begin, early, early), beside, {.upper = false, .unit_diagonal = true});
  subtract_product(a.part(middle, middle, n - middle, end - middle),
                   a.part(middle, begin, n - middle, early), beside);
  eliminate(a, middle, end);
}

/// One matrix of what `lu` gives.
struct Factors : Block {
  Factors(const Layout& all, int64_t index)
      : Block{all.as<double>(), all.sizes[all.rank - 2], all.sizes[all.rank - 2], row_length(all)} {
    first += index * rows * row_stride;
  }

  [[nodiscard]] int64_t partner_of(int64_t i) const { return static_cast<int64_t>(row(i)[rows]); }
  [[nodiscard]] bool is_singular() const {
    for (int64_t i = 0; i < rows; ++i) {
      if (row(i)[rows + 1] != 0) return true;
    }
    return false;
  }

  /// The determinant times the inverse is then still the adjugate: Stewart, "On the adjugate
  /// matrix" (1998).
  void replace_zero_pivots() const {
    double least = HUGE_VAL;
    for (int64_t i = 0; i < rows; ++i) {
      if (row(i)[i] != 0) least = std::min(least, std::abs(row(i)[i]));
    }
    for (int64_t i = 0; i < rows; ++i) {
      std::fill(row(i) + rows + 1, row(i + 1), row(i)[i] == 0 ? 1 : 0);
      if (row(i)[i] == 0) row(i)[i] = 0x1p-60 * (least < HUGE_VAL ? least : 1);
    }
  }

  void solve(const Block& x, bool transposes) const {
    const auto exchange = [&](int64_t i) {
      if (partner_of(i) != i)
        std::swap_ranges(x.row(i), x.row(i) + x.columns, x.row(partner_of(i)));
    };
    const Block a = transposes ? transposed() : Block(*this);
    for (int64_t i = 0; i < rows && !transposes; ++i) exchange(i);
    substitute(a, x, {.upper = false, .unit_diagonal = !transposes});
    substitute(a, x, {.upper = true, .unit_diagonal = transposes});
    for (int64_t i = rows - 1; i >= 0 && transposes; --i) exchange(i);
  }
};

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
    divide_row(a.row(k) + k + 1, root, n - k - 1);
    for (int64_t i = k + 1; i < n; ++i) subtract_row(a.row(i) + i, a(k, i), a.row(k) + i, n - i);
  }
  return true;
}

/// Room for one matrix of a batch.
class WorkingCopy {
 public:
  explicit WorkingCopy(const Layout& all)
      : room_(all.sizes[all.rank - 2] * padded(row_length(all))),
        block{room_.data(), all.sizes[all.rank - 2], row_length(all), padded(row_length(all))} {}

  void store(const Layout& all, int64_t index) const {
    with_real(all.dtype, [&]<class T>(T) {
      copy_rows(all.as<T>() + index * block.rows * block.columns, block.columns, block.first,
                block.row_stride, block.rows, block.columns);
    });
  }

 private:
  Scratch<double> room_;

 public:
  const Block block;
};

void load(const Block& to, const Layout& all, int64_t index) {
  with_real(all.dtype, [&]<class T>(T) {
    copy_rows(to.first, to.row_stride, all.as<T>() + index * to.rows * to.columns, to.columns,
              to.rows, to.columns);
  });
}

/// For matrices that have elements.
int64_t matrix_count(const Layout& all) {
  return all.numel / (all.sizes[all.rank - 2] * row_length(all));
}

void refuse(const char* op, const Launch& launch, int64_t index, const char* flaw) {
  if (fails_quietly(launch)) return;
  const Layout& all = launch.out();
  fail<NumericalError>(
      op, matrix_count(all) == 1 ? join("the matrix") : join("matrix ", index, " of the batch"),
      " is ", flaw);
}

/// One matrix of a batch that may have any strides.
template <class T>
struct StridedMatrix {
  StridedMatrix(const Layout& all, int64_t index)
      : first(all.as<T>()),
        row_stride(all.strides[all.rank - 2]),
        column_stride(all.strides[all.rank - 1]) {
    for (int axis = all.rank - 3; axis >= 0; index /= all.sizes[axis--])
      first += index % all.sizes[axis] * all.strides[axis];
  }
  double operator()(int64_t i, int64_t j) const {
    return first[i * row_stride + j * column_stride];
  }

  const T* first;
  int64_t row_stride, column_stride;
};

/// For a few rows, the determinant over the product of the rows' lengths bounds the condition
/// number: Guggenheimer, Edelman and Johnson, "A simple estimate of the condition number" (1995).
bool is_plainly_regular(const auto& a, const Factors& factors, double limit) {
  const int64_t n = factors.rows;
  if (n > 2 * plain_size) return false;
  double pivots = 1, lengths = 1;
  for (int64_t i = 0; i < n; ++i) {
    double squares = 0;
    for (int64_t j = 0; j < n; ++j) squares += a(i, j) * a(i, j);
    pivots *= factors(i, i) * factors(i, i);
    lengths *= squares;
  }
  const double margin = limit / static_cast<double>(4 * n);
  return std::isnormal(pivots) && std::isnormal(lengths) && pivots / lengths * margin * margin > 1;
}

/// The rows are scaled to a largest element of 1, and then the columns to a sum of 1. A matrix that
/// is not finite gives NaN, and is not refused.
bool is_singular(const auto& a, const Factors& factors, double limit) {
  if (factors.is_singular()) return true;
  if (is_plainly_regular(a, factors, limit)) return false;
  const int64_t n = factors.rows;
  const Scratch<double> room(3 * n);
  double *const rows = room.data(), *const columns = rows + n, *const sizes = columns + n;
  std::fill_n(columns, n, 0.0);
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < n; ++j) sizes[j] = std::abs(a(i, j));
    const double largest = simd().doubles.fold_row[static_cast<size_t>(Reducer::max)](sizes, n);
    if (!(largest < HUGE_VAL)) return false;
    rows[i] = 1 / std::max(largest, DBL_MIN);
    subtract_row(columns, -rows[i], sizes, n);
  }
  for (int64_t j = 0; j < n; ++j) columns[j] = 1 / std::max(columns[j], DBL_MIN);
  const auto inverse = [&](double* x, bool transposes) { factors.solve({x, n, 1, 1}, transposes); };
  return is_condition_above(limit, n, rows, columns, 1, std::ref(inverse));
}

/// The same for a = U' U, which is scaled to a diagonal of ones. Its determinant is then at most e
/// times its least eigenvalue.
bool is_singular(const Block& a, const Block& u, double limit) {
  const int64_t n = a.rows;
  double determinant = 1;
  for (int64_t i = 0; i < n; ++i) determinant *= u(i, i) * u(i, i) / a(i, i);
  if (!(determinant * limit < static_cast<double>(3 * n * n))) return false;
  const Scratch<double> room(2 * n);
  double *const scales = room.data(), *const sizes = scales + n;
  for (int64_t i = 0; i < n; ++i) scales[i] = 1 / std::sqrt(a(i, i));
  double norm = 0;
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < n; ++j) sizes[j] = std::abs(a(i, j));
    norm = std::max(norm, scales[i] * simd().doubles.inner_product(sizes, scales, n));
  }
  const auto inverse = [&](double* x, bool /*transposes*/) {
    substitute(u.transposed(), {x, n, 1, 1}, {.upper = false, .unit_diagonal = false});
    substitute(u, {x, n, 1, 1}, {.upper = true, .unit_diagonal = false});
  };
  return is_condition_above(limit, n, scales, scales, norm, std::ref(inverse));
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

void lu(const Launch& launch) {
  for (int64_t index = 0, count = matrix_count(launch.out()); index < count; ++index) {
    const Factors factors(launch.out(), index);
    if (factors.rows >= 2 && factors.rows <= 4) {
      with_real(launch.in(0).dtype, [&]<class T>(T) {
        const StridedMatrix<T> a(launch.in(0), index);
        if (factors.rows == 2) eliminate_tiny<2>(factors, a);
        if (factors.rows == 3) eliminate_tiny<3>(factors, a);
        if (factors.rows == 4) eliminate_tiny<4>(factors, a);
      });
    } else {
      load(factors, launch.in(0), index);
      eliminate(factors, 0, factors.rows);
    }
    factors.replace_zero_pivots();
  }
}

void solve(const Launch& launch) {
  const auto& attrs = launch.attrs<SolveAttrs>();
  const WorkingCopy x(launch.out());
  for (int64_t index = 0, count = matrix_count(launch.out()); index < count; ++index) {
    const Factors factors(launch.in(2), index);
    with_real(launch.in(0).dtype, [&]<class T>(T) {
      if (attrs.limit == 0 ||
          !is_singular(StridedMatrix<T>(launch.in(0), index), factors, attrs.limit))
        return;
      refuse(attrs.op, launch, index, attrs.flaw);
    });
    load(x.block, launch.in(1), index);
    factors.solve(x.block, attrs.transposes_a);
    x.store(launch.out(), index);
  }
}

void determinant(const Launch& launch) {
  const auto& attrs = launch.attrs<DeterminantAttrs>();
  for (int64_t index = 0; index < launch.out().numel; ++index) {
    const Factors factors(launch.in(1), index);
    // The product is kept as a fraction and a power of 2, so that it cannot overflow on its way.
    double fraction = factors.is_singular() && !attrs.of_neighbour ? 0 : 1;
    int power = 0;
    for (int64_t i = 0; i < factors.rows && fraction != 0; ++i) {
      int gained = 0;
      fraction *= std::frexp(factors.partner_of(i) == i ? factors(i, i) : -factors(i, i), &gained);
      power += gained;
      if (i % 512 < 511) continue;
      fraction = std::frexp(fraction, &gained);
      power += gained;
    }
    const double value = attrs.log ? std::log(std::abs(fraction)) + power * std::numbers::ln2
                                   : std::ldexp(fraction, power);
    with_real(launch.out().dtype, [&]<class T>(T) {
      launch.out().as<T>()[index] = static_cast<T>(value);
      launch.out(1).as<T>()[index] = static_cast<T>(fraction > 0   ? 1
                                                    : fraction < 0 ? -1
                                                                   : fraction);
    });
  }
}

void cholesky(const Launch& launch) {
  const WorkingCopy lower(launch.out()), upper(launch.out());
  const Block &l = lower.block, &u = upper.block;
  const bool checks = launch.attrs<CholeskyAttrs>().checks;
  const double epsilon = launch.out().dtype == f32 ? FLT_EPSILON : DBL_EPSILON;
  const int64_t n = l.rows;
  for (int64_t index = 0, count = matrix_count(launch.out()); index < count; ++index) {
    load(l, launch.in(0), index);
    simd().doubles.transpose(u.first, u.row_stride, l.first, l.row_stride, n, n);
    bool is_same = true;
    for (int64_t i = 0; i < n && is_same; ++i)
      is_same = std::memcmp(l.row(i), u.row(i), static_cast<size_t>(i) * sizeof(double)) == 0;
    const std::optional<double> gap =
        is_same ? std::nullopt : symmetrize(u.first, n, u.row_stride, checks ? epsilon : HUGE_VAL);
    if (gap && !fails_quietly(launch)) refuse_asymmetry("cholesky", *gap);
    const bool has_factor = factor(u);
    if (checks && !has_factor) refuse("cholesky", launch, index, "not positive definite");
    if (checks && has_factor && is_singular(l, u, 1 / epsilon)) {
      refuse("cholesky", launch, index,
             "singular to within rounding; add to its diagonal, or pass {.check = false}");
    }
    simd().doubles.transpose(l.first, l.row_stride, u.first, u.row_stride, n, n);
    for (int64_t i = 0; i < n; ++i) {
      std::fill(l.row(i) + i + 1, l.row(i) + n, 0.0);
      if (!has_factor) std::fill_n(l.row(i), n, NAN);
    }
    lower.store(launch.out(), index);
  }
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
  const WorkingCopy a(launch.in(0)), x(out);
  for (int64_t index = 0, count = matrix_count(out); index < count; ++index) {
    load(a.block, launch.in(0), index);
    load(x.block, launch.in(1), index);
    substitute(a.block, x.block, launch.attrs<TriangularAttrs>());
    x.store(out, index);
  }
}

}  // namespace reel::detail::host
