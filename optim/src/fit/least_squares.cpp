// Levenberg-Marquardt as a trust-region method: Moré, "The Levenberg-Marquardt algorithm:
// implementation and theory" (1978). A robust loss weights the rows anew at each point.
#include <reel/internal/vectors.h>
#include <reel/optim/least_squares.h>

#include <cfloat>

#include "fit/jacobian.h"
#include "minimize/implicit.h"
#include "settings.h"

namespace reel::optim {
namespace {

using namespace detail;

constexpr const char* op = "least_squares";
/// After so many steps in a row that the radius cuts short, the fit is taken to crawl along a
/// valley.
constexpr int least_crawl = 20;
constexpr int most_corrections = 4;
/// While it crawls, no scale is over so many times the length of its column.
constexpr double stale_scale = 2;

/// Keeps the residuals of the latest evaluation for the fit.
struct Cost {
  Tensor operator()(const Tensor& residuals) const {
    require_floating(op, residuals);
    *latest = residuals;
    const Tensor squares = square(residuals.to(f64));
    if (!loss) return sum(squares);
    const Tensor costs = loss(squares);
    require_shape(op, "the loss of the squares", costs, squares.shape());
    return sum(costs);
  }

  RobustLoss loss;
  std::shared_ptr<Tensor> latest = std::make_shared<Tensor>();
};

class Fit {
 public:
  Fit(Objective objective, Cost cost, const Tensor& x0, const LeastSquaresOptions& options)
      : objective_(std::move(objective)),
        cost_(std::move(cost)),
        options_(options),
        box_(op, options.lower, options.upper, x0),
        start_(box_.clamped(x0.detach())),
        scales_(VectorXd::Zero(x0.numel())) {
    require_at_least_zero(op, "max_iterations", options.max_iterations);
    require_at_least_zero(op, "tolerance", options.tolerance.value_or(0));
  }

  Result run() {
    Status status = descend();
    if (is_on_plateau_ && iterations_ > 0) {  // bold steps may have led there
      const auto first = std::tuple(here_.sample, status, note_);
      caution_ = 1e-3;
      status = descend();
      if (status != Status::stopped && !(here_.sample.value < std::get<Sample>(first).value))
        std::tie(here_.sample, status, note_) = first;
    }
    const Sample& end = here_.sample;
    const bool is_taped = options_.differentiable && status != Status::not_finite;
    const Tensor x =
        is_taped ? differentiable_solution(objective_, box_, end, step_scale()) : end.x;
    *cost_.latest = {};
    if (!objective_.variables().empty()) unpack(end.x, objective_.variables());
    commit(end.effects);
    const Tensor& gradient = end.true_gradient.defined() ? end.true_gradient : end.gradient;
    return {x,           gradient.defined() ? gradient : full_like(end.x, NAN),
            end.value,   status,
            iterations_, objective_.evaluations(),
            jacobians_,  note_};
  }

 private:
  struct Position {
    Sample sample;
    Tensor residuals;  // on the tape, until it has its Jacobian
    std::unique_ptr<Jacobian> jacobian;
    VectorXd free;  // 0 where a bound holds an element, and else 1
  };

  [[nodiscard]] StepScale step_scale() const { return {start_, 0, objective_.epsilon()}; }

  Status descend() {
    here_ = evaluate(start_);
    scales_.setZero();
    radius_ = 0;
    short_steps_ = 0;
    note_.clear();
    Status status = linearize(here_) ? Status::running : Status::not_finite;
    while (status == Status::running) status = iterate();
    return status;
  }

  /// No longer than the residuals, or than x itself, unless that is 0 or near it.
  [[nodiscard]] double first_radius(const VectorXd& x) const {
    const double length = here_.jacobian->residuals.norm(), own = units().cwiseProduct(x).norm();
    return caution_ * (own > 0 ? std::clamp(own, 1e-3 * length, length) : length);
  }

  Position evaluate(const Tensor& x) {
    *cost_.latest = {};
    Position at{objective_.evaluate(x), std::move(*cost_.latest), {}, {}};
    at.sample.value = std::exchange(at.sample.output, {}).item();
    if (at.residuals.defined()) objective_.note_precision(at.residuals.dtype());
    return at;
  }

