// Products, norms and attention.
#include <reel/grad.h>

#include <cmath>

#include "import/operator.h"

namespace reel::detail::onnx {
namespace {

/// a b + addend, in one kernel where the addend is a row.
Tensor product_plus(const Tensor& a, const Tensor& b, const Tensor& addend) {
  if (b.ndim() == 2 && is_floating(b.dtype()) && addend.shape() == Shape{b.size(1)})
    return nn::linear(a, transpose(b), addend);
  return matmul(a, b) + addend;
}

Results general_product(const Invocation& node) {
  Tensor a = node[0], b = node[1];
  require_rank("Gemm", "the first factor", a, 1, max_rank);
  require_rank("Gemm", "the second factor", b, 2, 2);
  if (node.flag("transA") && a.ndim() > 1) a = transpose(a);
  if (node.flag("transB")) b = transpose(b);
  const double alpha = node.real("alpha", 1), beta = node.real("beta", 1);
  if (alpha != 1) a = (a * alpha).to(b.dtype());
  if (!node.has(2) || beta == 0) return matmul(a, b);
  return product_plus(a, b, beta == 1 ? node[2] : (node[2] * beta).to(b.dtype()));
}

double epsilon_of(const Invocation& node) { return node.real("epsilon", 1e-5); }

/// ONNX's running variance follows the biased one, and its momentum is the old value's share.
Tensors batch_normalized(const Invocation& node, const Tensor& x) {
  if (!node.run.is_training && !node.flag("training_mode") && !node.wants(1)) {
    const auto by_channel = [&](const Tensor& vector) { return along(vector, 1, x.ndim()); };
    return {(x - by_channel(node[3])) * by_channel(node[1] * rsqrt(node[4] + epsilon_of(node))) +
            by_channel(node[2])};
  }
  Tensors results{
      nn::batch_norm(x, {}, {}, node[1], node[2], {.training = true, .eps = epsilon_of(node)})};
  const NoGrad no_grad;
  const double kept = node.real("momentum", 0.9);
  results.push_back(node[3] * kept + mean(x, except(1)) * (1 - kept));
  results.push_back(node[4] * kept + var(x, except(1), {.correction = 0}) * (1 - kept));
  for (size_t k = 0; k < 2 && node.run.is_training && !x.empty(); ++k) {
    if (const std::optional<Variable> running = node.variable(3 + k))
      running->assign(results[1 + k]);
  }
  return results;
}

/// A vector is one channel.
Results batch_norm(const Invocation& node) {
  const Tensor x = node[0];
  require_rank("BatchNormalization", "the input", x, 1, max_rank);
  if (x.ndim() > 1) return batch_normalized(node, x);
  Tensors results = batch_normalized(node, unsqueeze(x, 1));
  results[0] = squeeze(results[0], 1);
  return results;
}

/// Opset 18 has one scale and bias for each group.
Results group_norm(const Invocation& node) {
  const Tensor x = node[0];
  const int64_t groups = node.integer("num_groups");
  const auto by_channel = [&](const Tensor& given) {
    if (groups < 1 || given.numel() != groups) return given;
    return flatten(expand(unsqueeze(given, 1), {groups, x.size(1) / groups}));
  };
  return nn::group_norm(x, groups, by_channel(node[1]), by_channel(node[2]), epsilon_of(node));
}

/// The scale and the bias need only broadcast to the input.
Results layer_norm(const Invocation& node) {
  const Tensor x = node[0], scale = node[1], bias = node.optional(2);
  const int first = node.axis(x.ndim(), -1);
  const Shape shape = sub_shape(x.shape(), first, x.ndim());
  const bool fits = scale.shape() == shape && (!bias.defined() || bias.shape() == shape);
  Tensor y = fits ? nn::layer_norm(x, shape, scale, bias, epsilon_of(node))
                  : nn::layer_norm(x, shape, {}, {}, epsilon_of(node)) * scale;
  if (!fits && bias.defined()) y = y + bias;
  if (!node.wants(1) && !node.wants(2)) return y;
  std::vector<int> axes;
  for (int axis = first; axis < x.ndim(); ++axis) axes.push_back(axis);
  return Tensors{y, mean(x, axes, {.keepdim = true}),
                 rsqrt(var(x, axes, {.correction = 0, .keepdim = true}) + epsilon_of(node))};
}

Results rms_norm(const Invocation& node) {
  const Tensor x = node[0];
  const Shape shape = sub_shape(x.shape(), node.axis(x.ndim(), -1), x.ndim());
  return nn::rms_norm(x, shape, {}, epsilon_of(node)) * node[1];
}

/// [batch, heads, length, size], from that or from [batch, length, heads * size].
Tensor by_head(const Invocation& node, size_t k, const char* heads) {
  Tensor x = node[k];
  require_rank("Attention", "each of Q, K and V", x, 3, 4);
  if (x.ndim() == 4) return x;
  const int64_t count = std::max<int64_t>(node.integer(heads), 1);
  return transpose(reshape(x, {x.size(0), x.size(1), count, x.size(2) / count}), 1, 2);
}

/// Each head of keys or values, once for each head of queries that shares it.
Tensor shared_by(const Tensor& x, int64_t heads) {
  if (x.size(1) == heads || x.size(1) == 0) return x;
  const Tensor copies = expand(unsqueeze(x, 2), {-1, -1, heads / x.size(1), -1, -1});
  return reshape(copies, {x.size(0), heads, x.size(2), x.size(3)});
}

/// What is added to the scores, if anything. The first query stands at `offset` among the keys.
Tensor attention_bias(const Invocation& node, const Tensor& q, int64_t keys, int64_t past,
                      bool is_causal) {
  Tensor bias = node.optional(3);
  const Tensor zero = zeros({}, q.dtype(), q.device());
  if (bias.defined() && bias.dtype() == boolean) bias = where(bias, zero, -HUGE_VAL);
  if (bias.defined() && bias.ndim() > 0 && bias.size(-1) < keys)
    bias = padded(bias, bias.ndim() - 1, 0, keys - bias.size(-1), -HUGE_VAL);
  const auto allow = [&](const Tensor& is_seen) {
    bias = where(is_seen, bias.defined() ? bias : zero, -HUGE_VAL);
  };
  const int64_t left = node.integer("left_window_size", -1);
  const int64_t right = is_causal ? 0 : node.integer("right_window_size", -1);
  if (left < 0 && right < 0 && !node.has(6)) return bias;
  const Tensor key = arange(keys, i64, q.device());
  Tensor query = unsqueeze(arange(past, past + q.size(2), i64, q.device()), 1);
  if (node.has(6)) {
    const Tensor valid = along(node[6], 0, 4);
    allow(key < valid);
    query = query + (valid - q.size(2));
  }
  if (left >= 0) allow(query - key <= left);
  if (right >= 0) allow(key - query <= right);
  return bias;
}

Results attention(const Invocation& node) {
  const Tensor q = by_head(node, 0, "q_num_heads");
  Tensor k = by_head(node, 1, "kv_num_heads"), v = by_head(node, 2, "kv_num_heads");
  const int64_t past = node.has(4) ? node[4].size(2) : 0;
  if (node.has(4)) {
    k = cat({node[4], k}, 2);
    v = cat({node[5], v}, 2);
  }
  Tensors results{{}, k, v, {}};
  k = shared_by(k, q.size(1));
  v = shared_by(v, q.size(1));
  const double scale = node.real("scale", 1 / std::sqrt(static_cast<double>(q.size(3))));
  const double cap = node.real("softcap", 0);
  const bool needs_scores = cap > 0 || node.wants(3);
  const bool is_triangular = node.flag("is_causal") && past == 0 && !node.has(6) && !needs_scores;
  const Tensor bias =
      attention_bias(node, q, k.size(2), past, node.flag("is_causal") && !is_triangular);
  Tensor& y = results[0];
  if (needs_scores) {
    Tensors stages{matmul(q * scale, transpose(k))};
    stages.push_back(cap > 0 ? tanh(stages[0] / cap) * cap : stages[0]);
    stages.push_back(bias.defined() ? stages[1] + bias : stages[1]);
    const Tensor sees_nothing = all(stages[2] == -HUGE_VAL, -1, {.keepdim = true});
    stages.push_back(where(sees_nothing, 0, softmax(where(sees_nothing, 0, stages[2]), -1)));
    y = matmul(stages[3], v);
    results[3] =
        stages[wrap_axis("qk_matmul_output_mode", node.integer("qk_matmul_output_mode", 0), 4)];
  } else {
    y = nn::scaled_dot_product_attention(q, k, v, {bias, 0, is_triangular, scale});
  }
  if (node[0].ndim() == 3) y = flatten(transpose(y, 1, 2), 2);
  return results;
}

/// softmax(q k * scale + mask) v, which `fuse` has found spelled out. k is transposed already.
Results spelled_attention(const Invocation& node) {
  const Tensor q = node[0], k = node[1], v = node[2], mask = node.optional(3);
  const double scale = node.real("scale", 1);
  const auto is_like_q = [&](const Tensor& x) {
    return x.ndim() == q.ndim() && x.dtype() == q.dtype() &&
           sub_shape(x.shape(), 0, x.ndim() - 2) == sub_shape(q.shape(), 0, q.ndim() - 2);
  };
  if (q.ndim() >= 2 && is_floating(q.dtype()) && is_like_q(k) && is_like_q(v)) {
    const Shape scores = sub_shape(q.shape(), 0, q.ndim() - 1, {k.size(-1)});
    if (!mask.defined() ||
        (mask.dtype() == q.dtype() && broadcast_shapes("Add", scores, mask.shape()) == scores))
      return nn::scaled_dot_product_attention(q, transpose(k), v, {mask, 0, false, scale});
  }
  const Tensor scores = matmul(q, k) * scale;
  const Tensor weights = softmax(mask.defined() ? scores + mask : scores, -1);
  return matmul(node.flag("clears_nan") ? where(isnan(weights), 0, weights) : weights, v);
}

Results local_response_norm(const Invocation& node) {
  const Tensor x = node[0];
  require_rank("LRN", "the input", x, 2, max_rank);
  const int64_t size = node.integer("size"), channels = x.size(1);
  if (size < 1) refuse("has a size of ", size);
  const int64_t before = std::min((size - 1) / 2, channels), after = std::min(size / 2, channels);
  const Tensor squares = padded(square(x), 1, before, after);
  Tensor sums = narrow(squares, 1, 0, channels);
  for (int64_t k = 1; k <= before + after; ++k) sums = sums + narrow(squares, 1, k, channels);
  const double alpha = node.real("alpha", 1e-4) / static_cast<double>(size);
  return x * pow(node.real("bias", 1) + alpha * sums, -node.real("beta", 0.75));
}

/// Turns pairs of each head's first elements by the angles of their position.
Results rotary_embedding(const Invocation& node) {
  const Tensor x = by_head(node, 0, "num_heads");
  const int64_t given = node.integer("rotary_embedding_dim", 0),
                turned = given == 0 ? x.size(3) : given;
  if (turned % 2 != 0) refuse("needs an even number of elements to turn, got ", turned);
  const auto table = [&](size_t k) {
    return unsqueeze(narrow(node.has(3) ? node[k][node[3]] : node[k], -1, 0, turned / 2), -3);
  };
  const Tensor cosines = table(1), sines = table(2), front = narrow(x, 3, 0, turned);
  const int parts = node.flag("interleaved") ? 4 : 3;
  const Shape split = parts == 4 ? Shape{turned / 2, 2} : Shape{2, turned / 2};
  const Tensor pairs = reshape(front, sub_shape(x.shape(), 0, 3, split));
  const Tensor a = select(pairs, parts, 0), b = select(pairs, parts, 1);
  const Tensor y =
      cat({flatten(stack({cosines * a - sines * b, sines * a + cosines * b}, parts), 3),
           narrow(x, 3, turned, x.size(3) - turned)},
          3);
  return node[0].ndim() == 3 ? flatten(transpose(y, 1, 2), 2) : y;
}

constexpr Operator layer_rows[] = {
    {"reel.Attention clears_nan scale", spelled_attention},
    {"LRN alpha beta bias size", local_response_norm},
    {"RotaryEmbedding interleaved num_heads rotary_embedding_dim", rotary_embedding, after_first},
    {"MatMul", REEL_OF_NODE(matmul(node[0], node[1]))},
    {"reel.MatMulAdd", REEL_OF_NODE(product_plus(node[0], node[1], node[2]))},
    {"Gemm alpha beta transA transB", general_product},
    {"Einsum equation",
     REEL_OF_NODE(einsum(node.text("equation", ""), node.all()).to(node[0].dtype()))},
    {"Det", REEL_OF_NODE(det(node[0]))},
    {"BatchNormalization epsilon momentum training_mode", batch_norm, 0b11000},
    {"InstanceNormalization epsilon",
     REEL_OF_NODE(nn::instance_norm(node[0], node[1], node[2], epsilon_of(node)))},
    {"GroupNormalization epsilon num_groups stash_type", group_norm},
    {"LayerNormalization axis epsilon stash_type", layer_norm},
    {"RMSNormalization axis epsilon stash_type", rms_norm},
    {"Attention is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap "
     "softmax_precision left_window_size right_window_size",
     attention, 0b1000000},
};

}  // namespace

Operators layer_operators() { return layer_rows; }

}  // namespace reel::detail::onnx
