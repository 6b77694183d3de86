// The operands of one step of an LSTM or a GRU, on any device. cells.inc has its formulas.
#pragma once

#include "kernels/launch.h"

namespace reel::detail {

/// One step of a recurrent layer for some samples. All rows follow each other.
template <class T>
struct RecurrentStep {
  int64_t samples, units;
  const T* from_input;   // the gates' sums from the inputs
  const T* from_hidden;  // and from h
  const T *h, *second;   // before the step: c, or a GRU's bias
  T *next_h, *next_second;
  T* kept;  // may be null
};

/// The same for its gradient. `dh` and `dsecond` come from the later steps, and go to the earlier
/// ones. The caller then adds to `dh` what passes through the weights.
template <class T>
struct RecurrentStepBack {
  int64_t samples, units;
  const T *kept, *given_h, *given_second;
  T *dh, *dsecond, *dinput, *dhidden;
};

/// Step t of a launch of `recurrent`, for `count` samples from the `first`.
template <class T>
RecurrentStep<T> step_at(const Launch& launch, int64_t t, int64_t first, int64_t count,
                         const T* from_hidden) {
  const auto& cell = launch.attrs<RecurrentAttrs>();
  const Layout& states = launch.out();
  const int64_t units = states.sizes[3], step = states.sizes[2] * units,
                part = states.sizes[1] * step, at = t * step + first * units;
  const T* const start = launch.in(2).as<T>() + first * units;
  T* const h = states.as<T>() + at;
  return {count,
          units,
          launch.in(0).as<T>() + cell.gates() * at,
          from_hidden,
          t == 0 ? start : h - step,
          t == 0 || !cell.is_lstm ? start + step : h + part - step,
          h,
          cell.is_lstm ? h + part : nullptr,
          cell.keeps ? launch.out(1).as<T>() + cell.kept() * at : nullptr};
}

/// The same for `recurrent_grad`.
template <class T>
RecurrentStepBack<T> step_back_at(const Launch& launch, int64_t t, int64_t first, int64_t count) {
  const auto& cell = launch.attrs<RecurrentAttrs>();
  const Layout& given = launch.in(0);
  const int64_t units = given.sizes[3], step = given.sizes[2] * units,
                at = t * step + first * units;
  T* const dh = launch.out(1).as<T>() + first * units;
  return {count,
          units,
          launch.in(1).as<T>() + cell.kept() * at,
          given.as<T>() + at,
          cell.is_lstm ? given.as<T>() + at + given.sizes[1] * step : nullptr,
          dh,
          dh + step,
          launch.out().as<T>() + cell.gates() * at,
          launch.out(cell.is_lstm ? 0 : 2).as<T>() + cell.gates() * at};
}

}  // namespace reel::detail
