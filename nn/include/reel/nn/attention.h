// Attention layers. A sequence is [L, N, E], [N, L, E] with `batch_first`, or [L, E] with no batch.
// In their bool masks true means "may not attend", as in PyTorch; float masks add to the scores.
#pragma once

#include <reel/detail/visibility.h>
#include <reel/nn/layers.h>

REEL_API_BEGIN

namespace reel::nn {

/// The shape of a MultiheadAttention.
struct MultiheadAttentionOptions {
  double dropout = 0;        ///< on the attention weights, in training mode
  bool bias = true;          ///< in the projections
  bool batch_first = false;  ///< the batch axis comes before the sequence's
};
/// What one call attends to, and what it returns.
struct AttendOptions {
  Tensor key_padding_mask = {};      ///< [N, S]
  bool need_weights = true;          ///< return the attention weights too
  Tensor attn_mask = {};             ///< [L, S] or [N * heads, L, S]
  bool average_attn_weights = true;  ///< over the heads
  bool is_causal = false;            ///< query i attends to keys 0 to i, with no mask needed
};
/// What a MultiheadAttention returns.
struct Attended {
  Tensor output;   ///< of the query's shape
  Tensor weights;  ///< [N, L, S], [N, heads, L, S], or undefined
};
/// Vaswani et al., "Attention is all you need" (2017).
class MultiheadAttention : public Module {
 public:
  /// `num_heads` must divide `embed_dim`.
  MultiheadAttention(Count embed_dim, Count num_heads, MultiheadAttentionOptions options = {});
  /// Attends from each query to the keys.
  Attended operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                      const AttendOptions& options = {}) const;

  const Variable in_proj_weight;               ///< [3 E, E]: for queries, keys and values
  const std::optional<Variable> in_proj_bias;  ///< [3 E]
  Linear out_proj;                             ///< mixes the heads

 private:
  [[nodiscard]] Attended attend(const Tensor& query, const Tensor& key, const Tensor& value,
                                const AttendOptions& options) const;
  [[nodiscard]] Tensor scores_mask(const AttendOptions& options, const Tensor& queries,
                                   const Tensor& keys, bool batched) const;

  int64_t heads_;
  MultiheadAttentionOptions options_;
};

/// The shape of a TransformerEncoderLayer.
struct TransformerEncoderLayerOptions {
  int64_t dim_feedforward = 2048;  ///< the width of the hidden layer
  double dropout = 0.1;            ///< on the attention weights, the hidden layer and both branches
  Function activation = relu;      ///< of the hidden layer, such as `gelu`
  double layer_norm_eps = 1e-5;    ///< added to the variance
  bool batch_first = false;        ///< the batch axis comes before the sequence's
  bool norm_first = false;         ///< normalize before each branch, and not after its sum
  bool bias = true;                ///< in the linear layers and the norms
};
/// What one call of a TransformerEncoderLayer attends to.
struct EncodeOptions {
  Tensor src_mask = {};              ///< as `attn_mask`
  Tensor src_key_padding_mask = {};  ///< as `key_padding_mask`
  bool is_causal = false;            ///< position i attends to 0 to i, with no mask needed
};
/// Self-attention and a feed-forward network, each with a residual connection and a norm.
class TransformerEncoderLayer : public Module {
 public:
  /// For `d_model` features in `nhead` heads.
  TransformerEncoderLayer(Count d_model, Count nhead, TransformerEncoderLayerOptions options = {});
  /// Takes and gives [L, N, E], or [N, L, E] with `batch_first`, or [L, E] for one sequence.
  Tensor operator()(const Tensor& src, const EncodeOptions& options = {}) const;

  MultiheadAttention self_attn;  ///< the first branch
  Linear linear1;                ///< into the hidden layer of the second
  Linear linear2;                ///< out of it
  LayerNorm norm1;               ///< of the first branch
  LayerNorm norm2;               ///< of the second

 private:
  TransformerEncoderLayerOptions options_;
};

/// The shape of a TransformerDecoderLayer.
using TransformerDecoderLayerOptions = TransformerEncoderLayerOptions;
/// What one call of a TransformerDecoderLayer attends to.
struct DecodeOptions {
  Tensor tgt_mask = {};                 ///< as `attn_mask`, within the target
  Tensor memory_mask = {};              ///< likewise, from the target to the memory
  Tensor tgt_key_padding_mask = {};     ///< as `key_padding_mask`
  Tensor memory_key_padding_mask = {};  ///< likewise
  bool tgt_is_causal = false;           ///< position i attends to 0 to i, with no mask needed
  bool memory_is_causal = false;        ///< likewise, in the memory
};
/// Self-attention, attention to an encoder's output, and a feed-forward network.
class TransformerDecoderLayer : public Module {
 public:
  /// For `d_model` features in `nhead` heads.
  TransformerDecoderLayer(Count d_model, Count nhead, TransformerDecoderLayerOptions options = {});
  /// Gives a tensor like `tgt`, which attends to itself and to `memory`, the encoder's output.
  Tensor operator()(const Tensor& tgt, const Tensor& memory,
                    const DecodeOptions& options = {}) const;

  MultiheadAttention self_attn;       ///< the first branch
  MultiheadAttention multihead_attn;  ///< the second, which reads the memory
  Linear linear1;                     ///< into the hidden layer of the third
  Linear linear2;                     ///< out of it
  LayerNorm norm1;                    ///< of the first branch
  LayerNorm norm2;                    ///< of the second
  LayerNorm norm3;                    ///< of the third

 private:
  TransformerDecoderLayerOptions options_;
};

}  // namespace reel::nn

REEL_API_END
