#include "minimize/convergence.h"

#include <reel/detail/fail.h>
#include <reel/internal/jacobians.h>
#include <reel/internal/vectors.h>

#include <algorithm>
#include <cfloat>

namespace reel::detail {
namespace {

using optim::Status;

/// A probe goes as far as the curvature takes to change the value by so many times its noise.
constexpr double probe_rise = 1000;
constexpr size_t most_probed_elements = 12, most_named_elements = 8, most_probed_runaways = 6;

constexpr const char* wrong_gradient_note =
    "the gradient disagrees with the function's values here; find the cause with gradcheck";
constexpr const char* edge_note =
    "only negligible steps succeed, as at the edge of the function's domain";

/// Such as "x[0] and x[2] have".
std::string names_of(const std::vector<int>& elements) {
  const size_t named = std::min(elements.size(), most_named_elements);
  std::string text;
  for (size_t k = 0; k < named; ++k)
    text += join(k == 0 ? "" : k + 1 == elements.size() ? " and " : ", ", "x[", elements[k], "]");
  if (named < elements.size()) text += join(" and ", elements.size() - named, " more");
  return text + (elements.size() == 1 ? " has" : " have");
}

}  // namespace

Tensor StepScale::distances_to(const Tensor& x) const {
  if (start_.defined()) return abs(x - start_);
  return abs(x) +
         1e3 * std::max(largest(x).item(), start_size_ > 0 ? std::min(start_size_, 1.0) : 1.0);
}

// An element that tends to 0 is measured against a small share of its way there.
Tensor StepScale::measures_at(const Tensor& x) const {
  const Tensor distances = distances_to(x);
  return minimum(distances, abs(x) + 1e-4 * minimum(distances, 1));
}

double StepScale::size_of(const Tensor& move, const Tensor& x) const {
  const Tensor excess = abs(move) - 2 * epsilon_ * abs(x);
  return largest(where(excess <= 0, 0, excess / measures_at(x))).item();
}

VectorXd StepScale::lengths_at(const Tensor& x) const {
  const Tensor lengths =
      maximum(abs(x), start_.defined() ? distances_to(x) : 1e-3 * distances_to(x));
  return on_host(where(lengths > 0, lengths, 1));
}

std::vector<int> StepScale::runaways_at(const Tensor& x) const {
  if (!start_.defined()) return {};
  const VectorXd sizes = on_host(x).cwiseAbs(), first = on_host(start_).cwiseAbs();
  std::vector<int> far;
  for (int k = 0; k < sizes.size(); ++k) {
    if (sizes[k] > 1e4 * (first[k] > 0 ? first[k] : 1)) far.push_back(k);
  }
  std::ranges::sort(far, {}, [&](int k) { return std::pair(-sizes[k], k); });
  return far;
}

ConvergenceCheck::ConvergenceCheck(const Objective& objective, const Box& box, const Sample& here,
                                   const StepScale& step_scale)
    : objective_(objective),
      box_(box),
      here_(here),
      step_scale_(step_scale),
      hessian_(objective, box, here, step_scale.lengths_at(here.x)),
      curvature_(hessian_, on_host(here.gradient)),
      least_moves_(8 * objective.epsilon() * on_host(here.x).cwiseAbs()) {}

double ConvergenceCheck::value_at(const VectorXd& move) const {
  return objective_.evaluate(box_.clamped(here_.x + like(here_.x, move))).output.item();
}

// A random move of each element by about its size in `sizes`, which rounding does not change.
Tensor ConvergenceCheck::wobble(const VectorXd& sizes, uint64_t seed) const {
  const Tensor move = like(here_.x, sizes.cwiseProduct(random_signs(sizes.size(), seed)));
  return box_.interior((here_.x + move) - here_.x, here_.x);
}

// Rounding is what the slopes do not explain of a move by a few units in the last place. The last
// place itself keeps x from the minimum, too.
double ConvergenceCheck::noise() {
  if (noise_) return *noise_;
  const Eigen::ArrayXd units = curvature_.units;
  noise_ = objective_.noise(here_.value) +
           (units > 0).select(least_moves_.array() / 16 / units, 0).square().sum();
  for (uint64_t seed = 1; seed <= 3; ++seed) {
    const Tensor move = wobble(static_cast<double>(seed) * least_moves_, seed);
    const Sample near = objective_.complete(here_.x + move);
    const double explained =
        inner(where(move == 0, 0, here_.gradient / 2 + near.gradient / 2), move).item();
    const double error = std::abs(near.value - here_.value - explained);
    if (std::isfinite(error)) noise_ = std::max(*noise_, error);
  }
  return *noise_;
}

bool ConvergenceCheck::is_step_negligible(double share) const {
  // An element that ends where it began, such as at 0, has only the others to be measured by.
  const Eigen::ArrayXd units = curvature_.units;
  const double widest = (units > 0)
                            .select(on_host(step_scale_.measures_at(here_.x)).array() / units, 0)
                            .matrix()
                            .lpNorm<Eigen::Infinity>();
  const VectorXd rest = (curvature_.newton_step.array().abs() <= 1e-4 * share * widest * units)
                            .select(0, curvature_.newton_step);
  return step_scale_.size_of(like(here_.x, rest), here_.x) <= share;
}

ConvergenceCheck::Span ConvergenceCheck::across(const Tensor& way) const {
  const Sample a = objective_.complete(here_.x - way), b = objective_.complete(here_.x + way);
  const auto slope = [&](const Sample& at) { return inner(where(way == 0, 0, at.gradient), way); };
  const auto [before, middle, after] = read_together(slope(a), slope(here_), slope(b));
  return {b.value - a.value, (before + 4 * middle + after) / 3, before, after,
          std::min(a.value, b.value)};
}

// Just far enough for values to show the slope, and so near that Simpson's rule is exact.
bool ConvergenceCheck::has_wrong_gradient() {
  const double share = std::pow(objective_.epsilon(), 0.25);
  const Eigen::ArrayXd most = share * hessian_.lengths,
                       by_curvature = std::sqrt(noise()) / share * curvature_.units;
  const VectorXd sizes =
      (by_curvature > 0).select(by_curvature.min(most), most).max(8 * least_moves_.array());
  const Tensor way = wobble(sizes, 0);
  const Span span = across(way);
  if (span.least < here_.value - probe_rise * noise())
    way_down_ = on_host(span.rise < 0 ? way : -way);
  const double mismatch = std::abs(span.rise - span.simpson);
  // A kink explains up to two thirds of the change of the slope.
  return mismatch > (std::abs(span.rise) + std::abs(span.simpson)) / 20 + 0.7 * span.bend() &&
         mismatch > 16 * noise();
}

bool ConvergenceCheck::is_at_an_edge() const {
  return !std::isfinite(value_at(4 * curvature_.newton_step));
}

// It goes on for as long as the value falls.
std::optional<Sample> ConvergenceCheck::lowest_along(VectorXd move, double value) {
  if (!is_lower(value)) return {};
  for (int tries = 0; tries < 16; ++tries, move *= 4) {
    const double further = value_at(4 * move);
    if (!(further < std::exchange(value, further)) || std::isinf(further)) break;
  }
  Sample lower = objective_.complete(box_.clamped(here_.x + like(here_.x, move)));
  box_.hold_steep_elements(lower);
  if (!std::isfinite(lower.value + largest(lower.gradient).item())) return {};
  return lower;
}

std::optional<Sample> ConvergenceCheck::way_off_a_saddle() {
  const double eigenvalue = curvature_.least_eigenvalue;
  if (eigenvalue > std::cbrt(objective_.epsilon())) return {};
  VectorXd move = curvature_.flattest_way;
  const double own_size = move.cwiseQuotient(hessian_.lengths).lpNorm<Eigen::Infinity>();
  const double reach =
      std::sqrt(2 * probe_rise * noise() / std::max(std::abs(eigenvalue), objective_.epsilon()));
  move *= reach > 0 ? reach : 1e-4 / own_size;
  // Higher terms may outweigh the curvature at that reach, or rounding may hide it.
  for (const double factor : {1.0, -1.0, 1.0 / 8, 256.0}) {
    if (auto lower = lowest_along(factor * move, value_at(factor * move))) return lower;
    if (factor < 0 && eigenvalue > -std::sqrt(objective_.epsilon())) break;
  }
  return {};
}

// In a well the value rises on both sides, by the reach that the curvature gives. It probes the
// elements for which that reach is no longer small.
Verdict ConvergenceCheck::on_each_element() {
  const Eigen::ArrayXd by_curvature = std::sqrt(2 * probe_rise * noise()) * curvature_.units;
  const VectorXd reaches =
      (curvature_.units.array() > 0).select(by_curvature, hessian_.lengths / 8);
  const VectorXd doubts = reaches.cwiseQuotient(hessian_.lengths).cwiseProduct(hessian_.free);
  std::vector<int> doubtful, flat;
  for (int k = 0; k < doubts.size(); ++k) {
    if (doubts[k] > std::pow(objective_.epsilon(), 0.2)) doubtful.push_back(k);
  }
  std::ranges::sort(doubtful, {}, [&](int k) { return std::pair(-doubts[k], k); });
  for (size_t at = 0; at < doubtful.size(); ++at) {
    const int k = doubtful[at];
    bool is_flat = at >= most_probed_elements && curvature_.units[k] == 0 && !flat.empty();
    double rises = 0;
    for (const double side : {reaches[k], -reaches[k]}) {
      if (at >= most_probed_elements) break;
      const VectorXd move = side * VectorXd::Unit(reaches.size(), k);
      const double value = value_at(move);
      if (auto lower = lowest_along(move, value)) return {Status::running, {}, std::move(*lower)};
      rises += value - here_.value;
      const bool is_blocked = !box_.is_open() && !box_.holds(here_.x + like(here_.x, move));
      is_flat = is_flat || (value <= here_.value + 4 * noise() && !is_blocked);
    }
    const bool is_as_expected = rises > probe_rise * noise() && rises < 4 * probe_rise * noise();
    if (is_flat && !is_as_expected) flat.push_back(k);
  }
  std::ranges::sort(flat);
  return flat.empty() ? on_runaways() : on_plateau(flat);
}

// Elements may grow together until only their ratio counts, as the centre and the width of a peak
// do on the way to a constant. Each has an effect alone, and yet the valley has no end.
Verdict ConvergenceCheck::on_runaways() {
  if (curvature_.least_eigenvalue > std::cbrt(objective_.epsilon())) return {Status::converged};
  std::vector<int> far = step_scale_.runaways_at(here_.x);
  std::vector<std::vector<int>> groups;
  if (far.size() > 2) groups.push_back(far);
  far.resize(std::min(far.size(), most_probed_runaways));
  for (size_t i = 0; i < far.size(); ++i) {
    for (size_t j = 0; j < i; ++j) groups.push_back({far[i], far[j]});
  }
  const VectorXd x = on_host(here_.x);
  for (std::vector<int>& group : groups) {
    VectorXd doubling = VectorXd::Zero(x.size());
    for (const int k : group) doubling[k] = x[k];
    if (!box_.is_open() && !box_.holds(here_.x + like(here_.x, doubling))) continue;
    const double slack =
        probe_rise * noise() + std::sqrt(objective_.epsilon()) * std::abs(here_.value);
    if (!(value_at(doubling) <= here_.value + slack)) continue;
    std::ranges::sort(group);
    return {Status::no_progress,
            join(names_of(group), " run away together, along a flat valley; try another start"),
            {},
            true};
  }
  return {Status::converged};
}

VectorXd used_elements(const Objective& objective, const Tensor& x) {
  const Sample taped = objective.evaluate(x);
  const std::optional<Sparsity> used = sparsity_of(taped.output, taped.root, x.numel());
  if (!used) return VectorXd::Ones(x.numel());
  VectorXd marks = VectorXd::Zero(x.numel());
  for (const auto k : used->columns) marks[k] = 1;
  return marks;
}

// As the place of a peak is, while a bound holds its height at 0: it has a slope once that is let
// go.
bool ConvergenceCheck::are_silenced_by_bounds(const std::vector<int>& elements) const {
  const VectorXd is_held = VectorXd::Ones(hessian_.free.size()) - hessian_.free;
  if (is_held.isZero(0)) return false;
  const VectorXd slopes = on_host(here_.gradient);
  const VectorXd inwards =
      is_held.cwiseProduct(slopes.cwiseSign()).cwiseProduct(hessian_.lengths) / 8;
  const auto slopes_after = [&](const VectorXd& move) {
    return on_host(objective_.complete(box_.clamped(here_.x + like(here_.x, move))).gradient);
  };
  // The elements move aside too, as a slope may be 0 by symmetry. One that has stayed at 0 has no
  // length of its own, and so a length of 1 is tried as well.
  return std::ranges::any_of(std::array{0.0, 1.0}, [&](double least_length) {
    VectorXd aside = VectorXd::Zero(slopes.size());
    for (const int k : elements) aside[k] = std::max(hessian_.lengths[k], least_length) / 16;
    const VectorXd held = slopes_after(aside), freed = slopes_after(aside + inwards);
    return std::ranges::all_of(elements, [&](int k) {
      return held[k] == 0 && std::abs(freed[k]) * aside[k] > objective_.noise(here_.value);
    });
  });
}

// An element that the function does not use at all is no reason for doubt.
Verdict ConvergenceCheck::on_plateau(const std::vector<int>& all) const {
  const VectorXd is_used = used_elements(objective_, here_.x);
  std::vector<int> elements = all;
  std::erase_if(elements, [&](int k) { return is_used[k] == 0; });
  if (elements.empty()) return {Status::converged, join(names_of(all), " no effect")};
  if (are_silenced_by_bounds(elements))
    return {Status::converged,
            join(names_of(all), " no effect while other elements are on their bounds")};
  return {Status::no_progress,
          join(names_of(all), " no effect here, as on a plateau; try another start"),
          {},
          true};
}

Verdict ConvergenceCheck::of_stationary_point() {
  if (here_.x.empty()) return {Status::converged};
  if (has_wrong_gradient()) return {Status::no_progress, wrong_gradient_note};
  if (curvature_.gain > 0 && is_at_an_edge()) return {Status::no_progress, edge_note};
  // At the tip of a cone, neither the slope nor the curvature shows that all ways lead down.
  std::optional<Sample> lower =
      way_down_ ? lowest_along(*way_down_, value_at(*way_down_)) : std::nullopt;
  if (!lower) lower = way_off_a_saddle();
  if (!lower && curvature_.gain > 0) {
    const VectorXd beyond =
        64 * curvature_.newton_step;  // Newton's steps never cross an inflection
    lower = lowest_along(beyond, value_at(beyond));
  }
  return lower ? Verdict{Status::running, {}, std::move(*lower)} : on_each_element();
}

Verdict ConvergenceCheck::of_dead_end() {
  if (has_wrong_gradient()) return {Status::no_progress, wrong_gradient_note};
  // Where it is smooth, the slope changes in proportion to the distance.
  const Tensor way = wobble(std::pow(objective_.epsilon(), 0.25) * hessian_.lengths, 0);
  const Span wide = across(way), narrow = across(way / 64);
  if (!std::isfinite(narrow.rise) || is_at_an_edge()) return {Status::no_progress, edge_note};
  if (64 * narrow.bend() > wide.bend() / 4 && narrow.bend() > noise()) {
    // In one variable, a kink that stops all progress is a minimum.
    if (here_.x.numel() == 1 && narrow.before <= 0 && narrow.after >= 0) return {Status::converged};
    return {Status::no_progress,
            "the function has a kink here, where gradients cannot show a minimum"};
  }
  return {Status::no_progress};
}

}  // namespace reel::detail
