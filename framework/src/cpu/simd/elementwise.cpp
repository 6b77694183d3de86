// The loops of the elementwise primitives and of conversions.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/elementwise.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reel::detail::host::HWY_NAMESPACE {
namespace {

/// `F::of` on packs. A repeated input is a pack that is read again and again, so that one loop
/// serves every case.
template <class F, class T, int Arity, Cost Effort = Cost::simple>
void packed_loop(void* result, const void* const* in, unsigned repeated, int64_t n) {
  using V = Pack<T>;
  T* out = static_cast<T*>(result);
  const T* from[Arity];
  int64_t steps[Arity];
  T copies[Arity][V::lanes];
#pragma GCC unroll 3
  for (int k = 0; k < Arity; ++k) {
    from[k] = static_cast<const T*>(in[k]);
    steps[k] = V::lanes;
    if (!(repeated >> k & 1)) continue;
    V(*from[k]).store(copies[k]);
    from[k] = copies[k];
    steps[k] = 0;
  }
  const auto of = [](const auto& load) HWY_ATTR {
    if constexpr (Arity == 1) return F::of(load(0));
    if constexpr (Arity == 2) return F::of(load(0), load(1));
    if constexpr (Arity == 3) return F::of(load(0), load(1), load(2));
  };
  const auto whole = [&](int k)
                         HWY_ATTR { return V::load(std::exchange(from[k], from[k] + steps[k])); };
  // Spare lanes repeat the first, so that they leave a function's fast range only if that does.
  const auto last = [&](int k) HWY_ATTR { return V::load(from[k], n).first(n, V(*from[k])); };
  if constexpr (Effort == Cost::simple) {
    for (; n >= V::lanes; n -= V::lanes, out += V::lanes) of(whole).store(out);
    if (n == 0) return;
    const V y = of(last);
    (repeated & has_room) ? y.store(out) : y.store(out, n);
  } else {  // one copy of a long series is enough
    for (; n > 0; n -= V::lanes, out += V::lanes) {
      const V y =
          of([&](int k) HWY_ATTR { return HWY_LIKELY(n >= V::lanes) ? whole(k) : last(k); });
      HWY_LIKELY(n >= V::lanes) || (repeated & has_room) ? y.store(out) : y.store(out, n);
    }
  }
}

template <MultiplyAnd Way>
struct ProductAnd {
  template <class V>
  static HWY_INLINE V of(V a, V b, V c) {
    const V product = rounded(a * b);
    return Way == MultiplyAnd::add        ? product + c
           : Way == MultiplyAnd::subtract ? product - c
                                          : c - product;
  }
};

template <class T>
void every_second(void* result, const void* const* in, unsigned /*repeated*/, int64_t n) {
  T* out = static_cast<T*>(result);
  const T* x = static_cast<const T*>(in[0]);
#if HWY_TARGET != HWY_SCALAR
  using V = Pack<T>;
  for (; n > V::lanes; n -= V::lanes, out += V::lanes, x += 2 * V::lanes) {
    V(hn::ConcatEven(typename V::Tag(), V::load(x + V::lanes).raw, V::load(x).raw)).store(out);
  }
  const int64_t left = 2 * n - 1;
  const V high = left > V::lanes ? V::load(x + V::lanes, left - V::lanes) : V(0);
  V(hn::ConcatEven(typename V::Tag(), high.raw, V::load(x, std::min(left, V::lanes)).raw))
      .store(out);
#else
  for (int64_t i = 0; i < n; ++i) out[i] = x[2 * i];
#endif
}

template <class T>
void add_chain_loops(RealLoops<T>& loops) {
  using enum MultiplyAnd;
  const Loop list[] = {packed_loop<ProductAnd<add>, T, 3>, packed_loop<ProductAnd<subtract>, T, 3>,
                       packed_loop<ProductAnd<subtract_from>, T, 3>};
  std::ranges::copy(list, loops.multiply_and);
  loops.every_second = every_second<T>;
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
  using F =
      std::conditional_t<about(P).cost == Cost::simple, Function<P>, scalar_math::Function<P>>;
  const Blocks<FirstOf<P, T>> first(in[0], repeated & 1, n);
  const Blocks<T> second(in[arity > 1 ? 1 : 0], arity > 1 && (repeated & 2), n);
  const Blocks<T> third(in[arity - 1], arity > 2 && (repeated & 4), n);
  for (int64_t start = 0; start < n; start += Blocks<T>::size) {
    auto* out = static_cast<ResultOf<P, T>*>(result) + start;
    const auto* a = first.at(start);
    [[maybe_unused]] const T *b = second.at(start), *c = third.at(start);
    const int64_t count = std::min(n - start, Blocks<T>::size);
#ifndef __clang__
#pragma GCC ivdep  // `out` may be an input, but only element for element
#endif
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (arity == 1) out[i] = F::of(a[i]);
      if constexpr (arity == 2) out[i] = F::of(a[i], b[i]);
      if constexpr (arity == 3) out[i] = F::of(a[i], b[i], c[i]);
    }
  }
}

