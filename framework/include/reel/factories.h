// Tensors from C++ data, constants and sequences.
#pragma once

#include <reel/detail/from_ranges.h>
#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <initializer_list>
#include <ranges>

REEL_API_BEGIN

namespace reel {

/// A rank-0 tensor. Unless given, the dtype follows the C++ type: double is f64, int is i32.
template <Number T>
[[nodiscard]] Tensor scalar(T value, MaybeDType dtype = {}) {
  return detail::scalar_tensor(value, dtype.value_or(dtype_of<T>));
}

/// A vector with a copy of `values`. The dtype follows as for `scalar`.
template <Number T>
[[nodiscard]] Tensor tensor(std::initializer_list<T> values, MaybeDType dtype = {}) {
  return detail::from_range(values, dtype);
}
/// A matrix, row by row.
template <Number T>
[[nodiscard]] Tensor tensor(std::initializer_list<std::initializer_list<T>> values,
                            MaybeDType dtype = {}) {
  return detail::from_range(values, dtype);
}
/// A tensor of rank 3.
template <Number T>
[[nodiscard]] Tensor tensor(
    std::initializer_list<std::initializer_list<std::initializer_list<T>>> values,
    MaybeDType dtype = {}) {
  return detail::from_range(values, dtype);
}
/// A copy of any range of numbers. Each level of nested ranges adds an axis.
[[nodiscard]] Tensor tensor(std::ranges::input_range auto&& values, MaybeDType dtype = {}) {
  return detail::from_range(values, dtype);
}
/// A copy of a range, read in row-major order into `shape`. One size may be -1.
[[nodiscard]] Tensor tensor(std::ranges::input_range auto&& values, const Shape& shape) {
  return detail::from_range(values, {}, &shape);
}

/// Every element is `value`.
[[nodiscard]] Tensor full(const Shape& shape, Number auto value, DType dtype = f32,
                          Device device = cpu) {
  return detail::filled("full", shape, value, dtype, device);
}
/// Every element is 0.
[[nodiscard]] Tensor zeros(const Shape& shape, DType dtype = f32, Device device = cpu);
/// Every element is 1.
[[nodiscard]] Tensor ones(const Shape& shape, DType dtype = f32, Device device = cpu);
/// `full` with the shape, dtype and device of `like`.
[[nodiscard]] Tensor full_like(const Tensor& like, Number auto value) {
  return detail::filled("full_like", like.shape(), value, like.dtype(), like.device());
}
/// `zeros` with the shape, dtype and device of `like`.
[[nodiscard]] Tensor zeros_like(const Tensor& like);
/// `ones` with the shape, dtype and device of `like`.
[[nodiscard]] Tensor ones_like(const Tensor& like);

namespace detail {
Tensor sequence(Scalar start, Scalar stop, Scalar step, MaybeDType dtype, Device device);
}

/// `start`, `start + step`, ... up to but not including `stop`. Unless given, the dtype is i64 for
/// integer arguments and f32 otherwise.
[[nodiscard]] Tensor arange(Number auto start, Number auto stop, Number auto step,
                            MaybeDType dtype = {}, Device device = cpu) {
  return detail::sequence(start, stop, step, dtype, device);
}
/// The same with a step of 1.
[[nodiscard]] Tensor arange(Number auto start, Number auto stop, MaybeDType dtype = {},
                            Device device = cpu) {
  return detail::sequence(start, stop, 1, dtype, device);
}
/// 0, 1, ..., `stop` - 1.
[[nodiscard]] Tensor arange(Integer auto stop, DType dtype = i64, Device device = cpu) {
  return detail::sequence(0, stop, 1, dtype, device);
}
/// `steps` evenly spaced values from `start` to `stop`, both included.
[[nodiscard]] Tensor linspace(double start, double stop, int64_t steps, DType dtype = f32,
                              Device device = cpu);
/// The identity matrix of size `n`.
[[nodiscard]] Tensor eye(int64_t n, DType dtype = f32, Device device = cpu);

}  // namespace reel

REEL_API_END
