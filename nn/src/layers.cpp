#include <reel/detail/thread_state.h>
#include <reel/internal/checks.h>
#include <reel/nn/init.h>
#include <reel/nn/layers.h>
#include <reel/ops.h>

#include <algorithm>
#include <cmath>

#include "probability.h"

namespace reel::nn {
namespace {

using namespace detail;
using MaybeVariable = std::optional<Variable>;

/// PyTorch's default for the weight of that shape, and for its bias.
Variable drawn(const char* op, const Shape& shape, const Shape& weight) {
  count_of(op, weight);
  const int64_t fan_in = count_of(op, sub_shape(weight, 1, rank_of(weight)));
  const double bound = fan_in == 0 ? 0 : 1 / std::sqrt(static_cast<double>(fan_in));
  return Variable(init::uniform(shape, -bound, bound));
}

Variable drawn(const char* op, const Shape& weight) { return drawn(op, weight, weight); }

Shape kernel_shape(const char* op, int rank, int64_t first, int64_t second, const Shape& kernel,
                   int groups) {
  if (first < 1 || second < 1 || groups < 1 || first % groups != 0 || second % groups != 0) {
    fail(op, "needs positive channel counts that ", groups, " groups divide, got ", first, " and ",
         second);
  }
  if ((kernel.size() != 1 && rank_of(kernel) != rank) || std::ranges::min(kernel) < 1) {
    fail(op, "the kernel needs one positive size, or one for each of ", rank, " axes, got ",
         kernel);
  }
  Shape shape{first, second / groups};
  for (int k = 0; k < rank; ++k) shape.push_back(kernel[kernel.size() == 1 ? 0 : k]);
  return shape;
}

Tensor embedding_table(int64_t count, int64_t size, EmbeddingOptions options) {
  count_of("Embedding", {count, size});
  Tensor table = init::normal({count, size});
  if (const auto padding = options.padding_idx) {
    if (*padding < -count || *padding >= count) {
      fail("Embedding", "padding_idx ", *padding, " is out of range for ", count, " rows");
    }
    if (!modes.skips_init) table.set({*padding}, 0);
  }
  return table;
}

}  // namespace

Linear::Linear(Count in, Count out, LinearOptions options)
    : Module(join("Linear(", in.checked("Linear", "in"), ", ", out.checked("Linear", "out"), ")")),
      weight(add("weight", drawn("Linear", {out.value(), in.value()}))),
      bias(options.bias ? add("bias", drawn("Linear", {out.value()}, {out.value(), in.value()}))
                        : MaybeVariable()) {}

Linear::Linear(const Variable& tied_weight, const MaybeVariable& tied_bias)
    : Module(join("Linear(", tied_weight.size(1), ", ", tied_weight.size(0), ")")),
      weight(add("weight", tied_weight)),
      bias(tied_bias ? add("bias", *tied_bias) : MaybeVariable()) {}

template <int Rank>
Conv<Rank>::Conv(Count in, Count out, const Shape& kernel, Conv2dOptions options)
    : Module(join(name_, "(", in.checked(name_, "in"), ", ", out.checked(name_, "out"), ", ",
                  kernel, ")")),
      weight(add("weight", drawn(name_, kernel_shape(name_, Rank, out.value(), in.value(), kernel,
                                                     options.groups)))),
      bias(options.bias ? add("bias", drawn(name_, {out.value()}, weight.shape()))
                        : MaybeVariable()),
      options_{options.stride, options.padding, options.dilation, options.groups} {}

template <int Rank>
Tensor Conv<Rank>::operator()(const Tensor& x) const {
  return as_layer([&] {
    return (Rank == 1 ? conv1d : Rank == 2 ? conv2d : conv3d)(x, weight, bias, options_);
  });
}

template class Conv<1>;
template class Conv<2>;
template class Conv<3>;

template <int Rank>
ConvTranspose<Rank>::ConvTranspose(Count in, Count out, const Shape& kernel,
                                   ConvTranspose2dOptions options)
    : Module(join(name_, "(", in.checked(name_, "in"), ", ", out.checked(name_, "out"), ", ",
                  kernel, ")")),
      weight(add("weight", drawn(name_, kernel_shape(name_, Rank, in.value(), out.value(), kernel,
                                                     options.groups)))),
      bias(options.bias ? add("bias", drawn(name_, {out.value()}, weight.shape()))
                        : MaybeVariable()),
      options_{options.stride, options.padding, options.output_padding, options.groups,
               options.dilation} {}

template <int Rank>
Tensor ConvTranspose<Rank>::operator()(const Tensor& x) const {
  return as_layer(
      [&] { return (Rank == 1 ? conv_transpose1d : conv_transpose2d)(x, weight, bias, options_); });
}

template class ConvTranspose<1>;
template class ConvTranspose<2>;

template <int Rank>
BatchNorm<Rank>::BatchNorm(Count features, BatchNormOptions options)
    : Module(join(name_, "(", features.checked(name_, "features"), ")")),
      weight(options.affine ? add("weight", Variable(ones({features.value()}))) : MaybeVariable()),
      bias(options.affine ? add("bias", Variable(zeros({features.value()}))) : MaybeVariable()),
      running_mean(options.track_running_stats
                       ? add_buffer("running_mean", zeros({features.value()}))
                       : MaybeVariable()),
      running_var(running_mean ? add_buffer("running_var", ones({features.value()}))
                               : MaybeVariable()),
      num_batches_tracked(running_mean ? add_optional_buffer("num_batches_tracked", zeros({}, i64))
                                       : MaybeVariable()),
      options_(options) {}

template <int Rank>
Tensor BatchNorm<Rank>::operator()(const Tensor& x) const {
  return as_layer([&] {
    require_rank(name_, "the input", x, 2 * Rank, Rank + 2);
    const bool measures = training() || !running_mean;
    Tensor y = batch_norm(x, running_mean, running_var, weight, bias,
                          {measures, options_.momentum, options_.eps});
    if (measures && num_batches_tracked) *num_batches_tracked += 1;
    return y;
  });
}

template class BatchNorm<1>;
template class BatchNorm<2>;

LayerNorm::LayerNorm(const Shape& features, LayerNormOptions options)
    : Module(join("LayerNorm(", features, ")")),
      weight(options.elementwise_affine ? add("weight", Variable(ones(features)))
                                        : MaybeVariable()),
      bias(weight && options.bias ? add("bias", Variable(zeros(features))) : MaybeVariable()),
      features_(features),
      eps_(options.eps) {}

GroupNorm::GroupNorm(Count groups, Count channels, GroupNormOptions options)
    : Module(join("GroupNorm(", groups.checked("GroupNorm", "groups"), ", ",
                  channels.checked("GroupNorm", "channels"), ")")),
      weight(options.affine ? add("weight", Variable(ones({channels.value()}))) : MaybeVariable()),
      bias(options.affine ? add("bias", Variable(zeros({channels.value()}))) : MaybeVariable()),
      groups_(groups.value()),
      eps_(options.eps) {
  if (groups.value() < 1 || channels.value() % groups.value() != 0) {
    fail("GroupNorm", channels.value(), " channels do not divide into ", groups.value(), " groups");
  }
}

template <int Rank>
InstanceNorm<Rank>::InstanceNorm(Count features, InstanceNormOptions options)
    : Module(join(name_, "(", features.checked(name_, "features"), ")")),
      weight(options.affine ? add("weight", Variable(ones({features.value()}))) : MaybeVariable()),
      bias(options.affine ? add("bias", Variable(zeros({features.value()}))) : MaybeVariable()),
      eps_(options.eps) {}

template <int Rank>
Tensor InstanceNorm<Rank>::operator()(const Tensor& x) const {
  return as_layer([&] {
    require_rank(name_, "the input", x, Rank + 1, Rank + 2);
    if (x.ndim() == Rank + 2) return instance_norm(x, weight, bias, eps_);
    return squeeze(instance_norm(unsqueeze(x, 0), weight, bias, eps_), 0);
  });
}

template class InstanceNorm<1>;
template class InstanceNorm<2>;

RMSNorm::RMSNorm(const Shape& features, RMSNormOptions options)
    : Module(join("RMSNorm(", features, ")")),
      weight(options.elementwise_affine ? add("weight", Variable(ones(features)))
                                        : MaybeVariable()),
      features_(features),
      eps_(options.eps) {}

Embedding::Embedding(Count count, Count size, EmbeddingOptions options)
    : Module(join("Embedding(", count.checked("Embedding", "count"), ", ",
                  size.checked("Embedding", "size"), ")")),
      weight(add("weight", Variable(embedding_table(count.value(), size.value(), options)))),
      options_(options) {}

Dropout::Dropout(double p) : Module(join("Dropout(", p, ")")), p_(p) {
  require_probability("Dropout", p);
}

Dropout2d::Dropout2d(double p) : Module(join("Dropout2d(", p, ")")), p_(p) {
  require_probability("Dropout2d", p);
}

PReLU::PReLU(Count count, double initial)
    : Module(join("PReLU(", count.checked("PReLU", "count"), ")")),
      weight(add("weight", Variable(full({count.value()}, initial, f32)))) {}

Tensor Linear::operator()(const Tensor& x) const {
  return as_layer([&] { return linear(x, weight, bias); });
}

Tensor LayerNorm::operator()(const Tensor& x) const {
  return as_layer([&] { return layer_norm(x, features_, weight, bias, eps_); });
}

Tensor GroupNorm::operator()(const Tensor& x) const {
  return as_layer([&] { return group_norm(x, groups_, weight, bias, eps_); });
}

Tensor RMSNorm::operator()(const Tensor& x) const {
  return as_layer([&] { return rms_norm(x, features_, weight, eps_); });
}

Tensor Embedding::operator()(const Tensor& indices) const {
  return as_layer([&] { return embedding(indices, weight, options_); });
}

Tensor Dropout::operator()(const Tensor& x) const {
  return as_layer([&] { return dropout(x, p_, training()); });
}

Tensor Dropout2d::operator()(const Tensor& x) const {
  return as_layer([&] { return dropout2d(x, p_, training()); });
}

Tensor PReLU::operator()(const Tensor& x) const {
  return as_layer([&] { return prelu(x, weight); });
}

}  // namespace reel::nn
