// A pack that computes nothing, and writes C for what is done with it. With it, the one definition
// of each elementwise function gives that function in C, for numbers or for vectors.
#pragma once

#include <reel/detail/fail.h>

#include <numbers>

#include "kernels/scalar_functions.h"
#include "source/library.h"

namespace reel::detail::compiler::source {

/// The statements of one function, each of which defines the next of v0, v1, ...
class Statements {
 public:
  Statements(DType dtype, bool is_on_vectors) : dtype(dtype), is_on_vectors(is_on_vectors) {}

  /// Each `@` in the expression stands for the next of the inputs.
  int add(std::string_view expression, std::vector<int> inputs = {}, bool is_mask = false);
  /// Calls the function of that name for numbers, or its form for vectors.
  int call(std::string_view name, std::vector<int> inputs);
  /// The statements that the result needs, and the one that returns it.
  [[nodiscard]] std::string text(int result) const;

  const DType dtype;
  const bool is_on_vectors;

 private:
  struct Statement {
    std::string text;
    std::vector<int> inputs;
  };
  std::vector<Statement> statements_;
};

/// Where this thread's packs write. It is no member of theirs, since the functions make packs of
/// bare numbers.
inline constinit thread_local Statements* statements = nullptr;

namespace packs {

template <class T>
struct Pack {
  Pack() = default;
  explicit Pack(double number) {
    const std::string literal = literal_of(number, statements->dtype);
    value =
        statements->add(statements->is_on_vectors ? join("reel_splat_T(", literal, ")") : literal);
  }
  static Pack of(int value) {
    Pack pack;
    pack.value = value;
    return pack;
  }
  static Pack of(std::string_view expression, std::vector<int> inputs) {
    return of(statements->add(expression, std::move(inputs)));
  }

  int value;
};

struct Choice {
  int mask;
};

inline Choice choice_of(const char* expression, int a, int b) {
  return {statements->add(expression, {a, b}, true)};
}

// clang-format off
template <class T> Pack<T> operator-(Pack<T> a) { return a.of("-@", {a.value}); }
template <class T> Pack<T> operator+(Pack<T> a, Pack<T> b) { return a.of("@ + @", {a.value, b.value}); }
template <class T> Pack<T> operator-(Pack<T> a, Pack<T> b) { return a.of("@ - @", {a.value, b.value}); }
template <class T> Pack<T> operator*(Pack<T> a, Pack<T> b) { return a.of("@ * @", {a.value, b.value}); }
template <class T> Pack<T> operator/(Pack<T> a, Pack<T> b) { return a.of("@ / @", {a.value, b.value}); }
template <class T> Choice operator<(Pack<T> a, Pack<T> b) { return choice_of("@ < @", a.value, b.value); }
template <class T> Choice operator<=(Pack<T> a, Pack<T> b) { return choice_of("@ <= @", a.value, b.value); }
template <class T> Choice operator==(Pack<T> a, Pack<T> b) { return choice_of("@ == @", a.value, b.value); }
template <class T> Choice operator!=(Pack<T> a, Pack<T> b) { return choice_of("@ != @", a.value, b.value); }
inline Choice operator||(Choice a, Choice b) { return choice_of("@ | @", a.mask, b.mask); }
inline Choice operator&&(Choice a, Choice b) { return choice_of("@ & @", a.mask, b.mask); }
template <class T> Pack<T> pick(Choice c, Pack<T> a, Pack<T> b) { return a.of(statements->is_on_vectors ? "reel_pick_T(@, @, @)" : "@ ? @ : @", {c.mask, a.value, b.value}); }
template <class T> Pack<T> fma(Pack<T> a, Pack<T> b, Pack<T> c) { return a.of("@ * @ + @", {a.value, b.value, c.value}); }
template <class T> Pack<T> lesser(Pack<T> a, Pack<T> b) { return pick(a < b, a, b); }
template <class T> Pack<T> fabs(Pack<T> x) { return x.of(statements->call("abs", {x.value})); }
template <class T> Pack<T> sqrt(Pack<T> x) { return x.of(statements->call("sqrt", {x.value})); }
template <class T> Pack<T> floor(Pack<T> x) { return x.of(statements->call("floor", {x.value})); }
// Only the series use these, and so only vectors.
template <class T> Pack<T> copysign(Pack<T> x, Pack<T> sign) { return x.of("reel_copysign_T(@, @)", {x.value, sign.value}); }
template <class T> Pack<T> bit_or(Pack<T> a, Pack<T> b) { return a.of("(V)((MASK)@ | (MASK)@)", {a.value, b.value}); }
template <int N, class T> Pack<T> shifted_left(Pack<T> x) { return x.of(join("(V)((reel_bits_T)@ << ", N, ")"), {x.value}); }
template <int N, class T> Pack<T> shifted_right(Pack<T> x) { return x.of(join("(V)((reel_bits_T)@ >> ", N, ")"), {x.value}); }
// clang-format on

template <Prim P, class T, class... Others>
Pack<T> mended(Pack<T> y, Pack<T> size, Pack<T> limit, Pack<T> x, Others... /*none*/) {
  return y.of(join("reel_all_T(@) ? @ : reel_mended_T(@, @, @, reel_", about(P).name, "_T)"),
              {(size <= limit).mask, y.value, (size <= limit).mask, y.value, x.value});
}

}  // namespace packs

#define REEL_FN inline
namespace series {
using namespace packs;
inline constexpr bool has_fma = false;  // that is up to the compiler of the header
#include "kernels/series.inc"
}  // namespace series

namespace formulas {
using namespace packs;
// clang-format off
template <class T> Pack<T> exp(Pack<T> x) { return x.of(statements->call("exp", {x.value})); }
template <class T> Pack<T> log1p(Pack<T> x) { return x.of(statements->call("log1p", {x.value})); }
template <class T> Pack<T> erf(Pack<T> x) { return x.of(statements->call("erf", {x.value})); }
// clang-format on
#include "kernels/functions.inc"
}  // namespace formulas
#undef REEL_FN

}  // namespace reel::detail::compiler::source
