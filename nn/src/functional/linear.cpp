// The ops that are made of matrix products and lookups.
#include <reel/detail/building_blocks.h>
#include <reel/detail/checks.h>
#include <reel/nn/functional.h>
#include <reel/ops.h>

#include <cmath>

#include "functional/attention_weights.h"

namespace reel {

using namespace detail;

Tensor detail::additive_mask(const char* op, const Tensor& mask, bool attends, DType dtype) {
  if (is_floating(layout_of(op, mask).dtype)) return mask;
  require_bool(op, "a mask that is not a float", mask);
  return where(mask, scalar(attends ? 0 : -HUGE_VAL, dtype), attends ? -HUGE_VAL : 0);
}

Tensor detail::attention_weights(const char* op, const Tensor& query, const Tensor& key,
                                 const nn::AttentionOptions& options) {
  const auto width = static_cast<double>(std::max<int64_t>(query.size(-1), 1));
  Tensor scores = matmul(query * options.scale.value_or(1 / std::sqrt(width)), transpose(key));
  if (options.is_causal) {
    scores +=
        triu(full({query.size(-2), key.size(-2)}, -HUGE_VAL, scores.dtype(), key.device()), 1);
  }
  if (options.attn_mask.defined()) {
    const Tensor mask = additive_mask(op, options.attn_mask, true, scores.dtype());
    scores += broadcast_to(op, mask.to(scores.dtype()), scores.shape());
  }
  return nn::dropout(apply(Prim::softmax, SoftmaxAttrs{false, true}, std::move(scores)),
                     options.dropout_p);
}

namespace nn {

Tensor linear(const Tensor& x, const Tensor& weight, const OptionalTensor& bias) {
  const char* op = "linear";
  require_rank(op, "the input", x, 1, max_rank);
  require_rank(op, "the weight", weight, 1, 2);
  require_floating(op, x);
  require_same_dtype(op, x, weight);
  require_same_device(op, x, weight);
  if (x.size(-1) != weight.size(-1)) {
    fail(op, "a weight of shape ", weight.shape(), " takes ", weight.size(-1),
         " features, got an input of shape ", x.shape());
  }
  if (bias) require_same_dtype(op, x, bias.value);
  const bool fuses = !bias || (bias.value.ndim() == 1 && bias.value.size(0) == weight.size(0));
  if (weight.ndim() == 1 || !fuses) {
    const Tensor y = weight.ndim() == 1 ? matmul(x, weight) : linear(x, weight);
    return bias ? y + broadcast_to(op, bias.value, y.shape()) : y;
  }
  if (x.ndim() == 2) return product(x, false, weight, true, bias.value);
  const Tensor rows = x.ndim() == 1 ? unsqueeze(x, 0) : flatten(x, 0, -2);
  return reshape(product(rows, false, weight, true, bias.value),
                 sub_shape(x.shape(), 0, x.ndim() - 1, {weight.size(0)}));
}

Tensor embedding(const Tensor& indices, const Tensor& weight, EmbeddingOptions options) {
  const char* op = "embedding";
  require_rank(op, "the weight", weight, 2, 2);
  const Tensor wide = as_indices(op, indices);
  const int64_t count = weight.size(0), padding = options.padding_idx.value_or(0);
  if (options.padding_idx && (padding < -count || padding >= count)) {
    fail(op, "padding_idx ", padding, " is out of range for ", count, " rows");
  }
  Tensor rows = pick_slices(op, weight, 0, wide);
  if (!options.padding_idx || !rows.requires_grad()) return rows;
  const Tensor pads = join_device(wide, rows.device()) == (padding < 0 ? padding + count : padding);
  return where(unsqueeze(pads, -1), rows.detach(), rows);
}

Tensor scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                                    const AttentionOptions& options) {
  const char* op = "scaled_dot_product_attention";
  Shape batch;
  for (const Tensor* each : {&query, &key, &value}) {
    require_rank(op, "each of query, key and value", *each, 2, max_rank);
    require_floating(op, *each);
    require_same_dtype(op, query, *each);
    require_same_device(op, query, *each);
    batch = broadcast_shapes(op, batch, sub_shape(each->shape(), 0, each->ndim() - 2));
  }
  if (query.size(-1) != key.size(-1) || key.size(-2) != value.size(-2)) {
    fail(op, "needs shapes [..., L, E], [..., S, E] and [..., S, V], got ", query.shape(), ", ",
         key.shape(), " and ", value.shape());
  }
  return matmul(attention_weights(op, query, key, options), value);
}

}  // namespace nn
}  // namespace reel
