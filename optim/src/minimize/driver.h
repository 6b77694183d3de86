// One iteration of a line-search method, and the decision to stop.
#pragma once

#include <reel/optim/minimize.h>

#include "minimize/box.h"
#include "minimize/objective.h"

namespace reel::detail {

class ConvergenceCheck;
class StepScale;
struct Verdict;

/// A value: a copy can take a step and be dropped.
class Driver {
 public:
  Driver(const char* op, optim::MinimizeOptions options);

  [[nodiscard]] Box box_for(const Tensor& x) const {
    return {op_, options_.lower, options_.upper, x};
  }
  /// For a run on one fixed function. Moves are then measured from there, and a built-in direction
  /// sees the problem in balanced units where its own are far from that.
  void start_from(Tensor x) { start_ = std::move(x); }
  [[nodiscard]] StepScale step_scale(const Objective& objective) const;
  /// Moves `here`, which has its value and gradient, and returns `running`; or says why not.
  optim::Status iterate(const Objective& objective, const Box& box, Sample& here,
                        bool may_move = true);

  /// Whether it has ended on a plateau, or crawls along a valley, where other units may lead
  /// elsewhere.
  [[nodiscard]] bool may_do_better(optim::Status status) const;
  /// For a run from the same start, in balanced units if this one did not begin in those, and else
  /// in none.
  [[nodiscard]] Driver in_other_units() const;

  [[nodiscard]] int index() const { return static_cast<int>(numbers_.index); }
  [[nodiscard]] const std::string& note() const { return note_; }
  [[nodiscard]] StateDict state_dict() const;
  void load_state_dict(const StateDict& state, int64_t variables);

  int other_steps = 0;  // of another run in the same call, which an Iterate counts too

 private:
  /// What one iteration works on.
  struct Problem {
    const Objective& objective;
    const Box& box;
    Sample& here;
  };
  /// A step that a search accepted and that has been checked.
  struct Move {
    Sample to;
    Tensor displacement;
    double step, distance, gradient_size, x_size;
    double relative_size;  // exact only where it is small
    bool reaches_bound, went_too_far;
  };
  struct Numbers {
    double index = 0, last_step = 0, start_value = 0, start_size = 0;
    double least_gradient = 0;  // since the value last fell by more than rounding
    double idle_steps = 0;      // that improved neither
    double blind_steps = 0;     // of Newton, with no fall that values could show
    double tiny_steps =
        0;  // negligible steps in a row; one beside non-finite values counts for several
  };
  /// How fast the direction makes the value fall.
  struct Pace {
    int index = 0;           // at which it took over
    double value = 0;        // there
    double fall = 0;         // in one step, up to the last check
    bool is_outrun = false;  // by Newton's steps
  };
  static const std::pair<const char*, double Numbers::*> saved_numbers[8];

  [[nodiscard]] optim::Iterate iterate_at(const Problem& problem) const;
  Tensor direction_at(const Problem& problem);
  [[nodiscard]] std::optional<Move> follow_direction(const Problem& problem, bool& descends);
  [[nodiscard]] std::optional<Move> search(const Problem& problem, Tensor way, double first_step,
                                           bool& descends);
  [[nodiscard]] std::optional<Move> move_to(const Problem& problem, Sample& to, double step,
                                            bool went_too_far) const;
  [[nodiscard]] bool may_rescale() const {
    return start_.defined() && options_.direction.takes_any_units_;
  }
  void check_many_units(const Problem& problem);
  void check_first_units(const Problem& problem);
  [[nodiscard]] std::optional<Move> outrun_direction(const Problem& problem);
  void adopt_if_better(Tensor units, bool is_forced = false);
  optim::Status follow(const Problem& problem, Verdict verdict, bool may_move);
  optim::Status inspect(const Problem& problem, bool may_move);
  optim::Status accept(const Problem& problem, Move move);

  const char* op_;
  optim::MinimizeOptions options_;
  optim::LineSearch search_;
  Numbers numbers_;
  Tensor displacement_, gradient_change_;
  Tensor start_;
  Pace pace_;
  int slow_checks_ = 0;  // in a row
  std::optional<bool> starts_balanced_;
  Tensor units_;  // that the direction sees x in; undefined for 1
  std::string note_;
  bool is_on_plateau_ = false;
};

}  // namespace reel::detail
