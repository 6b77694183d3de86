// Watches what one thread computes and reads.
#pragma once

#include <reel/detail/thread_state.h>
#include <reel/detail/visibility.h>
#include <reel/internal/apply.h>

#include <optional>

REEL_INTERNAL_BEGIN

namespace reel::detail {

class Cell;
class Flag;

/// The ops that an exporter needs to see whole, and not as the primitives that they are made of.
/// Each is listed with its inputs, its numbers and its outputs. An input may be undefined.
enum class Composite : uint8_t {
  batch_norm,  // x, weight, bias, running mean and variance; eps -> y
  attention,   // query, key, value, mask; scale, is_causal -> y
  variance,    // x; the mask of axes, keepdim, correction -> y
  resize,      // x; taps, the shift of nearest_exact, align_corners, each scale factor or 0 -> y
  stft,        // the padded signal, the window; n_fft, the hop length -> real, imag
  // One direction of one layer. x, the two weights, the two biases, lengths, the parts of the first
  // state; is_reversed -> the output, the parts of the last state
  recurrence,
};

/// Until the end of the scope, events start at that observer, and those inside it are paused.
class [[nodiscard]] ObservedBy {
 public:
  explicit ObservedBy(Observer* observer) : swap_(modes.observer, observer) {}

 private:
  Scoped<Observer*> swap_;
};

/// Pauses all observers until the end of the scope, if the condition holds.
class [[nodiscard]] Unobserved : ObservedBy {
 public:
  explicit Unobserved(bool condition = true) : ObservedBy(condition ? nullptr : modes.observer) {}
};

/// Observes its thread from construction to destruction. Observers nest: an event goes from the
/// innermost outwards, until one absorbs it. What an observer does while it is told is not
/// observed.
class Observer {
 public:
  Observer() : Observer(false) {}
  Observer(const Observer&) = delete;
  Observer& operator=(const Observer&) = delete;
  virtual ~Observer() { modes.observer = outer_; }

  /// The innermost observer alone is offered each call before it runs. If it returns true, it has
  /// set and taped the outputs itself, and no event follows.
  virtual bool intercept_call(const Call& /*call*/, Tensor* /*outputs*/) { return false; }
  /// The innermost observer may know the outcome of a condition without reading the tensor.
  virtual std::optional<bool> intercept_condition(const Tensor& /*value*/) { return {}; }
  /// Whether it follows a function at several sizes, and so needs the same ops at each.
  [[nodiscard]] virtual bool is_exporter() const { return false; }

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
  /// `split` or `chunk` is about to return so many pieces.
  virtual void on_pieces(size_t /*count*/) {}
  /// Comes after the primitives of the op, and only if `is_exporting()`.
  virtual void on_composite(Composite /*kind*/, const Tensors& /*inputs*/,
                            const std::vector<double>& /*numbers*/, const Tensors& /*outputs*/) {}
  /// A slice has this bound, which it clamps if the axis is too short for it.
  virtual void on_slice(int64_t /*bound*/, int64_t /*size*/) {}
  /// `op` does something else that no program can repeat, such as "keeps state on the host".
  virtual void on_host_work(const char* /*op*/, const char* /*what*/) {}

  /// Sends an event of this class or of `TapeObserver` to this thread's observers. Returns whether
  /// one absorbed it.
  template <std::derived_from<Observer> Kind, class... Parameters>
  static bool notify(void (Kind::*event)(Parameters...), auto&&... arguments) {
    Observer* const innermost = modes.observer;
    if (!innermost) [[likely]]
      return false;
    const Unobserved unobserved;
    for (Observer* each = innermost; each; each = each->outer_) {
      if (std::same_as<Kind, Observer> || each->sees_tape_)
        (static_cast<Kind*>(each)->*event)(arguments...);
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

  [[nodiscard]] bool sees_tape() const { return sees_tape_; }

 protected:
  explicit Observer(bool sees_tape)
      : outer_(std::exchange(modes.observer, this)), sees_tape_(sees_tape) {}

  /// Keeps the event at hand from the observers further out.
  void absorb() { has_absorbed_ = true; }
  [[nodiscard]] Observer* outer() const { return outer_; }

 private:
  Observer* outer_;
  bool sees_tape_, has_absorbed_ = false;
};

/// A shortcut that depends on a size asks this, since an exporter needs the same ops at each size.
inline bool is_exporting() { return modes.observer && modes.observer->is_exporter(); }

/// `bool(x)`.
bool read_condition(const Tensor& x, bool is_check);

inline void note_composite(Composite kind, const Tensors& inputs,
                           const std::vector<double>& numbers, const Tensors& outputs) {
  Observer::notify(&Observer::on_composite, kind, inputs, numbers, outputs);
}

/// `op` keeps state outside of cells.
inline void note_host_state(const char* op) {
  Observer::notify(&Observer::on_host_work, op, "keeps state on the host");
}

}  // namespace reel::detail

REEL_INTERNAL_END
