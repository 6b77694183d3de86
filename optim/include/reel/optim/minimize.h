// Minimization by line searches. A step is a transaction: its trials share their random draws and
// leave no trace, and if anything but a NumericalError is thrown, everything stays as it was.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/optim/optimizer.h>
#include <reel/optim/rules.h>

#include <iosfwd>
#include <memory>
#include <optional>

REEL_API_BEGIN

namespace reel::detail {
class Driver;
}

namespace reel::optim {

/// Why a minimizer stopped.
enum class Status {
  running,         ///< it has not
  converged,       ///< at a local minimum, to the tolerance or to the limit of precision
  max_iterations,  ///< still making progress
  no_progress,     ///< stuck at a point that it cannot show to be a minimum, as on a plateau
  not_descent,     ///< the direction does not lead down
  not_finite,      ///< the value or the gradient at the start is not finite
  unbounded,       ///< the value falls without end
  stopped,         ///< by the callback
  infeasible,      ///< at a local minimum of the constraints' violation, which is not 0
};
/// Prints the status's name.
std::ostream& operator<<(std::ostream& out, Status status);

/// How to minimize.
struct MinimizeOptions {
  Direction direction = direction::LBFGS{};    ///< where to look
  std::optional<LineSearch> line_search = {};  ///< how far to go; else the direction's default
  Tensor lower = {};                           ///< bounds, broadcast to x; the start is clamped
  Tensor upper = {};                           ///< likewise
  int max_iterations = 10000;                  ///< for `minimize`; a Descent's caller counts
  /// Stop once no element of the gradient is larger. By default, stopping is free of the
  /// objective's scale: it goes on until Newton's step is negligible or precision runs out.
  std::optional<double> gradient_tolerance = {};
  std::function<bool(const Iterate&)> callback = {};  ///< after each step; false stops
  /// Puts `Result::x` on the tape, as a function of all that the objective captures and that takes
  /// a gradient, of the bounds and of the constraints, by the implicit function theorem: to any
  /// order, in both modes. Its derivatives are a NumericalError at a kink, far from a solution, and
  /// where the result depends on a direction in which the Hessian is singular. The objective need
  /// not outlive the call.
  bool differentiable = false;
  /// Each element of its result must be 0. With this or the next, the method is an interior-point
  /// line search on exact Hessians, in place of `direction` and `line_search`. It finds their
  /// sparsity, and scales the problem, by itself. The start need not be feasible.
  Function equalities = {};
  Function inequalities = {};  ///< each element of its result must be at least 0
};

/// Where a minimizer ended.
struct Result {
  Tensor x;                         ///< the best finite point accepted; under constraints, the last
  Tensor gradient;                  ///< there
  double value = 0;                 ///< there
  Status status = Status::running;  ///< why it stopped
  int iterations = 0;               ///< steps taken
  int evaluations = 0;              ///< calls of the objective
  int gradient_evaluations = 0;     ///< backward passes
  std::string note = {};            ///< what stood in the way, when that is known
  double violation = 0;             ///< the largest of any constraint, in its own units
  /// In the shape of the constraints. At a solution, the objective's gradient is the sum of each
  /// multiplier times its constraint's gradient, but for the elements on a bound.
  Tensor equality_multipliers = {};
  Tensor inequality_multipliers = {};  ///< likewise; they are at least 0
};
/// Prints the status, the value, the counts and the note.
std::ostream& operator<<(std::ostream& out, const Result& result);

/// Minimizes a function of one f32 or f64 tensor of any shape. All evaluations make the same random
/// draws, and the side effects of the last one accepted are kept.
Result minimize(const Function& objective, const Tensor& x0, MinimizeOptions options = {});
/// Minimizes over those of a model's variables that take gradients, as one vector laid out as by
/// `pack`, and leaves them at the result.
Result minimize(const Closure& loss, const std::vector<Variable>& variables,
                MinimizeOptions options = {});

/// The same loop, one iteration a step; the closure may change between steps. The side effects of
/// the evaluation before the move (running statistics, random draws) are kept, once a step.
class Descent : public Optimizer {
 public:
  /// L-BFGS by default. It takes bounds, and no other constraints.
  explicit Descent(std::vector<Variable> parameters, MinimizeOptions options = {});
  /// One iteration.
  Tensor step(const Closure& loss) override;
  /// Of the last step alone: `running` if it moved. Another step may always follow.
  [[nodiscard]] Status status() const { return status_; }
  /// With the states of the direction and the search.
  [[nodiscard]] StateDict state_dict() const override;
  /// Loads everything or nothing.
  void load_state_dict(const StateDict& state) override;

 private:
  std::shared_ptr<const detail::Driver> driver_;  // replaced whole when a step succeeds
  Status status_ = Status::running;
};

/// The settings of SLS.
struct SLSOptions {
  int batches_per_epoch = 500;  ///< over so many steps the step size may double
  double first_step = 1;        ///< the step size at the start
  double c1 = 0.1;              ///< as for Armijo
  double shrink = 0.9;          ///< as for Armijo
};
/// Stochastic Armijo (Vaswani et al. 2019): mini-batch training with no learning rate.
class SLS : public Optimizer {
 public:
  /// Over those variables.
  explicit SLS(std::vector<Variable> parameters, SLSOptions options = {});
  /// One gradient step, shortened until it lowers this closure enough.
  Tensor step(const Closure& loss) override;
  /// The step size that was last accepted.
  [[nodiscard]] double step_size() const { return step_size_.item(); }

 private:
  SLSOptions options_;
  Variable step_size_;
};

/// The settings of AdamSLS.
struct AdamSLSOptions {
  double c1 = 0.1;      ///< as for Armijo
  double shrink = 0.9;  ///< as for Armijo
  int patience = 100;   ///< over so many steps the step size may double
  int settling = 500;   ///< the steps after which the moves begin to shrink, as 1 / sqrt(steps)
};
/// Adam with no learning rate. On each batch, Armijo's rule finds a step size for the gradient as
/// Adam scales it (Vaswani et al. 2020). The move follows Adam's direction, with its momentum, by
/// that size times min(1, steps / patience) * 2 / sqrt(1 + steps / settling).
class AdamSLS : public Optimizer {
 public:
  /// Over those variables.
  explicit AdamSLS(std::vector<Variable> parameters, AdamSLSOptions options = {});
  /// One step, for about two evaluations of the closure and one gradient.
  Tensor step(const Closure& loss) override;
  /// The step size that was last accepted; 0 at first.
  [[nodiscard]] double step_size() const { return step_size_.item(); }

 private:
  [[nodiscard]] double search(Line& line) const;

  AdamSLSOptions options_;
  Variable step_size_, steps_;
  std::vector<Variable> means_, squares_;  // of each parameter's gradients
};

}  // namespace reel::optim

REEL_API_END
