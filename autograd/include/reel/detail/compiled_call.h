// The way of a call into the recordings of a compiled function.
#pragma once

#include <reel/detail/flat_call.h>
#include <reel/detail/visibility.h>

#include <memory>
#include <string>

REEL_API_BEGIN

namespace reel {
struct CompileOptions;
}

namespace reel::detail::replay {

/// The recordings of a fixed function.
class CompileCache;
/// The recordings of a function that is checked on each call.
class ScriptCache;

std::shared_ptr<CompileCache> make_compile_cache(const CompileOptions& options);
std::shared_ptr<ScriptCache> make_script_cache(const CompileOptions& options);
std::string explain(CompileCache& cache);
std::string explain(ScriptCache& cache);

enum class Lookup : uint8_t { replayed, eager, unknown };

[[nodiscard]] Lookup replay_fixed(CompileCache& cache, const FlatCall& call, FlatResults& results);
/// Makes a recording for the calls that follow, and this call too unless that must be eager.
[[nodiscard]] Lookup record_fixed(CompileCache& cache, const FlatCall& call, const FlatBody& body,
                                  FlatResults& results);

/// Runs the function on the call's own arguments.
using CheckedBody = std::function<void(FlatResults& results)>;
/// Makes the call, or returns false if the caller is to run the function itself.
[[nodiscard]] bool call_checked(ScriptCache& cache, const FlatCall& call, const CheckedBody& body,
                                FlatResults& results);

/// A Variable goes in as its value where that is all that the function can take.
template <class F, class... A>
concept TakesValues =
    (std::same_as<std::remove_cvref_t<A>, Variable> || ...) &&
    requires(F f) { std::function{f}; } &&
    std::invocable<
        F&, std::conditional_t<std::same_as<std::remove_cvref_t<A>, Variable>, Tensor, A>...>;

template <class A>
decltype(auto) as_value(A&& argument) {
  if constexpr (std::same_as<std::remove_cvref_t<A>, Variable>) {
    return argument.value();
  } else {
    return std::forward<A>(argument);
  }
}

/// The function gets a copy of a temporary, which so outlasts a function that moves from it.
template <class A>
decltype(auto) lent(std::remove_reference_t<A>& argument) {
  using T = std::remove_cvref_t<A>;
  if constexpr (!std::is_lvalue_reference_v<A> && (Handles<T> || PlainArgument<T>) &&
                std::copy_constructible<T>) {
    return T(argument);
  } else {
    return static_cast<A&&>(argument);
  }
}

template <class... T>
inline constexpr char tag_of_types = 0;

/// Just one of the two caches is set.
template <class R, class F, class... A>
R call_compiled(CompileCache* fixed, ScriptCache* checked, F& f, A&&... arguments) {
  if constexpr (TakesValues<F, A...>) {
    return call_compiled<R>(fixed, checked, f, as_value(std::forward<A>(arguments))...);
  } else {
    FlatCall call{&tag_of_types<std::remove_cvref_t<A>...>};
    call.tensors.reserve(8);
    (flatten_argument(call, arguments), ...);
    FlatResults results;
    if constexpr (!is_result<R>) {
      call.obstacle = "it returns something other than tensors";
      static_cast<void>(fixed ? replay_fixed(*fixed, call, results) == Lookup::replayed
                              : call_checked(*checked, call, {}, results));
    } else if (fixed) {
      Lookup lookup = replay_fixed(*fixed, call, results);
      if (lookup == Lookup::unknown)
        lookup = record_fixed(*fixed, call, body_of<R, F, A...>(f, arguments...), results);
      if (lookup != Lookup::eager) return rebuilt<R>(results);
    } else {
      const auto body = [&](FlatResults& out) { invoke_into<R>(out, f, lent<A>(arguments)...); };
      if (call_checked(*checked, call, std::cref(body), results)) return rebuilt<R>(results);
    }
    return std::invoke(f, std::forward<A>(arguments)...);
  }
}

}  // namespace reel::detail::replay

REEL_API_END
