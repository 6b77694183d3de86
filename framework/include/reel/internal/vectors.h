// Tensors of any shape as vectors, for the bookkeeping of solvers. Each function equals a few ops.
// On the CPU it is one loop with no temporaries; on a GPU its numbers stay there until they are
// read.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/ops.h>

#include <array>

REEL_INTERNAL_BEGIN

namespace reel::detail {

/// A number, or a one-element tensor that has not been read yet.
class LazyNumber {
 public:
  LazyNumber(double number = 0) : number_(number) {}
  LazyNumber(const Tensor& x);

  [[nodiscard]] bool is_known() const { return !pending_.defined(); }
  [[nodiscard]] double item() const { return is_known() ? number_ : pending_.item(); }
  [[nodiscard]] Tensor as_tensor() const;

  friend LazyNumber operator-(const LazyNumber& a, const LazyNumber& b) {
    return a.is_known() && b.is_known() ? LazyNumber(a.number_ - b.number_)
                                        : a.as_tensor() - b.as_tensor();
  }

 private:
  double number_ = 0;
  Tensor pending_;
};

/// In f64, where the products of f32 gradients neither overflow nor vanish.
LazyNumber inner(const Tensor& a, const Tensor& b);
/// The Euclidean norm.
LazyNumber length_of(const Tensor& x);
/// The largest size of an element.
LazyNumber largest(const Tensor& x);
/// y += factor * x, in place if nothing else holds y's elements.
void add_scaled(Tensor& y, const LazyNumber& factor, const Tensor& x);

/// x / divisor.
Tensor divided(const Tensor& x, double divisor);

/// Whether loops on its elements, which lie in order on the CPU, may stand in for ops on it.
bool is_plain_array(const Tensor& x);

/// The same two on plain arrays of f32 or f64. The SIMD loops take those that are worth a call.
template <class T>
REEL_API double inner_of_many(const T* a, const T* b, int64_t n);
template <class T>
REEL_API void add_scaled_to_many(T* to, const T* y, T factor, const T* x, int64_t n);
inline constexpr size_t most_few_elements = 8;

template <class T, size_t Count = std::dynamic_extent>
double inner(std::span<const T, Count> a, std::span<T, Count> b) {
  if (a.size() > most_few_elements) return inner_of_many<T>(a.data(), b.data(), std::ssize(a));
  double total = 0;
  for (size_t i = 0; i < a.size(); ++i) total += double{a[i]} * b[i];
  return total;
}

template <class T, size_t Count>
void add_scaled(std::span<T, Count> y, double factor, std::span<const T, Count> x) {
  if (y.size() > most_few_elements)
    return add_scaled_to_many(y.data(), y.data(), static_cast<T>(factor), x.data(), std::ssize(y));
  for (size_t i = 0; i < y.size(); ++i) y[i] += static_cast<T>(factor) * x[i];
}

/// Their values, for one host read at most.
template <class... T>
std::array<double, sizeof...(T)> read_together(const T&... numbers) {
  const auto read =
      [](const std::same_as<LazyNumber> auto&... each) -> std::array<double, sizeof...(T)> {
    if ((each.is_known() && ...)) return {each.item()...};
    std::array<double, sizeof...(T)> values{};
    stack({each.as_tensor()...}).copy_to(values);
    return values;
  };
  return read(LazyNumber(numbers)...);
}

}  // namespace reel::detail

REEL_INTERNAL_END