  /// The roots of the loss's slopes, which make J'r half of the cost's gradient.
  [[nodiscard]] VectorXd weights_for(const Tensor& residuals) const {
    if (!cost_.loss) return {};
    const Function total = [&](const Tensor& squares) { return sum(cost_.loss(squares)); };
    const VectorXd slopes =
        on_host(value_and_grad(total, square(residuals.detach().to(f64))).derivative);
    if ((slopes.array() < 0).any()) fail(op, "the loss must not fall as a square grows");
    return slopes.cwiseSqrt();
  }

  /// False unless the value and the Jacobian are finite, as far as no bound holds their elements.
  bool linearize(Position& at) {
    Sample& sample = at.sample;
    if (!std::isfinite(sample.value)) return false;
    if (here_.jacobian && at.residuals.numel() != here_.jacobian->residuals.size())
      fail(op, "the number of residuals changes from call to call");
    ++jacobians_;
    try {
      at.jacobian = linearizer_(at.residuals, sample.root, weights_for(at.residuals));
    } catch (const NumericalError&) {
      return false;
    }
    at.residuals = {};
    sample.gradient = like(sample.x, 2 * at.jacobian->slopes);
    box_.hold_steep_elements(sample);
    at.free = box_.is_open()
                  ? VectorXd::Ones(scales_.size())
                  : on_host(box_.free_part(ones_like(sample.x), sample.x, sample.gradient));
    VectorXd& lengths = at.jacobian->lengths;
    lengths = (at.free.array() > 0 || lengths.array().isFinite()).select(lengths, 0);
    return lengths.allFinite();
  }

  [[nodiscard]] VectorXd units() const { return (scales_.array() > 0).select(scales_, 1); }
  [[nodiscard]] std::unique_ptr<LinearModel> model_at(const Position& at) const {
    return at.jacobian->model(at.free.cwiseQuotient(units()), objective_.epsilon());
  }

  /// Whether a change of the value may be rounding, if each residual is as exact as its largest
  /// term.
  [[nodiscard]] bool is_noise(double change, const VectorXd& x) const {
    const Jacobian& jacobian = *here_.jacobian;
    const double epsilon = objective_.epsilon(), length = jacobian.residuals.norm();
    const double most = epsilon * (jacobian.lengths.dot(x.cwiseAbs()) + length);
    if (change > 4 * most * (length + most) + objective_.noise(here_.sample.value)) return false;
    const VectorXd sizes = jacobian.residuals.cwiseAbs();
    const VectorXd errors =
        epsilon * (jacobian.absolute_times(x.cwiseAbs().cwiseProduct(here_.free)) + sizes);
    return change <= std::max(4 * errors.dot(sizes + errors), objective_.noise(here_.sample.value));
  }

  /// An element at a bound that the step would cross is held too, and the others make up for it.
  void hold_blocked_elements(std::unique_ptr<LinearModel>& model) {
    const Tensor& x = here_.sample.x;
    for (int pass = 0; pass < 3 && !box_.is_open(); ++pass) {
      const VectorXd open = on_host(
          box_.unblocked(ones_like(x), x, like(x, model->step_within(radius_).cwiseSign())));
      const VectorXd free = here_.free.cwiseProduct(open);
      if (free == here_.free) return;
      here_.free = free;
      model = model_at(here_);
    }
  }

