// Rules of the primitives that move, pick and reduce elements.
#include <reel/internal/checks.h>
#include <reel/internal/observer.h>

#include <cmath>

#include "rules/batching.h"
#include "tape/rule.h"

namespace reel::detail {
namespace {

Tensor zeros_for(const Tensor& model, const Shape& shape) {
  return zeros(shape, model.dtype(), model.device());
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

}  // namespace

ViewAttrs composed(const ViewAttrs& first, const ViewAttrs& second) {
  ViewAttrs map = first;
  map.to = second.to;
  for (int axis = 0; axis < rank_of(first.from); ++axis) {
    const int8_t middle = first.follows[axis];
    if (middle < 0) continue;
    map.start[axis] += first.step[axis] * second.start[middle];
    map.follows[axis] = second.follows[middle];
    map.step[axis] = map.follows[axis] < 0 ? 1 : first.step[axis] * second.step[middle];
  }
  return map;
}

Tensor pull_through_view(Pull& s, ViewAttrs map) {
  if (s.g.empty()) return zeros_for(s.g, map.from);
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
  if (!whole.defined()) return apply(Prim::overwrite, map, zeros_for(s.g, map.from), s.g);
  const Tensor part = s.take() + apply(Prim::view, map, whole);
  return apply(Prim::overwrite, map, std::move(whole), part);
}

namespace {

Tensor pull_view(Pull& s) { return pull_through_view(s, s.attrs<ViewAttrs>()); }

Tensor pull_overwrite(Pull& s) {
  const auto& map = s.attrs<ViewAttrs>();
  const DType dtype = s.g.dtype();
  if (s.input == 0) return apply(Prim::overwrite, map, s.take(), scalar(0, dtype));
  // A copy and not a view, which would keep the other gradient from being written in place.
  const Tensor part = apply(Prim::view, map, s.g);
  return s.is_last ? part : apply(Prim::convert, ConvertAttrs{dtype, dtype, Order::any}, part);
}

Tensor push_overwrite(Push& s) {
  const auto& map = s.attrs<ViewAttrs>();
  if (!s.has(0)) s.t[0] = zeros_for(s.t[1], map.from);
  if (!s.has(1)) s.t[1] = scalar(0, s.t[0].dtype());
  return apply(Prim::overwrite, map, std::move(s.t[0]), s.t[1]);
}

Tensor pull_cat(Pull& s) {
  const int64_t* words = &s.attrs<int64_t>();
  const int64_t start = words[1 + s.input], end = words[2 + s.input];
  return narrow(s.g, static_cast<int>(words[0]), start, end - start);
}

Tensor push_cat(Push& s) {
  const int64_t* words = &s.attrs<int64_t>();
  const auto axis = static_cast<int>(words[0]);
  const Tensor model = *std::ranges::find_if(s.t, &Tensor::defined);
  Shape shape = model.shape();
  for (size_t i = 0; i < s.t.size(); ++i) {
    shape.set(axis, words[2 + i] - words[1 + i]);
    if (!s.has(i)) s.t[i] = expand(zeros_for(model, {}), shape);
  }
  return cat(s.t, axis);
}

/// For each element of x, the product of the others along its second axis of three. It divides by
/// nothing, so that zeros are no special case in any derivative.
Tensor products_of_others(const Tensor& x) {
  const int64_t outer = x.size(0), n = x.size(1), inner = x.size(2), half = (n + 1) / 2;
  if (n <= 1) return ones_like(x);
  const Tensor pairs = reshape(n % 2 == 0 ? x : pad(x, {0, 0, 0, 1}, 1), {outer, 2, half, inner});
  const Tensor rest = products_of_others(select(pairs, 1, 0) * select(pairs, 1, 1));
  return narrow(flatten(flip(pairs, 1) * unsqueeze(rest, 1), 1, 2), 1, 0, n);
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
  const Tensor rows = reshape(ordered, {counts[0], counts[1], 1});
  // The halves of short rows would be too short for a loop, so those go side by side.
  const bool are_short = counts[1] < std::min<int64_t>(counts[0], 256) && !is_exporting();
  const Tensor others = are_short
                            ? transpose(products_of_others(contiguous(transpose(rows, 0, 2))), 0, 2)
                            : products_of_others(rows);
  return unpermute(reshape(others, ordered.shape()), order);
}

/// The derivative of a product, or of a norm but for its scale, in each element.
Tensor slopes(SavedCall& s) {
  const auto& attrs = s.attrs<ReduceAttrs>();
  if (attrs.reducer == Reducer::prod) return products_of_others(s.in(0), attrs.axes);
  return s.in(0) / unreduce(where(s.out() == 0, HUGE_VAL, s.out()), attrs);
}

/// Where a maximum or a minimum is taken, and in how many places. Those share its derivative.
std::pair<Tensor, Tensor> extremes(SavedCall& s) {
  const auto& attrs = s.attrs<ReduceAttrs>();
  const Tensor& x = s.in(0);
  const Tensor chosen = (x == unreduce(s.out().detach(), attrs)) | isnan(x);
  return {chosen, reduce(chosen.to(x.dtype()), Reducer::sum, attrs.axes, attrs.keepdim)};
}

Tensor pull_reduce(Pull& s) {
  const auto& attrs = s.attrs<ReduceAttrs>();
  if (s.input == 1) return s.take();
  if (attrs.reducer == Reducer::max || attrs.reducer == Reducer::min) {
    const auto [chosen, ties] = extremes(s);
    return where(chosen, unreduce(s.g / ties, attrs), 0);
  }
  Tensor spread = unreduce(attrs.scale == 1 ? s.take() : s.take() * attrs.scale, attrs);
  return attrs.reducer == Reducer::sum ? std::move(spread) : strong_mul(spread, slopes(s));
}

Tensor push_reduce(Push& s) {
  const auto& attrs = s.attrs<ReduceAttrs>();
  Tensor addend = s.has(1) ? std::move(s.t[1]) : Tensor();
  if (!s.has(0)) return addend;
  if (attrs.reducer == Reducer::max || attrs.reducer == Reducer::min) {
    const auto [chosen, ties] = extremes(s);
    return reduce(where(chosen, s.t[0], 0), Reducer::sum, attrs.axes, attrs.keepdim) / ties;
  }
  const Tensor terms = attrs.reducer == Reducer::sum ? s.t[0] : strong_mul(s.t[0], slopes(s));
  return reduce(terms, Reducer::sum, attrs.axes, attrs.keepdim, attrs.scale, std::move(addend));
}

Tensor pull_gather(Pull& s) {
  const auto& attrs = s.attrs<IndexAttrs>();
  Shape shape = s.g.shape();
  shape.set(attrs.axis, attrs.bound);
  Tensor whole = s.take_sum();
  if (!whole.defined()) whole = zeros_for(s.g, shape);
  return apply(Prim::scatter_add, attrs, std::move(whole), s.in(1), s.g);
}

Tensor pull_scatter_add(Pull& s) {
  const auto& attrs = s.attrs<IndexAttrs>();
  const Tensor& index = s.in(1);
  if (s.input == 0) {
    if (!attrs.replaces) return s.take();
    const Tensor nothing = expand(zeros_for(s.g, {}), index.shape());
    return apply(Prim::scatter_add, attrs, s.take(), index, nothing);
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

Tensor push_scatter_add(Push& s) {
  const auto& attrs = s.attrs<IndexAttrs>();
  const Tensor& index = s.in(1);
  if (!s.has(2) && !attrs.replaces) return s.t[0];
  if (!s.has(2)) s.t[2] = expand(zeros_for(s.t[0], {}), index.shape());
  if (!s.has(0)) s.t[0] = zeros_for(s.t[2], s.entry.output_shape());
  return apply(Prim::scatter_add, attrs, std::move(s.t[0]), index, s.t[2]);
}

/// Each row one place later, with `first` in front.
Tensor delayed(const Tensor& x, double first) { return pad(x, {1, -1}, first); }

/// What each factor of a recurrence multiplies.
Tensor earlier_terms(SavedCall& s) { return delayed(s.out(), s.entry.input_count == 1 ? 1 : 0); }

/// The gradient of the added terms follows the same recurrence, backwards.
Tensor pull_recurrence(Pull& s) {
  Tensor& db = s.shared[0];
  if (!db.defined())
    db = flip(apply(Prim::recurrence, {}, delayed(flip(s.in(0), -1), 0), flip(s.g, -1)), -1);
  return s.input == 1 ? db : strong_mul(db, earlier_terms(s));
}

Tensor push_recurrence(Push& s) {
  const Tensor direct = s.has(0) ? strong_mul(s.t[0], earlier_terms(s)) : Tensor();
  return apply(Prim::recurrence, {}, s.in(0), plus(direct, s.has(1) ? s.t[1] : Tensor()));
}

}  // namespace

constexpr Rule view_rule{{}, pull_view, push_linear<ViewAttrs>, batching::view};
constexpr Rule overwrite_rule{{}, pull_overwrite, push_overwrite, batching::overwrite};
constexpr Rule cat_rule{{}, pull_cat, push_cat, batching::cat};
constexpr Rule reduce_rule{{in0 | out0}, pull_reduce, push_reduce, batching::reduce};
constexpr Rule gather_rule{{in1}, pull_gather, push_linear<IndexAttrs>, batching::gather};
constexpr Rule scatter_add_rule{
    {in1, none, in1}, pull_scatter_add, push_scatter_add, batching::scatter_add};

// clang-format off
constexpr Rule reshape_rule{{},
  [](Pull& s) { return reshape(s.g, s.attrs<ReshapeAttrs>().from); },
  push_linear<ReshapeAttrs>, batching::reshape};
constexpr Rule convert_rule{{},
  [](Pull& s) { return s.take().to(s.attrs<ConvertAttrs>().from); },
  [](Push& s) { return s.t[0].to(s.attrs<ConvertAttrs>().to); }, batching::convert};
constexpr Rule transfer_rule{{},
  [](Pull& s) { return s.g.to(s.attrs<TransferAttrs>().from); },
  push_linear<TransferAttrs>, batching::leading_axis};
constexpr Rule cumsum_rule{{},
  [](Pull& s) { return flip(cumsum(flip(s.g, -1), -1), -1); },
  [](Push& s) { return cumsum(s.t[0], -1); }, batching::leading_axis};
// clang-format on

constexpr Rule recurrence_rule{
    {in0 | out0, in0}, pull_recurrence, push_recurrence, batching::leading_axis};
constexpr Rule put_rule = without_derivative(batching::one_by_one);
constexpr Rule argsort_rule = without_derivative(batching::leading_axis);
constexpr Rule searchsorted_rule = without_derivative(batching::solve);
constexpr Rule check_rule = without_derivative(batching::leading_axis);
constexpr Rule random_rule = without_derivative(batching::random);
// With no inputs, these are the same for all samples.
constexpr Rule fill_rule = without_derivative(nullptr);
constexpr Rule iota_rule = without_derivative(nullptr);

}  // namespace reel::detail
