// Decompositions, and the exponential of a matrix. Eigen's work in f64. LAPACK takes large
// matrices, in their own dtype.
#include <reel/internal/scratch.h>

#include <Eigen/Eigenvalues>
#include <Eigen/QR>
#include <Eigen/SVD>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "core/thread_pool.h"
#include "cpu/conditioning.h"
#include "cpu/kernels.h"
#include "cpu/lapack.h"
#include "cpu/simd/table.h"

namespace reel::detail::host {
namespace {

using Eigen::Index;
using Eigen::MatrixXd;

/// a b, by reel's own kernels, which know the CPU's vectors. `c` is neither of them.
void multiply(MatrixXd& c, const MatrixXd& a, const MatrixXd& b) {
  c.resize(a.rows(), b.cols());
  simd().doubles.multiply({c.cols(), c.rows(), a.cols(), b.data(), b.rows(), 1, a.data(), a.rows(),
                           1, c.data(), c.rows()});
}

/// Turns the first `rows` of each column so that the largest of the first `deciding` is positive.
/// The vectors then move smoothly with the matrix, nearly everywhere.
template <class T>
void fix_signs(T* vectors, Index columns, Index deciding, Index rows) {
  const Scratch<T> largest(columns);
  std::fill_n(largest.data(), columns, T(0));
  for (Index i = 0; i < deciding; ++i) {
    for (Index j = 0; j < columns; ++j) {
      const T element = vectors[i * columns + j];
      largest[j] = std::abs(element) > std::abs(largest[j]) ? element : largest[j];
    }
  }
  for (Index i = 0; i < rows; ++i) {
    for (Index j = 0; j < columns; ++j) vectors[i * columns + j] *= largest[j] < 0 ? -1 : 1;
  }
}

/// Calls `method(a, result)` for each matrix of the batch. A thread keeps one `Method` for all of
/// its matrices, so small ones allocate nothing. One that is not finite gives NaN.
template <class Method>
void for_each_matrix(const Launch& launch, const auto&... options) {
  const Layout &in = launch.in(0), &out = launch.out();
  const Index m = in.sizes[in.rank - 2], n = row_length(in);
  const double nanoseconds = 500 + 5 * static_cast<double>(m * n * std::min(m, n));
  parallel_for(in.numel / (m * n), nanoseconds, [&](int64_t begin, int64_t end) {
    Method method;
    const Index rows = out.sizes[out.rank - 2], columns = row_length(out);
    MatrixXd a, result;
    const auto by_eigen = [&]<class T>(const T* from, T* to) {
      a.resize(m, n);
      result.resize(rows, columns);
      for (Index i = 0; i < m; ++i) {
        for (Index j = 0; j < n; ++j) a(i, j) = from[i * n + j];
      }
      a.allFinite() ? method(a, result, options...) : void(result.setConstant(NAN));
      for (Index i = 0; i < rows; ++i) {
        for (Index j = 0; j < columns; ++j) *to++ = static_cast<T>(result(i, j));
      }
    };
    for (int64_t index = begin; index < end; ++index) {
      with_real(in.dtype, [&]<class T>(T) {
        const T* const from = in.as<T>() + index * m * n;
        T* const to = out.as<T>() + index * rows * columns;
        if (!decompose_by_lapack(launch.prim, from, m, n, to)) by_eigen(from, to);
        if (launch.prim == Prim::eigh || launch.prim == Prim::svd)
          fix_signs(to, columns, m, rows - 1);
      });
    }
  });
}

struct Eigh {
  void operator()(MatrixXd& a, MatrixXd& result, double epsilon) {
    if (const auto gap = symmetrize(a.data(), a.rows(), a.rows(), epsilon))
      refuse_asymmetry("eigh", *gap);
    solver.compute(a);
    result.topRows(a.rows()) = solver.eigenvectors();
    result.row(a.rows()) = solver.eigenvalues();
  }

  Eigen::SelfAdjointEigenSolver<MatrixXd> solver;
};

/// Divide and conquer, which hands small matrices to Jacobi's method.
class SingularValues {
 public:
  void compute(const MatrixXd& a) {
    constexpr unsigned thin = Eigen::ComputeThinU | Eigen::ComputeThinV;
    if (a.cols() >= 16 && a.rows() >= 16) {
      take(large_.compute(a, thin));
      if (explains(a)) return;
    }
    take(small_.compute(a, thin));
  }

  MatrixXd u, v;
  Eigen::VectorXd s;

 private:
  void take(const auto& svd) {
    u = svd.matrixU();
    v = svd.matrixV();
    s = svd.singularValues();
  }

