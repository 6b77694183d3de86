#include <reel/internal/building_blocks.h>
#include <reel/internal/checks.h>
#include <reel/internal/observer.h>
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

  void require_terms(const Tensor& x) const {
    if (terms == 0) fail(op, "has no result over an empty axis, got shape ", x.shape());
  }

  [[nodiscard]] Tensor extreme(Reducer reducer, const Tensor& x) const {
    require_terms(x);
    return (*this)(reducer, x);
  }
};

Tensor summable(const Tensor& x) { return is_floating(x.dtype()) ? x : x.to(i64); }

/// x, except that no gradient passes where it is 0: for a function that is steep there.
Tensor blocked_at_zero(const Tensor& x) { return x.requires_grad() ? where(x == 0, 0, x) : x; }

/// f32 would round large integers before their differences are taken, so they compute in f64.
Tensor as_precise(const char* op, const Tensor& x) {
  return layout_of(op, x).dtype == i32 || x.dtype() == i64 ? x.to(f64) : as_floating(op, x);
}

/// A result from `as_precise(x)`, in the dtype that x calls for.
Tensor as_result_for(const Tensor& x, const Tensor& result) {
  return result.to(promoted(x.dtype(), f32));
}

/// `result`, but for the gradient where `peak` is +inf: the infinite terms alone get that.
Tensor led_by_infinity(const Tensor& peak, const Tensor& result) {
  if (!result.requires_grad()) return result;
  const Tensor leader = reshape(peak, result.shape());
  return where(leader == HUGE_VAL, leader, result);
}

Tensor power_norm(const Over& over, const Tensor& x, double ord) {
  const Tensor sizes = blocked_at_zero(abs(x));
  const Tensor peak = over.keeping()(ord > 0 ? Reducer::max : Reducer::min, sizes);
  const Tensor scale = where(isfinite(peak) & (peak > 0), peak.detach(), 1);
  const Tensor total = over(Reducer::sum, pow(sizes / scale, ord));
  const Tensor norm = pow(blocked_at_zero(total), 1 / ord) * reshape(scale, total.shape());
  return led_by_infinity(peak, norm);
}

/// A view of the first element along each of the axes.
Tensor first_along(const Tensor& x, uint32_t axes) {
  ViewAttrs first = whole_view(x.shape());
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (axes >> axis & 1) first.to.set(axis, 1);
  }
  return apply(Prim::view, first, x.detach());
}

/// x as floats that have the same spread.
Tensor as_spread(const Over& over, const Tensor& x) {
  if (x.dtype() != i64 || x.empty()) return as_precise(over.op, x);
  // Beyond 2^53, f64 rounds too. Integer differences are exact unless they wrap around.
  const Tensor first = first_along(x, over.axes), rounded = x.to(f64) - first.to(f64);
  return where(abs(rounded) < 0x1p62, (x - first).to(f64), rounded);
}

