// Watches what one thread computes and reads. Cells are watched through an Overlay.
#pragma once

#include <reel/detail/apply.h>
#include <reel/detail/thread_state.h>

namespace reel::detail {

class Flag;
struct CustomCall;  // of the autograd layer
struct RuleResult;  // likewise

/// Observes its thread from construction to destruction. Observers nest, and each one sees every
/// event. While one is told of an event, what it does itself is not observed.
class Observer {
 public:
  Observer() : outer_(std::exchange(modes.observer, this)) {}
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() { modes.observer = outer_; }

  virtual void on_apply(const Call& /*call*/, std::span<const Tensor> /*outputs*/) {}
  virtual void on_flag_read(const Flag& /*flag*/, bool /*value*/) {}
  /// Comes before the write.
  virtual void on_flag_write(const Flag& /*flag*/) {}
  /// Also comes before each shape or error that depends on values.
  virtual void on_host_read(const char* /*op*/, const Tensor& /*value*/) {}
  /// `op` keeps state outside of cells.
  virtual void on_host_state(const char* /*op*/) {}
  /// Comes after the op, whose inner work is not observed.
  virtual void on_custom_op(const CustomCall& /*call*/) {}
  /// `root` is the value of `x` under a fresh tape entry.
  virtual void on_root(const Tensor& /*root*/, const Tensor& /*x*/) {}
  /// A backward pass is planned: towards `targets`, or towards all Variables if there are none.
  virtual void on_backward(std::span<const Tensor> /*targets*/) {}
  /// A derivative rule has produced a gradient.
  virtual void on_gradient(const RuleResult& /*result*/) {}

  /// Calls `event` on each observer of this thread.
  template <class... Parameters>
  static void notify(void (Observer::*event)(Parameters...), const auto&... arguments) {
    Observer* const innermost = modes.observer;
    if (!innermost) [[likely]]
      return;
    const Scoped unobserved(modes.observer, nullptr);
    for (Observer* each = innermost; each; each = each->outer_) (each->*event)(arguments...);
  }

 private:
  Observer* outer_;
};

inline void note_host_state(const char* op) { Observer::notify(&Observer::on_host_state, op); }

}  // namespace reel::detail
