// GPT-2 under the names of Hugging Face's files, with a cache of keys and values and with low-rank
// adapters: Hu et al., "LoRA" (2021). It works on one sequence of token ids.
#pragma once

#include <reel/reel.h>

namespace models {

using namespace reel;

/// Those of distilgpt2.
struct Gpt2Sizes {
  int64_t layers = 6, width = 768, heads = 12, vocabulary = 50257, context = 1024;
};

/// A linear layer whose weight is stored as [in, out].
struct Projection : nn::Module {
  Projection(int64_t in, int64_t out)
      : weight(add("weight", Variable(nn::init::normal({in, out}, 0, 0.02)))),
        bias(add("bias", Variable(zeros({out})))) {}

  /// Adds a term of that rank to the weight, which is 0 at first.
  void adapt(int64_t rank) {
    adapter = {add("lora_a", Variable(nn::init::normal({weight.size(0), rank}, 0, 0.02))),
               add("lora_b", Variable(zeros({rank, weight.size(1)})))};
  }

  Tensor operator()(const Tensor& x) const {
    const Tensor y = nn::linear(x, transpose(weight), bias);
    return adapter.empty() ? y : y + matmul(matmul(x, adapter[0]), adapter[1]);
  }

  Variable weight, bias;
  std::vector<Variable> adapter;
};

/// One layer's keys and values, with room for a fixed length so that all steps have one shape.
struct Cache {
  Cache(const Gpt2Sizes& sizes, int64_t length)
      : keys(zeros({sizes.heads, length, sizes.width / sizes.heads}), false),
        values(zeros_like(keys), false) {}

  Variable keys, values;
};

struct Gpt2Block : nn::Module {
  explicit Gpt2Block(const Gpt2Sizes& s)
      : ln_1(add("ln_1", nn::LayerNorm(s.width))),
        ln_2(add("ln_2", nn::LayerNorm(s.width))),
        qkv(add("attn.c_attn", Projection(s.width, 3 * s.width))),
        mix(add("attn.c_proj", Projection(s.width, s.width))),
        up(add("mlp.c_fc", Projection(s.width, 4 * s.width))),
        down(add("mlp.c_proj", Projection(4 * s.width, s.width))),
        heads(s.heads) {}

  /// x is [tokens, width]. With no cache, it is the whole sequence.
  Tensor operator()(const Tensor& x, const Tensor& positions, const Cache* cache) const {
    const Tensor parts = permute(reshape(qkv(ln_1(x)), {x.size(0), 3, heads, -1}), {1, 2, 0, 3});
    Tensor attended;
    if (cache) {
      cache->keys.set({slice(), positions}, parts[1]);
      cache->values.set({slice(), positions}, parts[2]);
      const Tensor is_known = arange(cache->keys.size(1)) <= unsqueeze(positions, 1);
      attended = nn::scaled_dot_product_attention(parts[0], cache->keys, cache->values,
                                                  {.attn_mask = is_known});
    } else {
      attended =
          nn::scaled_dot_product_attention(parts[0], parts[1], parts[2], {.is_causal = true});
    }
    const Tensor h = x + mix(reshape(transpose(attended, 0, 1), x.shape()));
    return h + down(nn::gelu(up(ln_2(h)), {nn::Approximation::tanh}));
  }

  nn::LayerNorm ln_1, ln_2;
  Projection qkv, mix, up, down;
  int64_t heads;
};

struct Gpt2 : nn::Module {
  explicit Gpt2(const Gpt2Sizes& given)
      : sizes(given),
        wte(add("wte", nn::Embedding(sizes.vocabulary, sizes.width))),
        wpe(add("wpe", nn::Embedding(sizes.context, sizes.width))),
        blocks(add("h", nn::ModuleList<Gpt2Block>(sizes.layers, sizes))),
        ln_f(add("ln_f", nn::LayerNorm(sizes.width))) {}

  /// The logits of the token after each of these. `caches` is empty, or has one for each layer.
  Tensor operator()(const Tensor& ids, const Tensor& positions,
                    const std::vector<Cache>& caches = {}) const {
    Tensor x = wte(ids) + wpe(positions);
    for (size_t k = 0; k < blocks.size(); ++k)
      x = blocks[k](x, positions, caches.empty() ? nullptr : &caches[k]);
    return nn::linear(ln_f(x), wte.weight);
  }

  [[nodiscard]] Tensor loss(const Tensor& ids) const {
    return nn::cross_entropy((*this)(ids[slice(0, -1)], arange(ids.numel() - 1)), ids[slice(1)]);
  }

  /// The prompt, and then `count` times the likeliest token.
  [[nodiscard]] Tensor generate(const Tensor& prompt, int64_t count) const {
    const NoGrad no_grad;
    const int64_t length = prompt.numel() + count;
    std::vector<Cache> caches;
    while (caches.size() < blocks.size()) caches.emplace_back(sizes, length);
    const auto next = [&](const Tensor& ids, const Tensor& positions) {
      return argmax((*this)(ids, positions, caches)[slice(-1)], 1);
    };
    const auto step = compile(next, {.strict = true});
    Tensors pieces{prompt, next(prompt, arange(prompt.numel()))};
    for (int64_t at = prompt.numel(); at + 1 < length; ++at)
      pieces.push_back(step(pieces.back(), tensor({at})));
    return cat(pieces);
  }

  /// Freezes all that there is, adapts the attention, and gives the adapters' variables.
  std::vector<Variable> add_adapters(int64_t rank) {
    set_requires_grad(false);
    std::vector<Variable> added;
    // NOLINTNEXTLINE(modernize-loop-convert): a list's iterators are const
    for (size_t k = 0; k < blocks.size(); ++k) {
      blocks[k].qkv.adapt(rank);
      added.insert(added.end(), blocks[k].qkv.adapter.begin(), blocks[k].qkv.adapter.end());
    }
    return added;
  }

  Gpt2Sizes sizes;
  nn::Embedding wte, wpe;
  nn::ModuleList<Gpt2Block> blocks;
  nn::LayerNorm ln_f;
};

inline Gpt2 load_distilgpt2(const std::filesystem::path& weights) {
  const nn::NoInit no_init;
  Gpt2 net({});
  StateDict state = without_prefix("transformer.", load(weights));
  std::erase_if(state, [](const auto& entry) {
    return entry.first.ends_with(".attn.bias");
  });  // causal masks
  net.load_state_dict(state);
  return net;
}

}  // namespace models
