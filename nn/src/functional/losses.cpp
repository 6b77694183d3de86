#include <reel/detail/thread_state.h>
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/internal/subtape.h>
#include <reel/nn/losses.h>
#include <reel/ops.h>

namespace reel::nn {
namespace {

using namespace detail;

Tensor reduced(const char* op, const Tensor& losses, Reduction reduction) {
  if (reduction == Reduction::batchmean) fail(op, "batchmean is a reduction of kl_div alone");
  return reduction == Reduction::none  ? losses
         : reduction == Reduction::sum ? sum(losses)
                                       : mean(losses);
}

void require_pair(const char* op, const Tensor& input, const Tensor& target) {
  if (!same_sizes(layout_of(op, input), layout_of(op, target))) {
    fail(op, "input and target differ in shape: ", input.shape(), " and ", target.shape());
  }
  if (!input.is_scalar()) require_same_device(op, input, target);
}

Tensor difference(const char* op, const Tensor& input, const Tensor& target) {
  require_pair(op, input, target);
  // f32 would round large integers before their difference is taken.
  if (!is_floating(input.dtype()) && !is_floating(target.dtype()))
    return (input.to(f64) - target).to(f32);
  return as_floating(op, input) - target;
}

Tensor weighted(const char* op, const Tensor& losses, const Tensor& weight) {
  return weight.defined() ? strong_mul(broadcast_to(op, weight, losses.shape()), losses) : losses;
}

/// Scores as rows of classes, whatever their rank, with their class weights.
struct Classes {
  const char* op;
  Shape places;  // of the targets
  Tensor rows, weight;

  Classes(const char* name, const Tensor& scores, Tensor class_weights)
      : op(name), weight(std::move(class_weights)) {
    require_rank(op, "the input", scores, 1, max_rank);
    require_floating(op, scores);
    const Shape shape = scores.shape();
    if (scores.ndim() > 1) places = sub_shape(shape, 0, 1, sub_shape(shape, 2, scores.ndim()));
    rows = as_rows(scores);
    if (!weight.defined()) return;
    require_shape(op, "the class weights", weight, {rows.size(1)});
    require_same_device(op, scores, weight);
    weight = weight.to(scores.dtype());
  }

  static Tensor as_rows(const Tensor& x) {
    if (x.ndim() <= 2) return x.ndim() == 2 ? x : unsqueeze(x, 0);
    return flatten(transpose(flatten(x, 2), 1, 2), 0, 1);
  }

  [[nodiscard]] Tensor labels(const Tensor& target) const {
    const Tensor wide = layout_of(op, target).dtype == u8 ? target.to(i64) : as_indices(op, target);
    require_shape(op, "the target", target, places);
    const Tensor local = join_device(wide, rows.device());
    require_same_device(op, rows, local);
    return flatten(local);
  }

  /// A mean divides by the sum of `counts`.
  [[nodiscard]] Tensor finished(const Tensor& losses, const Tensor& counts,
                                Reduction reduction) const {
    if (reduction == Reduction::mean) return sum(losses) / sum(counts);
    return reduced(op, reshape(losses, places), reduction);
  }

