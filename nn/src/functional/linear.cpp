// The two ops that read a matrix of weights: by a product, or by rows.
#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/nn/functional.h>
#include <reel/ops.h>

namespace reel::nn {

using namespace detail;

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

}  // namespace reel::nn
