#include "sparse/derivatives.h"

#include <reel/detail/fail.h>

namespace reel::detail {
namespace {

/// From a tensor with a row for each column.
SparseRows from_columns(const Tensor& columns) {
  const MatrixXd dense = on_host(columns).reshaped(columns.size(1), columns.size(0));
  return dense.sparseView();
}

}  // namespace

void require_room_for_dense(const char* op, int64_t rows, int64_t columns) {
  constexpr int64_t most_entries = int64_t{1} << 27;
  if (rows * columns <= most_entries) return;
  fail(op, "a matrix of derivatives of ", rows, " by ", columns, " is not sparse, and has over ",
       most_entries, " entries");
}

std::optional<SparseRows> SparseDerivatives::by_pattern(
    const std::function<std::optional<Colouring>()>& find, const Reader& read) {
  if (pattern_) {
    if (const std::optional<VectorXd> values = read(true)) return pattern_->matrix_of(*values);
    has_looked_ = false;
  }
  if (!std::exchange(has_looked_, true)) pattern_ = find();
  if (!pattern_) return {};
  return pattern_->matrix_of(*read(false));
}

std::optional<SparseRows> SparseDerivatives::sparse_jacobian(const Tensor& y, const Tensor& x) {
  return by_pattern([&] { return Colouring::of(y, x); },
                    [&](bool checks) { return pattern_->values_at(y, x, checks); });
}

SparseRows SparseDerivatives::jacobian(const char* op, const Tensor& y, const Tensor& x) {
  if (std::optional<SparseRows> sparse = sparse_jacobian(y, x)) return *sparse;
  require_room_for_dense(op, y.numel(), x.numel());
  return from_columns(jacobian_columns(y, x));
}

SparseRows SparseDerivatives::hessian(const char* op, const Tensors& ys, const Tensors& weights,
                                      const Tensor& x) {
  const int64_t n = x.numel();
  const auto times = [&](const Tensor& seeds) { return hessian_products(ys, weights, x, seeds); };
  const auto find = [&]() -> std::optional<Colouring> {
    if (n < least_sparse_elements) return {};
    return Colouring::of(weighted_gradient(ys, weights, x), x);
  };
  const auto row = [&](int k) {
    return times(reshape((arange(n, i64, x.device()) == k).to(x.dtype()), {1, n}));
  };
  const auto read = [&](bool checks) {
    return pattern_->values_from(times(pattern_->seeds), row, checks);
  };
  if (std::optional<SparseRows> sparse = by_pattern(find, read)) return *sparse;
  require_room_for_dense(op, n, n);
  return from_columns(times(eye(n, x.dtype(), x.device())));
}

}  // namespace reel::detail
