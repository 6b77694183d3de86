// The bodies of Tensor's member templates.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

REEL_API_BEGIN

namespace reel::detail {

class RowIterator {
 public:
  using iterator_concept = std::forward_iterator_tag;
  using iterator_category = std::input_iterator_tag;
  using value_type = Tensor;
  using reference = Tensor;
  using pointer = void;
  using difference_type = int64_t;

  RowIterator() = default;
  RowIterator(Tensor tensor, int64_t row) : tensor_(std::move(tensor)), row_(row) {}

  Tensor operator*() const { return tensor_[row_]; }
  RowIterator& operator++() {
    ++row_;
    return *this;
  }
  RowIterator operator++(int) { return {tensor_, row_++}; }
  bool operator==(const RowIterator& other) const { return row_ == other.row_; }

 private:
  Tensor tensor_;
  int64_t row_ = 0;
};

Scalar read_item(const char* op, const Tensor& tensor);
/// Copies all elements, row-major and in the tensor's own dtype.
void read_bytes(const char* op, const Tensor& tensor, void* out);
/// The tensor on the CPU; counts as one host read.
Tensor read_on_host(const char* op, const Tensor& tensor);
/// The element of a CPU tensor at a row-major position.
Scalar element_at(const Tensor& tensor, int64_t position);
const void* lend(const Tensor& tensor, DType dtype);
void require_room(const char* op, const Tensor& tensor, size_t room);
void require_nesting(const Tensor& tensor, int rank);

template <Number T>
void read_elements(const char* op, const Tensor& tensor, auto out, size_t room) {
  require_room(op, tensor, room);
  if constexpr (is_element_type<T> && std::is_pointer_v<decltype(out)>) {
    if (tensor.dtype() == dtype_of<T>) return read_bytes(op, tensor, out);
  }
  const Tensor host = read_on_host(op, tensor);
  const int64_t count = host.numel();
  // Checked before the first write, so that a refusal leaves `out` as it was.
  for (int64_t i = 0; i < count; ++i) narrow_to<T>(op, element_at(host, i));
  for (int64_t i = 0; i < count; ++i) out[i] = element_at(host, i).template as<T>();
}

template <Number T, int Rank>
auto nest(auto& next, const int64_t* sizes) {
  if constexpr (Rank == 0) {
    return static_cast<T>(*next++);
  } else {
    std::vector<decltype(nest<T, Rank - 1>(next, sizes))> rows;
    rows.reserve(static_cast<size_t>(*sizes));
    for (int64_t i = 0; i < *sizes; ++i) rows.push_back(nest<T, Rank - 1>(next, sizes + 1));
    return rows;
  }
}

}  // namespace reel::detail

namespace reel {

template <Number T>
T Tensor::item() const {
  return detail::narrow_to<T>("item", detail::read_item("item", *this));
}

inline Tensor::operator double() const { return item<double>(); }
inline Tensor::operator float() const { return item<float>(); }

template <Number T>
std::vector<T> Tensor::to_vector() const {
  std::vector<T> values(static_cast<size_t>(layout("to_vector").numel));
  if constexpr (std::same_as<T, bool>) {
    detail::read_elements<T>("to_vector", *this, values.begin(), values.size());
  } else {
    detail::read_elements<T>("to_vector", *this, values.data(), values.size());
  }
  return values;
}

template <Number T, int Rank>
auto Tensor::to_nested() const {
  detail::require_nesting(*this, Rank);
  const std::vector<T> flat = to_vector<T>();
  auto next = flat.begin();
  return detail::nest<T, Rank>(next, array_->sizes);
}

void Tensor::copy_to(std::ranges::contiguous_range auto&& out) const {
  using T = std::ranges::range_value_t<decltype(out)>;
  detail::read_elements<T>("copy_to", *this, std::ranges::data(out), std::ranges::size(out));
}

template <Number T>
std::span<const T> Tensor::data() const& {
  static_assert(detail::is_element_type<T>, "no dtype has this C++ type; use to_vector");
  const void* first = detail::lend(*this, dtype_of<T>);
  return {static_cast<const T*>(first), static_cast<size_t>(array_->numel)};
}

template <std::convertible_to<Subscript>... S>
  requires(sizeof...(S) >= 2)
Tensor Tensor::operator()(const S&... subscripts) const {
  const Subscript list[] = {Subscript(subscripts)...};
  return index(list);
}

inline Tensor Tensor::operator[](const Subscript& subscript) const {
  return index({&subscript, 1});
}

inline void Tensor::set(std::initializer_list<Subscript> subscripts, const Operand& value) & {
  set(std::span(subscripts.begin(), subscripts.size()), value);
}

}  // namespace reel

REEL_API_END
