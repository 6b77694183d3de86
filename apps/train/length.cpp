#include "length.h"

#include <algorithm>
#include <cmath>

#include "method.h"

namespace train {
namespace {

using namespace reel;
using data::Batch;

/// Each trial is so many times as long as the one before.
constexpr int64_t growth = 3;
/// A trial holds out one of so many parts of the rows.
constexpr int64_t folds = 5;
/// A small table takes several folds in turn, until about so many rows have been held out.
constexpr int64_t rows_to_judge_by = 500;
/// So many of the held-out rows may be outliers.
constexpr int64_t outliers = 2;
/// The longest run is not tried. It is chosen if the last trial has lowered the error by this
/// share.
constexpr double clear_gain = 0.02;

/// The time of a run thus grows with the square root of its rows.
int64_t most_epochs(int64_t rows) {
  return std::clamp<int64_t>(std::llround(10'000 / std::sqrt(rows)), 5, 200);
}

/// The squared error of each row, which for classes is that of their probabilities. Cross-entropy
/// would let a few confident mistakes end a run that still gains in accuracy.
Tensor squared_errors(const Checkpoint& state, const Tensor& outputs, const Tensor& targets) {
  if (!state.encoding.has_classes()) return mean(square(outputs - targets), 1);
  const Tensor errors = sum(square(softmax(outputs, 1) - one_hot(targets, outputs.size(1))), 1);
  const Tensor weights = class_weights_of(state.recipe, state.encoding);
  return weights.defined() ? errors * weights[targets] : errors;
}

/// The mean, in which no row counts for more than the worst of all but a few. One row far from the
/// others could otherwise decide between two lengths by the luck of an extrapolation.
double mean_without_outliers(const Tensor& errors) {
  const Tensor worst = topk(errors, std::min(errors.size(0), outliers + 1)).values;
  return mean(minimum(errors, amin(worst))).item();
}

/// Trains a new network on all folds but one, and returns its errors on that one.
Tensor errors_on_fold(const Checkpoint& state, const Batch& rows, int64_t fold) {
  const Tensor is_held_out = remainder(arange(rows.x.size(0)), folds) == fold;
  const Tensor x = rows.x[logical_not(is_held_out)], y = rows.y[logical_not(is_held_out)];
  manual_seed(state.recipe.seed + fold);
  nn::Sequential net = state.network(cpu);
  const int64_t size = state.recipe.batch_size;
  const data::BatchOptions options{.size = size, .shuffle = true, .drop_last = x.size(0) > size};
  const int64_t batches = std::ssize(data::batches(x, y, options));
  const Team alone;
  const Criterion criterion(state.recipe, state.encoding, net.parameters()[0]);
  const auto loss = [&](const Tensor& inputs, const Tensor& targets) {
    return criterion(net(inputs), targets);
  };
  Method method(state.recipe, net.parameters(), batches, loss, alone);
  for (int64_t epoch = 0; epoch < state.recipe.epochs; ++epoch) {
    double total = 0;
    for (const Batch& batch : data::batches(x, y, options)) total += method.step(batch);
    if (!std::isfinite(total)) return full({1}, HUGE_VAL);
    method.end_epoch(total / static_cast<double>(batches));
  }
  const NoGrad no_grad;
  net.eval();
  return squared_errors(state, net(rows.x[is_held_out]), rows.y[is_held_out]);
}

}  // namespace

int64_t epochs_by_trial(const Checkpoint& state, const Batch& train) {
  const int64_t count = train.x.size(0), longest = most_epochs(count);
  if (count < 4 * folds || !state.encoding.inputs_fit_in_memory(count)) return longest;
  manual_seed(state.recipe.seed);
  const Tensor order = randperm(count);
  const Batch rows{state.encoding.inputs_in_pieces(train.x[order], f32),
                   state.encoding.targets(train.y[order], f32)};
  const int64_t turns = std::clamp<int64_t>(rows_to_judge_by * folds / count, 1, folds);

  std::vector<int64_t> lengths;
  for (int64_t epochs = longest / growth; epochs >= 2; epochs /= growth) lengths.push_back(epochs);
  std::ranges::reverse(lengths);
  Checkpoint trial = state;
  int64_t best = longest;
  double lowest = HUGE_VAL, previous = HUGE_VAL;
  for (const int64_t epochs : lengths) {
    trial.recipe.epochs = epochs;
    Tensors errors;
    for (int64_t fold = 0; fold < turns; ++fold) {
      errors.push_back(errors_on_fold(trial, rows, fold));
      if (!all(isfinite(errors.back()))) return best;
    }
    const double error = mean_without_outliers(cat(errors));
    if (!(error < lowest)) return best;
    previous = std::exchange(lowest, error);
    best = epochs;
  }
  return lowest < (1 - clear_gain) * previous ? longest : best;
}

}  // namespace train
