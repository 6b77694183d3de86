// A pack that computes nothing, and writes down what is done with it. With it, the one definition
// of each function gives machine code.
#pragma once

#include <bit>
#include <numbers>

#include "codegen/machine/listing.h"
#include "kernels/scalar_functions.h"

namespace reel::detail::compiler::machine {

/// Where this thread's packs write, and how many of their lanes count. It is no member of theirs,
/// since the functions make packs of bare numbers.
struct Writing {
  Section* section;
  uint8_t lanes;
};
inline constinit thread_local Writing writing = {};

inline int write(Code code, size_t size, std::initializer_list<int> inputs, int64_t number = 0) {
  Operation operation{.code = code, .size = static_cast<uint8_t>(size), .number = number};
  if (code == Code::call || code == Code::mend) operation.lanes = writing.lanes;
  std::ranges::copy(inputs, operation.inputs.begin());
  return writing.section->add(operation);
}

template <class T>
struct Pack {
  Pack() = default;
  explicit Pack(double number)
      : value(write(Code::constant, sizeof(T), {}, bits_of(static_cast<T>(number)))) {}

  static Pack of(int value) {
    Pack pack;
    pack.value = value;
    return pack;
  }
  static Pack of(Code code, std::initializer_list<int> inputs, int64_t number = 0) {
    return of(write(code, sizeof(T), inputs, number));
  }
  static int64_t bits_of(T number) {
    return std::bit_cast<std::conditional_t<sizeof(T) == 4, uint32_t, int64_t>>(number);
  }

  [[nodiscard]] bool is_zero() const {
    const Operation& operation = writing.section->operations[value];
    return operation.code == Code::constant && operation.number == 0;
  }

