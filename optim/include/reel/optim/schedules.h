// Learning-rate schedules, with PyTorch's names and values. Each refers to its optimizer, which
// must outlive it and stay where it is.
//
// StepLR, ExponentialLR, CosineAnnealingLR, LinearLR and ReduceLROnPlateau change the rate that
// they find, so they compose with each other and with `set_lr`. OneCycleLR and a Schedule of a
// function replace it.
#pragma once

#include <reel/count.h>
#include <reel/detail/visibility.h>
#include <reel/optim/optimizer.h>

#include <functional>

REEL_API_BEGIN

namespace reel::detail {

/// What a schedule knows when it moves a rate that something else has changed.
struct RateStep {
  int64_t steps;   // this one included; 0 at the start
  double present;  // the optimizer's rate before it
  double alone;    // what the schedule would set if it were alone
};

/// The two forms of a schedule. The closed one serves while it is alone, as it gathers no rounding.
struct RateRule {
  std::function<double(int64_t steps, double first_rate)> closed;
  std::function<double(const RateStep&)> recursive = {};  // none for one that replaces the rate
  std::optional<double> first_rate = {};                  // in place of the optimizer's
};

}  // namespace reel::detail

namespace reel::optim {

/// Sets the learning rate as a function of the steps taken. A user's own is one lambda.
class Schedule {
 public:
  /// The rate after `steps` steps, given the optimizer's rate at the start. Schedules that are
  /// built one after the other share that first rate, whatever each of them sets for step 0.
  using Rate = std::function<double(int64_t steps, double first_rate)>;

  /// Sets the rate of step 0 at once. Like PyTorch's LambdaLR, each step replaces the rate.
  Schedule(GradientOptimizer& optimizer, Rate rate);
  /// Counts a step, of a batch or of an epoch as the caller likes, and sets its rate.
  void step();
  /// The steps so far, the first rate, the present rate, and whether this schedule alone gave it.
  [[nodiscard]] StateDict state_dict() const;
  /// Goes on from a saved state, and sets its rate. Where the schedule was alone, or the state has
  /// no rate, that is the schedule's own rate at the saved step, so a run may resume a longer one.
  void load_state_dict(const StateDict& state);

 protected:
  /// For the built-in schedules.
  Schedule(detail::RateRule rule, GradientOptimizer& optimizer);

 private:
  friend class SequentialLR;
  /// Whether this schedule alone has made the optimizer's rate what it is.
  [[nodiscard]] bool is_alone() const;
  void move_to(int64_t steps);

  GradientOptimizer* optimizer_;
  detail::RateRule rule_;
  int64_t steps_ = 0;
  double first_rate_ = 0;
  double own_rate_ = 0;                 // the closed form at `steps_`
  std::optional<double> resumed_rate_;  // the same as it was saved, maybe with other settings
};

/// Multiplies the rate by `gamma` after every `step_size` steps.
struct StepLR : Schedule {
  /// For that optimizer.
  StepLR(GradientOptimizer& optimizer, Count step_size, double gamma = 0.1);
};

/// Multiplies the rate by `gamma` at each step.
struct ExponentialLR : Schedule {
  /// For that optimizer.
  ExponentialLR(GradientOptimizer& optimizer, double gamma);
};

/// Half a cosine wave down to `eta_min` at step `t_max`; the wave then goes on.
struct CosineAnnealingLR : Schedule {
  /// For that optimizer.
  CosineAnnealingLR(GradientOptimizer& optimizer, Count t_max, double eta_min = 0);
};

/// The line of a LinearLR.
struct LinearLROptions {
  double start_factor = 1.0 / 3;  ///< times the rate, at step 0
  double end_factor = 1;          ///< times the rate, from step `total_iters` on
  int64_t total_iters = 5;        ///< the steps in between
};
/// A linear warm-up or decay.
struct LinearLR : Schedule {
  /// For that optimizer.
  explicit LinearLR(GradientOptimizer& optimizer, LinearLROptions options = {});
};

/// The curve between two rates.
enum class Annealing { cos, linear };
/// The shape of a OneCycleLR.
struct OneCycleOptions {
  double pct_start = 0.3;                      ///< the share of the steps that rises
  Annealing anneal_strategy = Annealing::cos;  ///< of both phases
  double div_factor = 25;                      ///< the first rate is `max_lr` over this
  double final_div_factor = 1e4;               ///< the last rate is the first over this
};
/// Up to `max_lr` and far down again (Smith and Topin 2019), with no change of momentum. Past
/// `total_steps` the rate stays at its last value.
struct OneCycleLR : Schedule {
  /// For that optimizer.
  OneCycleLR(GradientOptimizer& optimizer, double max_lr, Count total_steps,
             OneCycleOptions options = {});
};

/// One schedule after another. At each milestone the next one begins at its own step 0, from the
/// first rate.
///
///     SequentialLR schedule(adam, {LinearLR(adam), CosineAnnealingLR(adam, 95)}, {5});
class SequentialLR : public Schedule {
 public:
  /// From schedules of that optimizer, and the steps at which the second and later ones begin. It
  /// copies the schedules, so step and save it, and not them.
  SequentialLR(GradientOptimizer& optimizer, const std::vector<Schedule>& schedules,
               const std::vector<int64_t>& milestones);

 private:
  static detail::RateRule in_turn(const GradientOptimizer& optimizer,
                                  const std::vector<Schedule>& schedules,
                                  const std::vector<int64_t>& milestones);
};

/// When a ReduceLROnPlateau acts.
struct PlateauOptions {
  /// Which way is better.
  enum class Mode { min, max };
  /// Whether the threshold is a share of the best value's magnitude, or an amount.
  enum class ThresholdMode { rel, abs };

  Mode mode = Mode::min;                              ///< of the metric
  double factor = 0.1;                                ///< of each reduction
  int64_t patience = 10;                              ///< steps with no gain that are borne
  double threshold = 1e-4;                            ///< the least gain that counts
  ThresholdMode threshold_mode = ThresholdMode::rel;  ///< of that
  int64_t cooldown = 0;                               ///< steps not counted after a reduction
  double min_lr = 0;                                  ///< the lowest rate
  double eps = 1e-8;                                  ///< the least reduction that is made
};
/// Reduces the rate when a metric has stopped improving.
class ReduceLROnPlateau {
 public:
  /// For that optimizer.
  explicit ReduceLROnPlateau(GradientOptimizer& optimizer, PlateauOptions options = {});
  /// Takes the newest value of the metric.
  void step(double metric);
  /// The same from a tensor of one element.
  void step(const Tensor& metric);
  /// The best value and the counts. The rate is in the optimizer's state.
  [[nodiscard]] StateDict state_dict() const;
  /// Goes on from a saved state.
  void load_state_dict(const StateDict& state);

 private:
  GradientOptimizer* optimizer_;
  PlateauOptions options_;
  double best_;
  int64_t bad_steps_ = 0, cooling_ = 0;
};

}  // namespace reel::optim

REEL_API_END
