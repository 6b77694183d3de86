#include <reel/detail/building_blocks.h>
#include <reel/detail/checks.h>
#include <reel/ops.h>

#include <algorithm>
#include <cmath>

#include "ops/view_maps.h"

namespace reel {
namespace detail {
namespace {

/// A reduction's checked arguments.
struct Over {
  const char* op;
  uint32_t axes;
  bool keepdim;
  int64_t terms = 1;

  Over(const char* name, const Tensor& x, const Axes& named, bool keeps)
      : op(name), axes(axis_mask(name, named, layout_of(name, x).rank)), keepdim(keeps) {
    for (int axis = 0; axis < x.ndim(); ++axis) terms *= axes >> axis & 1 ? x.size(axis) : 1;
  }

  Tensor operator()(Reducer reducer, const Tensor& x, double scale = 1) const {
    return reduce(x, reducer, axes, keepdim, scale);
  }

  /// With the reduced axes kept, so that the result broadcasts against x.
  [[nodiscard]] Over keeping() const {
    Over copy = *this;
    copy.keepdim = true;
    return copy;
  }

  [[nodiscard]] Tensor extreme(Reducer reducer, const Tensor& x) const {
    if (terms == 0) fail(op, "has no result over an empty axis, got shape ", x.shape());
    return (*this)(reducer, x);
  }
};

Tensor summable(const Tensor& x) { return is_floating(x.dtype()) ? x : x.to(i64); }

/// x, except that no gradient passes where it is 0: for a function that is steep there.
Tensor blocked_at_zero(const Tensor& x) { return x.requires_grad() ? where(x == 0, 0, x) : x; }

Tensor euclidean_norm(const Over& over, const Tensor& x) {
  if (x.dtype() == f32 || over.terms == 0) return over(Reducer::norm, x);  // squared in f64
  // Scaling by a power of 2 is exact, and is needed only near the ends of the range.
  const Tensor peak = over.keeping()(Reducer::max, abs(x.detach()));
  const Tensor scale =
      where(peak > 0x1p480, scalar(0x1p600), where(peak < 0x1p-480, scalar(0x1p-600), scalar(1.0)));
  const Tensor norm = over(Reducer::norm, x / scale);
  return norm * reshape(scale, norm.shape());
}

Tensor power_norm(const Over& over, const Tensor& x, double ord) {
  const Tensor sizes = blocked_at_zero(abs(x));
  const Tensor peak = over.keeping()(ord > 0 ? Reducer::max : Reducer::min, sizes.detach());
  const Tensor scale = where(isfinite(peak) & (peak > 0), peak, 1);
  const Tensor total = over(Reducer::sum, pow(sizes / scale, ord));
  return pow(blocked_at_zero(total), 1 / ord) * reshape(scale, total.shape());
}

/// x less its mean. Counting from the first element makes that exactly 0 for a constant.
Tensor deviations(const Over& over, const Tensor& x) {
  if (over.terms == 0) return x;
  ViewAttrs first = whole_view(x.shape());
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (over.axes >> axis & 1) first.to.set(axis, 1);
  }
  const Tensor shifted = x - apply(Prim::view, first, x.detach());
  return shifted - over.keeping()(Reducer::sum, shifted, 1 / static_cast<double>(over.terms));
}

double degrees_of_freedom(const Over& over, SpreadOptions options) {
  return std::max(static_cast<double>(over.terms) - options.correction.value, 0.0);
}

Tensor position_of(const char* op, Reducer reducer, const Tensor& input, std::optional<int> axis,
                   bool keepdim) {
  const int rank = layout_of(op, input).rank;
  const int along = axis ? wrap_axis_or_scalar(op, *axis, rank) : 0;
  const Tensor x = axis && rank > 0 ? input.detach() : flatten(input.detach());
  const Over over(op, x, along, keepdim && axis && rank > 0);
  Tensor found = x == over.keeping().extreme(reducer, x);
  if (is_floating(x.dtype())) found = found | isnan(x);
  const Tensor positions = spread_index(arange(over.terms, f64, x.device()), along, x.shape());
  Tensor first = over(Reducer::min, where(found, positions, HUGE_VAL)).to(i64);
  while (keepdim && first.ndim() < rank) first = unsqueeze(first, 0);
  return first;
}

ValuesAndIndices picked(const char* op, Reducer reducer, const Tensor& x, int axis, bool keepdim) {
  const Tensor indices = position_of(op, reducer, x, axis, true);
  if (x.is_scalar()) return {x, indices};
  const Tensor values = pick(op, x, wrap_axis(op, axis, x.ndim()), indices);
  if (keepdim) return {values, indices};
  return {squeeze(values, axis), squeeze(indices, axis)};
}

}  // namespace

Tensor reduce(const Tensor& x, Reducer reducer, uint32_t axes, bool keepdim, double scale,
              Tensor addend) {
  const ReduceAttrs attrs{x.shape(), reducer, keepdim, axes, scale};
  return addend.defined() ? apply(Prim::reduce, attrs, x, std::move(addend))
                          : apply(Prim::reduce, attrs, x);
}

Tensor unreduce(const Tensor& reduced, const ReduceAttrs& attrs) {
  ViewAttrs map = empty_view(reduced.shape());
  map.to = attrs.from;
  for (int axis = 0, source = 0; axis < rank_of(attrs.from); ++axis) {
    const bool was_reduced = attrs.axes >> axis & 1;
    if (!was_reduced) map.follows[source] = static_cast<int8_t>(axis);
    if (!was_reduced || attrs.keepdim) ++source;
  }
  return apply(Prim::view, map, reduced);
}

Tensor along_axis(const char* op, Prim prim, Attributes attributes, const Tensor& x, int axis) {
  axis = wrap_axis_or_scalar(op, axis, layout_of(op, x).rank);
  if (x.is_scalar()) return reshape(apply(prim, attributes, flatten(x)), {});
  return transpose(apply(prim, attributes, transpose(x, axis, -1)), axis, -1);
}

}  // namespace detail