  /// Eigen 3.4's deflation can go wrong where many values are equal.
  [[nodiscard]] bool explains(const MatrixXd& a) const {
    MatrixXd image;
    multiply(image, a, v);
    return ((image - u * s.asDiagonal()).array().abs() <= 1e-12 * s[0]).all();
  }

  Eigen::BDCSVD<MatrixXd> large_;
  Eigen::JacobiSVD<MatrixXd> small_;
};

struct Svd {
  void operator()(const MatrixXd& a, MatrixXd& result) {
    svd.compute(a);
    result.topRows(a.rows()) = svd.u;
    result.middleRows(a.rows(), a.cols()) = svd.v;
    result.row(a.rows() + a.cols()) = svd.s;
  }

  SingularValues svd;
};

/// The rank is that of the matrix with columns of length 1, so it does not depend on their units.
struct Pinv {
  void operator()(const MatrixXd& given, MatrixXd& result, const PinvAttrs& attrs) {
    if (attrs.is_transposed) scaled = given.transpose();
    if (!attrs.is_transposed) scaled = given;
    lengths.resize(scaled.cols());
    for (Index j = 0; j < scaled.cols(); ++j) {
      double length = scaled.col(j).norm();
      if (!(length > 1e-140 && length < 1e140)) length = scaled.col(j).stableNorm();
      lengths[j] = std::max(length, DBL_MIN);
      scaled.col(j) *= 1 / lengths[j];
    }
    invert(scaled, attrs.is_transposed ? wide_result : result, attrs.cutoff);
    if (attrs.is_transposed) result = wide_result.transpose();
  }

  void invert(const MatrixXd& a, MatrixXd& result, double cutoff) {
    if (a.rows() >= 4 * a.cols() && by_normal_equations(a, result, cutoff)) return;
    svd.compute(a);
    const Index rank = (svd.s.array() > cutoff * svd.s[0]).count();
    if (rank == 0) return void(result.setZero(a.cols(), a.rows()));
    square = svd.v.leftCols(rank);
    if (rank < a.cols()) invert_for_least_norm(square);
    if (rank == a.cols()) square.array().colwise() /= lengths.array();
    square.array().rowwise() /= svd.s.head(rank).array().transpose();
    turned = svd.u.leftCols(rank).transpose();
    multiply(result, square, turned);
  }

  /// Replaces v by the transposed pseudo-inverse of diag(lengths) v, which is Q R^-T. The solution
  /// then has the least norm in the user's units. Householder's method needs the largest rows
  /// first.
  void invert_for_least_norm(MatrixXd& v) {
    std::vector<Index> order(static_cast<size_t>(v.rows()));
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](Index j) { return lengths[j]; });
    const double unit = lengths[order[0]];
    rough.resize(v.rows(), v.cols());
    for (Index i = 0; i < v.rows(); ++i) rough.row(i) = lengths[order[i]] / unit * v.row(order[i]);
    qr.compute(rough);
    rough.setIdentity();
    for (Index j = 0; j < v.cols(); ++j) {
      for (Index i = j; i < v.cols(); ++i) {
        const auto column = qr.matrixQR().col(i);
        rough(i, j) = (rough(i, j) - column.segment(j, i - j).dot(rough.col(j).segment(j, i - j))) /
                      column[i];
      }
    }
    qr.householderQ().applyThisOnTheLeft(rough, workspace);
    for (Index i = 0; i < v.rows(); ++i) v.row(order[i]) = rough.row(i) / unit;
  }

  /// For columns that are far from dependent. P = (a' a)^-1 a' has the square of their condition in
  /// its error, which one step of Newton and Schulz, (2 - P a) P, takes out again.
  bool by_normal_equations(const MatrixXd& a, MatrixXd& result, double cutoff) {
    turned = a.transpose();
    multiply(square, turned, a);
    if (!square.allFinite()) return false;
    const Eigen::VectorXd& squares = gram.compute(square).eigenvalues();
    if (!(squares[0] > std::max(1e-6, 4 * cutoff * cutoff) * squares[a.cols() - 1] + 1e-200))
      return false;
    multiply(square, gram.eigenvectors() * squares.cwiseInverse().asDiagonal(),
             gram.eigenvectors().transpose());
    multiply(rough, square, turned);
    multiply(square, rough, a);
    square.diagonal().array() -= 2;
    square.array().colwise() /= -lengths.array();
    multiply(result, square, rough);
    return true;
  }

