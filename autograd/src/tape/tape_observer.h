// The events of the tape, beside those of the tensor core.
#pragma once

#include <reel/custom_op.h>
#include <reel/internal/observer.h>

#include "tape/entry.h"

namespace reel::detail {

struct HostCall;
class Callee;
class Subtape;

/// A call of a custom op.
struct CustomCall {
  const std::string& name;
  const Tensors& inputs;
  const Tensors& outputs;
  const std::function<Forward(const Tensors&)>& forward;
  CustomOpOptions options;
};

/// The forward function of a custom op, which a program might call later.
struct CustomCode {
  const std::string& name;
  std::span<const std::byte> captures;       // the bytes of the function object
  std::optional<bool> may_be_recorded = {};  // the answer, if some tracer gives one
};

/// A call of a loop, a solver or a recorded custom op.
struct NestedCall {
  std::shared_ptr<const Callee> callee;
  const Tensors& operands;
  const Tensor& whole;  // with its tape entry, if it has one
  Tensors& outputs;     // an observer may put equal ones in their places
};

/// A step of a backward pass.
struct RuleResult {
  const Entry& entry;
  const Entry& input;
  const Tensor& gradient;  // of that input, summed over its uses so far
};

/// A backward pass that is not taped itself.
struct BackwardPass {
  const Subtape& tape;
  std::span<const Tensor> seeds;
  bool retains;
  std::span<Tensor> gradients;  // by the tape's slot
};

class TapeObserver : public Observer {
 public:
  TapeObserver() : Observer(true) {}

  /// This thread's innermost observer, if it is of this class.
  static TapeObserver* innermost() {
    return modes.observer && modes.observer->sees_tape()
               ? static_cast<TapeObserver*>(modes.observer)
               : nullptr;
  }
  /// The innermost observer is offered a pass before it runs. If it returns true, it has set the
  /// gradients and released the entries itself. Otherwise `on_pass_end` follows, unless a rule
  /// throws.
  virtual bool intercept_pass(const BackwardPass& /*pass*/) { return false; }
  virtual void on_pass_end(const BackwardPass& /*pass*/) {}
  /// The innermost observer may give the outputs of a callee in its place. `on_nested_call`
  /// follows.
  virtual std::optional<Tensors> intercept_nested_call(const Callee& /*callee*/,
                                                       const Tensors& /*operands*/,
                                                       bool /*is_taped*/) {
    return {};
  }

  /// `root` has a new entry that belongs to no op. Its gradient passes on to `source`, unless that
  /// is null. A new Variable is such a root.
  virtual void on_root(const Tensor& /*root*/, const Tensor* /*source*/) {}
  /// A pass over the tape is about to start. With no targets, it goes to all Variables.
  virtual void on_pass(std::span<const Tensor> /*targets*/) {}
  virtual void on_gradient(const RuleResult& /*result*/) {}
  /// Comes after the call.
  virtual void on_custom_op(const CustomCall& /*call*/) {}
  /// Comes after the call.
  virtual void on_nested_call(const NestedCall& /*call*/) {}
  /// Comes before a custom op runs. `on_custom_op` follows only if it is not recorded.
  virtual void on_custom_code(CustomCode& /*code*/) {}
  /// A custom op has been recorded. `is_repeatable` calls it again, and tells whether that gives
  /// the same outputs.
  virtual void on_recorded_code(const std::string& /*name*/,
                                const std::function<bool()>& /*is_repeatable*/) {}
  /// Comes before the call. Whoever absorbs it has made the call, and has set `outputs`.
  virtual void on_host_call(const HostCall& /*call*/, Tensors* /*outputs*/) {}
  /// The forward function of a custom op, whose ops are not observed, has used this tensor.
  virtual void on_hidden_use(const Tensor& /*value*/) {}
};

}  // namespace reel::detail
