#include <reel/detail/building_blocks.h>
#include <reel/detail/checks.h>
#include <reel/grad.h>
#include <reel/nn/functional.h>
#include <reel/ops.h>

#include <cfloat>

namespace reel::nn {
namespace {

using namespace detail;

void require_parameter(const char* op, const char* what, const Tensor& x,
                       const OptionalTensor& parameter, const Shape& shape) {
  if (!parameter) return;
  require_shape(op, what, parameter.value, shape);
  require_same_dtype(op, x, parameter.value);
  require_same_device(op, x, parameter.value);
}

/// The first of the last axes of x, which must have that shape.
int first_normalized(const char* op, const Tensor& x, const Shape& shape) {
  require_floating(op, x);
  const int first = x.ndim() - rank_of(shape);
  if (shape.size() == 0 || first < 0 || sub_shape(x.shape(), first, x.ndim()) != shape) {
    fail(op, "needs an input that ends in at least one axis, of shape ", shape, ", got ",
         x.shape());
  }
  return first;
}

/// The number of channels, once the weight and the bias have one element for each.
int64_t checked_channels(const char* op, const Tensor& x, const OptionalTensor& weight,
                         const OptionalTensor& bias) {
  require_rank(op, "the input", x, 2, max_rank);
  require_floating(op, x);
  require_parameter(op, "the weight", x, weight, {x.size(1)});
  require_parameter(op, "the bias", x, bias, {x.size(1)});
  return x.size(1);
}

/// A vector as the channels of a tensor like x.
Tensor by_channel(const Tensor& vector, const Tensor& x) {
  return spread_index(vector, 1, x.shape());
}

Tensor normalized_rows(const Tensor& rows, const OptionalTensor& weight, const OptionalTensor& bias,
                       double eps) {
  const Shape length{rows.size(-1)};
  const Tensor gain = weight ? flatten(weight.value) : ones(length, rows.dtype(), rows.device());
  const Tensor shift = bias ? flatten(bias.value) : zeros(length, rows.dtype(), rows.device());
  return std::move(apply_all(Prim::layer_norm, LayerNormAttrs{eps}, rows, gain, shift)[0]);
}

}  // namespace

Tensor batch_norm(const Tensor& x, const std::optional<Variable>& running_mean,
                  const std::optional<Variable>& running_var, const OptionalTensor& weight,
                  const OptionalTensor& bias, BatchStatisticsOptions options) {
  const char* op = "batch_norm";
  const int64_t channels = checked_channels(op, x, weight, bias);
  require_parameter(op, "the running mean", x, running_mean, {channels});
  require_parameter(op, "the running variance", x, running_var, {channels});
  if (running_mean.has_value() != running_var.has_value() || (!options.training && !running_mean)) {
    fail(op, "needs both running statistics, or neither while training");
  }
  const int64_t count = channels == 0 ? 0 : x.numel() / channels;
  if (options.training && count == 1) {
    fail(op, "training needs more than one value a channel, got shape ", x.shape(), "; use eval()");
  }
  const bool measures = options.training && count > 0;
  const auto kept = [&](const std::optional<Variable>& running) {
    return running ? running->detach() : ones({channels}, x.dtype(), x.device());
  };
  Tensor centre = kept(running_mean), deviations, spread, scale;
  if (measures) {
    const uint32_t others = axis_mask(op, except(1), x.ndim());
    Centred batch = centred(x, others);
    centre = flatten(batch.mean.detach());
    deviations = std::move(batch.deviations);
    spread = euclidean_norm(deviations, others, false, 1 / static_cast<double>(count));
    scale = inverse_hypotenuse(spread, options.eps);
  } else {
    deviations = x - by_channel(centre, x);
    scale = rsqrt(kept(running_var) + options.eps);
  }
  Tensor y = std::move(deviations) * by_channel(weight ? scale * weight.value : scale, x);
  if (bias) y += by_channel(bias.value, x);
  if (measures && running_mean) {
    const NoGrad no_grad;
    const double share = options.momentum,
                 unbias = static_cast<double>(count) / static_cast<double>(count - 1);
    const Tensor next_mean = (1 - share) * *running_mean + share * centre;
    running_var->assign((1 - share) * *running_var + share * unbias * spread * spread);
    running_mean->assign(next_mean);  // last, so that a failure moves neither
  }
  return y;
}

Tensor layer_norm(const Tensor& x, const Shape& normalized_shape, const OptionalTensor& weight,
                  const OptionalTensor& bias, double eps) {
  const char* op = "layer_norm";
  const int first = first_normalized(op, x, normalized_shape);
  require_parameter(op, "the weight", x, weight, normalized_shape);
  require_parameter(op, "the bias", x, bias, normalized_shape);
  return reshape(normalized_rows(flatten(x, first), weight, bias, eps), x.shape());
}

Tensor group_norm(const Tensor& x, int64_t groups, const OptionalTensor& weight,
                  const OptionalTensor& bias, double eps) {
  const char* op = "group_norm";
  const int64_t channels = checked_channels(op, x, weight, bias);
  if (groups < 1 || channels % groups != 0) {
    fail(op, channels, " channels do not divide into ", groups, " groups");
  }
  const Shape rows{x.size(0), groups, count_of(op, sub_shape(x.shape(), 1, x.ndim())) / groups};
  Tensor y = reshape(normalized_rows(reshape(x, rows), {}, {}, eps), x.shape());
  if (weight) y *= by_channel(weight.value, x);
  if (bias) y += by_channel(bias.value, x);
  return y;
}

Tensor rms_norm(const Tensor& x, const Shape& normalized_shape, const OptionalTensor& weight,
                std::optional<double> eps) {
  const char* op = "rms_norm";
  const Tensor rows = flatten(x, first_normalized(op, x, normalized_shape));
  require_parameter(op, "the weight", x, weight, normalized_shape);
  const Tensor size =
      euclidean_norm(rows, 1U << (rows.ndim() - 1), true, 1 / static_cast<double>(rows.size(-1)));
  const double least = eps.value_or(x.dtype() == f32 ? FLT_EPSILON : DBL_EPSILON);
  const Tensor y = reshape(rows * inverse_hypotenuse(size, least), x.shape());
  return weight ? y * weight.value : y;
}

}  // namespace reel::nn
