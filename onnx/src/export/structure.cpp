// The primitives that make, move, reduce and pick elements.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "export/exporter.h"

namespace reel::detail::onnx {
namespace {

/// The map of a view in all traces.
struct View {
  struct Axis {
    Size size, start;  // in the source
    int64_t step;
    int follows;
  };

  explicit View(const Exporter& e) {
    const auto& first = e.attributes<ViewAttrs>();
    axes.resize(first.from.size());
    shape.resize(first.to.size());
    for (const PureTrace::Step* step : e.steps()) {
      const auto& map = step->attributes.as<ViewAttrs>();
      for (int a = 0; a < rank_of(map.from); ++a) {
        if (map.follows[a] != first.follows[a] || map.step[a] != first.step[a])
          refuse_dynamic("a view changes its form");
        axes[a].size.push_back(map.from[a]);
        axes[a].start.push_back(map.start[a]);
        axes[a].step = map.follows[a] < 0 ? 1 : map.step[a];
        axes[a].follows = map.follows[a];
      }
      for (int a = 0; a < rank_of(map.to); ++a) shape[a].push_back(map.to[a]);
    }
  }

  /// The index that a range along that axis of the source stops before, in one trace.
  [[nodiscard]] int64_t stop(const Axis& axis, size_t trace) const {
    const int64_t length = axis.follows < 0 ? 1 : shape[axis.follows][trace];
    return axis.start[trace] +
           (length == 0 ? 0 : (length - 1) * axis.step + (axis.step > 0 ? 1 : -1));
  }

  [[nodiscard]] bool is_diagonal() const {
    return std::ranges::any_of(axes, [&](const Axis& axis) {
      return axis.follows >= 0 && std::ranges::count(axes, axis.follows, &Axis::follows) > 1;
    });
  }

