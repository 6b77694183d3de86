#include "gradcheck/checker.h"

#include <reel/grad.h>
#include <reel/internal/checks.h>
#include <reel/internal/subtape.h>
#include <reel/internal/transaction.h>
#include <reel/ops.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "gradcheck/rounding.h"
#include "tape/compound_op.h"

namespace reel::detail {
namespace {

using Kind = Finding::Kind;
using Numbers = std::vector<double>;

constexpr size_t enough_evidence = 48;
constexpr int64_t largest_jacobian = 100'000'000;
/// Each pass is repeated with its cotangent times this. A pullback must be linear, and one that
/// ignores its gradient, or drops its sign, is right for a cotangent of 1.
constexpr double second_seed = -3.7;
/// Two passes agree to this relative error, unless their derivative is a mere residue of rounding.
constexpr double repeatable = 1e-9, repeatable_in_f32 = 1e-4;
/// A derivative counts as drowned where it is known no better than this, absolutely and relatively.
constexpr double coarse = 1e-3;

double inner(const Numbers& a, const Numbers& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

std::string index_text(const Shape& shape, int64_t position) {
  Shape index = shape;
  for (int axis = rank_of(shape) - 1; axis >= 0; position /= shape[axis--]) {
    index.set(axis, position % shape[axis]);
  }
  return shape.size() == 0 ? "" : join(" at ", index);
}

/// A "row" is one output, or in fast mode one random combination of them all.
class Checker {
 public:
  Checker(const Subject& f, const Tensors& inputs, const GradcheckOptions& options,
          const std::function<std::string(size_t)>& name)
      : f_(f), inputs_(inputs), options_(options), name_(name) {
    for (const Tensor& input : inputs) points_.push_back(input.to_vector<double>());
  }

  Outcome run() {
    differentiate();
    const auto is_finite = [](double value) { return std::isfinite(value); };
    if (!std::ranges::all_of(values_, is_finite)) doubt("the function's value is not finite");
    if (std::ranges::any_of(change_at(inputs_), [](double d) { return std::abs(d) > 0; })) {
      return {{}, "two calls at the same point gave different values"};
    }
    measure_noise();
    for (size_t k = 0; k < inputs_.size() && !noise_.empty(); ++k) {
      const int64_t before = outcome_.agreeing;
      options_.fast ? check_directions(k) : check_elements(k);
      const bool is_blind = outcome_.agreeing == before && !points_[k].empty();
      outcome_.has_blind_input |= is_blind;
      outcome_.has_drowned |= is_blind && has_true_derivative(k);
    }
    for (size_t k = 0; k < forward_.size() && outcome_.wrong.empty() && outcome_.doubt.empty(); ++k)
      check_forward_mode(k);
    return std::move(outcome_);
  }

 private:
  /// Fills in the value, the derivatives and the rounding bound of each row.
  void differentiate() {
    RoundingWatcher watcher;
    Tensors roots;
    const Subject watched = [&](const Tensors& xs) {
      for (const Tensor& x : xs) watcher.remember(x);
      return f_(xs);
    };
    const Tensor y = evaluate(watched, inputs_, roots);
    outcome_.has_cut = watcher.saw_cut;
    shape_ = y.shape();
    values_ = y.to_vector<double>();
    int64_t elements = 0;
    for (const Tensor& input : inputs_) elements += input.numel();
    if (!options_.fast && y.numel() > largest_jacobian / std::max<int64_t>(elements, 1)) {
      fail("gradcheck", y.numel(), " outputs by ", elements,
           " inputs are too many to check one by ", "one; use {.fast = true}");
    }
    const Subtape pass("gradcheck", y, roots);
    analytic_.resize(inputs_.size());
    repeated_.resize(inputs_.size());
    const Tensor weights = flatten(weights_like(y, 0));
    weights_ = weights.to_vector<double>();
    const auto add_row = [&](std::vector<std::vector<Numbers>>& table, const Tensor& seed,
                             double factor) {
      const Tensors gradients = pass.gradients(reshape(seed, shape_), {.retain_graph = true});
      for (size_t k = 0; k < inputs_.size(); ++k) {
        for (double& slope : table[k].emplace_back(gradients[k].to_vector<double>()))
          slope /= factor;
      }
    };
    for (int64_t row = 0; row < (options_.fast ? 1 : y.numel()); ++row) {
      Tensor seed = options_.fast ? weights : zeros_like(weights);
      if (!options_.fast) seed.set({row}, weights_[row]);
      const double factor = cotangent_of(row);
      add_row(repeated_, seed * second_seed, factor * second_seed);
      watcher.forget_pass();
      add_row(analytic_, seed, factor);
      const double size = sum(abs(where(seed == 0, 0, seed * flatten(y.detach())))).item();
      noise_.push_back((watcher.take_bound() + epsilon_of(y.dtype()) * size) / std::abs(factor));
    }
    // Forward mode passes an opaque op by running its pullback for each output, so it adds nothing.
    for (size_t k = 0; k < inputs_.size() && pass.transparency() != Transparency::opaque; ++k) {
      Tensors seeds(inputs_.size());
      seeds[k] = tensor(direction_of(k), inputs_[k].shape())
                     .to(inputs_[k].dtype())
                     .to(inputs_[k].device());
      const Tensor tangent = pass.tangents(seeds, false)[0];
      const Numbers slopes =
          tangent.defined() ? tangent.to_vector<double>() : Numbers(values_.size());
      forward_.push_back(options_.fast ? Numbers{inner(slopes, weights_)} : slopes);
    }
    levels_ = options_.fast ? Numbers{inner(values_, weights_)} : values_;
    is_single_ = watcher.saw_f32 || y.dtype() == f32;
    if (is_single_ && !options_.rtol) {
      doubt("the function computes in f32, which hides small errors; use f64 or set rtol");
    }
  }

  /// The factor of a row's first pass. In fast mode the row is that pass's combination itself.
  [[nodiscard]] double cotangent_of(size_t row) const { return options_.fast ? 1 : weights_[row]; }

  /// Whether some derivative in input k is neither 0 nor what rounding has left of 0.
  [[nodiscard]] bool has_true_derivative(size_t k) const {
    for (size_t row = 0; row < analytic_[k].size(); ++row) {
      for (size_t j = 0; j < points_[k].size(); ++j) {
        const double slope = analytic_[k][row][j];
        if (std::abs(slope - repeated_[k][row][j]) < repeatable * std::abs(slope)) return true;
      }
    }
    return false;
  }

  /// Fourth differences over tiny steps are pure noise (Moré and Wild, "Estimating computational
  /// noise", 2011). They reveal what the tape cannot: rounding inside custom ops.
  void measure_noise() {
    std::vector<Numbers> table;
    for (int i = 1; i <= 8; ++i) {
      Tensors moved;
      for (size_t k = 0; k < inputs_.size(); ++k) {
        moved.push_back(inputs_[k] * (1 + i * 1e-6 * weights_like(inputs_[k], k + 1)));
      }
      table.push_back(change_at(moved));
    }
    is_noisy_.resize(noise_.size());
    for (size_t row = 0; row < noise_.size(); ++row) {
      Numbers sizes;
      for (size_t i = 0; i + 4 < table.size(); ++i) {
        const auto at = [&](size_t j) { return table[i + j][row]; };
        sizes.push_back(std::abs(at(0) - 4 * at(1) + 6 * at(2) - 4 * at(3) + at(4)) / 4);
      }
      measured_noise_.push_back(std::isfinite(sizes[0] + sizes[3]) ? std::ranges::max(sizes) : 0);
      is_noisy_[row] = measured_noise_[row] > 1e5 * noise_[row];
    }
  }

  /// Each row's change from the point to `moved`. NaN if `f` refuses them or changes its shape.
  [[nodiscard]] Numbers change_at(const Tensors& moved) const {
    Numbers change(values_.size(), NAN);
    try {
      Tensors roots;
      const Tensor y = evaluate(f_, moved, roots);
      if (y.shape() == shape_) y.copy_to(change);
    } catch (const Error&) {
      change.assign(values_.size(), NAN);
    }
    for (size_t i = 0; i < change.size(); ++i) change[i] -= values_[i];
    return options_.fast ? Numbers{inner(change, weights_)} : change;
  }

  /// The changes along `direction`, which moves the elements of input k from `first` on.
  [[nodiscard]] auto changes_along(size_t k, size_t first,
                                   std::span<const double> direction) const {
    return [=, this](double t) {
      Numbers point = points_[k];
      for (size_t j = 0; j < direction.size(); ++j) point[first + j] += t * direction[j];
      Tensors moved = inputs_;
      moved[k] = tensor(point, moved[k].shape()).to(moved[k].dtype()).to(moved[k].device());
      return change_at(moved);
    };
  }

  /// Holds reverse mode against those changes.
  std::vector<Finding> along(size_t k, size_t first, std::span<const double> direction,
                             double scale, double reach) {
    const auto slopes_of = [&](const std::vector<Numbers>& rows) {
      Numbers slopes;
      for (const Numbers& row : rows) {
        const auto from = row.begin() + static_cast<ptrdiff_t>(first);
        slopes.push_back(std::inner_product(direction.begin(), direction.end(), from, 0.0));
      }
      return slopes;
    };
    const Numbers slopes = slopes_of(analytic_[k]), repeated = slopes_of(repeated_[k]);
    std::vector<Finding> findings = compare_allowing_noise(
        {changes_along(k, first, direction), slopes, levels_, noise_, scale, reach});
    for (size_t row = 0; row < findings.size(); ++row)
      check_linearity(findings[row], repeated[row], row);
    return findings;
  }

  /// Holds the derivative of a row's second pass against the finding about its first.
  void check_linearity(Finding& finding, double second, size_t row) const {
    const double rtol = options_.rtol.value_or(0),
                 rounding = is_single_ ? repeatable_in_f32 : repeatable;
    const bool are_alike =
        !std::isfinite(finding.analytic) ||
        std::abs(second - finding.analytic) <=
            finding.error + std::max(rtol, rounding) * std::abs(finding.analytic);
    if (are_alike || finding.kind > Kind::differs) return;
    if (finding.kind == Kind::differs) {
      finding.cotangent = cotangent_of(row);
    } else if (!is_within_error(finding, second, rtol)) {
      finding = {Kind::differs, second, finding.numeric, finding.error,
                 cotangent_of(row) * second_seed};
    }
  }

  /// Compares under the rounding bound of the tape. The measured noise may really be curvature, so
  /// it is added only for the derivatives that fail without it.
  std::vector<Finding> compare_allowing_noise(Section section) {
    const double rtol = options_.rtol.value_or(0);
    std::vector<Finding> findings = compare(section, rtol);
    const auto is_settled = [](const Finding& f) { return f.kind <= Kind::unresolved; };
    if (std::ranges::all_of(findings, is_settled)) return findings;
    Numbers louder = noise_;
    for (size_t i = 0; i < louder.size(); ++i) louder[i] += measured_noise_[i];
    section.noise = louder;
    const std::vector<Finding> again = compare(section, rtol);
    for (size_t i = 0; i < findings.size(); ++i) {
      if (is_settled(findings[i])) continue;
      const bool is_erratic = findings[i].kind == Kind::erratic || again[i].kind == Kind::erratic;
      if (is_erratic && !is_settled(again[i])) continue;  // then it was curvature
      findings[i] = again[i];
      if (again[i].kind == Kind::unresolved && is_noisy_[i] && !options_.rtol) {
        doubt("the function is far noisier than f64, as if it used f32 inside; set rtol");
      }
    }
    return findings;
  }

  /// The size of an element; for a 0, that of its neighbours.
  [[nodiscard]] Numbers sizes_of(size_t k) const {
    Numbers sizes = points_[k];
    double largest = 0;
    for (double& size : sizes) {
      size = std::isfinite(size) ? std::abs(size) : 0;
      largest = std::max(largest, size);
    }
    std::ranges::replace(sizes, 0.0, largest > 0 ? largest : 1);
    return sizes;
  }

  void check_element(size_t k, size_t j, double size) {
    const double unit = 1;
    const std::vector<Finding> findings = along(k, j, {&unit, 1}, size, std::max(size, 1.0));
    for (size_t row = 0; row < findings.size(); ++row) {
      note(findings[row], [&] {
        const std::string output =
            options_.fast && values_.size() > 1
                ? "a random sum of the outputs"
                : "the output" + index_text(shape_, static_cast<int64_t>(row));
        return join("the derivative of ", output, " in ", name_(k),
                    index_text(inputs_[k].shape(), static_cast<int64_t>(j)), " (value ",
                    points_[k][j], ")");
      });
    }
  }

  void check_elements(size_t k) {
    const Numbers sizes = sizes_of(k);
    for (size_t j = 0; j < sizes.size() && outcome_.wrong.size() < enough_evidence; ++j) {
      check_element(k, j, sizes[j]);
    }
  }

  /// One direction moves each element by its own size; another moves all alike, so that small
  /// elements count too.
  void check_directions(size_t k) {
    const Numbers sizes = sizes_of(k);
    if (sizes.empty()) return;
    const double largest = std::ranges::max(sizes);
    for (const bool relative : {true, false}) {
      Numbers direction = weights_like(inputs_[k], 2 * k + (relative ? 1 : 2)).to_vector<double>();
      for (size_t j = 0; j < sizes.size(); ++j) direction[j] *= relative ? sizes[j] : largest;
      const auto test = [&](size_t first, size_t count) {
        const std::span part = std::span(direction).subspan(first, count);
        return along(k, first, part, 1, std::max(1 / largest, 1.0))[0];
      };
      const Finding whole = test(0, sizes.size());
      if (whole.kind == Kind::differs) {
        size_t first = 0;  // bisects to a wrong element
        for (size_t count = sizes.size(); count > 1; count -= count / 2) {
          if (test(first, count - count / 2).kind != Kind::differs) first += count / 2;
        }
        const size_t known = outcome_.wrong.size();
        check_element(k, first, sizes[first]);
        if (outcome_.wrong.size() > known) return;
      }
      if (relative || whole.kind == Kind::differs) {
        note(whole, [&] { return "the derivative along a random direction of " + name_(k); });
      }
    }
  }

  /// The tangent for forward mode, which moves each element of input k by about its own size.
  [[nodiscard]] Numbers direction_of(size_t k) const {
    Numbers direction = weights_like(inputs_[k], k + 1).to_vector<double>();
    std::ranges::transform(direction, sizes_of(k), direction.begin(), std::multiplies());
    return direction;
  }

  /// Reverse mode has passed. Where forward mode departs from it, finite differences decide.
  void check_forward_mode(size_t k) {
    const Numbers direction = direction_of(k);
    std::vector<Finding> findings;
    for (size_t row = 0; row < forward_[k].size(); ++row) {
      const double reverse = inner(analytic_[k][row], direction);
      const double allowed = (is_single_ ? repeatable_in_f32 : repeatable) * std::abs(reverse);
      if (!(std::abs(forward_[k][row] - reverse) > allowed)) continue;
      if (findings.empty())
        findings = compare_allowing_noise(
            {changes_along(k, 0, direction), forward_[k], levels_, noise_, 1, 1});
      if (findings[row].kind != Kind::differs ||
          !is_within_error(findings[row], reverse, options_.rtol.value_or(0)))
        continue;
      note(findings[row], [&] {
        return join("in forward mode, the derivative along a random direction of ", name_(k));
      });
    }
  }

  void note(const Finding& finding, const auto& place) {
    if (finding.kind == Kind::agrees || finding.kind == Kind::differs) {
      const double size = std::max(std::abs(finding.analytic), std::abs(finding.numeric));
      const double error = size == 0 ? 0 : std::abs(finding.analytic - finding.numeric) / size;
      outcome_.max_error = std::max(outcome_.max_error, std::isnan(error) ? HUGE_VAL : error);
      outcome_.agreeing += finding.kind == Kind::agrees && size > 0 ? 1 : 0;
    }
    if (finding.kind == Kind::differs && outcome_.wrong.size() < enough_evidence) {
      outcome_.wrong.push_back({finding, place()});
    } else if (finding.kind == Kind::rough) {
      outcome_.has_kink = true;
      doubt(place() + " meets a kink, a tie or a jump; try another point");
    } else if (finding.kind == Kind::unresolved) {
      outcome_.has_drowned |= finding.error > coarse * std::max(std::abs(finding.analytic), 1.0);
    } else if (finding.kind == Kind::erratic) {
      outcome_.has_erratic = true;
      doubt(place() +
            " cannot be judged: the function varies faster than finite differences can follow");
    } else if (finding.kind == Kind::not_finite) {
      doubt(place() + " has no finite differences: the function is not finite nearby");
    }
  }

  void doubt(const std::string& reason) {
    if (outcome_.doubt.empty()) outcome_.doubt = reason;
  }

  const Subject& f_;
  const Tensors& inputs_;
  const GradcheckOptions& options_;
  const std::function<std::string(size_t)>& name_;
  std::vector<Numbers> points_;                 // by input
  std::vector<std::vector<Numbers>> analytic_;  // by input, then row
  std::vector<std::vector<Numbers>> repeated_;  // the same, from the second passes
  std::vector<Numbers> forward_;                // by input, then row: along `direction_of`
  Shape shape_;                                 // of the output
  Numbers values_, weights_;                    // by output
  Numbers levels_, noise_, measured_noise_;     // by row
  std::vector<bool> is_noisy_;
  bool is_single_ = false;  // the function computes in f32
  Outcome outcome_;
};

}  // namespace

Tensor evaluate(const Subject& f, const Tensors& inputs, Tensors& roots) {
  const Transaction dropped;
  const Scoped taping(modes.taping, true);
  for (const Tensor& input : inputs) roots.push_back(fresh_root(input.detach()));
  Tensor y = f(roots);
  if (!y.defined()) fail("gradcheck", "the function returned an undefined tensor");
  if (!is_floating(y.dtype())) {
    fail("gradcheck", "the function must return f32 or f64, got ", y.dtype());
  }
  return y;
}

Outcome check(const Subject& f, const Tensors& inputs, const GradcheckOptions& options,
              const std::function<std::string(size_t)>& name) {
  return Checker(f, inputs, options, name).run();
}

Tensor weights_like(const Tensor& like, uint64_t seed) {
  const Transaction dropped;
  manual_seed(seed);
  const Tensor draws = 2 * rand_like(like) - 1;
  return draws + where(draws < 0, -0.5, 0.5).to(like.dtype());
}

}  // namespace reel::detail
