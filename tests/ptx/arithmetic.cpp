// The instructions that work on registers alone. An approximate one gives the exact result.
#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>

#include "code.h"

namespace ptx {
namespace {

using Text = std::string_view;
__extension__ using Wide = __int128;

template <class T>
using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

template <class T>
T decoded(uint64_t bits) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::bit_cast<T>(static_cast<Bits<T>>(bits));
  } else {
    return static_cast<T>(bits);
  }
}

template <class T>
uint64_t encoded(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::bit_cast<Bits<T>>(value);
  } else {
    return static_cast<uint64_t>(value);
  }
}

template <class F, class Result, class... Inputs, size_t... K>
void run_lanes(const Instruction& instruction, Registers registers, Mask lanes,
               std::index_sequence<K...> /*positions*/) {
  const uint64_t* in[] = {registers[instruction.in[K]].at...};
  uint64_t* out = registers.own[instruction.out[0]].at;
  const auto one = [&](int lane) {
    out[lane] = encoded(static_cast<Result>(F()(decoded<Inputs>(in[K][lane])...)));
  };
  if (lanes != ~Mask{0}) return for_each_lane(lanes, one);
  for (int lane = 0; lane < warp_size; ++lane) one(lane);
}

/// The function in each lane, from and to those types.
template <class Result, class... Inputs, class F>
Computation lanewise(F /*function*/) {
  return [](const Instruction& instruction, Registers registers, Mask lanes) {
    run_lanes<F, Result, Inputs...>(instruction, registers, lanes,
                                    std::index_sequence_for<Inputs...>());
  };
}

Computation with_type(Text type, const auto& choose) {
  if (type == "f32") return choose(float{});
  if (type == "f64") return choose(double{});
  if (type == "s16") return choose(int16_t{});
  if (type == "s32") return choose(int32_t{});
  if (type == "s64") return choose(int64_t{});
  if (type == "u16" || type == "b16") return choose(uint16_t{});
  if (type == "u32" || type == "b32") return choose(uint32_t{});
  if (type == "u64" || type == "b64") return choose(uint64_t{});
  return nullptr;
}

template <class T>
T flushed(T x) {
  return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(T(0), x) : x;
}

template <class T, class F>
Computation unary_real(const Opcode& opcode, F function) {
  if (!opcode.has("ftz")) return lanewise<T, T>(function);
  return lanewise<T, T>([](T x) { return flushed(F()(flushed(x))); });
}

template <class T>
Computation real(const Opcode& opcode) {
  const Text name = opcode.words[0];
  if (name == "abs") return unary_real<T>(opcode, [](T x) { return std::fabs(x); });
  if (name == "neg") return unary_real<T>(opcode, std::negate<T>());
  if (name == "rcp") return unary_real<T>(opcode, [](T x) { return 1 / x; });
  if (name == "sqrt") return unary_real<T>(opcode, [](T x) { return std::sqrt(x); });
  if (name == "rsqrt") return unary_real<T>(opcode, [](T x) { return 1 / std::sqrt(x); });
  if (name == "ex2") return unary_real<T>(opcode, [](T x) { return std::exp2(x); });
  if (name == "lg2") return unary_real<T>(opcode, [](T x) { return std::log2(x); });
  if (name == "div" && opcode.has("ftz"))
    return lanewise<T, T, T>([](T a, T b) { return flushed(flushed(a) / flushed(b)); });
  if (opcode.has("ftz") || opcode.has("sat") || opcode.has("NaN")) return nullptr;
  if (name == "div") return lanewise<T, T, T>(std::divides<T>());
  if (name == "min") return lanewise<T, T, T>([](T a, T b) { return std::fmin(a, b); });
  if (name == "max") return lanewise<T, T, T>([](T a, T b) { return std::fmax(a, b); });
  if (name == "copysign") return lanewise<T, T, T>([](T a, T b) { return std::copysign(b, a); });
  // With no rounding named, the assembler may contract them, and no result here would be the
  // card's.
  if (opcode.words.size() == 2) return nullptr;
  if (name == "add") return lanewise<T, T, T>(std::plus<T>());
  if (name == "sub") return lanewise<T, T, T>(std::minus<T>());
  if (name == "mul") return lanewise<T, T, T>(std::multiplies<T>());
  if (name == "fma") return lanewise<T, T, T, T>([](T a, T b, T c) { return std::fma(a, b, c); });
  return nullptr;
}

