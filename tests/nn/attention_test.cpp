// Attention over long sequences, which on the CPU stores no weights.
#include <cmath>

#include "support/helpers.h"

namespace reel::test {
namespace {

constexpr int64_t queries = 250, keys = 270;

Tensor written_out(const Tensor& q, const Tensor& k, const Tensor& v,
                   const nn::AttentionOptions& options) {
  Tensor scores = matmul(q, transpose(k)) / std::sqrt(q.size(-1));
  const Tensor& mask = options.attn_mask;
  if (mask.defined())
    scores = mask.dtype() == boolean ? where(mask, scores, -HUGE_VAL) : scores + mask;
  if (options.is_causal) scores = where(tril(ones({queries, keys})) > 0, scores, -HUGE_VAL);
  return matmul(softmax(scores, -1), v);
}

class CpuLongAttention : public testing::Test {
  void SetUp() override { manual_seed(0); }

 protected:
  static std::vector<nn::AttentionOptions> forms() {
    return {{},
            {.is_causal = true},
            {.attn_mask = rand({queries, keys}) < 0.7},
            {.attn_mask = randn({2, 1, keys}, f64)}};
  }
};

TEST_F(CpuLongAttention, MatchesItsFormulaToSecondOrder) {
  const Variable q(randn({2, queries, 5}, f64)), k(randn({keys, 5}, f64)),
      v(randn({2, keys, 3}, f64));
  const Tensor weights = randn({2, queries, 3}, f64);
  for (const nn::AttentionOptions& options : forms()) {
    const auto derivatives = [&](const Tensor& y) {
      Tensors all = grad(sum(y * weights), {q, k, v}, {.retain_graph = true});
      const Tensors taped = grad(sum(y * weights), {q, k, v}, {.create_graph = true});
      for (const Tensor& each :
           grad(sum(square(taped[0])) + sum(sin(taped[1])) + sum(square(taped[2])), {q, k, v}))
        all.push_back(each);
      all.push_back(y);
      return all;
    };
    const Tensors got = derivatives(nn::scaled_dot_product_attention(q, k, v, options)),
                  wanted = derivatives(written_out(q, k, v, options));
    for (size_t n = 0; n < got.size(); ++n) EXPECT_CLOSE(got[n], wanted[n], 1e-11);
  }
}

TEST_F(CpuLongAttention, ComposesWithTheTransforms) {
  const Tensor xs = randn({3, 2, keys, 4}, f64), direction = randn({2, keys, 4}, f64);
  for (const nn::AttentionOptions& options : forms()) {
    const Function fused = [&](const Tensor& x) {
      return nn::scaled_dot_product_attention(narrow(x, 1, 0, queries), sin(x), cos(x), options);
    };
    const Function plain = [&](const Tensor& x) {
      return written_out(narrow(x, 1, 0, queries), sin(x), cos(x), options);
    };
    const auto slope_of = [](const Function& f) {
      return [&f](const Tensor& x) {
        return value_and_grad([&](const Tensor& at) { return sum(square(f(at))); }, x).derivative;
      };
    };
    EXPECT_CLOSE(jvp(fused, xs[0], direction).derivative, jvp(plain, xs[0], direction).derivative);
    EXPECT_CLOSE(vmap(slope_of(fused))(xs)[2], slope_of(plain)(xs[2]));
    const auto compiled = compile(slope_of(fused), {.strict = true});
    for (const Tensor& x : xs) EXPECT_CLOSE(compiled(x), slope_of(plain)(x));
  }
}

TEST_F(CpuLongAttention, IgnoresWhatIsMaskedOut) {
  const Variable q(randn({queries, 4}, f64));
  const Tensor k = randn({keys, 4}, f64), v = randn({keys, 2}, f64), is_seen = arange(keys) < 200;
  const auto spoiled = [&](const Tensor& x) { return where(unsqueeze(is_seen, 1), x, NAN); };
  const Tensor got = nn::scaled_dot_product_attention(q, spoiled(k), spoiled(v),
                                                      {.attn_mask = is_seen}),
               wanted = written_out(q, k, v, {.attn_mask = is_seen});
  EXPECT_CLOSE(got, wanted);
  EXPECT_CLOSE(grad(sum(square(got)), q), grad(sum(square(wanted)), q));
  const Tensor causal = nn::scaled_dot_product_attention(q, k, spoiled(v), {.is_causal = true});
  EXPECT_SAME(any(isnan(causal), 1), arange(queries) >= 200);
  EXPECT_SAME(nn::scaled_dot_product_attention(q, k, v, {.attn_mask = zeros({keys}, boolean)}),
              zeros({queries, 2}, f64));
}

TEST_F(CpuLongAttention, ReadsHeadsInPlaceAndSpoilsOnlyTheQueriesThatSeeAFlaw) {
  Tensor rows = randn({2, 37, 3, 2, 6});
  rows.set({0, 20, 2, 1, 3}, HUGE_VAL);  // in a value
  const Variable x(rows);
  const Tensor heads = permute(x, {2, 0, 3, 1, 4});
  const auto attend = [&](int64_t count) {
    return nn::scaled_dot_product_attention(narrow(heads[0], 2, 0, count), heads[1], heads[2],
                                            {.is_causal = true});
  };
  const Tensor y = attend(37), first = narrow(y, 2, 0, 8);  // so few queries are a composition
  EXPECT_TRUE(transpose(y, 1, 2).is_contiguous());
  EXPECT_SAME(all(isnan(y(0, 1)), 1), arange(37) >= 20);
  EXPECT_EQ(sum(isnan(y)).item(), 17 * 6);
  EXPECT_CLOSE(first, attend(8), 1e-6);
  const Tensor wanted = grad(sum(square(attend(8))), x, {.retain_graph = true});
  for (const bool tapes : {false, true})
    EXPECT_CLOSE(grad(sum(square(first)), x, {.retain_graph = true, .create_graph = tapes}), wanted,
                 1e-5);
}

TEST_F(CpuLongAttention, KeepsNoWeightsForItsGradient) {
  const Variable x(randn({2000, 8}));
  const int64_t before = stats().live_bytes;
  const Tensor y = nn::scaled_dot_product_attention(x, x, x, {.is_causal = true});
  EXPECT_LT(stats().live_bytes - before, 2000 * 2000);
}

}  // namespace
}  // namespace reel::test
