// Quantized tensors, where the integer q stands for (q - zero point) * scale. Sums of their
// products are taken in f64, which holds them exactly.
#include "import/operator.h"

namespace reel::detail::onnx {
namespace {

/// A scale or a zero point in a shape that broadcasts against x.
Tensor fitted_to(const Invocation& node, const Tensor& given, const Tensor& x) {
  const int64_t block = node.integer("block_size", 0);
  if (given.numel() == 1) return reshape(given, {});
  const int axis = node.axis(x.ndim(), 1);
  if (block <= 0) return along(given, axis, x.ndim());
  return index_select(given, axis, floor_divide(arange(x.size(axis), i64, x.device()), block));
}

/// Rounds, adds the zero point, and saturates to the type of the node's output.
Tensor saturated(const Invocation& node, const Tensor& steps, const Tensor& zero_point) {
  const int64_t code = node.operation.element_type != 0 ? node.operation.element_type : code_of(u8);
  const DType dtype = node.dtype(code);
  const StoredType stored = stored_type_of(code);
  if (is_floating(dtype) || dtype == boolean || stored.bytes > 2)
    refuse("cannot quantize to ", name_of_code(code));
  const int64_t count = int64_t{1} << 8 * stored.bytes, least = stored.kind == 'i' ? -count / 2 : 0;
  Tensor whole = round(steps.detach());
  if (zero_point.defined()) whole = whole + zero_point.to(whole.dtype());
  return clamp(where(isnan(whole), least, whole), least, least + count - 1).to(dtype);
}

Results quantize(const Invocation& node) {
  const Tensor x = node[0];
  return saturated(node, x / fitted_to(node, node[1], x),
                   node.has(2) ? fitted_to(node, node[2], x) : Tensor());
}

Results dequantize(const Invocation& node) {
  const Tensor x = node[0], scale = fitted_to(node, node[1], x);
  const Tensor steps = node.has(2) ? x - fitted_to(node, node[2], x) : x;
  const int64_t code = node.integer("output_dtype", 0);
  return (steps.to(scale.dtype()) * scale).to(code == 0 ? scale.dtype() : node.dtype(code));
}

/// The range always holds 0, so that 0 is exact.
Results quantize_by_range(const Invocation& node) {
  const Tensor x = node[0].detach(), zero = zeros({}, x.dtype(), x.device());
  const Tensor low = x.empty() ? zero : minimum(amin(x), 0),
               high = x.empty() ? zero : maximum(amax(x), 0);
  const Tensor scale = where(high == low, 1, (high - low) / 255);
  const Tensor zero_point = saturated(node, -low / scale, {});
  return Tensors{saturated(node, x / scale, zero_point), scale, zero_point};
}

/// Input k as one number, or as one for each place along that axis of a tensor of that rank.
Tensor by_channel(const Invocation& node, size_t k, int axis, int rank) {
  const Tensor given = node[k];
  if (given.numel() == 1) return reshape(given, {});
  return given.ndim() == 1 ? along(given, axis, rank) : given;
}

/// Input k less its zero point, which may vary along that axis.
Tensor centred(const Invocation& node, size_t k, size_t zero_point, int axis) {
  Tensor x = node[k].to(f64);
  if (!node.has(zero_point)) return x;
  return x - by_channel(node, zero_point, axis < 0 ? x.ndim() + axis : axis, x.ndim()).to(f64);
}

Results quantized_product(const Invocation& node) {
  const Tensor sums = matmul(centred(node, 0, 2, -2), centred(node, 3, 5, -1));
  const int rank = sums.ndim();
  const Tensor scale =
      by_channel(node, 1, rank - 2, rank) * by_channel(node, 4, rank - 1, rank) / node[6];
  return saturated(node, sums.to(scale.dtype()) * scale, node[7]);
}

Results quantized_convolution(const Invocation& node) {
  const Tensor sums = convolution_of(node, centred(node, 0, 2, 1), centred(node, 3, 5, 0),
                                     node.has(8) ? node[8].to(f64) : Tensor());
  const Tensor scale = node[1] * by_channel(node, 4, 1, sums.ndim()) / node[6];
  return saturated(node, sums.to(scale.dtype()) * scale, node[7]);
}

/// A sum past the range of i32 wraps around.
Tensor as_sums(const Tensor& x) { return x.to(i64).to(i32); }

constexpr Operator quantized_rows[] = {
    {"QuantizeLinear axis block_size output_dtype precision saturate", quantize, all_inputs},
    {"DequantizeLinear axis block_size output_dtype", dequantize, all_inputs},
    {"DynamicQuantizeLinear", quantize_by_range, all_inputs},
    {"MatMulInteger",
     REEL_OF_NODE(as_sums(matmul(centred(node, 0, 2, -2), centred(node, 1, 3, -1)))), all_inputs},
    {"ConvInteger" REEL_WINDOW "group",
     REEL_OF_NODE(
         as_sums(convolution_of(node, centred(node, 0, 2, 1), centred(node, 1, 3, 0), {}))),
     all_inputs},
    {"QLinearMatMul", quantized_product, all_inputs},
    {"QLinearConv" REEL_WINDOW "group", quantized_convolution, all_inputs},
};

}  // namespace

Operators quantized_operators() { return quantized_rows; }

}  // namespace reel::detail::onnx
