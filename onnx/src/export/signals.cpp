// Fourier transforms, and resizing.
#include <reel/ops.h>

#include <algorithm>
#include <cmath>

#include "export/exporter.h"

namespace reel::detail::onnx {
namespace {

Symbol with_last_axis(Symbol x) { return call_with_list("Unsqueeze", x, {-1}); }

/// The real or the imaginary part.
Symbol part_of(Exporter& e, Symbol x, int64_t part) {
  return call("Gather", {x, e.builder.number(part, i64)}, {{"axis", -1}});
}

/// The factor of each element of a half spectrum along the last axis but one.
Symbol half_spectrum_scales(Exporter& e, const Size& size, Symbol edge, Symbol middle) {
  const Symbol one = e.builder.number(1, i64), n = e.formulas.number(size);
  const Symbol k = call("Range", {e.builder.number(0, i64), n / 2 + one, one});
  const Symbol is_edge = call("Or", {is_equal(k, 0), is_equal(k + k, n)});
  return with_last_axis(choose(is_edge, edge, middle));
}

/// Picks the nearest elements by exact arithmetic. Resize would work out their places in f32.
Symbol picked_nearest(Exporter& e, Symbol x, int axis, double shift, double factor) {
  const Symbol from = cast(e.formulas.number(e.input_shape(0)[axis]), f64);
  const Symbol to = factor > 0 ? call("Floor", {from * factor})
                               : cast(e.formulas.number(e.output_shape()[axis]), f64);
  const Symbol at = call("Range", {e.builder.number(0, f64), to, e.builder.number(1, f64)}) + shift;
  const Symbol places = call("Min", {factor > 0 ? at / factor : at * from / to, from - 1});
  return call("Gather", {x, cast(places, i64)}, {{"axis", axis}});
}

}  // namespace

// DFT takes [batch, n, parts]. Its inverse has no one-sided form before opset 20, and divides by n.
void write_fourier(Exporter& e) {
  using Kind = FourierAttrs::Kind;
  const auto& attrs = e.attributes<FourierAttrs>();
  const bool is_inverse = attrs.kind == Kind::inverse || attrs.kind == Kind::to_real;
  Size size;
  std::vector<double> edge_scales, middle_scales;
  for (const PureTrace::Step* step : e.steps()) {
    const auto& each = step->attributes.as<FourierAttrs>();
    const double undone = is_inverse ? static_cast<double>(each.size) : 1;
    size.push_back(each.size);
    // n times 1 / n may miss 1 by a rounding, which would look like a change with the size.
    const double scale = each.edge_scale * undone;
    edge_scales.push_back(std::abs(scale - 1) < 1e-15 ? 1 : scale);
    middle_scales.push_back(each.middle_scale / each.edge_scale);
  }
  const int rank = e.input_rank(0), axis = rank + attrs.axis;
  Integers order;  // which exchanges that axis with the last one
  for (int each = 0; each < rank; ++each)
    order.push_back(each == axis ? rank - 1 : each == rank - 1 ? axis : each);
  const auto exchanged = [&](Symbol x) {
    return axis == rank - 1 ? x : call("Transpose", {x}, {{"perm", order}});
  };
  const Symbol edge = e.formulas.real(edge_scales, e.output_dtype());
  const Symbol middle = edge * e.formulas.real(middle_scales, e.output_dtype());

  Symbol x = with_last_axis(exchanged(e[0]));
  if (attrs.input_parts() == 2)
    x = call("Concat", {x, with_last_axis(exchanged(e[1]))}, {{"axis", -1}});
  if (attrs.kind == Kind::to_real) x = x * half_spectrum_scales(e, size, edge, middle);
  Symbol y = call("DFT", {call_with_list("Unsqueeze", x, {0}), e.formulas.number(size)},
                  {{"axis", rank},
                   {"inverse", is_inverse ? 1 : 0},
                   {"onesided", attrs.kind == Kind::from_real ? 1 : 0}});
  y = call_with_list("Squeeze", y, {0});
  if (attrs.kind == Kind::to_real) return e.give(exchanged(part_of(e, y, 0)));

  y = y * (middle_scales[0] == 1 ? edge : half_spectrum_scales(e, size, edge, middle));
  const auto stacked = [&](int64_t part) {
    return call_with_list("Unsqueeze", exchanged(part_of(e, y, part)), {0});
  };
  e.give(call("Concat", {stacked(0), stacked(1)}, {{"axis", 0}}));
}

// STFT takes [batch, samples, 1], and gives [batch, frames, bins, parts].
void write_stft(Exporter& e) {
  const auto length = static_cast<int64_t>(e.step().numbers[0]),
             hop = static_cast<int64_t>(e.step().numbers[1]);
  const Symbol rows = call("Flatten", {e[0]}, {{"axis", e.input_rank(0) - 1}});
  const Symbol window = e.has(1) ? e[1] : e.builder.constant(ones({length}, e.output_dtype()));
  const Symbol y = call("STFT", {with_last_axis(rows), e.builder.number(hop, i64), window,
                                 e.builder.number(length, i64)});
  Sizes shape = e.output_shape();
  shape.back() = e.constant_size(-1);
  for (const size_t part : {0, 1}) {
    const Symbol bins = call("Transpose", {part_of(e, y, static_cast<int64_t>(part))},
                             {{"perm", Integers{0, 2, 1}}});
    e.give(call("Reshape", {bins, e.formulas.list(shape)}), part);
  }
}

void write_resize(Exporter& e) {
  const std::vector<double>& numbers = e.step().numbers;
  const double taps = numbers[0], shift = numbers[1];
  const bool aligns_corners = numbers[2] != 0;
  const std::span factors(numbers.begin() + 3, numbers.end());
  const auto is_whole = [](double factor) { return factor >= 1 && factor == std::floor(factor); };
  if (taps == 1 && (e.output_dtype() != f32 || !std::ranges::all_of(factors, is_whole))) {
    Symbol y = e[0];
    for (int axis = 2; const double factor : factors)
      y = picked_nearest(e, y, axis++, shift, factor);
    return e.give(y);
  }
  std::vector<double> scales{1, 1};
  scales.insert(scales.end(), factors.begin(), factors.end());
  const bool has_scales = factors[0] > 0 && !aligns_corners;
  const char* mapping = aligns_corners ? "align_corners" : taps == 1 ? "asymmetric" : "half_pixel";
  e.give(call("Resize",
              {e[0], Symbol(), has_scales ? e.builder.constant(tensor(scales, f32)) : Symbol(),
               has_scales ? Symbol() : e.formulas.list(e.output_shape())},
              {{"mode", taps == 1   ? "nearest"
                        : taps == 2 ? "linear"
                                    : "cubic"},
               {"coordinate_transformation_mode", mapping},
               {"nearest_mode", "floor"}}));
}

}  // namespace reel::detail::onnx
