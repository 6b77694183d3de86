// Tensors of any shape as vectors, for the bookkeeping of solvers. Each function equals a few ops.
// On the CPU it is one loop with no temporaries; on a GPU its numbers stay there until they are
// read.
#pragma once

#include <reel/ops.h>

#include <array>

namespace reel::detail {

/// A number, or a one-element tensor that has not been read yet.
class Reading {
 public:
  Reading(double number = 0) : number_(number) {}
  Reading(const Tensor& x);

  [[nodiscard]] bool is_known() const { return !pending_.defined(); }
  [[nodiscard]] double item() const { return is_known() ? number_ : pending_.item(); }
  [[nodiscard]] Tensor as_tensor() const;

  friend Reading operator-(const Reading& a, const Reading& b) {
    return a.is_known() && b.is_known() ? Reading(a.number_ - b.number_)
                                        : a.as_tensor() - b.as_tensor();
  }

 private:
  double number_ = 0;
  Tensor pending_;
};

/// In f64, where the products of f32 gradients neither overflow nor vanish.
Reading inner(const Tensor& a, const Tensor& b);
/// The Euclidean norm.
Reading length_of(const Tensor& x);
/// The largest size of an element.
Reading largest(const Tensor& x);
/// y += factor * x, in place if nothing else holds y's elements.
void add_scaled(Tensor& y, const Reading& factor, const Tensor& x);

/// Their values, for one host read at most.
template <class... T>
std::array<double, sizeof...(T)> read_together(const T&... numbers) {
  const auto read =
      [](const std::same_as<Reading> auto&... each) -> std::array<double, sizeof...(T)> {
    if ((each.is_known() && ...)) return {each.item()...};
    std::array<double, sizeof...(T)> values{};
    stack({each.as_tensor()...}).copy_to(values);
    return values;
  };
  return read(Reading(numbers)...);
}

}  // namespace reel::detail
