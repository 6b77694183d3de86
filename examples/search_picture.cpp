// Draws one Armijo search as an SVG on standard output: the objective along the line, the Armijo
// line, and the trial points.
#include <reel/reel.h>

#include <cstdio>

using namespace reel;
using namespace reel::optim;

int main() {
  const auto f = [](const Tensor& x) { return square(x[0]) + 4 * square(x[1]) + sin(3 * x[0]); };
  const Tensor x = tensor({1.5, 0.5}), direction = -value_and_grad(f, x).derivative;

  std::vector<double> trials;
  const auto watched = [&](const Tensor& at) {
    trials.push_back((dot(at - x, direction) / dot(direction, direction)).item());
    return f(at);
  };
  Line searched(watched, x, direction), drawn(f, x, direction);
  const Armijo armijo{.c1 = 0.3, .shrink = 0.6};
  const double accepted = armijo(searched, 0.6);

  const auto across = [](double step) { return 50 + 880 * step; };
  const auto down = [](double value) { return 290 - 16 * value; };
  const Point origin = drawn.origin();
  std::puts(
      "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 640 340' font-family='sans-serif' "
      "font-size='15'>");
  std::puts(
      "<rect width='640' height='340' fill='white'/><path d='M50 15V310H620' fill='none' "
      "stroke='#333'/>");
  std::printf("<polyline fill='none' stroke='#0072b2' stroke-width='2' points='");
  for (int k = 0; k <= 62; ++k)
    std::printf("%.0f,%.1f ", across(k / 100.0), down(drawn.value(k / 100.0)));
  std::printf("'/>\n<path d='M50 %.1fL%.0f %.1f' stroke='#d55e00' stroke-dasharray='6'/>\n",
              down(origin.value), across(0.6), down(origin.value + armijo.c1 * 0.6 * origin.slope));
  for (size_t k = 1; k < trials.size(); ++k) {
    const double cx = across(trials[k]), cy = down(drawn.value(trials[k]));
    std::printf(
        "<circle cx='%.1f' cy='%.1f' r='5' stroke='#333' fill='%s'/><text x='%.1f' "
        "y='%.1f'>%zu</text>\n",
        cx, cy, k + 1 == trials.size() ? "#009e73" : "white", cx - 14, cy - 9, k);
  }
  std::puts("<text x='500' y='60' fill='#0072b2'>φ(α)</text><text x='590' y='330'>α</text>");
  std::puts("<text x='420' y='272' fill='#d55e00'>φ(0) + c₁ α φ′(0)</text></svg>");
  return accepted > 0 && trials.size() > 2 ? 0 : 1;
}
