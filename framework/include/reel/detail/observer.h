// Watches what one thread computes and reads.
#pragma once

#include <reel/detail/apply.h>
#include <reel/detail/thread_state.h>

namespace reel::detail {

class Cell;
class Flag;

/// Observes its thread from construction to destruction. Observers nest: an event goes from the
/// innermost outwards, until one absorbs it. What an observer does while it is told is not
/// observed.
class Observer {
 public:
  Observer() : outer_(std::exchange(modes.observer, this)) {}
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() { modes.observer = outer_; }

  /// Comes after the call. Outputs that the call does not have are undefined.
  virtual void on_apply(const Call& /*call*/, std::span<const Tensor> /*outputs*/) {}
  /// The call's kernel has refused its values. If that is absorbed, the call does not throw, and
  /// its outputs hold unspecified values.
  virtual void on_bad_values(const Call& /*call*/) {}
  virtual void on_cell_made(const Cell& /*cell*/) {}
  /// Comes before the read.
  virtual void on_cell_read(const Cell& /*cell*/) {}
  /// A `put` at these positions is about to replace the cell's value. To absorb that is to say that
  /// it may write into the value's own memory.
  virtual void on_partial_write(const Cell& /*cell*/, const Tensor& /*positions*/) {}
  virtual void on_flag_read(const Flag& /*flag*/, bool /*value*/) {}
  /// Comes before the write.
  virtual void on_flag_write(const Flag& /*flag*/) {}
  /// Host code is about to see the elements, as it does for each shape that depends on values.
  virtual void on_host_read(const char* /*op*/, const Tensor& /*value*/) {}
  /// Host code has seen whether the one element is other than 0. With `is_check`, that is the
  /// library, which makes the check an op if not, or if that is absorbed.
  virtual void on_condition(const Tensor& value, bool /*outcome*/, bool /*is_check*/) {
    on_host_read("bool", value);
  }
  /// `op` does something else that no program can repeat, such as "keeps state on the host".
  virtual void on_host_work(const char* /*op*/, const char* /*what*/) {}

  /// Calls `event` on this thread's observers that are of its class. True if one absorbed it.
  template <std::derived_from<Observer> Kind, class... Parameters>
  static bool notify(void (Kind::*event)(Parameters...), const auto&... arguments) {
    Observer* const innermost = modes.observer;
    if (!innermost) [[likely]]
      return false;
    const Scoped unobserved(modes.observer, nullptr);
    for (Observer* each = innermost; each; each = each->outer_) {
      if (auto* listener = dynamic_cast<Kind*>(each)) (listener->*event)(arguments...);
      if (std::exchange(each->has_absorbed_, false)) return true;
    }
    return false;
  }

  /// Whether each of this thread's observers is of that class.
  template <std::derived_from<Observer> Kind>
  static bool are_all() {
    Observer* each = modes.observer;
    while (dynamic_cast<Kind*>(each)) each = each->outer_;
    return !each;
  }

 protected:
  /// Keeps the event at hand from the observers further out.
  void absorb() { has_absorbed_ = true; }
  [[nodiscard]] Observer* outer() const { return outer_; }

 private:
  Observer* outer_;
  bool has_absorbed_ = false;
};

/// `bool(x)`.
bool read_condition(const Tensor& x, bool is_check);

/// `op` keeps state outside of cells.
inline void note_host_state(const char* op) {
  Observer::notify(&Observer::on_host_work, op, "keeps state on the host");
}

}  // namespace reel::detail
