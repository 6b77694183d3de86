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

Tensor nn::scaled_dot_product_attention(const Tensor& query, const Tensor& key, const Tensor& value,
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

}  // namespace reel
