// Rules of the primitives that move, pick and reduce elements.
#include <reel/detail/checks.h>

#include <cmath>

#include "rules/rules.h"

namespace reel::detail {
namespace {

Tensor zeros_for(const Step& s, const Shape& shape) {
  return zeros(shape, s.g.dtype(), s.g.device());
}

/// Whether the view only adds axes around those of its input.
bool only_adds_axes(const ViewAttrs& map) {
  for (int axis = 0; axis < rank_of(map.from); ++axis) {
    const int8_t follows = map.follows[axis];
    if (follows < 0 || (axis > 0 && follows <= map.follows[axis - 1])) return false;
    if (map.step[axis] != 1 || map.to[follows] != map.from[axis]) return false;
  }
  return true;
}

/// For a view that shows each element once.
ViewAttrs inverse(const ViewAttrs& map) {
  ViewAttrs back = whole_view(map.to);
  back.to = map.from;
  std::ranges::fill(back.follows, -1);
  for (int axis = 0; axis < rank_of(map.from); ++axis) {
    if (map.from[axis] == 1) continue;
    const int8_t follows = map.follows[axis];
    back.follows[follows] = static_cast<int8_t>(axis);
    back.start[follows] = map.start[axis];
    back.step[follows] = map.step[axis];
  }
  return back;
}

Tensor view(Step& s) {
  ViewAttrs map = s.attrs<ViewAttrs>();
  if (s.g.empty()) return zeros_for(s, map.from);
  uint32_t repeats = (1U << map.to.size()) - 1;
  for (int axis = 0; axis < rank_of(map.from); ++axis) {
    if (map.follows[axis] >= 0) repeats &= ~(1U << map.follows[axis]);
  }
  bool spreads = false;
  for (int axis = 0; axis < rank_of(map.to); ++axis) {
    spreads = spreads || ((repeats >> axis & 1) && map.to[axis] > 1);
  }
  if (spreads) {
    if (only_adds_axes(map)) return reduce(s.g, Reducer::sum, repeats, false, 1, s.take_sum());
    s.g = reduce(s.g, Reducer::sum, repeats, true);
    map.to = s.g.shape();
  }
  if (s.g.numel() == count_of("backward", map.from)) return apply(Prim::view, inverse(map), s.g);
  // Added in place, so that a loop over the rows of a tensor takes linear time.
  Tensor whole = s.take_sum();
  if (!whole.defined()) return apply(Prim::overwrite, map, zeros_for(s, map.from), s.g);
  const Tensor part = s.spend() + apply(Prim::view, map, whole);
  return apply(Prim::overwrite, map, std::move(whole), part);
}

Tensor overwrite(Step& s) {
  const auto& map = s.attrs<ViewAttrs>();
  const DType dtype = s.g.dtype();
  if (s.input == 0) return apply(Prim::overwrite, map, s.spend(), scalar(0, dtype));
  // A copy and not a view, which would keep the other gradient from being written in place.
  const Tensor part = apply(Prim::view, map, s.g);
  return s.is_last ? part : apply(Prim::convert, ConvertAttrs{dtype, dtype, Order::any}, part);
}

Tensor piece(Step& s) {
  const int64_t* words = &s.attrs<int64_t>();
  const int64_t start = words[1 + s.input], end = words[2 + s.input];
  return narrow(s.g, static_cast<int>(words[0]), start, end - start);
}

/// For each element of a matrix, the product of the others in its row. It divides by nothing, so
/// that zeros are no special case in any derivative.
Tensor products_of_others(const Tensor& x) {
  const int64_t rows = x.size(0), n = x.size(1), half = (n + 1) / 2;
  if (n <= 1) return ones_like(x);
  const Tensor pairs = reshape(pad(x, {0, n % 2}, 1), {rows, 2, half});
  const Tensor rest = products_of_others(select(pairs, 1, 0) * select(pairs, 1, 1));
  return narrow(flatten(flip(pairs, 1) * unsqueeze(rest, 1), 1), 1, 0, n);
}

Tensor products_of_others(const Tensor& x, uint32_t axes) {
  std::vector<int> order;
  int64_t counts[2] = {1, 1};  // kept, reduced
  for (const uint32_t reduced : {0U, 1U}) {
    for (int axis = 0; axis < x.ndim(); ++axis) {
      if ((axes >> axis & 1) != reduced) continue;
      order.push_back(axis);
      counts[reduced] *= x.size(axis);
    }
  }
  const Tensor ordered = permute(x, order);
  const Tensor others = products_of_others(reshape(ordered, {counts[0], counts[1]}));
  return unpermute(reshape(others, ordered.shape()), order);
}

Tensor reduction(Step& s) {
  const auto& attrs = s.attrs<ReduceAttrs>();
  if (attrs.reducer == Reducer::sum) {
    if (s.input == 1) return s.spend();
    return unreduce(attrs.scale == 1 ? s.spend() : s.spend() * attrs.scale, attrs);
  }
  const Tensor& x = s.in(0);
  if (attrs.reducer == Reducer::prod) {
    return chain(unreduce(s.g, attrs), products_of_others(x, attrs.axes));
  }
  if (attrs.reducer == Reducer::norm) {
    const Tensor direction = x / unreduce(where(s.out() == 0, HUGE_VAL, s.out()), attrs);
    return chain(unreduce(attrs.scale == 1 ? s.g : s.g * attrs.scale, attrs), direction);
  }
  const Tensor chosen = (x == unreduce(s.out().detach(), attrs)) | isnan(x);
  const Tensor ties = reduce(chosen.to(x.dtype()), Reducer::sum, attrs.axes, attrs.keepdim);
  return where(chosen, unreduce(s.g / ties, attrs), 0);
}

Tensor gathered(Step& s) {
  const auto& attrs = s.attrs<IndexAttrs>();
  Shape shape = s.g.shape();
  shape.set(attrs.axis, attrs.bound);
  Tensor whole = s.take_sum();
  if (!whole.defined()) whole = zeros_for(s, shape);
  return apply(Prim::scatter_add, attrs, std::move(whole), s.in(1), s.g);
}

Tensor scattered(Step& s) {
  const auto& attrs = s.attrs<IndexAttrs>();
  const Tensor& index = s.in(1);
  if (s.input == 0) {
    if (!attrs.replaces) return s.spend();
    const Tensor nothing = expand(zeros_for(s, {}), index.shape());
    return apply(Prim::scatter_add, attrs, s.spend(), index, nothing);
  }
  Tensor picked = pick(attrs.op, s.g, attrs.axis, index, attrs.wraps);
  if (!attrs.replaces) return picked;
  // Of several writes to one element, the last one takes the gradient.
  const Tensor turns =
      spread_index(arange(index.size(attrs.axis), i64, index.device()), attrs.axis, index.shape());
  const Tensor last =
      apply(Prim::scatter_add, attrs, zeros(s.g.shape(), i64, index.device()), index, turns);
  return where(pick(attrs.op, last, attrs.axis, index, attrs.wraps) == turns, picked, 0);
}

// clang-format off
constexpr Rule rules[] = {
  {Prim::view, {}, view},
  {Prim::overwrite, {}, overwrite},
  {Prim::cat, {}, piece},
  {Prim::reshape, {}, [](Step& s) { return reshape(s.g, s.attrs<ReshapeAttrs>().from); }},
  {Prim::convert, {}, [](Step& s) { return s.spend().to(s.attrs<ConvertAttrs>().from); }},
  {Prim::transfer, {}, [](Step& s) { return s.g.to(s.attrs<TransferAttrs>().from); }},
  {Prim::reduce, {in0 | out0}, reduction},
  {Prim::cumsum, {}, [](Step& s) { return flip(cumsum(flip(s.g, -1), -1), -1); }},
  {Prim::gather, {in1}, gathered},
  {Prim::scatter_add, {in1, none, in1}, scattered},
};
// clang-format on

}  // namespace

std::span<const Rule> structure_rules() { return rules; }

}  // namespace reel::detail
