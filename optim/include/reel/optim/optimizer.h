// The base classes of all optimizers, the built-in ones and a user's own.
#pragma once

#include <reel/detail/flag.h>
#include <reel/detail/visibility.h>
#include <reel/functional.h>
#include <reel/state_dict.h>
#include <reel/variable.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

REEL_API_BEGIN

namespace reel::detail {
class FusedOptimizer;
struct ParameterOrder;
}  // namespace reel::detail

namespace reel::optim {

class Schedule;

/// Updates a fixed list of variables. It moves and is never copied, as copies would share state.
///
/// The first step of a built-in optimizer, or of a GradientOptimizer, throws if the loss depends on
/// none of its parameters, or on a trainable Variable that nothing trains or saves, such as that of
/// a layer which has skipped `add`. Any step throws if `replace` has taken a parameter out of its
/// model.
class Optimizer {
 public:
  /// Takes over the other's variables and state.
  Optimizer(Optimizer&&) = default;
  /// Likewise.
  Optimizer& operator=(Optimizer&&) = default;
  virtual ~Optimizer() = default;

  /// The closure builds the loss and returns it; the optimizer differentiates it when it needs to,
  /// and touches no `Variable::grad()`. Returns the loss before the step, detached.
  virtual Tensor step(const Closure& loss) = 0;
  /// A snapshot of the state. Parameters go by position, with a fingerprint of their values.
  [[nodiscard]] virtual StateDict state_dict() const;
  /// Loads everything or, if names or shapes differ, nothing. If the parameters have the saved
  /// values in another order, now or at the next step, each gets its own state.
  virtual void load_state_dict(const StateDict& state);
  /// Each variable once, in the order given.
  [[nodiscard]] std::vector<Variable> parameters() const { return parameters_; }
  /// Drops the gradients of all parameters.
  void zero_grad();

 protected:
  /// Needs at least one variable. One that is listed twice, such as a tied weight, counts once.
  explicit Optimizer(std::vector<Variable> parameters);
  /// A cell that is saved and loaded under `name`, with no further code.
  Variable add_state(const std::string& name, const Tensor& initial);

 private:
  friend class GradientOptimizer;
  friend class AdamSLS;
  friend class Descent;
  friend class SLS;

  /// As `add_state`, for a cell that belongs to parameter k.
  Variable add_state_of(size_t k, const std::string& name, const Tensor& initial);
  /// What each step starts with. Returns whether the loss is yet to be checked.
  bool begin_step(const char* op);
  void note_checked_loss();
  /// Moves the loaded state to the parameters that have those fingerprints. False if none has one.
  bool follow_fingerprints(const char* op, const std::vector<int64_t>& saved);
  std::vector<Variable> parameters_;
  std::map<std::string, Variable> state_;
  std::shared_ptr<detail::ParameterOrder> order_;
  bool has_checked_loss_ = false;
  detail::Flag settings_{true};  // a recorded step reads it, and so ends when it is outdated
};

/// An optimizer that moves each parameter by a rule on its gradient. A step that throws changes no
/// parameter and no state. A user's own is a subclass:
///
///     struct SignMomentum : optim::GradientOptimizer {
///       explicit SignMomentum(std::vector<Variable> p) : GradientOptimizer(std::move(p), 1e-3) {
///         add_slot("mean");
///       }
///       void update(const Update& u) override {
///         u.slots[0] += 0.1 * (u.gradient - u.slots[0]);
///         u.parameter -= u.lr * sign(u.slots[0]);
///       }
///     };
class GradientOptimizer : public Optimizer {
 public:
  /// One step on the closure's gradient. Skips frozen variables and those that it does not use.
  Tensor step(const Closure& loss) override;
  /// One step from `Variable::grad()`. Skips frozen variables and those without a gradient.
  void step();
  /// The learning rate.
  [[nodiscard]] double lr() const { return lr_.item(); }
  /// Sets the learning rate, which is part of the state.
  void set_lr(double lr);

  /// How some parameters differ from the rest.
  struct Group {
    double lr_scale = 1;                      ///< times the optimizer's learning rate
    std::optional<double> weight_decay = {};  ///< in place of the optimizer's
  };
  /// Applies `group` to `members`, which must be among the parameters.
  void set_group(const std::vector<Variable>& members, Group group);

 protected:
  /// What the rule is given for one parameter.
  struct Update {
    const Variable& parameter;           ///< to be changed
    const Tensor& gradient;              ///< of the parameter's shape
    const Tensor& step;                  ///< rank-0 f64: this parameter's updates, this one too
    const Tensor& lr;                    ///< rank-0 f64, with the group's scale
    double weight_decay;                 ///< the group's or the optimizer's
    const std::vector<Variable>& slots;  ///< its state, in the order of `add_slot`
  };

  /// With the first learning rate, and the weight decay that `Update` passes on.
  GradientOptimizer(std::vector<Variable> parameters, double lr, double weight_decay = 0);
  /// Gives each parameter a state of its shape, which follows its dtype and device.
  void add_slot(const std::string& name, double initial = 0);
  /// The same of any shape, which starts as `initial(parameter)`. It follows the parameter's dtype
  /// only if it starts with that.
  void add_slot(const std::string& name, const Function& initial);
  /// The state of the parameter at that position, in the order of `add_slot`.
  [[nodiscard]] const std::vector<Variable>& slots(size_t parameter) const;
  /// The rule. It runs under NoGrad.
  virtual void update(const Update& update) = 0;

 private:
  friend class detail::FusedOptimizer;
  friend class Schedule;
  struct Member {
    Group group;
    Variable step;
    std::vector<Variable> slots;
    std::vector<bool> follows_dtype;  // by slot
  };
  /// What the schedules that were just built found, and what they left for step 0.
  struct ScheduleStart {
    double first_rate, rate;
  };

  /// Whether `update` can neither allocate nor fail, given memory that nothing shares.
  [[nodiscard]] virtual bool updates_in_place() const { return false; }
  /// From one gradient for each parameter, or an undefined tensor.
  void advance(Tensors gradients);

  Variable lr_;
  double weight_decay_;
  std::vector<Member> members_;
  std::optional<ScheduleStart> schedule_start_;  // until the rate is next set
};

/// Scales all gradients by min(1, max_norm / (norm + 1e-6)), and returns their norm from before.
Tensor clip_grad_norm(const std::vector<Variable>& variables, double max_norm,
                      double norm_type = 2);

}  // namespace reel::optim

REEL_API_END
