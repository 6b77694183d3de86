// Ops that pick, place and order elements. Indices are i32 or i64 and, unlike subscripts, never
// negative. On a GPU an index out of range is reported at the next host read.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/reductions.h>
#include <reel/tensor.h>

REEL_API_BEGIN

namespace reel {

/// out[i][j] = x[index[i][j]][j] for axis 0, and likewise for others. Has the shape of `index`.
[[nodiscard]] Tensor gather(const Tensor& x, Axis axis, const Tensor& index);
/// x with out[index[i][j]][j] += source[i][j] for axis 0, and likewise for others, in index order.
[[nodiscard]] Tensor scatter_add(const Tensor& x, Axis axis, const Tensor& index,
                                 const Tensor& source);
/// x with out[index[i][j]][j] = source[i][j] for axis 0, and likewise for others. `source` may be a
/// number. Of several writes to one element, the last counts.
[[nodiscard]] Tensor scatter(const Tensor& x, Axis axis, const Tensor& index,
                             const Operand& source);
/// x with each slice of `source` along `axis` added to the slice that the vector `index` names.
[[nodiscard]] Tensor index_add(const Tensor& x, Axis axis, const Tensor& index,
                               const Tensor& source);
/// The slices of x along `axis` that the vector `index` names.
[[nodiscard]] Tensor index_select(const Tensor& x, Axis axis, const Tensor& index);
/// A vector of the elements where the bool `mask` holds, after broadcasting both.
[[nodiscard]] Tensor masked_select(const Tensor& x, const Tensor& mask);
/// The indices of the elements that are not 0, as i64 of shape [count, ndim], in row-major order.
[[nodiscard]] Tensor nonzero(const Tensor& x);
/// i64 with a new last axis that is 1 at each index. -1 classes means the largest index plus one.
[[nodiscard]] Tensor one_hot(const Tensor& index, int64_t classes = -1);

/// The direction of `sort`.
struct SortOptions {
  bool descending = false;  ///< largest first
};
/// A stable sort along `axis`, in which NaN is the greatest.
[[nodiscard]] ValuesAndIndices sort(const Tensor& x, Axis axis = -1, SortOptions options = {});

/// The side of equal elements that `searchsorted` takes.
struct SearchSortedOptions {
  bool right = false;  ///< after them
};
/// The i64 place at which each of `values` would go into the ascending last axis of `sorted`, which
/// is a vector or has the other axes of `values`. NaN is the greatest.
[[nodiscard]] Tensor searchsorted(const Tensor& sorted, const Tensor& values,
                                  SearchSortedOptions options = {});

/// The end that `topk` takes.
struct TopkOptions {
  bool largest = true;  ///< false takes the smallest
};
/// The `k` largest elements along `axis`, in order.
[[nodiscard]] ValuesAndIndices topk(const Tensor& x, int64_t k, Axis axis = -1,
                                    TopkOptions options = {});

}  // namespace reel

REEL_API_END
