#include <reel/detail/thread_state.h>
#include <reel/grad.h>
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/internal/observer.h>
#include <reel/nn/functional.h>
#include <reel/ops.h>

#include <algorithm>
#include <cfloat>
#include <numeric>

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

/// The fused kernel gathers its sums in a wider type than x has.
bool suits_channel_norm(const Tensor& x) {
  return x.dtype() == f32 && !x.empty() && !modes.widening;
}

/// `slabs` is x in the shape that the primitive takes.
Outputs channel_norm(const Tensor& slabs, const OptionalTensor& weight, const OptionalTensor& bias,
                     ChannelNormAttrs attrs) {
  const Shape shape{slabs.size(0), slabs.size(2)};
  return apply_all(Prim::channel_norm, attrs, slabs,
                   weight ? expand(weight.value, shape) : ones(shape, f32, slabs.device()),
                   bias ? expand(bias.value, shape) : zeros(shape, f32, slabs.device()));
}

/// x normalized by the statistics of its own channels, and those.
struct Measured {
  Tensor y, mean, deviation;
};

Measured fused_batch_norm(const Tensor& x, const OptionalTensor& weight, const OptionalTensor& bias,
                          double eps) {
  const bool is_channels_last = !x.is_contiguous() && layout_of(x).strides[1] == 1;
  std::vector<int> order(static_cast<size_t>(x.ndim()));
  std::iota(order.begin(), order.end(), 0);
  if (is_channels_last) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  const Tensor as_stored = permute(x, order);
  const Shape slab =
      is_channels_last ? Shape{1, -1, x.size(1), 1} : Shape{1, x.size(0), x.size(1), -1};
  const Outputs fused = channel_norm(reshape(as_stored, slab), weight, bias, {1, eps});
  return {unpermute(reshape(fused[0], as_stored.shape()), order), fused[1](0, slice(), 0),
          fused[1](0, slice(), 3)};
}

/// deviations * scale * weight + bias, with a vector for each of the three.
Tensor rescaled(Tensor deviations, const Tensor& scale, const OptionalTensor& weight,
                const OptionalTensor& bias) {
  const Tensor factor = by_channel(weight ? scale * weight.value : scale, deviations);
  if (!bias) return std::move(deviations) * factor;
  const Tensor shift = by_channel(bias.value, deviations);
  return ternary("batch_norm", Prim::multiply_add, std::move(deviations), factor, shift);
}

Measured composed_batch_norm(const Tensor& x, const OptionalTensor& weight,
                             const OptionalTensor& bias, double eps) {
  const uint32_t others = axis_mask("batch_norm", except(1), x.ndim());
  auto [deviations, mean] = centred(x, others);
  const double share = static_cast<double>(x.size(1)) / static_cast<double>(x.numel());
  const Tensor deviation = euclidean_norm(deviations, others, false, share);
  return {rescaled(std::move(deviations), inverse_hypotenuse(deviation, eps), weight, bias),
          flatten(mean.detach()), deviation};
}

Tensor normalized_groups(const Tensor& x, int64_t groups, const OptionalTensor& weight,
                         const OptionalTensor& bias, double eps) {
  // A group of one element is its own mean. The kernels would give its gradient as rounding noise.
  const bool is_single = !x.empty() && x.numel() == x.size(0) * groups && eps > 0;
  if (suits_channel_norm(x) && !is_single) {
    const Tensor slabs = reshape(x, {x.size(0), 1, x.size(1), -1});
    return reshape(channel_norm(slabs, weight, bias, {x.size(1) / groups, eps})[0], x.shape());
  }
  const Shape rows{x.size(0), groups,
                   count_of("group_norm", sub_shape(x.shape(), 1, x.ndim())) / groups};
  Tensor y = is_single ? x * 0 : reshape(normalized_rows(reshape(x, rows), {}, {}, eps), x.shape());
  if (weight) y *= by_channel(weight.value, x);
  if (bias) y += by_channel(bias.value, x);
  return y;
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
  if (!options.training || count == 0) {
    const auto kept = [&](const std::optional<Variable>& running) {
      return running ? running->detach() : ones({channels}, x.dtype(), x.device());
    };
    const Tensor mean = kept(running_mean), variance = kept(running_var);
    Tensor y = rescaled(x - by_channel(mean, x), rsqrt(variance + options.eps), weight, bias);
    if (is_exporting()) {
      note_composite(Composite::batch_norm, {x, weight.value, bias.value, mean, variance},
                     {options.eps}, {y});
    }
    return y;
  }
  auto [y, mean, deviation] = (suits_channel_norm(x) ? fused_batch_norm : composed_batch_norm)(
      x, weight, bias, options.eps);
  if (running_mean) {
    const NoGrad no_grad;
    const double share = options.momentum,
                 unbias = static_cast<double>(count) / static_cast<double>(count - 1);
    const Tensor next_mean =
        ternary(op, Prim::multiply_add, mean, share, (1 - share) * *running_mean);
    running_var->assign(ternary(op, Prim::multiply_add, share * unbias * deviation, deviation,
                                (1 - share) * *running_var));
    running_mean->assign(next_mean);  // last, so that a failure moves neither
  }
  return std::move(y);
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
  return normalized_groups(x, groups, weight, bias, eps);
}

Tensor instance_norm(const Tensor& x, const OptionalTensor& weight, const OptionalTensor& bias,
                     double eps) {
  require_rank("instance_norm", "the input", x, 3, max_rank);
  return normalized_groups(x,
                           std::max<int64_t>(checked_channels("instance_norm", x, weight, bias), 1),
                           weight, bias, eps);
}

Tensor normalize(const Tensor& x, NormalizeOptions options) {
  wrap_axis_or_scalar("normalize", options.axis, layout_of("normalize", x).rank);
  return x / clamp(vector_norm(x, options.p, options.axis, {.keepdim = true}), options.eps);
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