  std::vector<Axis> axes;
  Sizes shape;
};

/// The row-major place in the source of each element of the view.
Symbol positions_of(Exporter& e, const View& view) {
  Symbol positions = e.builder.number(0, i64);
  for (const View::Axis& axis : view.axes) {
    positions = positions * e.formulas.number(axis.size) + e.formulas.number(axis.start);
    if (axis.follows < 0) continue;
    Integers column(view.shape.size() - static_cast<size_t>(axis.follows), 1);
    column[0] = -1;
    positions =
        positions + call_with_list("Reshape", e.counting(view.shape[axis.follows]), column) *
                        e.builder.number(axis.step, i64);
  }
  return e.expanded(positions, view.shape);
}

Symbol flat(Symbol x) { return call_with_list("Reshape", x, {-1}); }

/// A bound that keeps its distance from the end counts from there, so that a short axis clamps it.
Size from_nearer_end(const Size& bound, const Size& size) {
  Size distance = bound;
  for (size_t trace = 0; trace < size.size(); ++trace) distance[trace] -= size[trace];
  return !is_fixed(bound) && is_fixed(distance) && distance[0] < 0 ? distance : bound;
}

/// x with each axis cut to the view's range.
Symbol cut(Exporter& e, Symbol x, const View& view) {
  Sizes starts, stops;
  Integers axes, steps;
  for (int64_t a = 0; a < std::ssize(view.axes); ++a) {
    const View::Axis& axis = view.axes[a];
    Size stop;
    bool reaches_end = true;
    for (size_t trace = 0; trace < axis.size.size(); ++trace) {
      stop.push_back(view.stop(axis, trace));
      const int64_t next = stop.back() + axis.step - (axis.step > 0 ? 1 : -1);
      reaches_end =
          reaches_end && stop.back() != axis.start[trace] && (next < 0 || next >= axis.size[trace]);
    }
    if (reaches_end && axis.step == 1 && is_always(axis.start, 0)) continue;
    starts.push_back(from_nearer_end(axis.start, axis.size));
    stops.push_back(reaches_end ? e.constant_size(axis.step > 0 ? INT64_MAX : INT64_MIN)
                                : from_nearer_end(stop, axis.size));
    axes.push_back(a);
    steps.push_back(axis.step);
  }
  if (axes.empty()) return x;
  return call("Slice", {x, e.formulas.list(starts), e.formulas.list(stops),
                        e.builder.integers(axes), e.builder.integers(steps)});
}

void write_view(Exporter& e) {
  const View view(e);
  if (view.is_diagonal()) return e.give(call("Gather", {flat(e[0]), positions_of(e, view)}));
  Symbol y = cut(e, e[0], view);
  Integers dropped, followed, order, added;
  for (int64_t a = 0; a < std::ssize(view.axes); ++a)
    view.axes[a].follows < 0 ? dropped.push_back(a) : followed.push_back(view.axes[a].follows);
  // New leading axes are left to broadcasting, if there is any.
  bool repeats = false;
  uint32_t is_new = 0;
  for (int64_t a = 0; a < std::ssize(view.shape); ++a) {
    const auto place = std::ranges::find(followed, a);
    if (place != followed.end()) order.push_back(place - followed.begin());
    if (place == followed.end()) is_new |= 1U << a;
    repeats = repeats || (place == followed.end() && !is_always(view.shape[a], 1));
  }
  const int skipped = repeats ? std::countr_one(is_new) : 0;
  if (!dropped.empty()) y = call_with_list("Squeeze", y, dropped);
  if (!std::ranges::is_sorted(order)) y = call("Transpose", {y}, {{"perm", order}});
  if (is_new >> skipped != 0) y = call_with_list("Unsqueeze", y, axes_in(is_new >> skipped));
  e.give(y, 0, repeats ? is_new : 0);
}

/// Input 0 with input k at these positions. One number goes to all of them.
Symbol with_written(Exporter& e, Symbol positions, size_t k) {
  const Symbol values = e.input_rank(k) > 0
                            ? e[k]
                            : call("Expand", {e[k], with_dtype(call("Shape", {positions}), i64)});
  return e.reshaped(call("ScatterElements", {flat(e[0]), flat(positions), flat(values)}),
                    e.output_shape());
}

void write_overwrite(Exporter& e) {
  const View view(e);
  const size_t rank = view.axes.size();
  bool is_padding = rank > 0 && view.shape.size() == rank && e.input_rank(1) > 0 &&
                    e.compact(0).repeated == (1U << rank) - 1;
  Sizes widths(2 * rank);
  for (size_t a = 0; a < rank; ++a) {
    const View::Axis& axis = view.axes[a];
    is_padding = is_padding && axis.step == 1 && std::cmp_equal(axis.follows, a);
    widths[a] = axis.start;
    for (size_t trace = 0; trace < axis.size.size(); ++trace)
      widths[rank + a].push_back(axis.size[trace] - view.stop(axis, trace));
  }
  if (!is_padding) return e.give(with_written(e, positions_of(e, view), 1));
  e.give(call("Pad", {widened(e[1]), e.formulas.list(widths),
                      widened(call_with_list("Reshape", e.compact(0).symbol, {}))}));
}

void write_fill(Exporter& e) {
  std::vector<double> reals;
  Size integers;
  for (const PureTrace::Step* step : e.steps()) {
    const Scalar value = step->attributes.as<FillAttrs>().value;
    is_floating(e.output_dtype()) || value.dtype == f64 ? reals.push_back(value.as<double>())
                                                        : integers.push_back(value.integer);
  }
  const DType real = is_floating(e.output_dtype()) ? e.output_dtype() : f64;
  e.give(reals.empty() ? e.formulas.number(integers) : e.formulas.real(reals, real), 0,
         (1U << e.output_shape().size()) - 1);
}

void write_random(Exporter& e) {
  using Kind = RandomAttrs::Kind;
  const auto& attrs = e.attributes<RandomAttrs>();
  const bool is_whole = attrs.kind == Kind::integer;
  const Symbol like =
      e.expanded(e.builder.number(0, is_whole ? f64 : e.output_dtype()), e.output_shape());
  const Symbol draws =
      call(attrs.kind == Kind::normal ? "RandomNormalLike" : "RandomUniformLike", {like});
  if (!is_whole) return e.give(draws);
  std::vector<double> spans;
  for (const PureTrace::Step* step : e.steps())
    spans.push_back(static_cast<double>(step->attributes.as<RandomAttrs>().span));
  e.give(cast(draws * e.formulas.real(spans, f64), i64) + e.builder.number(attrs.low, i64));
}

void write_reduce(Exporter& e) {
  const auto& attrs = e.attributes<ReduceAttrs>();
  const Integers axes = axes_in(attrs.axes);
  std::vector<double> scales;
  bool is_mean = attrs.reducer == Reducer::sum, is_scaled = false;
  for (const PureTrace::Step* step : e.steps()) {
    const auto& each = step->attributes.as<ReduceAttrs>();
    double total = scales.emplace_back(each.scale);
    for (const int64_t axis : axes) total *= static_cast<double>(each.from[static_cast<int>(axis)]);
    is_mean = is_mean && std::abs(total - 1) < 1e-15;
    is_scaled = is_scaled || each.scale != 1;
  }
  constexpr const char* names[] = {"ReduceSum", "ReduceProd", "ReduceMax", "ReduceMin",
                                   "ReduceSum"};
  const Symbol x = widened(e[0]);
  const bool is_norm = attrs.reducer == Reducer::norm;
  Symbol y =
      reduced(is_mean && is_scaled ? "ReduceMean" : names[static_cast<size_t>(attrs.reducer)],
              is_norm ? x * x : x, axes, attrs.keepdim);
  if (is_scaled && !is_mean) y = y * e.formulas.real(scales, y.dtype);
  if (is_norm) y = call("Sqrt", {y});
  e.give(e.has(1) ? y + e[1] : y);
}

void write_argsort(Exporter& e) {
  const auto& attrs = e.attributes<SortAttrs>();
  const Symbol x = widened(e[0]);
  if (attrs.count == 1 && is_fixed(e.output_shape().back()))
    return e.give(
        with_dtype(call(attrs.descending ? "ArgMax" : "ArgMin", {x}, {{"axis", -1}}), i64));
  const Symbol inputs[] = {x, e.formulas.list({e.output_shape().back()})};
  const Symbol outputs[] = {e.builder.declare(x.dtype), e.builder.declare(i64)};
  e.builder.add_node("TopK", inputs, outputs, {{"largest", attrs.descending ? 1 : 0}});
  e.give(outputs[1]);
}

void write_search(Exporter& e) {
  const Symbol sorted = call_with_list("Unsqueeze", widened(e[0]), {-2}),
               values = call_with_list("Unsqueeze", widened(e[1]), {-1});
  const Symbol is_before = with_dtype(
      combine(e.attributes<SearchAttrs>().counts_equal ? "LessOrEqual" : "Less", sorted, values),
      boolean);
  e.give(reduced("ReduceSum", cast(is_before, i64), {-1}, false));
}

void write_gather(Exporter& e) {
  const int axis = e.attributes<IndexAttrs>().axis;
  const Written index = e.compact(1);
  bool takes_slices = (index.repeated >> axis & 1) == 0;
  for (int a = 0; const Size& size : e.output_shape()) {
    takes_slices = takes_slices && (a == axis || (index.repeated >> a & 1) || is_always(size, 1));
    ++a;
  }
  e.give(takes_slices ? call("Gather", {e[0], flat(index.symbol)}, {{"axis", axis}})
                      : call("GatherElements", {e[0], e[1]}, {{"axis", axis}}));
}

/// Each running product is that of its row with ones after it.
void write_running_product(Exporter& e) {
  const Size length = e.output_shape().back();
  const Symbol factors =
      choose(lower_triangle(e, length, length), call_with_list("Unsqueeze", e[0], {-2}), 1);
  e.give(reduced("ReduceProd", factors, {-1}, false));
}

void write_cat(Exporter& e) {
  Symbols pieces;
  for (size_t k = 0; e.has(k); ++k) pieces.push_back(e[k]);
  const Symbol joined = e.builder.declare(e.output_dtype());
  e.builder.add_node("Concat", pieces, {&joined, 1}, {{"axis", e.attributes<CatAttrs>().axis}});
  e.give(joined);
}

}  // namespace

Integers axes_in(uint32_t mask) {
  Integers axes;
  for (int axis = 0; axis < max_rank; ++axis) {
    if (mask >> axis & 1) axes.push_back(axis);
  }
  return axes;
}

Symbol reduced(const char* op, Symbol x, const Integers& axes, bool keepdim) {
  return axes.empty() ? x : call_with_list(op, x, axes, {{"keepdims", keepdim ? 1 : 0}});
}

Symbol lower_triangle(Exporter& e, const Size& rows, const Size& columns) {
  return with_dtype(combine("LessOrEqual", e.counting(columns),
                            call_with_list("Unsqueeze", e.counting(rows), {1})),
                    boolean);
}

bool write_structure(Exporter& e) {
  switch (e.step().prim) {
    case Prim::convert:
    case Prim::transfer:
      e.give(e.compact(0).symbol, 0, e.compact(0).repeated);
      break;
    case Prim::reshape:
      e.give(e.reshaped(e[0], e.output_shape()));
      break;
    case Prim::view:
      write_view(e);
      break;
    case Prim::overwrite:
      write_overwrite(e);
      break;
    case Prim::put:
      e.give(with_written(e, e[1], 2));
      break;
    case Prim::cat:
      write_cat(e);
      break;
    case Prim::fill:
      write_fill(e);
      break;
    case Prim::iota:
      e.give(e.counting(e.output_shape()[0]));
      break;
    case Prim::random:
      write_random(e);
      break;
    case Prim::reduce:
      write_reduce(e);
      break;
    case Prim::cumsum:
      e.give(call("CumSum", {e[0], e.builder.number(-1, i64)}));
      break;
    case Prim::recurrence:
      if (e.has(1)) return false;
      write_running_product(e);
      break;
    case Prim::argsort:
      write_argsort(e);
      break;
    case Prim::searchsorted:
      write_search(e);
      break;
    case Prim::gather:
      write_gather(e);
      break;
    case Prim::scatter_add: {
      const auto& attrs = e.attributes<IndexAttrs>();
      e.give(call("ScatterElements", {widened(e[0]), e[1], widened(e[2])},
                  {{"axis", attrs.axis}, {"reduction", attrs.replaces ? "none" : "add"}}));
      break;
    }
    default:
      return false;
  }
  return true;
}

}  // namespace reel::detail::onnx
