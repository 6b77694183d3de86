#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/internal/observer.h>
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

namespace {

bool hides_keys(const nn::AttentionOptions& options) {
  return options.is_causal || options.attn_mask.defined();
}

double scale_of(const Tensor& query, const nn::AttentionOptions& options) {
  const auto width = static_cast<double>(std::max<int64_t>(query.size(-1), 1));
  return options.scale.value_or(1 / std::sqrt(width));
}

/// The operands of the scores.
struct Scoring {
  Scoring(const char* op, const Tensor& query, const Tensor& key,
          const nn::AttentionOptions& options)
      : keys(key) {
    queries = query * scale_of(query, options);
    if (!options.attn_mask.defined()) return;
    const Shape batch = broadcast_shapes(op, sub_shape(query.shape(), 0, query.ndim() - 2),
                                         sub_shape(key.shape(), 0, key.ndim() - 2));
    const Tensor mask =
        additive_mask(op, options.attn_mask, true, queries.dtype()).to(queries.dtype());
    terms =
        broadcast_to(op, mask, sub_shape(batch, 0, rank_of(batch), {query.size(-2), key.size(-2)}));
    hidden = mask == -HUGE_VAL;
    // A key that no query sees is cleared, or a NaN in it would reach the queries' gradients.
    const Tensor unseen = unsqueeze(mask.ndim() < 2 ? hidden : all(hidden, -2), -1);
    if (queries.requires_grad()) keys = where(unseen, 0, key);
  }

  Tensor queries, keys;
  Tensor terms, hidden;  // of a mask
};

// A product would spread a value that is not finite to all queries, even at a weight of 0. So such
// values are left out of it, and the queries that give them a weight get NaN afterwards.
struct FiniteValues {
  explicit FiniteValues(const Tensor& value) {
    const Tensor nothing = zeros({value.size(-1), 1}, value.dtype(), value.device());
    const Tensor is_finite = matmul(value.detach(), nothing) == 0;
    values = where(is_finite, value, 0);
    flaws = (~is_finite).to(value.dtype());
  }

  /// Both are sums under the weights.
  static Tensor spoiled(const Tensor& of_values, const Tensor& of_flaws) {
    return of_values + where(of_flaws > 0, NAN, zeros({}, of_values.dtype()));
  }

  Tensor values, flaws;  // the latter a column of 1 or 0
};

Tensor fused_attention(const char* op, const Tensor& query, const Tensor& key, const Tensor& value,
                       const nn::AttentionOptions& options) {
  const auto batch_of = [](const Tensor& x) { return sub_shape(x.shape(), 0, x.ndim() - 2); };
  const Shape scored = broadcast_shapes(op, batch_of(query), batch_of(key)),
              batch = broadcast_shapes(op, scored, batch_of(value));
  const auto in_batch = [&](const Tensor& x, const Shape& leading, int64_t rows, int64_t columns) {
    return broadcast_to(op, x, sub_shape(leading, 0, rank_of(leading), {rows, columns}));
  };
  const auto whole = [&](const Tensor& x) { return in_batch(x, batch, x.size(-2), x.size(-1)); };
  const AttentionAttrs attrs{scale_of(query, options), options.attn_mask.defined(),
                             options.is_causal};
  if (!attrs.has_mask) return apply(Prim::attention, attrs, whole(query), whole(key), whole(value));
  const Tensor terms = additive_mask(op, options.attn_mask, true, query.dtype()).to(query.dtype());
  return apply(Prim::attention, attrs, whole(query), whole(key), whole(value),
               whole(in_batch(terms, scored, query.size(-2), key.size(-2))));
}

}  // namespace

Tensor detail::attention_weights(const char* op, const Tensor& query, const Tensor& key,
                                 const nn::AttentionOptions& options) {
  const auto [queries, keys, terms, hidden] = Scoring(op, query, key, options);
  Tensor scores = matmul(queries, transpose(keys));
  if (terms.defined())
    scores =
        where(hidden, -HUGE_VAL, options.attn_mask.dtype() == boolean ? scores : scores + terms);
  const SoftmaxAttrs attrs{.log = false, .masked = true, .causal = options.is_causal};
  return nn::dropout(apply(Prim::softmax, attrs, std::move(scores)), options.dropout_p);
}

Tensor detail::attended_values(const Tensor& weights, const Tensor& value,
                               const nn::AttentionOptions& options) {
  if (!hides_keys(options)) return matmul(weights, value);
  const FiniteValues finite(value);
  return FiniteValues::spoiled(matmul(weights, finite.values),
                               matmul(weights.detach(), finite.flaws));
}

Tensor detail::attention(const char* op, const Tensor& query, const Tensor& key,
                         const Tensor& value, const nn::AttentionOptions& options) {
  const Tensor& mask = options.attn_mask;
  const bool is_plain =
      options.dropout_p == 0 && !modes.writes_source &&
      !(mask.defined() && (mask.requires_grad() || mask.device() != query.device()));
  // The CPU's kernel has its queries along the lanes of a pack. A GPU's has no tiles, so larger
  // heads go to cuBLAS.
  const bool suits_kernel =
      !query.empty() && !key.empty() && !value.empty() &&
      (query.device().is_gpu() ? key.size(-2) * (key.size(-1) + value.size(-1)) <= 8192
                               : query.size(-2) >= 12);
  Tensor y = is_plain && suits_kernel
                 ? fused_attention(op, query, key, value, options)
                 : attended_values(attention_weights(op, query, key, options), value, options);
  if (is_exporting() && options.dropout_p == 0) {
    note_composite(Composite::attention, {query, key, value, mask},
                   {scale_of(query, options), options.is_causal ? 1.0 : 0}, {y});
  }
  return y;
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
  return attention(op, query, key, value, options);
}

}  // namespace reel