/// A table starts as a copy of the baseline's, and keeps the loops that would gain little.
constexpr bool is_baseline = HWY_TARGET == HWY_STATIC_TARGET;
constexpr bool has_own_plain_loops = is_baseline || HWY_TARGET != HWY_SSE4;

template <Prim P, class T>
constexpr Loop loop_for() {
  constexpr bool keeps_type =
      about(P).signature == Signature::any || about(P).signature == Signature::real;
  if constexpr (!takes_type<P, T>) {  // NOLINT(bugprone-branch-clone)
    return nullptr;
  } else if constexpr (std::is_floating_point_v<T> && keeps_type && about(P).cost != Cost::libm &&
                       HWY_TARGET != HWY_SCALAR) {
    return packed_loop<Function<P>, T, about(P).arity, about(P).cost>;
  } else if constexpr (is_baseline || (has_own_plain_loops && about(P).cost == Cost::simple)) {
    return plain_loop<P, T>;
  } else {
    return nullptr;
  }
}

template <class From, class To>
void convert_loop(void* result, const void* const* in, unsigned repeated, int64_t n) {
  auto* HWY_RESTRICT out = static_cast<To*>(result);
  const auto* from = static_cast<const From*>(in[0]);
  if (repeated & 1) {
    const To value = convert<To>(*from);
    for (int64_t i = 0; i < n; ++i) out[i] = value;
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                       !std::is_same_v<To, bool>) {
    // Vectors convert to i32 alone, so a stretch with a large value is converted again. `out` may
    // be the input, and then the stretch is copied first.
    constexpr int64_t stretch = 256;
    From copy[stretch];
    for (int64_t start = 0; start < n; start += stretch) {
      const int64_t count = std::min(stretch, n - start);
      const From* x = from + start;
      if (result == in[0]) x = static_cast<From*>(std::memcpy(copy, x, count * sizeof(From)));
      int is_large = 0;
      for (int64_t i = 0; i < count; ++i) {
        const bool fits = std::fabs(x[i]) < From(0x1p31);
        is_large |= fits ? 0 : 1;
        out[start + i] = static_cast<To>(static_cast<int32_t>(fits ? x[i] : 0));
      }
      for (int64_t i = 0; is_large && i < count; ++i) out[start + i] = convert<To>(x[i]);
    }
  } else {
    for (int64_t i = 0; i < n; ++i) out[i] = convert<To>(from[i]);
  }
}

template <class From>
void add_conversions([[maybe_unused]] Loop (&loops)[dtype_count]) {
  if constexpr (has_own_plain_loops) {
    const Loop list[] = {convert_loop<From, bool>,    convert_loop<From, uint8_t>,
                         convert_loop<From, int32_t>, convert_loop<From, int64_t>,
                         convert_loop<From, float>,   convert_loop<From, double>};
    std::ranges::copy(list, loops);
  }
}

template <Prim P>
void add_primitive(SimdTable& table) {
  const Loop list[] = {loop_for<P, uint8_t>(), loop_for<P, uint8_t>(), loop_for<P, int32_t>(),
                       loop_for<P, int64_t>(), loop_for<P, float>(),   loop_for<P, double>()};
  for (size_t k = 0; k < dtype_count; ++k) {
    if (list[k]) table.elementwise[index_of(P)][k] = list[k];
  }
}

}  // namespace

void add_elementwise(SimdTable& table) {
#define REEL_ADD(name, ...) add_primitive<Prim::name>(table);
  REEL_ELEMENTWISE_PRIMITIVES(REEL_ADD)
#undef REEL_ADD
  add_chain_loops(table.floats);
  add_chain_loops(table.doubles);
  add_conversions<uint8_t>(table.convert[0]);
  add_conversions<uint8_t>(table.convert[1]);
  add_conversions<int32_t>(table.convert[2]);
  add_conversions<int64_t>(table.convert[3]);
  add_conversions<float>(table.convert[4]);
  add_conversions<double>(table.convert[5]);
}

}  // namespace reel::detail::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
