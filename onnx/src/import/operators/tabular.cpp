// The operators that scikit-learn's preprocessors and linear models become. Their inputs have a row
// for each sample.
#include <cmath>

#include "import/operator.h"

namespace reel::detail::onnx {
namespace {

Tensor reals_of(const Invocation& node, const char* name, DType dtype) {
  const AttributeProto* found = node.attribute(name);
  if (!found) refuse("needs ", name);
  return tensor(found->reals, dtype).to(node.device);
}

DType floats_of(const Invocation& node) { return node.dtype(code_of(f32)); }

/// Its result is f32, but a timestamp must lose its offset before it is rounded to that.
Results scaled(const Invocation& node) {
  const DType dtype = floats_of(node), wide = node[0].dtype() == f32 ? dtype : f64;
  return ((node[0].to(wide) - reals_of(node, "offset", wide)) * reals_of(node, "scale", wide))
      .to(dtype);
}

Results imputed(const Invocation& node) {
  const Tensor x = node[0];
  if (!is_floating(x.dtype())) {
    const Tensor values = tensor(node.list("imputed_value_int64s")).to(x.dtype()).to(node.device);
    return where(x == node.integer("replaced_value_int64", 0), values, x);
  }
  const double missing = node.real("replaced_value_float", 0);
  return where(std::isnan(missing) ? isnan(x) : x == missing,
               reals_of(node, "imputed_value_floats", x.dtype()), x);
}

Results normalized_rows(const Invocation& node) {
  const Tensor x = node[0].to(floats_of(node));
  const size_t norm = node.choice("norm", "MAX L1 L2");
  const Tensor sizes = norm == 0 ? amax(x, -1, {.keepdim = true})
                                 : vector_norm(x, static_cast<double>(norm), -1, {.keepdim = true});
  return x / where(sizes == 0, 1, sizes);
}

/// The linker has made inputs of the coefficients and the intercepts, so that they can be trained.
Tensor linear_scores(const Invocation& node, int64_t count) {
  const Tensor weight = reshape(node[1], {count, -1}), x = node[0].to(weight.dtype());
  return nn::linear(x.ndim() == 1 ? unsqueeze(x, 0) : x, weight, node.optional(2));
}

Tensor post_transformed(const Invocation& node, const Tensor& scores) {
  const size_t transform = node.choice("post_transform", "NONE SOFTMAX LOGISTIC");
  return transform == 0 ? scores : transform == 1 ? softmax(scores, -1) : sigmoid(scores);
}

Results classified(const Invocation& node) {
  const Tensor labels = tensor(node.list("classlabels_ints")).to(node.device);
  // The runtimes disagree on what one row of coefficients means for two classes.
  if (node.has(2) && node[2].numel() != labels.numel())
    refuse("needs an intercept for each of ", labels.numel(), " classes, got ", node[2].numel());
  const Tensor scores = linear_scores(node, labels.numel());
  return Tensors{labels[argmax(scores, -1)], post_transformed(node, scores)};
}

constexpr Operator tabular_rows[] = {
    {"ai.onnx.ml.Scaler offset scale", scaled},
    {"ai.onnx.ml.Imputer imputed_value_floats imputed_value_int64s replaced_value_float "
     "replaced_value_int64",
     imputed},
    {"ai.onnx.ml.Normalizer norm", normalized_rows},
    {"ai.onnx.ml.LinearRegressor post_transform targets",
     REEL_OF_NODE(post_transformed(node, linear_scores(node, node.integer("targets", 1))))},
    {"ai.onnx.ml.LinearClassifier classlabels_ints multi_class post_transform", classified},
    // reel has no maps, so the scores stay a tensor with a column for each class.
    {"ai.onnx.ml.ZipMap classlabels_int64s", REEL_OF_NODE(node[0])},
};

}  // namespace

Operators tabular_operators() { return tabular_rows; }

}  // namespace reel::detail::onnx
