#include "gradcheck/differences.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <map>

namespace reel::detail {
namespace {

using Kind = Finding::Kind;

constexpr double rung_ratio = 64;    // between neighbouring steps
constexpr double safety = 4;         // times the estimated error that a derivative may be off
constexpr double resolution = 1e-6;  // a relative error at which no other step is tried

struct Estimate {
  double slope;
  double observed;  // error that shows in the differences themselves
  double rounding;  // error that the noise of f can cause
  double secant;    // the larger change of f to either side, over the step
  double step;

  [[nodiscard]] double error() const { return observed + rounding; }
};

double rounding_at(double step, double noise) { return 8 * noise / step; }

/// Central differences at h, h/2 and h/4, extrapolated twice (Richardson). Forward less backward
/// differences are extrapolated too: that leaves the jump in slope at a kink, and else O(h^5).
std::vector<Estimate> estimates_at(const Section& section, double step) {
  std::vector<double> ahead[3], behind[3];
  for (int k = 0; k < 3; ++k) {
    ahead[k] = section.change(std::ldexp(step, -k));
    behind[k] = section.change(-std::ldexp(step, -k));
  }
  std::vector<Estimate> estimates;
  for (size_t i = 0; i < section.analytic.size(); ++i) {
    double central[3], gap[3];
    for (int k = 0; k < 3; ++k) {
      central[k] = (ahead[k][i] - behind[k][i]) / std::ldexp(step, 1 - k);
      gap[k] = (ahead[k][i] + behind[k][i]) / std::ldexp(step, -k);
    }
    const double coarse = (4 * central[1] - central[0]) / 3,
                 fine = (4 * central[2] - central[1]) / 3;
    const double largest = std::max(std::abs(ahead[0][i]), std::abs(behind[0][i]));
    estimates.push_back({fine + (fine - coarse) / 15,
                         std::abs(fine - coarse) + std::abs(16 * gap[2] - 10 * gap[1] + gap[0]) / 7,
                         rounding_at(step, section.noise[i] + DBL_EPSILON * largest),
                         largest / step, step});
  }
  return estimates;
}

/// Powers of 2, so that x + h is nearly always exact: a step relative to the element first, then
/// larger ones against rounding, then smaller ones against curvature and nearby kinks.
std::vector<double> steps_for(const Section& section) {
  const double first = std::ldexp(1.0, std::ilogb(std::max(section.scale, 1e-280)) - 10);
  std::vector<double> steps{first, first * rung_ratio};
  for (int k = 6; k >= 1; --k) {
    const double step = std::ldexp(1.0, std::ilogb(section.reach)) / std::pow(rung_ratio, k);
    if (step > steps[1]) steps.push_back(step);
  }
  for (int k = 1; k <= 5; ++k) steps.push_back(first / std::pow(rung_ratio, k));
  return steps;
}

using Rungs = std::map<double, std::vector<Estimate>>;  // by step

/// Whether the differences of one step say nothing of a slope, as for a chaotic map: f changes by
/// far more than the rounding of its value, the changes fit no smooth curve, and a far different
/// step gives another secant. At a kink the secant stays.
bool is_erratic(const Estimate& e, const Estimate& other, double value) {
  constexpr double clear_of_rounding = 1e4 * DBL_EPSILON, misfit = 0.01, secant_ratio = 2;
  const auto [less, more] = std::minmax(e.secant, other.secant);
  return e.secant * e.step > clear_of_rounding * std::abs(value) &&
         e.observed > misfit * e.secant && more > secant_ratio * less;
}

Finding judge(const Rungs& rungs, const Section& section, size_t output, double rtol) {
  const double analytic = section.analytic[output];
  const auto agrees = [&](const Estimate& e) {
    return is_within_error({Kind::agrees, analytic, e.slope, e.error()}, analytic, rtol);
  };
  std::vector<Estimate> usable;
  for (const auto& [step, estimates] : rungs) {
    const Estimate& e = estimates[output];
    if (!std::isfinite(e.slope + e.error())) continue;
    if (e.error() <= std::max(resolution, rtol) * std::abs(e.slope) && agrees(e)) {
      return {Kind::agrees, analytic, e.slope, e.error()};
    }
    usable.push_back(e);
  }
  if (usable.empty()) return {Kind::not_finite, analytic, NAN, NAN};

  // Small steps are noisy but honest; a large one may leap over features. So it counts only while
  // it bears out the smaller ones.
  size_t best = 0;
  for (size_t k = 1; k < usable.size(); ++k) {
    const double distance = std::abs(usable[k].slope - usable[best].slope);
    if (distance > safety * (usable[k].error() + usable[best].error())) break;
    if (usable[k].error() < usable[best].error()) best = k;
  }
  const Estimate& e = usable[best];
  // On a smooth function the error falls with the step until it meets the rounding.
  const bool still_falls = best == 0 && usable.size() > 1 && e.error() < usable[1].error() / 8;
  const bool is_rough = e.observed > 3 * rung_ratio * e.rounding && !still_falls;
  Kind kind = is_rough ? Kind::rough : Kind::unresolved;
  if (!agrees(e) && (std::isfinite(analytic) || !is_rough)) kind = Kind::differs;
  const Estimate& other = best > 0 ? usable.front() : usable.back();
  if (kind == Kind::differs && std::isfinite(analytic) &&
      is_erratic(e, other, section.values[output])) {
    kind = Kind::erratic;
  }
  return {kind, analytic, e.slope, e.error()};
}

}  // namespace

bool is_within_error(const Finding& finding, double derivative, double rtol) {
  return std::abs(derivative - finding.numeric) <=
         safety * finding.error + rtol * std::abs(finding.numeric);
}

std::vector<Finding> compare(const Section& section, double rtol) {
  std::vector<Finding> findings(section.analytic.size(), {Kind::not_finite, 0, 0, 0});
  Rungs rungs;
  for (const double step : steps_for(section)) {
    bool could_help = false;
    for (size_t i = 0; i < findings.size() && !could_help; ++i) {
      const Finding& so_far = findings[i];
      could_help = so_far.kind == Kind::unresolved
                       ? rounding_at(step, section.noise[i]) < so_far.error
                       : so_far.kind != Kind::agrees;
    }
    if (!could_help) continue;
    rungs.emplace(step, estimates_at(section, step));
    for (size_t i = 0; i < findings.size(); ++i) {
      findings[i] = judge(rungs, section, i, rtol);
    }
  }
  return findings;
}

}  // namespace reel::detail