/// mul and mad. The addend of a mul is 0.
template <class T>
Computation product(const Opcode& opcode) {
  using U = uint64_t;
  if (opcode.has("lo")) return lanewise<T, U, U, U>([](U a, U b, U c) { return a * b + c; });
  if (opcode.has("wide"))
    return lanewise<U, T, T, U>([](T a, T b, U c) { return U(a) * U(b) + c; });
  __extension__ using Whole = unsigned __int128;
  return lanewise<T, T, T, U>(
      [](T a, T b, U c) { return U(Whole(Wide(a)) * Whole(Wide(b)) >> 8 * sizeof(T)) + c; });
}

template <class T>
Computation integer(const Opcode& opcode) {
  using U = uint64_t;
  using Unsigned = std::make_unsigned_t<T>;
  static constexpr uint32_t bits = 8 * sizeof(T);
  const Text name = opcode.words[0];
  if (opcode.has("sat")) return nullptr;
  if (name == "mul" || name == "mad") return product<T>(opcode);
  if (name == "add") return lanewise<T, U, U>(std::plus<U>());
  if (name == "sub") return lanewise<T, U, U>(std::minus<U>());
  if (name == "and") return lanewise<T, U, U>(std::bit_and<U>());
  if (name == "or") return lanewise<T, U, U>(std::bit_or<U>());
  if (name == "xor") return lanewise<T, U, U>(std::bit_xor<U>());
  if (name == "not") return lanewise<T, U>(std::bit_not<U>());
  if (name == "neg") return lanewise<T, U>([](U x) { return 0 - x; });
  if (name == "abs") return lanewise<T, T>([](T x) { return x > 0 ? U(x) : 0 - U(x); });
  if (name == "min") return lanewise<T, T, T>([](T a, T b) { return std::min(a, b); });
  if (name == "max") return lanewise<T, T, T>([](T a, T b) { return std::max(a, b); });
  // A division by 0 gives some value, and does not trap.
  if (name == "div") return lanewise<T, T, T>([](T a, T b) { return b == 0 ? -1 : Wide(a) / b; });
  if (name == "rem") return lanewise<T, T, T>([](T a, T b) { return b == 0 ? -1 : Wide(a) % b; });
  if (name == "shl")
    return lanewise<T, U, uint32_t>([](U x, uint32_t n) { return n < bits ? x << n : 0; });
  if (name == "shr")
    return lanewise<T, T, uint32_t>([](T x, uint32_t n) { return Wide(x) >> std::min(n, bits); });
  if (name == "clz")
    return lanewise<uint32_t, Unsigned>([](Unsigned x) { return std::countl_zero(x); });
  if (name == "bfe") {
    return lanewise<T, T, uint8_t, uint8_t>([](T x, uint32_t from, uint32_t length) {
      const uint32_t spare = bits - std::min(length, bits);
      return length == 0 ? T(0) : T(T(U(Wide(x) >> std::min(from, bits)) << spare) >> spare);
    });
  }
  if (name == "bfi") {
    return lanewise<T, U, U, uint8_t, uint8_t>([](U field, U into, uint32_t from, uint32_t length) {
      const U mask = length < 64 ? (U{1} << length) - 1 : ~U{0};
      return from < bits ? (into & ~(mask << from)) | (field & mask) << from : into;
    });
  }
  return nullptr;
}

