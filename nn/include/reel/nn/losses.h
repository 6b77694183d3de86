// Losses. An input and a target of unequal shapes throw: they never broadcast.
// A term with a weight or a target share of 0 does not count, even if it is not finite.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/tensor.h>

REEL_API_BEGIN

namespace reel::nn {

/// What becomes of the losses of the single elements.
enum class Reduction {
  none,       ///< they are returned as they are
  mean,       ///< their mean
  sum,        ///< their sum
  batchmean,  ///< their sum over the size of axis 0; for `kl_div` alone
};

/// The options that all losses have.
struct LossOptions {
  Reduction reduction = Reduction::mean;  ///< over the elements
};
/// (input - target)^2.
[[nodiscard]] Tensor mse_loss(const Tensor& input, const Tensor& target, LossOptions options = {});
/// |input - target|.
[[nodiscard]] Tensor l1_loss(const Tensor& input, const Tensor& target, LossOptions options = {});

/// The form of `huber_loss`.
struct HuberOptions {
  Reduction reduction = Reduction::mean;  ///< over the elements
  double delta = 1;                       ///< the distance at which it turns linear
};
/// Half the squared difference up to `delta`, and linear beyond.
[[nodiscard]] Tensor huber_loss(const Tensor& input, const Tensor& target,
                                HuberOptions options = {});

/// How `nll_loss` counts its targets.
struct NllOptions {
  Tensor weight = {};                     ///< of each class; a mean is weighted alike
  int64_t ignore_index = -100;            ///< a target that does not count
  Reduction reduction = Reduction::mean;  ///< over the targets that count
};
/// Minus the log-probability of each target class. The input is [C], [N, C] or [N, C, ...], and
/// the target has that shape without C.
[[nodiscard]] Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target,
                              const NllOptions& options = {});

/// How `cross_entropy` counts its targets.
struct CrossEntropyOptions {
  Tensor weight = {};                     ///< of each class; a mean is weighted alike
  int64_t ignore_index = -100;            ///< a target that does not count
  Reduction reduction = Reduction::mean;  ///< over the targets that count
  double label_smoothing = 0;             ///< the share of each target spread over all classes
};
/// `nll_loss` of the `log_softmax`. A float target of the logits' shape holds probabilities.
[[nodiscard]] Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                                   const CrossEntropyOptions& options = {});

/// How `binary_cross_entropy` weighs its elements.
struct BinaryOptions {
  Tensor weight = {};                     ///< broadcast to the input
  Reduction reduction = Reduction::mean;  ///< over the elements
};
/// For probabilities, which it checks. Each logarithm is held above -100. Where a `sigmoid` has
/// made the input, its logits get their gradient even if it has rounded to 0 or 1.
[[nodiscard]] Tensor binary_cross_entropy(const Tensor& input, const Tensor& target,
                                          const BinaryOptions& options = {});

/// How `binary_cross_entropy_with_logits` weighs its elements.
struct BinaryLogitsOptions {
  Tensor weight = {};                     ///< broadcast to the input
  Reduction reduction = Reduction::mean;  ///< over the elements
  Tensor pos_weight = {};                 ///< of the positive term alone; broadcast too
};
/// `binary_cross_entropy` of the `sigmoid`, without its loss of precision.
[[nodiscard]] Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                                      const BinaryLogitsOptions& options = {});

/// The form of `kl_div`.
struct KlOptions {
  Reduction reduction = Reduction::mean;  ///< `batchmean` gives the divergence proper
  bool log_target = false;                ///< the target holds log-probabilities too
};
/// target * (log(target) - input), for an input of log-probabilities.
[[nodiscard]] Tensor kl_div(const Tensor& input, const Tensor& target, KlOptions options = {});

/// The form of `ctc_loss`.
struct CtcOptions {
  int64_t blank = 0;                      ///< the class that stands for no label
  Reduction reduction = Reduction::mean;  ///< a mean first divides each loss by its target's length
  bool zero_infinity = false;             ///< a target that its frames cannot spell has a loss of 0
};
/// Minus the log-probability that frames [T, N, C] spell the targets [N, S], once repeats and then
/// blanks are dropped. What lies past a sample's lengths, which are [N], does not count.
[[nodiscard]] Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets,
                              const Tensor& input_lengths, const Tensor& target_lengths,
                              CtcOptions options = {});

}  // namespace reel::nn

REEL_API_END