  [[nodiscard]] Tensor likelihood_loss(const Tensor& logs, const Tensor& target,
                                       const CrossEntropyOptions& options) const {
    const Tensor given = labels(target), counted = given != options.ignore_index;
    const Tensor classes = where(counted, given, 0);
    const Tensor counts = weight.defined() ? where(counted, pick(op, weight, 0, classes), 0)
                                           : counted.to(logs.dtype());
    Tensor losses = strong_mul(counts, -squeeze(pick(op, logs, 1, unsqueeze(classes, 1)), 1));
    if (const double share = options.label_smoothing; share > 0) {
      losses = strong_mul(1 - share, losses) - share * mean(weighted(op, logs, weight), 1);
    }
    return finished(where(counted, losses, 0), counts, options.reduction);
  }
};

}  // namespace

Tensor mse_loss(const Tensor& input, const Tensor& target, LossOptions options) {
  return reduced("mse_loss", square(difference("mse_loss", input, target)), options.reduction);
}

Tensor l1_loss(const Tensor& input, const Tensor& target, LossOptions options) {
  return reduced("l1_loss", abs(difference("l1_loss", input, target)), options.reduction);
}

Tensor huber_loss(const Tensor& input, const Tensor& target, HuberOptions options) {
  const char* op = "huber_loss";
  const double delta = options.delta;
  if (!(delta > 0)) fail(op, "needs a positive delta, got ", delta);
  return reduced(op, binary(op, Prim::huber, difference(op, input, target), delta),
                 options.reduction);
}

Tensor nll_loss(const Tensor& log_probabilities, const Tensor& target, const NllOptions& options) {
  const Classes classes("nll_loss", log_probabilities, options.weight);
  return classes.likelihood_loss(classes.rows, target,
                                 {{}, options.ignore_index, options.reduction});
}

Tensor cross_entropy(const Tensor& logits, const Tensor& target,
                     const CrossEntropyOptions& options) {
  const char* op = "cross_entropy";
  const Classes classes(op, logits, options.weight);
  const double share = options.label_smoothing;
  if (!(share >= 0 && share <= 1)) fail(op, "label_smoothing must be from 0 to 1, got ", share);
  if (is_floating(layout_of(op, target).dtype) && target.shape() == logits.shape()) {
    const Tensor soft =
        Classes::as_rows(target) * (1 - share) + share / static_cast<double>(classes.rows.size(1));
    const Tensor terms =
        weighted(op, strong_mul(soft, log_softmax(classes.rows, 1)), classes.weight);
    return reduced(op, reshape(-sum(terms, 1), classes.places), options.reduction);
  }
  if (options.weight.defined() || share > 0) {
    return classes.likelihood_loss(log_softmax(classes.rows, 1), target, options);
  }
  const Outputs fused = apply_all(Prim::cross_entropy, CrossEntropyAttrs{options.ignore_index},
                                  classes.rows, classes.labels(target));
  return classes.finished(fused[0], fused[2], options.reduction);
}

Tensor binary_cross_entropy(const Tensor& input, const Tensor& target,
                            const BinaryOptions& options) {
  const char* op = "binary_cross_entropy";
  require_pair(op, input, target);
  require_floating(op, input);
  require_all({.op = op,
               .cause = "input and target must be probabilities, from 0 to 1; for logits use "
                        "binary_cross_entropy_with_logits",
               .is_numerical = true},
              (input >= 0) & (input <= 1) & (target >= 0) & (target <= 1));
  const auto loss_at = [&](const Tensor& p, const Tensor& t) {
    return (t - 1) * clamp(log1p(-p), -100) - t * clamp(log(p), -100);
  };
  const Tensor t = target.to(input.dtype());
  Tensor losses = loss_at(input, t);
  if (input.requires_grad()) {
    // PyTorch's gradient (p - t) / max(p (1 - p), 1e-12), so that a saturated input still learns.
    const Tensor p = input.detach();
    Tensor slope = (input - p) * ((p - t.detach()) * 1e12);
    // A saturated sigmoid would turn that into 0, so its logits get their gradient from here.
    if (const Tensor logits = modes.taping ? logits_behind(input) : Tensor(); logits.defined()) {
      const Tensor finite = where(isfinite(logits), logits, 0);
      slope = (finite - finite.detach()) * (p - t.detach());
    }
    losses = where(p * (1 - p) < 1e-12, loss_at(p, t) + slope, losses);
  }
  return reduced(op, weighted(op, losses, options.weight), options.reduction);
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BinaryLogitsOptions& options) {
  const char* op = "binary_cross_entropy_with_logits";
  require_pair(op, logits, target);
  require_floating(op, logits);
  const Tensor t = target.to(promoted(logits.dtype(), target.dtype()));
  // log(1 + exp(x)) is max(x, 0) + log1p(exp(-|x|)). `where` on one condition, and not `abs` and
  // `maximum`, whose kinks at 0 would spoil the derivatives there.
  const Tensor is_high = logits > 0, opposite = -logits;
  const Tensor rest = log1p(exp(where(is_high, opposite, logits)));
  const Tensor positive =
      weighted(op, strong_mul(t, where(is_high, 0, opposite) + rest), options.pos_weight);
  const Tensor losses = positive + strong_mul(1 - t, where(is_high, logits, 0) + rest);
  return reduced(op, weighted(op, losses, options.weight), options.reduction);
}

Tensor kl_div(const Tensor& input, const Tensor& target, KlOptions options) {
  const char* op = "kl_div";
  require_pair(op, input, target);
  for (const Tensor* each : {&input, &target}) require_floating(op, *each);
  const Tensor losses = options.log_target
                            ? strong_mul(exp(target), target - input)
                            : strong_mul(target, log(where(target == 0, 1, target)) - input);
  if (options.reduction != Reduction::batchmean) return reduced(op, losses, options.reduction);
  return sum(losses) / (input.is_scalar() ? 1 : input.size(0));
}

}  // namespace reel::nn
