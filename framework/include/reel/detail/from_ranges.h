// Flattens nested C++ ranges into the elements of a tensor.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

#include <ranges>
#include <tuple>
#include <vector>

REEL_API_BEGIN

namespace reel::detail {

/// Copies `count` row-major elements. One size of `shape` may be -1.
Tensor from_host(const void* elements, size_t count, DType dtype, const Shape& shape);
/// A rank-0 CPU tensor.
Tensor scalar_tensor(Scalar value, DType dtype);
Tensor filled(const char* op, const Shape& shape, Scalar value, DType dtype, Device device);
[[noreturn]] void fail_ragged(int axis, int64_t expected, int64_t got);

template <class T>
struct Nesting {
  static_assert(Number<T>, "tensor() takes ranges of numbers; stack() joins tensors");
  using Leaf = T;
  static constexpr size_t depth = 0;
};
template <std::ranges::input_range R>
  requires(!std::same_as<R, Tensor>)
struct Nesting<R> {
  using Inner = Nesting<std::ranges::range_value_t<R>>;
  using Leaf = typename Inner::Leaf;
  static constexpr size_t depth = Inner::depth + 1;
};

template <Number T>
using Stored = std::tuple_element_t<static_cast<size_t>(dtype_of<T>),
                                    std::tuple<uint8_t, uint8_t, int32_t, int64_t, float, double>>;

/// `sizes[axis]` is -1 until the first range at that depth has been counted.
template <Number T, size_t Depth>
void flatten_into(std::vector<Stored<T>>& flat, std::vector<int64_t>& sizes, auto&& values) {
  if constexpr (Depth == 0) {
    flat.push_back(Scalar(static_cast<T>(values)).as<Stored<T>>());
  } else {
    int64_t count = 0;
    for (auto&& value : values) {
      flatten_into<T, Depth - 1>(flat, sizes, value);
      ++count;
    }
    const size_t axis = sizes.size() - Depth;
    if (sizes[axis] >= 0 && sizes[axis] != count) {
      fail_ragged(static_cast<int>(axis), sizes[axis], count);
    }
    sizes[axis] = count;
  }
}

template <class R>
Tensor from_range(R& values, MaybeDType dtype, const Shape* shape = nullptr) {
  using Nested = Nesting<std::remove_cv_t<R>>;
  using T = typename Nested::Leaf;
  Tensor result;
  if constexpr (Nested::depth == 1 && is_element_type<T> && std::ranges::contiguous_range<R> &&
                std::ranges::sized_range<R>) {
    const size_t count = std::ranges::size(values);
    result = from_host(std::ranges::data(values), count, dtype_of<T>, shape ? *shape : count);
  } else {
    std::vector<Stored<T>> flat;
    std::vector<int64_t> sizes(Nested::depth, -1);
    flatten_into<T, Nested::depth>(flat, sizes, values);
    for (int64_t& size : sizes) size = size < 0 ? 0 : size;
    result = from_host(flat.data(), flat.size(), dtype_of<T>, shape ? *shape : Shape(sizes));
  }
  return dtype ? result.to(*dtype) : result;
}

}  // namespace reel::detail

REEL_API_END
