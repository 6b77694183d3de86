// Ops that combine elements along axes. Results are the same bits for any thread count.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <optional>

REEL_API_BEGIN

namespace reel {

/// The shape of a reduction's result.
struct ReduceOptions {
  bool keepdim = false;  ///< keep each reduced axis, with size 1
};

/// The sum, accumulated in f64 for floats. Integers and bools give i64.
[[nodiscard]] Tensor sum(const Tensor& x, const Axes& axes = all_axes, ReduceOptions options = {});
/// The mean; NaN over no elements. Integers and bools give f32.
[[nodiscard]] Tensor mean(const Tensor& x, const Axes& axes = all_axes, ReduceOptions options = {});
/// The product. Integers and bools give i64.
[[nodiscard]] Tensor prod(const Tensor& x, const Axes& axes = all_axes, ReduceOptions options = {});
/// The largest element. NaN wins, ties share the gradient evenly, and an empty axis throws.
[[nodiscard]] Tensor amax(const Tensor& x, const Axes& axes = all_axes, ReduceOptions options = {});
/// The smallest element, by the rules of `amax`.
[[nodiscard]] Tensor amin(const Tensor& x, const Axes& axes = all_axes, ReduceOptions options = {});
/// Whether some element is not 0.
[[nodiscard]] Tensor any(const Tensor& x, const Axes& axes = all_axes, ReduceOptions options = {});
/// Whether no element is 0.
[[nodiscard]] Tensor all(const Tensor& x, const Axes& axes = all_axes, ReduceOptions options = {});
/// log(sum(exp(x))), without overflow. Terms of +inf share the whole gradient.
[[nodiscard]] Tensor logsumexp(const Tensor& x, const Axes& axes = all_axes,
                               ReduceOptions options = {});
/// sum(|x|^ord)^(1/ord), without overflow on the way. `ord` may be 0 or an infinity.
[[nodiscard]] Tensor vector_norm(const Tensor& x, double ord = 2, const Axes& axes = all_axes,
                                 ReduceOptions options = {});

namespace detail {
/// A double that any number initializes, where braces would call that narrowing.
struct AnyNumber {
  AnyNumber(Number auto number) : value(static_cast<double>(number)) {}
  operator double() const { return value; }
  double value;
};
}  // namespace detail

/// How `var` and `stddev` count.
struct SpreadOptions {
  detail::AnyNumber correction =
      1;                 ///< divide by the count less this: 1 for a sample, 0 for a population
  bool keepdim = false;  ///< keep each reduced axis, with size 1
};

/// The variance. A large mean costs it no precision, and it overflows only if its result does.
[[nodiscard]] Tensor var(const Tensor& x, const Axes& axes = all_axes, SpreadOptions options = {});
/// The standard deviation: PyTorch's `std`.
[[nodiscard]] Tensor stddev(const Tensor& x, const Axes& axes = all_axes,
                            SpreadOptions options = {});

/// The i64 index of the largest element along `axis`, or in the flattened tensor. The first of
/// equal elements counts, and NaN wins.
[[nodiscard]] Tensor argmax(const Tensor& x, std::optional<Axis> axis = {},
                            ReduceOptions options = {});
/// The index of the smallest element, by the rules of `argmax`.
[[nodiscard]] Tensor argmin(const Tensor& x, std::optional<Axis> axis = {},
                            ReduceOptions options = {});

/// Elements picked along an axis, and where they were.
struct ValuesAndIndices {
  Tensor values;   ///< differentiable
  Tensor indices;  ///< i64
};

/// The elements at `argmax`, which alone take the gradient, and their indices. To hold x at a
/// bound, use `maximum` or `clamp`.
[[nodiscard]] ValuesAndIndices max(const Tensor& x, Axis axis, ReduceOptions options = {});
/// The elements at `argmin` and their indices.
[[nodiscard]] ValuesAndIndices min(const Tensor& x, Axis axis, ReduceOptions options = {});

/// Running sums along `axis`. Integers and bools give i64.
[[nodiscard]] Tensor cumsum(const Tensor& x, Axis axis);
/// Running products along `axis`. Integers and bools give i64. The derivatives hold at zeros too.
[[nodiscard]] Tensor cumprod(const Tensor& x, Axis axis);
/// exp(x) scaled to sum to 1 along `axis`.
[[nodiscard]] Tensor softmax(const Tensor& x, Axis axis);
/// log(softmax(x)), without underflow.
[[nodiscard]] Tensor log_softmax(const Tensor& x, Axis axis);

}  // namespace reel

REEL_API_END
