// Defines the elementwise primitives in C.
//
// On numbers, a function of <math.h> is called where there is one. On vectors, the common ones are
// reel's own series, and the others go lane by lane. All else comes from kernels/functions.inc.
#include <reel/detail/thread_state.h>

#include "source/pack.h"

namespace reel::detail::compiler::source {
namespace {

using packs::Pack;

/// The body of a function on numbers that no pack can write, or null. `#` is the `f` of `expf`.
constexpr const char* own_formula_of(Prim prim) {
  switch (prim) {
#define REEL_LIBM(name) \
  case Prim::name:      \
    return #name "#(v0)";
    // clang-format off
    REEL_LIBM(sqrt) REEL_LIBM(floor) REEL_LIBM(ceil) REEL_LIBM(exp) REEL_LIBM(expm1) REEL_LIBM(log)
    REEL_LIBM(log1p) REEL_LIBM(log2) REEL_LIBM(log10) REEL_LIBM(sin) REEL_LIBM(cos) REEL_LIBM(tan)
    REEL_LIBM(asin) REEL_LIBM(acos) REEL_LIBM(atan) REEL_LIBM(sinh) REEL_LIBM(cosh) REEL_LIBM(tanh)
    REEL_LIBM(asinh) REEL_LIBM(acosh) REEL_LIBM(atanh) REEL_LIBM(erf) REEL_LIBM(erfc) REEL_LIBM(lgamma)
    case Prim::abs: return "fabs#(v0)";
    case Prim::round: return "rint#(v0)";
    case Prim::pow: return "pow#(v0, v1)";
    case Prim::atan2: return "atan2#(v0, v1)";
    case Prim::remainder: return "reel_past_multiple_T(fmod#(v0, v1), v1)";
    case Prim::floor_divide: return "reel_quotient_T(v0, v1, fmod#(v0, v1))";
    case Prim::erfinv: return "(T)reel_special_inverse_erf(v0)";
    case Prim::log_ndtr: return "(T)reel_special_log_normal_cdf(v0)";
    case Prim::normal_gap: return "(T)reel_special_normal_gap(v0)";
    case Prim::polygamma: return "(T)reel_special_polygamma(v0, (int)v1)";
    default: return nullptr;
    // clang-format on
#undef REEL_LIBM
  }
}

/// Integers wrap, so all are computed in 64 bits with no sign.
const char* integer_formula_of(Prim prim) {
  switch (prim) {
      // clang-format off
    case Prim::neg: return "0 - (uint64_t)v0";
    case Prim::abs: return "v0 > 0 ? (uint64_t)v0 : 0 - (uint64_t)v0";
    case Prim::sign: return "v0 > 0 ? 1 : v0 == 0 ? 0 : -1";
    case Prim::square: return "(uint64_t)v0 * (uint64_t)v0";
    case Prim::relu: return "v0 > 0 ? v0 : 0";
    case Prim::add: return "(uint64_t)v0 + (uint64_t)v1";
    case Prim::sub: return "(uint64_t)v0 - (uint64_t)v1";
    case Prim::mul: return "(uint64_t)v0 * (uint64_t)v1";
    case Prim::maximum: return "v1 < v0 ? v0 : v1";
    case Prim::minimum: return "v0 < v1 ? v0 : v1";
    case Prim::bitwise_and: return "(uint64_t)v0 & (uint64_t)v1";
    case Prim::bitwise_or: return "(uint64_t)v0 | (uint64_t)v1";
    case Prim::bitwise_xor: return "(uint64_t)v0 ^ (uint64_t)v1";
    case Prim::pow: return "reel_whole_power(v0, v1)";
    case Prim::floor_divide: return "reel_whole_quotient(v0, v1)";
    case Prim::remainder: return "reel_whole_remainder(v0, v1)";
    default: fail("save_source", about(prim).name, " of integers has no form in C");
      // clang-format on
  }
}

using Emitter = int (*)();

/// Of a function of the values v0, v1 and v2.
template <Prim P, class T>
constexpr Emitter formula_emitter() {
  constexpr Signature signature = about(P).signature;
  if constexpr (own_formula_of(P) ||
                (signature != Signature::any && signature != Signature::real)) {
    return nullptr;
  } else {
    return [] {
      using F = formulas::Function<P>;
      using V = Pack<T>;
      if constexpr (about(P).arity == 1) return F::of(V::of(0)).value;
      if constexpr (about(P).arity == 2) return F::of(V::of(0), V::of(1)).value;
      if constexpr (about(P).arity == 3) return F::of(V::of(0), V::of(1), V::of(2)).value;
    };
  }
}

template <class T>
Emitter series_emitter(Prim prim) {
#define REEL_SERIES(name) \
  if (prim == Prim::name) return [] { return series::name(Pack<T>::of(0)).value; };
  // clang-format off
  REEL_SERIES(exp) REEL_SERIES(expm1) REEL_SERIES(log) REEL_SERIES(log1p) REEL_SERIES(tanh)
  REEL_SERIES(erf) REEL_SERIES(sin) REEL_SERIES(cos)
  // clang-format on
#undef REEL_SERIES
          return nullptr;
}

std::string emitted(Emitter emit, Prim prim, DType dtype, bool is_on_vectors) {
  Statements own(dtype, is_on_vectors);
  const Scoped scope(statements, &own);
  for (int k = 0; k < about(prim).arity; ++k) own.add("");
  return own.text(emit());
}

std::string lane_by_lane(Prim prim) {
  std::string text, arguments;
  for (int k = 0; k < about(prim).arity; ++k) {
    text += join("  T x", k, "[W];\n  memcpy(x", k, ", &v", k, ", sizeof(V));\n");
    arguments += join(k > 0 ? ", x" : "x", k, "[k]");
  }
  return join(text, "  for (long k = 0; k < W; ++k) x0[k] = reel_", about(prim).name, "_T(",
              arguments, ");\n  return reel_load_T(x0, W, 0);\n");
}

std::string body_for(Prim prim, DType dtype, bool is_on_vectors) {
  if (!is_floating(dtype)) return join("  return (T)(", integer_formula_of(prim), ");\n");
#define REEL_EMITTERS(name, ...) \
  {formula_emitter<Prim::name, float>(), formula_emitter<Prim::name, double>()},
  static constexpr Emitter emitters[][2] = {REEL_ELEMENTWISE_PRIMITIVES(REEL_EMITTERS)};
#undef REEL_EMITTERS
  if (const Emitter formula = emitters[index_of(prim)][dtype == f64 ? 1 : 0])
    return emitted(formula, prim, dtype, is_on_vectors);
  if (!is_on_vectors) {
    std::string formula = own_formula_of(prim);
    if (const size_t at = formula.find('#'); at != formula.npos)
      formula.replace(at, 1, dtype == f32 ? "f" : "");
    return join("  return ", formula, ";\n");
  }
  const Emitter series = dtype == f32 ? series_emitter<float>(prim) : series_emitter<double>(prim);
  if (!series) return lane_by_lane(prim);
  return join("#if reel_HAS_SERIES\n", emitted(series, prim, dtype, true), "#else\n",
              lane_by_lane(prim), "#endif\n");
}

}  // namespace

int Statements::add(std::string_view expression, std::vector<int> inputs, bool is_mask) {
  std::string text;
  for (size_t k = 0; const char c : expression)
    text += c == '@' ? join("v", inputs[k++]) : std::string(1, c);
  if (is_mask && is_on_vectors) text = join("(MASK)(", text, ")");
  const char* const type = is_on_vectors ? (is_mask ? "MASK" : "V") : (is_mask ? "int" : "T");
  // An argument has no expression.
  if (!text.empty()) text = join("  const ", type, " v", statements_.size(), " = ", text, ";\n");
  statements_.push_back({std::move(text), std::move(inputs)});
  return static_cast<int>(statements_.size()) - 1;
}

int Statements::call(std::string_view name, std::vector<int> inputs) {
  return add(join(is_on_vectors ? "reel_v" : "reel_", name, "_T(@)"), std::move(inputs));
}

std::string Statements::text(int result) const {
  std::vector<bool> is_needed(statements_.size());
  is_needed[result] = true;
  std::string text = join("  return v", result, ";\n");
  for (int at = result; at >= 0; --at) {
    if (!is_needed[at]) continue;
    for (const int input : statements_[at].inputs) is_needed[input] = true;
    text.insert(0, statements_[at].text);
  }
  return text;
}

std::string definition_of(Prim prim, DType dtype, bool is_on_vectors) {
  const char* const type = is_on_vectors ? "V" : "T";
  std::string text = join(is_on_vectors ? "reel_INLINE V reel_v" : "static inline T reel_",
                          about(prim).name, "_T(");
  for (int k = 0; k < about(prim).arity; ++k) text += join(k > 0 ? ", " : "", type, " v", k);
  return join(text, ") {\n", body_for(prim, dtype, is_on_vectors), "}\n");
}

}  // namespace reel::detail::compiler::source