using namespace detail;

Tensor sum(const Tensor& x, const Axes& axes, ReduceOptions options) {
  const Over over("sum", x, axes, options.keepdim);
  return over(Reducer::sum, summable(x));
}

Tensor mean(const Tensor& x, const Axes& axes, ReduceOptions options) {
  const Over over("mean", x, axes, options.keepdim);
  const double scale = 1 / static_cast<double>(over.terms);
  if (is_floating(x.dtype())) return over(Reducer::sum, x, scale);
  return over(Reducer::sum, x.to(size_of(x.dtype()) == 1 ? f32 : f64), scale).to(f32);
}

Tensor prod(const Tensor& x, const Axes& axes, ReduceOptions options) {
  const Over over("prod", x, axes, options.keepdim);
  return over(Reducer::prod, summable(x));
}

Tensor amax(const Tensor& x, const Axes& axes, ReduceOptions options) {
  return Over("amax", x, axes, options.keepdim).extreme(Reducer::max, x);
}

Tensor amin(const Tensor& x, const Axes& axes, ReduceOptions options) {
  return Over("amin", x, axes, options.keepdim).extreme(Reducer::min, x);
}

Tensor any(const Tensor& x, const Axes& axes, ReduceOptions options) {
  const Over over("any", x, axes, options.keepdim);
  return over(Reducer::max, x.to(boolean));
}

Tensor all(const Tensor& x, const Axes& axes, ReduceOptions options) {
  const Over over("all", x, axes, options.keepdim);
  const Tensor least = over(Reducer::min, x.to(boolean));
  return over.terms == 0 ? ones_like(least) : least;  // the least of no bytes is 255
}

Tensor logsumexp(const Tensor& x, const Axes& axes, ReduceOptions options) {
  const Over over("logsumexp", x, axes, options.keepdim);
  const Tensor real = as_floating(over.op, x);
  const Tensor peak = over.keeping()(Reducer::max, real.detach());
  const Tensor shift = where(isinf(peak), 0, peak);
  const Tensor total = over(Reducer::sum, exp(real - shift));
  return log(blocked_at_zero(total)) + reshape(shift, total.shape());
}

Tensor vector_norm(const Tensor& x, double ord, const Axes& axes, ReduceOptions options) {
  const Over over("vector_norm", x, axes, options.keepdim);
  const Tensor real = as_floating(over.op, x);
  if (std::isnan(ord)) fail(over.op, "ord is NaN");
  if (ord == 2) return euclidean_norm(over, real);
  if (ord == 1) return over(Reducer::sum, abs(real));
  if (ord == 0) return over(Reducer::sum, where(isnan(real), 1, abs(sign(real))));
  if (std::isinf(ord)) return over.extreme(ord > 0 ? Reducer::max : Reducer::min, abs(real));
  return power_norm(over, real, ord);
}

Tensor var(const Tensor& x, const Axes& axes, SpreadOptions options) {
  const Over over("var", x, axes, options.keepdim);
  return over(Reducer::sum, square(deviations(over, as_floating(over.op, x))),
              1 / degrees_of_freedom(over, options));
}

Tensor stddev(const Tensor& x, const Axes& axes, SpreadOptions options) {
  const Over over("stddev", x, axes, options.keepdim);
  return euclidean_norm(over, deviations(over, as_floating(over.op, x))) /
         std::sqrt(degrees_of_freedom(over, options));
}

Tensor argmax(const Tensor& x, std::optional<int> axis, ReduceOptions options) {
  return position_of("argmax", Reducer::max, x, axis, options.keepdim);
}

Tensor argmin(const Tensor& x, std::optional<int> axis, ReduceOptions options) {
  return position_of("argmin", Reducer::min, x, axis, options.keepdim);
}

ValuesAndIndices max(const Tensor& x, int axis, ReduceOptions options) {
  return picked("max", Reducer::max, x, axis, options.keepdim);
}

ValuesAndIndices min(const Tensor& x, int axis, ReduceOptions options) {
  return picked("min", Reducer::min, x, axis, options.keepdim);
}

Tensor cumsum(const Tensor& x, int axis) {
  layout_of("cumsum", x);
  return along_axis("cumsum", Prim::cumsum, {}, summable(x), axis);
}

Tensor softmax(const Tensor& x, int axis) {
  return along_axis("softmax", Prim::softmax, SoftmaxAttrs{false, false}, as_floating("softmax", x),
                    axis);
}

Tensor log_softmax(const Tensor& x, int axis) {
  return along_axis("log_softmax", Prim::softmax, SoftmaxAttrs{true, false},
                    as_floating("log_softmax", x), axis);
}

}  // namespace reel
