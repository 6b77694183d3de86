#include "export/exporter.h"

#include <reel/ops.h>

#include <algorithm>

namespace reel::detail::onnx {
namespace {

bool are_same(const Tensor& a, const Tensor& b) {
  if (Access::array(a) == Access::array(b)) return true;
  return a.shape() == b.shape() && all((a == b) | (isnan(a) & isnan(b)));
}

/// Those of a step's attributes that become a node's, and so must be the same at each size.
std::vector<double> settings_of(const PureTrace::Step& step) {
  const StoredAttributes& all = step.attributes;
  const auto of_windows = [](const Slide& a, const Slide& b, int64_t more) {
    const int64_t numbers[] = {a.kernel, a.stride,  a.padding,  a.dilation, b.kernel,
                               b.stride, b.padding, b.dilation, more};
    return std::vector<double>(std::begin(numbers), std::end(numbers));
  };
  if (step.composite) return step.numbers;
  switch (step.prim) {
    case Prim::conv:
    case Prim::conv_input_grad:
      return of_windows(all.as<ConvAttrs>().rows, all.as<ConvAttrs>().columns,
                        all.as<ConvAttrs>().groups);
    case Prim::max_pool:
    case Prim::avg_pool: {
      const auto& [rows, columns, adaptive, counts_padding] = all.as<PoolAttrs>();
      return of_windows(rows, columns, adaptive ? rows.out << 32 | columns.out : 0);
    }
    case Prim::attention:
      return {all.as<AttentionAttrs>().scale};
    case Prim::layer_norm:
      return {all.as<LayerNormAttrs>().eps};
    case Prim::channel_norm:
      return {all.as<ChannelNormAttrs>().eps};
    case Prim::cross_entropy:
      return {static_cast<double>(all.as<CrossEntropyAttrs>().ignore_index)};
    case Prim::random:
      return {static_cast<double>(all.as<RandomAttrs>().low)};
    case Prim::fourier:
      return {static_cast<double>(all.as<FourierAttrs>().kind),
              static_cast<double>(all.as<FourierAttrs>().axis)};
    case Prim::reduce:
      return {static_cast<double>(all.as<ReduceAttrs>().axes)};
    default:
      return {};
  }
}

/// The op that a user has called, as far as the primitive tells.
std::string name_for_users(const PureTrace::Step& step) {
  const std::string_view name = about(step.prim).name;
  switch (step.prim) {
    case Prim::solve:
      return step.attributes.as<SolveAttrs>().limit > 0 ? step.attributes.as<SolveAttrs>().op
                                                        : "solve, inv or the gradient of det";
    case Prim::solve_triangular:
      return "solve_triangular or cholesky_solve";
    case Prim::pinv:
      return "lstsq";
    case Prim::polygamma:
      return "digamma";
    case Prim::normal_gap:
      return "the gradient of log_ndtr";
    case Prim::recurrence:
      return "the gradient of cumprod";
    default:
      return name.ends_with("_grad")
                 ? join("the gradient of ", name.substr(0, name.find('_', name.size() - 5)))
                 : std::string(name);
  }
}

/// The body's own values come after those that all rounds share, which it sees from outside.
void write_scan(Exporter& e) {
  const ScanShape course = e.step().scan->shape;
  std::vector<PureTrace> bodies;
  Size length;
  for (const PureTrace::Step* step : e.steps()) {
    bodies.push_back(pure_trace_of(step->scan->body));
    length.push_back(step->scan->shape.length);
  }
  Symbols operands, outputs;
  for (size_t k = 0; k < e.step().inputs.size(); ++k) operands.push_back(e[k]);
  const Symbol rounds = course.row_count == 0 ? e.counting(length) : Symbol();  // Scan needs a row

  GraphProto outer = std::exchange(e.builder.graph, {});
  Exporter inner(e.builder, e.formulas, std::move(bodies), e.weight_names);
  const size_t own = course.carry_count + course.row_count;
  for (size_t k = 0; k < operands.size(); ++k) {
    const size_t value = inner.first().inputs[k];
    const Symbol symbol = k < own ? e.builder.declare(operands[k].dtype) : operands[k];
    if (k < own) e.builder.graph.inputs.push_back(inner.info_of(value, symbol));
    inner.bind(value, {symbol});
  }
  operands.resize(own);
  if (rounds) {
    operands.push_back(rounds);
    e.builder.graph.inputs.push_back(
        {e.builder.name_of(e.builder.declare(i64)), code_of(i64), std::vector<Dimension>()});
  }
  inner.write_steps();
  inner.write_results({});
  GraphProto body = std::exchange(e.builder.graph, std::move(outer));

  for (const size_t value : e.step().outputs)
    outputs.push_back(e.builder.declare(e.first().values[value].dtype));
  const size_t rows = operands.size() - course.carry_count;
  const int64_t direction = course.reverse ? 1 : 0;
  e.builder.add_node("Scan", operands, outputs,
                     {{"body", std::move(body)},
                      {"num_scan_inputs", static_cast<int64_t>(rows)},
                      {"scan_input_directions", Integers(rows, direction)}});
  if (outputs.size() > course.carry_count) {
    e.builder.graph.nodes.back().attributes.emplace_back(
        "scan_output_directions", Integers(outputs.size() - course.carry_count, direction));
  }
  for (size_t k = 0; k < outputs.size(); ++k) e.give(outputs[k], k);
}

}  // namespace

Exporter::Exporter(Builder& graph, SizeFormulas known, std::vector<PureTrace> traces,
                   const WeightNames& names)
    : builder(graph),
      formulas(std::move(known)),
      weight_names(names),
      traces_(std::move(traces)),
      written_(first().values.size()),
      wholes_(written_.size()) {
  require_alike();
}

void Exporter::require_alike() const {
  const auto same_step = [](const PureTrace::Step& a, const PureTrace::Step& b) {
    return a.prim == b.prim && a.composite == b.composite && settings_of(a) == settings_of(b) &&
           a.inputs == b.inputs && a.outputs == b.outputs;
  };
  const auto same_value = [](const PureTrace::Value& a, const PureTrace::Value& b) {
    return a.dtype == b.dtype && a.shape.size() == b.shape.size();
  };
  for (const PureTrace& other : traces_) {
    if (!std::ranges::equal(first().steps, other.steps, same_step) ||
        !std::ranges::equal(first().values, other.values, same_value) ||
        first().results != other.results)
      refuse_dynamic(
          "the ops or their settings change, as those of a loop over rows do unless it is a scan,");
  }
}

Sizes Exporter::shape_of(size_t value) const {
  Sizes shape(first().values[value].shape.size());
  for (const PureTrace& trace : traces_) {
    for (size_t axis = 0; const int64_t size : trace.values[value].shape)
      shape[axis++].push_back(size);
  }
  return shape;
}

ValueInfoProto Exporter::info_of(size_t value, Symbol symbol) const {
  ValueInfoProto info{builder.name_of(symbol), code_of(symbol.dtype), std::vector<Dimension>()};
  for (const Size& size : shape_of(value)) {
    const auto named = axis_names.find(size);
    info.shape->push_back(
        {is_fixed(size) ? size[0] : -1, named == axis_names.end() ? "" : named->second});
  }
  return info;
}

void Exporter::bind(size_t value, Written written) {
  written_[value] = written;
  if (written.repeated != 0) return;
  for (int axis = 0; const Size& size : shape_of(value))
    formulas.offer(written.symbol, axis++, size);
}

Symbol Exporter::constant_of(size_t value) {
  const PureTrace::Value& own = first().values[value];
  if (own.is_variable) {
    const auto named = weight_names.find(Access::array(own.constant));
    TensorProto weight = named != weight_names.end()
                             ? named->second
                             : TensorProto{join("weight", builder.graph.initializers.size()),
                                           own.constant.to(cpu), "parameter"};
    const Symbol symbol = builder.declare(own.dtype, weight.name);
    builder.graph.initializers.push_back(std::move(weight));
    return symbol;
  }
  if (std::ranges::all_of(traces_, [&](const PureTrace& trace) {
        return are_same(trace.values[value].constant, own.constant);
      }))
    return builder.constant(own.constant);
  // The function has made a number, or a shape, of a size.
  const int64_t count = own.constant.numel();
  if (!std::ranges::all_of(shape_of(value), is_fixed) ||
      count > (is_floating(own.dtype) ? 1 : max_rank))
    refuse_dynamic("a tensor that the host fills in changes");
  std::vector<double> reals;
  Sizes elements(static_cast<size_t>(count));
  for (const PureTrace& trace : traces_) {
    const Tensor& constant = trace.values[value].constant;
    if (is_floating(own.dtype)) {
      reals.push_back(constant.item());
    } else {
      for (size_t k = 0; const int64_t each : constant.to_vector<int64_t>())
        elements[k++].push_back(each);
    }
  }
  return reshaped(
      reals.empty() ? cast(formulas.list(elements), own.dtype) : formulas.real(reals, own.dtype),
      shape_of(value));
}

Written Exporter::written(size_t value) {
  if (written_[value].symbol) return written_[value];
  if (!first().values[value].constant.defined())
    refuse("ONNX cannot express ", name_for_users(step()));
  return written_[value] = {constant_of(value)};
}

Symbol Exporter::whole(size_t value) {
  const auto [symbol, repeated] = written(value);
  if (repeated == 0) return symbol;
  if (!wholes_[value]) wholes_[value] = expanded(symbol, shape_of(value));
  return wholes_[value];
}

std::vector<const PureTrace::Step*> Exporter::steps() const {
  std::vector<const PureTrace::Step*> all;
  all.reserve(traces_.size());
  for (const PureTrace& trace : traces_) all.push_back(&trace.steps[at_]);
  return all;
}

bool Exporter::has(size_t k) const {
  return k < step().inputs.size() && step().inputs[k] != PureTrace::absent;
}
Symbol Exporter::operator[](size_t k) { return has(k) ? whole(step().inputs[k]) : Symbol(); }
Written Exporter::compact(size_t k) { return written(step().inputs[k]); }
int Exporter::input_rank(size_t k) const { return rank_of(first().values[step().inputs[k]].shape); }

std::optional<double> Exporter::number(size_t k) const {
  const PureTrace::Value& own = first().values[step().inputs[k]];
  if (own.is_variable || !own.constant.is_scalar()) return {};
  for (const PureTrace& trace : traces_) {
    if (!are_same(trace.values[step().inputs[k]].constant, own.constant)) return {};
  }
  return own.constant.item();
}

void Exporter::give(Symbol symbol, size_t k, uint32_t repeated) {
  if (k >= step().outputs.size()) return;
  const size_t value = step().outputs[k];
  bind(value, {cast(symbol, first().values[value].dtype), repeated});
}

Symbol Exporter::reshaped(Symbol x, Sizes shape) {
  const bool is_empty =
      std::ranges::any_of(shape, [](const Size& size) { return is_always(size, 0); });
  // One size can be left to the runtime: the only one that changes, or one with no formula.
  const auto changing = std::ssize(shape) - std::ranges::count_if(shape, is_fixed);
  for (Size& size : shape) {
    if (is_empty || is_fixed(size) || (changing > 1 && formulas.find(size))) continue;
    size = constant_size(-1);
    break;
  }
  return call("Reshape", {x, formulas.list(shape)}, {{"allowzero", is_empty ? 1 : 0}});
}

Symbol Exporter::expanded(Symbol x, const Sizes& shape) {
  return call("Expand", {x, formulas.list(shape)});
}

Symbol Exporter::counting(const Size& count) {
  return call("Range", {builder.number(0, i64), formulas.number(count), builder.number(1, i64)});
}

void Exporter::write_steps() {
  for (at_ = 0; at_ < first().steps.size(); ++at_) {
    if (step().composite) {
      write_composite(*this);
    } else if (step().scan) {
      write_scan(*this);
    } else if (!write_elementwise(*this) && !write_structure(*this) && !write_layer(*this)) {
      refuse("ONNX cannot express ", name_for_users(step()));
    }
  }
}

void Exporter::write_results(const Names& names) {
  for (size_t k = 0; const size_t value : first().results) {
    const Symbol result = whole(value),
                 output = builder.declare(result.dtype, names.empty() ? "" : names[k++]);
    builder.add_node("Identity", {&result, 1}, {&output, 1});
    builder.graph.outputs.push_back(info_of(value, output));
  }
}

}  // namespace reel::detail::onnx
