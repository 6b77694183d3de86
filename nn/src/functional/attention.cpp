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
  const Tensor scaled = query * options.scale.value_or(1 / std::sqrt(width));
  Tensor scores;
  if (options.attn_mask.defined()) {
    const Shape batch = broadcast_shapes(op, sub_shape(query.shape(), 0, query.ndim() - 2),
                                         sub_shape(key.shape(), 0, key.ndim() - 2));
    const Shape shape = sub_shape(batch, 0, rank_of(batch), {query.size(-2), key.size(-2)});
    const Tensor mask =
        additive_mask(op, options.attn_mask, true, scaled.dtype()).to(scaled.dtype());
    const Tensor terms = broadcast_to(op, mask, shape), hidden = mask == -HUGE_VAL;
    // A key that no query sees is cleared, or a NaN in it would reach the queries' gradients.
    const Tensor unseen = unsqueeze(mask.ndim() < 2 ? hidden : all(hidden, -2), -1);
    scores = matmul(scaled, transpose(scaled.requires_grad() ? where(unseen, 0, key) : key));
    scores =
        where(hidden, -HUGE_VAL, options.attn_mask.dtype() == boolean ? scores : scores + terms);
  } else {
    scores = matmul(scaled, transpose(key));
  }
  const SoftmaxAttrs attrs{.log = false, .masked = true, .causal = options.is_causal};
  return nn::dropout(apply(Prim::softmax, attrs, std::move(scores)), options.dropout_p);
}

// A product would spread a value that is not finite to all queries, even at a weight of 0. So such
// values are left out of it, and the queries that give them a weight get NaN afterwards.
Tensor detail::attended_values(const Tensor& weights, const Tensor& value,
                               const nn::AttentionOptions& options) {
  if (!options.is_causal && !options.attn_mask.defined()) return matmul(weights, value);
  const Tensor nothing = zeros({value.size(-1), 1}, value.dtype(), value.device());
  const Tensor is_finite = matmul(value.detach(), nothing) == 0;  // one for each key
  const Tensor reached = matmul(weights.detach(), (~is_finite).to(weights.dtype()));
  const Tensor spoiled = where(reached > 0, NAN, zeros({}, weights.dtype()));
  return matmul(weights, where(is_finite, value, 0)) + spoiled;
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
  return attended_values(attention_weights(op, query, key, options), value, options);
}

}  // namespace reel