  SingularValues svd;
  Eigen::SelfAdjointEigenSolver<MatrixXd> gram;
  Eigen::HouseholderQR<MatrixXd> qr;
  Eigen::VectorXd lengths, workspace;
  MatrixXd scaled, wide_result, turned, square, rough;
};

struct Qr {
  void operator()(MatrixXd& a, MatrixXd& result) {
    // The reflections square the elements, so those are brought near 1, exactly.
    const double largest = a.cwiseAbs().maxCoeff(),
                 unit = std::isnormal(largest) ? std::ldexp(1, std::ilogb(largest)) : 1;
    a /= unit;
    q.setIdentity(a.rows(), result.cols());
    if (a.rows() <= 16) {
      reflect_in_place(a);
    } else {
      a = qr.compute(a).matrixQR();
      qr.householderQ().applyThisOnTheLeft(q, workspace);
    }
    result.topRows(a.rows()) = q;
    for (Index i = 0; i < result.cols(); ++i) {
      for (Index j = 0; j < a.cols(); ++j) result(a.rows() + j, i) = j < i ? 0 : a(i, j) * unit;
    }
  }

  /// Does what Eigen does, with none of the set-up that is most of its time on a few rows.
  void reflect_in_place(MatrixXd& a) {
    const Index m = a.rows();
    workspace.resize(q.cols());
    const auto reflect = [&](Index k, double* column) {
      const double* const v = &a(0, k);
      double along = column[k];
      for (Index i = k + 1; i < m; ++i) along += v[i] * column[i];
      along *= workspace[k];
      column[k] -= along;
      for (Index i = k + 1; i < m; ++i) column[i] -= along * v[i];
    };
    for (Index k = 0; k < q.cols(); ++k) {
      double* const v = &a(0, k);
      const double below = std::inner_product(v + k + 1, v + m, v + k + 1, 0.0), first = v[k];
      workspace[k] = 0;
      if (below <= DBL_MIN) continue;
      v[k] = std::sqrt(first * first + below) * (first >= 0 ? -1 : 1);
      workspace[k] = (v[k] - first) / v[k];
      for (Index i = k + 1; i < m; ++i) v[i] /= first - v[k];
      for (Index j = k + 1; j < a.cols(); ++j) reflect(k, &a(0, j));
    }
    for (Index k = q.cols() - 1; k >= 0; --k) {
      for (Index j = k; j < q.cols(); ++j) reflect(k, &q(0, j));
    }
  }

  Eigen::HouseholderQR<MatrixXd> qr;
  MatrixXd q;
  Eigen::VectorXd workspace;
};

/// Halves a until its norm is under 1, sums Taylor's series to degree 19 as a polynomial in a^4
/// (Paterson and Stockmeyer, 1973), and squares that. The identity is kept apart while it would
/// round away the small part.
struct MatrixExp {
  void operator()(MatrixXd& a, MatrixXd& result) {
    const double norm = a.cwiseAbs().colwise().sum().maxCoeff();
    const int halvings = norm < 1 ? 0 : std::min(std::ilogb(norm), 1022) + 1;
    a *= std::ldexp(1, -halvings);
    multiply(second, a, a);
    multiply(third, second, a);
    multiply(fourth, second, second);
    double weights[20] = {1};
    for (int k = 1; k < 20; ++k) weights[k] = weights[k - 1] / k;
    result.setZero();
    for (int k = 16; k >= 0; k -= 4) {
      if (k < 16) multiply(product, fourth, result), result.swap(product);
      result += weights[k + 1] * a + weights[k + 2] * second + weights[k + 3] * third;
      if (k > 0) result.diagonal().array() += weights[k];
    }
    int left = halvings;
    for (; left > 0 && result.diagonal().minCoeff() > -0.5; --left) {
      multiply(product, result, result);
      result = 2 * result + product;
    }
    result.diagonal().array() += 1;
    for (; left > 0; --left) multiply(product, result, result), result.swap(product);
  }

  MatrixXd second, third, fourth, product;
};

}  // namespace

void eigh(const Launch& launch) {
  for_each_matrix<Eigh>(launch, launch.in(0).dtype == f32 ? FLT_EPSILON : DBL_EPSILON);
}
void svd(const Launch& launch) { for_each_matrix<Svd>(launch); }
void qr(const Launch& launch) { for_each_matrix<Qr>(launch); }
void pinv(const Launch& launch) { for_each_matrix<Pinv>(launch, launch.attrs<PinvAttrs>()); }
void matrix_exp(const Launch& launch) { for_each_matrix<MatrixExp>(launch); }

}  // namespace reel::detail::host
