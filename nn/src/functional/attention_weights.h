// The half of attention that MultiheadAttention shares with the functional form.
#pragma once

#include <reel/nn/functional.h>

namespace reel::detail {

/// A mask as a term of the scores. For a bool mask, `attends` is the value that lets a key through.
Tensor additive_mask(const char* op, const Tensor& mask, bool attends, DType dtype);

/// The softmax of the scaled and masked scores, after dropout.
Tensor attention_weights(const char* op, const Tensor& query, const Tensor& key,
                         const nn::AttentionOptions& options);

/// The sum of the values under those weights, in which a value that is masked out does not count.
Tensor attended_values(const Tensor& weights, const Tensor& value,
                       const nn::AttentionOptions& options);

/// Both steps, for a caller that needs no weights. Those of long sequences are then not stored.
Tensor attention(const char* op, const Tensor& query, const Tensor& key, const Tensor& value,
                 const nn::AttentionOptions& options);

}  // namespace reel::detail
