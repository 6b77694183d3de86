// Graves et al., "Connectionist temporal classification" (2006): the forward variables, as a scan.
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/nn/losses.h>
#include <reel/ops.h>
#include <reel/scan.h>

#include <cmath>

namespace reel::nn {
namespace {

using namespace detail;

/// Stands for the logarithm of 0, and unlike -inf has derivatives of any order.
constexpr double impossible = -1e30;

/// The lengths as a column on the device of `like`.
Tensor lengths_column(const Tensor& lengths, const char* what, const Tensor& like) {
  require_shape("ctc_loss", what, lengths, {like.size(1)});
  return unsqueeze(as_indices("ctc_loss", lengths).to(like.device()), 1);
}

/// The log-probability of all paths through the `states` [N, 2 + 2 S + 1] that end in each of them,
/// after each sample's own number of `frames`.
Tensor forward_variables(const Tensor& log_probs, const Tensor& states, const Tensor& frames) {
  // The rows follow each other in one vector, so that a step is one pass with no copies. The first
  // two states of a row never change, and keep it from the row before.
  const int64_t steps = log_probs.size(0), count = states.numel();
  const Device device = states.device();
  const Tensor place = arange(states.size(1), i64, device);
  const Tensor is_live =
      (reshape(arange(steps, i64, device), {steps, 1, 1}) < frames) & (place >= 2);
  const Tensor index = broadcast_to("ctc_loss", states, is_live.shape());
  const Tensor emitted =
      where(is_live, clamp(pick("ctc_loss", log_probs, 2, index), impossible), 0);
  // A path may leap over the blank between two labels that differ.
  const Tensor certain = zeros(states.shape(), log_probs.dtype(), device);
  const Tensor leap = flatten(where(states != pad(states, {2, -2}), certain, impossible));
  const auto step = [&](const Tensor& last, const Tensors& frame) {
    const Tensor before = pad(last, {2, 0}, impossible);
    const Tensor moved = narrow(before, 0, 1, count), leapt = narrow(before, 0, 0, count) + leap;
    const Tensor peak = maximum(maximum(last.detach(), moved.detach()), leapt.detach());
    const Tensor arrived = log(exp(last - peak) + exp(moved - peak) + exp(leapt - peak)) + peak;
    return std::pair(where(frame[1], arrived + frame[0], last), Tensor());
  };
  Tensor ends = flatten(where(place == 2, certain, impossible));
  if (steps > 0) ends = scan(step, ends, Tensors{flatten(emitted, 1), flatten(is_live, 1)}).first;
  return reshape(ends, states.shape());
}

}  // namespace

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, CtcOptions options) {
  const char* op = "ctc_loss";
  require_rank(op, "the log-probabilities", log_probs, 3, 3);
  require_floating(op, log_probs);
  require_rank(op, "the targets", targets, 2, 2);
  const int64_t batch = log_probs.size(1), classes = log_probs.size(2), longest = targets.size(1);
  require_shape(op, "the targets", targets, {batch, longest});
  if (options.blank < 0 || options.blank >= classes)
    fail(op, "the blank must be one of the ", classes, " classes, got ", options.blank);
  if (options.reduction == Reduction::batchmean)
    fail(op, "batchmean is a reduction of kl_div alone");
  const Tensor frames = lengths_column(input_lengths, "the input lengths", log_probs);
  const Tensor counts = lengths_column(target_lengths, "the target lengths", log_probs);
  require_all_later({op, "an input length is negative, or more than there are frames", false},
                    (frames >= 0) & (frames <= log_probs.size(0)));
  require_all_later({op, "a target length is negative, or more than a row of targets", false},
                    (counts >= 0) & (counts <= longest));

  const Tensor given = as_indices(op, targets).to(log_probs.device());
  const Tensor is_past = arange(longest, i64, given.device()) >= counts;
  require_all_later({op, "a target is the blank, or none of the classes", false},
                    is_past | ((given >= 0) & (given < classes) & (given != options.blank)));
  const Tensor labels = where(is_past, options.blank, given);
  const auto blank = static_cast<double>(options.blank);
  const Tensor states = pad(flatten(pad(unsqueeze(labels, 2), {0, 1}, blank), 1), {3, 0}, blank);
  const int64_t length = 2 * longest + 1;

  // A path ends in the last label, or in the blank after it.
  const Tensor ends = forward_variables(log_probs, states, frames);
  const Tensor last = 2 * counts;
  const Tensor total = logaddexp(pick(op, narrow(ends, 1, 2, length), 1, last),
                                 pick(op, narrow(ends, 1, 1, length), 1, last));
  const Tensor losses = where(total < impossible / 2, options.zero_infinity ? 0 : HUGE_VAL, -total);
  return options.reduction == Reduction::none  ? squeeze(losses, 1)
         : options.reduction == Reduction::sum ? sum(losses)
                                               : mean(losses / maximum(counts, 1));
}

}  // namespace reel::nn
