#include <reel/detail/fail.h>
#include <reel/nn/attention.h>
#include <reel/ops.h>

namespace reel::nn {
namespace {

using Options = TransformerEncoderLayerOptions;

MultiheadAttention attention_for(int64_t width, int64_t heads, const Options& options) {
  return {width, heads, {options.dropout, options.bias, options.batch_first}};
}

LayerNorm norm_for(int64_t width, const Options& options) {
  return LayerNorm(width, {options.layer_norm_eps, true, options.bias});
}

/// What passes through a layer, as one residual branch after the other adds to it.
struct Stream {
  /// With no memory, it attends to itself.
  void attend(const MultiheadAttention& attention, const LayerNorm& norm, const Tensor* memory,
              const AttendOptions& masks) {
    add(norm, [&](const Tensor& query) {
      const Tensor& keys = memory ? *memory : query;
      return attention(query, keys, keys, masks).output;
    });
  }

  void feed(const Linear& in, const Linear& out, const LayerNorm& norm) {
    add(norm, [&](const Tensor& y) { return out(dropped(options.activation(in(y)))); });
  }

  void add(const LayerNorm& norm, const Function& branch) {
    x = options.norm_first ? x + dropped(branch(norm(x))) : norm(x + dropped(branch(x)));
  }

  [[nodiscard]] Tensor dropped(const Tensor& y) const {
    return dropout(y, options.dropout, is_training);
  }

  Tensor x;
  const Options& options;
  bool is_training;
};

}  // namespace

TransformerEncoderLayer::TransformerEncoderLayer(Count d_model, Count nhead, Options options)
    : Module("TransformerEncoderLayer"),
      self_attn(add("self_attn",
                    attention_for(d_model.checked("TransformerEncoderLayer", "d_model"),
                                  nhead.checked("TransformerEncoderLayer", "nhead"), options))),
      linear1(add("linear1", Linear(d_model.value(), options.dim_feedforward, {options.bias}))),
      linear2(add("linear2", Linear(options.dim_feedforward, d_model.value(), {options.bias}))),
      norm1(add("norm1", norm_for(d_model.value(), options))),
      norm2(add("norm2", norm_for(d_model.value(), options))),
      options_(std::move(options)) {
  if (!options_.activation) detail::fail("TransformerEncoderLayer", "the activation is empty");
}

Tensor TransformerEncoderLayer::operator()(const Tensor& src, const EncodeOptions& options) const {
  return as_layer([&] {
    Stream stream{src, options_, training()};
    stream.attend(self_attn, norm1, nullptr,
                  {options.src_key_padding_mask, false, options.src_mask, true, options.is_causal});
    stream.feed(linear1, linear2, norm2);
    return stream.x;
  });
}

TransformerDecoderLayer::TransformerDecoderLayer(Count d_model, Count nhead, Options options)
    : Module("TransformerDecoderLayer"),
      self_attn(add("self_attn",
                    attention_for(d_model.checked("TransformerDecoderLayer", "d_model"),
                                  nhead.checked("TransformerDecoderLayer", "nhead"), options))),
      multihead_attn(add("multihead_attn", attention_for(d_model.value(), nhead.value(), options))),
      linear1(add("linear1", Linear(d_model.value(), options.dim_feedforward, {options.bias}))),
      linear2(add("linear2", Linear(options.dim_feedforward, d_model.value(), {options.bias}))),
      norm1(add("norm1", norm_for(d_model.value(), options))),
      norm2(add("norm2", norm_for(d_model.value(), options))),
      norm3(add("norm3", norm_for(d_model.value(), options))),
      options_(std::move(options)) {
  if (!options_.activation) detail::fail("TransformerDecoderLayer", "the activation is empty");
}

Tensor TransformerDecoderLayer::operator()(const Tensor& tgt, const Tensor& memory,
                                           const DecodeOptions& options) const {
  return as_layer([&] {
    Stream stream{tgt, options_, training()};
    stream.attend(
        self_attn, norm1, nullptr,
        {options.tgt_key_padding_mask, false, options.tgt_mask, true, options.tgt_is_causal});
    stream.attend(multihead_attn, norm2, &memory,
                  {options.memory_key_padding_mask, false, options.memory_mask, true,
                   options.memory_is_causal});
    stream.feed(linear1, linear2, norm3);
    return stream.x;
  });
}

}  // namespace reel::nn
