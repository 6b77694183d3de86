// The primitives and composites of products, windows, norms, attention and recurrences.
#include <reel/factories.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "export/exporter.h"

namespace reel::detail::onnx {
namespace {

/// With the last two axes swapped.
Symbol transposed(Symbol x, int rank) {
  Integers order(static_cast<size_t>(rank));
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.end()[-1], order.end()[-2]);
  return call("Transpose", {x}, {{"perm", order}});
}

void write_product(Exporter& e) {
  const auto& attrs = e.attributes<MatmulAttrs>();
  const int rank = e.input_rank(0);
  if (rank == 2) {
    const Attrs swaps{{"transA", attrs.transpose_a ? 1 : 0}, {"transB", attrs.transpose_b ? 1 : 0}};
    return e.give(e.has(2) ? call("Gemm", {e[0], e[1], e[2]}, swaps)
                           : call("Gemm", {e[0], e[1]}, swaps));
  }
  const Symbol y = call("MatMul", {attrs.transpose_a ? transposed(e[0], rank) : e[0],
                                   attrs.transpose_b ? transposed(e[1], rank) : e[1]});
  e.give(e.has(2) ? y + e[2] : y);
}

int64_t reach_of(const Slide& s) { return (s.kernel - 1) * s.dilation + 1; }

/// How far the last window ends after the padding.
int64_t overhang_of(const Slide& s) {
  return (s.out - 1) * s.stride + reach_of(s) - s.in - 2 * s.padding;
}

/// A node that slides a window over the last two axes.
Symbol windowed(const char* op, const Symbols& inputs, const Slide& rows, const Slide& columns,
                Attrs more) {
  Builder& builder = *inputs[0].builder;
  const Symbol y = builder.declare(inputs[0].dtype);
  builder.add_node(op, inputs, {&y, 1}, more);
  AttributeList& attributes = builder.graph.nodes.back().attributes;
  attributes.emplace_back("kernel_shape", Integers{rows.kernel, columns.kernel});
  attributes.emplace_back("strides", Integers{rows.stride, columns.stride});
  attributes.emplace_back("pads",
                          Integers{rows.padding, columns.padding, rows.padding, columns.padding});
  if (rows.dilation * columns.dilation > 1)
    attributes.emplace_back("dilations", Integers{rows.dilation, columns.dilation});
  return y;
}

/// One number of the rows and one of the columns, which no dynamic size may change.
template <class A>
Integers pair_of(const Exporter& e, int64_t (*of)(const Slide&)) {
  Size rows, columns;
  for (const PureTrace::Step* step : e.steps()) {
    rows.push_back(of(step->attributes.as<A>().rows));
    columns.push_back(of(step->attributes.as<A>().columns));
  }
  return {fixed(rows), fixed(columns)};
}

Integers pool_overhangs(const Exporter& e) {
  return pair_of<PoolAttrs>(e, [](const Slide& s) { return std::max<int64_t>(overhang_of(s), 0); });
}

void write_convolution(Exporter& e) {
  const auto& [rows, columns, groups] = e.attributes<ConvAttrs>();
  Symbols inputs{e[0], e[1]};
  if (e.has(2)) inputs.push_back(e[2]);
  if (e.step().prim == Prim::conv)
    return e.give(windowed("Conv", inputs, rows, columns, {{"group", groups}}));
  const Integers extra = pair_of<ConvAttrs>(e, [](const Slide& s) { return -overhang_of(s); });
  if (extra[0] < rows.stride && extra[1] < columns.stride)
    return e.give(windowed("ConvTranspose", inputs, rows, columns,
                           {{"group", groups}, {"output_padding", extra}}));
  // Runtimes take no more than that, so the whole result is cut and extended instead.
  Slide all_rows = rows, all_columns = columns;
  all_rows.padding = all_columns.padding = 0;
  const Symbol whole =
      windowed("ConvTranspose", {e[0], e[1]}, all_rows, all_columns, {{"group", groups}});
  const Symbol y = call_with_list("Pad", whole,
                                  {0, 0, -rows.padding, -columns.padding, 0, 0,
                                   extra[0] - rows.padding, extra[1] - columns.padding});
  e.give(e.has(2) ? y + call_with_list("Unsqueeze", e[2], {1, 2}) : y);
}

/// Runtimes differ in `ceil_mode`, so a last window that sticks out gets padding of its own.
void write_max_pool(Exporter& e) {
  const auto& attrs = e.attributes<PoolAttrs>();
  const Integers extra = pool_overhangs(e);
  Symbol x = e[0];
  if (extra[0] + extra[1] > 0)
    x = call("Pad", {x, e.builder.integers({0, 0, 0, 0, 0, 0, extra[0], extra[1]}),
                     e.builder.number(-HUGE_VAL, x.dtype)});
  e.give(windowed("MaxPool", {x}, attrs.rows, attrs.columns, {}));
}

/// The mean of each window along the last axis but `later`. It sums the window's own elements
/// alone, as a product with zeros would spread an infinity to all others.
Symbol window_means(Symbol x, int later, const Slide& s, const PoolAttrs& attrs) {
  const int64_t width = attrs.adaptive ? std::min(s.in, s.in / s.out + 2) : s.kernel;
  Integers places;
  std::vector<double> counts;
  for (int64_t i = 0; i < s.out; ++i) {
    const int64_t start = attrs.adaptive ? i * s.in / s.out : i * s.stride - s.padding;
    const int64_t stop = attrs.adaptive ? ((i + 1) * s.in + s.out - 1) / s.out
                                        : std::min(start + s.kernel, s.in + s.padding);
    const int64_t first = std::max<int64_t>(start, 0), end = std::min(stop, s.in);
    for (int64_t k = first; k < first + width; ++k) places.push_back(k < end ? k : s.in);
    counts.push_back(static_cast<double>(attrs.counts_padding ? stop - start : end - first));
  }
  const Symbol with_zero = call_with_list("Pad", x, {0, 0, 0, 0, 0, 0, later, 1 - later});
  const Symbol windows =
      call("Gather", {with_zero, x.builder->constant(tensor(places, {s.out, width}))},
           {{"axis", 3 - later}});
  const Tensor divisors = tensor(counts, later == 0 ? Shape{s.out} : Shape{s.out, 1}).to(x.dtype);
  return reduced("ReduceSum", windows, {4 - later}, false) / x.builder->constant(divisors);
}

void write_average_pool(Exporter& e) {
  const auto& attrs = e.attributes<PoolAttrs>();
  const Symbol x = e[0];
  if (!attrs.adaptive && pool_overhangs(e) == Integers{0, 0})
    return e.give(windowed("AveragePool", {x}, attrs.rows, attrs.columns,
                           {{"count_include_pad", attrs.counts_padding ? 1 : 0}}));
  if (attrs.adaptive && attrs.rows.out * attrs.columns.out == 1)
    return e.give(reduced("ReduceMean", x, {2, 3}));
  const Integers sizes = pair_of<PoolAttrs>(e, [](const Slide& s) { return s.in; });
  // ONNX Runtime has that operator for f32 alone.
  if (attrs.adaptive && x.dtype == f32 && sizes[0] % attrs.rows.out == 0 &&
      sizes[1] % attrs.columns.out == 0) {
    const Integers window{sizes[0] / attrs.rows.out, sizes[1] / attrs.columns.out};
    return e.give(call("AveragePool", {x}, {{"kernel_shape", window}, {"strides", window}}));
  }
  e.give(window_means(window_means(x, 1, attrs.rows, attrs), 0, attrs.columns, attrs));
}

/// Over the rows of scores [..., rows, columns], as in `SoftmaxAttrs`.
Symbol softmax_of(Exporter& e, Symbol scores, SoftmaxAttrs attrs, const Size& rows,
                  const Size& columns) {
  const char* op = attrs.log ? "LogSoftmax" : "Softmax";
  if (attrs.causal) scores = choose(lower_triangle(e, rows, columns), scores, -HUGE_VAL);
  if (!attrs.masked) return call(op, {scores});
  const Symbol sees_nothing = is_equal(reduced("ReduceMax", scores, {-1}), -HUGE_VAL);
  return choose(sees_nothing, 0, call(op, {choose(sees_nothing, 0, scores)}));
}

void write_softmax(Exporter& e) {
  const auto& attrs = e.attributes<SoftmaxAttrs>();
  const Sizes shape = e.output_shape();
  if (e.step().prim == Prim::softmax)
    return e.give(softmax_of(e, e[0], attrs, shape.end()[attrs.causal ? -2 : -1], shape.back()));
  const Symbol dy = e[0], y = e[1];
  e.give(attrs.log ? dy - call("Exp", {y}) * reduced("ReduceSum", dy, {-1})
                   : y * (dy - reduced("ReduceSum", dy * y, {-1})));
}

/// The mask is nothing, bools that hold where a key is seen, or what is added to the scores.
Symbol attended(Exporter& e, Symbol scores, Symbol mask, bool is_causal, Symbol values,
                const Size& rows, const Size& columns) {
  if (mask)
    scores =
        mask.dtype == boolean ? choose(mask, scores, -HUGE_VAL) : scores + cast(mask, scores.dtype);
  return call(
      "MatMul",
      {softmax_of(e, scores, {false, static_cast<bool>(mask), is_causal}, rows, columns), values});
}

void write_fused_attention(Exporter& e) {
  const auto [scale, has_mask, is_causal] = e.attributes<AttentionAttrs>();
  const Sizes queries = e.input_shape(0), keys = e.input_shape(1);
  e.give(attended(e, call("MatMul", {e[0] * scale, transposed(e[1], e.input_rank(1))}),
                  has_mask ? e[3] : Symbol(), is_causal, e[2], queries.end()[-2], keys.end()[-2]));
}

void write_channel_norm(Exporter& e) {
  const double eps = e.attributes<ChannelNormAttrs>().eps;
  Sizes by_group = e.input_shape(0);
  for (size_t trace = 0; const PureTrace::Step* step : e.steps()) {
    const int64_t group = step->attributes.as<ChannelNormAttrs>().group;
    by_group[2][trace] /= group;
    by_group[3][trace++] *= group;
  }
  const Symbol x = e.reshaped(e[0], by_group);
  const Symbol deviations = x - reduced("ReduceMean", x, {1, 3});
  const Symbol spread =
      call("Sqrt", {reduced("ReduceMean", deviations * deviations, {1, 3}) + eps});
  e.give(e.reshaped(deviations / spread, e.output_shape()) *
             call_with_list("Unsqueeze", e[1], {1, 3}) +
         call_with_list("Unsqueeze", e[2], {1, 3}));
}

void write_cross_entropy(Exporter& e) {
  const Symbol is_ignored =
      is_equal(e[1], e.builder.number(e.attributes<CrossEntropyAttrs>().ignore_index, i64));
  const Symbol classes = call_with_list("Unsqueeze", choose(is_ignored, 0, e[1]), {1});
  const Symbol logs = call("GatherElements", {call("LogSoftmax", {e[0]}), classes}, {{"axis", 1}});
  e.give(choose(is_ignored, 0, call("Neg", {call_with_list("Squeeze", logs, {1})})));
  e.give(call("Not", {is_ignored}), 2);
}

void write_determinant(Exporter& e) {
  const Symbol y = call("Det", {e[0]});
  e.give(e.attributes<DeterminantAttrs>().log ? call("Log", {call("Abs", {y})}) : y);
  e.give(call("Sign", {y}), 1);
}

void write_batch_norm(Exporter& e) {
  const auto given_or = [&](size_t k, int value) {
    return e.has(k)
               ? e[k]
               : e.builder.constant(full({fixed(e.input_shape(0)[1])}, value, e.output_dtype()));
  };
  e.give(call("BatchNormalization", {e[0], given_or(1, 1), given_or(2, 0), e[3], e[4]},
              {{"epsilon", e.step().numbers[0]}}));
}

void write_variance(Exporter& e) {
  const std::vector<double>& numbers = e.step().numbers;
  const Integers axes = axes_in(static_cast<uint32_t>(numbers[0]));
  const Symbol deviations = e[0] - reduced("ReduceMean", e[0], axes);
  Symbol count = e.builder.number(1, i64);
  for (const int64_t axis : axes) count = count * e.formulas.number(e.input_shape(0)[axis]);
  e.give(reduced("ReduceSum", deviations * deviations, axes, numbers[1] != 0) /
         call("Relu", {cast(count, f64) - numbers[2]}));
}

void write_recurrence(Exporter& e) {
  const bool is_lstm = e.has(7), has_batch = e.input_rank(0) == 3;
  const int64_t size = fixed(e.input_shape(2)[1]);
  // ONNX has the gates in another order, and a first axis for the direction.
  Integers rows;
  for (const int64_t gate : is_lstm ? Integers{0, 3, 1, 2} : Integers{1, 0, 2}) {
    for (int64_t k = 0; k < size; ++k) rows.push_back(gate * size + k);
  }
  const Symbol order = e.builder.constant(tensor(rows, {1, -1}));
  const auto weight = [&](size_t k) { return call("Gather", {e[k], order}); };
  const Integers state_axes = has_batch ? Integers{0} : Integers{0, 1};
  Symbols inputs{has_batch ? e[0] : call_with_list("Unsqueeze", e[0], {1}), weight(1), weight(2),
                 e.has(3) ? call("Concat", {weight(3), weight(4)}, {{"axis", 1}}) : Symbol(),
                 e.has(5) ? cast(call_with_list("Reshape", e[5], {-1}), i32) : Symbol()};
  Symbols outputs{e.builder.declare(e.output_dtype())};
  for (size_t k = 6; e.has(k); ++k) {
    inputs.push_back(call_with_list("Unsqueeze", e[k], state_axes));
    outputs.push_back(e.builder.declare(e.output_dtype()));
  }
  e.builder.add_node(is_lstm ? "LSTM" : "GRU", inputs, outputs,
                     {{"hidden_size", size},
                      {"direction", e.step().numbers[0] != 0 ? "reverse" : "forward"},
                      {is_lstm ? "input_forget" : "linear_before_reset", is_lstm ? 0 : 1}});
  e.give(call_with_list("Squeeze", outputs[0], has_batch ? Integers{1} : Integers{1, 2}));
  for (size_t k = 1; k < outputs.size(); ++k)
    e.give(call_with_list("Squeeze", outputs[k], state_axes), k);
}

}  // namespace

