#include <reel/internal/checks.h>
#include <reel/nn/attention.h>
#include <reel/nn/init.h>
#include <reel/ops.h>

#include "functional/attention_weights.h"
#include "probability.h"

namespace reel::nn {
namespace {

using namespace detail;

constexpr const char* op = "MultiheadAttention";

Shape projection_shape(int64_t width, int64_t heads) {
  if (width < 1 || heads < 1 || width % heads != 0) {
    fail(op, width, " features do not divide into ", heads, " heads");
  }
  return {count_of(op, {3, width}), width};
}

}  // namespace

MultiheadAttention::MultiheadAttention(Count embed_dim, Count num_heads,
                                       MultiheadAttentionOptions options)
    : Module(join(op, "(", embed_dim.checked("MultiheadAttention", "embed_dim"), ", ",
                  num_heads.checked("MultiheadAttention", "num_heads"), ")")),
      in_proj_weight(add("in_proj_weight", Variable(init::xavier_uniform(projection_shape(
                                               embed_dim.value(), num_heads.value()))))),
      in_proj_bias(options.bias ? add("in_proj_bias", Variable(zeros({3 * embed_dim.value()})))
                                : std::optional<Variable>()),
      out_proj(add("out_proj", Linear(embed_dim.value(), embed_dim.value(), {options.bias}))),
      heads_(num_heads.value()),
      options_(options) {
  require_probability(op, options.dropout);
  if (out_proj.bias) out_proj.bias->assign(zeros({embed_dim.value()}));
}

// Queries and keys are [N, heads, L or S, E / heads] here.
Tensor MultiheadAttention::scores_mask(const AttendOptions& options, const Tensor& queries,
                                       const Tensor& keys, bool batched) const {
  const int64_t n = queries.size(0), l = queries.size(2), s = keys.size(2);
  Tensor mask;
  if (const Tensor& given = options.attn_mask; given.defined()) {
    require_shape(op, "attn_mask", given,
                  given.ndim() == 3 ? Shape{n * heads_, l, s} : Shape{l, s});
    mask = additive_mask(op, given, false, queries.dtype());
    if (given.ndim() == 3) mask = reshape(mask, {n, heads_, l, s});
  }
  if (const Tensor& given = options.key_padding_mask; given.defined()) {
    require_shape(op, "key_padding_mask", given, batched ? Shape{n, s} : Shape{s});
    const Tensor padding = reshape(additive_mask(op, given, false, queries.dtype()), {n, 1, 1, s});
    mask = mask.defined() ? mask + padding : padding;
  }
  return mask;
}

Attended MultiheadAttention::operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                                        const AttendOptions& options) const {
  return as_layer([&] { return attend(query, key, value, options); });
}

Attended MultiheadAttention::attend(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttendOptions& options) const {
  require_rank(op, "the query", query, 2, 3);
  const bool batched = query.ndim() == 3, swaps = batched && !options_.batch_first;
  const int64_t width = in_proj_weight.size(1);
  require_rank(op, "the key", key, query.ndim(), query.ndim());
  require_shape(op, "the value", value, key.shape());
  if (query.size(-1) != width || key.size(-1) != width ||
      (batched && query.size(swaps ? 1 : 0) != key.size(swaps ? 1 : 0))) {
    fail(op, "needs one batch size and ", width, " features, got a query of shape ", query.shape(),
         " and a key of shape ", key.shape());
  }
  const auto heads_of = [&](const Tensor& x, int64_t part) {
    const Tensor bias = in_proj_bias ? narrow(*in_proj_bias, 0, part * width, width) : Tensor();
    const Tensor y =
        linear(batched ? x : unsqueeze(x, 0), narrow(in_proj_weight, 0, part * width, width), bias);
    const Tensor cut = reshape(y, {y.size(0), y.size(1), heads_, width / heads_});
    return permute(cut, swaps ? std::vector{1, 2, 0, 3} : std::vector{0, 2, 1, 3});
  };
  const Tensor queries = heads_of(query, 0), keys = heads_of(key, 1);
  const AttentionOptions masking{.attn_mask = scores_mask(options, queries, keys, batched),
                                 .dropout_p = training() ? options_.dropout : 0,
                                 .is_causal = options.is_causal};
  Tensor weights = options.need_weights ? attention_weights(op, queries, keys, masking) : Tensor();
  const Tensor values = heads_of(value, 2);
  const Tensor mixed = permute(options.need_weights ? attended_values(weights, values, masking)
                                                    : attention(op, queries, keys, values, masking),
                               swaps ? std::vector{2, 0, 1, 3} : std::vector{0, 2, 1, 3});
  const Tensor output = out_proj(reshape(mixed, query.shape()));
  if (!options.need_weights) return {output, {}};
  if (options.average_attn_weights) weights = mean(weights, 1);
  return {output, batched ? weights : squeeze(weights, 0)};
}

}  // namespace reel::nn