template <class T>
Computation comparison(const Opcode& opcode) {
  const Text how = opcode.words[1];
  if (opcode.words.size() != 3) return nullptr;
  if (how == "eq") return lanewise<bool, T, T>(std::equal_to<T>());
  if (how == "ne") return lanewise<bool, T, T>([](T a, T b) { return a < b || b < a; });
  if (how == "lt") return lanewise<bool, T, T>(std::less<T>());
  if (how == "le") return lanewise<bool, T, T>(std::less_equal<T>());
  if (how == "gt") return lanewise<bool, T, T>(std::greater<T>());
  if (how == "ge") return lanewise<bool, T, T>(std::greater_equal<T>());
  if constexpr (std::is_floating_point_v<T>) {  // those with a u hold for NaN too
    if (how == "equ")
      return lanewise<bool, T, T>([](T a, T b) { return !std::islessgreater(a, b); });
    if (how == "neu") return lanewise<bool, T, T>(std::not_equal_to<T>());
    if (how == "ltu") return lanewise<bool, T, T>([](T a, T b) { return !(a >= b); });
    if (how == "leu") return lanewise<bool, T, T>([](T a, T b) { return !(a > b); });
    if (how == "gtu") return lanewise<bool, T, T>([](T a, T b) { return !(a <= b); });
    if (how == "geu") return lanewise<bool, T, T>([](T a, T b) { return !(a < b); });
    if (how == "nan") return lanewise<bool, T, T>([](T a, T b) { return std::isunordered(a, b); });
    if (how == "num") return lanewise<bool, T, T>([](T a, T b) { return !std::isunordered(a, b); });
  }
  return nullptr;
}

/// The instruction's direction of rounding is in force.
template <class To, class From>
Computation conversion(const Opcode& opcode) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    return lanewise<To, From>([](From x) {
      using Limits = std::numeric_limits<To>;
      if (x != x)
        return sizeof(From) == 4 && sizeof(To) < 8 ? To(0)
                                                   : To(uint64_t{1} << (8 * sizeof(To) - 1));
      return To(std::clamp<long double>(std::nearbyint(x), Limits::min(), Limits::max()));
    });
  } else if constexpr (std::is_floating_point_v<From> && std::is_same_v<To, From>) {
    if (opcode.has("sat"))
      return lanewise<To, From>([](From x) { return x > 0 ? std::min(x, From(1)) : 0; });
    return lanewise<To, From>([](From x) { return std::nearbyint(x); });
  } else {
    return opcode.has("sat") ? nullptr : lanewise<To, From>(std::identity());
  }
}

Computation with_any_type(Text type, const auto& choose) {
  return type == "u8"   ? choose(uint8_t{})
         : type == "s8" ? choose(int8_t{})
                        : with_type(type, choose);
}

/// Of 32 bits: the carry comes in as the fourth input, and leaves as the second output.
template <class F>
Computation carrying(F /*sum*/) {
  return [](const Instruction& instruction, Registers registers, Mask lanes) {
    for_each_lane(lanes, [&](int lane) {
      const auto in = [&](int k) { return registers[instruction.in[k]].at[lane] & 0xFFFFFFFF; };
      const uint64_t total = F()(in(0), in(1), in(2), in(3));
      registers.own[instruction.out[0]].at[lane] = total & 0xFFFFFFFF;
      registers.own[instruction.out[1]].at[lane] = total >> 32 & 1;
    });
  };
}

Computation with_carry(const Opcode& opcode) {
  using U = uint64_t;
  if (opcode.words.back() != "u32") return nullptr;
  if (opcode.words[0].starts_with("add"))
    return carrying([](U a, U b, U, U in) { return a + b + in; });
  if (opcode.words[0].starts_with("sub"))
    return carrying([](U a, U b, U, U in) { return a - b - in; });
  if (opcode.has("lo"))
    return carrying([](U a, U b, U c, U in) { return (a * b & 0xFFFFFFFF) + c + in; });
  return carrying([](U a, U b, U c, U in) { return (a * b >> 32) + c + in; });
}

/// A move between a register and its two halves, which have type T.
template <class T>
Computation halves(bool unpacks) {
  if (!unpacks)
    return lanewise<uint64_t, T, T>(
        [](uint64_t low, uint64_t high) { return high << 8 * sizeof(T) | low; });
  return [](const Instruction& instruction, Registers registers, Mask lanes) {
    for_each_lane(lanes, [&](int lane) {
      const uint64_t whole = registers[instruction.in[0]].at[lane];
      registers.own[instruction.out[0]].at[lane] = T(whole);
      registers.own[instruction.out[1]].at[lane] = T(whole >> 8 * sizeof(T));
    });
  };
}

