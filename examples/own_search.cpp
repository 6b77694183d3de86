// A user's own direction and search in the library's loop: the spectral gradient method.
#include <reel/reel.h>

#include <algorithm>
#include <deque>
#include <iostream>

using namespace reel;
using namespace reel::optim;

/// The gradient, scaled by the curvature along the last step: Barzilai and Borwein (1988).
struct BarzilaiBorwein {
  bool has_scale = false;

  Tensor operator()(const Iterate& at) {
    const Tensor &s = at.displacement, &y = at.gradient_change;
    has_scale = s.defined() && sum(s * y) > 0;
    return has_scale ? -sum(s * s) / sum(s * y) * at.gradient : -at.gradient;
  }
  [[nodiscard]] double first_step() const { return has_scale ? 1 : 0; }
};

/// Armijo's test against the worst of the last ten values: Grippo, Lampariello and Lucidi (1986).
struct NonMonotone {
  std::deque<double> recent;

  double operator()(Line& line, double step) {
    const Point origin = line.origin();
    recent.push_back(origin.value);
    if (recent.size() > 10) recent.pop_front();
    for (int trial = 0; trial < 50; ++trial, step /= 2) {
      if (line.value(step) <= std::ranges::max(recent) + 1e-4 * step * origin.slope) return step;
    }
    return 0;
  }
};

int main() {
  const Tensor weights = linspace(1, 100, 1000, f64);
  const auto f = [&](const Tensor& x) { return sum(weights * (exp(x) - x)); };
  const Result result = minimize(f, ones({1000}, f64),
                                 {.direction = BarzilaiBorwein{}, .line_search = NonMonotone{}});
  std::cout << result << '\n';
  return result.status == Status::converged && amax(abs(result.x)) < 1e-5 ? 0 : 1;
}
