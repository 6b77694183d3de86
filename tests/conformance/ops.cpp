// From PyTorch's signatures to reel's.
#include "case.h"

namespace conformance {
namespace {

using Op = std::function<Tensors(const Run&)>;
using Table = std::map<std::string, Op>;
using R = const Run&;

Shape sizes(const json& list) {
  return list.is_null() ? Shape() : Shape(list.get<std::vector<int64_t>>());
}

Axes axes(const json& dim) {
  return dim.is_null()    ? all_axes
         : dim.is_array() ? Axes(dim.get<std::vector<int>>())
                          : Axes(dim.get<int>());
}

template <class T>
std::optional<T> maybe(const json& value) {
  return value.is_null() ? std::optional<T>() : value.get<T>();
}

/// A name that is no enumerator is rejected, as the compiler would reject it.
template <class Enum>
Enum named(const json& name, const std::map<std::string, Enum>& values) {
  if (!values.contains(name)) throw Error("no such enumerator");
  return values.at(name);
}

nn::Reduction reduction(R r) {
  using enum nn::Reduction;
  return named<nn::Reduction>(
      r["reduction"], {{"none", none}, {"mean", mean}, {"sum", sum}, {"batchmean", batchmean}});
}

std::vector<Subscript> subscripts(R r) {
  std::vector<Subscript> all;
  for (const json& each : r["index"]) {
    if (each.is_null()) {
      all.emplace_back(newaxis);
    } else if (each.is_string()) {
      all.emplace_back(ellipsis);
    } else if (each.is_number()) {
      all.emplace_back(each.get<int64_t>());
    } else if (each.contains("dtype")) {
      all.emplace_back(r.t("index." + std::to_string(all.size())));
    } else {
      all.emplace_back(
          slice(maybe<int64_t>(each["start"]), maybe<int64_t>(each["stop"]), each["step"]));
    }
  }
  return all;
}

Tensors parts(const Complex& x) { return {x.real, x.imag}; }

StftOptions framing(R r) {
  return {maybe<int64_t>(r["hop_length"]).value_or(0), r.t("window"), r["center"]};
}

Tensors set_item(R r) {
  Tensor copy = r.t("input");
  copy.set(subscripts(r), r.operand("value"));
  return {copy};
}

Tensors split_op(R r) {
  const json& parts = r["split_size_or_sections"];
  return parts.is_array() ? split(r.t("input"), parts.get<std::vector<int64_t>>(), r["dim"])
                          : split(r.t("input"), parts.get<int64_t>(), r["dim"]);
}

Tensors batch_norm_op(R r) {
  std::optional<Variable> mean, variance;
  if (!r["running_mean"].is_null()) mean.emplace(r.t("running_mean"), false);
  if (!r["running_var"].is_null()) variance.emplace(r.t("running_var"), false);
  const Tensor y = nn::batch_norm(r.t("input"), mean, variance, r.t("weight"), r.t("bias"),
                                  {r["training"], r["momentum"], r["eps"]});
  return mean && variance ? Tensors{y, *mean, *variance} : Tensors{y};
}

Tensors both(const ValuesAndIndices& result) { return {result.values, result.indices}; }

std::optional<Operand> bound(R r, const std::string& name) {
  return r[name].is_null() ? std::optional<Operand>() : r.operand(name);
}

nn::InterpolateOptions resizing(R r) {
  using enum nn::Interpolation;
  return {sizes(r["size"]),
          maybe<std::vector<double>>(r["scale_factor"]).value_or(std::vector<double>()),
          named<nn::Interpolation>(r["mode"], {{"nearest", nearest},
                                               {"nearest-exact", nearest_exact},
                                               {"linear", linear},
                                               {"bilinear", bilinear},
                                               {"bicubic", bicubic}}),
          r["align_corners"] == true};
}

/// A row with the sign of each column's largest element, which a decomposition leaves open.
Tensor signs_of(const Tensor& columns) {
  if (columns.size(-2) == 0) return sum(columns.detach(), -2, {.keepdim = true});
  return sign(gather(columns.detach(), -2, argmax(abs(columns), -2, {.keepdim = true})));
}

// clang-format off
#define OP(name, ...) {#name, [](R r) { [[maybe_unused]] const auto x = [&] { return r.t("input"); }; return Tensors{__VA_ARGS__}; }}
#define UNARY(name) OP(name, name(x()))
#define BINARY(name) OP(name, name(r.operand("input"), r.operand("other")))
#define REDUCTION(name) OP(name, name(x(), axes(r["dim"]), {r["keepdim"]}))

Table core_ops() {
  return {
    UNARY(neg), UNARY(abs), UNARY(sign), UNARY(floor), UNARY(ceil), UNARY(round), UNARY(exp),
    UNARY(expm1), UNARY(log), UNARY(log1p), UNARY(sqrt), UNARY(rsqrt), UNARY(reciprocal),
    UNARY(square), UNARY(sin), UNARY(cos), UNARY(tan), UNARY(asin), UNARY(acos), UNARY(atan),
    UNARY(sinh), UNARY(cosh), UNARY(tanh), UNARY(sigmoid), UNARY(erf), UNARY(isnan), UNARY(isinf),
    UNARY(isfinite), UNARY(logical_not), UNARY(nonzero),
    BINARY(add), BINARY(sub), BINARY(mul), BINARY(div), BINARY(remainder), BINARY(floor_divide),
    BINARY(maximum), BINARY(minimum), BINARY(atan2), BINARY(logaddexp), BINARY(logical_and),
    BINARY(logical_or), BINARY(eq), BINARY(ne), BINARY(lt), BINARY(le), BINARY(gt), BINARY(ge),
    OP(pow, pow(r.operand("input"), r.operand("exponent"))),
    OP(where, where(r.t("condition"), r.operand("input"), r.operand("other"))),
    OP(clamp, clamp(x(), bound(r, "min"), bound(r, "max"))),
    OP(masked_fill, masked_fill(x(), r.t("mask"), r.operand("value"))),
    REDUCTION(sum), REDUCTION(mean), REDUCTION(prod), REDUCTION(amax), REDUCTION(amin),
    REDUCTION(any), REDUCTION(all), REDUCTION(logsumexp),
    OP(argmax, argmax(x(), maybe<int>(r["dim"]), {r["keepdim"]})),
    OP(argmin, argmin(x(), maybe<int>(r["dim"]), {r["keepdim"]})),
    OP(var, var(x(), axes(r["dim"]), {r.real("correction"), r["keepdim"]})),
    OP(std, stddev(x(), axes(r["dim"]), {r.real("correction"), r["keepdim"]})),
    OP(vector_norm, vector_norm(x(), r.real("ord"), axes(r["dim"]), {r["keepdim"]})),
    OP(cumsum, cumsum(x(), r["dim"])),
    OP(softmax, softmax(x(), r["dim"])),
    OP(log_softmax, log_softmax(x(), r["dim"])),
    OP(reshape, reshape(x(), sizes(r["shape"]))),
    OP(flatten, flatten(x(), r["start_dim"], r["end_dim"])),
    OP(squeeze, squeeze(x(), axes(r["dim"]))),
    OP(unsqueeze, unsqueeze(x(), r["dim"])),
    OP(transpose, transpose(x(), r["dim0"], r["dim1"])),
    OP(permute, permute(x(), r["dims"].get<std::vector<int>>())),
    OP(flip, flip(x(), axes(r["dims"]))),
    OP(expand, expand(x(), sizes(r["size"]))),
    OP(cat, cat(r.list("tensors"), r["dim"])),
    OP(stack, stack(r.list("tensors"), r["dim"])),
    {"split", split_op},
    OP(narrow, narrow(x(), r["dim"], r["start"], r["length"])),
    OP(select, select(x(), r["dim"], r["index"])),
    OP(repeat, repeat(x(), sizes(r["repeats"]))),
    OP(pad, pad(x(), r["pad"].get<std::vector<int64_t>>(), r.real("value"))),
    OP(tril, tril(x(), r["diagonal"])),
    OP(triu, triu(x(), r["diagonal"])),
    OP(diag, diag(x(), r["diagonal"])),
    OP(diagonal, diagonal(x(), r["offset"], r["dim1"], r["dim2"])),
    OP(index_select, index_select(x(), r["dim"], r.t("index"))),
    OP(gather, gather(x(), r["dim"], r.t("index"))),
    OP(scatter_add, scatter_add(x(), r["dim"], r.t("index"), r.t("src"))),
    OP(masked_select, masked_select(x(), r.t("mask"))),
    OP(sort, both(sort(x(), r["dim"], {r["descending"]}))),
    OP(topk, both(topk(x(), r["k"], r["dim"], {r["largest"]}))),
    OP(one_hot, one_hot(x(), r["num_classes"])),
    OP(getitem, x().index(subscripts(r))),
    {"setitem", set_item},
    OP(matmul, matmul(x(), r.t("other"))),
    OP(dot, dot(x(), r.t("tensor"))),
    OP(outer, outer(x(), r.t("vec2"))),
    OP(solve, solve(r.t("A"), r.t("B"))),
    OP(cholesky, cholesky(x(), {r["upper"]})),
    OP(solve_triangular, solve_triangular(x(), r.t("B"), {r["upper"], r["left"], r["unitriangular"]})),
  };
}

Table scientific_ops() {
  return {
    UNARY(lgamma), UNARY(digamma), UNARY(erfc), UNARY(erfinv), UNARY(log_ndtr), UNARY(acosh), UNARY(atanh),
    UNARY(log2), UNARY(log10), BINARY(xlogy), UNARY(matrix_exp), UNARY(trace),
    {"eigh", [](R r) { const auto [values, vectors] = eigh(r.t("input")); return Tensors{values, vectors * signs_of(vectors)}; }},
    {"svd", [](R r) { const auto [u, s, vh] = svd(r.t("A")); return Tensors{u * signs_of(u), s, vh * transpose(signs_of(u))}; }},
    {"qr", [](R r) { const auto [q, upper] = qr(r.t("A")); return Tensors{q * signs_of(q), upper * transpose(signs_of(q))}; }},
    {"slogdet", [](R r) { const auto [sign, size] = slogdet(r.t("A")); return Tensors{sign, size}; }},
    OP(eigvalsh, eigh(x()).values),
    OP(svdvals, svd(r.t("A")).s),
    OP(det, det(r.t("A"))),
    OP(inv, inv(r.t("A"))),
    OP(lstsq, lstsq(x(), r.t("b"))),
    OP(cholesky_solve, cholesky_solve(x(), r.t("input2"), {r["upper"]})),
    OP(cross, cross(x(), r.t("other"), r["dim"])),
    OP(cumprod, cumprod(x(), r["dim"])),
    OP(roll, roll(x(), r["shifts"].get<std::vector<int64_t>>(), maybe<std::vector<int>>(r["dims"]).value_or(std::vector<int>()))),
    {"chunk", [](R r) { return chunk(r.t("input"), r["chunks"], r["dim"]); }},
    OP(scatter, scatter(x(), r["dim"], r.t("index"), r.operand("src"))),
    OP(index_add, index_add(x(), r["dim"], r.t("index"), r.t("source"))),
    OP(searchsorted, searchsorted(r.t("sorted_sequence"), x(), {r["right"]})),
  };
}

Table layer_ops() {
  using namespace nn;
  return {
    OP(linear, linear(x(), r.t("weight"), r.t("bias"))),
    OP(conv1d, conv1d(x(), r.t("weight"), r.t("bias"), {sizes(r["stride"]), sizes(r["padding"]), sizes(r["dilation"]), r["groups"]})),
    OP(conv2d, conv2d(x(), r.t("weight"), r.t("bias"), {sizes(r["stride"]), sizes(r["padding"]), sizes(r["dilation"]), r["groups"]})),
    OP(conv_transpose2d, conv_transpose2d(x(), r.t("weight"), r.t("bias"),
       {sizes(r["stride"]), sizes(r["padding"]), sizes(r["output_padding"]), r["groups"], sizes(r["dilation"])})),
    OP(max_pool2d, max_pool2d(x(), sizes(r["kernel_size"]), {sizes(r["stride"]), sizes(r["padding"]), sizes(r["dilation"]), r["ceil_mode"]})),
    OP(avg_pool2d, avg_pool2d(x(), sizes(r["kernel_size"]), {sizes(r["stride"]), sizes(r["padding"]), r["ceil_mode"], r["count_include_pad"]})),
    OP(adaptive_avg_pool2d, adaptive_avg_pool2d(x(), sizes(r["output_size"]))),
    {"batch_norm", batch_norm_op},
    OP(layer_norm, layer_norm(x(), sizes(r["normalized_shape"]), r.t("weight"), r.t("bias"), r["eps"])),
    OP(group_norm, group_norm(x(), r["num_groups"], r.t("weight"), r.t("bias"), r["eps"])),
    OP(rms_norm, rms_norm(x(), sizes(r["normalized_shape"]), r.t("weight"), r.real("eps"))),
    OP(embedding, embedding(x(), r.t("weight"), {maybe<int64_t>(r["padding_idx"])})),
    UNARY(relu), UNARY(silu), UNARY(relu6), UNARY(hardswish), UNARY(hardsigmoid), UNARY(mish), UNARY(log_sigmoid),
    OP(glu, glu(x(), r["dim"])),
    OP(prelu, prelu(x(), r.t("weight"))),
    OP(normalize, normalize(x(), {r.real("p"), r["dim"], r["eps"]})),
    OP(instance_norm, instance_norm(x(), r.t("weight"), r.t("bias"), r["eps"])),
    OP(conv_transpose1d, conv_transpose1d(x(), r.t("weight"), r.t("bias"),
       {sizes(r["stride"]), sizes(r["padding"]), sizes(r["output_padding"]), r["groups"], sizes(r["dilation"])})),
    OP(pad_mode, pad(x(), r["pad"].get<std::vector<int64_t>>(),
       named<PadMode>(r["mode"], {{"reflect", PadMode::reflect}, {"replicate", PadMode::replicate}, {"circular", PadMode::circular}}))),
    OP(interpolate, interpolate(x(), resizing(r))),
    OP(leaky_relu, leaky_relu(x(), r["negative_slope"])),
    OP(elu, elu(x(), r["alpha"])),
    OP(gelu, gelu(x(), {named<Approximation>(r["approximate"], {{"none", Approximation::none}, {"tanh", Approximation::tanh}})})),
    OP(softplus, softplus(x(), {r["beta"], r["threshold"]})),
    OP(scaled_dot_product_attention, scaled_dot_product_attention(r.t("query"), r.t("key"), r.t("value"),
       {r.t("attn_mask"), 0, r["is_causal"], maybe<double>(r["scale"])})),
    OP(cross_entropy, cross_entropy(x(), r.t("target"), {r.t("weight"), r["ignore_index"], reduction(r), r["label_smoothing"]})),
    OP(nll_loss, nll_loss(x(), r.t("target"), {r.t("weight"), r["ignore_index"], reduction(r)})),
    OP(mse_loss, mse_loss(x(), r.t("target"), {reduction(r)})),
    OP(l1_loss, l1_loss(x(), r.t("target"), {reduction(r)})),
    OP(huber_loss, huber_loss(x(), r.t("target"), {reduction(r), r["delta"]})),
    OP(binary_cross_entropy, binary_cross_entropy(x(), r.t("target"), {r.t("weight"), reduction(r)})),
    OP(binary_cross_entropy_with_logits, binary_cross_entropy_with_logits(x(), r.t("target"), {r.t("weight"), reduction(r), r.t("pos_weight")})),
    OP(kl_div, kl_div(x(), r.t("target"), {reduction(r), r["log_target"]})),
  };
}

Table signal_ops() {
  using namespace nn;
  using namespace distributions;
  return {
    OP(fft, parts(fft({r.t("real"), r.t("imag")}, axes(r["dim"])))),
    OP(ifft, parts(ifft({r.t("real"), r.t("imag")}, axes(r["dim"])))),
    OP(rfft, parts(rfft(x(), axes(r["dim"])))),
    OP(irfft, irfft({r.t("real"), r.t("imag")}, r["last_size"], axes(r["dim"]))),
    OP(stft, parts(stft(x(), r["n_fft"], framing(r)))),
    OP(istft, istft({r.t("real"), r.t("imag")}, r["n_fft"], framing(r))),
    OP(hann_window, hann_window(r["window_length"], r["type"] == "f32" ? f32 : f64, r.variant().device)),
    BINARY(bitwise_and), BINARY(bitwise_or), BINARY(bitwise_xor), UNARY(bitwise_not),
    OP(conv3d, conv3d(x(), r.t("weight"), r.t("bias"), {sizes(r["stride"]), sizes(r["padding"]), sizes(r["dilation"]), r["groups"]})),
    OP(max_pool3d, max_pool3d(x(), sizes(r["kernel_size"]), {sizes(r["stride"]), sizes(r["padding"]), sizes(r["dilation"]), r["ceil_mode"]})),
    OP(grid_sample, grid_sample(x(), r.t("grid"),
       {named<Interpolation>(r["mode"], {{"bilinear", Interpolation::bilinear}, {"nearest", Interpolation::nearest}}),
        named<GridPadding>(r["padding_mode"], {{"zeros", GridPadding::zeros}, {"border", GridPadding::border}, {"reflection", GridPadding::reflection}}),
        r["align_corners"]})),
    OP(ctc_loss, ctc_loss(r.t("log_probs"), r.t("targets"), r.t("input_lengths"), r.t("target_lengths"), {r["blank"], reduction(r), r["zero_infinity"]})),
    OP(uniform_log_prob, Uniform(r.t("low"), r.t("high")).log_prob(r.t("value"))),
    OP(gamma_log_prob, Gamma(r.t("concentration"), r.t("rate")).log_prob(r.t("value"))),
    OP(beta_log_prob, Beta(r.t("concentration1"), r.t("concentration0")).log_prob(r.t("value"))),
    OP(student_t_log_prob, StudentT(r.t("df"), r.t("loc"), r.t("scale")).log_prob(r.t("value"))),
    OP(poisson_log_prob, Poisson(r.t("rate")).log_prob(r.t("value"))),
    OP(dirichlet_log_prob, Dirichlet(r.t("concentration")).log_prob(r.t("value"))),
    OP(multivariate_normal_log_prob, MultivariateNormal(r.t("loc"), r.t("scale_tril")).log_prob(r.t("value"))),
  };
}
// clang-format on

}  // namespace

Tensors call_op(const std::string& op, const Run& run) {
  static const Table table = [] {
    Table all = core_ops();
    all.merge(scientific_ops());
    all.merge(layer_ops());
    all.merge(signal_ops());
    return all;
  }();
  if (!table.contains(op)) throw Mismatch("no such op");
  return table.at(op)(run);
}

}  // namespace conformance