  Status iterate() {
    if (here_.sample.value == 0 || here_.sample.x.empty()) return Status::converged;
    if (iterations_ >= options_.max_iterations) return Status::max_iterations;
    const VectorXd x = on_host(here_.sample.x);
    // Along a valley, columns shrink by many orders, and their old lengths would freeze the
    // elements.
    const bool crawls = short_steps_ >= least_crawl && caution_ == 1;
    const VectorXd& lengths = here_.jacobian->lengths;
    scales_ = crawls ? scales_.cwiseMin(stale_scale * lengths).cwiseMax(lengths).eval()
                     : scales_.cwiseMax(lengths);
    const VectorXd unit = units();
    if (radius_ == 0) radius_ = first_radius(x);
    std::unique_ptr<LinearModel> model = model_at(here_);
    hold_blocked_elements(model);
    for (int tries = 0, blind_tries = 0; tries < 60; ++tries) {
      const VectorXd wanted = model->step_within(radius_).cwiseProduct(here_.free);
      const double length = wanted.norm();
      const Tensor target = box_.clamped(like(here_.sample.x, x + wanted.cwiseQuotient(unit)));
      const VectorXd step =
          (on_host(target) - x).cwiseProduct(unit);  // as bounds and rounding leave it
      const double promised = model->gain(step);
      if (!(step.norm() > 0)) break;
      if (!(promised > 0)) {
        radius_ = length / 4;
        continue;
      }
      const double least_fall = options_.tolerance.value_or(0) * here_.sample.value;
      if (tries > 0 && promised < least_fall) return Status::converged;
      Position trial = evaluate(target);
      const double fall = here_.sample.value - trial.sample.value;
      // A step that only the radius has kept short says nothing of what is left to gain.
      const bool is_cut_short = length > 0.9 * radius_ && fall > 0.75 * promised;
      if (fall > 0 && std::max(fall, promised / 4) < least_fall && !is_cut_short &&
          linearize(trial))
        return accept(std::move(trial), length) == Status::stopped ? Status::stopped
                                                                   : Status::converged;
      const bool is_as_promised = fall > promised / 4 && fall < 4 * promised &&
                                  fall > 16 * objective_.noise(here_.sample.value);
      if (!is_as_promised && is_noise(std::max(promised, std::abs(fall) / 4), x)) {
        // Values may tell no more. The digits that remain come from steps that keep getting
        // smaller.
        if (linearize(trial) && model_at(trial)->step_within(2 * radius_).norm() < 0.95 * length)
          return accept(std::move(trial), length);
        if (++blind_tries > 2 || promised < 16 * objective_.noise(here_.sample.value)) break;
        radius_ = length / 4;
        continue;
      }
      if (crawls && fall < promised / 4) {
        if (std::optional<Position> better = corrected(trial, length, promised)) {
          radius_ = 2 * length;
          return accept(std::move(*better), length);
        }
      }
      const bool is_good = fall > 1e-4 * promised && linearize(trial);
      if (is_good) short_steps_ = length > 0.9 * radius_ ? short_steps_ + 1 : 0;
      if (!is_good || fall < promised / 4) radius_ = length / 4;
      if (is_good && fall > (crawls ? 0.25 : 0.75) * promised)
        radius_ = std::max(radius_, 2 * length);
      if (is_good) return accept(std::move(trial), length);
    }
    return inspect(model->gain(model->step_within(1e3 * here_.jacobian->residuals.norm())));
  }

  /// In a curved valley, a long step along the floor ends up the wall, and so only very short ones
  /// are accepted. This goes back down from the trial, by shorter steps, and gives the point if it
  /// keeps the promise of the first one.
  std::optional<Position> corrected(const Position& trial, double length, double promised) {
    Position at = evaluate(trial.sample.x);
    for (int k = 0; k < most_corrections && linearize(at); ++k) {
      if (here_.sample.value - at.sample.value > promised / 4) return at;
      const VectorXd step = model_at(at)->step_within(length / 2).cwiseProduct(at.free);
      Position next = evaluate(
          box_.clamped(like(at.sample.x, on_host(at.sample.x) + step.cwiseQuotient(units()))));
      if (!(next.sample.value < at.sample.value)) break;
      at = std::move(next);
    }
    return {};
  }

  Status accept(Position to, double length) {
    const Sample from = std::exchange(here_, std::move(to)).sample;
    const Sample& at = here_.sample;
    ++iterations_;
    if (!options_.callback) return Status::running;
    const Iterate iterate{iterations_,
                          objective_.evaluations(),
                          at.x,
                          box_.free_part(at.gradient, at.x, at.gradient),
                          at.x - from.x,
                          box_.free_part(at.gradient - from.gradient, at.x, at.gradient),
                          at.value,
                          length,
                          hvp_of(objective_, box_, at)};
    return options_.callback(iterate) ? Status::running : Status::stopped;
  }

  /// Goes on afresh from x, if it is clearly lower.
  std::optional<Status> jump_to(const Tensor& x, double least_fall) {
    Position trial = evaluate(x);
    if (!(here_.sample.value - trial.sample.value > least_fall) || !linearize(trial)) return {};
    radius_ = 0;
    scales_.setZero();
    return accept(std::move(trial), 1);
  }

