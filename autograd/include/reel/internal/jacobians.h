// The Jacobian of a taped y in a root x of its tape, for solvers. Both count as flat vectors. All
// results are off the tape, which stays whole.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <optional>
#include <vector>

REEL_INTERNAL_BEGIN

namespace reel::detail {

class Subtape;

/// A row for each element of y, by whichever mode takes fewer passes. `pass` leads from y to x.
/// This one is on the tape if `is_taped`.
Tensor jacobian_over(const Subtape& pass, const Tensor& y, const Tensor& x, bool is_taped);
/// The transpose: a row for each element of x.
Tensor jacobian_columns(const Tensor& y, const Tensor& x);
/// A row J v for each row v of `seeds`. It needs the tape that `sparsity_of` does.
Tensor jacobian_products(const Tensor& y, const Tensor& x, const Tensor& seeds);
/// Either of those two, by passes that suit a program: the columns if `seeds` is undefined.
/// `is_split` says that x is used in parts alone, as the parameters of a formula are.
Tensor traced_products(const Tensor& y, const Tensor& x, const Tensor& seeds, bool is_split);
/// The gradient of the sum of each y's inner product with its weights. This one is on the tape.
Tensor weighted_gradient(const Tensors& ys, Tensors weights, const Tensor& x);
/// A row H v for each row v of `seeds`, where H is the Hessian of that sum.
Tensor hessian_products(const Tensors& ys, Tensors weights, const Tensor& x, const Tensor& seeds);
/// The gradient of a y of one element. This one releases the tape.
Tensor last_gradient(const char* caller, const Tensor& y, const Tensor& x);
/// The gradient of one element of y.
Tensor jacobian_row(const Tensor& y, const Tensor& x, int64_t row);

/// The elements of x that each element of y may depend on, whatever the values on this tape.
struct Sparsity {
  std::vector<int> starts;   // of each row among the columns, and the end of the last
  std::vector<int> columns;  // ascending within a row
};
/// Nothing if it has more entries than that, or if a custom op is on the way.
std::optional<Sparsity> sparsity_of(const Tensor& y, const Tensor& x, int64_t most_entries);

}  // namespace reel::detail

REEL_INTERNAL_END
