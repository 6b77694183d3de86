// What stands behind a Line.
#pragma once

#include <reel/detail/pooled_list.h>
#include <reel/optim/line.h>

#include "minimize/box.h"
#include "minimize/objective.h"

namespace reel::detail {

class Trials {
 public:
  Trials(Objective objective, const Sample& origin, double slope, Tensor direction, double max_step,
         Box box = {});

  optim::Point point(double step, bool with_slope);
  /// That of a step, which is evaluated again if it is no longer kept.
  Sample& sample(double step);

  const optim::Point origin;
  const double max_step, noise;
  int evaluations = 0;
  bool went_too_far = false;

 private:
  struct Known {
    optim::Point point;
    bool has_slope;
  };

  Objective objective_;
  Tensor x_, direction_;
  Box box_;
  PooledList<Known> known_;
  PooledList<std::pair<double, Sample>> kept_;  // the best and the latest, as tapes are large
};

}  // namespace reel::detail
