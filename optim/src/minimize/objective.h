// Evaluates a user's function with no lasting effect, and counts the evaluations.
#pragma once

#include <reel/functional.h>
#include <reel/internal/transaction.h>

#include <cmath>
#include <memory>
#include <optional>

namespace reel::detail {

struct Sample {
  Tensor x;
  Tensor output;         // on the tape until the gradient is taken; NaN after a NumericalError
  Tensor gradient;       // undefined until then
  Tensor true_gradient;  // if a box has changed that
  Tensor root;
  Writes effects;      // what the evaluation would have changed
  double value = NAN;  // once it has been read
};

/// A handle: copies count together.
class Objective {
 public:
  Objective(const char* op, Function f);
  /// Over those of the variables that take gradients, as one vector.
  Objective(const char* op, Closure loss, std::vector<Variable> variables);

  /// Reads nothing on the host. With `keeps_tape`, gradients pass on through the sample's root to
  /// x. `beside` is called with the root, and sees the variables as the function does.
  [[nodiscard]] Sample evaluate(const Tensor& x, bool keeps_tape = false,
                                const std::function<void(const Tensor&)>& beside = {}) const;
  /// Makes the next evaluation throw if the loss uses none of the variables, and with
  /// `refuses_orphans` if it uses a parameter that nothing trains or saves.
  void check_next_loss(bool refuses_orphans) const {
    shared_->checks_use = true;
    shared_->refuses_orphans = refuses_orphans;
  }
  void differentiate(Sample& sample) const;
  /// With the value and the gradient.
  [[nodiscard]] Sample complete(const Tensor& x) const;
  /// The function evaluates once, when it is first called.
  [[nodiscard]] Function hvp_at(const Tensor& x) const;

  void note_precision(DType dtype) const;
  /// Of the least precise dtype that has been seen.
  [[nodiscard]] double epsilon() const { return shared_->epsilon; }
  /// The least difference between values of that size that is not just rounding.
  [[nodiscard]] double noise(double value) const { return 4 * epsilon() * std::abs(value); }
  [[nodiscard]] const char* op() const { return shared_->op; }
  [[nodiscard]] const std::vector<Variable>& variables() const { return shared_->variables; }
  [[nodiscard]] int evaluations() const { return shared_->evaluations; }
  [[nodiscard]] int gradient_evaluations() const { return shared_->gradient_evaluations; }

 private:
  struct Shared {
    const char* op;
    Function f;
    std::vector<Variable> variables;
    double epsilon = 0;
    int evaluations = 0, gradient_evaluations = 0;
    bool checks_use = false, refuses_orphans = false;
  };

  std::shared_ptr<Shared> shared_;
};

}  // namespace reel::detail