Tensor softmax_along(const char* op, const Tensor& x, int axis, bool log) {
  return as_result_for(
      x, along_axis(op, Prim::softmax, SoftmaxAttrs{log, false}, as_precise(op, x), axis));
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
  over.require_terms(x);
  const SortAttrs attrs{.descending = reducer == Reducer::max, .nan_leads = true, .count = 1};
  Tensor first = along_axis(op, Prim::argsort, attrs, x, along);
  first = contiguous(over.keepdim ? first : squeeze(first, along));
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

// Counting from the first element also makes the deviations of a constant exactly 0.
Centred centred(const Tensor& x, uint32_t axes) {
  if (x.empty()) return {x, reduce(x, Reducer::sum, axes, true, NAN)};
  const Tensor first = first_along(x, axes);
  Tensor shifted = x - first;
  const double share = static_cast<double>(first.numel()) / static_cast<double>(x.numel());
  const Tensor offset = reduce(shifted, Reducer::sum, axes, true, share);
  return {std::move(shifted) - offset, first + offset};
}

Tensor euclidean_norm(const Tensor& x, uint32_t axes, bool keepdim, double scale) {
  if (x.dtype() == f32) return reduce(x, Reducer::norm, axes, keepdim, scale);  // squared in f64
  // A factor that is a power of 2 is exact, and is needed only near the ends of the range.
  const Tensor rough = reduce(x.detach(), Reducer::norm, axes, true);
  const Tensor factor = where(rough > 0x1p480, scalar(0x1p-600),
                              where(rough < 0x1p-480, scalar(0x1p600), scalar(1.0)));
  const Tensor norm = reduce(x * factor, Reducer::norm, axes, keepdim, scale);
  return norm / reshape(factor, norm.shape());
}

Tensor inverse_hypotenuse(const Tensor& x, double eps) {
  const Tensor unit = maximum(x.detach(), std::sqrt(std::abs(eps)));
  return rsqrt(square(x / unit) + eps / unit / unit) / unit;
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
  // f32 counts exactly up to there, in half the memory and with vectors.
  if (x.dtype() == boolean && over.terms > 4096 && over.terms <= 1 << 24 && !is_exporting())
    return over(Reducer::sum, x.to(f32)).to(i64);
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
  const Tensor peak = over.keeping()(Reducer::max, real);
  const Tensor shift = where(isinf(peak), 0, peak.detach());
  const Tensor total = over(Reducer::sum, exp(real - shift));
  return led_by_infinity(peak, log(blocked_at_zero(total)) + reshape(shift, total.shape()));
}

Tensor vector_norm(const Tensor& x, double ord, const Axes& axes, ReduceOptions options) {
  const Over over("vector_norm", x, axes, options.keepdim);
  const Tensor real = as_floating(over.op, x);
  if (std::isnan(ord)) fail(over.op, "ord is NaN");
  if (ord == 2) return euclidean_norm(real, over.axes, over.keepdim);
  if (ord == 1) return over(Reducer::sum, abs(real));
  if (ord == 0) return over(Reducer::sum, where(isnan(real), 1, abs(sign(real))));
  if (std::isinf(ord)) return over.extreme(ord > 0 ? Reducer::max : Reducer::min, abs(real));
  return power_norm(over, real, ord);
}

Tensor var(const Tensor& x, const Axes& axes, SpreadOptions options) {
  const Over over("var", x, axes, options.keepdim);
  const Tensor deviations = centred(as_spread(over, x), over.axes).deviations;
  const double scale = 1 / degrees_of_freedom(over, options);
  // One square may overflow where their mean does not. f32 has f64 for that. f64 divides by a
  // power of 2 first, which is exact.
  if (x.dtype() != f64) return over(Reducer::sum, square(deviations.to(f64)), scale).to(f32);
  const double unit = std::exp2(std::ceil(std::log2(static_cast<double>(over.terms + 1)) / 2));
  Tensor y = over(Reducer::sum, square(deviations * (1 / unit)), scale * unit * unit);
  if (is_exporting()) {
    note_composite(Composite::variance, {x},
                   {1.0 * over.axes, over.keepdim ? 1.0 : 0, options.correction}, {y});
  }
  return y;
}

Tensor stddev(const Tensor& x, const Axes& axes, SpreadOptions options) {
  const Over over("stddev", x, axes, options.keepdim);
  // Halves, since the difference of two finite numbers may overflow.
  const Tensor halves = centred(as_spread(over, x) * 0.5, over.axes).deviations;
  const double scale = 4 / degrees_of_freedom(over, options);
  return as_result_for(x, euclidean_norm(halves, over.axes, over.keepdim, scale));
}

Tensor argmax(const Tensor& x, std::optional<Axis> axis, ReduceOptions options) {
  return position_of("argmax", Reducer::max, x, axis, options.keepdim);
}

Tensor argmin(const Tensor& x, std::optional<Axis> axis, ReduceOptions options) {
  return position_of("argmin", Reducer::min, x, axis, options.keepdim);
}

ValuesAndIndices max(const Tensor& x, Axis axis, ReduceOptions options) {
  return picked("max", Reducer::max, x, axis, options.keepdim);
}

ValuesAndIndices min(const Tensor& x, Axis axis, ReduceOptions options) {
  return picked("min", Reducer::min, x, axis, options.keepdim);
}

Tensor cumsum(const Tensor& x, Axis axis) {
  require_defined("cumsum", x);
  return along_axis("cumsum", Prim::cumsum, {}, summable(x), axis);
}

Tensor cumprod(const Tensor& x, Axis axis) {
  axis = wrap_axis_or_scalar("cumprod", axis, layout_of("cumprod", x).rank);
  Tensor y = summable(x);
  if (x.numel() <= 1) return y;
  if (!x.device().is_gpu()) return along_axis("cumprod", Prim::recurrence, {}, y, axis);
  // Each round doubles the number of factors: Hillis and Steele, "Data parallel algorithms" (1986).
  for (int64_t n = x.size(axis), reach = 1; reach < n; reach *= 2)
    y = cat({narrow(y, axis, 0, reach),
             narrow(y, axis, reach, n - reach) * narrow(y, axis, 0, n - reach)},
            axis);
  return y;
}

Tensor softmax(const Tensor& x, Axis axis) { return softmax_along("softmax", x, axis, false); }

Tensor log_softmax(const Tensor& x, Axis axis) {
  return softmax_along("log_softmax", x, axis, true);
}

}  // namespace reel
