#include "cpu/conditioning.h"

#include <reel/detail/fail.h>
#include <reel/internal/scratch.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace reel::detail::host {

// Hager, "Condition estimates" (1984), from a vector that no structure of the matrix is likely to
// be orthogonal to. Each round gives a lower bound.
bool is_condition_above(double limit, int64_t n, const double* rows, const double* columns,
                        double norm, const InverseProduct& inverse) {
  constexpr int most_rounds = 4;
  // The first bound falls short by this factor times n only with a chance of about its inverse.
  constexpr double most_shortfall = 1e4;
  const Scratch<double> x(n);
  const auto apply_inverse = [&](bool transposes) {
    for (int64_t i = 0; i < n; ++i) x[i] /= (transposes ? columns : rows)[i];
    inverse(x.data(), transposes);
    for (int64_t i = 0; i < n; ++i) x[i] /= (transposes ? rows : columns)[i];
  };
  const auto length = [&] {
    double total = 0;
    for (int64_t i = 0; i < n; ++i) total += std::abs(x[i]);
    return total;
  };
  uint64_t state = 1;
  for (int64_t i = 0; i < n; ++i) {
    state = state * 6364136223846793005 + 1442695040888963407;
    x[i] = static_cast<double>(static_cast<int64_t>(state)) * 0x1p-63;
  }
  double before = length(), best = 0;
  for (int round = 0; round < most_rounds; ++round, before = 1) {
    apply_inverse(false);
    const double bound = norm * length() / before;
    if (!(bound <= limit)) return true;
    const bool is_far =
        bound * (round == 0 ? most_shortfall * static_cast<double>(n) : 100) < limit;
    if (is_far || bound <= std::exchange(best, bound)) return false;
    for (int64_t i = 0; i < n; ++i) x[i] = x[i] < 0 ? -1 : 1;
    apply_inverse(true);
    const auto is_smaller = [](double a, double b) { return std::abs(a) < std::abs(b); };
    const int64_t steepest = std::max_element(x.data(), x.data() + n, is_smaller) - x.data();
    std::fill_n(x.data(), n, 0.0);
    x[steepest] = 1;
  }
  return false;
}

template <class T>
std::optional<double> symmetrize(T* a, int64_t n, int64_t stride, double epsilon) {
  T largest = 0, widest = 0;
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j <= i; ++j) {
      T &below = a[i * stride + j], &above = a[j * stride + i];
      largest = std::max({largest, std::abs(below), std::abs(above)});
      if (below == above) continue;
      widest = std::max(widest, std::abs(below - above));
      below = above = below / 2 + above / 2;
    }
  }
  return widest > std::sqrt(epsilon) * largest ? std::optional<double>(widest) : std::nullopt;
}
template std::optional<double> symmetrize(float* a, int64_t n, int64_t stride, double epsilon);
template std::optional<double> symmetrize(double* a, int64_t n, int64_t stride, double epsilon);

void refuse_asymmetry(const char* op, double gap) {
  fail(op, "needs a symmetric matrix, got one whose triangles differ by ", gap,
       "; pass (a + transpose(a)) / 2, or tril(a) + transpose(tril(a, -1)) for its lower triangle");
}

}  // namespace reel::detail::host
