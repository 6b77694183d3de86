#include "minimize/inspection.h"

#include <algorithm>

#include "vectors.h"

namespace reel::detail {
namespace {

constexpr int64_t most_products = 20;

}  // namespace

Tensor scales_of(const Tensor& x, double start_size, double share) {
  return abs(x) + share * maximum(largest(x), start_size > 0 ? std::min(start_size, 1.0) : 1.0);
}

Inspection::Inspection(const Objective& objective, const Box& box, const Sample& here,
                       double start_size)
    : objective_(objective), box_(box), here_(here), start_size_(start_size) {}

Tensor Inspection::free_part(const Tensor& v) const {
  return box_.unblocked(v, here_.x, -here_.gradient);
}

// A random move of each element by about its size in `sizes`.
Tensor Inspection::wobble(const Tensor& sizes, uint64_t seed) const {
  const Overlay dropped;
  manual_seed(seed);
  const Tensor draws = rand_like(here_.x) - 0.5;
  return box_.interior((draws + sign(draws) / 2) * sizes, here_.x);
}

// It works in units of each element's scale, and with a gradient of length 1.
Inspection::Newton Inspection::newton_step() const {
  const Tensor scales = free_part(scales_of(here_.x, start_size_, 1e-4));
  const double size = vector_norm(scales * here_.gradient).item(),
               nudge = std::sqrt(objective_.epsilon());
  Tensor residual = -(scales * here_.gradient) / size, way = residual, solution = zeros_like(way);
  double squares = 1;
  for (int64_t k = 0;
       k < std::min(most_products, 2 * way.numel()) && std::sqrt(squares) > objective_.epsilon();
       ++k) {
    const double length = largest(way).item(), step = nudge / length;
    const Sample near = objective_.complete(box_.clamped(here_.x + step * way * scales));
    const Tensor product = scales * (near.gradient - here_.gradient) / size / step;
    const double curvature = inner(way, product).item();
    if (!(curvature > 0) || std::isinf(curvature) || !std::isfinite(near.value)) {
      solution += std::sqrt(nudge) / length * way;  // no minimum lies that way: the search goes on
      break;
    }
    solution += squares / curvature * way;
    residual -= squares / curvature * product;
    const double last = std::exchange(squares, inner(residual, residual).item());
    way = residual + squares / last * way;
  }
  const Tensor step = solution * scales;
  return {step, -inner(step, here_.gradient).item() / 2};
}

// What moving x by a few units in the last place does to the value and the gradient.
void Inspection::measure_noise() {
  if (value_noise_ >= 0) return;
  value_noise_ = objective_.noise(here_.value);
  for (uint64_t seed = 1; seed <= 3; ++seed) {
    const Tensor move = wobble(8 * objective_.epsilon() * here_.x, seed);
    const Sample near = objective_.complete(here_.x + move);
    const double change = largest(free_part(near.gradient - here_.gradient)).item();
    if (!std::isfinite(near.value + change)) continue;
    value_noise_ = std::max(value_noise_, std::abs(near.value - here_.value));
    gradient_noise_ = std::max(gradient_noise_, change);
  }
}

bool Inspection::is_at_precision(double gain) {
  measure_noise();
  return std::abs(gain) <= 16 * value_noise_ ||
         largest(free_part(here_.gradient)).item() <= 4 * gradient_noise_;
}

std::string note_on(Flaw flaw) {
  if (flaw == Flaw::wrong_gradient) {
    return "the gradient disagrees with the function's values here; find the cause with gradcheck";
  }
  return flaw == Flaw::kink ? "the function has a kink here, where gradients cannot show a minimum"
                            : "";
}

Flaw Inspection::flaw() {
  struct Span {
    double rise, simpson, bend;  // of the value across it; the same by the slopes; of the slope
  };
  const Tensor way =
      wobble(std::pow(objective_.epsilon(), 0.25) * scales_of(here_.x, start_size_, 1e-2), 0);
  const auto across = [&](double reach) {
    const Sample a = objective_.complete(here_.x - reach * way),
                 b = objective_.complete(here_.x + reach * way);
    const auto [before, middle, after] =
        read_together(inner(a.gradient, way), inner(here_.gradient, way), inner(b.gradient, way));
    return Span{b.value - a.value, reach * (before + 4 * middle + after) / 3,
                std::abs(after - before)};
  };
  const Span wide = across(1), narrow = across(1.0 / 64);
  // Where it is smooth the slope changes in proportion to the distance. In one variable, a kink
  // that stops all progress is a minimum.
  const double mismatch = std::abs(wide.rise - wide.simpson);
  const bool bends_at_once = narrow.bend > wide.bend / 4 && here_.x.numel() > 1;
  const bool disagrees =
      mismatch > (std::abs(wide.rise) + std::abs(wide.simpson)) / 20 + wide.bend / 2;
  if (!bends_at_once && !disagrees) return Flaw::none;
  measure_noise();
  if (disagrees && mismatch > 16 * value_noise_) return Flaw::wrong_gradient;
  return bends_at_once && narrow.bend > 64 * value_noise_ ? Flaw::kink : Flaw::none;
}

}  // namespace reel::detail
