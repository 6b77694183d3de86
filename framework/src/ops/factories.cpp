#include <reel/internal/checks.h>
#include <reel/ops.h>

#include <cmath>

#include "core/array.h"

namespace reel {
namespace detail {
namespace {

Tensor count_up(const char* op, int64_t count, Device device) {
  count_of(op, {count});
  return apply(Prim::iota, IotaAttrs{{{count}, i64, device}});
}

}  // namespace

Tensor from_host(const void* elements, size_t count, DType dtype, const Shape& shape) {
  Tensor result = allocate("tensor", resolve_shape("tensor", {count}, shape), dtype, cpu.index);
  if (count > 0) std::memcpy(layout_of(result).data, elements, count * size_of(dtype));
  return result;
}

Tensor sequence(Scalar start, Scalar stop, Scalar step, MaybeDType dtype, Device device) {
  const bool whole = start.dtype != f64 && stop.dtype != f64 && step.dtype != f64;
  const double steps = std::ceil((stop.as<double>() - start.as<double>()) / step.as<double>());
  if (!(std::abs(steps) < 0x1p56)) {
    fail("arange", "cannot count from ", start, " to ", stop, " in steps of ", step);
  }
  if (!whole) {
    const Tensor counts =
        count_up("arange", std::max<int64_t>(static_cast<int64_t>(steps), 0), device);
    return (counts.to(f64) * step.as<double>() + start.as<double>()).to(dtype.value_or(f32));
  }
  // In unsigned arithmetic, where no distance overflows.
  const bool rises = step.integer > 0;
  const auto high = (rises ? stop : start).as<uint64_t>(),
             low = (rises ? start : stop).as<uint64_t>();
  const uint64_t stride = rises ? step.as<uint64_t>() : -step.as<uint64_t>();
  const bool none = rises ? stop.integer <= start.integer : stop.integer >= start.integer;
  Tensor values =
      count_up("arange", none ? 0 : static_cast<int64_t>((high - low - 1) / stride + 1), device);
  if (step.integer != 1) values *= step.integer;
  if (start.integer != 0) values += start.integer;
  return values.to(dtype.value_or(i64));
}

}  // namespace detail

using namespace detail;

Tensor zeros(const Shape& shape, DType dtype, Device device) {
  return filled("zeros", shape, 0, dtype, device);
}
Tensor ones(const Shape& shape, DType dtype, Device device) {
  return filled("ones", shape, 1, dtype, device);
}
Tensor zeros_like(const Tensor& like) { return full_like(like, 0); }
Tensor ones_like(const Tensor& like) { return full_like(like, 1); }

Tensor linspace(double start, double stop, int64_t steps, DType dtype, Device device) {
  const Tensor i = count_up("linspace", steps, device).to(f64);
  const double step = steps > 1 ? (stop - start) / static_cast<double>(steps - 1) : 0;
  // Each half counts from its own end, so that both ends are exact.
  return where(2 * i < steps, start + i * step, stop - (steps - 1 - i) * step).to(dtype);
}

Tensor eye(int64_t n, DType dtype, Device device) {
  return diag(filled("eye", {n}, 1, dtype, device));
}

}  // namespace reel
