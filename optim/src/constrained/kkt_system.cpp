#include "constrained/kkt_system.h"

namespace reel::detail {
namespace {

double& diagonal_of(SparseColumns& lower, Eigen::Index k) {
  return lower.valuePtr()[lower.outerIndexPtr()[k]];
}

}  // namespace

void KktSystem::assemble(const SparseRows& hessian, const SparseRows& jacobian,
                         const Eigen::ArrayXd& free) {
  n_ = jacobian.cols();
  free_ = free;
  curvature_size_ = hessian.nonZeros() > 0 ? hessian.coeffs().abs().maxCoeff() : 0;
  const Eigen::Index size = n_ + jacobian.rows();
  const SparseColumns columns = jacobian;
  plain_.resize(size, size);
  plain_.reserve(hessian.nonZeros() / 2 + jacobian.nonZeros() + size);
  for (Eigen::Index k = 0; k < size; ++k) {
    plain_.startVec(k);
    plain_.insertBack(k, k) = k < n_ ? 1 - free[k] : 0;
    if (k >= n_ || free[k] == 0) continue;
    if (k < hessian.rows()) {
      for (SparseRows::InnerIterator entry(hessian, k); entry; ++entry) {
        if (entry.col() == k) diagonal_of(plain_, k) = entry.value();
        if (entry.col() > k && free[entry.col()] > 0)
          plain_.insertBack(entry.col(), k) = entry.value();
      }
    }
    for (SparseColumns::InnerIterator entry(columns, k); entry; ++entry)
      plain_.insertBack(n_ + entry.row(), k) = entry.value();
  }
  plain_.finalize();
}

// Ruiz's iteration, which brings the largest entry of each row near 1.
void KktSystem::balance() {
  units_.setOnes(balanced_.cols());
  const auto scale_by = [&](const Eigen::ArrayXd& factors) {
    for (Eigen::Index k = 0; k < balanced_.cols(); ++k) {
      for (SparseColumns::InnerIterator entry(balanced_, k); entry; ++entry)
        entry.valueRef() *= factors[k] * factors[entry.row()];
    }
    units_.array() *= factors;
  };
  // A W that is small throughout would be lost beside J, which no row shows.
  if (curvature_size_ > 0 && curvature_size_ < 1e-3) {
    Eigen::ArrayXd factors = Eigen::ArrayXd::Constant(units_.size(), std::sqrt(curvature_size_));
    factors.head(n_) = factors.head(n_).inverse();
    scale_by(factors);
  }
  for (int pass = 0; pass < 3; ++pass) {
    Eigen::ArrayXd sizes = Eigen::ArrayXd::Zero(units_.size());
    for (Eigen::Index k = 0; k < balanced_.cols(); ++k) {
      for (SparseColumns::InnerIterator entry(balanced_, k); entry; ++entry) {
        sizes[k] = std::max(sizes[k], std::abs(entry.value()));
        sizes[entry.row()] = std::max(sizes[entry.row()], std::abs(entry.value()));
      }
    }
    scale_by((sizes > 0).select(sizes.rsqrt(), 1));
  }
}

bool KktSystem::factor(const VectorXd& diagonal, double relaxation) {
  constexpr double shift = 1e-9;
  balanced_ = plain_;
  const Eigen::Index size = balanced_.cols();
  for (Eigen::Index k = 0; k < size; ++k)
    diagonal_of(balanced_, k) += k < n_ ? diagonal[k] : -relaxation;
  balance();
  SparseColumns shifted = balanced_;
  for (Eigen::Index k = 0; k < size; ++k) diagonal_of(shifted, k) += k < n_ ? shift : -shift;
  return factor_.compute(shifted) == size - n_;
}

// As in Wächter and Biegler's algorithm IC.
std::optional<double> KktSystem::factor_convex(const VectorXd& diagonal, double relaxation) {
  if (factor(diagonal, relaxation)) return 0;
  const double growth = last_addition_ == 0 ? 100 : 8;
  double addition = last_addition_ == 0 ? 1e-4 : std::max(last_addition_ / 3, 1e-20);
  while (!factor(diagonal.array() + addition, relaxation)) {
    addition *= growth;
    if (addition > 1e40) return {};
  }
  return last_addition_ = addition;
}

KktSystem::Solution KktSystem::solve(const VectorXd& upper, const VectorXd& lower) const {
  constexpr int most_refinements = 20;
  VectorXd right(units_.size());
  right.head(n_) = (free_ > 0).select(upper, 0);
  right.tail(lower.size()) = lower;
  right.array() *= units_.array();
  const auto residual_of = [&](const VectorXd& v) -> VectorXd {
    return right - balanced_.selfadjointView<Eigen::Lower>() * v;
  };
  VectorXd solution = factor_.solve(right), residual = residual_of(solution);
  const double size = right.norm();
  for (int k = 0; k < most_refinements && residual.norm() > 1e-13 * size; ++k) {
    VectorXd better = solution + factor_.solve(residual), rest = residual_of(better);
    if (!(rest.norm() < 0.9 * residual.norm())) break;
    solution.swap(better);
    residual.swap(rest);
  }
  solution.array() *= units_.array();
  return {solution.head(n_), solution.tail(lower.size()), size > 0 ? residual.norm() / size : 0};
}

// Inverse iteration.
VectorXd KktSystem::flattest_way() const {
  VectorXd way = random_signs(n_, 0);
  for (int k = 0; k < 30; ++k) {
    way = solve(way, VectorXd::Zero(units_.size() - n_)).step;
    const double size = way.lpNorm<Eigen::Infinity>();
    if (!(size > 0) || std::isinf(size)) return VectorXd::Zero(n_);
    way /= size;
  }
  return way;
}

double KktSystem::curvature_along(const VectorXd& v) const {
  VectorXd padded = VectorXd::Zero(plain_.cols());
  padded.head(n_) = v;
  return padded.dot(plain_.selfadjointView<Eigen::Lower>() * padded);
}

}  // namespace reel::detail
