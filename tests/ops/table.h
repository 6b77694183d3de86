// The table of ops, from which table_test.cpp checks each in every way.
#pragma once

#include <reel/reel.h>

#include <algorithm>
#include <array>
#include <functional>
#include <string>
#include <vector>

namespace reel::test {

/// An input as a reference reads it. It broadcasts, and is 0 outside its shape.
struct Dense {
  Shape shape;
  std::vector<double> values;

  [[nodiscard]] double at(const Shape& index) const;
  double operator()(auto... index) const { return at({index...}); }
};

using Inputs = const std::vector<Dense>&;
using Index = const Shape&;

struct OpCase {
  std::string name;
  std::vector<Shape> shapes;  // of the inputs
  Shape result;
  std::function<Tensor(const Tensors&)> op;
  std::function<double(Inputs, Index)> reference;  // one element of the result
  /// So many inputs, from the first, may be emptied along axis 0; -1 if they take any one shape.
  int batched = 0;
  double low = -2, high = 2;  // of the inputs
  bool reads_values = false;  // on the host, so that it does not compile

  /// Then it has no form in C, and none for a deadline.
  [[nodiscard]] bool allocates() const {
    return std::ranges::any_of(std::array{"eigh", "lstsq", "matrix_exp", "pinv", "qr", "svd"},
                               [&](const char* start) { return name.starts_with(start); });
  }
  /// Then it runs on the CPU, so a GPU's values cross the host.
  [[nodiscard]] bool factorizes() const {
    return std::ranges::any_of(std::array{"cholesky", "det", "eigh", "inv", "lstsq", "matrix_exp",
                                          "qr", "slogdet", "solve", "svd"},
                               [&](const char* start) { return name.starts_with(start); });
  }
};

std::vector<OpCase> elementwise_cases();
std::vector<OpCase> structure_cases();
std::vector<OpCase> layer_cases();

/// The sum of term(k) for k below n.
inline double total(int64_t n, const std::function<double(int64_t)>& term) {
  double sum = 0;
  for (int64_t k = 0; k < n; ++k) sum += term(k);
  return sum;
}

}  // namespace reel::test

// An op of the tensors `x`, and a reference from the inputs `x` and the index `i`.
#define OP(...) []([[maybe_unused]] const reel::Tensors& x) -> reel::Tensor { return __VA_ARGS__; }
#define REF(...)                                                                              \
  []([[maybe_unused]] reel::test::Inputs x, [[maybe_unused]] reel::test::Index i) -> double { \
    return __VA_ARGS__;                                                                       \
  }
