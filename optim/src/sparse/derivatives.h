// The Jacobians or Hessians of one function at many points, as sparse matrices.
#pragma once

#include "sparse/colouring.h"

namespace reel::detail {

/// It remembers the pattern, and notices when that changes. Each y is on the tape of its root x.
class SparseDerivatives {
 public:
  /// Nothing if it is best taken as dense.
  std::optional<SparseRows> sparse_jacobian(const Tensor& y, const Tensor& x);
  SparseRows jacobian(const char* op, const Tensor& y, const Tensor& x);
  /// Of the sum of each y's inner product with its weights.
  SparseRows hessian(const char* op, const Tensors& ys, const Tensors& weights, const Tensor& x);

 private:
  using Reader = std::function<std::optional<VectorXd>(bool checks)>;
  std::optional<SparseRows> by_pattern(const std::function<std::optional<Colouring>()>& find,
                                       const Reader& read);

  bool has_looked_ = false;
  std::optional<Colouring> pattern_;
};

/// Throws if a matrix of those sizes, which has no sparse pattern, would take over a gigabyte.
void require_room_for_dense(const char* op, int64_t rows, int64_t columns);

}  // namespace reel::detail