  int value;
  bool is_product = false;  // made within the function at hand, so that a sum may take it in
};

template <class T>
struct Choice {
  int mask;
};

template <class T>
Choice<T> compared(Pack<T> a, Pack<T> b, Predicate predicate) {
  return {write(Code::compare, sizeof(T), {a.value, b.value}, predicate)};
}

template <class T>
Pack<T> pick(Choice<T> c, Pack<T> a, Pack<T> b) {
  if (a.is_zero()) return Pack<T>::of(Code::bit_and_not, {c.mask, b.value});
  if (b.is_zero()) return Pack<T>::of(Code::bit_and, {c.mask, a.value});
  return Pack<T>::of(Code::select, {c.mask, a.value, b.value});
}

/// addend + product, or addend - product, rounded once as a compiler does in the SIMD loops.
template <class T>
Pack<T> contracted(Pack<T> addend, Pack<T> product, bool subtracts) {
  const auto inputs = writing.section->operations[product.value].inputs;
  const int first = subtracts ? (-Pack<T>::of(inputs[0])).value : inputs[0];
  return Pack<T>::of(Code::fma, {first, inputs[1], addend.value});
}

template <class T>
Pack<T> operator*(Pack<T> a, Pack<T> b) {
  Pack<T> product = a.of(Code::mul, {a.value, b.value});
  product.is_product = true;
  return product;
}

// clang-format off
template <class T> Pack<T> operator-(Pack<T> a) { return a.of(Code::bit_xor, {a.value, Pack<T>(-0.0).value}); }
template <class T> Pack<T> operator+(Pack<T> a, Pack<T> b) { return b.is_product ? contracted(a, b, false) : a.of(Code::add, {a.value, b.value}); }
template <class T> Pack<T> operator-(Pack<T> a, Pack<T> b) { return b.is_product ? contracted(a, b, true) : a.of(Code::sub, {a.value, b.value}); }
template <class T> Pack<T> operator/(Pack<T> a, Pack<T> b) { return a.of(Code::div, {a.value, b.value}); }
template <class T> Choice<T> operator<(Pack<T> a, Pack<T> b) { return compared(a, b, less); }
template <class T> Choice<T> operator<=(Pack<T> a, Pack<T> b) { return compared(a, b, less_or_equal); }
template <class T> Choice<T> operator==(Pack<T> a, Pack<T> b) { return compared(a, b, equal); }
template <class T> Choice<T> operator!=(Pack<T> a, Pack<T> b) { return compared(a, b, unequal); }
template <class T> Choice<T> operator||(Choice<T> a, Choice<T> b) { return {write(Code::bit_or, sizeof(T), {a.mask, b.mask})}; }
template <class T> Choice<T> operator&&(Choice<T> a, Choice<T> b) { return {write(Code::bit_and, sizeof(T), {a.mask, b.mask})}; }
template <class T> Pack<T> fma(Pack<T> a, Pack<T> b, Pack<T> c) { return a.of(Code::fma, {a.value, b.value, c.value}); }
template <class T> Pack<T> lesser(Pack<T> a, Pack<T> b) { return a.of(Code::min, {a.value, b.value}); }
template <class T> Pack<T> sqrt(Pack<T> x) { return x.of(Code::sqrt, {x.value}); }
template <class T> Pack<T> floor(Pack<T> x) { return x.of(Code::round, {x.value}, downwards); }
template <class T> Pack<T> ceil(Pack<T> x) { return x.of(Code::round, {x.value}, upwards); }
template <class T> Pack<T> rint(Pack<T> x) { return x.of(Code::round, {x.value}, to_nearest); }
template <class T> Pack<T> bit_or(Pack<T> a, Pack<T> b) { return a.of(Code::bit_or, {a.value, b.value}); }
template <int N, class T> Pack<T> shifted_left(Pack<T> x) { return x.of(Code::shift_left, {x.value}, N); }
template <int N, class T> Pack<T> shifted_right(Pack<T> x) { return x.of(Code::shift_right, {x.value}, N); }
// clang-format on

template <class T>
Pack<T> fabs(Pack<T> x) {
  const int64_t all_but_sign = sizeof(T) == 4 ? INT32_MAX : INT64_MAX;
  const Operation& operation = writing.section->operations[x.value];
  if (operation.code == Code::constant)
    return x.of(Code::constant, {}, operation.number & all_but_sign);
  return x.of(Code::bit_and, {x.value, write(Code::constant, sizeof(T), {}, all_but_sign)});
}

template <class T>
Pack<T> copysign(Pack<T> x, Pack<T> sign) {
  return bit_or(x.of(Code::bit_and, {sign.value, Pack<T>(-0.0).value}), fabs(x));
}

inline int64_t address_of(host::Loop loop) { return reinterpret_cast<intptr_t>(loop); }

/// The SIMD loop takes over, which mends its own lanes.
template <Prim P, class T, std::same_as<Pack<T>>... X>
Pack<T> mended(Pack<T> y, Pack<T> size, Pack<T> limit, X... x) {
  const host::Loop loop =
      host::simd().elementwise[index_of(P)][static_cast<size_t>(sizeof(T) == 4 ? f32 : f64)];
  return y.of(Code::mend, {y.value, size.value, limit.value, x.value...}, address_of(loop));
}

// A strong product is the plain one unless that is NaN, but for the sign of a zero.
// clang-format off
template <class T> Pack<T> strong_mul(Pack<T> g, Pack<T> d) { return mended<Prim::strong_mul>(g * d, g * d, g * d, g, d); }
template <class T> Pack<T> strong_div(Pack<T> g, Pack<T> d) { return mended<Prim::strong_div>(g / d, g / d, g / d, g, d); }
template <class T> Pack<T> zero_wins(Pack<T> a, Pack<T> b) { return mended<Prim::zero_wins>(a * b, a * b, a * b, a, b); }
// clang-format on

inline constexpr bool has_fma = true;

#define REEL_FN inline
#include "kernels/series.inc"
// Apart, since the functions of this file build on the series.
#include "kernels/functions.inc"
#undef REEL_FN

}  // namespace reel::detail::compiler::machine