Computation on_words(const Opcode& opcode) {
  using U = uint64_t;
  using W = uint32_t;
  if (opcode.words[0] == "prmt" && opcode.words.size() == 2) {
    return lanewise<W, W, W, W>([](U low, U high, U choices) {
      U result = 0;
      for (int k = 0; k < 4; ++k, choices >>= 4) {
        const U byte = (high << 32 | low) >> 8 * (choices & 7) & 0xFF;
        result |= (choices & 8 ? (byte >> 7) * 0xFF : byte) << 8 * k;
      }
      return result;
    });
  }
  if (!opcode.has("wrap")) return nullptr;
  if (opcode.has("l"))
    return lanewise<W, W, W, W>(
        [](U low, U high, U n) { return (high << 32 | low) << n % 32 >> 32; });
  return lanewise<W, W, W, W>([](U low, U high, U n) { return (high << 32 | low) >> n % 32; });
}

/// dp2a and dp4a: the parts of one word, which have type A, times as many bytes of another, from
/// byte `first` on, and added to a third word.
template <class A, class B, int first>
Computation dot_product() {
  using W = uint32_t;
  return lanewise<W, W, W, W>([](W a, W b, W sum) {
    for (size_t k = 0; k < sizeof(W) / sizeof(A); ++k)
      sum += W(A(a >> 8 * sizeof(A) * k)) * W(B(b >> 8 * (first + k)));
    return sum;
  });
}

Computation dot_product(const Opcode& opcode) {
  const bool is_a_signed = opcode.words[opcode.words.size() - 2] == "s32";
  const auto with_bytes = [&]<class B>(B) {
    if (opcode.words[0] == "dp4a")
      return is_a_signed ? dot_product<int8_t, B, 0>() : dot_product<uint8_t, B, 0>();
    if (opcode.has("lo"))
      return is_a_signed ? dot_product<int16_t, B, 0>() : dot_product<uint16_t, B, 0>();
    return is_a_signed ? dot_product<int16_t, B, 2>() : dot_product<uint16_t, B, 2>();
  };
  return opcode.words.back() == "s32" ? with_bytes(int8_t{}) : with_bytes(uint8_t{});
}

}  // namespace

Computation computation_of(const Opcode& opcode, size_t outputs, size_t inputs) {
  using U = uint64_t;
  const Text name = opcode.words[0], type = opcode.words.back();
  if (name == "mov" && outputs + inputs == 3)
    return type == "b64" ? halves<uint32_t>(outputs == 2) : halves<uint16_t>(outputs == 2);
  if (outputs != 1 || (name == "mov" && inputs != 1)) return nullptr;
  if (type == "pred") {
    if (name == "mov") return lanewise<bool, U>(std::identity());
    if (name == "not") return lanewise<bool, U>(std::logical_not<U>());
    return integer<U>(opcode);
  }
  if (name == "mov") return lanewise<U, U>(std::identity());
  if (name == "selp") return lanewise<U, U, U, U>([](U a, U b, U first) { return first ? a : b; });
  if (name == "prmt" || name == "shf") return on_words(opcode);
  if (name == "dp2a" || name == "dp4a") return dot_product(opcode);
  if (opcode.has("cc") || name == "addc" || name == "subc" || name == "madc")
    return with_carry(opcode);
  if (name == "cvt") {
    return with_any_type(opcode.words[opcode.words.size() - 2], [&]<class To>(To) {
      return with_any_type(type, [&]<class From>(From) { return conversion<To, From>(opcode); });
    });
  }
  return with_type(type, [&]<class T>(T) {
    if (name == "setp") return comparison<T>(opcode);
    if constexpr (std::is_floating_point_v<T>) {
      return real<T>(opcode);
    } else {
      return integer<T>(opcode);
    }
  });
}

}  // namespace ptx
