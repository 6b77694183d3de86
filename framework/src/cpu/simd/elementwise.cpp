// The loops of the elementwise primitives and of conversions.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/elementwise.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <utility>

#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reel::detail::host::HWY_NAMESPACE {
namespace {

/// The primitives that call libm for each element, whatever the instruction set.
constexpr bool is_scalar_only(Prim prim) {
  constexpr Prim list[] = {Prim::tan,          Prim::asin,     Prim::acos,  Prim::atan,
                           Prim::sinh,         Prim::cosh,     Prim::atan2, Prim::pow,
                           Prim::floor_divide, Prim::remainder};
  return std::ranges::find(list, prim) != std::end(list);
}

template <Prim P, class T>
void packed_loop(void* result, const void* const* in, unsigned repeated, int64_t n) {
  using V = Pack<T>;
  T* out = static_cast<T*>(result);
  const T* a = static_cast<const T*>(in[0]);
  const T* b = static_cast<const T*>(in[about(P).arity - 1]);
  const auto at = [](V x, [[maybe_unused]] V y) HWY_ATTR {
    if constexpr (about(P).arity == 1) {
      return Function<P>::of(x);
    } else {
      return Function<P>::of(x, y);
    }
  };
  // A repeated input is a pack that is read again and again, so one loop serves every case.
  T a_copies[V::lanes], b_copies[V::lanes];
  int64_t a_step = V::lanes, b_step = V::lanes;
  if (repeated & 1) {
    V(*a).store(a_copies);
    a = a_copies;
    a_step = 0;
  }
  if (repeated & 2) {
    V(*b).store(b_copies);
    b = b_copies;
    b_step = 0;
  }
  for (; n >= V::lanes; n -= V::lanes, out += V::lanes, a += a_step, b += b_step) {
    at(V::load(a), V::load(b)).store(out);
  }
  // Spare lanes hold 1, which is in every function's fast range.
  if (n > 0) at(V::load(a, n).first(n, V(1)), V::load(b, n).first(n, V(1))).store(out, n);
}

/// One input of a plain loop, in blocks.
template <class T>
class Blocks {
 public:
  static constexpr int64_t size = 128;

  HWY_INLINE Blocks(const void* first, bool repeated, int64_t n)
      : first_(static_cast<const T*>(first)), repeated_(repeated) {
    for (int64_t i = 0; repeated && i < std::min(n, size); ++i) copies_[i] = *first_;
  }
  [[nodiscard]] HWY_INLINE const T* at(int64_t i) const { return repeated_ ? copies_ : first_ + i; }

 private:
  const T* first_;
  bool repeated_;
  T copies_[size];
};

/// Left to the compiler's vectorizer: integers, and results of another type than the inputs.
template <Prim P, class T>
void plain_loop(void* result, const void* const* in, unsigned repeated, int64_t n) {
  constexpr int arity = about(P).arity;
  const Blocks<FirstOf<P, T>> first(in[0], repeated & 1, n);
  const Blocks<T> second(in[arity > 1 ? 1 : 0], arity > 1 && (repeated & 2), n);
  const Blocks<T> third(in[arity - 1], arity > 2 && (repeated & 4), n);
  for (int64_t start = 0; start < n; start += Blocks<T>::size) {
    auto* out = static_cast<ResultOf<P, T>*>(result) + start;
    const auto* a = first.at(start);
    [[maybe_unused]] const T *b = second.at(start), *c = third.at(start);
    const int64_t count = std::min(n - start, Blocks<T>::size);
#pragma GCC ivdep  // `out` may be an input, but only element for element
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (arity == 1) out[i] = Function<P>::of(a[i]);
      if constexpr (arity == 2) out[i] = Function<P>::of(a[i], b[i]);
      if constexpr (arity == 3) out[i] = Function<P>::of(a[i], b[i], c[i]);
    }
  }
}

template <Prim P, class T>
constexpr Loop loop_for() {
  constexpr bool keeps_type =
      about(P).signature == Signature::any || about(P).signature == Signature::real;
  if constexpr (!takes_type<P, T>) {
    return nullptr;
  } else if constexpr (std::is_floating_point_v<T> && keeps_type && !is_scalar_only(P) &&
                       HWY_TARGET != HWY_SCALAR) {
    return packed_loop<P, T>;
  } else {
    return plain_loop<P, T>;
  }
}

template <class From, class To>
void convert_loop(void* result, const void* const* in, unsigned repeated, int64_t n) {
  auto* HWY_RESTRICT out = static_cast<To*>(result);
  const auto* from = static_cast<const From*>(in[0]);
  if (repeated) {
    const To value = convert<To>(*from);
    for (int64_t i = 0; i < n; ++i) out[i] = value;
  } else {
    for (int64_t i = 0; i < n; ++i) out[i] = convert<To>(from[i]);
  }
}

template <class From>
void add_conversions(Loop (&loops)[dtype_count]) {
  const Loop list[] = {convert_loop<From, bool>,    convert_loop<From, uint8_t>,
                       convert_loop<From, int32_t>, convert_loop<From, int64_t>,
                       convert_loop<From, float>,   convert_loop<From, double>};
  std::ranges::copy(list, loops);
}

template <Prim P>
void add_primitive(SimdTable& table) {
  const Loop list[] = {loop_for<P, uint8_t>(), loop_for<P, uint8_t>(), loop_for<P, int32_t>(),
                       loop_for<P, int64_t>(), loop_for<P, float>(),   loop_for<P, double>()};
  std::ranges::copy(list, table.elementwise[static_cast<size_t>(P)]);
}

}  // namespace

void add_elementwise(SimdTable& table) {
#define REEL_ADD(name, ...) add_primitive<Prim::name>(table);
  REEL_ELEMENTWISE_PRIMITIVES(REEL_ADD)
#undef REEL_ADD
  add_conversions<uint8_t>(table.convert[0]);
  add_conversions<uint8_t>(table.convert[1]);
  add_conversions<int32_t>(table.convert[2]);
  add_conversions<int64_t>(table.convert[3]);
  add_conversions<float>(table.convert[4]);
  add_conversions<double>(table.convert[5]);
}

}  // namespace reel::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