  /// The usual end of a fit of a few elements needs no second derivatives. A short move of each
  /// element must change the value as the slopes say, and the slopes by a clearly positive Hessian.
  bool is_in_a_clear_well(const VectorXd& x) {
    constexpr Eigen::Index most_elements = 8;
    const Eigen::ArrayXd lengths = here_.jacobian->lengths;
    if (x.size() > most_elements || (here_.free.array() == 0).any() || (lengths == 0).any())
      return false;
    const double share = std::pow(objective_.epsilon(), 0.25);
    const Eigen::ArrayXd sizes = (share * here_.jacobian->residuals.norm() / lengths)
                                     .max(std::pow(share, 1.5) * x.array().abs());
    if ((sizes > 1e-2 * step_scale().lengths_at(here_.sample.x).array()).any()) return false;
    const VectorXd slopes = here_.jacobian->slopes;
    MatrixXd hessian(x.size(), x.size());
    for (Eigen::Index k = 0; k < x.size(); ++k) {
      const Tensor target = like(here_.sample.x, x + sizes[k] * VectorXd::Unit(x.size(), k));
      if (!box_.holds(target)) return false;
      Position near = evaluate(target);
      if (!linearize(near)) return false;
      const double move = on_host(target)[k] - x[k], rise = near.sample.value - here_.sample.value;
      if (!(std::abs(move * (slopes[k] + near.jacobian->slopes[k]) - rise) < 1e-2 * rise))
        return false;
      hessian.col(k) = (near.jacobian->slopes - slopes).array() / lengths / (move * lengths[k]);
    }
    const double doubt = (hessian - hessian.transpose()).norm() + 4 * share;
    const double least = Eigensystem(hessian).values[0];
    return least > 4 * doubt && is_noise((slopes.array() / lengths).square().sum() / least / 16, x);
  }

  // With large residuals the linear model promises too much, and the true curvature decides.
  Status inspect(double promised) {
    const VectorXd x = on_host(here_.sample.x);
    if (is_noise(promised, x) && is_in_a_clear_well(x)) return Status::converged;
    ConvergenceCheck check(objective_, box_, here_.sample, step_scale());
    const bool is_stationary = promised <= 16 * check.noise() || check.is_at_precision();
    for (double share = 1; !is_stationary && share > 1e-3; share /= 8) {
      const Tensor target = box_.clamped(here_.sample.x + share * check.newton_step());
      if (const auto status = jump_to(target, share * check.curvature().gain / 4)) return *status;
    }
    const Verdict verdict = is_stationary ? check.of_stationary_point() : check.of_dead_end();
    if (verdict.status == Status::running)
      return jump_to(verdict.lower.x, 0).value_or(Status::no_progress);
    note_ = verdict.note;
    is_on_plateau_ = verdict.is_on_plateau;
    return verdict.status;
  }

  Objective objective_;
  Cost cost_;
  const LeastSquaresOptions& options_;
  Box box_;
  Tensor start_;
  Linearizer linearizer_;
  Position here_;
  VectorXd scales_;  // the longest that each column of the Jacobian has been
  double radius_ = 0, caution_ = 1;
  bool is_on_plateau_ = false;
  int iterations_ = 0, jacobians_ = 0;
  int short_steps_ = 0;  // in a row, which the radius has cut short
  std::string note_;
};

}  // namespace

Result least_squares(const Function& residuals, const Tensor& x0, LeastSquaresOptions options) {
  if (!residuals) fail(op, "the function is empty");
  require_floating(op, x0);
  const Cost cost{options.loss};
  return Fit(Objective(op, [&residuals, cost](const Tensor& x) { return cost(residuals(x)); }),
             cost, x0, options)
      .run();
}

Result least_squares(const Closure& residuals, const std::vector<Variable>& variables,
                     LeastSquaresOptions options) {
  if (!residuals) fail(op, "the function is empty");
  const Cost cost{options.loss};
  const Objective objective(op, [&residuals, cost] { return cost(residuals()); }, variables);
  objective.check_next_loss(false);
  return Fit(objective, cost, pack(objective.variables()), options).run();
}

}  // namespace reel::optim
