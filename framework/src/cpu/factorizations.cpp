// Linear systems and Cholesky factors: Eigen's, or plain loops where setting that up would cost
// more than they do.
#include <reel/detail/fail.h>

#include <Eigen/Cholesky>
#include <Eigen/LU>
#include <algorithm>
#include <cmath>

#include "cpu/kernels.h"

namespace reel::detail::host {
namespace {

/// Everything is computed in f64: it costs f32 little, and halves the code that Eigen generates.
using Matrix = Eigen::MatrixXd;

template <class T>
auto matrix_at(const Layout& x, int64_t index) {
  const int64_t rows = x.sizes[x.rank - 2], columns = x.sizes[x.rank - 1];
  using RowMajor = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  return Eigen::Map<RowMajor>(x.as<T>() + index * rows * columns, rows, columns);
}

/// On the stack.
struct SmallMatrix {
  static constexpr int64_t most = 8;

  template <class T>
  SmallMatrix(const T* from, int64_t row_count, int64_t column_count)
      : rows(row_count), columns(column_count) {
    each([&](double& element) { element = *from++; });
  }
  void each(const auto& visit) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < std::min(columns, most); ++j) visit(at[i][j]);
    }
  }
  /// Row i -= factor * row k
  void subtract(int64_t i, double factor, int64_t k) {
    for (int64_t j = 0; j < std::min(columns, most); ++j) at[i][j] -= factor * at[k][j];
  }

  int64_t rows, columns;
  double at[most][most];
};

void substitute(const SmallMatrix& a, SmallMatrix& x, const TriangularAttrs& attrs) {
  const int64_t n = a.rows;
  for (int64_t step = 0; step < n; ++step) {
    const int64_t i = attrs.upper ? n - 1 - step : step, first = attrs.upper ? i + 1 : 0;
    for (int64_t k = first; k < first + step; ++k) x.subtract(i, a.at[i][k], k);
    for (int64_t j = 0; j < x.columns && !attrs.unit_diagonal; ++j) x.at[i][j] /= a.at[i][i];
  }
}

void substitute(Matrix& a, Matrix& x, const TriangularAttrs& attrs) {
  if (attrs.unit_diagonal) a.diagonal().setOnes();
  if (attrs.upper) {
    a.triangularView<Eigen::Upper>().solveInPlace(x);
  } else {
    a.triangularView<Eigen::Lower>().solveInPlace(x);
  }
}

/// With partial pivoting. False at a pivot of 0.
bool eliminate(SmallMatrix& a, SmallMatrix& x) {
  for (int64_t k = 0; k < a.rows; ++k) {
    int64_t pivot = k;
    for (int64_t i = k + 1; i < a.rows; ++i) {
      if (std::abs(a.at[i][k]) > std::abs(a.at[pivot][k])) pivot = i;
    }
    if (a.at[pivot][k] == 0) return false;
    if (pivot != k) {
      std::swap_ranges(a.at[k], a.at[k] + a.columns, a.at[pivot]);
      std::swap_ranges(x.at[k], x.at[k] + x.columns, x.at[pivot]);
    }
    for (int64_t i = k + 1; i < a.rows; ++i) {
      const double factor = a.at[i][k] / a.at[k][k];
      a.subtract(i, factor, k);
      x.subtract(i, factor, k);
    }
  }
  substitute(a, x, {.upper = true, .unit_diagonal = false});
  return true;
}

bool eliminate(Matrix& a, Matrix& x) {
  const Eigen::PartialPivLU<Matrix> lu(a);
  x = lu.solve(x).eval();
  return !(lu.matrixLU().diagonal().array() == 0).any();
}

/// Makes x its lower Cholesky factor, from its lower triangle. False if there is none.
bool factor(SmallMatrix& x) {
  for (int64_t j = 0; j < x.rows; ++j) {
    for (int64_t i = j; i < x.rows; ++i) {
      double rest = x.at[i][j];
      for (int64_t k = 0; k < j; ++k) rest -= x.at[i][k] * x.at[j][k];
      if (i == j && !(rest > 0)) return false;
      x.at[j][i] = 0;
      x.at[i][j] = i == j ? std::sqrt(rest) : rest / x.at[j][j];
    }
  }
  return true;
}

bool factor(Matrix& x) {
  const Eigen::LLT<Matrix> llt(x);
  x = llt.matrixL();
  return llt.info() == Eigen::Success && !x.diagonal().hasNaN();
}

/// Calls `solve(a, x)` for each matrix of the batch, with x a copy of the last input. If that gives
/// false, the matrix has the `flaw`.
void for_each_system(const Launch& launch, const char* flaw, const auto& solve) {
  const Layout &out = launch.out(), &left = launch.in(0),
               &right = launch.in(launch.input_count - 1);
  const int64_t n = out.sizes[out.rank - 2], columns = out.sizes[out.rank - 1];
  with_real(out.dtype, [&]<class T>(T) {
    for (int64_t index = 0; index * n * columns < out.numel; ++index) {
      bool is_solved = false;
      if (std::max(n, columns) <= SmallMatrix::most) {
        SmallMatrix a(left.as<T>() + index * n * n, n, n),
            x(right.as<T>() + index * n * columns, n, columns);
        is_solved = solve(a, x);
        T* to = out.as<T>() + index * n * columns;
        x.each([&](double element) { *to++ = static_cast<T>(element); });
      } else {
        Matrix a = matrix_at<T>(left, index).template cast<double>(),
               x = matrix_at<T>(right, index).template cast<double>();
        is_solved = solve(a, x);
        matrix_at<T>(out, index) = x.cast<T>();
      }
      if (is_solved) continue;
      fail<NumericalError>(
          about(launch.prim).name,
          out.numel == n * columns ? join("the matrix") : join("matrix ", index, " of the batch"),
          " is ", flaw);
    }
  });
}

}  // namespace

void solve(const Launch& launch) {
  for_each_system(launch, "singular", [](auto& a, auto& x) { return eliminate(a, x); });
}

void cholesky(const Launch& launch) {
  for_each_system(launch, "not positive definite", [](auto& /*a*/, auto& x) { return factor(x); });
}

void solve_triangular(const Launch& launch) {
  for_each_system(launch, "", [&](auto& a, auto& x) {
    substitute(a, x, launch.attrs<TriangularAttrs>());
    return true;
  });
}

}  // namespace reel::detail::host
