// One iteration of a line-search method, and the decision to stop.
#pragma once

#include <reel/optim/minimize.h>

#include "minimize/box.h"
#include "minimize/objective.h"

namespace reel::detail {

/// A value: a copy can take a step and be dropped.
class Driver {
 public:
  Driver(const char* op, optim::MinimizeOptions options);

  [[nodiscard]] Box box_for(const Tensor& x) const {
    return {op_, options_.lower, options_.upper, x};
  }
  /// Moves `here`, which has its value and gradient, and returns `running`; or says why not.
  optim::Status iterate(const Objective& objective, const Box& box, Sample& here,
                        bool may_move = true);

  [[nodiscard]] int index() const { return static_cast<int>(numbers_.index); }
  [[nodiscard]] const std::string& note() const { return note_; }
  [[nodiscard]] StateDict state_dict() const;
  void load_state_dict(const StateDict& state, int64_t variables);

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
    double step, gradient_size, x_size, relative_size;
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
  static const std::pair<const char*, double Numbers::*> saved_numbers[8];

  [[nodiscard]] optim::Iterate iterate_at(const Problem& problem) const;
  [[nodiscard]] std::optional<Move> follow_direction(const Problem& problem, bool& descends);
  [[nodiscard]] std::optional<Move> search(const Problem& problem, Tensor way, double first_step,
                                           bool& descends);
  optim::Status inspect(const Problem& problem, bool may_move);
  optim::Status accept(const Problem& problem, Move move);

  const char* op_;
  optim::MinimizeOptions options_;
  optim::LineSearch search_;
  Numbers numbers_;
  Tensor displacement_, gradient_change_;
  std::string note_;
};

}  // namespace reel::detail
