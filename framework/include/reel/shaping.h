// Ops that rearrange, join and cut tensors. Those called views share the elements and copy nothing.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <initializer_list>
#include <optional>
#include <vector>

REEL_API_BEGIN

namespace reel {

/// The same value with its elements in row-major order, as `data()` needs.
[[nodiscard]] Tensor contiguous(const Tensor& x);
/// The same elements in another shape, of which one size may be -1. A view where strides allow.
[[nodiscard]] Tensor reshape(const Tensor& x, const Shape& shape);
/// Merges the axes from `start` to `end`, both included. Rank 0 gives shape [1].
[[nodiscard]] Tensor flatten(const Tensor& x, Axis start = 0, Axis end = -1);
/// A view without those of `axes` that have size 1.
[[nodiscard]] Tensor squeeze(const Tensor& x, const Axes& axes = all_axes);
/// A view with a new axis of size 1 at `axis`.
[[nodiscard]] Tensor unsqueeze(const Tensor& x, Axis axis);
/// A view with two axes swapped, by default the last two.
[[nodiscard]] Tensor transpose(const Tensor& x, Axis a = -2, Axis b = -1);
/// A view whose axis `k` is axis `order[k]` of x.
[[nodiscard]] Tensor permute(const Tensor& x, const std::vector<int>& order);
/// A view reversed along `axes`.
[[nodiscard]] Tensor flip(const Tensor& x, const Axes& axes);
/// A view that repeats axes of size 1 and adds leading ones. A size of -1 keeps the axis.
[[nodiscard]] Tensor expand(const Tensor& x, const Shape& shape);
/// A view of `length` indices along `axis` from `start`, which may count from the end.
[[nodiscard]] Tensor narrow(const Tensor& x, Axis axis, int64_t start, int64_t length);
/// A view of one index along `axis`, which is dropped.
[[nodiscard]] Tensor select(const Tensor& x, Axis axis, int64_t index);
/// A view of the diagonal of two axes, as a new last axis. A positive offset lies above the main.
[[nodiscard]] Tensor diagonal(const Tensor& x, int64_t offset = 0, Axis a = 0, Axis b = 1);

/// Views of `size` indices each along `axis`; the last may be shorter.
[[nodiscard]] Tensors split(const Tensor& x, int64_t size, Axis axis = 0);
/// Views of the given sizes, which must add up to the size of `axis`.
[[nodiscard]] Tensors split(const Tensor& x, const std::vector<int64_t>& sizes, Axis axis = 0);
/// The same, for sizes in braces.
[[nodiscard]] Tensors split(const Tensor& x, std::initializer_list<int64_t> sizes, Axis axis = 0);
/// At most `count` views along `axis`, each of size / count indices rounded up, but for the last.
[[nodiscard]] Tensors chunk(const Tensor& x, int64_t count, Axis axis = 0);
/// Joins tensors along an axis that they have. Their dtypes promote.
[[nodiscard]] Tensor cat(const Tensors& tensors, Axis axis = 0);
/// Joins tensors of one shape along a new axis.
[[nodiscard]] Tensor stack(const Tensors& tensors, Axis axis = 0);
/// The same with numbers among them, as in `stack({x * y, 1})`. A number takes the tensors' shape.
[[nodiscard]] Tensor stack(std::initializer_list<Operand> elements, Axis axis = 0);
/// Moves the elements `shift` places up along `axis`; those that fall off come in at the other end.
/// With no axis it moves them in row-major order.
[[nodiscard]] Tensor roll(const Tensor& x, int64_t shift, std::optional<Axis> axis = {});
/// The same with a shift for each of `axes`.
[[nodiscard]] Tensor roll(const Tensor& x, const std::vector<int64_t>& shifts,
                          const std::vector<int>& axes);
/// Tiles x `repeats[k]` times along each axis; more repeats than axes add leading ones.
[[nodiscard]] Tensor repeat(const Tensor& x, const Shape& repeats);
/// Adds `value` around x. `widths` has (before, after) pairs from the last axis; negative crops.
[[nodiscard]] Tensor pad(const Tensor& x, const std::vector<int64_t>& widths, double value = 0);

/// The last two axes with zeros above the diagonal at `offset`.
[[nodiscard]] Tensor tril(const Tensor& x, int64_t offset = 0);
/// The last two axes with zeros below the diagonal at `offset`.
[[nodiscard]] Tensor triu(const Tensor& x, int64_t offset = 0);
/// A matrix with the vector x on a diagonal, or that diagonal of the matrix x.
[[nodiscard]] Tensor diag(const Tensor& x, int64_t offset = 0);

}  // namespace reel

REEL_API_END
