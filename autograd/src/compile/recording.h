// One recording of a function: the calls that it holds for, and what a replay reads and writes.
#pragma once

#include <reel/detail/cell.h>
#include <reel/detail/compiled_call.h>

#include <optional>

#include "compile/tracer.h"

namespace reel::detail {

/// All of a tensor that host code can see without reading its elements.
class Form {
 public:
  explicit Form(const Tensor& x);
  [[nodiscard]] bool fits(const Tensor& x) const {
    const Layout* other = Access::array(x);
    if (!other || !is_defined_) return !other && !is_defined_;
    if (other->dtype != layout_.dtype || other->device != layout_.device ||
        other->rank != layout_.rank || x.requires_grad() != is_taped_) {
      return false;
    }
    for (int axis = 0; axis < layout_.rank; ++axis) {
      if (other->sizes[axis] != layout_.sizes[axis]) return false;
      if (other->strides[axis] != layout_.strides[axis] && layout_.sizes[axis] != 1) return false;
    }
    return true;
  }
  [[nodiscard]] std::string text() const;

 private:
  Layout layout_{};
  bool is_defined_, is_taped_;
};

/// A cell, where the generator stands for that of whichever thread calls.
class CellName {
 public:
  explicit CellName(const Cell& cell);
  const Cell* operator->() const { return cell_ ? &*cell_ : &generator(); }

 private:
  std::optional<Cell> cell_;
};

/// A program whose second phase gives some gradients from some cotangents.
struct GradientProgram {
  GradientProgram(std::vector<bool> given, Trace trace)
      : pattern(std::move(given)), program(std::move(trace)) {}

  std::vector<bool> pattern;  // the results that have a cotangent, then the sources that need one
  Program program;
};

/// Its inputs are the call's tensors, the cells that it reads and the tensors that it captured. Its
/// results are the function's, and then the cells that it writes.
struct Recording {
  using Inputs = PooledList<const Tensor*>;

  /// Runs the function once, to no effect unless the recording is refused. Then `results` has the
  /// function's own, and its effects have been made unless the caller is `strict`.
  Recording(const CallSignature& call, const RecordedBody& body, CallResults& results, bool strict);

  /// Whether it holds for the call's arguments and for the modes and flags of the moment.
  [[nodiscard]] bool suits(const CallSignature& call) const;
  /// Whether a tensor that it captured has since been replaced.
  [[nodiscard]] bool is_stale() const;
  /// Adds the tensors of cells and captures to those of a call. False if a cell's does not fit.
  bool complete(Inputs& inputs) const;
  /// Whether a backward pass inside would run on into the tape of an input.
  [[nodiscard]] bool is_entangled(const Inputs& inputs) const;
  [[nodiscard]] std::string describe() const;

  static constexpr const char* entanglement =
      "a backward pass inside it runs on into the tape of an argument";

  struct Read {
    CellName cell;
    Form form;
    bool substituted;
  };
  struct Capture {
    std::shared_ptr<const Tensor>
        tensor;  // shared by all recordings, so that they count as one owner
    int owners;
  };

  const void* types;
  bool taping;
  PooledList<int64_t> words;
  std::vector<Variable> variables;  // held, so that the ids among the words stay theirs
  std::vector<Form> arguments;
  std::vector<std::pair<Flag, bool>> flags_read, flags_written;
  std::vector<Read> reads;
  std::vector<Capture> captures;
  std::vector<CellName> writes;
  std::vector<std::mutex*> guards;  // of the cells that have one, by address

  std::string refusal;       // why it runs eagerly
  bool leaks = false;        // the function kept a tensor that it had computed
  std::vector<int> targets;  // the sources that a backward pass inside stops at
  bool accumulates = false;  // such a pass goes to all Variables

  Script script;
  std::optional<Program> program;
  PooledList<size_t> lengths;
  size_t result_count = 0;
  bool is_taped = false;      // some result is
  std::vector<size_t> spent;  // the results whose tape a pass inside has released
  Tensor spent_entry;

  mutable std::mutex mutex;  // of what follows
  mutable std::vector<std::shared_ptr<const GradientProgram>>
      gradient_programs;  // the latest first
};

/// Computes the results of a recording, and puts those on the tape that belong there.
void run_taped(const std::shared_ptr<const Recording>& recording, const Recording::Inputs& inputs,
               Tensor* results);

}  // namespace reel::detail
