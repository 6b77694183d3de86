// Linear systems and Cholesky factors, on Eigen.
#include <reel/detail/fail.h>

#include <Eigen/Cholesky>
#include <Eigen/LU>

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

/// Calls `solve(a, x, which)` for each matrix of the batch, with x a copy of the last input.
void for_each_system(const Launch& launch, const auto& solve) {
  const Layout& out = launch.out();
  const int64_t count = out.numel / (out.sizes[out.rank - 2] * out.sizes[out.rank - 1]);
  Matrix a, x;
  for (int64_t index = 0; index < count; ++index) {
    with_real(out.dtype, [&]<class T>(T) {
      a = matrix_at<T>(launch.in(0), index).template cast<double>();
      x = matrix_at<T>(launch.in(launch.input_count - 1), index).template cast<double>();
    });
    solve(a, x, [&] {
      return count == 1 ? join("the matrix") : join("matrix ", index, " of the batch");
    });
    with_real(out.dtype, [&]<class T>(T) { matrix_at<T>(out, index) = x.cast<T>(); });
  }
}

}  // namespace

void solve(const Launch& launch) {
  for_each_system(launch, [](const Matrix& a, Matrix& x, const auto& which) {
    const Eigen::PartialPivLU<Matrix> lu(a);
    if ((lu.matrixLU().diagonal().array() == 0).any())
      fail<NumericalError>("solve", which(), " is singular");
    x = lu.solve(x).eval();
  });
}

void cholesky(const Launch& launch) {
  for_each_system(launch, [](const Matrix& a, Matrix& x, const auto& which) {
    const Eigen::LLT<Matrix> factor(a);
    x = factor.matrixL();
    if (factor.info() != Eigen::Success || x.diagonal().hasNaN()) {
      fail<NumericalError>("cholesky", which(), " is not positive definite");
    }
  });
}

void solve_triangular(const Launch& launch) {
  const auto& attrs = launch.attrs<TriangularAttrs>();
  for_each_system(launch, [&](Matrix& a, Matrix& x, const auto& /*which*/) {
    if (attrs.unit_diagonal) a.diagonal().setOnes();
    if (attrs.upper) {
      a.triangularView<Eigen::Upper>().solveInPlace(x);
    } else {
      a.triangularView<Eigen::Lower>().solveInPlace(x);
    }
  });
}

}  // namespace reel::detail::host
