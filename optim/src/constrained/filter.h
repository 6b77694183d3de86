// Accepts a trial that lowers either the violation or the barrier function, and that no earlier
// point beats in both. The constants are Wächter and Biegler's.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace reel::detail {

class Filter {
 public:
  struct Merit {
    double violation, value;
  };

  explicit Filter(double first_violation) : unit_(std::max(first_violation, 1.0)) {}

  void clear() { entries_.clear(); }
  void add(Merit at) { entries_.push_back(improved(at)); }
  [[nodiscard]] bool allows(Merit trial) const {
    return trial.violation <= 1e4 * unit_ && std::ranges::none_of(entries_, [&](Merit entry) {
             return trial.violation > entry.violation && trial.value > entry.value;
           });
  }

  /// For a trial at that share of a step with that slope. `noise` is the rounding of the value.
  [[nodiscard]] bool accepts(Merit from, Merit trial, double share, double slope, double noise) {
    trial.value -= noise;
    if (!allows(trial)) return false;
    const bool aims_down =
        slope < 0 && share * std::pow(-slope, 2.3) > std::pow(from.violation, 1.1);
    const bool goes_down = trial.value <= from.value + 1e-8 * share * slope;
    if (aims_down && from.violation <= 1e-4 * unit_) return goes_down;
    const Merit least = improved(from);
    if (trial.violation > least.violation && trial.value > least.value) return false;
    if (!aims_down || !goes_down) add(from);
    return true;
  }

  /// Below this share, no trial can be accepted.
  [[nodiscard]] double least_share(Merit from, double slope) const {
    double share = 1e-5;
    if (slope < 0) share = std::min(share, 1e-8 * from.violation / -slope);
    if (slope < 0 && from.violation <= 1e-4 * unit_)
      share = std::min(share, std::pow(from.violation, 1.1) / std::pow(-slope, 2.3));
    return std::max(0.05 * share, 1e-14);
  }

 private:
  static Merit improved(Merit at) {
    return {(1 - 1e-5) * at.violation, at.value - 1e-8 * at.violation};
  }

  double unit_;
  std::vector<Merit> entries_;
};

}  // namespace reel::detail
