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

void SymmetricFactor::choose_order(const SparseColumns& lower, Eigen::Index late_count) {
  const Eigen::Index size = lower.cols(), first_late = size - late_count;
  Eigen::PermutationMatrix<Eigen::Dynamic> rows;  // in the order of their elimination
  Eigen::AMDOrdering<int>()(lower.selfadjointView<Eigen::Lower>(), rows);
  order_ = rows.inverse();
  // Nobody waits for a neighbour of very many, since that would join them all.
  const Eigen::Index most_neighbours = 32 + 8 * lower.nonZeros() / size;
  std::vector<int> turns(order_.indices().begin(), order_.indices().end());
  for (Eigen::Index k = 0; k < first_late; ++k) {
    if (lower.innerVector(k).nonZeros() > most_neighbours) continue;
    for (SparseColumns::InnerIterator entry(lower, k); entry; ++entry) {
      if (entry.row() >= first_late) turns[entry.row()] = std::max(turns[entry.row()], turns[k]);
    }
  }

  std::ranges::sort(std::span(rows.indices().data(), turns.size()), {}, [&](int row) {
    return std::tuple(turns[row], row >= first_late, order_.indices()[row]);
  });
  order_ = rows.inverse();
}

std::optional<Eigen::Index> SymmetricFactor::compute(const SparseColumns& lower,
                                                     Eigen::Index late_count) {
  const bool is_new = !have_one_pattern(lower, ordered_);
  if (is_new) choose_order(lower, late_count);
  SparseColumns upper(lower.rows(), lower.cols());
  upper.selfadjointView<Eigen::Upper>() = lower.selfadjointView<Eigen::Lower>().twistedBy(order_);
  if (is_new) {
    factor_.analyzePattern(upper);
    ordered_ = lower;
  }
  factor_.factorize(upper);
  if (factor_.info() != Eigen::Success || !factor_.vectorD().allFinite()) return {};
  return (factor_.vectorD().array() < 0).count();
}

struct GeneralFactor::Parts {
  SparseColumns ordered;
  Eigen::SparseLU<SparseColumns> factor;
};

GeneralFactor::GeneralFactor() = default;
GeneralFactor::~GeneralFactor() = default;

void GeneralFactor::compute(const SparseColumns& a) {
  is_regular_ = false;
  if (!a.coeffs().allFinite() || a.nonZeros() < a.cols()) return;
  if (!parts_) parts_ = std::make_unique<Parts>();
  if (!have_one_pattern(a, parts_->ordered)) {
    parts_->factor.analyzePattern(a);
    parts_->ordered = a;
  }
  parts_->factor.factorize(a);
  is_regular_ = parts_->factor.info() == Eigen::Success;
}

VectorXd GeneralFactor::solve(const VectorXd& b, bool is_transposed) const {
  if (!is_regular_) return VectorXd::Constant(b.size(), NAN);
  if (is_transposed) return parts_->factor.transpose().solve(b);
  return parts_->factor.solve(b);
}

VectorXd SquareFactor::solve(SparseColumns a, const VectorXd& b, bool is_transposed) {
  a.makeCompressed();
  if (!have_one_pattern(a, matrix_) || (a.coeffs() != matrix_.coeffs()).any()) {
    matrix_ = {};  // in case the factorization throws
    const std::optional<Eigen::Index> negative =
        is_symmetric(a) ? symmetric_.compute(a) : std::nullopt;
    is_definite_ = negative == 0 || negative == a.cols();
    if (!is_definite_) general_.compute(a);
    matrix_.swap(a);
  }
  return is_definite_ ? symmetric_.solve(b) : general_.solve(b, is_transposed);
}

}  // namespace reel::detail