void write_composite(Exporter& e) {
  switch (*e.step().composite) {
    case Composite::batch_norm:
      return write_batch_norm(e);
    case Composite::variance:
      return write_variance(e);
    case Composite::recurrence:
      return write_recurrence(e);
    case Composite::resize:
      return write_resize(e);
    case Composite::stft:
      return write_stft(e);
    case Composite::attention:
      const std::vector<double>& numbers = e.step().numbers;
      const Symbol scores = call("MatMul", {e[0] * numbers[0], transposed(e[1], e.input_rank(1))});
      e.give(attended(e, scores, e[3], numbers[1] != 0, e[2], e.input_shape(0).end()[-2],
                      e.input_shape(1).end()[-2]));
  }
}

bool write_layer(Exporter& e) {
  switch (e.step().prim) {
    case Prim::matmul:
      write_product(e);
      break;
    case Prim::conv:
    case Prim::conv_input_grad:
      write_convolution(e);
      break;
    case Prim::max_pool:
      write_max_pool(e);
      break;
    case Prim::avg_pool:
      write_average_pool(e);
      break;
    case Prim::softmax:
    case Prim::softmax_grad:
      write_softmax(e);
      break;
    case Prim::attention:
      write_fused_attention(e);
      break;
    case Prim::layer_norm:
      e.give(call("LayerNormalization", {e[0], e[1], e[2]},
                  {{"epsilon", e.attributes<LayerNormAttrs>().eps}}));
      break;
    case Prim::channel_norm:
      write_channel_norm(e);
      break;
    case Prim::cross_entropy:
      write_cross_entropy(e);
      break;
    case Prim::fourier:
      write_fourier(e);
      break;
    case Prim::determinant:
      write_determinant(e);
      break;
    case Prim::lu:  // Det does without the factors, and their other users are refused
      break;
    default:
      return false;
  }
  return true;
}

}  // namespace reel::detail::onnx
