#include "constrained/kkt_system.h"

#include <reel/detail/thread_state.h>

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
  balanced_ = plain_;
  const Eigen::Index size = balanced_.cols();
  for (Eigen::Index k = 0; k < size; ++k)
    diagonal_of(balanced_, k) += k < n_ ? diagonal[k] : -relaxation;
  balance();
  is_pivoted_ = false;
  SparseColumns shifted = balanced_;
  for (Eigen::Index k = 0; k < n_; ++k) diagonal_of(shifted, k) += 1e-6;
  // The constraints of a fine grid are nearly dependent, and bear no shift. Those that are
  // dependent need one.
  std::optional<Eigen::Index> negative;
  for (const double shift : {1e-14, 1e-7}) {
    for (Eigen::Index k = n_; k < size; ++k) diagonal_of(shifted, k) -= shift;
    if (is_wary_ && shift < 1e-7) continue;
    negative = factor_.compute(shifted, size - n_);
    if (negative >= size - n_) break;
  }
  return negative == size - n_;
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

// Generalized conjugate residuals, as plain refinement is slow where a shift is not small.
double KktSystem::refine(const std::function<VectorXd(const VectorXd&)>& inverse,
                         const VectorXd& right, VectorXd& solution) const {
  constexpr size_t most_refinements = 10;
  const auto matrix = balanced_.selfadjointView<Eigen::Lower>();
  solution = inverse(right);
  VectorXd residual = right - matrix * solution;
  const double size = right.norm();
  std::vector<std::pair<VectorXd, VectorXd>> ways;  // each with its product, and those orthonormal
  for (int slow = 0;
       slow < 3 && ways.size() < most_refinements && residual.norm() > 1e-12 * size;) {
    VectorXd way = inverse(residual), product = matrix * way;
    for (const auto& [earlier, its_product] : ways) {
      const double overlap = its_product.dot(product);
      way -= overlap * earlier;
      product -= overlap * its_product;
    }
    const double length = product.norm(), gain = product.dot(residual) / length;
    if (!(length > 1e-14 * way.norm())) break;  // the matrix is singular along it
    slow = std::abs(gain) < 0.1 * residual.norm() ? slow + 1 : 0;
    ways.emplace_back(way / length, product / length);
    solution += gain * ways.back().first;
    residual -= gain * ways.back().second;
  }
  return size > 0 ? residual.norm() / size : 0;
}

// With dependent constraints, rounding decides the sign of a pivot, and that may hide a negative
// one.
bool KktSystem::may_be_indefinite(const VectorXd& diagonal) {
  const Scoped wary(is_wary_, true);
  return factor_convex(diagonal, 0) > 0;
}

KktSystem::Solution KktSystem::solve(const VectorXd& upper, const VectorXd& lower) {
  constexpr double enough = 1e-10;
  VectorXd right(units_.size()), solution, pivoted;
  right.head(n_) = (free_ > 0).select(upper, 0);
  right.tail(lower.size()) = lower;
  right.array() *= units_.array();
  const auto with_pivots = [&] {
    if (!std::exchange(is_pivoted_, true)) {
      SparseColumns shifted = balanced_;
      for (Eigen::Index k = 0; k < shifted.cols(); ++k)
        diagonal_of(shifted, k) += k < n_ ? 1e-18 : -1e-24;
      general_.compute(shifted.selfadjointView<Eigen::Lower>());
    }
    return refine([&](const VectorXd& v) { return general_.solve(v, false); }, right, pivoted);
  };
  const auto without = [&] {
    return refine([&](const VectorXd& v) { return factor_.solve(v); }, right, solution);
  };
  // Where the system is singular, the shifted factors give the more moderate step.
  double error = needs_pivots_ ? HUGE_VAL : without();
  if (!(error <= enough)) {
    const double other = with_pivots();
    const bool is_better = other < 1e3 * enough && !(error < other);
    if (!is_better && needs_pivots_) error = without();
    if (is_better) error = other, solution = std::move(pivoted);
    needs_pivots_ = is_better;
  }
  solution.array() *= units_.array();
  return {solution.head(n_), solution.tail(lower.size()), error};
}

// Inverse iteration.
VectorXd KktSystem::flattest_way() {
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
