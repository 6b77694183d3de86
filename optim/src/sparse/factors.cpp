#include "sparse/factors.h"

#include <Eigen/SparseLU>
#include <algorithm>
#include <cfloat>

namespace reel::detail {
namespace {

bool have_one_pattern(const SparseColumns& a, const SparseColumns& b) {
  return a.cols() == b.cols() && a.nonZeros() == b.nonZeros() &&
         std::equal(a.outerIndexPtr(), a.outerIndexPtr() + a.cols(), b.outerIndexPtr()) &&
         std::equal(a.innerIndexPtr(), a.innerIndexPtr() + a.nonZeros(), b.innerIndexPtr());
}

bool is_symmetric(const SparseColumns& a) {
  const SparseColumns turned = a.transpose();
  return have_one_pattern(a, turned) &&
         ((a.coeffs() - turned.coeffs()).abs() <= 16 * DBL_EPSILON * a.coeffs().abs()).all();
}

}  // namespace

std::optional<Eigen::Index> SymmetricFactor::compute(const SparseColumns& lower) {
  if (!have_one_pattern(lower, ordered_)) {
    ordered_ = lower;
    factor_.analyzePattern(lower);
  }
  factor_.factorize(lower);
  if (factor_.info() != Eigen::Success || !factor_.vectorD().allFinite()) return {};
  return (factor_.vectorD().array() < 0).count();
}

struct SquareFactor::General {
  SparseColumns ordered;
  Eigen::SparseLU<SparseColumns> factor;
};

SquareFactor::SquareFactor() = default;
SquareFactor::~SquareFactor() = default;

SquareFactor::Kind SquareFactor::factor(const SparseColumns& a) {
  if (!a.coeffs().allFinite()) return Kind::singular;
  if (is_symmetric(a)) {
    const std::optional<Eigen::Index> negative = symmetric_.compute(a);
    if (negative == 0 || negative == a.cols()) return Kind::definite;
  }
  if (a.nonZeros() < a.cols()) return Kind::singular;
  if (!general_) general_ = std::make_unique<General>();
  if (!have_one_pattern(a, general_->ordered)) {
    general_->ordered = a;
    general_->factor.analyzePattern(a);
  }
  general_->factor.factorize(a);
  return general_->factor.info() == Eigen::Success ? Kind::general : Kind::singular;
}

VectorXd SquareFactor::solve(SparseColumns a, const VectorXd& b, bool is_transposed) {
  a.makeCompressed();
  if (!have_one_pattern(a, matrix_) || (a.coeffs() != matrix_.coeffs()).any()) {
    matrix_ = {};  // in case the factorization throws
    kind_ = factor(a);
    matrix_.swap(a);
  }
  if (kind_ == Kind::singular) return VectorXd::Constant(b.size(), NAN);
  if (kind_ == Kind::definite) return symmetric_.solve(b);
  if (is_transposed) return general_->factor.transpose().solve(b);
  return general_->factor.solve(b);
}

}  // namespace reel::detail
