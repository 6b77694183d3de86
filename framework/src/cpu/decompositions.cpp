// Eigen's decompositions, and the exponential of a matrix. All work is in f64.
#include <Eigen/Eigenvalues>
#include <Eigen/QR>
#include <Eigen/SVD>
#include <cmath>

#include "core/thread_pool.h"
#include "cpu/kernels.h"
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

/// Calls `method(a, result)` for each matrix of the batch. A thread keeps one `Method` for all of
/// its matrices, so small ones allocate nothing. One that is not finite gives NaN.
template <class Method>
void for_each_matrix(const Launch& launch, const auto&... options) {
  const Layout &in = launch.in(0), &out = launch.out();
  const Index m = in.sizes[in.rank - 2], n = row_length(in);
  const double nanoseconds = 500 + 5 * static_cast<double>(m * n * std::min(m, n));
  parallel_for(in.numel / (m * n), nanoseconds, [&](int64_t begin, int64_t end) {
    Method method;
    MatrixXd a(m, n), result(out.sizes[out.rank - 2], row_length(out));
    for (int64_t index = begin; index < end; ++index) {
      with_real(in.dtype, [&]<class T>(T) {
        const T* from = in.as<T>() + index * a.size();
        for (Index i = 0; i < m; ++i) {
          for (Index j = 0; j < n; ++j)
            a(i, j) = launch.prim == Prim::eigh && j > i ? 0 : from[i * n + j];
        }
      });
      a.allFinite() ? method(a, result, options...) : void(result.setConstant(NAN));
      with_real(out.dtype, [&]<class T>(T) {
        T* to = out.as<T>() + index * result.size();
        for (Index i = 0; i < result.rows(); ++i) {
          for (Index j = 0; j < result.cols(); ++j) *to++ = static_cast<T>(result(i, j));
        }
      });
    }
  });
}

/// Turns the first `rows` of each column so that the largest of the first `deciding` is positive.
/// The vectors then move smoothly with the matrix, nearly everywhere.
void fix_signs(MatrixXd& vectors, Index deciding, Index rows) {
  for (Index j = 0; j < vectors.cols(); ++j) {
    double* const column = &vectors(0, j);
    const auto is_smaller = [](double a, double b) { return std::abs(a) < std::abs(b); };
    if (*std::max_element(column, column + deciding, is_smaller) < 0)
      std::transform(column, column + rows, column, std::negate());
  }
}

struct Eigh {
  void operator()(const MatrixXd& a, MatrixXd& result) {
    solver.compute(a);
    result.topRows(a.rows()) = solver.eigenvectors();
    result.row(a.rows()) = solver.eigenvalues();
    fix_signs(result, a.rows(), a.rows());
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
    fix_signs(result, a.rows(), a.rows() + a.cols());
  }

  SingularValues svd;
};

struct Pinv {
  void operator()(const MatrixXd& a, MatrixXd& result, double cutoff) {
    if (a.rows() >= 4 * a.cols() && by_normal_equations(a, result, cutoff)) return;
    svd.compute(a);
    for (Index j = 0; j < svd.s.size(); ++j)
      svd.v.col(j) *= svd.s[j] > cutoff * svd.s[0] ? 1 / svd.s[j] : 0;
    turned = svd.u.transpose();
    multiply(result, svd.v, turned);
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
    multiply(result, -square, rough);
    return true;
  }

  SingularValues svd;
  Eigen::SelfAdjointEigenSolver<MatrixXd> gram;
  MatrixXd turned, square, rough;
};

struct Qr {
  void operator()(MatrixXd& a, MatrixXd& result) {
    // The reflections square the elements, so those are brought near 1, exactly.
    const double largest = a.cwiseAbs().maxCoeff(),
                 unit = std::isnormal(largest) ? std::ldexp(1, std::ilogb(largest)) : 1;
    qr.compute(a /= unit);
    q.setIdentity(a.rows(), result.cols());
    qr.householderQ().applyThisOnTheLeft(q, workspace);
    result.topRows(a.rows()) = q;
    for (Index i = 0; i < result.cols(); ++i) {
      for (Index j = 0; j < a.cols(); ++j)
        result(a.rows() + j, i) = j < i ? 0 : qr.matrixQR()(i, j) * unit;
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

void eigh(const Launch& launch) { for_each_matrix<Eigh>(launch); }
void svd(const Launch& launch) { for_each_matrix<Svd>(launch); }
void qr(const Launch& launch) { for_each_matrix<Qr>(launch); }
void pinv(const Launch& launch) { for_each_matrix<Pinv>(launch, launch.attrs<PinvAttrs>().cutoff); }
void matrix_exp(const Launch& launch) { for_each_matrix<MatrixExp>(launch); }

}  // namespace reel::detail::host
