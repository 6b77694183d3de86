// What a device's kernel is given. Plain data, since it crosses into the CUDA module.
#pragma once

#include <reel/detail/layout.h>
#include <reel/internal/attributes.h>
#include <reel/internal/primitives.h>

#include <cstdint>

#ifdef __CUDACC__
#define REEL_HD __host__ __device__
#else
#define REEL_HD
#endif

namespace reel::detail {

/// A call with its outputs allocated. At least one output has elements. An output may be the very
/// memory of an input, with the same layout.
struct Launch {
  Prim prim;
  int input_count;
  const void* attributes;
  const Layout* inputs[7];
  const Layout* outputs[max_outputs];
  bool rounds_to_bf16 = false;  // the operands of its products
  /// If there is one, a CPU's kernel that refuses its values sets this, and does not throw.
  bool* has_failed = nullptr;

  template <class A>
  [[nodiscard]] const A& attrs() const {
    return *static_cast<const A*>(attributes);
  }
  [[nodiscard]] const Layout& in(int i) const { return *inputs[i]; }
  [[nodiscard]] const Layout& out(int i = 0) const { return *outputs[i]; }
};

/// Calls `f` with a value of the C++ type that stores `dtype`. Bools are bytes that hold 0 or 1.
template <class F>
decltype(auto) with_type(DType dtype, F&& f) {
  switch (dtype) {
    case i32:
      return f(int32_t{});
    case i64:
      return f(int64_t{});
    case f32:
      return f(float{});
    case f64:
      return f(double{});
    default:
      return f(uint8_t{});
  }
}

/// The same for a dtype that is known to be f32 or f64.
template <class F>
decltype(auto) with_real(DType dtype, F&& f) {
  return dtype == f32 ? f(float{}) : f(double{});
}

/// The same with an integer of the dtype's size, for kernels that only move elements.
template <class F>
decltype(auto) with_bits(DType dtype, F&& f) {
  return size_of(dtype) == 1 ? f(uint8_t{}) : size_of(dtype) == 4 ? f(int32_t{}) : f(int64_t{});
}

REEL_HD constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// The length of the last axis.
inline int64_t row_length(const Layout& x) { return x.rank == 0 ? 1 : x.sizes[x.rank - 1]; }

}  // namespace reel::detail
